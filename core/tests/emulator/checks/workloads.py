"""Work for the sanitizers to watch: `ci/emulate workloads.py WORKLOAD... [--fault NAME]`.

It prints the name of each workload that has ended. A sanitizer's first report ends the process.
"""

import argparse
import itertools
import re
import sys
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[2]))

import numpy as np
import torch

import emulator
from emulator.checks import cases
from emulator.checks.faults import FAULTS
from random_inputs import Dice
from samplers import Batch, History
from samplers.backends import self_check
from samplers.backends.cuda import launch, scratch, source
from samplers.toolkit import PackedRows, SeparateRows, SlotBatch

VOCAB = 2056  # two tiles and a group
READERS = [
    cases.EDITS,
    "presence_penalty(1, scope='output') | dry(1, breakers=[[2], [4, 5]], window=30)",
    "ban([[1, 2, 3], [0]]) | min_length(9) | no_repeat_ngram(1, scope='output') | xtc(0.5, 0.01)",
]
WITH_MEMORY = [*READERS, "frequency_penalty(1) | mirostat()", "adaptive_p(0.1)"]


def run_mixed(dtype, vocab, team_size):
    # ThreadSanitizer can follow about 8,000 threads at a time.
    all_cases, at_once = cases.mixed(vocab), 56 // team_size
    for start in range(0, len(all_cases), at_once):
        run_cases(all_cases[start : start + at_once], dtype, team_size)


def run_cases(batch_cases, dtype, team_size):
    with cases.card(team_size * len(batch_cases)):
        batch, logits = cases.batch_of(batch_cases), cases.logits_of(batch_cases, dtype)
        tokens = batch.sample(logits)
        assert cases.count("cluster_size") == team_size
        batch.extend_all(tokens)
        batch.sample(cases.logits_of(batch_cases, dtype), write=False, logprobs=True)
    cases.assert_right(batch_cases, logits)


def mixed():
    for team_size in 1, 2:
        run_mixed("float32", VOCAB, team_size)


def large_teams():
    for team_size in 4, 8:
        run_mixed("float32", 9 * 1024 + 4, team_size)


def half_and_unaligned():
    for team_size in 1, 2:
        run_mixed("bfloat16", VOCAB + 1, team_size)


def short_scratch():
    """Two teams take all the rows in turn, so each uses its memory again."""
    with mock.patch.object(scratch, "MARKS_BYTES", 2 * 4 * 3072), cases.card(4):
        batch_cases = cases.mixed(VOCAB)
        logits = cases.logits_of(batch_cases)
        cases.batch_of(batch_cases).sample(logits)
        assert (cases.count("blocks"), cases.count("cluster_size")) == (4, 2)
    cases.assert_right(batch_cases, logits)


def overflowing_lists():
    chains = "top_k(50)", "top_p(0.9)", "typical(0.5)", "top_h(0.5)"
    kinds = "constant", "tied", "outlier"
    batch_cases = [cases.case(*pair, 8192) for pair in itertools.product(chains, kinds)]
    with cases.card(2 * len(batch_cases)):
        logits = cases.logits_of(batch_cases)
        cases.batch_of(batch_cases).sample(logits)
    cases.assert_right(batch_cases, logits)


def long_rows():
    """A block has more tiles than places for peaks, and then than places for sums."""
    for vocab in 320 * 1024, 320 * 1024 + 4:
        with cases.card(1):
            batch_cases = [cases.case(c, "peaked", vocab) for c in (cases.CHAIN_A, "top_p(0.9)")]
            cases.batch_of(batch_cases).sample(cases.logits_of(batch_cases))


def long_histories():
    most = source.SHARED_TOKENS
    for length in most, most + 1, 2 * most:
        batch_cases = [
            cases.case(cases.EDITS, "flat", VOCAB, length=length, seed=s) for s in (0, 1)
        ]
        with cases.card(4):
            logits = cases.batch_of(batch_cases).process(cases.logits_of(batch_cases))
        cases.assert_right(batch_cases, logits)


def full_argument():
    """Changed slots and drafts that just fit in the kernel's argument, and that just do not."""
    for count in launch.MOST_CHANGES, launch.MOST_CHANGES + 1:
        batch_cases = [cases.case(cases.EDITS, "flat", 64, seed=seed) for seed in range(count)]
        cases.batch_of(batch_cases).sample(cases.logits_of(batch_cases))
    batch = cases.batch_of(batch_cases[:1])
    for drafted in range(launch.CARGO_BYTES // 8 - 8, launch.CARGO_BYTES // 8 + 2):
        batch.sample(torch.zeros(1, 64), drafts=[[5] * drafted])


def masks_in_parts():
    """The masks are shorter than the row, as long, and longer."""
    batch_cases = [cases.case("top_k(9)", "flat", VOCAB, 0.5, seed=seed) for seed in range(3)]
    for words in 1, VOCAB // 32, VOCAB // 32 + 1, VOCAB // 32 + 40:
        masks = [cases.RandomMask(32 * words, 0.5, seed) for seed in range(3)]
        masked = [cases.Case(c.request, c.row, m) for c, m in zip(batch_cases, masks, strict=True)]
        cases.batch_of(masked).sample(cases.logits_of(masked))
        with cases.masks_in_parts():
            cases.batch_of(masked).sample(cases.logits_of(masked))


def separate_rows():
    batch_cases = cases.mixed(VOCAB)
    for known, end_token in (None, 0), (1, VOCAB + 9), (1500, VOCAB - 1):
        tensors = [row.clone() for row in cases.logits_of(batch_cases)]
        tensors[0].fill_(-np.inf)
        draws = [number % 2 == 0 for number in range(len(tensors))]
        rows = SeparateRows(tensors, draws, known=known, end_token=end_token)
        cases.batch_of(batch_cases).process(rows)


def wild(dice, dtype, shape, edges):
    """Integers at and beside these edges and those of the types, and a few anywhere."""
    limits = torch.iinfo(dtype)
    edges = [0, *edges, *dice.choice([[], [2**31, -(2**31), 2**32, 2**60, 2**63, -(2**63)]])]
    values = [edge + step for edge in edges for step in (-1, 0, 1)]
    values += [dice.randint(0, max(edges)), dice.randint(limits.min, limits.max)]
    values = [min(max(value, limits.min), limits.max) for value in values]
    return torch.tensor(dice.choices(values, k=int(np.prod(shape))), dtype=dtype).reshape(shape)


def assert_sane(logits, tokens):
    assert not logits.isnan().any()
    assert all(0 <= token < logits.shape[1] for token in tokens.tolist())


def wild_histories():
    """The columns are tensors, whose values the host never reads."""
    dice, batch, rows = Dice(0), Batch(backend="cuda"), 2 * len(WITH_MEMORY)
    for key in range(rows):
        batch.add(key, WITH_MEMORY[key // 2], seed=key, end_tokens=[1])
    shapes = (3, 40), (1, 1), (2, source.SHARED_TOKENS + 9), (0, 40), (3, 0)
    for (slots, capacity), drafted, dtype in itertools.product(
        shapes, (0, 1, 7), (torch.int32, torch.int64)
    ):
        history = History(
            wild(dice, dtype, (slots, capacity), [64]),
            slots=wild(dice, dtype, rows, [slots]),
            drafts=wild(dice, dtype, drafted, [64]),
            max_length=dice.choice([None, None, 0, source.SHARED_TOKENS + 1]),
            **{n: wild(dice, dtype, rows, [capacity]) for n in ("starts", "prompt_ends", "ends")},
            **{n: wild(dice, dtype, rows, [drafted]) for n in ("draft_starts", "draft_ends")},
        )
        logits = torch.zeros(rows, 64)
        assert_sane(logits, batch.sample(logits, history=history))


def run_wild_packed_rows(chains, shapes, most_rows):
    """Each shape is that of the tokens, and then the number of prompt lengths."""
    dice, size = Dice(1), len(chains)
    batch = SlotBatch(size, backend="cuda")
    for slot, chain in enumerate(chains):
        batch.add(slot, chain, seed=slot, end_tokens=[1])
    for (slots, capacity, prompts), rows, dtype in itertools.product(
        shapes, (size, (most_rows * size + size) // 2, most_rows * size), (torch.int32, torch.int64)
    ):
        packed = PackedRows(
            tokens=wild(dice, dtype, (slots, capacity), [64]),
            prompt_lengths=wild(dice, dtype, prompts, [capacity]),
            device_slots=wild(dice, dtype, rows, [2, size, 2 * size]),
            input_ids=wild(dice, dtype, rows, [64]),
            positions=wild(dice, dtype, rows, [capacity]),
            draft_counts=wild(dice, dtype, rows, [rows]),
            request_slots=np.arange(size),
            max_lengths=np.full(size, dice.choice([-1, 0, capacity, capacity // 2 + 1])),
            most_rows=most_rows,
        )
        logits = torch.zeros(rows, 64)
        assert_sane(logits, batch.sample(logits, packed))


def wild_packed_rows():
    for chains, most_rows in (WITH_MEMORY, 1), (READERS, 3):
        size, long = len(chains), 2 * source.SHARED_TOKENS + 9
        shapes = (size, 40, size), (size, long, size), (size, 0, size), (2, 40, size)
        run_wild_packed_rows(chains, shapes, most_rows)


def wild_drafts_with_memory():
    run_wild_packed_rows(WITH_MEMORY, [(len(WITH_MEMORY), 40, len(WITH_MEMORY))] * 3, 3)


def fewer_prompt_lengths_than_slots():
    run_wild_packed_rows(READERS, [(2 * len(READERS), 40, len(READERS))] * 3, 3)


def no_slots_of_tokens():
    run_wild_packed_rows(READERS, [(0, 40, len(READERS))], 3)


def plant(fault):
    real_files = source.files

    def files(*variant):
        texts = real_files(*variant)
        texts[fault.file], changes = re.subn(fault.pattern, fault.replacement, texts[fault.file])
        if changes != 1:
            sys.exit(f"{fault.pattern!r} has {changes} matches in {fault.file}. Update faults.py.")
        return texts

    source.files = files


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("workloads", nargs="+")
    parser.add_argument("--fault", choices=FAULTS)
    parser.add_argument("--global-memory", action="store_true", help="look for races there")
    arguments = parser.parse_args()
    self_check.find_fault = lambda *_: None  # or it, and not a workload, would meet a fault
    if emulator.SANITIZER == "thread":
        source.THREADS = 128  # each fiber of a launch costs ThreadSanitizer as much as a thread
    emulator.variable("checks_global_memory").value = arguments.global_memory
    if arguments.fault:
        plant(FAULTS[arguments.fault])
    for name in arguments.workloads:
        globals()[name]()
        print(name, flush=True)


if __name__ == "__main__":
    main()
