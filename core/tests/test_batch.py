"""`Batch` and `apply`: the books that they keep, and the calls that they refuse."""

import copy
import dataclasses

import numpy as np
import pytest

import random_inputs
import samplers
from agreement import assert_agrees, assert_drawn
from random_inputs import WITHOUT_MEMORY, Dice
from runners import FLOAT32, bits, read, require_torch
from samplers import Batch, History, SamplerError

COUNT = "frequency_penalty(1)"  # on zeros, a row shows how often each token is in the output


def counted(runner, batch, keys, **options):
    return (-read(batch.process(runner.logits(np.zeros((len(keys), 3))), keys, **options))).tolist()


def test_extend_and_rewind(runner):
    batch = runner.batch(COUNT, prompt=[2], output=[0])
    batch.extend(0, [1, 1])
    assert counted(runner, batch, [0]) == [[1, 2, 0]]
    batch.rewind(0, 2)
    assert counted(runner, batch, [0]) == [[1, 1, 0]]
    batch.extend(0, [2])
    batch.extend(0, [])
    assert counted(runner, batch, [0]) == [[1, 1, 1]]
    batch.rewind(0, 0)
    assert counted(runner, batch, [0]) == [[0, 0, 0]]


@pytest.mark.parametrize(
    "form", [tuple, iter, np.array, np.int32, np.uint16, lambda ids: require_torch().tensor(ids)]
)
def test_tokens_come_in_any_flat_form(runner, form):
    batch = runner.batch("frequency_penalty(1, scope='all')", prompt=form([0]), output=form([1]))
    batch.extend(0, form([1, 2]))
    assert counted(runner, batch, [0], drafts=[form([1])]) == [[1, 3, 1]]


def test_tokens_are_copied(runner):
    output = [0]
    batch = runner.batch(COUNT, output=output)
    output[:] = [1, 1]
    assert counted(runner, batch, [0]) == [[1, 0, 0]]


def test_rows_follow_the_keys_or_else_the_order_of_add(runner):
    batch = runner.batch()
    for token, key in enumerate(["a", ("b", 1), 7]):
        batch.add(key, COUNT, output=[token])
    assert counted(runner, batch, [7, "a", 7]) == [[0, 0, 1], [1, 0, 0], [0, 0, 1]]
    assert counted(runner, batch, ["a", 7, 7]) == [[1, 0, 0], [0, 0, 1], [0, 0, 1]]
    assert counted(runner, batch, runner.integers([7])) == [[0, 0, 1]]
    batch.remove("a")
    batch.add("a", "frequency_penalty(2)", output=[0])
    result = batch.process(runner.logits(np.zeros((3, 3))))
    assert result.tolist() == [[0, -1, 0], [0, 0, -1], [-2, 0, 0]]


def test_a_list_of_keys_may_change_between_calls(runner):
    batch, keys = runner.batch(COUNT, "", output=[0]), [0, 1]
    assert counted(runner, batch, keys) == [[1, 0, 0], [0, 0, 0]]
    keys.reverse()
    assert counted(runner, batch, keys) == [[0, 0, 0], [1, 0, 0]]


def test_drafts_count_for_one_row_of_one_call(runner):
    batch = runner.batch(COUNT, output=[0])
    assert counted(runner, batch, [0] * 3) == [[1, 0, 0]] * 3
    result = counted(runner, batch, [0] * 3, drafts=[[], [1], [1, 2]])
    assert result == [[1, 0, 0], [1, 1, 0], [1, 1, 1]]
    assert counted(runner, batch, [0] * 3) == [[1, 0, 0]] * 3


def test_drawing_does_not_extend(runner):
    batch = runner.batch(COUNT)
    batch.sample(runner.logits([[0, 0, 0]]))
    batch.draw(runner.logits([[0, 0, 0]]))
    assert counted(runner, batch, [0]) == [[0, 0, 0]]


def test_end_tokens_belong_to_the_request(runner):
    batch = runner.batch()
    for token in 0, 1:
        batch.add(token, "xtc(1, protect_end=True)", end_tokens=[token])
    result = read(batch.process(runner.logits([[1, 1, 0]] * 2)))
    assert (result > -np.inf).tolist() == [[True, False, True], [False, True, True]]


def test_one_batch_takes_any_size_dtype_and_library_in_turn(runner):
    batch = runner.batch("frequency_penalty(1) | top_k(1)", output=[0])
    for library in "numpy", "torch":
        for dtype, size in ("float32", 2), ("float16", 2), ("float16", 5000), ("float32", 3):
            logits = runner.using(library, dtype).logits([[3, 2.5] + [0] * (size - 2)])
            assert batch.process(logits).tolist() == [[-np.inf, 2.5] + [-np.inf] * (size - 2)]


def test_a_long_life_of_random_events(runner, tokenizer):
    """Requests come, grow, shrink and go, so the token store moves them and closes its gaps."""
    dice, batch, requests = Dice(0), runner.batch(tokenizer=tokenizer), {}
    every_token_counts = samplers.FrequencyPenalty(0.01, scope="all")
    for _ in range(runner.sized(120, 20)):
        key, event = dice.randrange(6), dice.random()
        if key not in requests:
            chain = every_token_counts | random_inputs.chain(dice, WITHOUT_MEMORY, longest=2)
            r = requests[key] = random_inputs.request(dice, 30, tokenizer, chain)
            batch.add(
                key, chain, prompt=r.prompt, output=r.output, seed=r.seed, end_tokens=r.end_tokens
            )
        elif event < 0.6:
            tokens = random_inputs.history(dice, 30)
            batch.extend(key, tokens)
            requests[key].output.extend(tokens)
        elif event < 0.8:
            length = dice.randint(0, len(requests[key].output))
            batch.rewind(key, length)
            del requests[key].output[length:]
        elif len(requests) > 1:
            batch.remove(key)
            del requests[key]
        keys = dice.choices(list(requests), k=2)
        drafts = dice.choice([None, [dice.ids(4), dice.ids(2)[1:]]])
        rows = read(runner.logits([random_inputs.row(dice, "flat", 30) for _ in keys]))
        results = batch.process(runner.logits(rows), keys, drafts=drafts)
        drawn = batch.draw(results, keys, drafts=drafts).tolist()
        for i, key in enumerate(keys):
            r = requests[key]
            r = dataclasses.replace(r, output=r.output + (drafts[i] if drafts else []))
            assert_agrees(r, rows[i], read(results[i]))
            assert_drawn(r, read(results[i]), drawn[i])
            options = {"prompt": r.prompt, "output": r.output, "seed": r.seed}
            once = runner.row(
                r.chain, rows[i], tokenizer=tokenizer, end_tokens=r.end_tokens, **options
            )
            assert once == results[i].tolist()


# What happens to the input


def test_process_works_in_place_and_apply_on_a_copy(typed_runner):
    logits = typed_runner.logits([[1, 2]])
    result = samplers.apply(logits, "top_k(1)", backend=typed_runner.backend)
    assert (type(result), result.dtype) == (type(logits), logits.dtype)
    assert (result.tolist(), logits.tolist()) == ([[-np.inf, 2]], [[1, 2]])
    result = typed_runner.batch("top_k(1)").process(logits)
    if typed_runner.library == "mlx":
        assert (result.tolist(), logits.tolist()) == ([[-np.inf, 2]], [[1, 2]])
        return
    assert result is logits
    assert logits.tolist() == [[-np.inf, 2]]


def locked_inputs(runner):
    if runner.library == "numpy":
        frozen = runner.logits([[1, 2], [1, 2]])
        frozen.flags.writeable = False
        return [frozen, np.broadcast_to(runner.logits([1, 2]), (2, 2))]
    if runner.library == "mlx":  # no array is ever written
        return [runner.logits([[1, 2], [1, 2]])]
    with require_torch().inference_mode():
        inferred = runner.logits([[1, 2], [1, 2]])
    tracked = runner.logits([[1, 2], [1, 2]]).requires_grad_()
    return [inferred, tracked, runner.logits([1, 2]).expand(2, 2)]


def test_input_that_cannot_be_written_is_copied(typed_runner):
    batch = typed_runner.batch("temperature(2)", "temperature(0)")
    for logits in locked_inputs(typed_runner):
        before = bits(logits)
        assert batch.process(logits).tolist() == [[0.5, 1], [-np.inf, 2]]
        assert batch.sample(logits)[1] == batch.draw(logits)[1] == 1
        assert bits(logits) == before


@pytest.mark.parametrize("runner", [r for r in FLOAT32 if r.library == "numpy"], ids=str)
def test_negative_strides(runner):
    logits = np.array([[1, 2, 3], [6, 5, 4]], np.float32)
    runner.batch("top_k(1)", COUNT, output=[0]).process(logits[::-1, ::-1])
    assert logits.tolist() == [[1, 2, 2], [6, -np.inf, -np.inf]]


@pytest.mark.parametrize("backend", [None, *samplers.hooks.backends()])
def test_the_other_byte_order_is_refused(backend):
    logits = np.array([[1, 3, 2]], np.dtype(np.float32).newbyteorder())
    with pytest.raises(SamplerError, match="logits must be"):
        samplers.apply(logits, "top_k(1)", backend=backend)


def test_the_default_backend_keeps_float64():
    result = samplers.apply(np.array([[1, 1 + 1e-12]]), "top_k(1)")
    assert result.tolist() == [[-np.inf, 1 + 1e-12]]


def test_apply_takes_every_form_of_chain(runner):
    chains = [samplers.TopK(1), samplers.Chain(samplers.TopK(1)), "top_k(1)"]
    assert runner.apply([[1, 2]] * 3, chains).tolist() == [[-np.inf, 2]] * 3


# Refusals

ROW = np.zeros((1, 3), np.float32)
REFUSED = [
    (lambda b: b.add(0, ""), "is in use"),
    (lambda b: b.add([1], ""), "hashable"),
    (lambda b: b.add(([1],), ""), "hashable"),
    (lambda b: b.add(1, 5), "Expected a chain"),
    (lambda b: b.add(1, "dry(1)"), "dry: .*needs a tokenizer"),
    (lambda b: b.add(1, "xtc(1, protect=['a'])"), "xtc: .*needs a tokenizer"),
    (lambda b: b.add(1, "xtc(1, protect_end=True)"), "xtc: no end token"),
    (lambda b: b.add(1, "logit_bias({'a': 1})"), "logit_bias: .*needs a tokenizer"),
    (lambda b: b.add(1, "ban(['a'])"), "ban: .*needs a tokenizer"),
    (lambda b: b.add(1, "min_length(1)"), "min_length: no end token"),
    (lambda b: b.add(1, "", end_tokens=[-1]), "end_tokens"),
    (lambda b: b.add(1, "", prompt="text"), "prompt must be"),
    (lambda b: b.add(1, "", prompt=[[1, 2]]), "prompt must be"),
    (lambda b: b.add(1, "", output=[0.5]), "output must be"),
    (lambda b: b.extend(0, 5), "tokens must be"),
    (lambda b: b.extend(0, [1, 2**63]), "tokens must be"),
    (lambda b: b.extend(1, [0]), "No request has the key 1"),
    (lambda b: b.remove([]), "No request"),
    (lambda b: b.rewind(0, 2), "from 0 to 1"),
    (lambda b: b.rewind(0, -1), "from 0 to 1"),
    (lambda b: b.rewind(0, 0.5), "from 0 to 1"),
    (lambda b: b.process(ROW, [1]), "No request"),
    (lambda b: b.process(ROW, 0), "keys"),
    (lambda b: b.process(ROW, [0, 0]), "1 rows for 2 requests"),
    (lambda b: b.process(ROW[0]), r"shape \[batch, vocab\]"),
    (lambda b: b.process(ROW[:, :0]), "at least one token"),
    (lambda b: b.process([[0.0]]), "NumPy array, a torch tensor or an MLX array"),
    (lambda b: b.process(ROW.astype(int)), "got int64"),
    (lambda b: b.process(ROW, drafts=[[1], [2]]), "drafts must have one entry"),
    (lambda b: b.process(ROW, drafts=[1]), "drafts must be"),
    (lambda b: b.process(ROW, drafts=[[]], history=History([[0]], prompt_ends=0)), "not both"),
    (lambda b: samplers.apply(ROW, ["", ""]), "chains must have one entry"),
    (lambda b: samplers.apply(ROW, "", outputs=[1, 2]), "outputs must have one entry"),
    (lambda b: samplers.apply(ROW, "", seeds=1), "seeds must have one entry"),
    (lambda b: Batch(backend="aray"), "Did you mean 'array'"),
    (lambda b: Batch("gpt2"), "tokenizer must be"),
]


@pytest.mark.parametrize(("call", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_refused_call_changes_nothing(call, message):
    batch = Batch()
    batch.add(0, COUNT, prompt=[2], output=[1])
    with pytest.raises(SamplerError, match=message):
        call(batch)
    assert batch.process(ROW.copy()).tolist() == [[0, -1, 0]]


def test_a_backend_that_cannot_run_is_an_error():
    with pytest.raises(SamplerError, match="The cpu backend cannot"):
        samplers.apply(require_torch().zeros(1, 3, device="meta"), "top_k(1)", backend="cpu")


# The tokenizer


def test_settings_left_on_the_tokenizer_do_not_reach_a_breaker(runner, tokenizer):
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.pad_token = tokenizer.eos_token
    tokenizer("a", padding="max_length", max_length=9, truncation=True)
    output = tokenizer.convert_tokens_to_ids(["j", "ack", "a", "c", "j", "ack", "a"])
    assert (
        runner.row("dry(1, breakers=['jack'])", [0] * 3, output=output, tokenizer=tokenizer)
        == [0] * 3
    )


def test_a_token_added_later_is_found(runner, tokenizer):
    tokenizer, chain, row = (
        copy.deepcopy(tokenizer),
        "xtc(1, protect=['new'])",
        [0] + [-99] * 24 + [1],
    )
    assert 25 not in runner.kept(chain, row, tokenizer=tokenizer)
    tokenizer.add_tokens(["news"])
    assert 25 in runner.kept(chain, row, tokenizer=tokenizer)


def test_a_wrapper_of_a_tokenizer_is_enough(runner, tokenizer):
    class Wrapper:
        encode, decode, get_vocab = tokenizer.encode, tokenizer.decode, tokenizer.get_vocab

    dice = Dice(0)
    for _ in range(20):
        chain = samplers.Chain(samplers.Dry(1, breakers=dice.sample(random_inputs.TEXTS, 3)))
        r = random_inputs.request(dice, 25, tokenizer, chain)
        result = runner.row(chain, [0] * 25, prompt=r.prompt, output=r.output, tokenizer=Wrapper())
        assert_agrees(r, np.zeros(25), result)


def test_a_batch_tells_what_it_holds_and_refuses_to_be_copied():
    batch = samplers.Batch()
    batch.add("a", None)
    assert ("a" in batch, "b" in batch, len(batch)) == (True, False, 1)
    with pytest.raises(SamplerError, match="cannot be copied"):
        copy.copy(batch)


def test_autograd_learns_of_a_write_in_place(runner):
    if runner.library == "mlx":
        pytest.skip("it writes nothing in place")
    logits = runner.using("torch", "float32").logits([[1, 2, 3]])
    weights = require_torch().ones_like(logits, requires_grad=True)
    loss = (weights * logits).sum()
    runner.batch("top_k(2)").process(logits)
    with pytest.raises(RuntimeError, match="inplace operation"):
        loss.backward()


def test_a_bare_rust_tokenizer_serves_too(runner, tokenizer):
    chain, row = "xtc(1, 0, protect=['a'])", np.arange(len(tokenizer))
    kept = runner.kept(chain, row, tokenizer=tokenizer.backend_tokenizer)
    assert kept == runner.kept(chain, row, tokenizer=tokenizer)
    assert 1 < len(kept) < len(row)
