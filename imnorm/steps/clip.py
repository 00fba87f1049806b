"""Limit values to a range."""

from __future__ import annotations

from imnorm.errors import UsageError
from imnorm.steps import maps
from imnorm.steps.base import Params, Step
from imnorm.steps.batch import Batch, Spec, Target


class Clip(Step):
    name = "clip"
    keeps_palette = True
    pointwise = True
    prepares = True

    def check(self) -> None:
        if self.options.low > self.options.high:
            raise UsageError("clip takes the lower end first, as in 'clip 0 1'")

    def plan(self, spec: Spec) -> Spec:
        return spec._replace(whole=False)

    def apply(self, batch: Batch, params: Params, target: Target) -> Batch:
        return maps.affine(batch, target.within(self.options.low, self.options.high))
