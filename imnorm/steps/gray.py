"""Colour to BT.601 luma."""

from __future__ import annotations

from imnorm.errors import InputError
from imnorm.steps.base import Params, Step
from imnorm.steps.batch import Batch, Spec, Target
from imnorm.steps.luma import luma


class Gray(Step):
    name = "gray"
    keeps_palette = True
    prepares = True

    def plan(self, spec: Spec) -> Spec:
        if spec.channels not in (1, 3):
            raise InputError(f"gray takes 1 or 3 channels, not {spec.channels}; leave the step out")
        return spec._replace(channels=1, whole=False)

    def apply(self, batch: Batch, params: Params, target: Target) -> Batch:
        return batch if batch.spec.channels == 1 else luma(batch, target)
