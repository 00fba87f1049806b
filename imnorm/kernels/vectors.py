"""Vectors of values, for loops that the compiler would leave alone or work out in needlessly wide types.

Only a kernel can call these; `vector_lowering` holds their code. Vectors of one type and length take
`+ - * & | << >>`, `abs`, `min` and `max`, lane by lane, and a plain number stands for a vector full of it.
Integers keep their type, and wrap around.
"""

from __future__ import annotations

from typing import Any

Vector = Any

WIDEST = 32  # No CPU has a greater `per_vector`, and each one's divides it.


def per_vector() -> int:
    """How many 16-bit values the CPU works on at once."""
    raise NotImplementedError


def load(array: Any, at: Any, count: int) -> Vector:
    """`array[at : at + count]`, for a constant `count`."""
    raise NotImplementedError


def load_apart(array: Any, at: Any, count: int, parts: int) -> tuple[Vector, ...]:
    """The vectors of `count` lanes that `store` would have interleaved there."""
    raise NotImplementedError


def store(array: Any, at: Any, vectors: tuple[Vector, ...]) -> None:
    """Write the first lane of each vector, then the second of each, and so on, in the array's type."""
    raise NotImplementedError


def store_bytes(array: Any, at: Any, vectors: tuple[Vector, ...]) -> None:
    """As `store`, for whole vectors of int16, which are clamped to the bytes of the array."""
    raise NotImplementedError


def filled(value: Any, count: int) -> Vector:
    raise NotImplementedError


def cast(vector: Vector, dtype: Any) -> Vector:
    """From one integer type to another."""
    raise NotImplementedError


def lane_sum(vector: Vector) -> Any:
    """The sum of the lanes of integers, in their own type."""
    raise NotImplementedError


def nonzero_bits(vector: Vector) -> Any:
    """A uint64 with a bit for each lane, which is set unless the lane is 0."""
    raise NotImplementedError


def bit_count(bits: Any) -> Any:
    raise NotImplementedError


def lowest_bit(bits: Any) -> Any:
    """Which is the lowest bit that is set."""
    raise NotImplementedError


def big_endian_word(data: Any, at: Any) -> Any:
    """The eight bytes from `data[at]` on as a uint64, the first one highest."""
    raise NotImplementedError


def copy_bytes(source: Any, target: Any) -> None:
    """To the start of `target`, with C's `memcpy`. Unlike a loop, it need not read what it overwrites."""
    raise NotImplementedError


def looks_far_ahead() -> bool:
    """Whether the CPU fetches enough of a long array by itself, so that `fetch_ahead` would only slow it."""
    raise NotImplementedError


def prefetch(array: Any, at: Any) -> None:
    """Start to bring `array[at]` into the cache. It may lie past the end."""
    raise NotImplementedError


def dot(one: Vector, other: Vector) -> Vector:
    """The products of int16 lanes, with each two neighbours added up as int32."""
    raise NotImplementedError


def high_product(values: Vector, factor: Any) -> Vector:
    """Of a whole vector of int16, the upper 16 bits of each product, with both taken as unsigned."""
    raise NotImplementedError


def scaled(values: Vector, factor: int) -> Vector:
    """A whole vector of int16 times so many 32,768ths, with a half rounded up."""
    raise NotImplementedError


def paired(one: Vector, other: Vector) -> Vector:
    """Each int16 lane of `one` beside that of `other`, for `dot`. The pairs are in the CPU's own order."""
    raise NotImplementedError


def unpaired(sums: Vector) -> Vector:
    """Values that came from `paired` through `dot`, in their first order and clamped to int16."""
    raise NotImplementedError
