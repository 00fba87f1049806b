"""Summaries that merge. Arrays are (groups, …, lanes); a grey lane merges with three as three equal ones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from imnorm.kernels import counting, reduce
from imnorm.kernels.jit import Array


# Each method that a dataclass generates adds to every start, and arrays have no `==` anyway.
@dataclass(eq=False, repr=False)
class Summary:
    """`merge` takes the summary of the data that follows, and may reuse either one's arrays."""

    def merge(self, later: Self) -> Self:
        raise NotImplementedError

    def state(self) -> dict[str, Any]:
        """The constructor's arguments, as arrays, for a partial fit's file."""
        return vars(self)


def merged(first: Any, later: Any) -> Any:
    """Of two summaries, either of which may be None."""
    if first is None:
        return later
    return first if later is None else first.merge(later)


@dataclass(eq=False, repr=False)
class Moments(Summary):
    """Where the sum of squares may be too large or too small for float64, its field holds minus the std."""

    fields: Array  # (groups, 3, lanes): count, mean, sum of squared deviations.

    def __post_init__(self) -> None:
        if self.fields.ndim != 3 or self.fields.shape[1] != 3 or self.fields.dtype != np.float64:
            raise ValueError(f"moments of shape {self.fields.shape}")

    @classmethod
    def of_parts(cls, parts: Array) -> Self:
        """Fold (groups, parts, 3, lanes) in order."""
        if parts.shape[1] == 1:
            return cls(parts[:, 0])
        fields = np.empty((len(parts), *parts.shape[2:]))
        reduce.merge_moments(parts, fields)
        return cls(fields)

    def merge(self, later: Self) -> Self:
        return self.of_parts(np.stack(np.broadcast_arrays(self.fields, later.fields), axis=1))

    def scaled(self, factor: float = 1.0, divisor: float = 1.0) -> Self:
        """The moments of the values times `factor`, over `divisor`."""
        held = self.fields[:, 2]
        spread = np.where(held < 0, held * factor / divisor, held * factor**2 / divisor**2)
        return type(self)(np.stack([self.count, self.mean * factor / divisor, spread], axis=1))

    @property
    def count(self) -> Array:
        return self.fields[:, 0]

    @property
    def mean(self) -> Array:
        return self.fields[:, 1]

    @property
    def squares(self) -> Array:
        """Infinite, or zero, where float64 cannot hold them; `std` has no such limit."""
        held = self.fields[:, 2]
        if held.min() >= 0:
            return held
        with np.errstate(over="ignore"):
            return np.where(held < 0, self.count * held * held, held)

    def variance(self, ddof: int = 0) -> Array:
        return self.squares / np.maximum(self.count - ddof, 1)

    def std(self, ddof: int = 0) -> Array:
        return self.root(np.maximum(self.count - ddof, 1))

    def root(self, divisor: float | Array = 1.0, bias: float = 0.0) -> Array:
        """√(bias + squares/divisor), even where the squares are out of range."""
        held = self.fields[:, 2]
        if (held.item() if held.size == 1 else np.minimum.reduce(held, None)) >= 0:
            return np.sqrt(bias + held / divisor)
        with np.errstate(over="ignore"):
            from_std = np.hypot(np.sqrt(bias), held * np.sqrt(self.count / divisor))
        return np.where(held < 0, from_std, np.sqrt(bias + np.abs(held) / divisor))


@dataclass(eq=False, repr=False)
class Extremes(Summary):
    low: Array  # (groups, lanes); inf where there was no value.
    high: Array

    def merge(self, later: Self) -> Self:
        return type(self)(np.minimum(self.low, later.low), np.maximum(self.high, later.high))

    def finite(self) -> tuple[Array, Array]:
        """Both ends, with 0 for a lane that had no value."""
        if self.low.size == 1 and self.low.item() <= self.high.item():  # Quicker without NumPy.
            return self.low, self.high
        present = self.low <= self.high
        if np.count_nonzero(present) == present.size:
            return self.low, self.high
        return np.where(present, self.low, 0.0), np.where(present, self.high, 0.0)


@dataclass(eq=False, repr=False)
class Histogram(Summary):
    counts: Array  # (groups, lanes, bins) of int64.

    def merge(self, later: Self) -> Self:
        return type(self)(self.counts + later.counts)

    def figures(self, bottom: float) -> tuple[Moments, Extremes]:
        """Those of the counted values, if the bins are the levels from `bottom` on."""
        groups, lanes, _ = self.counts.shape
        fields, ends = np.empty((groups, 3, lanes)), np.empty((2, groups, lanes))
        counting.figures_of_counts(self.counts, fields, ends, float(bottom))
        return Moments(fields), Extremes(ends[0], ends[1])


@dataclass(eq=False, repr=False)
class VotedHistogram(Summary):
    """A histogram in which at least `leads` of each bin's values equal that bin's leader.

    The leads depend on the order of the values, so they may save work but never decide a result.
    """

    counts: Array  # Each is (groups, lanes, bins).
    leaders: Array
    leads: Array

    def merge(self, later: Self) -> Self:
        same = self.leaders == later.leaders
        leads = np.where(same, self.leads + later.leads, np.maximum(self.leads, later.leads))
        leaders = np.where(self.leads >= later.leads, self.leaders, later.leaders)
        return type(self)(self.counts + later.counts, leaders, leads)


@dataclass(eq=False, repr=False)
class Decaying(Summary):
    """Sums whose earlier terms shrink by `decay` as these are added: running and plain averages alike."""

    decay: Array
    sums: Array

    def merge(self, later: Self) -> Self:
        return type(self)(self.decay * later.decay, self.sums * later.decay + later.sums)
