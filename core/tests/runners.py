"""Runs the library on one backend, array library and dtype, with NumPy float64 on either side.

Under `TRITON_INTERPRET=1` the only runners are those of the `triton` backend, on CPU tensors.
Under `ci/emulate` they are those of `cuda`, likewise. Otherwise they are the other backends on the
host, joined by `triton`, `cuda` and `array` on a CUDA device, and by `array` on MLX where that is
installed.
"""

import dataclasses
import os
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import samplers
from samplers import hooks

LIBRARIES = {"numpy": ("float32", "float16"), "torch": ("float32", "float16", "bfloat16")}
GPU_BACKENDS = "triton", "cuda"
HAS_NUMBA, HAS_TRITON = find_spec("numba") is not None, find_spec("triton") is not None
INTERPRETED = HAS_TRITON and os.environ.get("TRITON_INTERPRET") == "1"
EMULATED = "emulator" in getattr(sys.modules.get("sitecustomize"), "MODULES", ())
HAS_MLX, HAS_TORCH = find_spec("mlx") is not None, find_spec("torch") is not None

if HAS_TORCH:
    import torch
if HAS_MLX:
    import mlx.core as mx


@dataclasses.dataclass(frozen=True)
class Runner:
    backend: str
    library: str
    dtype: str = "float32"
    device: str = "cpu"

    def __str__(self):
        place = self.library if self.device == "cpu" else self.device
        return f"{self.backend}-{place}-{self.dtype}"

    @property
    def on_host(self):
        """Whether a step may read values, and so raise where a device gives -1."""
        return self.device == "cpu" and self.library != "mlx"

    def sized(self, usual, slow):
        """A size or a count. Triton's interpreter, the emulator and MLX get the smaller."""
        return slow if INTERPRETED or EMULATED or self.library == "mlx" else usual

    def using(self, library, dtype):
        """This runner in another dtype, and in another library if it can take that."""
        is_bound = self.backend in GPU_BACKENDS or not self.on_host
        return dataclasses.replace(self, library=self.library if is_bound else library, dtype=dtype)

    def logits(self, values):
        """A new array of this library and dtype."""
        with np.errstate(over="ignore"):
            if self.library == "numpy":
                return np.array(values, self.dtype)
            if self.library == "mlx":
                return mx.array(np.array(values, np.float32)).astype(getattr(mx, self.dtype))
            require_torch()
            tensor = torch.tensor(np.array(values, np.float32))
            return tensor.to(getattr(torch, self.dtype)).to(self.device)

    def integers(self, values, dtype="int64"):
        array = np.array(values, dtype)
        if self.library == "mlx":
            return mx.array(array)
        return array if self.library == "numpy" else torch.from_numpy(array).to(self.device)

    def batch(self, *chains, tokenizer=None, **options):
        """A `Batch` with the chains under the keys 0, 1, ..."""
        batch = samplers.Batch(tokenizer, self.backend)
        for key, chain in enumerate(chains):
            batch.add(key, chain, **options)
        return batch

    def batch_of(self, requests):
        batch = samplers.Batch(requests[0].tokenizer, self.backend)
        for key, r in enumerate(requests):
            batch.add(
                key, r.chain, prompt=r.prompt, output=r.output, seed=r.seed, end_tokens=r.end_tokens
            )
        return batch

    def apply(self, rows, chains, **options):
        return read(samplers.apply(self.logits(rows), chains, backend=self.backend, **options))

    def row(self, chain, row, *, prompt=(), output=(), seed=0, **options):
        """One processed row, as a list."""
        rows = self.apply([row], chain, prompts=[prompt], outputs=[output], seeds=[seed], **options)
        return rows[0].tolist()

    def kept(self, chain, row, **options):
        """The ids that a cut leaves. Their logits must be unchanged, and the others `-inf`."""
        before, after = read(self.logits(row)), np.array(self.row(chain, row, **options))
        kept = np.flatnonzero(after != -np.inf)
        np.testing.assert_array_equal(after[kept], before[kept])
        return kept.tolist()


def require_torch():
    """Return torch, or skip the test in an environment without it."""
    return pytest.importorskip("torch", reason="torch is not installed")


def read(array):
    if HAS_TORCH and isinstance(array, torch.Tensor):
        return array.detach().cpu().double().numpy().copy()
    if HAS_MLX and isinstance(array, mx.array):
        array = np.array(array.astype(mx.float32) if array.dtype == mx.bfloat16 else array)
    return array.astype(np.float64)


def bits(array):
    if HAS_TORCH and isinstance(array, torch.Tensor):
        array = array.detach().cpu().contiguous().view(torch.uint8).numpy()
    elif HAS_MLX and isinstance(array, mx.array):
        array = np.array(array.view(mx.uint8))
    return array.tobytes()


def ln(probabilities):
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def _places():
    """Each (backend, library, device) to test."""
    if INTERPRETED:
        return [("triton", "torch", "cpu")]
    if EMULATED:
        return [("cuda", "torch", "cpu")]
    libraries = [library for library in LIBRARIES if library != "torch" or HAS_TORCH]
    on_host = [b for b in hooks.backends() if b not in GPU_BACKENDS and (b != "cpu" or HAS_NUMBA)]
    places = [(backend, library, "cpu") for backend in on_host for library in libraries]
    if HAS_MLX:
        places.append(("array", "mlx", "cpu"))
    if HAS_TORCH and torch.cuda.is_available():
        places += [("array", "torch", "cuda"), ("cuda", "torch", "cuda")]
        if HAS_TRITON:
            places.append(("triton", "torch", "cuda"))
    return places


EVERY_DTYPE = [
    Runner(backend, library, dtype, device)
    for backend, library, device in _places()
    for dtype in LIBRARIES.get(library, LIBRARIES["torch"])
]
FLOAT32 = [runner for runner in EVERY_DTYPE if runner.dtype == "float32"]
