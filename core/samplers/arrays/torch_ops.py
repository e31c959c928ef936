"""The table of array operations on one torch device. No entry makes the host wait."""

from __future__ import annotations

import functools
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch.autograd.graph import increment_version

from samplers.arrays.numpy_ops import Array, Ops, overlaps


class TorchOps(Ops):
    exp = staticmethod(torch.exp)
    expm1 = staticmethod(torch.expm1)
    log = staticmethod(torch.log)
    log1p = staticmethod(torch.log1p)
    sqrt = staticmethod(torch.sqrt)
    where = staticmethod(torch.where)
    minimum = staticmethod(torch.minimum)
    maximum = staticmethod(torch.maximum)
    clip = staticmethod(torch.clamp)
    searchsorted = staticmethod(torch.searchsorted)

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.on_host = device.type == "cpu"

    def quiet(self) -> AbstractContextManager[Any]:
        return torch.no_grad()

    def upload(self, values: Array) -> Array:
        if isinstance(values, np.ndarray):
            values = torch.from_numpy(np.require(values, requirements=["C", "W"]))
        if values.is_cpu and self.device.type == "cuda":
            values = values.pin_memory()  # a copy from pageable memory waits for the stream
        return values.to(self.device, non_blocking=not self.on_host)

    def zeros(self, size: Any, dtype: str) -> Array:
        with torch.inference_mode(False):  # or a later step outside that mode could not write to it
            return torch.zeros(size, dtype=getattr(torch, dtype), device=self.device)

    def arange(self, size: int) -> Array:
        return torch.arange(size, device=self.device)

    def astype(self, x: Array, dtype: str) -> Array:
        return x.to(getattr(torch, dtype))

    def copy(self, x: Array) -> Array:
        return x.detach().clone(memory_format=torch.contiguous_format)

    def writable(self, x: Array) -> Array:
        is_locked = x.requires_grad or (x.is_inference() and not torch.is_inference_mode_enabled())
        if is_locked or (not x.is_contiguous() and overlaps(x.shape, x.stride(), 1)):
            return self.copy(x)
        increment_version(x)  # autograd cannot see a kernel's writes
        return x

    def put(self, x: Array, indices: Array, values: Array) -> Array:
        x[indices] = values
        return x

    def take(self, x: Array, indices: Array) -> Array:
        return x.gather(-1, indices)

    def max(self, x: Array) -> Array:
        return x.amax(-1, keepdim=True)

    def argmax(self, x: Array) -> Array:
        return x.argmax(-1, keepdim=True)

    def sum(self, x: Array) -> Array:
        return x.sum(-1, keepdim=True)

    def cumsum(self, x: Array) -> Array:
        return x.cumsum(-1)

    def largest(self, x: Array, count: int) -> Array:
        return (x.topk(count) if count < x.shape[-1] else x.sort(descending=True)).values

    def partition(self, x: Array, place: int) -> Array:
        return x.sort().values

    def sort(self, x: Array) -> Array:
        return x.sort().values

    def argsort(self, x: Array) -> Array:
        return x.argsort(-1)

    def add_at(self, size: int, indices: Array, values: Array) -> Array:
        return values.new_zeros(size).scatter_add_(0, indices.flatten(), values.flatten())

    def max_at(self, size: int, indices: Array, values: Array) -> Array:
        zeros = values.new_zeros(size)
        return zeros.scatter_reduce_(0, indices.flatten(), values.flatten(), "amax")

    def layout(self, x: Array) -> tuple[int, int, int]:
        (row, column), size = x.stride(), x.itemsize
        return x.data_ptr(), row * size, column * size


ops_on = functools.cache(TorchOps)
