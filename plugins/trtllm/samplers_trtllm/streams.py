"""The engine's CUDA stream, as torch's current one."""

import contextlib
from typing import Any

import torch


def on_stream(
    stream_ptr: int | None, device: torch.device
) -> contextlib.AbstractContextManager[Any]:
    """With no pointer, the engine has already made its stream the current one."""
    if stream_ptr is None or device.type != "cuda":
        return contextlib.nullcontext()
    if stream_ptr == 0:  # `ExternalStream(0)` would be an unrelated stream
        return torch.cuda.stream(torch.cuda.default_stream(device))
    return torch.cuda.stream(torch.cuda.ExternalStream(stream_ptr, device=device))


def place_of(device: torch.device) -> tuple[torch.device, int | None]:
    """What memory allocated now belongs to: torch ties it to the current stream."""
    return device, torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else None
