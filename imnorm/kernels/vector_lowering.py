"""Teach Numba the functions of `vectors` and the arithmetic on their results. Importing this does so."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from imnorm.kernels import cpus, vectors

_INDEX = ir.IntType(32)
_GROUP = 8  # x86 pairs and packs 16-bit lanes within groups of this many.

# For a width, x86's instructions on whole vectors of 16-bit lanes. LLVM does not always find them by itself.
_DOT = {16: "llvm.x86.avx2.pmadd.wd", 32: "llvm.x86.avx512.pmaddw.d.512"}
_PACK = {16: "llvm.x86.avx2.packssdw", 32: "llvm.x86.avx512.packssdw.512"}
_TO_BYTES = {16: "llvm.x86.avx2.packuswb", 32: "llvm.x86.avx512.packuswb.512"}
_SCALE = {16: "llvm.x86.avx2.pmul.hr.sw", 32: "llvm.x86.avx512.pmul.hr.sw.512"}
_HIGH = {16: "llvm.x86.avx2.pmulhu.w", 32: "llvm.x86.avx512.pmulhu.w.512"}

# LLVM's instruction or function for unsigned integers, signed ones and floats.
_ARITHMETIC: dict[Any, tuple[str, ...]] = {
    operator.add: ("add", "add", "fadd"),
    operator.sub: ("sub", "sub", "fsub"),
    operator.mul: ("mul", "mul", "fmul"),
    operator.and_: ("and_", "and_"),
    operator.or_: ("or_", "or_"),
    operator.lshift: ("shl", "shl"),
    operator.rshift: ("lshr", "ashr"),
    min: ("llvm.umin", "llvm.smin"),
    max: ("llvm.umax", "llvm.smax"),
}


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"vector({dtype}, {count})")


@register_model(Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager[kind.dtype].get_value_type(), kind.count))


def _width() -> int:
    """The first CPUs with AVX-512, which lack VBMI, slow their clock for its wide vectors."""
    target = cpus.target()
    return vectors.WIDEST if target.has("avx512vbmi") else 16 if target.has("avx2") else _GROUP


def with_its_width(assembly: str) -> str:
    """Have LLVM split any longer vector, though the CPU could hold it."""
    return re.sub(r"(?m)^attributes #\d+ = {", rf'\g<0> "min-legal-vector-width"="{16 * _width()}"', assembly)


def _lowers(function: Any, result: Callable[..., Any], *kinds: Any) -> Callable[[Any], None]:
    """`result` gives the type of a call from those of its arguments, or None if they do not suit."""
    type_callable(function)(lambda context: result)
    return lower_builtin(function, *kinds)


def shuffled(builder: Any, parts: Sequence[Any], order: Iterable[int] | None = None) -> Any:
    """Some lanes, or all, of vectors of one length that are put end to end."""
    lanes = list(range(len(parts) * parts[0].type.count) if order is None else order)
    while len(parts) > 2:
        parts = [
            shuffled(builder, [parts[at], parts[min(at + 1, len(parts) - 1)]])
            for at in range(0, len(parts), 2)
        ]
    return builder.shuffle_vector(parts[0], parts[-1], ir.VectorType(_INDEX, len(lanes))(lanes))


def pieces(builder: Any, vector: Any, count: int) -> list[Any]:
    return [shuffled(builder, [vector], range(at, at + count)) for at in range(0, vector.type.count, count)]


def llvm_call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    if not name.startswith("llvm.x86"):
        name += f".v{args[0].type.count}{args[0].type.element}"
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _converted(context: Any, builder: Any, value: Any, kind: Any, wanted: Vector) -> Any:
    """A number, or a vector of another type, as the vector that is `wanted`."""
    result = context.get_value_type(wanted)
    if not isinstance(kind, Vector):
        first = builder.insert_element(
            result(None), context.cast(builder, value, kind, wanted.dtype), _INDEX(0)
        )
        return shuffled(builder, [first], [0] * wanted.count)
    if wanted.dtype.bitwidth > kind.dtype.bitwidth:
        return (builder.sext if kind.dtype.signed else builder.zext)(value, result)
    return value if value.type == result else builder.trunc(value, result)


def _address(context: Any, builder: Any, signature: Any, args: Any, vector: Any) -> Any:
    """Of a vector in the array that is the first argument, at the place that is the second."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    at = context.cast(builder, args[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        for index in (at, builder.add(at, at.type(vector.count - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.bitcast(builder.gep(array.data, [at]), vector.as_pointer())


def _of(dtype: Any, count: Any) -> Vector | None:
    return Vector(dtype, count.literal_value) if isinstance(count, types.IntegerLiteral) else None


@_lowers(vectors.per_vector, lambda: types.literal(_width()))
def _constant_width(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return context.get_constant(types.intp, _width())


@_lowers(
    vectors.load, lambda array, at, count: _of(array.dtype, count), types.Array, types.Integer, types.Integer
)
def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vector = context.get_value_type(signature.return_type)
    return builder.load(_address(context, builder, signature, args, vector), align=1)


def _several(array: Any, at: Any, count: Any, parts: Any) -> Any:
    kind = _of(array.dtype, count)
    return kind and types.UniTuple(kind, parts.literal_value)


@_lowers(vectors.load_apart, _several, types.Array, *[types.Integer] * 3)
def _load_apart(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind, parts = signature.return_type.dtype, signature.return_type.count
    vector = context.get_value_type(Vector(kind.dtype, kind.count * parts))
    whole = builder.load(_address(context, builder, signature, args, vector), align=1)
    each = [shuffled(builder, [whole], range(first, vector.count, parts)) for first in range(parts)]
    return context.make_tuple(builder, signature.return_type, each)


@_lowers(vectors.store, lambda array, at, parts: types.none, types.Array, types.Integer, types.UniTuple)
def _store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = signature.args[2].dtype
    stored = Vector(signature.args[0].dtype, kind.count)
    parts = [
        _converted(context, builder, part, kind, stored) for part in cgutils.unpack_tuple(builder, args[2])
    ]
    return _store_woven(context, builder, signature, args, parts)


def _store_woven(context: Any, builder: Any, signature: Any, args: Any, parts: Sequence[Any]) -> Any:
    count = parts[0].type.count
    vector = shuffled(
        builder, parts, [part * count + lane for lane in range(count) for part in range(len(parts))]
    )
    builder.store(vector, _address(context, builder, signature, args, vector.type), align=1)
    return context.get_dummy_value()


@_lowers(vectors.store_bytes, lambda array, at, parts: types.none, types.Array, types.Integer, types.UniTuple)
def _store_bytes(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    width, parts = _width(), cgutils.unpack_tuple(builder, args[2])
    if width not in _TO_BYTES:
        narrow = ir.VectorType(ir.IntType(8), width)
        clamped = [builder.trunc(_clamped(builder, part, 0, 255), narrow) for part in parts]
        return _store_woven(context, builder, signature, args, clamped)
    count, kind = len(parts), ir.VectorType(ir.IntType(8), 2 * width)
    packed = [
        llvm_call(builder, _TO_BYTES[width], kind, parts[at], parts[min(at + 1, count - 1)])
        for at in range(0, count, 2)
    ]
    # A shuffle is quick only within 16 bytes, so each such group of the result is stored by itself.
    for number, woven in enumerate(_woven_in_groups(builder, packed, count)):
        start, size = 16 * number, min(_GROUP * count - 16 * number, 16)
        for group in range(width // _GROUP):
            piece = shuffled(builder, [woven], range(16 * group, 16 * group + size))
            at = builder.add(args[1], args[1].type(group * _GROUP * count + start))
            builder.store(piece, _address(context, builder, signature, (args[0], at), piece.type), align=1)
    return context.get_dummy_value()


def _woven_in_groups(builder: Any, packed: list[Any], count: int) -> list[Any]:
    """Each group of these vectors has eight bytes of two of `count` parts. Gives the parts' bytes in turn."""
    size = packed[0].type.count

    def picked(vectors: Sequence[Any], order: Sequence[int]) -> Any:
        return shuffled(builder, vectors, [first + at for first in range(0, size, 16) for at in order])

    if count in (4, 8):  # Two or three riffles do it, and each takes one instruction for a vector.
        riffles = [[lane + offset for lane in range(at, at + 8) for offset in (0, size)] for at in (0, 8)]
        for _ in range(count.bit_length() - 1):
            pairs = zip(packed[: count // 4], packed[count // 4 :], strict=True)
            packed = [picked(pair, riffle) for pair in pairs for riffle in riffles]
        return packed
    order = [part // 2 * size + part % 2 * _GROUP + lane for lane in range(_GROUP) for part in range(count)]
    return [picked(packed, (2 * order)[start : start + 16]) for start in range(0, len(order), 16)]


def _clamped(builder: Any, vector: Any, low: int, high: int) -> Any:
    for name, limit in (("llvm.smax", low), ("llvm.smin", high)):
        vector = llvm_call(builder, name, vector.type, vector, vector.type([limit] * vector.type.count))
    return vector


@_lowers(vectors.filled, _of, types.Number, types.Integer)
@_lowers(
    vectors.cast, lambda vector, dtype: Vector(dtype.instance_type, vector.count), Vector, types.NumberClass
)
def _convert(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _converted(context, builder, args[0], signature.args[0], signature.return_type)


@_lowers(vectors.lane_sum, lambda vector: vector.dtype, Vector)
def _total(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return llvm_call(builder, "llvm.vector.reduce.add", args[0].type.element, args[0])


@_lowers(vectors.nonzero_bits, lambda vector: types.uint64, Vector)
def _nonzero_bits(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    flags = builder.icmp_unsigned("!=", args[0], args[0].type(None))
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), ir.IntType(64))


@_lowers(vectors.bit_count, lambda bits: bits, types.Integer)
def _bit_count(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.ctpop(args[0])


@_lowers(vectors.lowest_bit, lambda bits: bits, types.Integer)
def _lowest_bit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.cttz(args[0], cgutils.false_bit)


@_lowers(vectors.big_endian_word, lambda data, at: types.uint64, types.Array, types.Integer)
def _big_endian_word(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    eight = ir.VectorType(ir.IntType(8), 8)
    word = builder.load(_address(context, builder, signature, args, eight), align=1)
    return builder.bswap(builder.bitcast(word, ir.IntType(64)))  # Numba has no big-endian target.


@_lowers(vectors.copy_bytes, lambda source, target: types.none, types.Array, types.Array)
def _copy_bytes(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    source, target = (context.make_array(signature.args[at])(context, builder, args[at]) for at in (0, 1))
    if context.enable_boundscheck:
        cgutils.do_boundscheck(
            context, builder, source.nitems, builder.add(target.nitems, target.nitems.type(1))
        )
    cgutils.raw_memcpy(builder, target.data, source.data, source.nitems, itemsize=1)
    return context.get_dummy_value()


@_lowers(vectors.looks_far_ahead, lambda: types.boolean)
def _is_amd(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return context.get_constant(types.boolean, cpus.target().has("sse4a"))


@_lowers(vectors.prefetch, lambda array, at: types.none, types.Array, types.Integer)
def _prefetch(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    emit_prefetch(builder, context.make_array(signature.args[0])(context, builder, args[0]), args[1])
    return context.get_dummy_value()


def emit_prefetch(builder: Any, array: Any, at: Any) -> None:
    for_writing, nearest_cache, is_data = _INDEX(0), _INDEX(3), _INDEX(1)
    kind = ir.FunctionType(ir.VoidType(), [ir.PointerType(), _INDEX, _INDEX, _INDEX])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.gep(array.data, [at]), for_writing, nearest_cache, is_data])


@_lowers(abs, lambda vector: vector if isinstance(vector, Vector) else None, Vector)
def _abs(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return llvm_call(builder, "llvm.abs", args[0].type, args[0], cgutils.false_bit)


@_lowers(vectors.dot, lambda one, other: Vector(types.int32, one.count // 2), Vector, Vector)
def _dot(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    width, count = _width(), args[0].type.count
    if width in _DOT:
        pairs = zip(*(pieces(builder, arg, width) for arg in args), strict=True)
        sums = ir.VectorType(_INDEX, width // 2)
        return shuffled(builder, [llvm_call(builder, _DOT[width], sums, *pair) for pair in pairs])
    products = builder.mul(*(builder.sext(arg, ir.VectorType(_INDEX, count)) for arg in args))
    return builder.add(*(shuffled(builder, [products], range(first, count, 2)) for first in (0, 1)))


@_lowers(vectors.high_product, lambda values, factor: values, Vector, types.Integer)
def _high_product(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    factors = _converted(context, builder, args[1], signature.args[1], signature.return_type)
    if _width() in _HIGH:
        return llvm_call(builder, _HIGH[_width()], factors.type, args[0], factors)
    return _narrowed_product(builder, builder.zext, args[0], factors, bias=0, shift=16)


@_lowers(vectors.scaled, lambda values, factor: values, Vector, types.Integer)
def _scaled(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    factors = _converted(context, builder, args[1], signature.args[1], signature.return_type)
    if _width() in _SCALE:
        return llvm_call(builder, _SCALE[_width()], factors.type, args[0], factors)
    return _narrowed_product(builder, builder.sext, args[0], factors, bias=1 << 14, shift=15)


def _narrowed_product(builder: Any, widened: Any, one: Any, other: Any, bias: int, shift: int) -> Any:
    wide = ir.VectorType(_INDEX, one.type.count)
    products = builder.add(builder.mul(widened(one, wide), widened(other, wide)), wide([bias] * wide.count))
    return builder.trunc(builder.lshr(products, wide([shift] * wide.count)), one.type)


@_lowers(vectors.paired, lambda one, other: Vector(types.int16, 2 * _width()), types.Any, types.Any)
def _paired(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    width = _width()
    lanes = Vector(types.int16, width)
    both = [_converted(context, builder, *given, lanes) for given in zip(args, signature.args, strict=True)]
    lower_halves_first = sorted(range(width), key=lambda lane: lane % _GROUP >= _GROUP // 2)
    return shuffled(builder, both, [lane + offset for lane in lower_halves_first for offset in (0, width)])


@_lowers(vectors.unpaired, lambda sums: Vector(types.int16, sums.count), Vector)
def _unpaired(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    width, sums, result = _width(), args[0], context.get_value_type(signature.return_type)
    if width in _PACK:
        return llvm_call(builder, _PACK[width], result, *pieces(builder, sums, width // 2))
    return builder.trunc(_clamped(builder, sums, -32768, 32767), result)


def _common_type(one: Any, other: Any) -> Vector | None:
    kinds = {kind for kind in (one, other) if not isinstance(kind, types.Number)}
    kind = kinds.pop() if len(kinds) == 1 else None
    return kind if isinstance(kind, Vector) else None


def _teach(function: Any, names: tuple[str, ...]) -> None:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = signature.return_type
        both = [
            _converted(context, builder, *given, kind) for given in zip(args, signature.args, strict=True)
        ]
        name = names[2 if isinstance(kind.dtype, types.Float) else kind.dtype.signed]
        return llvm_call(builder, name, both[0].type, *both) if "." in name else getattr(builder, name)(*both)

    _lowers(function, _common_type, Vector, Vector)(generate)
    lower_builtin(function, Vector, types.Number)(generate)
    lower_builtin(function, types.Number, Vector)(generate)


for _function, _names in _ARITHMETIC.items():
    _teach(_function, _names)
    if _in_place := getattr(operator, "i" + _function.__name__.rstrip("_"), None):
        _teach(_in_place, _names)
