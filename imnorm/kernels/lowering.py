"""Hand-written LLVM for what Numba cannot derive from Python: array views and byte permutes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from imnorm.kernels import store

_BYTE = ir.IntType(8)
_BYTES = ir.VectorType(_BYTE, 64)


@intrinsic  # type: ignore[untyped-decorator]
def array_at(typing: Any, pointer: Any, shape: Any) -> Any:
    """`numba.carray`, which does not compile without the reference-counting runtime."""
    kind = types.Array(pointer.dtype, len(shape), "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sizes = cgutils.unpack_tuple(builder, args[1])
        itemsize = context.get_constant(types.intp, pointer.dtype.bitwidth // 8)
        strides = [itemsize]
        for size in sizes[:0:-1]:
            strides.insert(0, builder.mul(strides[0], size))
        array = context.make_array(kind)(context, builder)
        context.populate_array(
            array, data=args[0], shape=sizes, strides=strides, itemsize=itemsize, meminfo=None
        )
        return array._getvalue()

    return kind(pointer, shape), generate


def replace(helper: Callable[..., Any]) -> bool:
    """Give `helper` a faster body if this CPU has one. Both bodies compute the same values."""
    if helper.__name__ != "look_up_64_bytes" or "+avx512vbmi" not in store.host_cpu()[1].split(","):
        return False

    @overload(helper, jit_options={"forceinline": True, "_nrt": False}, strict=False)  # type: ignore[untyped-decorator]
    def choose(x: Any, table: Any, out: Any, at: Any) -> Callable[..., None]:
        return lambda x, table, out, at: _permute_bytes(x, table, out, at)  # type: ignore[call-arg]

    return True


@intrinsic  # type: ignore[untyped-decorator]
def _permute_bytes(typing: Any, x: Any, table: Any, out: Any, at: Any) -> Any:
    """Two 128-entry permutes look up 64 bytes at once; each byte's top bit chooses between them."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def vector_at(argument: int, offset: Any) -> Any:
            data = context.make_array(signature.args[argument])(context, builder, args[argument]).data
            return builder.bitcast(builder.gep(data, [offset]), _BYTES.as_pointer())

        permute = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_BYTES, [_BYTES] * 3), "llvm.x86.avx512.vpermi2var.qi.512"
        )
        levels = builder.load(vector_at(0, args[3]), align=1)
        quarters = [builder.load(vector_at(1, ir.IntType(64)(64 * i)), align=1) for i in range(4)]
        low = builder.call(permute, [quarters[0], levels, quarters[1]])
        high = builder.call(permute, [quarters[2], levels, quarters[3]])
        is_high = builder.icmp_signed("<", levels, ir.Constant(_BYTES, None))
        builder.store(builder.select(is_high, high, low), vector_at(2, args[3]), align=1)
        return context.get_dummy_value()

    return types.none(x, table, out, types.int64), generate
