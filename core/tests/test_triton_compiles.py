"""The kernels compile for real GPUs without spills, and once is enough. No GPU is needed.

Launches are recorded from real steps and handed to the launcher's own compiling, with a driver that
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

from samplers.backends import self_check  # noqa: E402
from samplers.backends.triton import launcher, runner  # noqa: E402

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
KERNELS = set(runner.KERNELS)
EVERY_KERNEL = Climb(40) | parse("repetition_penalty(1.1) | top_p(0.9)")
VOCAB = 151_936
SHARED_MEMORY = 48 * 1024  # what every GPU gives a program


class Gpu:
    """Stands in for the driver, and collects launches instead of making them."""

    def __init__(self):
        self.target, self.launches = GPUTarget("cuda", 90, 32), []

    def get_current_device(self):
        return str(self.target)  # Triton keeps the kernels of each device apart

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return self.target

    def take_keys(self):
        """The kernels and variants that the launches since the last call needed."""
        keys = {(kernel.__name__, variant) for kernel, variant, _ in self.launches}
        self.launches.clear()
        return keys


@pytest.fixture
def gpu(monkeypatch):
    """CPU tensors stand in for a device's, since their addresses are aligned as those would be."""
    gpu = Gpu()
    monkeypatch.setattr(triton.runtime.driver, "_active", gpu)

    def record(variant, kernel, rows, chunks, stream, args):
        gpu.launches.append((kernel, variant, args))

    monkeypatch.setattr(launcher.Launcher, "__call__", record)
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
    for kernel, variant, args in gpu.launches:
        built = variant.compile(kernel, args)
        usage = usage_of(built, folder)
        print(f"sm_{gpu.target.arch} {kernel.__name__}: {usage}, shared={built.metadata.shared}")
        assert f".target sm_{gpu.target.arch}" in built.asm["ptx"]
        assert built.metadata.shared <= SHARED_MEMORY
        if usage.stack or usage.local:
            spilling[kernel.__name__] = usage
    assert not spilling


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("arch", [80, 90, 100])
def test_every_kernel_compiles_without_spills(gpu, tmp_path, arch, dtype):
    gpu.target = GPUTarget("cuda", arch, 32)
    batch_of([EVERY_KERNEL] * 2).sample(torch.empty(2, VOCAB, dtype=dtype))
    assert_all_compile(gpu, tmp_path)


def test_odd_sizes_and_int32_histories_compile(gpu, tmp_path):
    logits = torch.empty(2, 50_259, dtype=torch.bfloat16)[:, 1:-1]
    batch_of([EVERY_KERNEL] * 2).sample(logits, history=engine_history(2, 9, torch.int32))
    assert_all_compile(gpu, tmp_path)


def test_the_check_catches_a_spill(gpu, tmp_path, monkeypatch):
    batch_of(["top_p(0.9)"]).process(torch.empty(1, VOCAB))
    options, (kernel, variant, args) = launcher.options(), gpu.launches[0]
    monkeypatch.setattr(launcher, "options", lambda: {**options, "maxnreg": 24})
    assert usage_of(variant.compile(kernel, args), tmp_path).stack > 0


def test_every_kernel_compiles_for_rocm(gpu):
    gpu.target = GPUTarget("hip", "gfx942", 64)
    batch_of([EVERY_KERNEL] * 2).sample(torch.empty(2, VOCAB))
    assert {kernel for kernel, _, _ in gpu.launches} == KERNELS
    assert all(variant.compile(kernel, args).asm["hsaco"] for kernel, variant, args in gpu.launches)


def test_only_the_aligned_variant_assumes_anything_of_a_steps_arguments(gpu):
    def assumed(logits):
        batch_of([EVERY_KERNEL] * 2).sample(logits)
        found = set()
        for kernel, variant, args in gpu.launches:
            source = variant.compile(kernel, args).src
            assert not source.constants
            scratch = {n for n, arg in enumerate(args) if isinstance(arg, launcher.Pointer)}
            for (number,), facts in source.attrs.items():
                name = kernel.arg_names[number]
                found |= {name} if facts and (number not in scratch or name == "logits") else set()
        gpu.launches.clear()
        return found

    assert assumed(torch.empty(2, VOCAB)) == {"logits", "row_stride", "vocab"}
    assert assumed(torch.empty(2, 50_259, dtype=torch.bfloat16)[:, 1:-1]) == set()


def keys_of_the_self_check(gpu, logits):
    self_check.find_fault(runner.TritonRunner, ops_for(logits), logits)  # nothing runs
    keys = gpu.take_keys()
    names = [kernel.__name__ for kernel in KERNELS] * len({logits.dtype, torch.float32})
    assert sorted(name for name, *_ in keys) == sorted(names)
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
                {"history": engine_history(rows, length, torch.int32, offset=length % 3)},
            ]:
                for method in batch.process, batch.draw, batch.sample:
                    method(logits, **source)
                batch.extend(0, [5])
                assert gpu.take_keys() <= compiled, (rows, length, source)


def test_a_lone_row_with_a_padded_stride_compiles_nothing(gpu):
    """An engine pads its vocabulary, and a copy of one row keeps the padded stride."""
    for vocab, padded in (4099, 4112), (4112, 4113):
        compiled = keys_of_the_self_check(gpu, torch.empty(1, vocab))
        batch_of([EVERY_KERNEL]).sample(torch.empty(1, padded)[:, :vocab])
        assert gpu.take_keys() <= compiled


def test_the_check_catches_a_recompilation(gpu):
    compiled = keys_of_the_self_check(gpu, torch.empty(1, 4112))
    batch_of([EVERY_KERNEL]).sample(torch.empty(1, 4099))
    assert gpu.take_keys().isdisjoint(compiled)
