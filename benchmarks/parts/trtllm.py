"""What TensorRT-LLM's batched callback adds to a step."""

from collections.abc import Iterator

import torch

from benchmarks import report, workloads
from benchmarks.cases import CASES, HISTORY, MEDIUM, Options, batch_of
from benchmarks.timing import Arena, Contender
from samplers_trtllm import BatchedPostProcessor


def run(options: Options) -> Iterator[str]:
    arena, chain = Arena(MEDIUM, 30 * options.rounds, turn=1e-4), CASES[0].text
    logits = torch.from_numpy(arena.logits)
    separate = [row.view(1, 1, -1) for row in logits]
    together = torch.empty_like(logits)
    parts = [row.view(1, 1, -1) for row in together]

    def copy_in_and_out() -> None:
        torch._foreach_copy_(parts, separate)
        torch._foreach_copy_(separate, parts)

    batch = batch_of([chain] * MEDIUM.rows, "cpu")
    seconds = arena.race(
        {
            "process": Contender(lambda: batch.process(logits)),
            "copies": Contender(copy_in_and_out),
            **{draw: _callback(chain, draw, separate) for draw in (False, True)},
        }
    )
    shared = [report.duration(seconds[name]) for name in ("process", "copies")]
    baseline = seconds["process"] + seconds["copies"]
    yield report.table(
        f"The TensorRT-LLM batched callback at {MEDIUM}",
        "Chain A, with one more token for each request at every call. The engine is not running.",
        ["`draw`", "`Batch.process`", "Copying in and out", "Callback", "Ratio to their sum"],
        [
            [
                str(draw),
                *shared,
                report.duration(seconds[draw]),
                report.at_most(seconds[draw] / baseline, 1.2),
            ]
            for draw in (False, True)
        ],
    )


def _callback(chain: str, draw: bool, logits: list[torch.Tensor]) -> Contender:
    callback, ids = BatchedPostProcessor(chain, None, draw=draw), list(range(len(logits)))
    token_ids = [[workloads.history(HISTORY).tolist()] for _ in ids]

    def grow() -> None:
        for (tokens,) in token_ids:
            tokens.append(tokens[-100])

    return Contender(lambda: callback(ids, logits, token_ids, None, [None] * len(ids)), grow)
