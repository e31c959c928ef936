"""vLLM's detector finds our watermark, and ours finds vLLM's."""

import json
import os

import pytest

from integration_tests.conformance import cases, checks, tokens
from integration_tests.vllm.serving import serve
from samplers_watermark import detect

gumbel = pytest.importorskip("vllm.v1.watermarking.gumbel", reason="this vLLM has no watermark")
SECRET = int(os.environ["SAMPLERS_WATERMARK_TEST"])


def assert_both_find(output):
    theirs, ours = gumbel.GumbelWatermarkDetector(SECRET).detect(output), detect(output, "test")
    assert theirs.p_value < 1e-6
    assert ours.p_value == pytest.approx(theirs.p_value, rel=1e-6, abs=0)
    assert ours.tokens_scored == theirs.num_scored_tokens


def test_vllm_finds_the_text_that_every_engine_must_write():
    assert_both_find(checks.by_the_oracle(cases.MARKED).tokens)


@pytest.mark.parametrize("context", [1, 3, 4, 5, 16])
def test_both_detectors_give_one_p_value(context):
    output = tokens.encode("to be or not to be, that is the question; to be or not")
    theirs = gumbel.GumbelWatermarkDetector(SECRET, context).detect(output)
    assert detect(output, "test", context=context).p_value == pytest.approx(theirs.p_value)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        ("--watermark-config", json.dumps({"algorithm": "gumbel", "key": SECRET})),
        (
            *("--middleware", "samplers_vllm.Middleware"),
            *("--additional-config", json.dumps({"samplers": {"require": cases.MARK}})),
        ),
    ],
    ids=["vLLM's own mark", "ours, required"],
)
def test_a_server_marks_a_request_that_asks_for_nothing(model_folder, tmp_path, flags):
    with serve(model_folder, tmp_path, *flags) as server:
        body = {"prompt": "Once", "temperature": 2, "min_tokens": 80, "max_tokens": 80}
        reply = server.http.post("/v1/completions", json={**body, "return_token_ids": True})
        assert_both_find(reply.json()["choices"][0]["token_ids"])
