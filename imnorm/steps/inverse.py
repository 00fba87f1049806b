"""A fitted step, undone."""

from __future__ import annotations

from collections.abc import Sequence

from imnorm.errors import InputError, UsageError
from imnorm.steps.base import Params, Step, describe_trait
from imnorm.steps.batch import FLOAT64, Batch, Per, Scale, Spec, Target


class Inverse(Step):
    """`before` and `after` are the specs that the step met and gave when it was fitted."""

    def __init__(self, step: Step, before: Spec, after: Spec, reads_input: bool) -> None:
        super().__init__({})
        self.step, self.before, self.after, self.reads_input = step, before, after, reads_input
        self.name, self.multiplies = f"the inverse of {step.name}", step.multiplies  # type: ignore[misc]
        self.params, self.notices = step.params or {}, step.losses()
        if step.per == "pixel":
            self.expects["shape"] = [after.shape]
        if "channels" in step.expects:
            self.expects["channels"] = [after.channels]

    @property
    def per(self) -> Per:
        return self.step.per

    def accept(self, spec: Spec, params: Params | None) -> Spec:
        if self.reads_input and spec.source.dtype.kind == "u" and spec.top != self.after.top:
            raise InputError(
                f"the model's results have {describe_trait('top', self.after.top)} and this has "
                f"{describe_trait('top', spec.top)}; give the results as they were written, "
                "not a viewing copy"
            )
        return super().accept(spec, None)

    def plan(self, spec: Spec) -> Spec:
        if self.per == "pixel":
            spec = self.before._replace(planar=False)
        return spec._replace(scale=self.before.scale, source=Scale.of(FLOAT64), whole=False)

    def apply(self, batch: Batch, params: Params, target: Target) -> Batch:
        spec = batch.spec._replace(scale=self.after.scale, source=target.spec.source)
        return self.step.invert(batch._replace(spec=spec), params, target)


def inverses(steps: Sequence[Step], spec: Spec) -> list[Step]:
    """The steps that lead from the results of `steps` back to an input like `spec`."""
    undone: list[Step] = []
    for step in steps:
        if not step.invertible:
            raise UsageError(
                f"{step.name} has no inverse, since the model does not hold what it took away; "
                "run it beforehand and fit the other steps on its results"
            )
        before = step.accept(spec, step.params)
        spec = step.plan(before)
        undone.insert(0, Inverse(step, before, spec, reads_input=step is steps[-1]))
    return undone
