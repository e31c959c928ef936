"""What the vLLM adapter adds to a step."""

import itertools
from collections.abc import Iterator
from types import SimpleNamespace

import numpy as np
import torch

from benchmarks import report, workloads
from benchmarks.cases import CASES, HISTORY, MEDIUM, Case, Options, batch_of
from benchmarks.timing import Arena, Contender
from samplers_vllm.slots import Slots

_LENGTHS = 1024, 8192, 131072
_ONE_ORDER = [list(range(MEDIUM.rows))]
_BOTH_ORDERS = [*_ONE_ORDER, _ONE_ORDER[0][::-1]]


def run(options: Options) -> Iterator[str]:
    arena = Arena(MEDIUM, 30 * options.rounds, turn=1e-4)
    yield report.table(
        f"The vLLM adapter at {MEDIUM}",
        "The adapter's step, on tensors laid out as vLLM's are, beside `Batch.process` on the same "
        "torch logits and the batch's own tokens. vLLM itself is not running. In the last column "
        "the requests come in another order at every call.",
        ["", "`Batch.process`", "Adapter", "Ratio", "Ratio, reordered"],
        [_beside_process(case, arena, options.backend) for case in options.cases],
    )
    yield _by_length(arena, options.backend)


def _beside_process(case: Case, arena: Arena, backend: str) -> list[str]:
    logits, ratios = torch.from_numpy(arena.logits), []
    for orders in _BOTH_ORDERS, _ONE_ORDER:
        batch, keys = batch_of([case.text] * MEDIUM.rows, backend), itertools.cycle(orders)
        seconds = arena.race(
            {
                "process": Contender(lambda b=batch, keys=keys: b.process(logits, next(keys))),
                "adapter": _adapter(case.text, HISTORY, orders, arena, backend),
            }
        )
        ratios.insert(0, report.at_most(seconds["adapter"] / seconds["process"], 1.3))
    return [case.name, *(report.duration(seconds[n]) for n in ("process", "adapter")), *ratios]


def _by_length(arena: Arena, backend: str) -> str:
    chains = CASES[0].text, "dry(0.8, window=1024, breakers=[])"
    rows = []
    for chain in chains:
        seconds = arena.race({n: _adapter(chain, n, _ONE_ORDER, arena, backend) for n in _LENGTHS})
        growth = seconds[_LENGTHS[-1]] / seconds[_LENGTHS[0]]
        times = (report.duration(seconds[length]) for length in _LENGTHS)
        rows.append([f"`{chain}`", *times, report.at_most(growth, 1.1)])
    return report.table(
        "The vLLM adapter by the length of the history",
        "Neither chain has more to do in a longer history, so any growth is the adapter's own.",
        ["Chain", *(f"{length:,} tokens" for length in _LENGTHS), "Growth"],
        rows,
    )


def _adapter(
    chain: str, length: int, orders: list[list[int]], arena: Arena, backend: str
) -> Contender:
    rows = MEDIUM.rows
    # Every length ends in the same tokens.
    tokens = np.resize(workloads.history(HISTORY)[::-1], length)[::-1].astype(np.int32)
    states = SimpleNamespace(
        device=torch.device("cpu"),
        max_num_reqs=rows,
        all_token_ids=SimpleNamespace(gpu=torch.from_numpy(tokens).repeat(rows, 1)),
        prompt_len=SimpleNamespace(gpu=torch.full((rows,), length - 1, dtype=torch.int32)),
    )
    contexts = itertools.cycle(
        [
            SimpleNamespace(
                idx_mapping_np=np.array(order),
                expanded_idx_mapping=torch.tensor(order),
                expanded_local_pos=torch.zeros(rows, dtype=torch.int32),
                input_ids=torch.zeros(rows, dtype=torch.int32),
                pos=torch.full((rows,), length - 1),
                seq_lens_upper_bound_np=np.full(rows, length, np.int32),
            )
            for order in orders
        ]
    )
    slots, logits = (
        Slots(states, 1, backend=backend),
        torch.from_numpy(arena.logits),
    )
    for slot in range(rows):
        slots.add(slot, chain, seed=slot, end_tokens=None)
    return Contender(lambda: slots.step(logits, next(contexts)))
