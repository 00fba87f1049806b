"""Global contrast normalisation."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple, Self

import numpy as np

from imnorm.steps import maps, measures
from imnorm.steps.base import Learning, Measure, Params, Scope, Situation
from imnorm.steps.batch import Per, Spec, Target
from imnorm.steps.learner import Learner
from imnorm.steps.one_picture import QuickRun, standardiser


class Options(NamedTuple):
    scale: float
    bias: float
    eps: float  # None for a peer that has no least divisor.
    norm: str
    scope: Scope | None  # None stands for the image.
    per: Per | None  # None stands for all, but for separate channels.
    like: str | None


class Gcn(Learner[Options]):
    name = "gcn"
    options_type = Options
    exportable = True
    parameter_names = ("mean", "scale")

    def settled(self, situation: Situation) -> Self:
        if self.options.per or self.options.like:
            return self
        return self._replace(per_is_open=True).with_options(
            per="channel" if situation.spec.separate else None
        )

    @property
    def scope(self) -> Scope | None:
        return None if self.params is not None else self.options.scope or "image"

    @property
    def per(self) -> Per:
        return self.options.per or "all"

    def learn(self, spec: Spec) -> Learning:
        found = yield Measure(partial(measures.moments, per=self.per))
        count = 1.0 if self.options.norm == "l2" else np.maximum(found.count, 1)
        divisor = np.maximum(found.root(count, self.options.bias), self.options.eps)
        return {"mean": found.mean, "scale": self.options.scale * maps.reciprocal(divisor)}

    def quick_run(self, target: Target) -> QuickRun | None:
        options = self.options
        if options.like:
            return None
        shares = 1 if options.norm == "l2" else target.spec.size
        return standardiser(target, shares, options.scale, options.bias, options.eps)

    def affine(self, params: Params, spec: Spec, result: Spec) -> maps.Affine:
        return maps.Affine(params["mean"], params["scale"])
