"""Pinned host memory that a kernel reads across the bus, which is where vLLM keeps its tokens."""

from types import SimpleNamespace

import torch


def pinned(values: torch.Tensor, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a copy of the values in host memory, and the device's view of that same memory."""
    host = values.to("cpu", copy=True)
    if device == "cpu":
        return host, host
    host = host.pin_memory()
    # Under unified addressing, pinned memory has one address on both sides.
    layout = {
        "data": (host.data_ptr(), False),
        "shape": tuple(host.shape),
        "typestr": host.numpy().dtype.str,
        "version": 2,
    }
    view = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout, owner=host))
    if not view.is_cuda or view.data_ptr() != host.data_ptr():
        raise RuntimeError("torch gave no view of the pinned memory on the device")
    return host, view
