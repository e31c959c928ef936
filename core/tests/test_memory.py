"""Mirostat and adaptive-p over many steps. Their number shows only in the tokens that they draw."""

import dataclasses
from math import inf

import numpy as np
import pytest

import oracle
import random_inputs
from agreement import assert_agrees
from oracle import Request, keep, live
from random_inputs import MAKERS, WITHOUT_MEMORY, Dice
from runners import INTERPRETED, ln, read
from samplers import AdaptiveP, Chain, History, Mirostat, parse

P = [0.15, 0.50, 0.05, 0.30]  # surprises of 2.737, 1, 4.322 and 1.737 bits
SURE = [0, 0, 1, 0]
EVEN = [0.25] * 4
SEEDS = range(200)


def drawn_after(runner, sampler, earlier, probs):
    """For each seed, the token drawn from `probs` after a step on each of the `earlier` rows."""
    seeds = SEEDS[: runner.sized(None, 16)]
    batch = runner.batch_of([Request(Chain(sampler), seed=seed) for seed in seeds])
    for row in *earlier, probs:
        tokens = batch.sample(runner.logits([ln(row)] * len(seeds))).tolist()
        for key, token in enumerate(tokens):
            batch.extend(key, [token])
    return tokens


def drawn_from(logits, position):
    return [oracle.race(np.array(logits), seed, position).argmax() for seed in SEEDS]


MIROSTAT = [  # the rows before P, and the tokens of P that are then kept
    (Mirostat(0), [], [1]),  # the best token always stays
    (Mirostat(0.86), [], [1]),  # μ = 1.72
    (Mirostat(0.87), [], [1, 3]),  # μ = 1.74
    (Mirostat(1.37), [], [0, 1, 3]),
    (Mirostat(), [], [0, 1, 2, 3]),
    (Mirostat(1, 0.73), [SURE], [1, 3]),  # no surprise: μ = 2 + .73
    (Mirostat(1, 0.74), [SURE], [0, 1, 3]),
    (Mirostat(1, 0.37), [SURE, SURE], [0, 1, 3]),
    (Mirostat(1, 0.74), [[0.8, 0.1, 0.1, 0]], [0, 1, 3]),  # nor is the only token kept a surprise
    (Mirostat(1, 0.26), [EVEN], [1, 3]),  # two bits: μ = 2 − .26
    (Mirostat(1, 0.27), [EVEN], [1]),
    (Mirostat(1, 0), [EVEN, SURE], [1, 3]),
    (Mirostat(1, 1), [EVEN] * 4 + [SURE] * 4, [1, 3]),  # μ falls to −2 and climbs back to 2
]


@pytest.mark.parametrize(("sampler", "earlier", "kept"), MIROSTAT)
def test_mirostat(runner, sampler, earlier, kept):
    expected = drawn_from(keep(ln(P), np.isin(range(4), kept)), len(earlier))
    assert sorted(set(expected)) == kept
    drawn = drawn_after(runner, sampler, earlier, P)
    assert drawn == expected[: len(drawn)]


ADAPTIVE_P = [  # the earlier rows, the last row, and the logits to which it is mapped
    (AdaptiveP(0), [], P, ln(P)),  # off
    (AdaptiveP(0.3), [], P, [3.333, 2.333, 1.212, 5]),  # d = .5, .667, .833, 0
    (AdaptiveP(0.3), [], [0.4, 0, 0.6, 0], [4.167, -inf, 0, -inf]),
    (AdaptiveP(0.3), [SURE], P, [4.439, 0.737, 2.75, 4.559]),  # a = .37, g = .23
    (AdaptiveP(0.3, 0), [SURE], P, [3.333, -5.417, 4.762, 0]),  # g = −.4 is raised to 0
    (AdaptiveP(0.3, 0), [SURE, EVEN], P, [2.333, 3.333, 0, 4.762]),  # a = .25, g = .35
    (AdaptiveP(0.4, 0.5), [SURE, EVEN], P, [2.851, 2.851, 0.616, 4.936]),  # a = .475, g = .325
    (AdaptiveP(1, 0), [EVEN], [0.52, 0.48, 0, 0], [-4.846, -5.992, -inf, -inf]),  # g is cut to 1
]


@pytest.mark.parametrize(("sampler", "earlier", "probs", "mapped"), ADAPTIVE_P)
def test_adaptive_p(runner, sampler, earlier, probs, mapped):
    drawn = drawn_after(runner, sampler, earlier, probs)
    assert drawn == drawn_from(mapped, len(earlier))[: len(drawn)]


@pytest.mark.parametrize("last", ["mirostat()", "adaptive_p(0.3)"])
def test_a_greedy_chain_leaves_the_lowest_id_among_ties(typed_runner, last):
    chain = f"temperature(0) | {last}"
    for seed in range(5):
        assert typed_runner.kept(chain, [1, 3, 3, 2, 3], seed=seed) == [1]


class Run:
    """A `Batch` beside the oracle. Each step is checked, and then remembered by the oracle."""

    def __init__(self, runner, tokenizer=None, size=24):
        self.runner, self.tokenizer, self.size = runner, tokenizer, size
        self.batch, self.rng = runner.batch(tokenizer=tokenizer), np.random.default_rng(0)
        self.requests, self.numbers = {}, {}  # by key; the number after each position processed

    def add(self, key, chain, output=()):
        seed = int(self.rng.integers(2**62))
        self.batch.add(key, chain, prompt=[1, 2], output=output, seed=seed)
        self.requests[key] = Request(chain, [1, 2], list(output), seed, self.tokenizer)
        self.numbers[key] = {}

    def remove(self, key):
        self.batch.remove(key)
        del self.requests[key]

    def extend(self, key, tokens):
        self.batch.extend(key, tokens)
        self.requests[key].output.extend(tokens)

    def rewind(self, key, length):
        self.batch.rewind(key, length)
        del self.requests[key].output[length:]

    def rows(self, count):
        spreads = self.rng.uniform(0.5, 3, (count, 1))
        return read(self.runner.logits(self.rng.normal(0, spreads, (count, self.size))))

    def request(self, key, drafts):
        output = [*self.requests[key].output, *drafts]
        latest = max((n for n in self.numbers[key] if n < len(output)), default=None)
        number = self.numbers[key].get(latest)
        return dataclasses.replace(self.requests[key], output=output, number=number)

    def step(self, keys=None, method="process", drafts=None, **options):
        """Runs one call on new rows, and returns each row's best token."""
        keys = list(self.requests) if keys is None else keys
        rows, tokens = self.rows(len(keys)), []
        call = getattr(self.batch, method)
        results = read(call(self.runner.logits(rows), keys, drafts=drafts, **options))
        for i, (key, row, result) in enumerate(zip(keys, rows, results, strict=True)):
            request = self.request(key, drafts[i] if drafts else [])
            if method == "sample":
                tokens.append(int(result))
                assert result == oracle.draw(request, oracle.run(request, row))
            else:
                tokens.append(int(result.argmax()))
                assert_agrees(request, row, result, self.runner.dtype)
            if request.chain.has_memory and not (drafts and drafts[i]):
                number = oracle.next_number(request, row, tokens[-1])
                self.numbers[key][len(request.output)] = number
        return tokens

    def advance(self, steps=1, keys=None, method="process"):
        keys = list(self.requests) if keys is None else keys
        for _ in range(steps):
            for key, token in zip(keys, self.step(keys, method), strict=True):
                self.extend(key, [token])


# Their numbers move fast, so that a wrong one soon draws a wrong token.
CHAINS = [
    parse("mirostat(2, 1)"),
    parse("adaptive_p(0.3, 0.3)"),
    parse("frequency_penalty(0.01) | temperature(1.5) | mirostat(2.5, 0.7)"),
    parse("min_p(0.02) | adaptive_p(0.4, 0.6)"),
]


def started(runner, copies=None, **options):
    run = Run(runner, **options)
    for key, chain in enumerate(CHAINS * (copies or runner.sized(3, 1))):
        run.add(key, chain)
    return run


@pytest.fixture
def run(runner):
    """Requests with each of the chains, three steps in."""
    run = started(runner)
    run.advance(3)
    return run


@pytest.mark.skipif(INTERPRETED, reason="it checks the tests, at their usual size")
@pytest.mark.parametrize("key", range(len(CHAINS)))
def test_these_runs_notice_a_lost_number(runner, key):
    run = started(runner, copies=3)
    run.advance(3)

    def forget():
        for _ in range(12):
            run.advance(keys=range(key, 12, len(CHAINS)))
            run.numbers[key].clear()
            run.numbers[key + len(CHAINS)].clear()

    with pytest.raises(AssertionError):
        forget()


@pytest.mark.parametrize("method", ["process", "sample"])
@pytest.mark.parametrize(("size", "steps"), [(24, 20), (5000, 5)])
def test_step_by_step(typed_runner, method, size, steps):
    steps = typed_runner.sized(steps, 3)
    started(typed_runner, copies=1, size=size).advance(steps, method=method)


def test_a_repeated_position_starts_from_the_same_number_and_the_last_call_counts(run):
    for _ in range(4):
        run.step()
        run.step(method="sample")
        run.advance()


def test_a_rewind_restores_the_number(run):
    for length in 2, 4, 0, 1:
        for key in run.requests:
            run.rewind(key, length)
        run.advance(3)


def test_the_last_255_positions_are_remembered(runner):
    run = Run(runner)
    for key, chain in enumerate(CHAINS[: runner.sized(None, 1)]):
        run.add(key, chain)
    run.advance(270, method="sample")
    for key in run.requests:
        run.rewind(key, 270 - 255)
    run.advance(8)


@pytest.mark.parametrize("gap", [1, 254, 255, 256, 1000])
def test_a_position_never_processed_starts_from_the_latest_earlier_number(run, gap):
    for key in run.requests:
        run.extend(key, [0] * gap)
    run.advance(3)
    for key in run.requests:
        run.rewind(key, 3 + gap // 2)
    run.advance(3)


@pytest.mark.parametrize("new_key", [False, True])
def test_each_add_starts_afresh(run, new_key):
    for key, request in list(run.requests.items())[:8]:
        run.remove(key)
        run.add(key + 100 * new_key, CHAINS[key // 2], request.output)
    run.advance(4)


def test_numbers_follow_their_requests_as_the_batch_grows_and_is_reordered(runner):
    run, dice = Run(runner), Dice(0)
    for count in 1, 2, 5, 20, 70, 140:
        for key in range(len(run.requests), count):
            run.add(key, dice.choice([*CHAINS, Chain(), parse("top_k(3)")]))
        keys = dice.sample(range(count), count)
        run.advance(keys=keys[: runner.sized(None, 8)], method="sample")
    run.advance(2, keys=runner.sized(dice.sample(range(140), 30), range(8)))


def test_rows_with_drafts_leave_the_number_alone(run):
    keys = list(run.requests)
    for _ in range(3):
        run.step(keys, drafts=[[5]] * len(keys))
        run.step(keys, drafts=[[5, 6] * (key % 2) for key in keys])
        for key in keys:
            run.extend(key, [5, 6, 7])
        run.advance()


def test_dead_rows_and_draw_leave_the_number_alone(run):
    count = len(run.requests)
    for _ in range(3):
        dead = run.batch.process(run.runner.logits(np.full((count, run.size), -inf)))
        assert not live(read(dead)).any()
        run.batch.draw(run.runner.logits(run.rows(count)))
        for key in run.requests:
            run.extend(key, [0])
        run.step()
        run.batch.draw(run.runner.logits(run.rows(count)))
        for key in run.requests:
            run.extend(key, [0])


@pytest.mark.parametrize("method", ["process", "sample"])
def test_a_history_in_place_of_extend(runner, method):
    """The engine reads its prompt in two calls, moves its slots, and takes tokens back."""
    run, dice = started(runner), Dice(0)
    requests = list(run.requests.values())
    count = len(requests)
    unread = History(runner.integers([[1, 2]] * count), prompt_ends=2, ends=1)
    getattr(run.batch, method)(runner.logits(run.rows(count)), history=unread)
    for step in range(10):
        tokens, slots = np.zeros((count, 20), int), dice.sample(range(count), count)
        for slot, request in zip(slots, requests, strict=True):
            del request.output[dice.randint(0, 5) if step == 5 else 20 :]
            tokens[slot, : 2 + len(request.output)] = [*request.prompt, *request.output]
        history = History(
            runner.integers(tokens),
            slots=runner.integers(slots),
            prompt_ends=2,
            ends=runner.integers([2 + len(request.output) for request in requests]),
        )
        for request, token in zip(requests, run.step(method=method, history=history), strict=True):
            request.output.append(token)


def test_numbers_outlast_a_change_of_library_dtype_and_size(run):
    for library, dtype, size in ("torch", "bfloat16", 300), ("numpy", "float16", 9):
        run.runner, run.size = run.runner.using(library, dtype), size
        run.advance(3)


def test_a_long_life_of_random_events(runner, tokenizer):
    run, dice = Run(runner, tokenizer), Dice(0)
    for _ in range(runner.sized(100, 20)):
        key, event = dice.randrange(8), dice.random()
        if key not in run.requests:
            chain = random_inputs.chain(dice, WITHOUT_MEMORY, longest=2)
            last = dice.choice([Chain(), *(MAKERS[name](dice) for name in oracle.ODDS)])
            run.add(key, dice.choice([chain | last, dice.choice(CHAINS)]), dice.ids(3)[1:])
        elif event < 0.3:
            run.rewind(key, dice.randint(0, len(run.requests[key].output)))
        elif event < 0.5 and len(run.requests) > 1:
            run.remove(key)
        else:
            run.step([key])
        run.advance(keys=dice.sample(list(run.requests), min(len(run.requests), 3)))
