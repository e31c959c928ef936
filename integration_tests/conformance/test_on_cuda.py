"""The suite's cases and loggers through transformers, with the model on a GPU."""

import pytest
import torch

from integration_tests.conformance import cases, checks, model, through_transformers, traces

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


@pytest.mark.filterwarnings("error:The triton backend")
def test_transformers_on_cuda(tmp_path, monkeypatch):
    engine = through_transformers.load(model.write(tmp_path), "cuda")
    for case, reply in zip(cases.CASES, engine(cases.CASES), strict=True):
        checks.assert_conforms(case, reply)
    monkeypatch.setenv("SAMPLERS_TRACE", str(tmp_path / "trace"))
    traces.assert_traced(engine, tmp_path / "trace", cases.TRACED)
