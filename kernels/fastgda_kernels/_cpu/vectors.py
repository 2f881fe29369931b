"""A vector of LANES numbers that lives in registers, as a Numba type.

Numba's auto-vectoriser cannot keep a tile of a matrix product in registers. These intrinsics
emit LLVM's portable vector instructions, which it lowers to whatever the processor has. Vectors
support `+`, `-` and `*`. Offsets count elements from an array's first, and are unchecked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # its annotation counts the typing context too

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
HAS_BFLOAT16 = "+avx512bf16" in _FEATURES
# Four 512-bit registers, or two of 256 bits, or four of 128: six vectors fit in each case.
LANES = 64 if "+avx512f" in _FEATURES else 16
FEW = 8  # the lanes that `load_few` reads

_I32, _I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


FLOATS, INTS, WORDS = Vector(types.float32), Vector(types.int32), Vector(types.uint32)
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_I32, LANES)


def _emit(signature: Any, build: Callable[..., Any]) -> Any:
    """What an intrinsic returns, for code that needs only the builder and the arguments."""
    return signature, lambda context, builder, _, args: build(builder, *args)


def _call(builder: Any, name: str, result: Any, *args: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **options)


def _pick(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(lanes))(list(lanes)))


def _splat(builder: Any, scalar: Any) -> Any:
    one = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, _I32(0))
    return _pick(builder, one, one, [0] * LANES)


def _first_lanes(builder: Any, count: Any) -> Any:
    count = builder.trunc(_call(builder, "llvm.smin.i64", _I64, count, _I64(LANES)), _I32)
    return builder.icmp_signed("<", _INTS(list(range(LANES))), _splat(builder, count))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.gep(array.data, [args[1]])


def _vector_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vector = context.get_value_type(Vector(signature.args[0].dtype))
    return builder.bitcast(_address(context, builder, signature, args), vector.as_pointer())


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A float32 vector with `value` in every lane."""
    return _emit(FLOATS(types.float32), _splat)


@intrinsic
def broadcast(_: Any, array: Any, offset: Any) -> Any:
    """One element of `array` in every lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _splat(builder, builder.load(_address(context, builder, signature, args)))

    return Vector(array.dtype)(array, types.int64), build


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_vector_address(context, builder, signature, args), align=4)

    return Vector(array.dtype)(array, types.int64), build


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write a vector's bits, whatever the 32-bit type of `array`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _vector_address(context, builder, signature, args)
        builder.store(builder.bitcast(args[2], address.type.pointee), address, align=4)

    return types.void(array, types.int64, vector), build


@intrinsic
def load_first(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Read at most `count` floats; the other lanes are zero and their memory is not touched."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _vector_address(context, builder, signature, args)
        mask = _first_lanes(builder, args[2])
        name = f"llvm.masked.load.v{LANES}f32.p0"
        return _call(builder, name, _FLOATS, address, _I32(4), mask, _FLOATS(None))

    return FLOATS(array, types.int64, types.int64), build


@intrinsic
def load_few(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """`load_first` for at most FEW floats, in one instruction."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        few, mask = ir.VectorType(ir.FloatType(), FEW), _first_lanes(builder, args[2])
        address = builder.bitcast(_address(context, builder, signature, args), few.as_pointer())
        mask, name = _pick(builder, mask, mask, range(FEW)), f"llvm.masked.load.v{FEW}f32.p0"
        found = _call(builder, name, few, address, _I32(4), mask, few(None))
        return _pick(builder, found, few(None), [min(lane, FEW) for lane in range(LANES)])

    return FLOATS(array, types.int64, types.int64), build


@intrinsic
def store_first(_: Any, array: Any, offset: Any, count: Any, vector: Any) -> Any:
    """Write at most `count` floats."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _vector_address(context, builder, signature, args)
        name = f"llvm.masked.store.v{LANES}f32.p0"
        # Without AVX-512, a masked store takes AMD's processors tens of cycles.
        with builder.if_else(builder.icmp_signed(">=", args[2], _I64(LANES))) as (whole, part):
            with whole:
                builder.store(args[3], address, align=4)
            with part:
                mask = _first_lanes(builder, args[2])
                _call(builder, name, ir.VoidType(), args[3], address, _I32(4), mask)

    return types.void(array, types.int64, types.int64, FLOATS), build


@intrinsic
def prefetch(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Ask for the cache lines that `load_first` would read. Any offset is safe."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = _address(context, builder, signature, args)
        last = builder.sub(args[2], _I64(1))
        for lane in range(0, LANES, 16):
            line = builder.gep(start, [_call(builder, "llvm.smin.i64", _I64, _I64(lane), last)])
            _ask_for(builder, line, 3)

    return types.void(array, types.int64, types.int64), build


@intrinsic
def prefetch_line(_: Any, array: Any, offset: Any) -> Any:
    """Bring one element's line to the L2 cache, which can await more lines than the L1 can."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _ask_for(builder, _address(context, builder, signature, args), 2)

    return types.void(array, types.int64), build


def _ask_for(builder: Any, address: Any, locality: int) -> None:
    line = builder.bitcast(address, cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), line, _I32(0), _I32(locality), _I32(1))


def _define(operation: Any, build: Callable[..., Any]) -> None:
    apply = intrinsic(lambda _, a, b: _emit(FLOATS(FLOATS, FLOATS), build))
    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == FLOATS else None)


def _extreme(order: str) -> Any:
    def build(builder: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered(order, a, b), a, b)

    return intrinsic(lambda _, a, b: _emit(FLOATS(FLOATS, FLOATS), build))


_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
maximum, minimum = _extreme(">"), _extreme("<")


@intrinsic
def where_positive(_: Any, x: Any, then: Any, otherwise: Any) -> Any:
    def build(builder: Any, x: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", x, _FLOATS(None)), then, otherwise)

    return _emit(FLOATS(FLOATS, FLOATS, FLOATS), build)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def build(builder: Any, vector: Any) -> Any:
        name, zero = f"llvm.vector.reduce.fadd.v{LANES}f32", ir.FloatType()(-0.0)
        return _call(builder, name, ir.FloatType(), zero, vector, fastmath=["reassoc"])

    return _emit(types.float32(FLOATS), build)


def _lanes_where(compare: Callable[..., Any]) -> Any:
    """An integer whose bit i says whether the comparison of a[i] and b[i] holds."""

    def build(builder: Any, a: Any, b: Any) -> Any:
        return builder.zext(builder.bitcast(compare(builder, a, b), ir.IntType(LANES)), _I64)

    return intrinsic(lambda _, a, b: _emit(types.int64(FLOATS, FLOATS), build))


lanes_above = _lanes_where(lambda builder, a, b: builder.fcmp_ordered(">", a, b))
lanes_unequal = _lanes_where(lambda builder, a, b: builder.fcmp_unordered("!=", a, b))


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The place of the lowest bit that is set."""
    return _emit(types.int64(types.int64), lambda builder, x: builder.cttz(x, ir.IntType(1)(1)))


@intrinsic
def set_bits(_: Any, word: Any) -> Any:
    return _emit(types.int64(types.int64), lambda builder, word: builder.ctpop(word))


# Interpolates 2^f on [-1/2, 1/2] at Chebyshev nodes; highest power first; relative error 3e-9.
_EXP2 = (1.5461445e-4, 1.3400428e-3, 9.6180567e-3, 5.5503272e-2, 0.24022651, 0.69314721, 1.0)


@intrinsic
def exp2(_: Any, x: Any) -> Any:
    """2^x for x < 127. Below −100 it is exactly 0, which keeps slow subnormals out of sums."""

    def build(builder: Any, x: Any) -> Any:
        whole = _call(builder, f"llvm.rint.v{LANES}f32", _FLOATS, x)
        fraction = builder.fsub(x, whole)
        power = _FLOATS(_EXP2[0])
        for term in _EXP2[1:]:
            name = f"llvm.fmuladd.v{LANES}f32"
            power = _call(builder, name, _FLOATS, power, fraction, _FLOATS(term))
        exponent = builder.add(builder.fptosi(whole, _INTS), _INTS(127))
        scale = builder.bitcast(builder.shl(exponent, _INTS(23)), _FLOATS)
        vanishes = builder.fcmp_ordered("<", x, _FLOATS(-100.0))
        return builder.select(vanishes, _FLOATS(None), builder.fmul(power, scale))

    return _emit(FLOATS(FLOATS), build)


@intrinsic
def bfloat16_pairs(_: Any, low: Any, high: Any) -> Any:
    """Round two float32 vectors to bfloat16 and pack them lane by lane into 32-bit words."""

    def build(builder: Any, *halves: Any) -> Any:
        low, high = (builder.add(builder.bitcast(x, _INTS), _INTS(0x8000)) for x in halves)
        return builder.or_(builder.lshr(low, _INTS(16)), builder.and_(high, _INTS(-0x10000)))

    return _emit(WORDS(FLOATS, FLOATS), build)


def _add_float32(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, a, b, sums)


def _add_int16_pairs(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    # LLVM recognises this shape as one pairwise multiply-add (pmaddwd, vpdpwssd).
    halves, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(x, halves), wide) for x in (a, b)))
    even, odd = (_pick(builder, products, products, range(i, 2 * LANES, 2)) for i in (0, 1))
    return builder.add(sums, builder.add(even, odd))


def _add_bfloat16_pairs(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    # The instruction exists for one 512-bit register only, so split, apply and join.
    parts = []
    for start in range(0, LANES, 16):
        part = [_pick(builder, x, x, range(start, start + 16)) for x in (sums, a, b)]
        parts.append(_call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", part[0].type, *part))
    while len(parts) > 1:
        joined = range(2 * parts[0].type.count)
        parts = [_pick(builder, parts[i], parts[i + 1], joined) for i in range(0, len(parts), 2)]
    return parts[0]


_MULTIPLY_ADD = {FLOATS: _add_float32, INTS: _add_int16_pairs, WORDS: _add_bfloat16_pairs}


@intrinsic
def multiply_add(_: Any, sums: Any, a: Any, b: Any) -> Any:
    """sums + a·b, where a lane is a float32, two int16 (int32) or two bfloat16 (uint32)."""
    return _emit(sums(sums, a, b), _MULTIPLY_ADD[a])


@intrinsic
def empty_sums(_: Any, array: Any) -> Any:
    """Zeros of the type in which `multiply_add` sums products of `array`'s elements."""
    if array.dtype == types.int32:
        return _emit(INTS(array), lambda *_: _INTS(None))
    return _emit(FLOATS(array), lambda *_: _FLOATS(None))


@intrinsic
def to_floats(_: Any, sums: Any) -> Any:
    return _emit(FLOATS(sums), lambda builder, x: builder.sitofp(x, _FLOATS) if sums == INTS else x)
