"""Channel-mean subtraction."""

from __future__ import annotations

from functools import partial
from typing import ClassVar

import numpy as np

from imnorm.steps import maps, measures
from imnorm.steps.base import Learning, Measure, Params, Step
from imnorm.steps.batch import Batch, Per, Spec, Target


class Center(Step):
    name = "center"
    pointwise = True
    learns: ClassVar[tuple[str, ...]] = ("mean",)

    def check(self) -> None:
        if self.options.mean:
            self.params = {"mean": np.array([self.options.mean], float)}
            self.expect_channels(len(self.options.mean))

    @property
    def per(self) -> Per:
        return "channel"

    def learn(self, spec: Spec) -> Learning:
        return {"mean": (yield Measure(partial(measures.moments, per=self.per))).mean}

    def apply(self, batch: Batch, params: Params, target: Target) -> Batch:
        return maps.affine(batch, target, params["mean"], per=self.per)

    def invert(self, batch: Batch, params: Params, target: Target) -> Batch:
        return maps.affine(batch, target, offset=params["mean"], per=self.per)
