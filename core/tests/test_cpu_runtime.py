"""What the `cpu` backend needs of its process: threads, `fork` and the disk cache."""

import ctypes
import errno
import os
import runpy
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numba
import numpy as np
import pytest
from numba.core import event

import samplers
from runners import require_torch
from samplers.backends.cpu import compiling, threads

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


SMALL = """
def times(factor):
    def multiply(x):
        return factor * x

    return multiply
"""


class TestCache:
    """On a one-line kernel, since the real ones take half a minute to compile.

    What it closes over stands for the digest of a release's source.
    """

    @pytest.fixture
    def run(self, tmp_path, monkeypatch):
        (tmp_path / "small.py").write_text(SMALL)
        times = runpy.run_path(str(tmp_path / "small.py"), run_name=__name__)["times"]
        monkeypatch.setattr(numba.config, "CACHE_DIR", "")

        def run(factor=2):
            with event.install_recorder("numba:compile") as compiled:
                result = compiling.compile_entry(times(factor), (numba.int64,))(21)
            return result, "compiled" if compiled.buffer else "loaded"

        return run

    @pytest.mark.parametrize(
        "damage",
        [
            lambda data: b"",
            lambda data: data[: len(data) // 2],
            lambda data: data[:500] + bytes(500) + data[1000:],
        ],
        ids=["empty", "cut off", "a block of zeros"],
    )
    def test_a_damaged_cache_is_written_anew(self, run, tmp_path, damage):
        assert run() == (42, "compiled")
        (file,) = tmp_path.rglob("kernels-*")
        file.write_bytes(damage(file.read_bytes()))
        assert [run(), run()] == [(42, "compiled"), (42, "loaded")]

    def test_an_upgrade_on_a_full_disk_does_not_run_the_old_kernel(self, run, tmp_path):
        def write_half(path, data):
            path.write_text("half")
            raise OSError(errno.ENOSPC, "No space left on device")

        assert run(3) == (63, "compiled")
        with mock.patch.object(Path, "write_bytes", write_half):
            assert run(2) == (42, "compiled")
        assert len(list(tmp_path.rglob("kernels-*"))) == 1
        assert [run(2), run(2), run(3)] == [(42, "compiled"), (42, "loaded"), (63, "loaded")]

    def test_another_releases_file_is_not_run_under_this_name(self, run, tmp_path):
        run(3)
        (old,) = tmp_path.rglob("kernels-*")
        run(2)
        (new,) = set(tmp_path.rglob("kernels-*")) - {old}
        old.replace(new)
        assert run(2) == (42, "compiled")

    def test_only_the_newest_files_stay(self, run, tmp_path):
        (folder := tmp_path / "__pycache__").mkdir()
        old = [folder / f"kernels-{number}.bin" for number in range(20)]
        for number, file in enumerate(old):
            file.touch()
            os.utime(file, (number, number))
        assert [run(), run()] == [(42, "compiled"), (42, "loaded")]
        assert [file.exists() for file in old] == [False] * 5 + [True] * 15

    def test_with_nowhere_to_write_it_compiles_in_memory(self, run, tmp_path, monkeypatch):
        blocked = tmp_path / "__pycache__"
        blocked.touch()  # a file in the folder's place stops root too, unlike permissions
        monkeypatch.setenv("HOME", str(blocked))
        monkeypatch.setenv("XDG_CACHE_HOME", str(blocked))
        assert [run(), run()] == [(42, "compiled")] * 2

    @pytest.mark.parametrize(
        ("moment", "then"), [("numba:compile", "compiled"), ("numba:llvm_lock", None)]
    )
    def test_ctrl_c_in_a_callback_from_c_reaches_the_caller(self, run, moment, then):
        # ctypes drops whatever a callback raises, as it does for llvmlite's.
        presses = [ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))]

        class Presser(event.Listener):
            def on_start(self, event):
                while presses:
                    presses.pop()()

            def on_end(self, event):
                pass

        # A process that was started in the background ignores the signal.
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with event.install_listener(moment, Presser()), pytest.raises(KeyboardInterrupt):
                run()
            assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        finally:
            signal.signal(signal.SIGINT, before)
        result, how = run()
        assert (result, how) == (42, then or how)

    def test_it_compiles_in_another_thread(self, run):
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(run).result() == (42, "compiled")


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
