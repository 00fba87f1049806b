"""What a step adds if it learns its parameters from the data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

from imnorm.steps.base import Learning, Measure, OptionsT, Params, Scope, Step, Traits
from imnorm.steps.batch import Per, Spec, Target
from imnorm.steps.one_picture import QuickRun


class Learner(Step[OptionsT]):
    """Unless its options have a `scope` and a `per`, it learns one set of values from the whole dataset."""

    parameter_names: ClassVar[tuple[str, ...]] = ()  # Of those that have a row of values, one a lane.
    smaller_fit: ClassVar[str] = "put resize before it, use --per channel"  # To save memory.
    compares_samples: ClassVar[bool] = False  # One row of a table is too few to learn from.
    keeps_features: ClassVar[bool] = True  # Each value of a result stands for the input's in that place.

    @property
    def scope(self) -> Scope | None:
        return None if self.params is not None else getattr(self.options, "scope", "dataset")

    @property
    def per(self) -> Per:
        return getattr(self.options, "per", "all")

    def learn(self, spec: Spec) -> Learning:
        raise NotImplementedError

    def quick_run(self, target: Target) -> QuickRun | None:
        """What `learn` and `apply` make of one picture's bytes in one lane, but in a single kernel call.

        The run must give up if a doubt could be due.
        """
        return None

    def first_pass(self, spec: Spec) -> Measure:
        return next(each for each in self.learn(spec) if isinstance(each, Measure))

    def fitted(self, params: Params, expects: Mapping[str, list[Any]], notices: Iterable[str]) -> Self:
        """The step with what a fit learned, and with the traits of the samples that it saw."""
        before = self.learned
        return self.with_learned(
            params=params, expects={**before.expects, **expects}, notices=(*before.notices, *notices)
        )

    def traits(self, spec: Spec) -> Traits:
        traits: Traits = {"top": spec.top}
        if self.per != "all":
            traits["channels"] = spec.channels
        if self.per == "pixel":
            traits["shape"] = spec.shape
        return traits

    def fit_bytes(self, spec: Spec, samples: int) -> int:
        """Memory that fitting needs, however the data is streamed."""
        return 0

    def learns_in_one_pass(self, spec: Spec) -> bool:
        return True

    def check_sample_count(self, count: int) -> None:
        """Refuse a fit on `count` samples that serves only to transform those, since no model is kept."""

    def verify(self, spec: Spec) -> None:
        """Raise ValueError or KeyError unless what came from a model file fits the input `spec`."""
        if self.scope == "dataset" or (self.params is not None and not self.parameter_names):
            raise ValueError(f"{self.name} has the wrong arrays")
        if self.params is None:
            return
        shapes = [(1, 1), (1, spec.lanes(self.per)[0])]
        for name in self.parameter_names:
            if self.params[name].shape not in shapes:
                raise ValueError(f"the {name} of {self.name} has the shape {self.params[name].shape}")

    def figures(self) -> dict[str, Any]:
        """What a user should see of a fit."""
        return {}

    def files_to_save(self) -> dict[str, str]:
        """After a fit: each file's path, and the name of the parameter that goes there."""
        return {}


def learners(steps: Iterable[Step]) -> dict[int, Learner]:
    """The steps that learn or have learned, by their places in the recipe."""
    return {number: step for number, step in enumerate(steps) if isinstance(step, Learner)}


def saves_files(steps: Iterable[Step]) -> bool:
    return any(step.files_to_save() for step in learners(steps).values())


def verify(step: Step, spec: Spec) -> None:
    """As `Learner.verify`, for any step."""
    if isinstance(step, Learner):
        step.verify(spec)
    elif step.params is not None:
        raise ValueError(f"{step.name} has the wrong arrays")
