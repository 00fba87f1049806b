"""The summary of one shard of a dataset, in a file; and the model that all shards give together."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from imnorm.api import jobs, model_file, recipe
from imnorm.api.model_file import Fit, Input
from imnorm.engine import fitting
from imnorm.engine.census import Bundle, Census, merged
from imnorm.engine.job import Job, Stopped
from imnorm.engine.passes import Work
from imnorm.engine.pipeline import Pipeline
from imnorm.engine.writing.side_files import SideFiles
from imnorm.engine.writing.stack import classes_of
from imnorm.errors import UsageError
from imnorm.io import bundle, sinks
from imnorm.kernels.jit import Array
from imnorm.steps.scatter import Scatter
from imnorm.steps.summaries import Decaying, Extremes, Histogram, Moments, Summary

KIND, VERSION = "imnorm-partial", 1
_SUMMARIES = {
    kind.__name__: kind for kind in (Bundle, Census, Decaying, Extremes, Histogram, Moments, Scatter)
}
_SHARED = {"recipe": "recipe", "sources": "list of sources", "settings": "options or parameter files"}


def check(job: Job) -> None:
    pipeline, indices = job.pipeline, fitting.pending(job.pipeline)
    passes = [pipeline.steps[at].learns_in_one_pass(pipeline.plan(job.probe.spec, 0, at)) for at in indices]
    if len(passes) > 1 or not all(passes):
        raise UsageError(
            "this recipe needs several passes over the whole dataset, and a shard makes one; "
            "use --scheduler instead of --shard"
        )


def write(job: Job, location: str, overwrite: bool) -> int:
    """Summarise the job's shard into a file, and give the number of samples."""
    pipeline, (index, count) = job.pipeline, job.running.shard or (0, 1)
    work: Work = fitting.SurveyInput(pipeline)
    for at in fitting.pending(pipeline):
        measure = next(pipeline.steps[at].learn(pipeline.plan(job.probe.spec, 0, at)))
        work = fitting.Learn(pipeline, at, measure, surveys_input=True)
    tally = job.run("fitting", work)
    if job.incomplete:
        raise Stopped(f"{location} was not written, since inputs failed; fix them, or add --on-error skip")
    entries, arrays = model_file.pack_steps(pipeline.steps)
    reading = job.reader.settings
    settings = ascii([reading.layout, reading.key, reading.bits, reading.nodata, reading.mask]).encode()
    header = {
        "version": VERSION,
        "shard": [index, count],
        "recipe": recipe.spell(pipeline.steps),
        "sources": job.digest(with_stamps=False),
        "settings": hashlib.sha256(
            settings + b"".join(each.tobytes() for each in arrays.values())
        ).hexdigest(),
        "steps": entries,
        "input": jobs.first_input(job).header(),
        "lone_samples": job.probe.lone_samples,
        "classes": classes_of(job),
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


def merge(locations: Sequence[str], output: str, overwrite: bool) -> tuple[Fit, list[str]]:
    """Write the model of all shards, holding one at a time. Gives it and the fit's notices."""
    shards = _in_order(locations)
    with bundle.read_bundle(shards[0].location, KIND, VERSION) as (header, arrays):
        pipeline, first = (
            Pipeline(model_file.unpack_steps(header["steps"], arrays)),
            Input.of(header["input"]),
        )
        pipeline.settle(first.spec, bool(header["lone_samples"]), keeping=True)
        classes = header["classes"] and list(map(str, header["classes"]))
    beside = SideFiles(pipeline, overwrite, model=output)
    beside.check(locations)
    total, samples = None, 0
    for shard in shards:
        with bundle.read_bundle(shard.location, KIND, VERSION) as (header, arrays):
            total, samples = (
                merged(total, _unpack(header["summary"], arrays)),
                samples + int(header["samples"]),
            )
    with bundle.reporting_damage(" or ".join(locations)):
        if total is None:
            raise UsageError("no shard holds a sample; fit them again")
        for at in fitting.pending(pipeline):
            fitting.fit_step(pipeline.steps[at], pipeline.plan(first.spec, 0, at), lambda measure: total)
        moments = fitting.pooled_input(total.parts["beside"], pipeline, first.spec)
        fit = Fit(list(map(model_file.kept, pipeline.steps)), first, samples, classes, moments)
        model_file.from_contents(*model_file.contents(fit))
    beside.write(first.spec, partial(model_file.write, fit))
    return fit, [text for step in pipeline.steps for text in step.notices]


def _in_order(locations: Sequence[str]) -> list[_Shard]:
    shards: dict[int, _Shard] = {}
    for location in locations:
        with bundle.read_bundle(location, KIND, VERSION, with_arrays=False) as (header, _):
            position, count = map(int, header["shard"])
            shard = _Shard(position, count, location, {key: header[key] for key in _SHARED})
            if not 0 <= position < count:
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
