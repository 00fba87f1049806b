"""Histogram equalization."""

from __future__ import annotations

import numpy as np

from imnorm.steps.base import Learning
from imnorm.steps.batch import Spec
from imnorm.steps.binned import Binned


class Equalize(Binned):
    name = "equalize"

    def learn(self, spec: Spec) -> Learning:
        counts, bins, centres = yield from self.histogram(spec)
        below = counts.cumsum(axis=-1)
        lowest = np.take_along_axis(counts, (below > 0).argmax(axis=-1)[..., None], axis=-1)
        others = below[..., -1:] - lowest
        table = np.maximum(below - lowest, 0) * float(self.scale_of(spec).top) / np.maximum(others, 1)
        return {"table": np.where(others > 0, table, centres), "bins": bins}
