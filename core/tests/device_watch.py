"""Shows, with no GPU, that a call would not make the host wait for one.

A `meta` tensor has no values, so any read of one raises. `Watch` adds the uploads that block.
"""

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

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
