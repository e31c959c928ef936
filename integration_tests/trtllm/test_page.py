"""The examples in docs/trtllm.md run, each against the double of its release."""

import pytest

from integration_tests.docs.pages import ROOT, blocks
from integration_tests.trtllm import double

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
START, *EXAMPLES = blocks(ROOT / "docs" / "trtllm.md", "python")
RELEASES = {
    "LLM API on PyTorch": "1.2",
    "LLM API on TensorRT": "1.2",
    "early LLM API": "late 2024",
    "executor": "1.2",
    "old executor": "0.12",
    "ModelRunnerCpp": "1.2",
    "Triton Inference Server": "1.2",
}


@pytest.mark.parametrize(
    ("example", "line"), list(zip(EXAMPLES, RELEASES, strict=True)), ids=list(RELEASES)
)
def test_example(example, line, folder):
    code = (START + example).replace(MODEL, folder).replace("engine_dir/", folder)
    with double.installed(RELEASES[line]) as rig:
        exec(code, names := {})
        if line == "Triton Inference Server":
            serve(folder, names["add_chains"])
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
