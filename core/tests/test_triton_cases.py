"""Input aimed at the branches of the `triton` kernels. The oracle says what is right."""

from math import inf, nan

import numpy as np
import pytest
from pydantic.dataclasses import dataclass

import runners
from agreement import assert_agrees, assert_drawn
from oracle import Request
from runners import read
from samplers import Ban, Chain, Dry, LogitBias, Sampler, Xtc, parse, primitives

RUNNERS = [runner for runner in runners.EVERY_DTYPE if runner.backend == "triton"]
if not RUNNERS:
    pytest.skip(
        "no triton runner: it needs Triton, and a CUDA device or TRITON_INTERPRET=1",
        allow_module_level=True,
    )

from samplers.backends.triton import layout, sums  # noqa: E402

CHUNK, TILE, SEGMENT = layout.CHUNK.value, layout.TILE.value, layout.SEGMENT.value
MANY_CHUNKS = sums.CHUNKS_AT_ONCE.value * CHUNK


@pytest.fixture(params=[runner for runner in RUNNERS if runner.dtype == "float32"], ids=str)
def runner(request):
    return request.param


@pytest.fixture(params=RUNNERS, ids=str)
def typed_runner(request):
    return request.param


def check(runner, chains, rows, output=()):
    """Sample one batch. Its logits and tokens must be right, and the marks clean afterwards."""
    chains = [parse(chain) if isinstance(chain, str) else chain for chain in chains]
    requests = [Request(chain, output=list(output), seed=n) for n, chain in enumerate(chains)]
    logits = runner.logits(np.broadcast_to(rows, (len(chains), np.shape(rows)[-1])))
    given = read(logits)
    batch = runner.batch_of(requests)
    tokens = batch.sample(logits).tolist()
    for request, row, result, token in zip(requests, given, read(logits), tokens, strict=True):
        assert_agrees(request, row, result, runner.dtype)
        assert_drawn(request, result, token)
    assert not batch._stepper._workspace.scratch._marks.any()
    return tokens


def noise(size, spread=1.0):
    return np.random.default_rng(size).normal(0, spread, size)


# Edges of segments, tiles and chunks


@pytest.mark.parametrize("size", [n + more for n in (SEGMENT, TILE, CHUNK) for more in (-1, 0, 1)])
def test_the_leaders_lie_at_the_edges(runner, size):
    edges = [0, SEGMENT - 1, SEGMENT, TILE - 1, TILE, CHUNK - 1, size - 1]
    row, edges = noise(size), sorted({edge for edge in edges if edge < size})
    row[edges] = 9 + np.arange(len(edges)) / 4
    chains = ["top_k(4)", "top_p(0.8)", "presence_penalty(1) | xtc(1, 0.05)", "mirostat(2)"]
    check(runner, chains, row, output=edges[::-2])


@pytest.mark.parametrize("chunk", range(3))
def test_only_one_chunk_is_live(runner, chunk):
    row = np.where(np.arange(2 * CHUNK + 5) // CHUNK == chunk, noise(2 * CHUNK + 5), -inf)
    check(runner, ["top_k(3)", "typical(0.5)", "top_n_sigma(1)", "no_repeat_ngram(1)"], row, [0])


def test_chunks_lie_far_apart(runner):
    """Each chunk's sums are relative to its own best value."""
    row = noise(3 * CHUNK) + np.repeat([-200, 0, -4], CHUNK)
    check(runner, ["top_p(0.99)", "top_n_sigma(0.05)", "eta(0.001)", "p_less()", ""], row)


@pytest.mark.parametrize(
    "chain",
    [
        "presence_penalty(1) | temperature(0.8) | top_k(50) | top_p(0.9)",
        "top_p(0.9)",
        "top_n_sigma(9)",
    ],
)
def test_more_chunks_than_are_merged_at_once(runner, chain):
    row = noise(MANY_CHUNKS + CHUNK + 3)
    row[[5, MANY_CHUNKS - 1, MANY_CHUNKS, -1]] = 13, 13.5, 15, 14
    row[np.arange(40) * 6656] = 11 + noise(40, 0.3)
    check(runner, [chain], row, output=[len(row) - 1, MANY_CHUNKS])


@pytest.mark.parametrize("ties", [[MANY_CHUNKS - 1, MANY_CHUNKS], [MANY_CHUNKS + 1, MANY_CHUNKS]])
def test_greedy_takes_the_lowest_id_among_ties_in_far_chunks(runner, ties):
    row = np.zeros(MANY_CHUNKS + 2)
    row[ties] = 1
    assert runner.batch("temperature(0)").draw(runner.logits([row])).tolist() == [min(ties)]


@pytest.mark.parametrize("count", [TILE - 1, TILE, TILE + 1, 2 * TILE + 1])
def test_histories_and_lists_longer_than_a_tile(runner, count):
    size = 3 * TILE
    tokens = np.random.default_rng(count).permutation(size)[:count].tolist()
    chains = [
        *["repetition_penalty(2) | frequency_penalty(1)", "no_repeat_ngram(3)"],
        Chain(Dry(1, breakers=[])),
        Chain(LogitBias({token: token / 100 for token in tokens})),
        Chain(Ban([[token] for token in tokens])),
        Chain(Xtc(1, 1e-4, protect=tokens)),
    ]
    check(runner, chains, noise(size), output=[*tokens[:-2], *tokens[:2]])


def test_a_ban_leaves_only_a_token_in_the_last_tile(typed_runner):
    rows = np.full((2, 2 * TILE + 1), -inf)
    rows[:, 3], rows[0, -1] = 1, 0
    check(typed_runner, ["no_repeat_ngram(1)"] * 2, rows, output=[3])


# Searches


@pytest.mark.parametrize("k", [96, 128, 129, 156, 157, 256, 257, TILE, TILE + 1, 4999, 5000])
def test_a_large_top_k(runner, k):
    """The row has 157 segments. When it is sorted, the best tokens crowd into a few of them."""
    check(runner, [f"top_k({k})"] * 2, [noise(5000), np.sort(noise(5000))])


@pytest.mark.parametrize("k", [128, 129, 400])
def test_top_k_with_more_segments_than_slots(runner, k):
    check(runner, [f"top_k({k}) | top_p(0.9)"], noise(4 * CHUNK + 1))


SIZE = CHUNK + 500
BRACKETED = {
    "constant": np.zeros(SIZE),
    "two values": np.arange(SIZE) % 2 * 3.0,
    "neighbouring floats": 1 + np.arange(SIZE) % 5 * 2.0**-23,
    "one leader": np.where(np.arange(SIZE) == SIZE - 1, 60, noise(SIZE)),
    "one live token": np.where(np.arange(SIZE) == CHUNK, -7, -inf),
    "the mean in a gap": np.where(np.arange(SIZE) == 9, 8.4, noise(SIZE, 0.01)),
    "infinite": np.where(np.arange(SIZE) % 3 == 0, inf, noise(SIZE)),
}


@pytest.mark.parametrize("kind", BRACKETED)
@pytest.mark.parametrize("name", ["top_p", "typical"])
def test_brackets_that_miss_or_are_empty(runner, name, kind):
    arguments = ["1e-9", "0.6", "0.9999999999", "0.3, 3000"]
    check(runner, [f"{name}({one})" for one in arguments], BRACKETED[kind])


def test_a_bracket_far_from_zero(runner):
    check(runner, ["top_p(1e-9)", "top_p(0.6)", "top_p(0.3, 3000)"], 1e6 + noise(SIZE))


def test_a_later_cut_needs_more_than_an_earlier_one_packed(runner):
    chains = [
        "xtc(1, 0.002) | top_k(2000)",
        "typical(0.2) | top_p(0.5, 200) | top_h(0.5)",
        "min_p(1e-4) | temperature(4) | top_p(0.99)",
        "top_k(3000) | typical(0.9) | top_n_sigma(2)",
    ]
    check(runner, chains, noise(SIZE, 2))


# Edits and marks


@pytest.mark.parametrize("infinite", [[0], [0, 1], [1, TILE + 9], [TILE + 9], [2 * TILE - 1]])
def test_an_edit_meets_an_infinite_logit(typed_runner, infinite):
    """The oldest tokens, 0 and 1, come in the second tile of items."""
    row, output = noise(2 * TILE), [0, 1, *range(2, TILE + 20), 0]
    row[infinite], row[7] = inf, nan
    edits = ["repetition_penalty(2) | frequency_penalty(1)", "no_repeat_ngram(2)", "ban([[0]])"]
    check(typed_runner, [f"{edit} | top_k(9)" for edit in edits], row, output)


PROTECTED = "xtc(1, 0.01, protect=[0, 2, 4100, 9999])"


@pytest.mark.parametrize(
    "chain",
    [
        PROTECTED,
        f"{PROTECTED} | frequency_penalty(1) | {PROTECTED}",
        f"typical(0.5) | {PROTECTED} | mirostat()",
        f"temperature(0.5) | {PROTECTED} | temperature(0)",
        "xtc(1, 0.01, 9999, protect=[0, 4100])",
    ],
)
def test_protected_tokens_leave_no_marks(typed_runner, chain):
    rows = np.tile(noise(SIZE), (2, 1))
    rows[0, [0, 1, 2, 3, 4100]], rows[1, [0, 5, 4100]] = [10, 9.5, 9, 8, 9.2], inf
    check(typed_runner, [chain] * 2, rows, output=[0, 4100])


@pytest.mark.parametrize("after", [0, 1, 63, 64, 65, 257])
def test_a_long_breaker_far_back(runner, after):
    breaker = [1, *[2] * 62, 3]
    run = [*breaker, *(4 + n % 300 for n in range(after))]
    chain = Chain(Dry(1, 1.1, 1, breakers=[breaker, [1, 2, 5]]))
    check(runner, [chain], np.zeros(400), output=[*run, 0, *run])


@dataclass(frozen=True)
class LongBreaker(Sampler):
    """Only a plugin can have a breaker that starts too far back for the first 256 starts."""

    rest: int

    def lower(self, vocabulary):
        return [primitives.PenalizeRepeats(list(range(65)), [([1], [2] * self.rest)])]


@pytest.mark.parametrize("start", [255, 256, 257, 520])
def test_a_breaker_starts_beyond_the_first_starts(runner, start):
    """Without the breaker, the repeat would count as 64 tokens and not as the 3 that follow it."""
    run = [1, *[2] * (start - 3), 3, 4, 5]
    assert runner.row(LongBreaker(start - 3), [0] * 6, output=[*run, 0, *run]) == [-3] + [0] * 5


# Stages

STAGED = [
    "top_k(40)",
    "temperature(0.7) | presence_penalty(0.3) | top_p(0.9) | frequency_penalty(0.1)",
    "",
    "repetition_penalty(1.3)",
    "quadratic_smoothing(0.3) | typical(0.9) | logit_bias({1: 0.7}) | temperature(1.1)",
    "tail_free(0.9)",
    "repetition_penalty(2) | temperature(2) | tail_free(0.95) | presence_penalty(1) | top_p(0.8)",
    "min_p(0.001) | tail_free(0.99) | tail_free(0.9) | adaptive_p(0.3)",
]


@pytest.mark.parametrize("size", [40, CHUNK + 1])
def test_rows_of_one_stage_beside_rows_of_several(typed_runner, size):
    rows = noise(len(STAGED) * size, 2).reshape(-1, size)
    rows[:, [1, 2, -1]] += 6
    check(typed_runner, STAGED, rows, output=[1, size - 1, 1, 2])


def test_tail_free_is_the_last_step_of_the_longest_chain(typed_runner):
    rows = noise(150, 2).reshape(3, 50)
    rows[:, 3], rows[2, [4, 9]] = nan, inf
    check(typed_runner, ["top_k(5)", "tail_free(0.8)", "tail_free(0.8)"], rows)


def test_scratch_from_an_earlier_step_does_not_revive_a_dead_row(typed_runner):
    check(typed_runner, STAGED, noise(40), output=[1])
    logits = typed_runner.logits([[nan, -inf] * 20] * len(STAGED))
    before = runners.bits(logits)
    assert runners.bits(typed_runner.batch(*STAGED, output=[1]).process(logits)) == before
