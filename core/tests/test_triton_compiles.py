"""The kernels compile for real GPUs without spills, and once is enough. No GPU is needed.

Launches are recorded from real plans and handed to Triton's own launch path, with a driver that
only names an architecture. So what is compiled is what a GPU would get.
"""

import os
import re
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from samplers import Batch, History, backends, hooks, parse
from samplers.arrays import ops_for
from samplers.history import PER_ROW
from test_masks import Climb
from test_no_sync import every_primitive

if os.environ.get("TRITON_INTERPRET") == "1":
    pytest.skip("nothing is compiled under TRITON_INTERPRET=1", allow_module_level=True)
triton = pytest.importorskip("triton", reason="Triton is not installed")

from triton.backends.compiler import GPUTarget  # noqa: E402

from samplers.backends.triton import runner, self_check  # noqa: E402

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
KERNELS = {value for value in vars(runner).values() if isinstance(value, triton.JITFunction)}
EVERY_KERNEL = Climb(40) | parse("repetition_penalty(1.1) | top_p(0.9)")
VOCAB = 151_936
SHARED_MEMORY = 48 * 1024  # what every GPU gives a program


class Gpu:
    """Stands in for the driver, and collects launches instead of making them."""

    def __init__(self):
        self.arch, self.launches = 90, []

    def get_current_device(self):
        return f"sm_{self.arch}"  # Triton keeps the kernels of each device apart

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.arch, 32)

    def compile(self, kernel, grid, args):
        return kernel.run(*args, grid=grid, warmup=True, **runner.OPTIONS)

    def take_keys(self):
        """What Triton would look up in its cache, for the launches since the last call."""
        keys = set()
        for kernel, _, args in self.launches:
            *_, bind = kernel.device_caches[self.get_current_device()]
            _, specialisation, _ = bind(*args, **runner.OPTIONS)
            keys.add((kernel.__name__, *zip(kernel.arg_names, specialisation, strict=True)))
        self.launches.clear()
        return keys


@pytest.fixture
def gpu(monkeypatch):
    """CPU tensors stand in for a device's, since their addresses are aligned as those would be."""
    gpu = Gpu()
    monkeypatch.setattr(triton.runtime.driver, "_active", gpu)
    monkeypatch.setattr(
        runner, "launch", lambda k, grid, *args: gpu.launches.append((k, grid, args))
    )
    monkeypatch.setattr(backends, "choose", lambda *_: hooks.backends()["triton"])
    monkeypatch.setattr(ops_for(torch.zeros(1)), "on_host", False)
    return gpu


def batch_of(chains, tokenizer=None, length=20):
    batch = Batch(tokenizer)
    for key, chain in enumerate(chains):
        batch.add(key, chain, prompt=[1] * length)
    return batch


def engine_history(rows, capacity, dtype, offset=0):
    """Views into larger arrays, as an engine would pass them."""
    columns = {name: torch.zeros(offset + rows, dtype=dtype)[offset:] for name in PER_ROW}
    tokens = torch.zeros(rows, offset + capacity, dtype=dtype)[:, offset:]
    return History(tokens, drafts=torch.zeros(2 * offset, dtype=dtype)[offset:], **columns)


def usage_of(built, folder):
    cubin = folder / "kernel.cubin"
    cubin.write_bytes(built.asm["cubin"])
    command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin]
    found = re.findall(r"\b(REG|STACK|LOCAL):(\d+)", subprocess.check_output(command, text=True))
    return SimpleNamespace(**{name.lower(): int(number) for name, number in found})


def assert_all_compile(gpu, folder):
    assert {kernel for kernel, _, _ in gpu.launches} == KERNELS
    spilling = {}
    for kernel, grid, args in gpu.launches:
        built = gpu.compile(kernel, grid, args)
        usage = usage_of(built, folder)
        print(f"sm_{gpu.arch} {kernel.__name__}: {usage}, shared={built.metadata.shared}")
        assert f".target sm_{gpu.arch}" in built.asm["ptx"]
        assert built.metadata.shared <= SHARED_MEMORY
        if usage.stack or usage.local:
            spilling[kernel.__name__] = usage
    assert not spilling


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("arch", [80, 90, 100])
def test_every_kernel_compiles_without_spills(gpu, tmp_path, arch, dtype):
    gpu.arch = arch
    batch_of([EVERY_KERNEL] * 2).sample(torch.empty(2, VOCAB, dtype=dtype))
    assert_all_compile(gpu, tmp_path)


def test_odd_sizes_and_int32_histories_compile(gpu, tmp_path):
    logits = torch.empty(2, 50_259, dtype=torch.bfloat16)[:, 1:-1]
    batch_of([EVERY_KERNEL] * 2).sample(logits, history=engine_history(2, 9, torch.int32))
    assert_all_compile(gpu, tmp_path)


def test_a_vocabulary_of_one_compiles(gpu, tmp_path):
    """Triton turns an argument that is 1 into a constant, which has no tensor's methods."""
    batch_of([EVERY_KERNEL] * 2).sample(torch.empty(2, 1))
    assert_all_compile(gpu, tmp_path)


def test_the_check_catches_a_spill(gpu, tmp_path, monkeypatch):
    batch_of(["top_p(0.9)"]).process(torch.empty(1, VOCAB))
    monkeypatch.setitem(runner.OPTIONS, "maxnreg", 24)
    assert usage_of(gpu.compile(*gpu.launches[0]), tmp_path).stack > 0


def keys_of_the_self_check(gpu, logits):
    self_check.find_fault(ops_for(logits), logits)  # it finds one, since nothing runs
    keys = gpu.take_keys()
    assert sorted(name for name, *_ in keys) == sorted(kernel.__name__ for kernel in KERNELS)
    return keys


@pytest.mark.parametrize(("dtype", "vocab"), [(torch.float32, 4112), (torch.bfloat16, 4099)])
def test_nothing_is_compiled_after_the_self_check(gpu, tokenizer, dtype, vocab):
    compiled = keys_of_the_self_check(gpu, torch.empty(1, vocab, dtype=dtype))
    chains = [EVERY_KERNEL, "top_k(5) | presence_penalty(1) | min_p(0.1)", *every_primitive()]
    for rows in 1, 2, 3, 16, 17, 64:
        for length in 0, 1, 16, 1001:
            chosen = [chains[(length + row) % len(chains)] for row in range(rows)]
            batch = batch_of(chosen, tokenizer, length)
            logits = torch.zeros(rows, vocab, dtype=dtype)
            for source in [
                {},
                {"drafts": [[3] * ((row + 1) % 3) for row in range(rows)]},
                {"history": History(np.zeros((rows, length), np.int64), prompt_ends=0)},
                {"history": engine_history(rows, length, torch.int64, offset=length % 3)},
            ]:
                for method in batch.process, batch.draw, batch.sample:
                    method(logits, **source)
                batch.extend(0, [5])
                assert gpu.take_keys() <= compiled, (rows, length, source)


def test_int32_histories_compile_each_kernel_once(gpu):
    for rows in 1, 2, 3, 16, 17, 64:
        batch = batch_of([EVERY_KERNEL] * rows)
        for capacity in 1, 16, 1001:
            history = engine_history(rows, capacity, torch.int32, offset=capacity % 3)
            batch.sample(torch.empty(rows, 4112), history=history)
    assert len(gpu.take_keys()) == len(KERNELS)


def test_the_check_catches_a_recompilation(gpu):
    compiled = keys_of_the_self_check(gpu, torch.empty(1, 4112))
    batch_of([EVERY_KERNEL]).sample(torch.empty(1, 4099))
    assert gpu.take_keys().isdisjoint(compiled)
