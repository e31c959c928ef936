"""All that the backend asks of torch about a GPU."""

from typing import Any

import torch


def is_nvidia(device: Any) -> bool:
    """Return whether a device is an NVIDIA GPU. Under ROCm, torch calls AMD's `cuda` too."""
    return device.type == "cuda" and torch.version.cuda is not None


def current_stream(index: int) -> int:
    """Return the handle of a device's current stream, without making a `Stream` object."""
    return torch._C._cuda_getCurrentRawStream(index)
