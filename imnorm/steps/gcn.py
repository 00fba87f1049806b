"""Global contrast normalisation."""

from __future__ import annotations

from functools import partial

import numpy as np

from imnorm.steps import maps, measures
from imnorm.steps.base import Learning, Measure, Params, Scope, Step
from imnorm.steps.batch import Batch, Spec, Target


class Gcn(Step):
    name = "gcn"

    @property
    def scope(self) -> Scope:
        return "image"

    def learn(self, spec: Spec) -> Learning:
        found = yield Measure(partial(measures.moments, per="all"))
        spread = found.squares if self.options.norm == "l2" else found.variance()
        divisor = np.maximum(np.sqrt(self.options.bias + spread), self.options.eps)
        return {"mean": found.mean, "scale": self.options.scale * maps.reciprocal(divisor)}

    def apply(self, batch: Batch, params: Params, target: Target) -> Batch:
        return maps.affine(batch, target, params["mean"], params["scale"])
