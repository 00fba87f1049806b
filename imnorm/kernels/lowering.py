"""Hand-written LLVM for what Numba cannot derive from Python: array views and byte permutes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from imnorm.kernels import cpus
from imnorm.kernels.vector_lowering import emit_prefetch, llvm_call, pieces, shuffled

_LOOKED_UP = 64  # Bytes at a time.
_FETCHED_AHEAD = 1024  # Bytes. Left to itself, a Zen 5 at times takes a quarter longer over this short loop.
_BYTE, _INT, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)

# NumPy's `PyArrayObject`, which is part of its binary interface.
_DATA, _RANK, _SHAPE, DTYPE, _FLAGS = (object.__basicsize__ + offset for offset in (0, 8, 16, 40, 48))
_CONTIGUOUS_AND_ALIGNED = 0x101


def load(builder: Any, address: Any, offset: int, kind: Any) -> Any:
    return builder.load(builder.inttoptr(builder.add(address, _WORD(offset)), kind.as_pointer()))


@intrinsic  # type: ignore[untyped-decorator]
def unfit(typing: Any, address: Any, rank: Any) -> Any:
    """Whether the NumPy array at `address` has another rank, or is not contiguous and aligned."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.and_(load(builder, args[0], _FLAGS, _INT), _INT(_CONTIGUOUS_AND_ALIGNED))
        other_rank = builder.icmp_signed(
            "!=", load(builder, args[0], _RANK, _INT), builder.trunc(args[1], _INT)
        )
        return builder.or_(other_rank, builder.icmp_signed("!=", flags, _INT(_CONTIGUOUS_AND_ALIGNED)))

    return types.boolean(address, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def array_of(typing: Any, address: Any, reference: Any) -> Any:
    """A view of the NumPy array at `address`, made without the reference-counting runtime."""
    kind = reference.instance_type

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shape = load(builder, args[0], _SHAPE, _WORD)
        sizes = [load(builder, shape, 8 * axis, _WORD) for axis in range(kind.ndim)]
        itemsize = _WORD(kind.dtype.bitwidth // 8)
        strides = [itemsize]
        for size in reversed(sizes[1:]):
            strides.insert(0, builder.mul(strides[0], size))
        array = context.make_array(kind)(context, builder)
        data = load(builder, args[0], _DATA, array.data.type)
        context.populate_array(
            array, data=data, shape=sizes, strides=strides, itemsize=itemsize, meminfo=None
        )
        return array._getvalue()

    return kind(address, reference), generate


def replace(helper: Callable[..., Any]) -> bool:
    """Give `helper` a faster body if this CPU has one. Both bodies compute the same values."""
    if helper.__name__ != "look_up_bytes" or not cpus.target().has("avx2"):
        return False
    prepare = _permutes if cpus.target().has("avx512vbmi") else _shuffles

    @intrinsic  # type: ignore[untyped-decorator]
    def vectorised(typing: Any, x: Any, table: Any, out: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            source, entries, target = (
                context.make_array(kind)(context, builder, arg)
                for kind, arg in zip(signature.args, args, strict=True)
            )
            look_up = prepare(
                builder,
                lambda at, length: builder.load(_bytes_at(builder, entries, _WORD(at), length), align=1),
            )
            with cgutils.for_range(builder, builder.udiv(source.nitems, _WORD(_LOOKED_UP))) as loop:
                at = builder.mul(loop.index, _WORD(_LOOKED_UP))
                for array in (source, target):
                    emit_prefetch(builder, array, builder.add(at, _WORD(_FETCHED_AHEAD)))
                levels = builder.load(_bytes_at(builder, source, at, _LOOKED_UP), align=1)
                is_high = builder.icmp_signed("<", levels, ir.Constant(levels.type, None))
                low, high = look_up(levels)
                builder.store(
                    builder.select(is_high, high, low), _bytes_at(builder, target, at, _LOOKED_UP), align=1
                )
            return context.get_dummy_value()

        return types.none(x, table, out), generate

    @overload(helper, jit_options={"forceinline": True, "_nrt": False}, strict=False)  # type: ignore[untyped-decorator]
    def choose(x: Any, table: Any, out: Any) -> Callable[..., None]:
        return lambda x, table, out: vectorised(x, table, out)  # type: ignore[call-arg]

    return True


def _bytes_at(builder: Any, array: Any, at: Any, length: int) -> Any:
    return builder.bitcast(builder.gep(array.data, [at]), ir.VectorType(_BYTE, length).as_pointer())


def _permutes(builder: Any, entries: Callable[[int, int], Any]) -> Callable[[Any], list[Any]]:
    """Look 64 bytes up in each half of the table, with one 128-entry permute."""
    halves = [(entries(at, 64), entries(at + 64, 64)) for at in (0, 128)]
    return lambda levels: [
        llvm_call(builder, "llvm.x86.avx512.vpermi2var.qi.512", levels.type, one, levels, two)
        for one, two in halves
    ]


def _shuffles(builder: Any, entries: Callable[[int, int], Any]) -> Callable[[Any], list[Any]]:
    """Look 64 bytes up in each half of the table, with eight 16-entry shuffles for each 32.

    A shuffle gives 0 for a negative index. Lowering the index by 16 each time thus reads every row up to the
    level's own, and rows that hold their XOR with the one before leave just that entry.
    """
    rows = [entries(at, 16) for at in range(0, 256, 16)]
    rows = [shuffled(builder, [row], [*range(16)] * 2) for row in rows]
    changes = [builder.xor(row, rows[index - 1]) if index % 8 else row for index, row in enumerate(rows)]

    def in_row(row: Any, index: Any) -> Any:
        """The rows outnumber the registers, so each serves two vectors once it is loaded."""
        halves = pieces(builder, index, 32)
        found = [llvm_call(builder, "llvm.x86.avx2.pshuf.b", row.type, row, half) for half in halves]
        return shuffled(builder, found)

    def look_up(levels: Any) -> list[Any]:
        index = builder.and_(levels, ir.Constant(levels.type, [127] * _LOOKED_UP))
        found = [ir.Constant(levels.type, None)] * 2
        for row in range(8):
            in_rows = (in_row(change, index) for change in changes[row::8])
            found = list(map(builder.xor, found, in_rows))
            index = builder.sub(index, ir.Constant(levels.type, [16] * _LOOKED_UP))
        return found

    return look_up
