"""What the `cpu` backend needs of its process: threads, `fork` and the disk cache."""

import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import samplers
from runners import require_torch
from samplers.backends.cpu import threads

CHAINS = ["top_p(0.9)", "temperature(3) | typical(0.9)", "repetition_penalty(2) | top_k(40)"]
ROWS, VOCAB = 24, 65_536  # enough work to be shared


def python(code, **env):
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={**os.environ, **env},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def step(seed, rows=range(ROWS)):
    logits = np.random.default_rng(seed).normal(0, 2, (ROWS, VOCAB)).astype(np.float32)[rows]
    batch = samplers.Batch(backend="cpu")
    for row in rows:
        batch.add(row, CHAINS[row % 3], prompt=range(row * 50), seed=row)
    return batch.sample(logits).tolist(), [row.tobytes() for row in logits]


def row_by_row(seed):
    tokens, rows = zip(*(step(seed, [row]) for row in range(ROWS)), strict=True)
    return [token for (token,) in tokens], [row for (row,) in rows]


@pytest.fixture
def four_threads(monkeypatch):
    monkeypatch.setattr(threads, "allowed", lambda: 4)
    threads._pool.cache_clear()
    yield
    threads._pool.cache_clear()


def test_it_is_the_default_on_the_host():
    batch = samplers.Batch()
    batch.add(0, "top_k(1)")
    batch.process(np.zeros((1, 4), np.float32))
    assert type(batch._stepper._runner.whole).__name__ == "CpuRunner"


@pytest.mark.usefixtures("four_threads")
def test_threads_give_what_each_row_gives_alone():
    assert step(0) == row_by_row(0)
    assert any(thread.name.startswith("samplers") for thread in threading.enumerate())


@pytest.mark.usefixtures("four_threads")
def test_several_threads_may_call_at_once():
    expected = [row_by_row(seed) for seed in range(2)]
    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(step, [0, 1] * 6)) == expected * 6


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no CPU affinity on this system")
@pytest.mark.parametrize(
    ("variable", "cores", "expected"),
    [("", 6, 6), ("2", 6, 2), ("8", 3, 3), ("4,2", 6, 4), ("0", 6, 6), ("many", 6, 6)],
)
def test_threads_stay_within_the_variable_and_the_affinity(monkeypatch, variable, cores, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(cores)))
    assert threads.allowed.__wrapped__() == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork on this system")
def test_a_forked_child_starts_threads_of_its_own():
    code = """
        import os, threading, numpy as np, samplers
        from samplers.backends.cpu import threads

        threads.allowed = lambda: 2
        logits = np.random.default_rng(0).normal(size=(32, 65536)).astype(np.float32)
        before = samplers.apply(logits, "top_p(0.5)", backend="cpu")
        if os.fork() == 0:
            same = np.array_equal(samplers.apply(logits, "top_p(0.5)", backend="cpu"), before)
            print(same, threading.active_count(), flush=True)
            os._exit(0)
        print(os.wait()[1])
    """
    assert python(code) == ["True", "2", "0"]


def test_it_still_runs_while_the_interpreter_shuts_down():
    code = """
        import atexit, numpy as np, samplers
        from samplers.backends.cpu import threads

        threads.allowed = lambda: 2
        logits = np.random.default_rng(0).normal(size=(32, 65536)).astype(np.float32)
        count = lambda: print(np.isfinite(samplers.apply(logits, "top_k(3)")).sum())
        count()
        atexit.register(count)
    """
    assert python(code) == ["96", "96"]


def test_a_second_process_compiles_nothing():
    step(0, [0])
    code = """
        import numpy as np, samplers
        from numba.core import event

        with event.install_recorder("numba:compile") as compiled:
            samplers.apply(np.zeros((1, 4), np.float32), "top_k(1)", backend="cpu")
        print(len(compiled.buffer))
    """
    assert python(code) == ["0"]


class TestCache:
    """On a one-line kernel, since the real ones take half a minute to compile."""

    @pytest.fixture
    def run(self, tmp_path):
        (tmp_path / "small.py").write_text("def double(x):\n    return 2 * x\n")
        code = """
            import numba, small
            from numba.core import event
            from samplers.backends.cpu.compiling import compile_entry

            with event.install_recorder("numba:compile") as compiled:
                print(compile_entry(small.double, (numba.int64,))(21))
            print("compiled" if compiled.buffer else "loaded")
        """
        return lambda **env: python(code, PYTHONPATH=str(tmp_path), NUMBA_CACHE_DIR="", **env)

    @pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
    def test_a_damaged_cache_is_written_anew(self, run, tmp_path, pattern):
        assert run() == ["42", "compiled"]
        (damaged,) = tmp_path.rglob(pattern)
        damaged.write_bytes(damaged.read_bytes()[:40])
        assert [run(), run()] == [["42", "compiled"], ["42", "loaded"]]

    def test_with_nowhere_to_write_it_compiles_in_memory(self, run, tmp_path):
        blocked = tmp_path / "__pycache__"
        blocked.touch()  # a file in the folder's place stops root too, unlike permissions
        nowhere = {"HOME": str(blocked), "XDG_CACHE_HOME": str(blocked)}
        assert [run(**nowhere), run(**nowhere)] == [["42", "compiled"]] * 2


def test_every_float16_and_bfloat16_survives_a_step_that_keeps_it():
    torch = require_torch()
    for dtype in (torch.float16, torch.bfloat16):
        values = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
        logits = values[values.isfinite()][None]
        result = samplers.apply(logits, "top_k(100000)", backend="cpu")
        assert torch.equal(result.view(torch.int16), logits.view(torch.int16))
        # A power of two is exact in float32, so the one rounding must be torch's own.
        result = samplers.apply(logits, "temperature(64)", backend="cpu")
        assert torch.equal(result, (logits.float() / 64).to(dtype))
