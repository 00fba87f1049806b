"""Flat-field correction."""

from __future__ import annotations

import numpy as np

from imnorm.errors import UsageError
from imnorm.kernels.jit import Array
from imnorm.steps import maps
from imnorm.steps.base import Learning, Loader, Params, describe_trait
from imnorm.steps.batch import Batch, Spec, Target
from imnorm.steps.template import Template, mean_image


class Flatfield(Template):
    name = "flatfield"
    needs_top = True
    learns = ("gain", "dark")

    def check(self) -> None:
        pass

    def load(self, loader: Loader) -> None:
        dark, dark_spec = self.options.dark, None
        if isinstance(dark, float):
            self.given = {"dark": np.full((1, 1), dark)}
        else:
            found, dark_spec = mean_image(loader, dark)
            self.given = {"dark": found["mean"]}
            self.expect_like(dark_spec, top=True)
        if self.options.flat is not None:
            found, spec = mean_image(loader, self.options.flat)
            for trait in ("shape", "channels") if dark_spec else ():
                if getattr(spec, trait) != getattr(dark_spec, trait):
                    flat, other = (describe_trait(trait, getattr(each, trait)) for each in (spec, dark_spec))
                    raise UsageError(f"flatfield: --flat has {flat} but --dark has {other}; they must agree")
            self.expect_like(spec, top=bool(self.given["dark"].any()))
            self.params = self._correction(found["mean"])

    def learn(self, spec: Spec) -> Learning:
        return self._correction((yield from super().learn(spec))["mean"])

    def _correction(self, flat: Array) -> Params:
        light = flat - self.given["dark"]
        return {"gain": light.mean() * maps.reciprocal(light), "dark": self.given["dark"]}

    def apply(self, batch: Batch, params: Params, target: Target) -> Batch:
        return maps.affine(batch, target, params["dark"], params["gain"], per="pixel")

    def invert(self, batch: Batch, params: Params, target: Target) -> Batch:
        return maps.affine(batch, target, 0, maps.reciprocal(params["gain"]), 1, params["dark"], "pixel")

    def exports(self) -> dict[str, str]:
        return {}
