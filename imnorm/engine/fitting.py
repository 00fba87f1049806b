"""Fit the steps that learn from the whole dataset, each on the output of the steps before it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from imnorm.engine.blocks import Block, Stream
from imnorm.engine.census import Bundle, Census
from imnorm.engine.groups import Learning
from imnorm.engine.job import Job, Stopped
from imnorm.engine.passes import Measuring
from imnorm.engine.recipe import Recipe
from imnorm.errors import InputError, UsageError, counted
from imnorm.kernels import pool
from imnorm.steps import measures
from imnorm.steps.base import Measure, drive
from imnorm.steps.batch import Spec
from imnorm.steps.summaries import Moments, merged

INPUT = "beside"  # The part of a summary that describes the input. Partial fits store this name.


class Learn(Measuring):
    """One pass for one step. Without a step, only the input is measured."""

    def __init__(self, recipe: Recipe, number: int | None, measure: Measure | None, with_input: bool) -> None:
        self.learning = None if number is None or not measure else Learning(recipe.learners[number], measure)
        self.with_input, self.takes_bands = with_input, True
        self.stops = (recipe.until_resized(),) if number is None else (recipe.until_resized(), number)

    def of_block(self, *results: Block) -> Bundle:
        summary = self.learning.summarise(results[-1]) if self.learning else Bundle({})
        if self.with_input:
            summary.parts[INPUT] = results[0].fold(input_moments)
        return summary

    def of_stream(self, stream: Stream, results: Iterator[Any]) -> Any:
        return self.learning.pool(stream, results) if self.learning else super().of_stream(stream, results)


def input_moments(block: Block) -> Bundle:
    """Channel moments as shares of the top, by number of channels, to tell later whether data has drifted."""
    spec = block.batch.spec
    moments = measures.moments(block.batch, 1, "channel")
    return Bundle({str(spec.channels): moments.scaled(divisor=float(spec.top or 1))})


def pooled_input(by_channels: Bundle | None, recipe: Recipe, first: Spec) -> Moments | None:
    """The moments of the inputs with as many channels as the first. Grey and colour count together."""
    channels = recipe.spec_before(recipe.until_resized(), first).channels
    kinds = ("1", "3") if channels in (1, 3) else (str(channels),)
    found = [by_channels.parts[kind] for kind in kinds if by_channels and kind in by_channels.parts]
    pooled = functools.reduce(merged, found, None)
    return pooled if pooled and np.isfinite(pooled.fields).all() else None


def check_memory(recipe: Recipe, spec: Spec, samples: int, memory: int) -> int:
    """Refuse a fit that cannot stay within `memory`; otherwise give what it needs."""
    most = 0
    for number, step in recipe.learners.items():
        seen = recipe.spec_before(number, spec)
        needed = step.fit_bytes(seen, samples) if step.scope else 0
        if needed > memory:
            raise UsageError(
                f"fitting {step.name} to {samples:,} samples of {seen.size:,} values needs about "
                f"{_amount(needed)}, and --memory is {_amount(memory)}; {step.smaller_fit}, or raise --memory"
            )
        most = max(most, needed)
    return most


def memory_needed(job: Job) -> int:
    return check_memory(job.recipe, job.first.spec, len(job.first.rows) * len(job.all_sources), job.budget)


def _summaries_in_flight(job: Job) -> int | None:
    """A limit, if the budget cannot give each thread a fit's memory. A scatter matrix is shared by all."""
    needed = memory_needed(job)
    if job.recipe.uses_matmul or needed * pool.jobs() <= job.budget:
        return None
    return job.budget // needed


def takes_one_pass(recipe: Recipe, spec: Spec) -> bool:
    """Whether one pass fits all that the recipe learns."""
    return len(recipe.unfitted) <= 1 and all(
        recipe.learners[number].learns_in_one_pass(recipe.spec_before(number, spec))
        for number in recipe.unfitted
    )


class Fitted(NamedTuple):
    samples: int = 0
    input: Bundle | None = None  # See `input_moments`.


def fit(job: Job, *, for_model: bool = False, passes_follow: bool = False) -> Fitted:
    """Give the job its fitted recipe. For a model, the input is measured as well."""
    fitted = Fitted()
    if job.recipe.unfitted and (passes_follow or not takes_one_pass(job.recipe, job.first.spec)):
        job.expect_more_passes(reserved=memory_needed(job))

    def run_pass(label: str, number: int | None, measure: Measure | None) -> Bundle:
        nonlocal fitted
        work = Learn(job.recipe, number, measure, with_input=for_model and not fitted.input)
        work.most_in_flight = _summaries_in_flight(job)
        tally = job.run(label, work)
        if tally.summary is None:
            raise Stopped("no input could be used")
        fitted = Fitted(tally.samples, tally.summary.parts.get(INPUT, fitted.input))
        return tally.summary

    if for_model and not job.recipe.unfitted:
        run_pass("measuring", None, None)
    for number in job.recipe.unfitted:
        label = f"fitting {job.recipe.steps[number].name}"
        job.recipe = fit_step(job.recipe, number, job.first.spec, functools.partial(run_pass, label, number))
        if not for_model:
            job.recipe.learners[number].check_sample_count(fitted.samples)
        job.report.notice(*job.recipe.steps[number].learned.notices)
    return fitted


def fit_step(recipe: Recipe, number: int, first: Spec, run_pass: Callable[[Measure], Bundle]) -> Recipe:
    """The recipe with one more step fitted. `first` is the recipe's input."""
    step, census = recipe.learners[number], Census({})
    notices: list[str] = []

    def summary_of(measure: Measure) -> Any:
        nonlocal census
        parts = run_pass(measure).parts
        census = parts["census"]
        return parts["step"]

    with np.errstate(all="ignore"):
        params = drive(step.learn(recipe.spec_before(number, first)), summary_of, notices)
    if not all(np.isfinite(values).all() for values in params.values()):
        raise InputError(f"the values are too large for {step.name} to sum; put rescale or clip before it")
    params = {name: np.asarray(values) for name, values in params.items()}
    expects = {trait: list(values) for trait, values in census.seen.items()}
    if greys := census.greys_among_colour():
        notices.append(f"{step.name} counted {counted(greys, 'grey image')} as three equal channels")
    return recipe.with_step(number, step.fitted(params, expects, notices))


def _amount(size: int) -> str:
    return f"{size / (1 << 30):,.1f} GiB" if size >= 1 << 30 else f"{size / (1 << 20):,.1f} MiB"
