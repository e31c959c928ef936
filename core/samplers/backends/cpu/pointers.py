"""Raw memory in kernels. Passing addresses lets one compiled function serve every array library."""

from __future__ import annotations

from typing import Any

from numba import extending, types
from numba.np.arrayobj import populate_array


@extending.intrinsic  # type: ignore[untyped-decorator]
def array_at(typing: Any, address: Any, length: Any, dtype: Any) -> Any:
    """Return an array of `length` items of `dtype` at `address`."""
    kind = types.Array(dtype.dtype, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        size = context.get_abi_sizeof(context.get_data_type(kind.dtype))
        data = builder.inttoptr(args[0], array.data.type)
        itemsize = context.get_constant(types.intp, size)
        populate_array(array, data, [args[1]], [itemsize], itemsize, meminfo=None)
        return array._getvalue()

    return kind(types.int64, types.intp, dtype), emit


@extending.intrinsic  # type: ignore[untyped-decorator]
def take_ticket(typing: Any, counters: Any, index: Any) -> Any:
    """Atomically add one to `counters[index]`, and return what it was."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(counters)(context, builder, args[0]).data
        one = context.get_constant(types.int64, 1)
        return builder.atomic_rmw("add", builder.gep(data, [args[1]]), one, "monotonic")

    return types.int64(counters, types.intp), emit
