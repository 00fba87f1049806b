"""Jobs on files, as the commands run them."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from imnorm.api import model_file, recipe
from imnorm.api.model_file import Fit, Input
from imnorm.engine import fitting
from imnorm.engine.given import FileLoader
from imnorm.engine.job import Job, Stopped
from imnorm.engine.pipeline import Pipeline
from imnorm.engine.settings import Progress, Reading, Running, Writing
from imnorm.engine.writing import routing
from imnorm.engine.writing.outputs import Output
from imnorm.engine.writing.side_files import SideFiles
from imnorm.engine.writing.stack import classes_of
from imnorm.engine.writing.writers import Writer
from imnorm.errors import UsageError
from imnorm.io import storage
from imnorm.io.listing import Listing, array_listing, find_sources, read_file_list
from imnorm.steps.base import Step
from imnorm.steps.batch import Spec


@dataclass
class Request:
    """What to read and how to run. `report` fills as the job goes, so it is there after a failure too."""

    names: Sequence[str] = ()
    files_from: str | None = None
    nul_separated: bool = False
    array: Any = None  # Instead of files.
    reading: Reading = field(default_factory=Reading)
    running: Running = field(default_factory=Running)
    progress: Progress = field(default_factory=Progress)
    layouts: Sequence[str] = ()  # To assume where no step has its own.
    report: dict[str, Any] = field(default_factory=dict)
    _read_files: list[str | None] = field(default_factory=list)

    def listing(self, excluded: Sequence[str] = ()) -> Listing:
        if self.array is not None:
            return array_listing(self.array)
        if not self.names and not self.files_from:
            raise UsageError(
                "no input was named; give files or folders, --files-from, or - for standard input"
            )
        if [*self.names, self.files_from].count(storage.STANDARD) > 1:
            raise UsageError("standard input can be read only once; name it once")
        self.progress.stage("listing", None)
        listed = read_file_list(self.files_from, self.nul_separated) if self.files_from else ()
        self._read_files.append(self.files_from)
        return find_sources(list(map(self.placed, self.names)), listed, excluded, self.progress.reached)

    def placed(self, location: Any) -> Any:
        """A location as a cluster's workers can find it, whatever their working folder."""
        return (
            storage.anchored(location)
            if self.running.scheduler and isinstance(location, str | os.PathLike)
            else location
        )

    def load(self, steps: Sequence[Step]) -> None:
        """Read the files that the steps' options name."""
        self._read_files += FileLoader(self.reading.bits).load(steps)

    def model(self, location: str) -> Fit:
        self._read_files.append(location)
        return model_file.read(location)

    def open(
        self,
        pipeline: Pipeline,
        listing: Listing | None = None,
        model: tuple[Sequence[str], Spec] | None = None,
        keeping: bool = False,
        keeps_extras: bool = False,
    ) -> Job:
        """`model` is the layouts and the spec that fitted steps expect."""
        listing = listing or self.listing()
        hints, like = model or ([layout for step in pipeline.steps for layout in step.layouts], None)
        self.report |= {"inputs": len(listing.sources), "skipped": listing.skipped}
        settings = (
            self.reading.checked()._replace(mask=self.placed(self.reading.mask)),
            self.running,
            self.progress,
        )
        job = Job(listing, pipeline, *settings, [*hints, *self.layouts], like, keeps_extras)
        pipeline.settle(job.probe.spec, job.probe.lone_samples, keeping or bool(model))
        self.report |= {"inputs": len(job.sources), "layout": job.probe.layout}
        self.report["modes"] = [text for step in pipeline.steps if (text := step.describe())]
        for text in pipeline.notices(job.probe.spec):
            job.notice(text)
        job.connect()
        return job

    def protected(self, job: Job) -> Iterator[str | None]:
        """Every file that the job reads."""
        yield from self._read_files
        yield from job.input_files()


def run(steps: list[Step], request: Request, writing: Writing, save_model: str | None = None) -> None:
    """Fit whatever the steps learn from the sources, and transform those."""
    request.load(steps)
    pipeline, writing = Pipeline(steps), writing._replace(output=request.placed(writing.output))
    beside = SideFiles(pipeline, writing.overwrite, writing.resume, save_model)
    listing = request.listing(routing.folders_to_avoid(writing.output))
    output = routing.choose_output(listing, Writer(pipeline, writing))
    with request.open(pipeline, listing, None, bool(save_model), output.keeps_extras) as job:
        request.report["recipe"] = recipe.spell(steps)
        if job.running.shard and (save_model or fitting.pending(pipeline)):
            raise UsageError(
                "a shard cannot learn from the whole dataset and transform it in one run; use --scheduler, "
                "or fit --shard, merge and apply --shard"
            )
        fitting.plan_fit(job)
        if not _may_start(
            request, job, output, beside, _identity(job, request.report["recipe"], steps, writing)
        ):
            return
        fitted = fitting.fit(job, keeping=bool(save_model), passes_follow=True)
        request.report["fits"] = fit_figures(steps)
        _transform(request, job, output)
        if beside.locations():
            _refuse_incomplete(job, " and ".join(beside.locations()))
            beside.write(
                job.probe.spec, partial(model_file.write, as_fit(job, fitted)) if save_model else None
            )
            request.report["model"] = save_model


def apply(location: str, request: Request, writing: Writing, inverse: bool = False) -> None:
    fit = request.model(location)
    steps, like = fit.backwards() if inverse else (fit.steps, fit.input.spec)
    if not inverse and not request.reading.bits:
        request.reading = request.reading._replace(bits=fit.input.bits)
    if inverse and fit.input.spec.planar and not like.shape:
        writing = writing._replace(out_layout=writing.out_layout or "nchw")
    pipeline, writing = Pipeline(steps), writing._replace(output=request.placed(writing.output))
    listing = request.listing(routing.folders_to_avoid(writing.output))
    restored = routing.restored_format(fit.input.format, fit.input.spec) if inverse else None
    output = routing.choose_output(listing, Writer(pipeline, writing), restored, fit.classes)
    request.report["recipe"] = recipe.spell(fit.steps)
    with request.open(pipeline, listing, (fit.layouts, like), keeps_extras=output.keeps_extras) as job:
        identity = _identity(job, f"{'inverse of ' * inverse}{request.report['recipe']}", fit.steps, writing)
        if _may_start(request, job, output, SideFiles(pipeline, writing.overwrite, writing.resume), identity):
            _transform(request, job, output)


def fit(
    steps: list[Step], request: Request, output: str | None = None, overwrite: bool = False
) -> Fit | None:
    """Gives None after a dry run or a shard, since neither has a whole model."""
    request.load(steps)
    pipeline = Pipeline(steps)
    beside = SideFiles(pipeline, overwrite, model=output)
    with request.open(pipeline, keeping=True) as job:
        request.report["recipe"] = recipe.spell(steps)
        fitting.plan_fit(job)
        beside.check(request.protected(job))
        if job.running.shard:
            from imnorm.api import partial_fits

            partial_fits.check(job)
        if job.running.dry_run:
            return None
        if job.running.shard:
            assert output
            request.report |= {"images": partial_fits.write(job, output, overwrite), "model": output}
            return None
        fitted = fitting.fit(job, keeping=True, passes_follow=False)
        _refuse_incomplete(job, output or "the model")
        result = as_fit(job, fitted)
        beside.write(job.probe.spec, partial(model_file.write, result))
        request.report |= {"images": fitted.samples, "fits": fit_figures(steps), "model": output}
        return result


def first_input(job: Job) -> Input:
    return Input(job.probe.spec, job.probe.layout, job.probe.format, job.reader.settings.bits)


def as_fit(job: Job, fitted: fitting.Fitted) -> Fit:
    steps = list(map(model_file.kept, job.pipeline.steps))
    moments = fitting.pooled_input(fitted.input, job.pipeline, job.probe.spec)
    return Fit(steps, first_input(job), fitted.samples, classes_of(job), moments)


def _refuse_incomplete(job: Job, what: str) -> None:
    if job.incomplete:
        raise Stopped(f"{what} was not written, since inputs failed; fix them, or add --on-error skip")


def fit_figures(steps: Sequence[Step]) -> list[dict[str, Any]]:
    return [{"step": step.name, **figures} for step in steps if (figures := step.report())]


def _may_start(
    request: Request, job: Job, output: Output, beside: SideFiles, identity: dict[str, Any]
) -> bool:
    beside.check(request.protected(job), output.files())
    output.check(job, lambda: request.protected(job), identity)
    request.report["output"] = output.settings.output
    if job.running.dry_run:
        request.report["planned"] = output.planned(job)  # Lazy, since there may be millions.
    return not job.running.dry_run


def _transform(request: Request, job: Job, output: Output) -> None:
    request.report["written"] = 0
    try:
        tally = job.run("writing", output, output.begin(job), last=True)
        written = output.end(job, tally)
    finally:
        output.clean_up()
    request.report |= {"images": tally.samples, "written": written, "resumed": output.finished_before}


def _identity(job: Job, spelled: str, steps: Sequence[Step], writing: Writing) -> dict[str, Any]:
    """All that decides the outputs' bytes, but for each one's own source."""
    digest = hashlib.sha256()
    for name, values in sorted(model_file.pack_steps(steps)[1].items()):
        digest.update(name.encode() + values.tobytes())
    reading, masks = job.reader.settings, job.reader.masks
    options = [reading.layout, reading.key, reading.bits, reading.nodata, masks and masks.stamps()]
    options += [writing.format, writing.dtype, writing.out_layout, writing.quality, writing.compression]
    learns = any(step.scope == "dataset" or step.batch_size for step in job.pipeline.steps)
    return {
        "recipe": spelled,
        "parameters": digest.hexdigest(),
        "fitted_on": job.digest() if learns else None,
        "options": hashlib.sha256(ascii([*options, writing.strip]).encode()).hexdigest(),
    }
