"""Which kind of sink `-o` asks for."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence

from imnorm.engine.job import Job
from imnorm.engine.writing.folder import Folder
from imnorm.engine.writing.naming import Naming
from imnorm.engine.writing.sink import OneFile, Sink
from imnorm.errors import UsageError
from imnorm.io import formats, storage, stores
from imnorm.io.destination import UNWRITTEN_SUFFIXES
from imnorm.io.formats import NPY, PNG, TIFF, Format, suffix_of
from imnorm.settings import Writing
from imnorm.steps.batch import Spec

_TABLE_SUFFIX = ".parquet"


def is_folder(location: str) -> bool:
    if not location:
        raise UsageError("-o is empty; name a folder or a file")
    if location == storage.STANDARD:
        return False
    if stores.has_suffix(location):
        with storage.naming(location, UsageError):
            if stores.is_store(location):
                return False
    if location.endswith("/") or os.path.isdir(location):
        return True
    suffix = suffix_of(location)
    if suffix == _TABLE_SUFFIX:
        return False
    format = formats.BY_SUFFIX.get(suffix)
    if suffix in formats.FOREIGN_SUFFIXES or suffix in UNWRITTEN_SUFFIXES or (format and not format.types):
        raise _unwritten(location)
    return format is None


def _unwritten(location: str, unless: str = "") -> UsageError:
    return UsageError(
        f"results cannot be written as {suffix_of(location)}{unless}; give -o a .npy, an image such as .png, "
        f"or a folder ({location}/ makes one of that name)"
    )


def folders_to_avoid(location: str) -> list[str]:
    return [location] if is_folder(location) else []


def restored_format(fitted_on: str | None, spec: Spec) -> Format | None:
    """The lossless format for images that come back from arrays."""
    if not fitted_on:
        return None
    is_scientific = fitted_on in (TIFF.name, formats.DICOM.name, formats.ZARR.name)
    return PNG if not is_scientific and PNG.holds(spec.source.dtype) else TIFF


def choose_sink(
    job: Job, settings: Writing, restored: Format | None = None, classes: Sequence[str] | None = None
) -> Sink:
    """The sink. From now on, the job reads its inputs with all that their outputs will carry."""
    listing, is_table = job.listing, suffix_of(settings.output) == _TABLE_SUFFIX
    if is_folder(settings.output) or is_table:
        if settings.labels:
            raise UsageError("--labels goes with a stack; give -o a .npy file")
        naming = Naming(job.recipe, job.first.spec, settings, restored)
        job.opener.output_format = naming.format
        if not is_folder(settings.output):
            return _one_table(job, settings, naming)
        if any(source.root.is_shard for source in itertools.chain(job.sources, listing.masks)):
            from imnorm.engine.writing.shards import ShardFolder

            return ShardFolder(job, settings, naming)
        return Folder(job, settings, naming)

    if settings.copy_other or not listing.sources:
        what = "--copy-other" if settings.copy_other else "a set of label masks alone"
        raise UsageError(f"{what} goes to a folder; give -o one")
    settings = settings._replace(output=settings.output.rstrip("/"))  # A shell completes a store's name so.
    if named := formats.of_name(settings.output):
        if settings.format not in (None, named.name):
            raise UsageError(
                f"{settings.output} names the format {named.name}, "
                f"and --format says {settings.format}; drop one"
            )
        settings = settings._replace(format=named.name)
    naming = Naming(job.recipe, job.first.spec, settings, restored)
    chosen = naming.chosen or NPY
    if chosen.is_array and (settings.labels or not listing.one_file):
        from imnorm.engine.writing.stack import Stack

        return Stack(job, settings, classes)
    if len(listing.sources) > 1 or settings.labels or listing.masks:
        raise UsageError(f"one {chosen.name} file takes one input and no labels; give -o a folder or a .npy")
    job.opener.output_format = naming.format
    return OneFile(job, settings)


def _one_table(job: Job, settings: Writing, naming: Naming) -> Sink:
    from imnorm.engine.writing.shards import OneTable

    listing = job.listing
    if len(listing.tables) != 1 or listing.masks or not all(each.root.is_table for each in listing.sources):
        raise _unwritten(settings.output, unless=" unless the source is one Parquet file")
    if job.running.shard or settings.copy_other:
        raise UsageError("--shard and --copy-other go with a folder of Parquet files; give -o one")
    return OneTable(job, settings, naming)
