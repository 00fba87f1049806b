"""Global contrast normalisation."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from imnorm.kernels.jit import Array
from imnorm.steps import maps, measures
from imnorm.steps.base import Learning, Measure, Params, Scope, Situation
from imnorm.steps.batch import Per, Spec
from imnorm.steps.learner import Learner, QuickTerms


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

    def quick_terms(self, result: Spec) -> QuickTerms | None:
        if self.options.like:
            return None
        options = self.options

        def terms(row: Array) -> maps.Affine | None:
            count, mean, squares = measures.moments_of_bytes(row)
            if squares <= 0:
                return None
            divisor = max(
                math.sqrt(options.bias + squares / (1.0 if options.norm == "l2" else count)), options.eps
            )
            return maps.Affine(mean, options.scale * (1.0 / divisor))

        return terms

    def affine(self, params: Params, spec: Spec, result: Spec) -> maps.Affine:
        return maps.Affine(params["mean"], params["scale"])
