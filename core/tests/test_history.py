"""`History`: tokens that an engine holds, in every form that it may hold them."""

import dataclasses

import numpy as np
import pytest

import oracle
import random_inputs
from agreement import assert_agrees, assert_drawn
from random_inputs import Dice
from runners import read, require_torch
from samplers import History, SamplerError

# On zeros, a use of a token costs it 1 in the prompt and 11 in the output.
COUNT = "frequency_penalty(1, scope='all') | frequency_penalty(10)"
TOKENS = [[0, 1, 2], [2, 2, 0]]

FORMS = [
    ({"prompt_ends": 1}, [[1, 11, 11], [11, 0, 12]]),
    ({"prompt_ends": np.int32(3)}, [[1, 1, 1], [1, 0, 2]]),
    ({"prompt_ends": [0, 2]}, [[11, 11, 11], [11, 0, 2]]),
    ({"prompt_ends": 2, "starts": [1, 0]}, [[0, 1, 11], [11, 0, 2]]),
    ({"prompt_ends": 1, "ends": [2, 1]}, [[1, 11, 0], [0, 0, 1]]),
    ({"prompt_ends": 0, "ends": 0}, [[0, 0, 0], [0, 0, 0]]),
    ({"prompt_ends": 3, "slots": [1, 0]}, [[1, 0, 2], [1, 1, 1]]),
    ({"prompt_ends": 3, "slots": 1}, [[1, 0, 2], [1, 0, 2]]),
    ({"prompt_ends": 3, "max_length": 3}, [[1, 1, 1], [1, 0, 2]]),
    ({"prompt_ends": 3, "max_length": 2**40}, [[1, 1, 1], [1, 0, 2]]),
    ({"prompt_ends": 3, "ends": [1, 3], "max_length": (1, 3)}, [[1, 0, 0], [1, 0, 2]]),
    ({"prompt_ends": 3, "drafts": [0, 1], "draft_ends": [1, 2]}, [[12, 1, 1], [12, 11, 2]]),
    (
        {"prompt_ends": 3, "drafts": [0, 1], "draft_starts": [1, 2], "draft_ends": 2},
        [[1, 12, 1], [1, 0, 2]],
    ),
    ({"prompt_ends": 3, "drafts": []}, [[1, 1, 1], [1, 0, 2]]),
    # The engine is still reading the prompt, so the output position is negative.
    ({"prompt_ends": 3, "ends": [1, 2]}, [[1, 0, 0], [0, 0, 2]]),
]


def counted(runner, history):
    batch = runner.batch(COUNT, COUNT, prompt=[1], output=[1])  # which the history replaces
    return (-read(batch.process(runner.logits(np.zeros((2, 3))), history=history))).tolist()


@pytest.mark.parametrize(("fields", "expected"), FORMS, ids=str)
def test_forms(runner, fields, expected):
    assert counted(runner, History(TOKENS, **fields)) == expected
    assert counted(runner, History(np.array(TOKENS), **fields)) == expected
    for dtype in "int32", "int64":
        arrays = {k: runner.integers(v, dtype) if type(v) is list else v for k, v in fields.items()}
        assert counted(runner, History(runner.integers(TOKENS, dtype), **arrays)) == expected


def test_strided_and_read_only_arrays(runner):
    tokens = runner.integers(np.repeat(np.transpose(TOKENS), 2, axis=0)).T[:, ::2]
    prompt_ends = runner.integers([0, 9, 2, 9], "int32")[::2]
    assert counted(runner, History(tokens, prompt_ends=prompt_ends)) == [[11, 11, 11], [11, 0, 2]]
    frozen = np.broadcast_to(TOKENS[1], (2, 3))
    assert counted(runner, History(frozen, prompt_ends=3)) == [[1, 0, 2], [1, 0, 2]]


def test_a_history_without_capacity(runner):
    empty = runner.integers(np.zeros((2, 0)))
    assert counted(runner, History(empty, prompt_ends=0)) == [[0, 0, 0]] * 2
    assert (
        counted(runner, History(empty, prompt_ends=0, drafts=[1], draft_ends=1)) == [[0, 11, 0]] * 2
    )


def test_the_arrays_are_read_anew_at_each_call(runner):
    tokens, ends = runner.integers([[0, 0]]), runner.integers([1])
    batch, history = runner.batch("frequency_penalty(1)"), History(tokens, prompt_ends=0, ends=ends)
    assert batch.process(runner.logits([[0, 0]]), history=history).tolist() == [[-1, 0]]
    tokens[:], ends[:] = 1, 2
    assert batch.process(runner.logits([[0, 0]]), history=history).tolist() == [[0, -2]]


def test_a_negative_position_still_draws_from_the_stream(runner):
    history = History([[0] * 9], slots=0, prompt_ends=9, ends=np.arange(9))
    tokens = runner.batch("", seed=4).sample(
        runner.logits(np.zeros((9, 50))), [0] * 9, history=history
    )
    assert tokens.tolist() == [oracle.race(np.zeros(50), 4, n).argmax() for n in range(-9, 0)]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_random_layouts(runner, tokenizer, dtype):
    """Shuffled slots, left padding, and drafts. The unused places hold tokens that would count."""
    dice, rows, size = Dice(dtype), runner.sized(40, 15), 30
    names = ["repetition_penalty", "presence_penalty", "no_repeat_ngram", "dry", "dry", "xtc"]
    names += ["ban", "min_length", "mirostat"]
    requests, given = zip(
        *(
            random_inputs.case(dice, size, tokenizer, "flat", names=names, longest=2)
            for _ in range(rows)
        ),
        strict=True,
    )
    tokens, drafts = np.random.default_rng(0).integers(8, size=(rows + 3, 320)), [5]
    slots, places = dice.sample(range(rows + 3), rows), []
    for slot, request in zip(slots, requests, strict=True):
        start, settled = dice.randrange(20), dice.randint(0, len(request.output))
        stored, first_draft = request.prompt + request.output[:settled], len(drafts)
        tokens[slot, start : start + len(stored)] = stored
        drafts += request.output[settled:]
        places.append(
            [
                slot,
                start,
                start + len(request.prompt),
                start + len(stored),
                first_draft,
                len(drafts),
            ]
        )
    fields = ["slots", "starts", "prompt_ends", "ends", "draft_starts", "draft_ends"]
    history = History(
        runner.integers(tokens, dtype),
        drafts=runner.integers([*drafts, 5], dtype),
        max_length=max(len(r.prompt + r.output) for r in requests),
        **dict(zip(fields, runner.integers(places, dtype).T, strict=True)),
    )
    batch = runner.batch_of([dataclasses.replace(r, prompt=(), output=()) for r in requests])
    results = read(batch.process(runner.logits(given), history=history))
    drawn = batch.sample(runner.logits(given), history=history).tolist()
    for request, row, result, token in zip(
        requests, read(runner.logits(given)), results, drawn, strict=True
    ):
        assert_agrees(request, row, result)
        assert_drawn(request, result, token)


@pytest.mark.parametrize(
    "field", ["slots", "starts", "prompt_ends", "ends", "draft_starts", "draft_ends"]
)
@pytest.mark.parametrize("value", [-1000, 1000])
def test_a_place_outside_the_arrays_reads_nothing_beyond_them(runner, field, value):
    """The host cannot check values on a device. The arrays are views, with token 3 all around."""
    around = runner.integers(np.full((2003, 7), 3))
    around[1001, 2:5] = runner.integers([0, 1, 2])
    flat = around.reshape(-1)[1001 * 7 + 2 : 1001 * 7 + 5]
    column = (
        runner.integers([value]) if runner.library != "numpy" else require_torch().tensor([value])
    )
    fields = {"prompt_ends": 1, "draft_ends": 2, field: column}
    history = History(around[1001:1002, 2:5], drafts=flat, **fields)
    batch = runner.batch(COUNT + " | dry(1, breakers=[])")
    result = read(batch.process(runner.logits([[0, 0, 0, 0]]), history=history))
    assert np.isfinite(result).all()
    assert result[0, 3] == 0


@pytest.mark.parametrize(
    ("history", "message"),
    [
        (TOKENS, "must be a samplers.History"),
        (History([0, 1], prompt_ends=0), "tokens must be a 2-dimensional"),
        (History(np.zeros((2, 3)), prompt_ends=0), "int32 or int64"),
        (History(np.zeros((2, 3), np.int16), prompt_ends=0), "int32 or int64"),
        (History([[0], [0, 1]], prompt_ends=0), "history.tokens"),
        (History([[0]], prompt_ends=0), "1 rows for 2 rows"),
        (History(TOKENS, prompt_ends=[0]), "prompt_ends has 1 entries"),
        (History(TOKENS, prompt_ends=None), "prompt_ends"),
        (History(TOKENS, prompt_ends=0, ends=1.5), "ends"),
        (History(TOKENS, prompt_ends=0, drafts=[[1]]), "drafts must be a 1-dimensional"),
        (History(TOKENS, prompt_ends=0, max_length="3"), "max_length"),
        (History(TOKENS, prompt_ends=0, max_length=[3]), "max_length"),
        (History(TOKENS, prompt_ends=0, slots=[0, 2]), "slots must be from 0 to 1"),
        (History(TOKENS, prompt_ends=0, slots=-1), "slots must be from 0 to 1"),
        (History(TOKENS, prompt_ends=0, ends=4), "ends must be from 0 to 3"),
        (History(TOKENS, prompt_ends=0, drafts=[1]), "needs draft_ends"),
        (
            History(TOKENS, prompt_ends=0, drafts=[1], draft_ends=2),
            "draft_ends must be from 0 to 1",
        ),
    ],
)
def test_a_malformed_history_is_refused(runner, history, message):
    with pytest.raises(SamplerError, match=message):
        counted(runner, history)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_history_that_changes_in_place_is_read_anew(runner, dtype):
    batch = runner.batch("presence_penalty(1)")
    tokens = runner.integers([[0, 1, 2, 3], [3, 2, 1, 0]], dtype)
    slots, prompt_ends, ends = (runner.integers([n], dtype) for n in (0, 1, 2))
    history = History(tokens, slots=slots, prompt_ends=prompt_ends, ends=ends, max_length=2)

    def penalised():
        result = batch.process(runner.logits([[0] * 4]), history=history)
        return [token for token, logit in enumerate(result[0].tolist()) if logit]

    assert penalised() == [1]
    ends[0], history.max_length = 4, 4
    assert penalised() == [1, 2, 3]
    slots[0], prompt_ends[0] = 1, 2
    assert penalised() == [0, 1]
    history.prompt_ends = [3]
    assert penalised() == [0]
    history.prompt_ends[0] = 1
    assert penalised() == [0, 1, 2]
