"""The safety net: what the `triton` backend refuses, and what happens when its kernels fail."""

import importlib.util
import os
import subprocess
import sys
import warnings
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from pydantic.dataclasses import dataclass

import samplers
from samplers import SamplerError, backends, hooks, opcodes, primitives, walking
from samplers.arrays import ops_for
from samplers.backends import faults, triton_support
from samplers.backends.self_check import CONTROL_PROGRAMS, PROGRAMS, find_fault, inputs

interpreted = pytest.mark.skipif(
    os.environ.get("TRITON_INTERPRET") != "1" or not importlib.util.find_spec("triton"),
    reason="needs Triton and TRITON_INTERPRET=1",
)
pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")
DTYPES = [torch.float32, torch.float16, torch.bfloat16]
HOST = ops_for(torch.zeros(1))


@pytest.fixture(autouse=True)
def _nothing_is_checked_yet(monkeypatch):
    monkeypatch.setattr(faults, "_checked", {})
    monkeypatch.setattr(faults, "_reported", set())


def choose(name=None, dtype=torch.float32):
    """The choice for logits that claim to be on a GPU. The self-check runs on the CPU."""
    logits = SimpleNamespace(device=torch.device("cuda", 0), dtype=dtype, shape=(1, 40))
    xp = type(HOST)(HOST.device)
    xp.on_host = False
    with mock.patch.object(triton_support, "is_interpreted", return_value=False):
        chosen = backends.choose(name, xp, logits)
    return next(name for name, backend in hooks.backends().items() if backend is chosen)


def assert_falls_back(reason):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [choose(), choose(), choose(dtype=torch.float16)] == ["array"] * 3
        with pytest.raises(SamplerError, match=f"The triton backend .*{reason}.*backend=None"):
            choose("triton")
    (message,) = (str(w.message) for w in caught if " encountered in " not in str(w.message))
    assert reason in message
    assert "array backend" in message


@interpreted
@pytest.mark.parametrize(
    ("dtype", "vocab"),
    [*zip(DTYPES, [4099, 1100, 300], strict=True), *zip(DTYPES, [1, 2, 7], strict=True)],
    ids=str,
)
def test_the_self_check_passes(dtype, vocab):
    from samplers.backends.triton.runner import TritonRunner

    assert find_fault(TritonRunner, HOST, torch.empty(1, vocab, dtype=dtype)) is None


@interpreted
@pytest.mark.parametrize("vocab", [32_000, 151_936])
def test_every_step_of_the_self_check_shows_in_its_result(vocab):
    values, tokens = inputs(vocab)

    def run(steps):
        @dataclass(frozen=True)
        class Steps(samplers.Sampler):
            def lower(self, vocabulary):
                return list(steps)

        return samplers.apply(values[None], Steps(), outputs=[tokens], seeds=[0], backend="array")

    for steps in PROGRAMS:
        for left_out in range(len(steps)):
            others = steps[:left_out] + steps[left_out + 1 :]
            assert not np.allclose(run(others), run(steps), rtol=0.01), steps[left_out]


def test_the_interpreter_is_given_no_device_memory(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    logits = SimpleNamespace(device=torch.device("cuda", 0))
    assert "CPU tensors under TRITON_INTERPRET=1" in triton_support.refusal(HOST, logits)


@interpreted
def test_sound_kernels_are_the_default_and_are_checked_once(monkeypatch):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The triton backend")
        assert choose() == "triton"
        monkeypatch.setattr("samplers.backends.triton.launcher.interpret", None)
        assert choose() == choose("triton") == "triton"


@interpreted
@pytest.mark.parametrize(
    ("broken", "reason"),
    [("edit", "gives wrong logits"), ("write", "gives wrong logits"), ("pick", "wrong tokens")],
)
def test_a_wrong_kernel_falls_back(monkeypatch, broken, reason):
    from samplers.backends.triton import launcher, runner

    def launch(kernel, *args, launch=launcher.interpret):
        if kernel is not getattr(runner, broken):
            launch(kernel, *args)
        elif broken == "pick":
            args[-1][kernel.arg_names.index("drawn")].tensor.zero_()

    monkeypatch.setattr(launcher, "interpret", launch)
    assert_falls_back(reason)


@interpreted
def test_a_compile_error_falls_back(monkeypatch):
    def launch(*_):
        cause = RuntimeError("A long listing\nptxas fatal: unknown architecture\n")
        raise ValueError("at 3:4: def cut(\n    ^") from cause

    monkeypatch.setattr("samplers.backends.triton.launcher.interpret", launch)
    assert_falls_back("RuntimeError: ptxas fatal: unknown architecture")


@interpreted
def test_an_interrupted_step_does_not_spoil_the_next(monkeypatch):
    from samplers.backends.triton import launcher, runner

    def launch(kernel, *args, launch=launcher.interpret):
        if kernel is runner.write:
            raise KeyboardInterrupt
        launch(kernel, *args)

    batch = samplers.Batch(backend="triton")
    batch.add(0, "xtc(1, 0.01, protect=[2])")
    batch.add(1, "frequency_penalty(1)", output=[2])
    with monkeypatch.context() as patch:
        patch.setattr(launcher, "interpret", launch)
        with pytest.raises(KeyboardInterrupt):
            batch.process(torch.tensor([[1.0, 2.0, 3.0]]), [0])
    assert batch.process(torch.tensor([[1.0, 2.0, 3.0]]), [1]).tolist() == [[1, 2, 2]]


@interpreted
def test_the_self_check_has_every_primitive_that_the_kernels_run():
    checked = {type(step) for steps in PROGRAMS for step in steps}
    control = map(type, walking.flattened(sum(CONTROL_PROGRAMS, ())))
    control = set(control) - {primitives.Scale, primitives.KeepBest}
    assert checked == opcodes.KINDS.keys() - {primitives.KeepCurvature, *control}


def test_a_missing_triton_falls_back(monkeypatch):
    monkeypatch.setitem(sys.modules, "samplers.backends.triton.runner", None)
    assert_falls_back("needs Triton 3.5 or later")


@pytest.mark.parametrize(
    ("logits", "interprets", "reason"),
    [
        (np.zeros((1, 4), np.float32), "1", "takes only CUDA tensors"),
        (torch.zeros(1, 4), "0", "CPU tensors under TRITON_INTERPRET=1"),
        (torch.zeros(1, 4, dtype=torch.float64), "1", "does not compute in float64"),
    ],
    ids=["numpy", "cpu", "float64"],
)
def test_naming_it_for_other_logits_is_an_error(monkeypatch, logits, interprets, reason):
    monkeypatch.setenv("TRITON_INTERPRET", interprets)
    with pytest.raises(SamplerError, match=f"The triton backend .*{reason}.*backend=None"):
        samplers.apply(logits, "top_k(1)", backend="triton")


def test_float64_on_a_gpu_takes_the_array_backend_in_silence():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert choose(dtype=torch.float64) == "array"


def test_use_on_a_cpu_never_imports_triton(tmp_path):
    """A stand-in comes first on the path, so this holds whether or not Triton is installed."""
    (tmp_path / "triton.py").write_text("raise SystemExit('Triton was imported')")
    script = f"""
import sys, numpy, torch
sys.path.insert(0, {str(tmp_path)!r})
import samplers
for logits in numpy.zeros((1, 4), "float32"), torch.zeros(1, 4), torch.zeros(1, 4).double():
    samplers.apply(logits, "top_k(1)")
assert "samplers.backends.triton" not in sys.modules
"""
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
