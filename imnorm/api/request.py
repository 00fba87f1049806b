"""What a command asks for: which sources, how to read them, and how to run."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from imnorm.api import model_file
from imnorm.api.model_file import Fit
from imnorm.api.recipe import spell
from imnorm.engine.file_groups import ByGroup
from imnorm.engine.given import FileLoader
from imnorm.engine.job import Job
from imnorm.engine.reading.drafts import least_shape
from imnorm.engine.reading.hints import label_masks
from imnorm.engine.reading.inputs import Input, Opener
from imnorm.engine.reading.volumes import slice_by_slice
from imnorm.engine.recipe import Recipe
from imnorm.errors import UsageError
from imnorm.io import storage
from imnorm.io.found import Listing
from imnorm.io.listing import array_listing, find_sources
from imnorm.report import Report
from imnorm.settings import Reading, Running
from imnorm.steps.base import Situation, Step


@dataclass(eq=False, repr=False)
class Request:
    names: Sequence[str] = ()
    files_from: str | None = None
    nul_separated: bool = False
    array: Any = None  # Instead of files.
    reading: Reading = field(default_factory=Reading)
    running: Running = field(default_factory=Running)
    report: Report = field(default_factory=Report)
    layouts: Sequence[str] = ()  # To assume where no step has its own.
    job_type: Callable[..., Job] = Job
    _files_read: list[str | None] = field(default_factory=list)

    def listing(self, excluded: Sequence[str] = (), with_others: bool = False) -> Listing:
        if self.array is not None:
            return array_listing(self.array)
        if not self.names and not self.files_from:
            raise UsageError(
                "no input was named; give files or folders, --files-from, or - for standard input"
            )
        if [*self.names, self.files_from].count(storage.STANDARD) > 1:
            raise UsageError("standard input can be read only once; name it once")
        self.report.progress.stage("listing", None)
        listed, reading = None, self.reading
        if self.files_from:
            from imnorm.io.file_lists import read_file_list

            listed = read_file_list(self.files_from, self.nul_separated, reading.column, reading.label_column)
        self._files_read.append(self.files_from)
        names = [self.placed(name) for name in self.names]
        return find_sources(names, listed, excluded, self.report.progress.reached, reading, with_others)

    def placed(self, location: Any) -> Any:
        """A location as a cluster's workers can find it, whatever their working folder."""
        if self.running.scheduler and isinstance(location, str | os.PathLike):
            return storage.anchored(location)
        return location

    def model(self, model: str | Fit, for_its_input: bool = True) -> Fit:
        """Read a model. Data like its input is then read as that was."""
        if isinstance(model, Fit):
            fit = model
        else:
            self._files_read.append(model)
            fit = model_file.read(model)
        if for_its_input:
            reading = self.reading.with_meaning(fit.meaning)
            self.reading = reading._replace(
                bits=reading.bits or fit.first.bits, channels=reading.channels or fit.first.channels
            )
        return fit

    def open(self, steps: Sequence[Step], listing: Listing | None = None, for_model: bool = False) -> Job:
        """A job for steps as the user spelled them."""
        loaded: list[Recipe] = []

        def recipe_for(first: Input) -> Recipe:
            if not loaded:
                with FileLoader(self.reading, first.spec) as loader:
                    loaded.append(Recipe(steps).loaded(loader))
                self._files_read += loader.files
            is_spread = bool(self.running.shard or self.running.scheduler)
            situation = Situation(first.spec, for_model, first.is_one_sample, is_spread)
            return loaded[0].settled(situation._replace(is_volume=first.format.is_volume))

        hints = [layout for step in steps for layout in step.layouts]
        job = self._open(listing, self._opener(hints, steps), recipe_for)
        if steps:
            self.report.recipe = spell(job.recipe.steps)
        return job

    def open_model(
        self, fit: Fit, recipe: Recipe, listing: Listing | None = None, inverse: bool = False
    ) -> Job:
        """A job on data like a model's input or, with `inverse`, like its results."""
        opener = self._opener(fit.layouts, recipe.steps)
        opener.like = fit.result if inverse else fit.first.spec
        opener.named_axes = fit.first.named_axes
        # What was fitted on pages or on colours would pool a hyperstack's channels.
        opener.gathers = fit.first.spec.separate
        opener.refuses_grey = opener.like.separate and any(
            step.per == "channel" and "channels" in step.learned.expects for step in recipe.steps
        )
        if not isinstance(recipe, ByGroup):
            return self._open(listing, opener, lambda first: recipe)
        if self.array is not None:
            fit.refuse_groups("an array")
        listing = listing or self.listing()
        recipe.refuse_unknown(listing.sources)
        return self._open(listing, opener, lambda first: recipe.led_by(first.source))

    def protected(self, job: Job) -> Iterator[str | None]:
        """Every file that the job reads."""
        yield from self._files_read
        yield from job.input_files()

    def _opener(self, hints: Sequence[str], steps: Sequence[Step]) -> Opener:
        reading = self.reading._replace(mask=self.placed(self.reading.mask))
        gathers = all(step.keeps_channels_apart for step in steps)
        return Opener(reading, [*hints, *self.layouts], draft=least_shape(steps), gathers=gathers)

    def _open(self, listing: Listing | None, opener: Opener, recipe_for: Any) -> Job:
        listing, report = listing or self.listing(), self.report
        report.inputs, report.skipped = len(listing.sources), listing.skipped
        job = self.job_type(listing, opener, recipe_for, self.running, report)
        # What is learned from a dataset of other files would pool the channels of a hyperstack among them.
        opener.gathers &= job.first.spec.separate or not job.recipe.unfitted
        report.inputs, report.layout = len(job.sources), job.first.layout
        report.modes = [text for step in job.recipe.steps if (text := step.describe())]
        report.notice(*job.recipe.notices(job.first.spec))
        if listing.has_volumes:
            report.notice(*slice_by_slice(job.recipe))
        report.notice(*label_masks(listing, job.recipe, opener.reading))
        job.connect()
        return job
