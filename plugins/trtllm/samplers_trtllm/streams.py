"""Makes the engine's CUDA stream torch's current one."""

import contextlib
from typing import Any

import torch


def on_stream(
    stream_ptr: int | None, device: torch.device
) -> contextlib.AbstractContextManager[Any]:
    """Return a context that uses the engine's stream. With no pointer, it is already current."""
    if stream_ptr is None or device.type != "cuda":
        return contextlib.nullcontext()
    if stream_ptr == 0:  # `ExternalStream(0)` would be an unrelated stream
        return torch.cuda.stream(torch.cuda.default_stream(device))
    return torch.cuda.stream(torch.cuda.ExternalStream(stream_ptr, device=device))


def place_of(device: torch.device) -> tuple[torch.device, int | None]:
    """Return the device and current stream, to which torch ties newly allocated memory."""
    return device, torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else None
