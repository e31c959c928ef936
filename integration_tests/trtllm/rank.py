"""What one rank does. As a program, it reads its pickled work and writes its pickled outputs."""

import itertools
import pickle
import sys
from pathlib import Path

from integration_tests.trtllm import double, routes
from integration_tests.trtllm.double.executor import Request
from integration_tests.trtllm.double.llm import TensorRtLLM, TorchLLM
from samplers_trtllm import BatchedPostProcessor, logits_post_processor_map

CHAIN = 'regex("[a-z ]{12}") | dry(0.8) | xtc(0.5) | temperature(3) | mirostat(6)'


def outputs(folder, params):
    """Every tensor-parallel rank is called, and all must agree (executor.md 04fa274)."""
    with double.installed(ids=itertools.count(500_000)) as rig:
        for llm in TensorRtLLM(folder), TorchLLM(folder, disable_overlap_scheduler=True):
            llm.generate(["x", "x"], params)
        # On the executor, each rank builds callbacks of its own.
        routes.execute(
            folder,
            [Request([40], 12, logits_post_processor_name=name) for name in ("a", "batched") * 2],
            logits_post_processor_map({"a": CHAIN}, llm.tokenizer),
            BatchedPostProcessor(CHAIN, llm.tokenizer),
        )
    return [tuple(sequence.output) for sequence in rig.sequences]


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_bytes(pickle.dumps(outputs(*pickle.loads(path.read_bytes()))))
