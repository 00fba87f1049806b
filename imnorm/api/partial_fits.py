"""The summary of one shard of a dataset, in a file; and the model that all shards give together."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from imnorm.api import model_file
from imnorm.api.model_file import FirstSample, Fit
from imnorm.api.recipe import spell
from imnorm.engine import fitting
from imnorm.engine.census import Bundle, Census
from imnorm.engine.job import Job
from imnorm.engine.recipe import Recipe
from imnorm.engine.writing.side_files import SideFiles
from imnorm.errors import UsageError
from imnorm.io import bundle, sinks, storage
from imnorm.io.selection import options_given
from imnorm.kernels.jit import Array
from imnorm.report import Report
from imnorm.settings import MEANING_OF_VERSION_1, Meaning
from imnorm.steps.base import Situation
from imnorm.steps.scatter import Scatter
from imnorm.steps.summaries import Decaying, Extremes, Histogram, Moments, Summary, merged

KIND, VERSION = "imnorm-partial", 2
_SUMMARIES = {
    kind.__name__: kind for kind in (Bundle, Census, Decaying, Extremes, Histogram, Moments, Scatter)
}
_SHARED = {"recipe": "recipe", "sources": "list of sources", "settings": "options or parameter files"}


def write(job: Job, location: str, overwrite: bool) -> int:
    """Summarise the job's shard into a file, and give the number of samples."""
    recipe, number, measure = job.recipe, None, None
    if recipe.unfitted:
        (number,) = recipe.unfitted
        measure = recipe.learners[number].first_pass(recipe.spec_before(number, job.first.spec))
    tally = job.run("fitting", fitting.Learn(recipe, number, measure, with_input=True))
    job.refuse_incomplete(location)
    entries, arrays = model_file.pack_steps(recipe.steps)
    reading = job.opener.reading
    options = [reading.layout, reading.key, reading.bits, reading.nodata, reading.mask]
    settings = ascii([*options, *options_given(reading)]).encode()
    settings += b"".join(each.tobytes() for each in arrays.values())
    header = {
        "version": model_file.version_for(recipe.steps, model_file.reads_as_version_1(job)),
        "shard": job.running.shard,
        "recipe": spell(recipe.steps),
        "sources": job.digest(with_stamps=False),
        "settings": hashlib.sha256(settings).hexdigest(),
        "reading": reading.meaning._asdict(),
        "steps": entries,
        "input": FirstSample.of(job).header(),
        "lone_samples": job.first.is_one_sample,
        "classes": job.listing.class_names(),
        "samples": tally.samples,
        "summary": _pack(tally.summary, arrays),
    }
    sinks.sweep(location)
    with sinks.whole_file(location, overwrite, durable=True) as file:
        bundle.write_bundle(file, KIND, header, arrays)
    return tally.samples


class _Shard(NamedTuple):
    position: int
    shards: int
    location: str
    shared: dict[str, Any]
    meaning: Meaning
    version: int


def merge(locations: Sequence[str], output: str, overwrite: bool, report: Report) -> None:
    """Write the model of all shards, holding one at a time."""
    locations = storage.expanded(locations)
    shards = _in_order(locations)
    meaning = _shared_meaning(shards)
    with bundle.read_bundle(shards[0].location, KIND, VERSION) as (header, arrays):
        first = FirstSample.from_header(header["input"])
        situation = Situation(first.spec, for_model=True, one_sample_a_file=bool(header["lone_samples"]))
        recipe = Recipe(model_file.unpack_steps(header["steps"], arrays)).settled(situation)
        classes = header["classes"] and list(map(str, header["classes"]))
    side_files = SideFiles(recipe.steps, overwrite, model=output)
    side_files.check(locations)
    total, samples = None, 0
    for shard in shards:
        with bundle.read_bundle(shard.location, KIND, VERSION) as (header, arrays):
            total = merged(total, _unpack(header["summary"], arrays))
            samples += int(header["samples"])
    with bundle.reporting_damage(" or ".join(locations)):
        if total is None:
            raise UsageError("no shard holds a sample; fit them again")
        for number in recipe.unfitted:
            recipe = fitting.fit_step(recipe, number, first.spec, lambda measure: total)
        moments = fitting.pooled_input(total.parts[fitting.INPUT], recipe, first.spec)
        kept = Recipe(step.kept() for step in recipe.steps)
        reads_as_version_1 = all(shard.version == 1 for shard in shards)
        fit = Fit(kept, first, samples, classes, moments, meaning, reads_as_version_1)
        model_file.from_contents(*model_file.contents(fit))
    side_files.write(recipe, first.spec, partial(model_file.write, fit))
    report.notice(*(text for step in recipe.steps for text in step.learned.notices))
    report.images, report.model, report.fits = samples, output, model_file.figures(recipe)


def _shared_meaning(shards: Sequence[_Shard]) -> Meaning:
    """Shards with version 1's reading go with others whose files it would have read alike."""
    first = shards[0]
    other = next((shard for shard in shards if shard.meaning != first.meaning), None)
    if other is None:
        return first.meaning
    has_old_reading = any(shard.meaning == MEANING_OF_VERSION_1 for shard in shards)
    if has_old_reading and all(shard.version == 1 for shard in shards):
        return MEANING_OF_VERSION_1
    raise UsageError(
        f"{first.location} read its files with {first.meaning.flags()} and {other.location} with "
        f"{other.meaning.flags()}; fit all shards with the same options"
    )


def _in_order(locations: Sequence[str]) -> list[_Shard]:
    shards: dict[int, _Shard] = {}
    for location in locations:
        with bundle.read_bundle(location, KIND, VERSION, with_arrays=False) as (header, _):
            position, count = map(int, header["shard"])
            shared, meaning = {key: header[key] for key in _SHARED}, Meaning.stored_in(header)
            shard = _Shard(position, count, location, shared, meaning, header["version"])
            if position not in range(count):
                raise ValueError("its shard number is out of range")
        first = next(iter(shards.values()), shard)
        differences = [what for key, what in _SHARED.items() if shard.shared[key] != first.shared[key]]
        if differences or count != first.shards:
            what = differences[0] if differences else "number of shards"
            raise UsageError(
                f"{location} is from another fit than {first.location}: it has a different {what}"
            )
        if position in shards:
            raise UsageError(
                f"{shards[position].location} and {location} repeat shard {position}/{count}; give it once"
            )
        shards[position] = shard
    if len(shards) < count:
        absent = next(position for position in range(count) if position not in shards)
        others = f" and {count - len(shards) - 1:,} more" if count - len(shards) > 1 else ""
        raise UsageError(
            f"shard {absent}/{count}{others} {'are' if others else 'is'} missing; give all {count}"
        )
    return sorted(shards.values())


def _pack(value: Any, arrays: dict[str, Array]) -> Any:
    """A summary as JSON, with its arrays moved to `arrays`."""
    if isinstance(value, np.ndarray):
        arrays[name := f"summary.{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, Summary):
        return {"summary": type(value).__name__, "state": _pack(value.state(), arrays)}
    if isinstance(value, dict):
        return {"pairs": [_pack(list(pair), arrays) for pair in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": list(value)}
    return [_pack(each, arrays) for each in value] if isinstance(value, list) else value


def _unpack(value: Any, arrays: Mapping[str, Array]) -> Any:
    match value:
        case {"array": name}:
            return arrays[name]
        case {"summary": kind, "state": state}:
            return _SUMMARIES[kind](**_unpack(state, arrays))
        case {"pairs": pairs}:
            return dict(_unpack(pairs, arrays))
        case {"tuple": items}:
            return tuple(items)
        case list():
            return [_unpack(each, arrays) for each in value]
    return value
