"""What is particular to the `cuda` backend's kernel. These run under `ci/emulate`."""

import ctypes
import itertools

import numpy as np
import pytest

import runners

if not runners.EMULATED:
    pytest.skip("it needs ci/emulate", allow_module_level=True)

import torch

import emulator
import random_inputs
from device_watch import Memory, Watch
from emulator.checks import cases
from emulator.checks.cases import CHAIN_A, EDITS, assert_right, batch_of, card, count, logits_of
from runners import bits, read
from samplers import History
from samplers.arrays import ops_for
from samplers.backends.cuda import driver, launch, scratch, source
from samplers.backends.cuda.scratch import Scratch, Sizes
from samplers.opcodes import KINDS
from samplers.primitives import KeepCurvature
from samplers.toolkit import SeparateRows
from samplers.walking import flattened

DTYPES = "float32", "float16", "bfloat16"
MIB = 2**20


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def assert_close(ours, theirs):
    """Both keep the same tokens, at logits that differ only by rounding."""
    tolerance = max(torch.finfo(ours.dtype).eps, 1e-5)
    np.testing.assert_allclose(read(ours), read(theirs), rtol=tolerance, atol=1e-5)


def layout_checks(struct, c_type):
    """C++ that compiles only if `c_type` has just the fields of `struct`, in the same places."""
    names = ", ".join(name for name, _ in struct._fields_)
    yield f"static_assert(sizeof({c_type}) == {ctypes.sizeof(struct)});"
    yield f"{{ {c_type} all; auto& [{names}] = all; }}"
    for name, kind in struct._fields_:
        field, field_type = getattr(struct, name), f"decltype({c_type}::{name})"
        yield f"static_assert(offsetof({c_type}, {name}) == {field.offset});"
        yield f"static_assert(sizeof({field_type}) == {field.size});"
        element = kind._type_ if issubclass(kind, ctypes.Array) else kind
        if issubclass(element, ctypes.Structure):
            yield from layout_checks(element, f"std::remove_extent_t<{field_type}>")


def test_the_structs_have_one_layout_in_both_languages(tmp_path):
    files = source.files("float32", True) | {"device.cuh": '#include "emulated_device.h"'}
    checks = "\n".join(layout_checks(launch.Launch, "Launch"))
    files["main.cpp"] = f'#include <type_traits>\n#include "launch.cuh"\nvoid f() {{\n{checks}\n}}'
    for name, text in files.items():
        (tmp_path / name).write_text(text, "utf-8")
    emulator.compiled(f"-I{emulator.HERE}", tmp_path / "main.cpp")


def test_the_mixed_batch_has_every_primitive():
    compiled = batch_of(cases.mixed(2048))._stepper.compiled.values()
    found = {type(step) for one in compiled for step in flattened(one.program.steps)}
    assert found == set(KINDS) - {KeepCurvature}


def two_steps(batch_cases, dtype, backend="cuda"):
    """The logits and tokens of each. The second shows what the first has left in memory."""
    batch, results = batch_of(batch_cases, backend), []
    for _ in range(2):
        logits = logits_of(batch_cases, dtype)
        results.append((logits, batch.sample(logits).tolist()))
        batch.extend_all(results[-1][1])
    return results


def check_every_team_size(batch_cases, dtype):
    outcomes = []
    for major, room, team_size in (9, 1, 1), (9, 2, 2), (9, 4, 4), (9, 8, 8), (8, 8, 1):
        with card(room * len(batch_cases), major):
            steps = two_steps(batch_cases, dtype)
        assert (count("cluster_size"), count("blocks")) == (team_size, team_size * len(batch_cases))
        outcomes.append([([bits(row) for row in logits], tokens) for logits, tokens in steps])
        assert outcomes[-1] == outcomes[0], f"a team of {team_size} on sm_{major}0"
    assert_right(batch_cases, steps[0][0])
    on_cpu = two_steps(batch_cases, dtype, "cpu")
    assert [tokens for _, tokens in steps] == [tokens for _, tokens in on_cpu]


@pytest.mark.parametrize(
    ("dtype", "vocab"),
    [
        ("float32", 9232),
        ("bfloat16", 2049),  # most blocks of a large team have no tile
        slow("float32", 50_257),
        slow("float16", 20_001),
        *(slow(dtype, 151_936) for dtype in DTYPES),
    ],
)
def test_every_team_size_gives_the_same_bits_and_the_tokens_of_cpu(dtype, vocab):
    check_every_team_size(cases.mixed(vocab), dtype)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_team_size_on_random_chains(tokenizer, dtype, seed):
    dice, batch_cases = random_inputs.Dice(f"teams {dtype} {seed}"), []
    vocab = dice.choice([1000, 8192, 17_001, 33_000])
    names = [name for name in random_inputs.MAKERS if name != "tail_free"]
    for kind in [kind for kind in random_inputs.ROWS if kind != "lowest"]:
        request, row = random_inputs.case(dice, vocab, tokenizer, kind, names=names)
        mask = dice.choice([None, cases.RandomMask(vocab, dice.random(), seed)])
        batch_cases.append(cases.Case(request, row, mask))
    check_every_team_size(batch_cases, dtype)


def check_large(batch_cases, dtype, team_size):
    """The logits are the oracle's and the tokens `cpu`'s, with a write and without."""
    logits = logits_of(batch_cases, dtype)
    expected = batch_of(batch_cases, "cpu").sample(logits.clone()).tolist()
    with card(team_size * len(batch_cases)):
        assert batch_of(batch_cases).sample(logits.clone(), write=False).tolist() == expected
        assert batch_of(batch_cases).sample(logits).tolist() == expected
    assert count("cluster_size") == team_size
    assert_right(batch_cases, logits)


CUTS = CHAIN_A, "top_k(5000)", "top_p(0.95)", "typical(0.9, 2000)", "top_h(0.9)"
LARGE_ROWS = "flat", "peaked", "constant", "ascending", "descending", "tied", "outlier"


@pytest.mark.parametrize("kind", LARGE_ROWS)
@pytest.mark.parametrize(
    ("dtype", "team_size"), [("float32", 2), slow("float32", 1), slow("bfloat16", 8)]
)
def test_rows_of_a_real_size(kind, dtype, team_size):
    check_large([cases.case(chain, kind, 151_936) for chain in CUTS], dtype, team_size)


def test_a_bin_that_overflows_its_list_is_divided_again():
    """Nearly all tokens lie in a millionth of the range, and the edge is among them."""
    row = np.random.default_rng(0).uniform(0, 5e-6, 151_936)
    row[[5, 90_000]] = 5, -5
    requests = [cases.case(chain, "flat", len(row)).request for chain in CUTS]
    check_large([cases.Case(request, row) for request in requests], "float32", 4)


@pytest.mark.parametrize(
    ("vocab", "team_size"), [(263_184, 1), (400_000, 1), slow(600_001, 2), slow(2**21, 4)]
)
def test_a_block_with_more_tiles_than_places_for_their_peaks(vocab, team_size):
    """Tokens 262,144 apart share a peak. Each row has its best on one side of that, or on both."""
    leaders = np.arange(0, 1024, 20)
    batch_cases = []
    for chain, shifts in itertools.product((CHAIN_A, "top_p(0.6)"), ([0], [2**18], [0, 2**18])):
        batch_cases.append(cases.case(chain, "flat", vocab, seed=shifts))
        for shift in shifts:
            batch_cases[-1].row[leaders + shift] += 12
    check_large(batch_cases, "float32", team_size)


# The first logit's place, and the strides of rows and of tokens, for 13 rows of up to 1,040.
LAYOUTS = {
    "dense": (16, None, 1),
    "rows padded to whole groups": (16, 1056, 1),
    "only the first row aligned": (16, 1043, 1),
    **{f"{offset} past a group": (16 + offset, 1056, 1) for offset in (1, 2, 4)},
    "every third token": (16, 3200, 3),
    "transposed": (16, 1, 16),
}
GUARD = 1000  # it would be a row's best token, if it were read


@pytest.mark.parametrize("vocab", [1040, 1037])
@pytest.mark.parametrize("dtype", ["float32", slow("float16"), "bfloat16"])
def test_any_stride_and_alignment(dtype, vocab):
    batch_cases = cases.mixed(vocab)
    given = logits_of(batch_cases, dtype)
    expected = given.clone()
    tokens = batch_of(batch_cases).sample(expected).tolist()
    assert_right(batch_cases, expected)
    for name, (offset, row_stride, stride) in LAYOUTS.items():
        memory = torch.full([len(given) * 3200], GUARD, dtype=given.dtype)
        logits = memory.as_strided(given.shape, (row_stride or vocab, stride), offset).copy_(given)
        assert batch_of(batch_cases).sample(logits).tolist() == tokens, name
        assert bits(logits) == bits(expected), name
        logits.fill_(GUARD)
        assert (memory == GUARD).all(), name


@pytest.mark.parametrize("length", [source.SHARED_TOKENS + more for more in (0, 1, 5000)])
@pytest.mark.parametrize("is_own", [True, False], ids=["own tokens", "history"])
def test_a_history_too_long_for_shared_memory(length, is_own):
    batch_cases = [cases.case(EDITS, "flat", 4096, length=length, seed=seed) for seed in (0, 1)]
    for case in batch_cases:
        case.request.prompt[0] = 4094  # so that the oldest token counts
    tokens = torch.tensor([[*case.request.prompt, *case.request.output] for case in batch_cases])
    history = None if is_own else History(tokens, prompt_ends=length // 3)
    with card(4):
        logits = batch_of(batch_cases).process(logits_of(batch_cases), history=history)
    assert_right(batch_cases, logits)


@pytest.mark.parametrize("drafted", [5, launch.CARGO_BYTES // 8])
def test_drafts_that_are_too_many_for_the_argument(drafted):
    batch_cases = [cases.case(EDITS, "flat", 64, seed=seed) for seed in range(3)]
    drafts = np.random.default_rng(0).integers(64, size=(3, drafted)).tolist()
    ours, theirs = batch_of(batch_cases), batch_of(batch_cases, "cpu")
    for given in drafts, None, drafts[::-1]:
        assert_close(*(b.process(logits_of(batch_cases), drafts=given) for b in (ours, theirs)))


def test_rows_that_are_too_many_for_the_argument():
    rows = launch.CARGO_BYTES // 24 + 1
    batch_cases = [cases.case("frequency_penalty(1)", "flat", 16, seed=s) for s in range(rows)]
    assert_right(batch_cases, batch_of(batch_cases).process(logits_of(batch_cases)))


def test_changed_slots_reach_the_table_with_the_launch_or_before_it():
    rows = 2 * launch.MOST_CHANGES
    batch, wanted = runners.FLOAT32[0].batch(*["top_k(1)"] * rows), [1] * rows
    for changes in 0, 1, launch.MOST_CHANGES, launch.MOST_CHANGES + 1, 2, rows:
        for key in range(rows - changes, rows):
            wanted[key] = 1 + key + changes
            batch.remove(key)
            batch.add(key, f"top_k({wanted[key]})")
        for _ in range(2):  # the second step has only the table to go by
            logits = batch.process(torch.arange(80.0).repeat(rows, 1), range(rows))
            assert logits.isfinite().sum(1).tolist() == wanted


def test_masks_that_come_in_several_parts():
    batch_cases = cases.mixed(2048)
    whole, in_parts = logits_of(batch_cases), logits_of(batch_cases)
    tokens = batch_of(batch_cases).sample(whole).tolist()
    with cases.masks_in_parts():
        batch, before = batch_of(batch_cases), count("launches")
        assert batch.sample(in_parts).tolist() == tokens
    assert count("launches") - before == sum(case.mask is not None for case in batch_cases)
    assert bits(in_parts) == bits(whole)
    assert_right(batch_cases, in_parts)


def separate(logits, offset, draws, known):
    """Tensors of one row or several, each in memory of its own between guards."""
    parts = logits.split([1, 3, 1, len(logits) - 5])
    memories = [torch.full([part.numel() + 32], GUARD, dtype=part.dtype) for part in parts]
    tensors = [
        memory[offset:][: part.numel()].view(1, *part.shape).copy_(part)
        for memory, part in zip(memories, parts, strict=True)
    ]
    return SeparateRows(tensors, draws, known=known, end_token=7), memories


@pytest.mark.parametrize("drawing", [[False], [True], [True, False]], ids=["none", "all", "some"])
@pytest.mark.parametrize(
    ("dtype", "offset", "known"), [("float32", 16, None), ("bfloat16", 1, 1500)]
)
def test_separate_rows_take_one_launch_and_no_copy(dtype, offset, known, drawing):
    batch_cases = cases.mixed(2048)
    given, draws = logits_of(batch_cases, dtype), np.resize(drawing, len(batch_cases)).tolist()
    given[0] = -np.inf  # if it draws, it is left with the end token
    gathered, _ = separate(given, offset, draws, known)
    batch_of(batch_cases, "cpu").process(gathered)

    with card(2 * len(batch_cases)):
        batch = batch_of(batch_cases)
        batch.process(separate(given, offset, draws, known)[0])
        (rows, memories), before = separate(given, offset, draws, known), count("launches")
        with Watch() as watch:
            batch.process(rows)

    assert count("launches") - before == 1
    assert watch.operations <= 2  # these hand the masks over
    for ours, theirs, memory in zip(rows.tensors, gathered.tensors, memories, strict=True):
        assert_close(ours, theirs)
        ours.fill_(GUARD)
        assert (memory == GUARD).all()


def test_separate_rows_without_masks_take_no_call_of_torch():
    batch_cases = [case for case in cases.mixed(2048) if case.mask is None]
    batch, given = batch_of(batch_cases), logits_of(batch_cases)
    first, second = (separate(given, 16, [True] * len(given), None)[0] for _ in range(2))
    batch.process(first)
    with Watch() as watch:
        batch.process(second)
    assert watch.operations == 0
    assert list(map(bits, second.tensors)) == list(map(bits, first.tensors))


def check_plans(vocabularies, histories):
    """One scratch serves all these steps in turn. It is on `meta`, and so takes no memory."""
    steps = list(itertools.product((1, 2, 16, 33, 132, 256, 4096), vocabularies, (0, 1), histories))
    random_inputs.Dice(0).shuffle(steps)
    with card(132), Memory() as memory:
        kernel = driver.kernel_for(0, "float32", True)
        space = Scratch(ops_for(torch.empty(1, 1, device="meta")))
        for rows, vocab, is_half, tokens in steps:
            sizes = Sizes(vocab, vocab * is_half, tokens)
            teams, team_size, (_, wide, copies, room) = space.plan(kernel, rows, sizes)
            assert 1 <= teams <= rows
            assert team_size == 1 or teams * team_size <= 132
            assert copies - wide >= 4 * teams * sizes.wide
            assert room >= tokens
            assert memory.held >= 4 * teams * (sizes.marks + sizes.wide + team_size * tokens)
        space.reserve()
    assert memory.peak <= 128 * MIB


def test_scratch_stays_within_its_bound():
    check_plans((0, 1024, 152_576, 2**18, 2**22), (0, 2**13, 2**17, 2**20, 2**23))


def test_256_rows_of_a_real_size_fill_the_card_with_teams():
    with card(132):
        space = Scratch(ops_for(torch.empty(1, 1, device="meta")))
        kernel = driver.kernel_for(0, "float32", True)
        assert space.plan(kernel, 256, Sizes(0, 0, 0)).teams == 256
        assert space.plan(kernel, 256, Sizes(152_576, 0, 2**15)).teams >= 132


@pytest.mark.parametrize("part", ["MARKS_BYTES", "ARENA_BYTES"])
def test_a_team_takes_more_rows_when_scratch_is_short(monkeypatch, part):
    batch_cases = cases.mixed(2048)
    with card(len(batch_cases)):
        expected = two_steps(batch_cases, "bfloat16")
        assert count("blocks") == len(cases.MIXED)
        monkeypatch.setattr(scratch, part, 3 * 4 * 2048)
        steps = two_steps(batch_cases, "bfloat16")
    assert (count("blocks"), count("cluster_size")) == (3 * 4, 4)
    assert [(bits(x), tokens) for x, tokens in steps] == [(bits(x), t) for x, t in expected]


@pytest.mark.parametrize("kind", ["peaked", "flat"])
@pytest.mark.parametrize("team_size", [2, 8])
def test_the_barriers_of_chain_a(kind, team_size):
    batch_cases = [cases.case(CHAIN_A, kind, 151_936)]
    with card(team_size):
        batch = batch_of(batch_cases)
        batch.process(logits_of(batch_cases))
        for name in "block_barriers", "cluster_barriers":
            emulator.variable(name).value = 0
        batch.process(logits_of(batch_cases))
    in_block, in_team = count("block_barriers"), count("cluster_barriers")
    assert 0 < in_block <= 10, (in_block, in_team)
    assert 0 < in_team <= 6, (in_block, in_team)
