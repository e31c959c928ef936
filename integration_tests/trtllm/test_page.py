"""The examples in docs/trtllm.md run against the double."""

import pytest

from integration_tests.docs.pages import ROOT, blocks
from integration_tests.trtllm import double

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
START, *EXAMPLES = blocks(ROOT / "docs" / "trtllm.md", "python")
NAMES = [
    *("LLM API on PyTorch", "LLM API on TensorRT", "executor", "ModelRunnerCpp"),
    *("Triton's llmapi model", "Triton Inference Server"),
]


@pytest.mark.parametrize(("example", "line"), list(zip(EXAMPLES, NAMES, strict=True)), ids=NAMES)
def test_example(example, line, folder):
    code = (START + example).replace(MODEL, folder).replace("engine_dir/", folder)
    with double.installed() as rig:
        exec(code, names := {})
        if line == "Triton Inference Server":
            serve(folder, names["add_chains"])
        if line == "Triton's llmapi model":
            llm = double.llm.TorchLLM(folder, disable_overlap_scheduler=True)
            llm.generate(["x"], names["params_for"](llm, b"top_k(3)", {"max_tokens": 4}))
    assert rig.sequences
    for sequence in rig.sequences:
        assert not sequence.error
        # The raw logits are all finite, so a chain has acted on each of these rows.
        assert sequence.rows
        assert all(row.isinf().any() for row in sequence.rows)


def serve(folder, add_chains):
    """What the patched model.py does with that function."""
    trtllm = double.executor
    add_chains(config := trtllm.ExecutorConfig())
    executor = trtllm.Executor(folder, 0, config)
    for name in "lmfe", "outlines":
        request = trtllm.Request([40], 8, end_id=2, logits_post_processor_name=name)
        executor.await_responses(executor.enqueue_request(request))
