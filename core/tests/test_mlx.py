"""What only MLX needs: a step stays lazy, leaves no graph behind, and runs on any thread."""

import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oracle
from agreement import assert_agrees
from runners import Runner, bits, read
from samplers import History, parse
from samplers.arrays import ops_for
from samplers.backends.array.context import uniform
from test_masks import Climb
from test_no_sync import METHODS, batch_of, every_primitive

mx = pytest.importorskip("mlx.core")

MLX = Runner("array", "mlx")


def pending(*arrays):
    """How many operations MLX has yet to run for these arrays."""
    graph = io.StringIO()
    mx.export_to_dot(graph, *arrays)
    return graph.getvalue().count("shape=rectangle")


def lazy(*shape, dtype="float32"):
    """An array that stays pending until it, or anything made from it, is evaluated."""
    return mx.array(np.ones(shape, np.int8)).astype(getattr(mx, dtype))


EVALUATIONS = {
    "item": lambda x: x.max().item(),
    "bool": lambda x: bool(x.max() > 0),
    "tolist": lambda x: (x + 1).tolist(),
    "numpy": lambda x: np.asarray(x[:1]),
    "eval": lambda x: mx.eval(x + 1),
    "async_eval": lambda x: mx.async_eval(x + 1),
}


@pytest.mark.parametrize("name", EVALUATIONS)
def test_the_check_catches_an_evaluation(name):
    x = lazy(3)
    assert pending(x)
    EVALUATIONS[name](x)
    assert not pending(x)


@pytest.mark.parametrize(
    ("source", "dtype"), [("own", "float32"), ("drafts", "float16"), ("history", "bfloat16")]
)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("is_mixed", [True, False])
def test_no_step_evaluates_anything(monkeypatch, tokenizer, is_mixed, method, source, dtype):
    uploads = []

    def upload(values):
        """Lazy too, so that reading the library's own tables shows as well."""
        if not isinstance(values, mx.array):
            uploads.append(values := mx.stop_gradient(mx.array(values)))
        return values

    monkeypatch.setattr(ops_for(lazy(1)), "upload", upload)
    monkeypatch.setattr("samplers.backends.shared_tables._copies", {})  # these must not outlive it
    for chains in [every_primitive()] if is_mixed else [[chain] for chain in every_primitive()]:
        rows, batch = len(chains), batch_of(chains, tokenizer)
        logits, tokens = lazy(rows, 5120, dtype=dtype), lazy(rows, 30, dtype="int32")
        ends = lazy(rows, dtype="int32")
        options = {
            "own": {},
            "drafts": {"drafts": [[3]] * rows},
            "history": {"history": History(tokens, prompt_ends=ends, ends=ends + 9)},
        }[source]
        for _ in range(2):
            assert pending(getattr(batch, method)(logits, **options))
            batch.extend(0, [5])
        assert all(map(pending, [logits, tokens, ends, *uploads]))
        uploads.clear()


def test_a_grammar_evaluates_its_tokens_and_not_the_logits():
    batch, logits = MLX.batch(Climb(64) | parse("top_p(0.9)")), lazy(1, 64)
    tokens = lazy(1, 2, dtype="int32")
    drawn = batch.sample(logits, history=History(tokens, prompt_ends=1))
    assert (bool(pending(logits)), bool(pending(tokens))) == (True, False)
    assert drawn.item() in (2, 3, 4)


STATEFUL = ["mirostat()", "ban([[0]])", "frequency_penalty(1) | adaptive_p(0.3)", Climb(256)]


@pytest.mark.parametrize("chain", STATEFUL, ids=str)
def test_an_evaluated_step_leaves_nothing_pending(chain):
    batch = MLX.batch(chain, prompt=[1])
    for _ in range(5):
        batch.extend(0, batch.sample(lazy(1, 256)).tolist())
        state, masks = batch._stepper._workspace.draw_state, batch._stepper._mask_table
        kept = state._positions, state._numbers, batch._store._mirror._tokens, masks._table
        assert not pending(*(array for array in kept if array is not None))


@pytest.mark.parametrize("methods", [["sample"], ["draw", "process"], ["process", "draw"]])
def test_each_step_may_be_on_another_thread(tokenizer, methods):
    """MLX refuses to run what another thread left pending."""
    chains = [*every_primitive(), *STATEFUL]
    rows = np.random.default_rng(0).normal(size=(len(chains), 256))
    moving, staying = (MLX.batch(*chains, tokenizer=tokenizer, prompt=[1], seed=0) for _ in "ab")

    def step(batch, method):
        return bits(getattr(batch, method)(MLX.logits(rows)))

    for _ in range(2):
        for method in methods:
            with ThreadPoolExecutor(1) as pool:
                assert pool.submit(step, moving, method).result() == step(staying, method)
        for batch in moving, staying:
            batch.extend(2, [3])


def test_no_scatter_has_64_bit_values_and_nothing_is_float64(monkeypatch, tokenizer):
    """Metal has neither."""
    scattered, put = set(), mx.array.__setitem__
    at = mx.array.at

    def record(x, *arguments):
        scattered.add(x.dtype)
        return put(x, *arguments) if arguments else at.__get__(x)

    monkeypatch.setattr(mx.array, "__setitem__", record)
    monkeypatch.setattr(mx.array, "at", property(record))
    xp, uploaded = ops_for(lazy(1)), set()
    upload = xp.upload
    monkeypatch.setattr(xp, "upload", lambda x: uploaded.add(str(x.dtype)) or upload(x))
    chains = [*every_primitive(), *STATEFUL]
    batch_of(chains, tokenizer).sample(lazy(len(chains), 256))
    assert scattered == {mx.int32, mx.float32}
    assert not any("float64" in dtype for dtype in uploaded)


def size_of(argument):
    if isinstance(argument, tuple):
        return tuple(map(size_of, argument))
    return getattr(argument, "shape", argument)


def test_a_growing_history_compiles_nothing_more_until_it_doubles(monkeypatch, tokenizer):
    xp, seen = ops_for(lazy(1)), set()

    def fused(function):
        def call(xp, *arrays):
            seen.add((function, *map(size_of, arrays)))
            return function(xp, *arrays)

        return call

    monkeypatch.setattr(xp, "fused", fused)
    chains, counts = every_primitive(), []
    for length in 260, 500:
        batch_of(chains, tokenizer, length).sample(lazy(len(chains), 100))
        counts.append(len(seen))
    assert 0 < counts[0] == counts[1]


def test_compiled_random_numbers_are_numpy_s_bit_for_bit():
    words = np.random.default_rng(0).integers(-(2**31), 2**31, (3, 1, 2**20), np.int32)
    xp = ops_for(lazy(1))
    assert bits(xp.fused(uniform)(xp, *map(mx.array, words))) == bits(
        uniform(ops_for(np.zeros(1)), *words)
    )


def test_it_runs_without_a_compiler(tmp_path):
    script = (
        "import mlx.core as mx, samplers\n"
        "print(samplers.apply(mx.array([[1.0, 2.0]]), 'top_p(0.5)').tolist())"
    )
    environment = {**os.environ, "PATH": str(tmp_path), "TMPDIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output == "[[-inf, 2.0]]\n"


@pytest.mark.parametrize(
    "chain",
    [
        "temperature(0.8) | top_k(50) | top_p(0.9) | min_p(0.05)",
        "top_p(0.95)",
        "top_k(9999) | typical(0.9)",
        "top_k(20) | tail_free(0.9)",
    ],
)
def test_the_graphs_for_a_gpu_agree_with_the_oracle(monkeypatch, chain):
    monkeypatch.setattr("samplers.arrays.mlx_ops.is_on_cpu", lambda: False)
    rows = read(MLX.logits(np.random.default_rng(0).normal(0, 3, (2, 4096))))
    for row, result in zip(rows, MLX.apply(rows, chain), strict=True):
        assert_agrees(oracle.Request(parse(chain)), row, result)


def test_a_running_total_keeps_a_long_tail_and_is_level_over_zeros():
    terms = np.random.default_rng(0).uniform(0, 4e-8, (1, 200_001)).astype(np.float32)
    terms[:, 0], terms[:, 150_007:] = 1, 0
    sums = read(ops_for(lazy(1)).cumsum(mx.array(terms)))
    np.testing.assert_allclose(sums, terms.cumsum(axis=1, dtype=float), rtol=2e-6)
    assert (np.diff(sums) >= 0).all()
    assert (sums[:, 150_006:] == sums[:, -1]).all()


@pytest.mark.parametrize("size", [2049, 4099, 8192])
def test_top_p_by_halving_finds_every_edge(size):
    rng = np.random.default_rng(size)
    rows = [rng.normal(0, 1, size), np.round(rng.normal(0, 2, size)), rng.normal(0, 9, size)]
    rows = read(MLX.logits([*rows, np.where(rng.random(size) < 0.9, -np.inf, rows[0])]))
    for chain in "top_p(0)", "top_p(0.5)", "top_p(0.9999)", "top_p(0.1, 3000)":
        for row, result in zip(rows, MLX.apply(rows, chain), strict=True):
            assert_agrees(oracle.Request(parse(chain)), row, result)
