"""Shows, with no GPU, that a call would not make the host wait for one.

A `meta` tensor has no values, so any read of one raises. `Watch` adds the uploads that block.
"""

import weakref

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten


class Watch(TorchDispatchMode):
    """Fails on a blocking upload. Counts operations, uploads and the numbers uploaded."""

    operations = uploads = uploaded = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        self.operations += 1
        if op is aten.copy_.default and args[0].is_meta and args[1].is_cpu:
            self._upload(args[1], non_blocking=any(args[2:]))
        elif (
            op is aten._to_copy.default
            and args[0].is_cpu
            and kwargs.get("device") == torch.device("meta")
        ):
            self._upload(args[0], kwargs.get("non_blocking"))
        return op(*args, **kwargs)

    def _upload(self, tensor, non_blocking):
        assert non_blocking, "this makes the host wait"
        self.uploads += 1
        self.uploaded += tensor.numel()


class NoHiddenWaits(TorchFunctionMode):
    """Fails on the calls that would wait on a GPU, but that `meta` carries out unseen."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function in (torch.tensor, torch.as_tensor) and not torch.is_tensor(args[0]):
            assert not result.is_meta, "this makes the host wait"
        if function.__name__ in ("__getitem__", "__setitem__") and args[0].is_meta:
            for index in args[1] if isinstance(args[1], tuple) else [args[1]]:
                if isinstance(index, list | np.ndarray | torch.Tensor):
                    on_device = torch.is_tensor(index) and index.is_meta
                    assert on_device, "this makes the host wait"
                    assert index.dtype != torch.bool, "this makes the host wait"
        return result


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def watched(call, *args, **kwargs):
    with NoHiddenWaits(), Watch() as watch:
        watch.result = call(*args, **kwargs)
    return watch


class Memory(TorchDispatchMode):
    """Counts the bytes of the `meta` tensors that are made under it, for as long as they live."""

    def __init__(self):
        super().__init__()
        self.held = self.peak = 0
        self._known = set()

    def ignore(self, *tensors):
        """These are the engine's. A view of one, or a write to it, must not count."""
        for tensor in tensors:
            self._follow(tensor.untyped_storage(), 0)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.ignore(*(x for x in tree_leaves((args, kwargs)) if getattr(x, "is_meta", False)))
        result = op(*args, **(kwargs or {}))
        for tensor in tree_leaves(result):
            if getattr(tensor, "is_meta", False):
                self._follow(tensor.untyped_storage(), tensor.untyped_storage().nbytes())
        # CUDA's sort also takes two buffers of keys and int64 indices, which `meta` does not show.
        hidden = 24 * args[0].numel() if op.overloadpacket in (aten.sort, aten.argsort) else 0
        self.peak = max(self.peak, self.held + hidden)
        return result

    def _follow(self, storage, size):
        if id(storage) not in self._known:
            self._known.add(id(storage))
            self.held += size
            weakref.finalize(storage, self._free, id(storage), size)

    def _free(self, identity, size):
        self._known.remove(identity)
        self.held -= size
