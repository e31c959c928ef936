"""The conformance suite through transformers' `generate`, on the `cuda` backend."""

from unittest import mock

import pytest
import torch

import runners
from integration_tests.conformance import model, through_transformers
from integration_tests.conformance.driver import Request
from integration_tests.conformance.suite import Conformance
from samplers.backends.cuda.driver import Kernel

pytestmark = pytest.mark.skipif(
    not (torch.cuda.is_available() or runners.EMULATED), reason="there is no CUDA GPU"
)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = model.write(tmp_path_factory.mktemp("model"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SAMPLERS_BACKEND", "cuda")
        yield through_transformers.load(folder, "cpu" if runners.EMULATED else "cuda")


class TestOnCuda(Conformance):
    def test_each_token_takes_one_launch(self, engine):
        requests = [Request("top_k(5)", max_tokens=6)]
        engine(requests)  # the self-check launches too
        with mock.patch.object(Kernel, "launch", autospec=True, side_effect=Kernel.launch) as spy:
            [reply] = engine(requests)
        assert spy.call_count == len(reply.tokens)
