"""Says whether this process is the first of the ranks that sample the same requests."""

import os
import sys

__all__ = ["declare_first", "is_first"]

_LAUNCHERS = "OMPI_COMM_WORLD_RANK", "PMI_RANK"  # of MPI
_declared: bool | None = None


def declare_first(is_first: bool) -> None:
    """Declare whether this process is the first rank, for an adapter that knows the ranks."""
    global _declared
    _declared = is_first


def is_first() -> bool:
    if _declared is not None:
        return _declared
    group = sys.modules.get("torch.distributed")
    if group and group.is_available() and group.is_initialized():
        return bool(group.get_rank() == 0)
    return all(os.environ.get(name, "0") == "0" for name in _LAUNCHERS)
