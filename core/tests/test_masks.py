"""The mask primitive, with a toy grammar: each token's id exceeds the last by 1 to 3."""

import random
import warnings

import numpy as np
import pytest
import torch
from pydantic.dataclasses import dataclass

import agreement
import oracle
import runners
from device_watch import NoHiddenWaits, Watch
from samplers import Batch, Chain, History, Mirostat, Sampler, SamplerError, Temperature, parse
from samplers.arrays import ops_for
from samplers.backends import workspace
from samplers.primitives import Follower, Mask

END, POISON = 0, 11


def allowed(output, size):
    steps = np.diff([0, *output])
    last = output[-1] if output else 0
    return [t for t in range(last + 1, last + 4) if t < size and all((steps > 0) & (steps < 4))]


class Climber(Follower):
    def __init__(self, rule):
        self.rule, self.words, self.output = rule, -(-rule.size // 32), []

    def follow(self, kept, tokens):
        self.output[kept:] = tokens
        return all(0 < step < 4 for step in np.diff([0, *self.output]))

    @classmethod
    def fill(cls, followers, masks):
        for follower, mask in zip(followers, masks, strict=True):
            bits = np.isin(range(32 * len(mask)), allowed(follower.output, follower.rule.size))
            mask[:] = np.packbits(bits, bitorder="little").view(np.int32)
        frail = (n for n, f in enumerate(followers) if f.rule.is_frail and POISON in f.output)
        return dict.fromkeys(frail, ValueError("poisoned"))

    def forced(self):
        return [len(self.output)]


@dataclass(frozen=True)
class Climb(Sampler):
    size: int
    is_frail: bool = False

    def lower(self, vocabulary):
        return [Mask(lambda: Climber(self), END)]


class Fixed(Follower):
    def __init__(self, bits):
        self.words, self.bits = len(bits) // 32, bits

    def follow(self, kept, tokens):
        return True

    @classmethod
    def fill(cls, followers, masks):
        masks[:] = [np.packbits(f.bits, bitorder="little").view(np.int32) for f in followers]
        return {}


@dataclass(frozen=True)
class Scatter(Sampler):
    words: int
    seed: int

    def bits(self):
        return np.random.default_rng(self.seed).random(32 * self.words) < 0.6

    def lower(self, vocabulary):
        return [Mask(lambda: Fixed(self.bits()), END)]


def live(rows):
    return [np.flatnonzero(row > -np.inf).tolist() for row in runners.read(rows)]


@pytest.mark.parametrize("vocab", [5, 32, 75, 256, 4200])
@pytest.mark.parametrize("rest", ["", "logit_bias({1: 2})", "top_p(0.7) | temperature(2)"])
def test_a_mask_acts_first_and_covers_no_more_than_its_words(typed_runner, vocab, rest):
    whole = -(-vocab // 32)
    rules = [Scatter(whole, 1), None, Scatter(max(whole - 1, 1), 2), Scatter(whole + 2, 3)]
    given = typed_runner.logits(np.random.default_rng(vocab).normal(size=(4, vocab)))
    before = runners.read(given)
    batch = typed_runner.batch(*(parse(rest) | rule if rule else rest for rule in rules), seed=0)
    for rule, row, result in zip(rules, before, runners.read(batch.process(given)), strict=True):
        if rule:
            row[~np.isin(range(vocab), np.flatnonzero(rule.bits()))] = -np.inf
        agreement.assert_agrees(oracle.Request(parse(rest)), row, result, typed_runner.dtype)


def test_a_mask_wins_over_bans_and_may_stand_after_a_draw(runner):
    row = [9.0, 0, 0, 0, 9, 9]
    assert runner.kept(parse("ban([[1], [2], [3]])") | Climb(6), row) == [1, 2, 3]
    assert runner.kept(parse("ban([[1], [2]])") | Climb(6), row) == [3]
    assert runner.kept(parse("top_k(1)") | Climb(6), [9.0, 0, 1, 0, 9, 9]) == [2]
    batch = runner.batch(Mirostat() | Climb(6), Climb(6) | Temperature(0))
    drawn = batch.sample(runner.logits([row, [9.0, 0, 1, 0, 9, 9]])).tolist()
    assert drawn[0] in (1, 2, 3)
    assert drawn[1] == 2


def test_a_mask_that_leaves_nothing_leaves_the_end_token(typed_runner):
    dead, nan = -np.inf, np.nan
    rows = [[dead, dead, nan, dead, 1, 1], [dead] * 6, [1, 1, 1, 1, np.inf, 1]]
    rows = [row + [dead] * 64 for row in rows]
    result = typed_runner.batch(*[Climb(6) | Temperature(2)] * 3).process(typed_runner.logits(rows))
    assert live(result) == [[END], [], [1, 2, 3]]


@pytest.mark.parametrize("start", [lambda: None, lambda: Climber.__new__(Climber)])
def test_a_follower_that_would_fail_a_step_is_refused_by_add(start):
    @dataclass(frozen=True)
    class Mistaken(Sampler):
        def lower(self, vocabulary):
            return [Mask(start, END)]

    batch = Batch()
    with pytest.raises(SamplerError, match="must return a Follower whose `words`"):
        batch.add(0, Mistaken())
    assert len(batch) == 0


def test_a_chain_has_one_grammar():
    assert Chain(Climb(6)).has_grammar
    assert not parse("min_p(0.1)").has_grammar
    with pytest.raises(SamplerError, match="only one grammar"):
        Climb(6) | Climb(7)


def test_a_request_that_strays_or_fails_ends_alone(runner):
    batch = runner.batch(Climb(20), Climb(20, is_frail=True), Climb(20), None, prompt=[19])
    for key, output in enumerate([[1, 9], [3, 6, 9, POISON], [3, 6, 9, POISON]]):
        batch.extend(key, output)
    with pytest.warns(RuntimeWarning) as caught:
        result = batch.process(runner.logits(np.zeros((4, 20))))
    assert live(result) == [[END], [END], [12, 13, 14], list(range(20))]
    assert ["does not allow" in str(w.message) for w in caught] == [True, False]
    assert "poisoned" in str(caught[1].message)


def test_a_failure_on_a_draft_is_gone_with_the_draft():
    batch, logits = Batch(), np.zeros((1, 20), np.float32)
    batch.add(0, Climb(20, is_frail=True), output=[3, 6, 9])
    with pytest.warns(RuntimeWarning, match="poisoned"):
        assert live(batch.process(logits.copy(), drafts=[[POISON]])) == [[END]]
    assert live(batch.process(logits.copy(), drafts=[[POISON, 12]])) == [[END]]
    assert live(batch.process(logits.copy(), drafts=[[10]])) == [[11, 12, 13]]


def test_a_follower_that_raises_takes_no_other_with_it():
    batch = Batch()
    batch.add(0, Climb(20), output=[1])
    batch.add(1, Climb(20), output=[2])
    batch._stepper.masker.constraints[1].track(0).follower.rule = None
    with pytest.warns(RuntimeWarning, match="NoneType"):
        assert live(batch.process(np.zeros((2, 20), np.float32))) == [[2, 3, 4], [END]]


@pytest.mark.filterwarnings("error")
def test_warnings_as_errors_fail_no_step():
    batch = Batch()
    batch.add(0, Climb(6), output=[5])
    assert live(batch.process(np.zeros((1, 6), np.float32))) == [[END]]


def test_forced_goes_by_the_batchs_own_tokens():
    batch = Batch()
    batch.add(0, Climb(9), prompt=[7], output=[1, 2])
    batch.add(1, None)
    assert (batch.forced(0), batch.forced(1)) == ([2], [])
    batch.extend(0, [8])
    assert batch.forced(0) == []


@pytest.fixture(params=["host", "device"])
def place(request, runner, monkeypatch):
    """On "device", torch's CPU tensors take the path of a GPU's. The cpu backend never does."""
    if request.param == "device":
        if runner.backend == "cpu" or runner.library == "numpy":
            pytest.skip("it takes only arrays on the host")
        monkeypatch.setattr(ops_for(runner.logits([[0]])), "on_host", False)
        monkeypatch.setattr(workspace, "MASK_BYTES", 0)  # so that masks are evicted all the time


def climb(dice, output, count):
    for _ in range(count):
        output = [*output, (output[-1] if output else 0) + dice.choice([1, 2, 3] * 30 + [0, -9])]
    return output


@pytest.mark.usefixtures("place")
@pytest.mark.parametrize("is_own", [True, False], ids=["own tokens", "history"])
def test_the_mask_follows_the_output_wherever_it_goes(runner, is_own):
    """Outputs grow, shrink, trade places as beams do, and have drafts."""
    dice, size, prompt = random.Random(0), 300, [7, 7]
    batch, outputs = runner.batch(*[Climb(size)] * 3, None, prompt=prompt), [[]] * 4
    keys = []
    for step in range(runner.sized(60, 8)):
        for key in range(4):
            parent = dice.choice(outputs) if dice.random() < 0.2 else outputs[key]
            kept = len(parent) if dice.random() < 0.7 else dice.randint(0, len(parent))
            outputs[key] = climb(dice, parent[:kept], dice.choice([0, 1, 1, 1, 2, 20]))[:80]
            batch.rewind(key, 0)
            batch.extend(key, outputs[key])
        keys = dice.choices(range(4), k=5) if step % 4 == 0 else keys
        drafts = [climb(dice, outputs[k], dice.randint(0, 2))[len(outputs[k]) :] for k in keys]
        ends = np.cumsum([len(row) for row in drafts])
        tokens = [(prompt + output + [1] * 82)[:82] for output in outputs]
        history = History(
            runner.integers(tokens, "int32"),
            slots=runner.integers(keys),
            prompt_ends=2,
            ends=runner.integers([2 + len(outputs[key]) for key in keys]),
            drafts=runner.integers([token for row in drafts for token in row] + [0]),
            draft_starts=runner.integers([0, *ends[:-1]]),
            draft_ends=runner.integers(ends),
        )
        source = {"drafts": drafts} if is_own else {"history": history}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = batch.process(runner.logits(np.zeros((5, size))), keys, **source)
        expected = [
            list(range(size)) if key == 3 else allowed(outputs[key] + drafted, size) or [END]
            for key, drafted in zip(keys, drafts, strict=True)
        ]
        assert live(result) == expected


def test_drafts_and_an_engines_guesses_may_stray_without_a_warning(recwarn):
    batch, logits = Batch(), np.zeros((1, 9), np.float32)
    batch.add(0, Climb(9))
    assert live(batch.process(logits.copy(), drafts=[[8]])) == [[END]]
    assert live(batch.process(logits.copy())) == [[1, 2, 3]]
    assert live(batch.process(logits.copy(), history=History([[8]], prompt_ends=0))) == [[END]]
    assert not recwarn


def test_while_the_prompt_is_being_read_the_output_is_empty(runner, place):
    history = History(runner.integers([[5, 5, 5, 5]]), prompt_ends=4, ends=2)
    result = runner.batch(Climb(9)).process(runner.logits([[0] * 9]), history=history)
    assert live(result) == [[1, 2, 3]]


def test_with_its_own_tokens_a_step_never_waits_and_sends_each_mask_once():
    batch, size = Batch(), 32 * 500
    for key in range(4):
        batch.add(key, Climb(size) | Temperature(2))
    logits, sent = torch.empty(4, size, device="meta"), []
    for output in [], [1], [], [1]:
        for key in range(4):
            batch.rewind(key, 0)
            batch.extend(key, output)
        with NoHiddenWaits(), Watch() as watch:
            batch.process(logits)
        sent.append(watch.uploaded // 500)
    assert sent == [1, 1, 0, 0]


def test_from_a_device_history_one_small_read_brings_the_new_tokens(monkeypatch):
    monkeypatch.setattr(ops_for(torch.zeros(1)), "on_host", False)
    reads, tolist = [], torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda x: reads.append(x.shape) or tolist(x))
    batch = Batch(backend="array")
    for key in range(8):
        batch.add(key, Climb(2000) if key < 2 else "min_p(0.1)")
    tokens = torch.arange(1200).repeat(8, 1)
    for length in 1000, 1001, 1003:
        reads.clear()
        history = History(tokens, prompt_ends=1, ends=torch.full((8,), length))
        result = batch.process(torch.zeros(8, 2000), history=history)
    assert reads == [(2, 18)]  # only the constrained rows, and not their thousand tokens
    assert live(result)[0] == [1003, 1004, 1005]


def test_a_device_history_is_compared_in_slices_that_fit_the_budget(monkeypatch):
    monkeypatch.setattr(ops_for(torch.zeros(1)), "on_host", False)
    monkeypatch.setattr("samplers.batch.masks.outputs.FALLBACK_BYTES", 48 * 256)
    reads, tolist = [], torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda x: reads.append(len(x)) or tolist(x))
    batch = Batch(backend="array")
    for key in range(5):
        batch.add(key, Climb(200))
    for length in 3, 9, 100, 101, 120, 50:
        reads.clear()
        ends = length + torch.arange(5)
        history = History(torch.arange(150).repeat(5, 1), prompt_ends=1, ends=ends)
        result = batch.process(torch.zeros(5, 200), history=history)
        assert length != 101 or reads == [2, 2, 1]
        assert [row[0] for row in live(result)] == list(range(length, length + 5))
