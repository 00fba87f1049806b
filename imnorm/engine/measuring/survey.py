"""Measure a dataset: pooled statistics, a census, and the figures of each image."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from imnorm.engine.blocks import Block
from imnorm.engine.census import Bundle, Census, Items, Total
from imnorm.engine.job import Job
from imnorm.kernels.jit import Array
from imnorm.steps import maps, measures, quantiles
from imnorm.steps.base import Measure, drive
from imnorm.steps.batch import FLOAT64, Batch, Spec, Target
from imnorm.steps.summaries import Extremes, Histogram, Moments, Summary, merged


class Images(NamedTuple):
    """The figures of consecutive images, each as (images, channels)."""

    places: list[tuple[str, int]]  # The source's location, and the page.
    spec: Spec
    moments: Moments
    extremes: Extremes


def _survey(keeps_images: bool, block: Block) -> Bundle:
    batch, count, place = block.batch, block.samples, block.inputs[0].source.location
    spec = batch.spec
    each, ends, histogram = _measure_bands(block) if block.bands else _measure_each(batch)
    present = each.count > 0
    pooled: dict[str, Summary] = {
        "stds": Total(np.array([np.add.reduce(each.std()), np.add.reduce(present)]))
    }
    if histogram:  # The other figures follow from it in the end.
        pooled["histogram"] = histogram
    else:
        pooled["moments"] = Moments.of_parts(np.ascontiguousarray(each.fields[None]))
        pooled["extremes"] = Extremes(ends.low.min(0, keepdims=True), ends.high.max(0, keepdims=True))
    parts: dict[str, Summary] = {
        "channels": Census.of({"channels": spec.channels}, place, count, "stats", grey_is_colour=True),
        "census": Census.of({"shape": spec.shape, "dtype": spec.source.dtype}, place, count),
        "scales": Bundle({(spec.scale, "histogram" in pooled): Bundle(pooled)}),
    }
    flat = ends.low >= ends.high if spec.shape else ends.low.min(1)[:, None] >= ends.high.max(1)[:, None]
    if np.count_nonzero(flat):
        parts["flat"] = Items(_places(block, np.flatnonzero(flat.all(1) & present.any(1)).tolist()))
    if keeps_images:
        parts["images"] = Items([Images(_places(block, range(count)), spec, each, ends)])
    return Bundle(parts)


def _measure_each(batch: Batch) -> tuple[Moments, Extremes, Histogram | None]:
    """Each image's figures, and the pooled histogram if the values are levels."""
    spec, count = batch.spec, len(batch.values)
    counted = quantiles.by_histogram(spec, "channel")
    bins = spec.channels * (spec.source.levels or 0)
    if counted and spec.size > 64 * bins:  # One pass then gives all three.
        each = measures.level_histogram(batch, count, "channel")
        return *each.figures(spec.source.bottom), each if count == 1 else Histogram(
            each.counts.sum(0, keepdims=True)
        )
    pooled = measures.level_histogram(batch, 1, "channel") if counted else None
    return measures.moments(batch, count, "channel"), measures.extremes(batch, count, "channel"), pooled


def _measure_bands(block: Block) -> tuple[Moments, Extremes, Histogram | None]:
    spec = block.batch.spec
    if quantiles.by_histogram(spec, "channel"):
        histogram = block.fold(lambda band: measures.level_histogram(band.batch, 1, "channel"))
        return *histogram.figures(spec.source.bottom), histogram
    found = block.fold(lambda band: Bundle(dict(enumerate(_measure_each(band.batch)[:2])))).parts
    return found[0], found[1], None


def _places(block: Block, rows: Sequence[int]) -> list[tuple[str, int]]:
    return [(opened.source.location, page) for opened, page in map(block.origin, rows)]


def _remeasure(measure: Measure, top: float | None, block: Block) -> Any:
    return block.fold(lambda part: measure.summarise(in_units_of(top, part.batch), 1))


def in_units_of(top: float | None, batch: Batch) -> Batch:
    if not top or batch.spec.top == top:
        return batch
    return maps.affine(batch, Target(batch.spec, FLOAT64), scale=top, divisor=batch.spec.top or 1)


class Survey:
    """Figures for each channel, in the units of the largest top."""

    def __init__(self, job: Job, keeps_images: bool = False) -> None:
        parts = job.measure("measuring", partial(_survey, keeps_images), takes_bands=True).parts
        self._job, self.images = job, sum(parts["channels"].counts("channels").values())
        self.census = Census(parts["census"].seen | parts["channels"].seen)
        self.flat: list[tuple[str, int]] = parts["flat"].items if "flat" in parts else []
        self.each: list[Images] = parts["images"].items if keeps_images else []
        self._scales = {key: bundle.parts for key, bundle in parts["scales"].parts.items()}
        for (scale, counted), found in self._scales.items():
            if counted:
                found["moments"], found["extremes"] = found["histogram"].figures(scale.bottom)
        self.tops = sorted({scale.top for scale, _ in self._scales if scale})
        self.top = max(self.tops, default=None)
        self.channels: int = max(self.census.counts("channels"))

        moments = self._pooled("moments", Moments.scaled)
        ends = self._pooled("extremes", lambda found, unit: Extremes(found.low * unit, found.high * unit))
        stds = self._pooled("stds", lambda found, unit: Total(found.value * [[unit], [1]])).value
        self.count, self.mean, self.std = moments.count[0], moments.mean[0], moments.std()[0]
        self.low, self.high, self.mean_of_stds = ends.low[0], ends.high[0], stds[0] / np.maximum(stds[1], 1)
        self.histogram: Array | None = None  # (channels, levels), from the level `bottom` on.
        (scale, counted), *others = self._scales
        if counted and not others:
            self.histogram, self.bottom = self._scales[scale, True]["histogram"].counts[0], scale.bottom
            self.mean, self.std = np.array(list(_exact_moments(self.histogram, self.bottom))).T

    def _pooled(self, name: str, rescaled: Callable[[Any, float], Any]) -> Any:
        total = None
        for (scale, _), found in self._scales.items():
            total = merged(total, rescaled(found[name], self.top / scale.top if scale else 1))
        return total

    def percentiles(self, points: Sequence[float]) -> Array:
        """(channels, points). Anything but levels of one depth takes further passes."""
        if self.histogram is not None:
            return quantiles.of_histogram(self.histogram, points) + self.bottom
        job = self._job
        spec = job.recipe.plan(job.first.spec).result._replace(channels=self.channels)
        return drive(quantiles.by_radix_selection(spec, "channel", points), self.remeasure)[0]

    def remeasure(self, measure: Measure) -> Any:
        """Make another pass, with every picture in the units of the largest top."""
        return self._job.measure("ranking", partial(_remeasure, measure, self.top), takes_bands=True)


def _exact_moments(histogram: Array, bottom: float) -> Iterator[tuple[float, float]]:
    """Each channel's mean and std, from sums in Python's unbounded integers."""
    for counts in histogram:
        present = np.flatnonzero(counts)
        weights, levels = counts[present].astype(object), (present + int(bottom)).astype(object)
        count, total, squares = max(weights.sum(), 1), (weights * levels).sum(), (weights * levels**2).sum()
        yield total / count, float(Fraction(count * squares - total * total, count * count)) ** 0.5
