"""The groups over which a step pools what it learns: stacks, mini-batches and the whole dataset."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from imnorm.engine.blocks import Block, Stream
from imnorm.engine.census import Bundle, Census
from imnorm.engine.plan import entering
from imnorm.engine.recipe import Recipe
from imnorm.steps.base import Measure, Params, Step, drive
from imnorm.steps.learner import Learner
from imnorm.steps.summaries import merged


class Learning(NamedTuple):
    """One pass that a step has asked for."""

    step: Learner
    measure: Measure

    def summarise(self, block: Block) -> Bundle:
        """What the "step" measures, and a "census" of the samples, which must agree."""
        step, first = self.step, block.inputs[0]
        batch = block.batch if block.bands else entering(step, block.batch, None)
        place = first.source.location
        if block.first and not first.layout:
            place += f" page {block.first}"
        census = Census.of(step.traits(batch.spec), place, block.samples, step.name, step.per == "channel")
        groups = block.groups(step, "batch") if self.measure.close else 1
        if block.bands:
            summary = block.fold(lambda band: self.measure.summarise(entering(step, band.batch, None), 1))
        else:
            summary = self.measure.summarise(batch, groups)
        return Bundle({"census": census, "step": summary})

    def pool(self, stream: Stream, summaries: Iterable[Bundle]) -> Bundle:
        """Merge the summaries of a stream's blocks. Each mini-batch is closed before it joins the rest."""
        if not self.measure.close:
            return functools.reduce(merged, summaries)
        total, remaining = None, iter(summaries)
        for numbers in _mini_batches(stream, self.step.batch_size):
            batch = functools.reduce(merged, itertools.islice(remaining, len(numbers)))
            batch.parts["step"] = self.measure.close(batch.parts["step"])
            total = merged(total, batch)
        assert total
        return total


def cut_rows(count: int, most: int, batch_size: int | None) -> list[range]:
    """Runs of at most `most` rows. Each holds whole mini-batches, or lies within one."""
    size = min(batch_size or count, count)
    end_of_whole_batches = count - count % size
    span = max(most // size, 1) * size
    bounds = [*range(0, end_of_whole_batches, span), end_of_whole_batches, count]
    return [
        range(start, min(start + most, end))
        for begin, end in itertools.pairwise(bounds)
        for start in range(begin, end, most)
    ]


def with_groups_learned(stream: Stream, recipe: Recipe, stop: int | None) -> Stream:
    """The stream, with each block told what was learned over the groups that span several blocks."""
    if len(stream.rows) == 1:
        return stream
    known: list[dict[int, Params]] = [{} for _ in stream.rows]
    told = stream._replace(load=lambda number: stream.load(number)._replace(known=known[number]))
    for number, step in enumerate(recipe.steps[:stop]):
        for group in of_blocks(stream, step):
            if len(group) > 1:
                params = _learn(told, group, recipe, number)
                for member in group:
                    known[member][number] = params
    return told


def of_blocks(stream: Stream, step: Step) -> list[Sequence[int]]:
    """The numbers of the blocks in each group."""
    if step.scope == "batch":
        return _mini_batches(stream, step.batch_size)
    if step.scope not in ("volume", "stack") or len(stream.inputs) > 1:
        return []
    opened, numbers = stream.inputs[0], range(len(stream.rows))
    if step.scope == "volume" and len(opened.spec.shape) == 3:  # Each sample is one.
        return []
    if not (size := opened.view.samples_in(step.scope)):
        return [numbers]
    runs = itertools.groupby(numbers, lambda at: opened.rows[stream.rows[at].start] // size)
    return [list(run) for _, run in runs]


def _mini_batches(stream: Stream, size: int | None) -> list[Sequence[int]]:
    numbers = range(len(stream.rows))
    if not size or len(stream.inputs) > 1:
        return [numbers]
    return [list(run) for _, run in itertools.groupby(numbers, lambda at: stream.rows[at].start // size)]


def _learn(stream: Stream, group: Sequence[int], recipe: Recipe, number: int) -> Params:
    step = recipe.learners[number].for_input(stream.inputs[0].spec)

    def run_pass(measure: Measure) -> object:
        learning = Learning(step, measure)
        summaries = stream.map(lambda block: learning.summarise(recipe.run(block, number, [])), group)
        return functools.reduce(merged, summaries).parts["step"]

    return drive(step.learn(recipe.spec_before(number, stream.inputs[0].spec)), run_pass)
