"""A call that fails at any line can be repeated, and threads can share a batch.

A failure is raised by a trace function, before each line of the library in turn.
"""

import contextlib
import itertools
import os
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pydantic.dataclasses import dataclass

import runners
import samplers
from runners import read
from samplers import Batch, History
from samplers.primitives import Follower, Mask

VOCAB, END = 32, 31
OURS = re.compile(rf"\{os.sep}samplers(_\w+)?\{os.sep}")
COUNTING = 'frequency_penalty(1, scope="all")'


class CountingUp(Follower):
    """Allows the tokens whose ids are at least the sum of the output's, modulo 16."""

    words = 1

    def __init__(self):
        self.output = []

    def follow(self, kept, tokens):
        assert kept <= len(self.output), "it has not been given those tokens"
        self.output[kept:] = tokens
        return True

    @classmethod
    def fill(cls, followers, masks):
        masks[:, 0] = [-1 << sum(one.output) % 16 for one in followers]
        return {}


@dataclass(frozen=True)
class Masked(samplers.Sampler):
    follower: str = "CountingUp"

    def lower(self, vocabulary):
        return [Mask(globals()[self.follower], END)]


@contextlib.contextmanager
def restoring_modes():
    """Put back the thread's modes of NumPy and torch.

    A trace function can also raise between the end of a `with` block and its `__exit__`.
    """
    with contextlib.ExitStack() as modes:
        modes.enter_context(np.errstate())
        if runners.HAS_TORCH:
            modes.enter_context(runners.torch.enable_grad())
        yield


def fail_at_each_line(error):
    """Yield a context manager for each line in turn, until a call outruns the count."""
    for target in itertools.count():
        lines, has_failed = itertools.count(), []

        def trace(frame, event, _, target=target, lines=lines, has_failed=has_failed):
            if not OURS.search(frame.f_code.co_filename) or "tests" in frame.f_code.co_filename:
                return None
            is_generator = frame.f_code.co_flags & 0x20 and sys.exc_info()[0] is GeneratorExit
            if event == "line" and not is_generator and next(lines) == target:
                has_failed.append(True)
                raise error
            return trace

        @contextlib.contextmanager
        def failing(trace=trace):
            before = sys.gettrace()
            with contextlib.suppress(error), restoring_modes():
                sys.settrace(trace)
                try:
                    yield
                finally:
                    sys.settrace(before)

        yield failing, has_failed
        if not has_failed:
            assert target > 3, "nothing was traced"
            return


def expected(prompt, output, is_masked=False):
    row = -np.bincount([*prompt, *output], minlength=VOCAB).astype(float)
    row[: sum(output) % 16 * is_masked] = -np.inf
    return row


def started(runner):
    """Return a batch that has taken a step, and the tokens of its requests."""
    tokens = {"a": ([1] * 250, [2] * 5), "b": ([3] * 9, [4]), "masked": ([5], [6, 1])}
    batch = runner.batch()
    for key, (prompt, output) in tokens.items():
        chain = Masked() | samplers.parse(COUNTING) if key == "masked" else COUNTING
        batch.add(key, chain, prompt=prompt, output=output)
    batch.process(runner.logits(np.zeros((3, VOCAB))))
    return batch, tokens


def assert_holds(runner, batch, tokens):
    batch.add("later", COUNTING, prompt=[9] * 300)  # it would take a block that was freed twice
    tokens = {**tokens, "later": ([9] * 300, [])}
    assert len(batch) == len(tokens)
    rows = read(batch.process(runner.logits(np.zeros((len(tokens), VOCAB))), list(tokens)))
    np.testing.assert_array_equal(rows, [expected(*tokens[k], k == "masked") for k in tokens])


CHANGES = {
    "add": (lambda b: b.add("c", COUNTING, prompt=[7] * 5000), {"c": ([7] * 5000, [])}),
    "extend": (lambda b: b.extend("a", [8] * 5000), {"a": ([1] * 250, [2] * 5 + [8] * 5000)}),
    "extend_all": (
        lambda b: b.extend_all([8, 9], ["a", "b"]),
        {"a": ([1] * 250, [2] * 6 + [8]), "b": ([3] * 9, [4, 9])},
    ),
    "rewind": (lambda b: b.rewind("masked", 1), {"masked": ([5], [6])}),
}
ERRORS = pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])


@pytest.fixture
def traced_runner(runner):
    if runners.INTERPRETED or runner.library == "mlx":
        pytest.skip("it takes a step for each line, which is too slow here")
    return runner


@ERRORS
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_that_fails_can_be_repeated(traced_runner, name, error):
    change, after = CHANGES[name]
    for failing, has_failed in fail_at_each_line(error):
        batch, tokens = started(traced_runner)
        if name == "extend_all":
            batch.extend("a", [2])  # which fills its block
        with failing():
            change(batch)
        if has_failed:
            change(batch)
        assert_holds(traced_runner, batch, tokens | after)


@ERRORS
def test_a_step_that_fails_can_be_repeated(traced_runner, error):
    for failing, _ in fail_at_each_line(error):
        batch, tokens = started(traced_runner)
        batch.rewind("masked", 1)
        batch.extend("masked", [3, 2])
        batch.extend("a", [8] * 300)
        batch.add("c", COUNTING, prompt=[7])
        logits = traced_runner.logits(np.zeros((4, VOCAB)))
        with failing():
            batch.sample(logits)
        tokens |= {"masked": ([5], [6, 3, 2]), "c": ([7], [])}
        assert_holds(traced_runner, batch, tokens | {"a": ([1] * 250, [2] * 5 + [8] * 300)})


def test_a_rule_with_memory_draws_the_same_after_a_failed_step():
    logits = np.random.default_rng(0).normal(0, 2, (1, VOCAB)).astype(np.float32)

    def tokens(failing):
        batch, drawn = Batch(), []
        batch.add(0, "mirostat(2, 1)", seed=0)
        for position in range(6):
            if position == 1:
                with failing():
                    batch.sample(logits.copy())
            drawn += batch.sample(logits.copy()).tolist()
            batch.extend(0, drawn[-1:])
        return drawn

    undisturbed = tokens(contextlib.nullcontext)
    for failing, _ in fail_at_each_line(KeyboardInterrupt):
        assert tokens(failing) == undisturbed


def test_threads_may_share_a_batch():
    batch, start = Batch(), threading.Barrier(4)
    batch.add("shared", Masked() | samplers.parse(COUNTING))

    def work(token):
        history = History(np.full((1, 3), token), prompt_ends=1)
        start.wait()
        for turn in range(150):
            batch.add(token, COUNTING, prompt=[token] * (1 + 7 * turn))
            own = batch.process(np.zeros((1, VOCAB), np.float32), [token])
            np.testing.assert_array_equal(own[0], expected([token] * (1 + 7 * turn), []))
            shared = batch.process(np.zeros((1, VOCAB), np.float32), ["shared"], history=history)
            np.testing.assert_array_equal(shared[0], expected([token], [token] * 2, True))
            batch.remove(token)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(1, 5)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("row_stride", [0, 2, 3])
def test_rows_that_share_memory_are_copied(library, row_stride):
    flat = np.arange(10, dtype=np.float32)
    logits = np.lib.stride_tricks.as_strided(flat, (3, 4), (4 * row_stride, 4))
    want = 2 * logits
    if library == "torch":
        logits = runners.require_torch().from_numpy(flat).as_strided((3, 4), (row_stride, 1))
    batch = Batch()
    for key in range(3):
        batch.add(key, "temperature(0.5)")
    np.testing.assert_array_equal(read(batch.process(logits)), want)
    assert flat.tolist() == list(range(10))


class Sloppy(CountingUp):
    @classmethod
    def fill(cls, followers, masks):
        masks[:] = -1
        return {5: ValueError()}


def test_a_fault_for_a_row_that_a_plugin_lacks_ends_only_its_request():
    with pytest.warns(RuntimeWarning, match="rows that it lacks"):
        rows = samplers.apply(np.zeros((2, VOCAB), np.float32), [Masked("Sloppy"), Masked()])
    assert [np.flatnonzero(row == 0).tolist() for row in rows] == [[END], list(range(VOCAB))]


def test_one_long_history_does_not_widen_its_group_on_array(monkeypatch):
    from samplers.backends.array.context import Context

    cells, recent = [], Context.recent

    def noting(self, count, width):
        window = recent(self, count, width)
        cells.append(window.tokens.size)
        return window

    monkeypatch.setattr(Context, "recent", noting)
    batch = Batch(backend="array")
    for key, length in enumerate([131072] + [200] * 63):
        batch.add(key, "dry(0.8, breakers=[])", prompt=np.arange(length) % VOCAB)
    batch.process(np.zeros((64, VOCAB), np.float32))
    assert 131072 < sum(cells) < 131072 + 64 * 400
