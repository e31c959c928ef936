"""Prints, as JSON, the host's seconds for one step's per-request callbacks, under a fake driver.

    PYTHONPATH=core/tests python integration_tests/trtllm/host_time.py BACKEND REQUESTS REPEATS

It uses only what every release has, so that the benchmark can measure an older one too.
"""

import json
import pickle
import sys
import types

import torch

import fake_gpu
from fake_gpu import steps
from samplers_trtllm import sampling_params

VOCAB = 256  # the CPU does the copies that a GPU would, so a wide row would add them to the time


def empty_but_for_tokens(*size, empty=torch.empty, **kind):
    """No kernel fills in the drawn tokens, which are then used as indices."""
    tensor = empty(*size, **kind)
    return tensor.zero_() if tensor.dtype == torch.int64 and tensor.is_cpu else tensor


def situation(chain, count, seed=None):
    """Return what comes before a step, which is not timed, and the step."""
    llm = types.SimpleNamespace(args=types.SimpleNamespace(disable_overlap_scheduler=True))
    calls = []
    for req_id, row in enumerate(torch.zeros(count, 1, 1, VOCAB)):
        callback = sampling_params(chain, None, llm=llm, seed=seed)["logits_processor"]
        calls.append((pickle.loads(pickle.dumps(callback)), req_id, row, [[1] * steps.HISTORY]))

    def grow():
        for *_, (tokens,) in calls:
            tokens.append(1)

    def step():
        for callback, req_id, row, token_ids in calls:
            callback(req_id, row, token_ids, None, None)

    return grow, step


@torch.inference_mode()
def main(backend, count, repeats):
    torch.set_num_threads(1)
    fake_gpu.pose_as_gpu(backend)
    torch.empty = empty_but_for_tokens
    sys.modules["tensorrt_llm"] = types.SimpleNamespace(SamplingParams=dict)
    results = {}
    cases = {name: (chain, None) for name, chain in steps.CHAINS.items()}
    for name, (chain, seed) in {**cases, "A, seeded": (steps.CHAINS["A"], 1)}.items():
        calls = situation(chain, count, seed)
        steps.seconds(*calls, repeats=3)  # compiles
        results[name] = {"seconds": steps.seconds(*calls, repeats), **steps.counts(*calls)}
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
