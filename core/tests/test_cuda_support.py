"""Choosing the `cuda` backend, its cache, and what happens when it cannot run. Under ci/emulate."""

import importlib.util
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import emulator
import samplers
from samplers import SamplerError, cli, hooks
from samplers.backends import faults
from samplers.backends.cuda import cache, driver, source
from samplers.commands import doctor

LOGITS = torch.arange(16.0)[None]
FILES = {source.MAIN: "text"}


def kept(backend):
    return int(samplers.apply(LOGITS, "top_k(3)", backend=backend).isfinite().sum())


@pytest.fixture
def unchecked(monkeypatch):
    """As in a new process."""
    monkeypatch.setattr(faults, "_checked", {})
    monkeypatch.setattr(faults, "_reported", set())
    monkeypatch.setattr("samplers.backends.cuda.runner.kernel_for", driver.Kernel)


@pytest.fixture
def real_nvrtc(monkeypatch):
    """The product's own module, where the emulator has put another."""
    path = Path(source.__file__).with_name("nvrtc.py")
    spec = importlib.util.spec_from_file_location("real_nvrtc", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    monkeypatch.setattr(cache, "nvrtc", module)
    return module


def assert_refused(monkeypatch, reason):
    """By name it is an error. As the default it would be one warning, and then the next best."""
    with pytest.raises(SamplerError, match=f"The cuda backend .*{reason}.*backend=None"):
        kept("cuda")
    monkeypatch.setitem(hooks.backends(), "cuda", hooks.backends()["cuda"]._replace(priority=9))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [kept(None), kept(None)] == [3, 3]
    [message] = [str(one.message) for one in caught]
    assert re.search(f"{reason}.*slower cpu backend", message)


def test_it_runs_only_by_name(monkeypatch):
    launches = emulator.variable("launches")
    kept("cuda")
    before = launches.value
    assert (kept(None), launches.value) == (3, before)
    monkeypatch.setenv("SAMPLERS_BACKEND", "cuda")
    assert (kept(None), kept("array"), launches.value) == (3, 3, before + 1)


def test_a_wrong_variable_is_named(monkeypatch):
    monkeypatch.setenv("SAMPLERS_BACKEND", "cude")
    with pytest.raises(SamplerError, match=r"in SAMPLERS_BACKEND.*cuda"):
        samplers.Batch()
    monkeypatch.setenv("SAMPLERS_BACKEND", "cuda")
    with pytest.raises(SamplerError, match=r"NVIDIA GPU\. Unset SAMPLERS_BACKEND"):
        samplers.apply(np.zeros((1, 4), np.float32), "top_k(1)")


def test_a_missing_nvrtc(monkeypatch, unchecked, real_nvrtc):
    monkeypatch.setattr(torch.version, "cuda", "99.0")
    assert_refused(monkeypatch, r"libnvrtc\.so\.99 is missing: reinstall torch")


def test_an_old_nvrtc(monkeypatch, unchecked, real_nvrtc):
    class Old:
        def nvrtcVersion(self, major, minor):
            major._obj.value, minor._obj.value = 12, 6

    monkeypatch.setattr(real_nvrtc, "_library", Old)
    assert_refused(monkeypatch, r"needs NVRTC 12\.8 or later, and torch has 12\.6")


def test_an_old_gpu(monkeypatch, unchecked):
    monkeypatch.setattr(emulator.variable("major"), "value", 7)
    assert_refused(monkeypatch, "from sm_80 on, and this is sm_70")


def test_a_kernel_that_is_wrong(monkeypatch, unchecked):
    monkeypatch.setattr(driver.Kernel, "launch", lambda *_: None)
    assert_refused(monkeypatch, "gives wrong logits")


def test_doctor_checks_and_times_it_in_another_process(monkeypatch, capsys):
    monkeypatch.setattr(doctor, "_VOCAB", 1024)
    monkeypatch.setattr(doctor, "_devices", lambda: {"A GPU": "cpu"})
    before = emulator.variable("launches").value
    assert cli.main(["doctor"]) == 0
    assert re.search(r"  cuda\n(.* ok .*\n){3}  Use ", capsys.readouterr().out)
    assert emulator.variable("launches").value == before


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """What has been compiled, with an empty cache."""
    done = []

    def compile(files, main, architecture):
        done.append(f"{files[main]} for {architecture}".encode())
        return done[-1]

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(cache.nvrtc, "compile", compile)
    return done


def test_the_cache_goes_by_source_architecture_and_compiler(monkeypatch, compiles):
    for _ in range(2):
        assert cache.machine_code(FILES, "sm_90") == b"text for sm_90"
        assert cache.machine_code(FILES, "sm_80") == b"text for sm_80"
        assert cache.machine_code({source.MAIN: "new"}, "sm_90") == b"new for sm_90"
    assert len(compiles) == 3
    monkeypatch.setattr(cache.nvrtc, "version", lambda: "another")
    cache.machine_code(FILES, "sm_90")
    assert len(compiles) == 4


@pytest.mark.parametrize(
    "damage", [lambda stored: b"", lambda stored: stored[:-3], lambda stored: stored[:-1] + b"?"]
)
def test_a_damaged_file_is_compiled_again_and_mended(compiles, tmp_path, damage):
    cache.machine_code(FILES, "sm_90")
    [path] = (tmp_path / "samplers").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [cache.machine_code(FILES, "sm_90") for _ in range(2)] == [b"text for sm_90"] * 2
    assert len(compiles) == 2


def test_it_runs_with_nowhere_to_write(compiles, tmp_path):
    (tmp_path / "samplers").write_text("not a folder")
    assert cache.machine_code(FILES, "sm_90") == b"text for sm_90"
