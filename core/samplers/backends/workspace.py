"""The memory that the runners of one batch share, and how its bound is divided among them."""

from __future__ import annotations

from typing import Any

from samplers import limits
from samplers.arrays import Ops
from samplers.backends.draw_state import DrawState

_MIB = 2**20
# These add up to less than `limits.SCRATCH_BYTES`, which leaves room for tables and uploads.
KERNEL_BYTES = 400 * _MIB  # a kernel backend's scratch, or else the temporaries of `array`
FALLBACK_BYTES = 48 * _MIB  # the temporaries of `array`, where it runs steps for another backend
GATHER_BYTES = 32 * _MIB  # copies of the rows that have such steps
MASK_BYTES = 16 * _MIB  # the cache of masks


class Workspace:
    """The working memory and the sampling state that a batch's runners share.

    It belongs to one batch, whatever the thread or the stream, and is freed with it.
    """

    def __init__(self) -> None:
        self.draw_state = DrawState()
        self.scratch: Any = None  # a kernel backend's own
        self._reserved: Any = None

    def reserve(self, xp: Ops) -> None:
        """Hold all of the bound that a kernel backend's scratch leaves, until `release`.

        Array operations take their temporaries from the library's allocator. So memory that is
        held while a server sizes its cache, and is freed later, stays in that allocator for them.
        """
        self._reserved = None
        taken = 0 if self.scratch is None else KERNEL_BYTES
        self._reserved = xp.zeros((limits.SCRATCH_BYTES - taken - 4 * _MIB) // 4, "float32")

    def release(self) -> None:
        """Give the reserved memory back to the allocator, for temporaries that are now needed."""
        self._reserved = None
