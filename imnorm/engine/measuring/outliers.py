"""One more pass over a surveyed dataset, for its plot: histograms, each image's tone, and the odd ones."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from imnorm.engine.census import Bundle
from imnorm.engine.job import Job, Stopped
from imnorm.engine.measuring.leaders import Leaders
from imnorm.engine.measuring.survey import OnResults, Survey, in_units_of
from imnorm.engine.reading.units import Part, Unit
from imnorm.errors import InputError
from imnorm.kernels.jit import Array
from imnorm.steps import measures
from imnorm.steps.batch import Batch, Per
from imnorm.steps.summaries import Summary

_NAMED = 4
_MOST_POINTS = 5000
_MOST_CHANNELS_APART = 8
_MOST_PLOTTED = 1e150  # Squares of larger values overflow.
_LEVEL_BINS, _FLOAT_BINS = 256, 64


class Outlier(NamedTuple):
    place: tuple[int, int]  # The position and the page.
    brightness: float
    contrast: float
    clipped: float  # The share of its values at black or white.


class Tones(NamedTuple):
    edges: Array
    counts: Array  # (channels, bins); one row if the channels are many.
    points: Array  # (images, 2): brightness and contrast, of a fair sample if there are many.
    outliers: dict[str, list[Outlier]]  # "flat", "clipped", "dark" and "bright", the oddest first.


@dataclass
class _Drawn(Summary):
    """The rows with the lowest lots, which are the first column. Any order of merging draws the same."""

    rows: Array

    def merge(self, later: Self) -> Self:
        rows = np.concatenate([self.rows, later.rows])
        return type(self)(rows) if len(rows) < 2 * _MOST_POINTS else type(self)(rows).drawn()

    def drawn(self) -> Self:
        return type(self)(self.rows[np.argsort(self.rows[:, 0], kind="stable")[:_MOST_POINTS]])


@dataclass
class _Toning(OnResults):
    top: float | None
    edges: Array
    per: Per

    def summarise(self, unit: Unit, part: Part, batch: Batch) -> Bundle:
        count, clipped = part.rows, _clipped(batch)
        batch = in_units_of(self.top, batch)
        whole = measures.moments(batch, count, "all")
        apart = measures.moments(batch, count, "channel") if batch.spec.shape else whole
        present = np.where(whole.count[:, 0] > 0, 1, np.nan)
        brightness = whole.mean[:, 0] * present
        contrast = np.sqrt(apart.squares.sum(1) / np.maximum(apart.count.sum(1), 1)) * present
        positions = np.broadcast_to(np.asarray(unit.positions), count)
        pages = unit.pages_of(part)

        def outlier(row: int) -> Outlier:
            place = int(positions[row]), int(pages[row])
            return Outlier(place, float(brightness[row]), float(contrast[row]), float(clipped[row]))

        width = self.edges[1] - self.edges[0]
        bins = np.array([[[self.edges[0] + width / 2], [1 / width]]])
        lots = _lots(positions, pages)
        scores = {"flat": -contrast, "clipped": np.where(clipped > 0, clipped, np.nan)}
        scores |= {"dark": -brightness, "bright": brightness}
        return Bundle(
            {
                "histogram": measures.bin_histogram(batch, 1, self.per, bins, len(self.edges) - 1),
                "points": _Drawn(np.stack([lots, brightness, contrast], 1)[np.isfinite(contrast)]),
                "outliers": Bundle(
                    {name: Leaders.of(_NAMED, each, outlier) for name, each in scores.items()}
                ),
            }
        )


def _lots(positions: Array, pages: Array) -> Array:
    """A hash of each image's place, since a generator's draws would depend on the order of the threads."""
    return np.modf(np.abs(np.sin(positions * 12.9898 + pages * 78.233)) * 43758.5453)[0]


def _clipped(batch: Batch) -> Array:
    """Floats that stray outside 0 to the top are not a picture, so they have no black or white."""
    seen, top = batch.seen.reshape(len(batch.values), -1), batch.spec.top
    if not top:
        return np.zeros(len(seen))
    ends = measures.extremes(batch, len(seen), "all")
    at_an_end = np.count_nonzero((seen == 0) | (seen == top), axis=1)
    shares = at_an_end / np.maximum(np.count_nonzero(np.isfinite(seen), axis=1), 1)
    return np.where((ends.low[:, 0] >= 0) & (ends.high[:, 0] <= top), shares, 0)


def tones(job: Job, survey: Survey) -> Tones:
    present = survey.count > 0
    low, high = (survey.low[present].min(), survey.high[present].max()) if present.any() else (0, 0)
    if max(-low, high) > _MOST_PLOTTED:
        raise InputError(
            f"values reach {max(-low, high):.3g}, too large to plot; "
            "mark them with --nodata, or clip them in --recipe"
        )
    if survey.top and low >= 0 and survey.top / 4 <= high <= survey.top:
        low, high = 0, survey.top
    edges = _edges(float(low), float(high), survey.histogram is not None, (low, high) == (0, survey.top))
    per: Per = "channel" if survey.channels <= _MOST_CHANNELS_APART else "all"
    found = job.run("plotting", _Toning(job.pipeline, survey.top, edges, per)).summary
    if found is None:
        raise Stopped("no input could be plotted")
    outliers = {name: leaders.items for name, leaders in found.parts["outliers"].parts.items()}
    return Tones(
        edges, found.parts["histogram"].counts[0], found.parts["points"].drawn().rows[:, 1:], outliers
    )


def _edges(low: float, high: float, levels: bool, whole_range: bool) -> Array:
    """Each bin holds as many levels as the next; otherwise the histogram would grow teeth."""
    if levels:
        width = math.ceil((high - low + 1) / _LEVEL_BINS)
        return low - 0.5 + width * np.arange(math.ceil((high - low + 1) / width) + 1.0)
    if whole_range:  # Most such floats were 8-bit levels once.
        return (np.arange(_LEVEL_BINS + 1) - 0.5) * high / (_LEVEL_BINS - 1)
    margin = max(abs(low) * 1e-9, 1e-300) if high > low else max(abs(low) * 1e-3, 0.5)
    return np.linspace(low - margin, high + margin, _FLOAT_BINS + 1)
