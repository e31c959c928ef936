"""The `cuda` kernel compiles with the real NVRTC, and its machine code stays within its budgets.

No GPU is needed. `ci/test cuda` compiles one variant and `ci/test cuda-compile` all, each with one
release of NVRTC and with `nvdisasm` on the paths. Add `-s` to see the figures.
"""

import os
import re
from typing import NamedTuple

import pytest

import machine_code
from machine_code import matching
from samplers import SamplerError

if not (RELEASE := os.environ.get("NVRTC_RELEASE")):
    pytest.skip("it needs the NVRTC of `ci/test cuda`", allow_module_level=True)

import torch

from samplers.backends.cuda import nvrtc, source

MOST_REGISTERS = 128  # a block of 512 threads then has all 65,536 of a multiprocessor
MOST_SHARED_BYTES = 96 * 1024
RESERVED_SHARED_BYTES = 1024  # the driver's own in each block, which some machine code lists
SPILL = r"(STL|LDL)\b"
WIDE_FENCE = r"MEMBAR\.\w+\.(GPU|SYS)"
RETRY_LOOP = r"ATOM[SG]?\.(\S+\.)?CAS"
GLOBAL_LOAD, WHOLE_LOAD, WHOLE_STORE = r"LDG\b", r"LDG\.E\.128", r"STG\.E\.128"
TOKENS = 32  # that a thread takes in one turn of a hot loop


class HotLoop(NamedTuple):
    function: str  # a part of its mangled name
    reference: float  # instructions a token, in a bare kernel for five rules in float32 on sm_90
    limit: int  # for that dtype and architecture


HOT_LOOPS = {
    "scan": HotLoop("4scanILb0E", 3.5, 4),
    "scan with sums": HotLoop("4scanILb1E", 10.6, 11),
    "histogram": HotLoop("15weigh_into_bins", 34.8, 35),
    "gather": HotLoop("11collect_bin", 16.1, 17),
    "write": HotLoop("12write_logits", 8.3, 9),
    "draw": HotLoop("4raceILb0E4GapsI13RoundedLogits", 33.2, 34),
}


class Variant(NamedTuple):
    architecture: str
    dtype: str = "float32"
    is_aligned: bool = True

    def __str__(self):
        return f"{self.architecture}-{self.dtype}-{'aligned' if self.is_aligned else 'unaligned'}"


USUAL = Variant("sm_90")
# The oldest NVRTC compiles only the usual variant.
IS_OLDEST = RELEASE.startswith("12.8.")
FLOAT32 = [USUAL] + [Variant(f"sm_{number}") for number in (80, 89, 100, 120) if not IS_OLDEST]
HALF = [Variant("sm_90", dtype) for dtype in ("float16", "bfloat16") if not IS_OLDEST]
UNALIGNED = [Variant("sm_90", v.dtype, is_aligned=False) for v in (USUAL, *HALF) if not IS_OLDEST]


def for_each(variants):
    """Parametrize a test, or leave it out if there is no variant. All but one variant are slow."""
    if not variants:
        return lambda test: None
    cases = [pytest.param(v, marks=[] if v == USUAL else pytest.mark.slow) for v in variants]
    return pytest.mark.parametrize("variant", cases, ids=str)


@pytest.fixture(autouse=True)
def cuda_build_of_torch(monkeypatch):
    """The product loads the NVRTC that torch was built for."""
    monkeypatch.setattr(torch.version, "cuda", RELEASE)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """`compiled(variant)` is the kernel's machine code. Each variant is compiled once."""
    done = {}

    def compiled(variant):
        if variant not in done:
            files = source.files(variant.dtype, variant.is_aligned)
            cubin = nvrtc.compile(files, source.MAIN, variant.architecture)
            done[variant] = machine_code.read(cubin, tmp_path_factory.mktemp("cubin"))
        return done[variant]

    return compiled


def hot_loop(code, name):
    """Return the loop over tiles: the shortest that holds a thread's 16-byte loads."""
    loops = [loop for loop in code.loops(HOT_LOOPS[name].function) if matching(WHOLE_LOAD, loop)]
    assert loops, f"{name} has no loop with a 16-byte load"
    return min(loops, key=len)


def test_the_release_that_was_asked_for_is_loaded():
    assert nvrtc.version().split()[0] == RELEASE.rpartition(".")[0]


@for_each(FLOAT32 + HALF + UNALIGNED)
def test_a_block_fits_a_multiprocessor_without_spills(compiled, variant):
    code = compiled(variant)
    print(f"\n{variant}: {code.registers} registers, {code.stack_bytes} bytes of stack")
    assert code.architecture == variant.architecture
    assert code.registers <= MOST_REGISTERS
    assert code.stack_bytes == 0
    assert not matching(SPILL, code.instructions())
    # The kernel does not compile unless its struct fits in what the launch asks for.
    assert source.SHARED_BYTES <= MOST_SHARED_BYTES
    assert code.static_shared_bytes <= RESERVED_SHARED_BYTES


@for_each(FLOAT32 + HALF + UNALIGNED)
def test_no_fence_spans_the_gpu_and_no_atomic_retries(compiled, variant):
    instructions = compiled(variant).instructions()
    assert not matching(WIDE_FENCE, instructions)
    assert not matching(RETRY_LOOP, instructions)
    has_clusters = variant.architecture not in ("sm_80", "sm_89")
    assert bool(matching("UCGABAR_WAIT", instructions)) == has_clusters


@pytest.mark.parametrize("name", HOT_LOOPS)
@for_each(FLOAT32)
def test_a_hot_loop_takes_few_instructions_a_token(compiled, variant, name):
    per_token = len(hot_loop(compiled(variant), name)) / TOKENS
    print(f"\n{variant}: {name} takes {per_token:.2f} instructions a token")
    assert per_token <= 1.15 * HOT_LOOPS[name].reference
    if variant == USUAL:
        assert per_token <= HOT_LOOPS[name].limit


@for_each(FLOAT32 + HALF)
def test_the_hot_loops_move_16_bytes_at_a_time(compiled, variant):
    # 32 tokens are 8 loads in float32 and 4 in half precision. A half-precision row may have moved
    # to float32 scratch, so its loops have both kinds. They may read a single token again.
    loads, stores, most_rereads = (8, 8, 1) if variant.dtype == "float32" else (4 + 8, 4, 2)
    for name in HOT_LOOPS:
        loop = hot_loop(compiled(variant), name)
        assert len(matching(WHOLE_LOAD, loop)) == loads, name
        assert len(matching(GLOBAL_LOAD, loop)) <= loads + most_rereads, name
        assert len(matching(WHOLE_STORE, loop)) == (stores if name == "write" else 0), name


def compile_planted(body, folder, threads=512):
    text = f"""
        extern "C" __global__ __launch_bounds__({threads}, 1) void planted(float* x, int n) {{
            {body}
        }}"""
    return machine_code.read(nvrtc.compile({"planted.cu": text}, "planted.cu", "sm_90"), folder)


@pytest.mark.parametrize(
    ("pattern", "body"),
    [
        (WIDE_FENCE, 'x[0] = 1; asm volatile("barrier.cluster.arrive; barrier.cluster.wait;");'),
        (RETRY_LOOP, "__shared__ float sum; x[0] = atomicAdd(&sum, x[threadIdx.x]);"),
        (RETRY_LOOP, "__shared__ unsigned long long sum; x[0] = atomicAdd(&sum, x[threadIdx.x]);"),
    ],
    ids=["plain cluster barrier", "float atomic", "64-bit atomic"],
)
def test_the_checks_catch_a_planted_instruction(tmp_path, pattern, body):
    assert matching(pattern, compile_planted(body, tmp_path).instructions())


def test_the_checks_catch_too_many_live_values(tmp_path):
    body = """
        volatile float* cells = x;
        float held[150];
        _Pragma("unroll") for (int i = 0; i < 150; i++) held[i] = cells[i];
        _Pragma("unroll") for (int i = 0; i < 150; i++) cells[i] = held[i];"""
    roomy, cramped = (compile_planted(body, tmp_path, threads) for threads in (256, 512))
    assert roomy.registers >= 150
    assert roomy.stack_bytes == 0
    assert cramped.stack_bytes >= 4 * (150 - MOST_REGISTERS)
    assert matching(SPILL, cramped.instructions())


def test_the_check_catches_static_shared_memory(tmp_path):
    body = "__shared__ float cells[1000]; cells[threadIdx.x] = 1; __syncthreads(); *x = cells[n];"
    assert compile_planted(body, tmp_path).static_shared_bytes >= 4000


def test_a_loop_is_counted_without_what_surrounds_it(tmp_path):
    body = """
        float value = x[0];
        _Pragma("unroll 1") for (int turn = 0; turn < n; turn++) {
            _Pragma("unroll") for (int i = 0; i < 20; i++) value = fmaf(value, value, 1);
        }
        x[0] = value;"""
    loop = max(compile_planted(body, tmp_path).loops("planted"), key=len)
    assert len(matching("FFMA", loop)) == 20
    assert len(loop) == 20 + 3  # it also counts, compares and branches


def test_the_kernel_does_not_compile_with_too_little_shared_memory(monkeypatch):
    monkeypatch.setattr(source, "SHARED_BYTES", 48 * 1024)
    with pytest.raises(SamplerError, match=r"(?s)cannot compile for sm_90.*too little shared"):
        nvrtc.compile(source.files("float32", True), source.MAIN, "sm_90")


def test_an_unknown_architecture_is_named():
    with pytest.raises(SamplerError, match=re.escape("NVRTC cannot compile for sm_13: ")):
        nvrtc.compile(source.files("float32", True), source.MAIN, "sm_13")
