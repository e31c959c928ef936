"""A numba type for 16 lanes. LLVM splits it to fit the registers of any CPU.

Arithmetic, bitwise and comparison operators work lane by lane, and a number on the right of one is
spread over the lanes. Integer arithmetic wraps, and `>>` brings in zeros.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target

LANES = 16

Lanes = Any  # in annotations; numba infers the types itself
_I32 = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Vector({element})")


_MASK = Vector(types.boolean)


@extending.register_model(Vector)
class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, models: Any, vector: Vector) -> None:
        super().__init__(
            models, vector, ir.VectorType(models[vector.element].get_value_type(), LANES)
        )


def has_feature(name: str) -> bool:
    """Return whether the CPU that numba compiles for has a feature, such as `avx2`."""
    return f"+{name}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


class _Emitter:
    """An LLVM builder with what the operations below share."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context, self.builder, self.types = context, builder, signature.args
        self.result = signature.return_type

    def lanes(self, value: Any, source: Any, vector: Vector) -> Any:
        if isinstance(source, Vector):
            return value
        kind = self.context.get_value_type(vector)
        number = self.context.cast(self.builder, value, source, vector.element)
        first = self.builder.insert_element(kind(ir.Undefined), number, _I32(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(_I32, LANES)(None))

    def pointer(self, array: Any, index: Any, kind: Any) -> Any:
        """To `kind` at `array[index]`, which are the operation's first two arguments."""
        array = self.context.make_array(self.types[0])(self.context, self.builder, array)
        index = self.context.cast(self.builder, index, self.types[1], types.intp)
        if self.context.enable_boundscheck:
            for place in (index, self.builder.add(index, index.type(LANES - 1))):
                cgutils.do_boundscheck(self.context, self.builder, place, array.nitems)
        return self.builder.bitcast(self.builder.gep(array.data, [index]), kind.as_pointer())

    def call(self, name: str, result: Any, *args: Any, **flags: Any) -> Any:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, args, **flags)

    def bits(self, mask: Any) -> Any:
        return self.builder.zext(self.builder.bitcast(mask, ir.IntType(LANES)), ir.IntType(64))

    def count(self, bits: Any) -> Any:
        return self.builder.ctpop(bits)


def _operation(result: Callable[..., Any], name: Any = None) -> Callable[..., Any]:
    """Make `emit(emitter, *values)` callable in kernels. `result` gives its type from theirs."""

    def register(emit: Callable[..., Any]) -> Callable[..., Any]:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = emit(_Emitter(context, builder, signature), *args)
            return context.get_dummy_value() if signature.return_type == types.none else value

        first = [Vector] if name else []
        extending.type_callable(name or emit)(lambda context: result)
        extending.lower_builtin(name or emit, *first, types.VarArg(types.Any))(lower)
        return emit

    return register


def _register_operator(
    names: str, on_floats: Any, on_integers: Any, compares: bool = False
) -> None:
    def result(a: Any, b: Any) -> Vector | None:
        if isinstance(a, Vector) and (b == a or isinstance(b, types.Number)):
            return _MASK if compares else a
        return None

    def emit(e: _Emitter, a: Any, b: Any) -> Any:
        instruction = on_floats if isinstance(e.types[0].element, types.Float) else on_integers
        return instruction(e.builder, a, e.lanes(b, e.types[1], e.types[0]))

    for name in names.split():
        _operation(result, getattr(operator, name))(emit)


def _fusable(instruction: Any) -> Any:
    return lambda builder, a, b: instruction(builder, a, b, flags=["contract"])


def _comparison(instruction: Any, symbol: str) -> Any:
    return lambda builder, a, b: instruction(builder, symbol, a, b)


_B = ir.IRBuilder
_register_operator("add iadd", _fusable(_B.fadd), _B.add)
_register_operator("sub", _fusable(_B.fsub), _B.sub)
_register_operator("mul", _fusable(_B.fmul), _B.mul)
_register_operator("truediv", _B.fdiv, None)
_register_operator("and_", None, _B.and_)
_register_operator("or_", None, _B.or_)
_register_operator("xor", None, _B.xor)
_register_operator("lshift", None, _B.shl)
_register_operator("rshift", None, _B.lshr)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _compare = _comparison(_B.fcmp_ordered, _symbol), _comparison(_B.icmp_signed, _symbol)
    _register_operator(_name, *_compare, compares=True)


@_operation(lambda number: Vector(types.unliteral(number)))
def spread(e: _Emitter, number: Any) -> Lanes:
    return e.lanes(number, e.types[0], e.result)


@_operation(lambda: Vector(types.int32))
def lane_numbers(e: _Emitter) -> Lanes:
    return ir.VectorType(_I32, LANES)(list(range(LANES)))


@_operation(lambda array, index: Vector(array.dtype))
def load(e: _Emitter, array: Any, index: Any) -> Lanes:
    return e.builder.load(e.pointer(array, index, e.context.get_value_type(e.result)), align=1)


@_operation(lambda array, index, v: types.none if v == Vector(array.dtype) else None)
def store(e: _Emitter, array: Any, index: Any, v: Lanes) -> None:
    e.builder.store(v, e.pointer(array, index, v.type), align=1)


@_operation(lambda array, index: types.none)
def prefetch(e: _Emitter, array: Any, index: Any) -> None:
    """Start loading `array[index]`, which may lie past the end."""
    data = e.context.make_array(e.types[0])(e.context, e.builder, array).data
    address = e.builder.bitcast(e.builder.gep(data, [index]), cgutils.voidptr_t)
    e.call("llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))


@_operation(lambda v, index: v.element)
def lane(e: _Emitter, v: Lanes, index: Any) -> Any:
    return e.builder.extract_element(v, index)


@_operation(lambda mask, a, b: a if isinstance(a, Vector) else b)
def where(e: _Emitter, mask: Lanes, a: Any, b: Any) -> Lanes:
    return e.builder.select(
        mask, e.lanes(a, e.types[1], e.result), e.lanes(b, e.types[2], e.result)
    )


@_operation(lambda mask: types.boolean)
def any_lane(e: _Emitter, mask: Lanes) -> Any:
    return e.builder.icmp_unsigned("!=", e.bits(mask), ir.IntType(64)(0))


@_operation(lambda mask: types.int64)
def lane_bits(e: _Emitter, mask: Lanes) -> Any:
    """Return the mask as an integer, in which bit `i` is lane `i`."""
    return e.bits(mask)


@_operation(lambda mask: types.int64)
def count_lanes(e: _Emitter, mask: Lanes) -> Any:
    return e.count(e.bits(mask))


@_operation(lambda v: types.float64 if v.element == types.float64 else None)
def sum_lanes(e: _Emitter, v: Lanes) -> Any:
    name, zero = f"llvm.vector.reduce.fadd.v{LANES}f64", ir.DoubleType()(0)
    return e.call(name, zero.type, zero, v, fastmath=["reassoc"])


@_operation(lambda v: types.float32 if v.element == types.float32 else None)
def max_lane(e: _Emitter, v: Lanes) -> Any:
    """Return the largest lane. None may be NaN."""
    return e.call(f"llvm.vector.reduce.fmax.v{LANES}f32", ir.FloatType(), v, fastmath=["nnan"])


@_operation(lambda v, number: v if v == Vector(types.int32) else None)
def high_product(e: _Emitter, v: Lanes, number: Any) -> Lanes:
    """Return the upper half of each lane's 64-bit product with a number, without signs."""
    b, wide = e.builder, ir.VectorType(ir.IntType(64), LANES)
    product = b.mul(b.zext(v, wide), b.zext(e.lanes(number, e.types[1], e.result), wide))
    return b.trunc(b.lshr(product, wide([32] * LANES)), v.type)


@_operation(lambda v, kind: Vector(kind.dtype))
def convert(e: _Emitter, v: Lanes, kind: Any) -> Lanes:
    instruction = {
        (types.float32, types.float64): e.builder.fpext,
        (types.int32, types.float32): e.builder.sitofp,
        (types.uint16, types.int32): e.builder.zext,
        (types.int32, types.uint16): e.builder.trunc,
    }[e.types[0].element, e.result.element]
    return instruction(v, e.context.get_value_type(e.result))


@_operation(lambda v, kind: Vector(kind.dtype))
def reinterpret(e: _Emitter, v: Lanes, kind: Any) -> Lanes:
    return e.builder.bitcast(v, e.context.get_value_type(e.result))


@_operation(lambda table, indices: Vector(types.int32))
def look_up(e: _Emitter, table: Any, indices: Lanes) -> Lanes:
    """Return `table[indices % 32]`, for int32 and with AVX-512 only."""
    data = e.context.make_array(e.types[0])(e.context, e.builder, table).data
    halves = e.builder.bitcast(data, indices.type.as_pointer())
    low, high = (e.builder.load(e.builder.gep(halves, [_I32(n)]), align=4) for n in (0, 1))
    return e.call("llvm.x86.avx512.vpermi2var.d.512", indices.type, low, indices, high)


@_operation(lambda array, size, v, mask: types.int64 if v == Vector(types.float32) else None)
def append(e: _Emitter, array: Any, size: Any, v: Lanes, mask: Lanes) -> Any:
    """Write the masked lanes at `array[size:]` and return the new size. It may spoil 16 places."""
    # On float lanes, LLVM's compress aborts the process unless the CPU has AVX-512.
    words = e.builder.bitcast(v, ir.VectorType(_I32, LANES))
    target, bits = e.pointer(array, size, _I32), e.bits(mask)
    if has_feature("avx2") and not has_feature("avx512f"):
        _append_by_table(e, target, words, bits)
    else:
        name = f"llvm.experimental.vector.compress.v{LANES}i32"
        packed = e.call(name, words.type, words, mask, words.type(ir.Undefined))
        e.builder.store(packed, e.builder.bitcast(target, words.type.as_pointer()), align=4)
    return e.builder.add(size, e.count(bits))


def _append_by_table(e: _Emitter, target: Any, words: Any, bits: Any) -> None:
    """AVX2 cannot compress, but it can permute eight lanes in an order looked up by their mask."""
    b, eight = e.builder, ir.VectorType(_I32, 8)
    is_set = np.arange(256)[:, None] >> np.arange(8) & 1
    orders = np.argsort(-is_set, kind="stable").astype(np.uint8).tobytes()
    table = e.context.insert_unique_const(
        b.module, "samplers.orders", cgutils.make_bytearray(orders)
    )
    table = b.bitcast(table, ir.VectorType(ir.IntType(8), 8).as_pointer())
    for first in (0, 8):
        chosen = b.and_(b.lshr(bits, bits.type(first)), bits.type(255))
        order = b.zext(b.load(b.gep(table, [chosen]), align=1), eight)
        half = b.shuffle_vector(words, words, eight(list(range(first, first + 8))))
        packed = e.call("llvm.x86.avx2.permd", eight, half, order)
        b.store(packed, b.bitcast(target, eight.as_pointer()), align=4)
        target = b.gep(target, [e.count(chosen)])
