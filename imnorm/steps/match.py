"""Histogram matching."""

from __future__ import annotations

import numpy as np

from imnorm.errors import InputError
from imnorm.kernels.jit import Array
from imnorm.steps.base import Learning, Loader
from imnorm.steps.batch import Spec
from imnorm.steps.binned import Binned


class Reference(Binned):
    """Learns the histogram that pictures are matched to."""

    name = "match"

    def learn(self, spec: Spec) -> Learning:
        counts, _, centres = yield from self.histogram(spec)
        values = np.broadcast_to(centres, counts.shape)[0].astype(np.float64)
        return {"counts": counts[0], "values": values, "top": np.array(float(self.scale_of(spec).top))}


class Match(Binned):
    name = "match"

    def load(self, loader: Loader) -> None:
        counter = Reference({**vars(self.options), "scope": "dataset"})
        self.given, _ = loader.learn(self.options.reference, counter)

    def verify(self, spec: Spec) -> None:
        super().verify(spec)
        counts, values = self.given["counts"], self.given["values"]
        if counts.ndim != 2 or counts.shape != values.shape or self.given["top"].item() <= 0:
            raise ValueError("the reference of match is not a histogram")

    def learn(self, spec: Spec) -> Learning:
        counts, bins, _ = yield from self.histogram(spec)
        return {"table": self.matched(counts) * (self.scale_of(spec).top / self.given["top"]), "bins": bins}

    def matched(self, counts: Array) -> Array:
        """The reference's value for each bin of (groups, lanes, bins) counts."""
        shares = counts.cumsum(axis=-1) / np.maximum(counts.sum(axis=-1, keepdims=True), 1)
        table = np.empty(shares.shape)
        for lane in range(shares.shape[1]):
            table[:, lane] = np.interp(shares[:, lane], *self.curve(lane, shares.shape[1]))
        return table

    def curve(self, lane: int, lanes: int) -> tuple[Array, Array]:
        """The cumulative shares and values for one lane. A grey image is matched to all channels together."""
        counts, values = self.given["counts"], self.given["values"]
        if len(counts) == lanes:
            counts, values = counts[lane], values[lane]
        elif 1 not in (lanes, len(counts)):
            raise InputError(
                f"match: the reference has {len(counts)} channels, not {lanes}; use --color joint"
            )
        if not counts.any():
            raise InputError("match: the reference has only missing values; choose another")
        values, position = np.unique(values[counts > 0], return_inverse=True)
        merged = np.bincount(position, counts[counts > 0])
        return merged.cumsum() / merged.sum(), values
