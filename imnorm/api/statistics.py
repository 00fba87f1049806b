"""A dataset's statistics, as `imnorm stats` reports them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

from imnorm.api import recipe
from imnorm.api.jobs import Request
from imnorm.engine import fitting
from imnorm.engine.job import Job
from imnorm.engine.measuring.survey import Survey
from imnorm.engine.pipeline import Pipeline
from imnorm.errors import UsageError, counted
from imnorm.kernels.jit import Array
from imnorm.plots.destination import PlotFile
from imnorm.steps.base import Step
from imnorm.steps.quantiles import by_histogram

_FIGURES = ("mean", "std", "min", "max")


@contextlib.contextmanager
def measuring(
    steps: Sequence[Step], request: Request, ranks: bool, plot: PlotFile | None = None
) -> Iterator[Job]:
    """A job whose steps are fitted, unless it is a dry run. `ranks` says that percentiles will be wanted."""
    request.load(steps)
    pipeline = Pipeline(steps, measured=True)
    with request.open(pipeline) as job:
        if any(step.exports() for step in steps):
            raise UsageError("measuring writes no template; leave --save-template out")
        if job.running.shard and fitting.pending(pipeline):
            raise UsageError(
                "a shard cannot learn from the whole dataset and then measure it; use --scheduler"
            )
        if steps:
            request.report["recipe"] = recipe.spell(steps)
        if plot:
            plot.check(request.protected(job))
        if plot or (ranks and not by_histogram(pipeline.plan(job.probe.spec), "channel")):
            job.set_aside(0)
        if not job.running.dry_run:
            fitting.fit(job, keeping=False, passes_follow=True)
        yield job


def figures(job: Job, survey: Survey, points: Sequence[float]) -> dict[str, Any]:
    """The fields of `imnorm stats --json`. A channel with no value has None."""

    def listed(values: Array, unit: float | None = 1) -> list[float | None] | None:
        if not unit:
            return None
        pairs = zip((values / unit).tolist(), survey.count, strict=True)
        return [value if count and math.isfinite(value) else None for value, count in pairs]

    census, top = survey.census, survey.top
    if len(survey.tops) > 1:
        tops = " and ".join(f"{each:g}" for each in survey.tops)
        job.notice(f"the inputs have tops of {tops}; stored units are scaled to {top:g}")
    if greys := census.greys_among_colour():
        job.notice(f"stats counted {counted(greys, 'grey image')} as three equal channels")
    sizes = sorted(census.counts("shape").items(), key=lambda entry: -entry[1])
    found: dict[str, Any] = {
        "images": survey.images,
        "pixels": sum(math.prod(shape) * count for shape, count in sizes),
        "channels": survey.channels,
        "top": top,
        "count": [int(count) for count in survey.count],
    }
    columns = survey.mean, survey.std, survey.low, survey.high, survey.mean_of_stds
    for name, values in zip((*_FIGURES, "mean_of_image_stds"), columns, strict=True):
        found |= {name: listed(values), f"{name}_unit": listed(values, top)}
    ranked = (
        dict(zip((f"{point:.15g}" for point in points), survey.percentiles(points).T, strict=True))
        if points
        else {}
    )
    return found | {
        "percentiles": {point: listed(values) for point, values in ranked.items()},
        "percentiles_unit": {point: listed(values, top) for point, values in ranked.items()},
        "sizes": {"x".join(map(str, shape[::-1])) or "1": count for shape, count in sizes},
        "depths": {dtype.name: count for dtype, count in census.counts("dtype").items()},
        "channel_counts": {str(channels): count for channels, count in census.counts("channels").items()},
        "grey_images": greys,
        "flat": [{"source": source, "page": page} for source, page in survey.flat],
    }


def table(survey: Survey) -> Iterator[list[Any]]:
    """A heading, then a row for each image, in its own stored units. A grey image fills one channel."""
    heading = [f"{name}_{channel}" for channel in range(survey.channels) for name in _FIGURES]
    yield ["source", "page", "width", "height", "channels", "dtype", *heading]
    for places, spec, moments, ends in survey.each:
        height, width = (1, 1, *spec.shape)[-2:]
        columns = [each.tolist() for each in (moments.mean, moments.variance() ** 0.5, ends.low, ends.high)]
        for row, (place, counts) in enumerate(zip(places, moments.count.tolist(), strict=True)):
            cells = [
                column[row][lane] if count else "" for lane, count in enumerate(counts) for column in columns
            ]
            cells += [""] * (len(heading) - len(cells))
            yield [*place, width, height, spec.channels, spec.source.dtype.name, *cells]
