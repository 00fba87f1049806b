"""Fetch a few chosen samples, as each step leaves them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from imnorm.engine.census import Items
from imnorm.engine.job import Job, Stopped
from imnorm.engine.passes import Work
from imnorm.engine.pipeline import Pipeline
from imnorm.engine.reading.reader import Chunk
from imnorm.engine.reading.units import Part, Unit
from imnorm.io.sources import Source
from imnorm.steps.batch import Batch

_ROUNDS = 4  # Of replacing unreadable picks.

# Makes something small of a batch of one sample. It must be picklable.
Reduce = Callable[[Batch], Any]


class Picked(NamedTuple):
    position: int
    source: Source
    page: int | None  # None where the file is one sample.
    stages: list[Any]


@dataclass
class _Picking(Work):
    pipeline: Pipeline
    pages: Mapping[int, int | Sequence[int]]  # By position: how many pages, or which.
    stops: Sequence[int]  # How many steps each stage has been through.
    reduce: Reduce

    def __call__(self, units: Sequence[Unit], notices: dict[str, None]) -> Items:
        self.pipeline.learn_groups(units, None)
        return Items([each for unit in units for part in unit.parts for each in self._of_part(unit, part)])

    def _of_part(self, unit: Unit, part: Part) -> list[Picked]:
        picked, each_file = {}, part.rows // len(unit.sources)
        for file, position in enumerate(unit.positions):
            pages = self.pages.get(position, ())
            if isinstance(pages, int):
                rows = [at - part.first for at in spread(unit.samples // len(unit.sources), pages)]
            else:
                rows = np.flatnonzero(np.isin(unit.pages_of(part)[:each_file], pages)).tolist()
            for row in (file + row for row in rows if 0 <= row < each_file):
                source, page = unit.place_of(part, row)
                picked[row] = Picked(position, source, None if unit.lone_samples else page, [])
        if picked:
            loaded = part.load().batch
            for stop in self.stops:
                values, spec, mask, _ = self.pipeline.apply(loaded, part, stop)
                for row, each in picked.items():
                    one = slice(row, row + 1)
                    each.stages.append(
                        self.reduce(Batch(values[one], spec, None if mask is None else mask[one]))
                    )
        return list(picked.values())


def spread(total: int, count: int) -> list[int]:
    """At most `count` of `total` places, evenly apart, so that sorted class folders each get a turn."""
    count = min(count, total)
    return (np.arange(count) * total // max(count, 1)).tolist()


def _fetch(job: Job, work: _Picking) -> list[Picked]:
    if job.pipeline.batch_size:  # A sample's result depends on the rest of its mini-batch.
        chunks = [
            chunk for chunk in job.chunks() if any(position in chunk.positions for position in work.pages)
        ]
    else:
        chunks = [Chunk([position], [job.sources[position]]) for position in sorted(work.pages)]
    found = job.run("picking", work, chunks, last=True).summary
    return found.items if found else []


def results_of(job: Job, places: Sequence[tuple[int, int]], reduce: Reduce) -> dict[tuple[int, int], Picked]:
    """What the whole recipe makes of these positions and pages."""
    pages: dict[int, list[int]] = {}
    for position, page in sorted(set(places)):
        pages.setdefault(position, []).append(page)
    picked = _fetch(job, _Picking(job.pipeline, pages, [len(job.pipeline.steps)], reduce))
    return {(each.position, each.page or 0): each for each in picked}


def journeys(job: Job, count: int, reduce: Reduce) -> list[Picked]:
    """Samples from all over the sources, as read and after each step. It must be the job's last pass."""
    pipeline = Pipeline(job.pipeline.steps)
    pipeline.front = 0  # Otherwise the reader would resize before the input could be seen.
    job.reader = dataclasses.replace(job.reader, pipeline=pipeline, cache=None, lone=None)
    first = job.sources.index(job.probe.source)
    untried = [position for position in range(first, len(job.sources)) if position not in job.failures]
    found: list[Picked] = []
    for _ in range(_ROUNDS):
        wanted = count - len(found)
        if not (positions := [untried.pop(at) for at in reversed(spread(len(untried), wanted))]):
            break
        work = _Picking(
            pipeline,
            dict.fromkeys(positions, -(-wanted // len(positions))),
            range(len(pipeline.steps) + 1),
            reduce,
        )
        more = _fetch(job, work)
        found += [more[at] for at in spread(len(more), wanted)]
    if not found:
        raise Stopped("no input could be shown")
    return sorted(found, key=lambda each: (each.position, each.page or 0))
