"""`samplers doctor`."""

import re

import pytest

from runners import INTERPRETED, require_torch
from samplers import cli, hooks
from samplers.backends.interface import Backend
from samplers.commands import backend_check, doctor


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(doctor, "_VOCAB", 4096)


def test_it_lists_checks_and_times(capsys):
    assert cli.main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert re.search(r"Engines: transformers \d", report)
    assert "samplers_transformers.plugin" in report
    assert "cpu (default)" in report
    assert "triton: not used; it takes only CUDA tensors" in report
    assert len(re.findall(r"\d μs a row  ok  top_p\(0.95\)", report)) >= 2


def test_it_fails_on_a_backend_that_is_wrong(capsys, monkeypatch):
    class Idle:
        def assign(self, entries):
            pass

        def run(self, task, logits, rows, masks):
            return logits

    idle = Backend(lambda *_: Idle(), lambda *_: None, priority=-1)
    monkeypatch.setitem(hooks.backends(), "idle", idle)
    assert cli.main(["doctor"]) == 1
    report, error = capsys.readouterr()
    assert "WRONG" in report
    assert "The idle backend disagrees" in error


def test_it_fails_if_the_named_backend_has_no_device(capsys, monkeypatch):
    monkeypatch.setattr(doctor, "_devices", lambda: {"CPU": None})
    monkeypatch.setenv("SAMPLERS_BACKEND", "cuda")
    assert cli.main(["doctor"]) == 1
    assert "SAMPLERS_BACKEND names cuda" in capsys.readouterr().err


def test_it_names_a_plugin_that_failed(capsys, monkeypatch):
    monkeypatch.setattr(hooks, "_faults", [])
    with pytest.warns(RuntimeWarning):
        hooks._warn("broken.plugin", "failed to load: ImportError()")
    assert cli.main(["doctor"]) == 1
    assert "broken.plugin failed to load" in capsys.readouterr().out


@pytest.mark.skipif(INTERPRETED, reason="it does not involve Triton")
@pytest.mark.parametrize(
    ("fate", "report"),
    [
        ("import time; time.sleep(60)", "did not finish its check in 1 seconds"),
        ("import os; os.abort()", r"crashed in its check \(exit status -6\)"),
    ],
)
def test_it_outlives_a_cuda_kernel_that_hangs_or_crashes(
    capsys, monkeypatch, tmp_path, fate, report
):
    require_torch()
    (tmp_path / "sitecustomize.py").write_text(fate)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(backend_check, "TIME_LIMIT", 1 if "sleep" in fate else 300)
    monkeypatch.setattr(doctor, "_devices", lambda: {"A GPU": "cpu"})
    assert cli.main(["doctor"]) == 0
    printed = capsys.readouterr().out
    assert re.search(f"cuda: not used; it {report}", printed)
    assert re.search(r"Use (cpu|array), the fastest that passed", printed)
    monkeypatch.setenv("SAMPLERS_BACKEND", "cuda")
    assert cli.main(["doctor"]) == 1
