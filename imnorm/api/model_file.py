"""What a model holds, and how that maps to the header and arrays of its file."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from imnorm.api.declarations import build, stored_options, uses_late_options
from imnorm.api.kinds import Channels, Layout, Whole
from imnorm.api.recipe import MOST_STEPS, spell
from imnorm.engine import fitting, layouts
from imnorm.engine.file_groups import ByGroup, Captures, compiled
from imnorm.engine.job import Job
from imnorm.engine.recipe import Recipe
from imnorm.errors import ImnormError, InputError, UsageError
from imnorm.io import bundle, storage
from imnorm.io.arrays import check_numbers
from imnorm.kernels.jit import Array
from imnorm.settings import LAYOUTS, Meaning
from imnorm.steps.base import Situation, Step
from imnorm.steps.batch import Spec
from imnorm.steps.learner import Learner, verify
from imnorm.steps.summaries import Moments

KIND, VERSION = "imnorm-model", 2
_MOMENTS = "input.moments"
_MOST_VALUES_SHOWN = 16


class FirstSample(NamedTuple):
    """The first sample that a model was fitted on."""

    spec: Spec
    layout: str | None  # Of an array.
    format: str | None  # Of an image file.
    bits: int | None
    channels: str | None = None  # As --channels gave them.
    named_axes: str | None = None  # The --layout, if that made images of pages or of an array's planes.

    @classmethod
    def of(cls, job: Job) -> FirstSample:
        first = job.first
        layout = "hw" if first.layout == layouts.ROW else first.layout
        spec = first.spec._replace(shape=first.spec.full_shape or first.spec.shape, full_shape=None)
        reading, format = job.opener.reading, None if layout else first.format.name
        return cls(spec, layout, format, reading.bits, reading.channels, first.view.named_axes)

    def header(self) -> dict[str, Any]:
        spec = self.spec
        sample = {"shape": list(spec.shape), "channels": spec.channels, "dtype": spec.source.dtype.name}
        sample |= {"top": spec.top, "layout": self.layout, "format": self.format, "bits": self.bits}
        late = {"separate": spec.separate, "picked": self.channels, "axes": self.named_axes}
        return sample | {name: value for name, value in late.items() if value}

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> FirstSample:
        count, layout = Whole(1, 2**40).convert, header["layout"]
        if layout not in (None, *LAYOUTS):
            raise ValueError(f"the unknown layout {layout}")
        bits = header["bits"] and Whole(1, 64).convert(header["bits"])
        dtype, planar = check_numbers(np.dtype(str(header["dtype"]))), layouts.is_planar(layout or "")
        spec = Spec.of(tuple(map(count, header["shape"])), count(header["channels"]), planar, dtype, bits)
        spec = spec._replace(separate=bool(header.get("separate")))
        picked, axes = header.get("picked"), header.get("axes")
        format = header["format"] and str(header["format"])
        return cls(
            spec, layout, format, bits, picked and Channels().convert(picked), axes and Layout().convert(axes)
        )


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """All that a model holds."""

    recipe: Recipe
    first: FirstSample
    samples: int  # 0 if there was nothing to learn, and `first` is just a sample that the steps take.
    classes: Sequence[str] | None
    moments: Moments | None  # Of the input's channels, as shares of the top.
    meaning: Meaning = field(default_factory=Meaning)
    reads_as_version_1: bool = True  # That would have read the fit's files alike.
    group_by: str | None = None
    groups: Mapping[Captures, Fit] = field(default_factory=dict)

    @classmethod
    def of(cls, job: Job, fitted: fitting.Fitted) -> Fit:
        moments = fitting.pooled_input(fitted.input, job.recipe, job.first.spec)
        recipe = Recipe(step.kept() for step in job.recipe.steps)
        classes, meaning = job.listing.class_names(), job.opener.reading.meaning
        return cls(
            recipe, FirstSample.of(job), fitted.samples, classes, moments, meaning, reads_as_version_1(job)
        )

    @classmethod
    def of_groups(cls, group_by: str, groups: Mapping[Captures, Fit]) -> Fit:
        recipe = ByGroup(compiled(group_by), {captures: fit.recipe for captures, fit in groups.items()})
        samples, first = sum(fit.samples for fit in groups.values()), next(iter(groups.values()))
        return replace(first, recipe=recipe, samples=samples, moments=None, group_by=group_by, groups=groups)

    def refuse_groups(self, subject: str) -> None:
        if self.groups:
            raise UsageError(
                f"the model was fitted with --group-by and picks its values by a file's name, so it does not "
                f"serve {subject}; give files to apply or imnorm.run, or fit one group alone with --include"
            )

    @functools.cached_property
    def layouts(self) -> list[str]:
        """How to read an array that comes without a layout."""
        peers = [layout for step in self.recipe.steps for layout in step.layouts]
        return [self.first.layout, *peers] if self.first.layout else peers

    @property
    def result(self) -> Spec:
        return self.recipe.plan(self.first.spec).result

    @functools.cached_property
    def inverse(self) -> Recipe:
        from imnorm.steps.inverse import inverses

        if not self.samples:
            raise UsageError(
                "a model that saw no data does not know which type to turn results back into; "
                "make it with fit, on a sample of the input"
            )
        if self.group_by:
            return ByGroup(compiled(self.group_by), {name: fit.inverse for name, fit in self.groups.items()})
        return Recipe(inverses(self.recipe.steps, self.first.spec))


def figures(recipe: Recipe) -> list[dict[str, Any]]:
    """What a user should see of each step's fit."""
    if isinstance(recipe, ByGroup):
        pairs = recipe.recipes.items()
        return [found | {"captures": list(captures)} for captures, own in pairs for found in figures(own)]
    return [{"step": step.name, **found} for step in recipe.learners.values() if (found := step.figures())]


def _entry(step: Step) -> dict[str, Any]:
    options = stored_options(step)
    shown = {name: storage.without_queries(text) for name, text in options.items() if isinstance(text, str)}
    return {"name": step.name, "options": options | shown, "expects": step.learned.expects}


def reads_as_version_1(job: Job) -> bool:
    return job.reads_as_version_1 and job.opener.reading.palette != "index"


def version_for(steps: Sequence[Step], reads_as_version_1: bool) -> int:
    """The oldest that will do. A reader of version 1 would pass over an option that it does not know."""
    return 2 if not reads_as_version_1 or any(map(uses_late_options, steps)) else 1


def pack_steps(steps: Sequence[Step]) -> tuple[list[dict[str, Any]], dict[str, Array]]:
    arrays: dict[str, Array] = {}
    for index, step in enumerate(steps):
        arrays |= {f"{index}.{name}": values for name, values in (step.params or {}).items()}
        arrays |= {f"{index}.given.{name}": values for name, values in step.learned.given.items()}
    return list(map(_entry, steps)), arrays


def unpack_steps(entries: Sequence[Mapping[str, Any]], arrays: Mapping[str, Array]) -> list[Step]:
    def under(prefix: str) -> dict[str, Array]:
        names = (name.removeprefix(prefix) for name in arrays if name.startswith(prefix))
        return {name: arrays[prefix + name] for name in names if "." not in name}

    if not 0 < len(entries) <= MOST_STEPS:
        raise ValueError(f"{len(entries)} steps")
    steps = []
    for index, entry in enumerate(entries):
        step, stored = build(entry["name"], entry["options"]), entry["expects"]
        expects = {trait: list(stored[trait]) for trait in ("top", "channels") if trait in stored}
        if "shape" in stored:
            expects["shape"] = [tuple(shape) for shape in stored["shape"]]
        params, given = under(f"{index}.") or step.params, under(f"{index}.given.")
        steps.append(step.with_learned(params=params, given=given, expects=expects))
    return steps


def contents(fit: Fit) -> tuple[dict[str, Any], dict[str, Array]]:
    if fit.groups:
        return _contents_of_groups(fit)
    entries, arrays = pack_steps(fit.recipe.steps)
    header = {
        "version": version_for(fit.recipe.steps, fit.reads_as_version_1),
        "recipe": spell(fit.recipe.steps),
        "steps": entries,
    }
    header |= {"input": fit.first.header(), "samples": fit.samples, "classes": fit.classes}
    header["reading"] = fit.meaning._asdict()
    return header, arrays | ({_MOMENTS: fit.moments.fields[0]} if fit.moments else {})


def _contents_of_groups(fit: Fit) -> tuple[dict[str, Any], dict[str, Array]]:
    """Each group is stored as a whole model is."""
    groups = []
    arrays: dict[str, Array] = {}
    for index, (captures, member) in enumerate(fit.groups.items()):
        own_header, own_arrays = contents(member)
        del own_header["version"]
        groups.append({"captures": list(captures), **own_header})
        arrays |= {f"group{index}.{name}": values for name, values in own_arrays.items()}
    header = {"version": 2, "recipe": spell(fit.recipe.steps), "samples": fit.samples}
    return header | {"group_by": fit.group_by, "groups": groups}, arrays


def _from_contents_of_groups(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Fit:
    by_group: dict[str, dict[str, Array]] = {}
    for name, values in arrays.items():
        group, _, own_name = name.partition(".")
        by_group.setdefault(group, {})[own_name] = values
    groups = {
        tuple(map(str, own["captures"])): from_contents({**own, "version": 2}, by_group[f"group{index}"])
        for index, own in enumerate(header["groups"])
    }
    if not groups or any(member.groups for member in groups.values()):
        raise ValueError("its groups are missing or nested")
    return Fit.of_groups(str(header["group_by"]), groups)


def from_contents(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Fit:
    """Check all that a kernel will rely on: a kernel checks nothing itself."""
    if "groups" in header:
        return _from_contents_of_groups(header, arrays)
    for name, values in arrays.items():
        if not (values.size and np.isfinite(values).all()):
            raise ValueError(f"{name} is empty or not finite")
    try:
        first = FirstSample.from_header(header["input"])
        spec, steps = first.spec, []
        for stored in unpack_steps(header["steps"], arrays):
            steps.append(step := stored.settled(Situation(spec, for_model=True)))
            spec = step.accept(spec, step.params)
            verify(step, spec)
            spec = step.plan(spec)
    except ImnormError as error:
        raise ValueError(str(error).partition(";")[0]) from error
    moments = Moments(arrays[_MOMENTS].astype(float).reshape(1, 3, -1)) if _MOMENTS in arrays else None
    classes = header["classes"] and list(map(str, header["classes"]))
    samples, meaning = int(header["samples"]), Meaning.stored_in(header)
    return Fit(Recipe(steps), first, samples, classes, moments, meaning, header["version"] == 1)


def write(fit: Fit, file: BinaryIO) -> None:
    header, arrays = contents(fit)
    try:
        from_contents(header, arrays)
    except (ValueError, KeyError) as error:
        raise InputError(f"the model could not be loaded again ({error}); fit on other data") from error
    bundle.write_bundle(file, KIND, header, arrays)


def read(location: str | os.PathLike[str]) -> Fit:
    with bundle.read_bundle(storage.normal(location), KIND, VERSION) as (header, arrays):
        return from_contents(header, arrays)


def describe(fit: Fit) -> dict[str, Any]:
    """The header, with each step's figures and those of its arrays that are small enough to read."""
    header, arrays = contents(fit)
    entries = [entry for own in header.get("groups", [header]) for entry in own["steps"]]
    steps = [step for own in fit.groups.values() or [fit] for step in own.recipe.steps]
    for entry, step in zip(entries, steps, strict=True):
        params = (step.params or {}).items()
        entry["values"] = {name: _plain(each) for name, each in params if each.size <= _MOST_VALUES_SHOWN}
        entry["report"] = step.figures() if isinstance(step, Learner) else {}
    shapes = {name: list(values.shape) for name, values in arrays.items()}
    size = sum(values.size for values in arrays.values())
    return copy.deepcopy({"format": KIND, **header, "arrays": shapes, "values": size})


def _plain(values: Array) -> Any:
    return (values[0] if values.ndim > 1 and len(values) == 1 else values).tolist()
