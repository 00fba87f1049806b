"""What a step's formula works on in a graph."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from imnorm.export.graph import Term, Value, clip, where
from imnorm.kernels.jit import Array
from imnorm.steps.batch import Per, Spec


class Stage(NamedTuple):
    x: Value  # float64, as (N, *spec.shape, channels). Free axes need not have the lengths in `spec`.
    spec: Spec
    gaps: bool  # Values may be missing, as NaN.

    @property
    def channel_axis(self) -> int:
        return len(self.spec.shape) + 1

    @property
    def present(self) -> Value:
        return self.x.through("Equal", self.x)

    def filled(self, filler: float) -> Value:
        return where(self.present, self.x, filler) if self.gaps else self.x

    def keeping_gaps(self, result: Value) -> Value:
        """`result`, missing wherever the input is."""
        return where(self.present, result, np.nan) if self.gaps else result

    def clipped(self, low: float, high: float) -> Value:
        return self.keeping_gaps(clip(self.x, low, high))

    def holding(self, x: Value) -> Stage:
        return self._replace(x=x)

    def as_colour(self) -> Stage:
        if self.spec.channels == 3:
            return self
        x = self.x.through("Concat", self.x, self.x, axis=self.channel_axis)
        return Stage(x, self.spec._replace(channels=3), self.gaps)

    def spread(self, lanes: Array, per: Per) -> Array:
        """A fitted (1, lanes) array, shaped to broadcast."""
        if lanes.size == 1:
            return lanes.reshape(())
        return lanes.reshape(self.spec.sample_shape if per == "pixel" else -1)

    def stored(self) -> Stage:
        """Rounded as the engine rounds between steps, which decides ties and what is flat."""
        work = self.spec.work
        return self if work == np.float64 else self.holding(self.x.cast(work).cast(np.float64))


def affine(x: Value, shift: Term = 0, scale: Term = 1, divisor: Term = 1, offset: Term = 0) -> Value:
    """(x − shift) · scale / divisor + offset in the kernel's order, without the terms that do nothing."""
    for operator, term, idle in (
        ("Sub", shift, 0),
        ("Mul", scale, 1),
        ("Div", divisor, 1),
        ("Add", offset, 0),
    ):
        if isinstance(term, Value) or np.any(term != idle):
            x = x.through(operator, term)
    return x
