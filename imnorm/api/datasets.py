"""Functions on a whole dataset: files, folders or an array."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, Unpack

from numpy.typing import ArrayLike

from imnorm.api import jobs, statistics
from imnorm.api.arrays import InputOptions, check_keywords, layouts_for, warn
from imnorm.api.declarations import checked
from imnorm.api.kinds import Bytes, Choice, Number, Numbers, Whole
from imnorm.api.model import Model
from imnorm.api.recipe import parse
from imnorm.api.shared_options import PERCENTILES
from imnorm.engine.in_memory import as_array
from imnorm.engine.measuring.survey import Survey
from imnorm.engine.settings import Progress, Reading, Running
from imnorm.errors import InputError
from imnorm.kernels import pool
from imnorm.steps.base import Step

Sources = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | ArrayLike


class DatasetOptions(InputOptions, total=False):
    key: str | None  # Picks an array in a .npz or .safetensors file.
    sample: int | None  # Use only this many files, or samples of one array.
    seed: int
    memory: int | str | None  # In bytes, or such as "500M".
    on_error: Literal["stop", "skip"]  # An unreadable file raises InputError, or gives a warning.
    scheduler: str | None  # A Dask scheduler's address.


def fit(recipe: str, sources: Sources, **options: Unpack[DatasetOptions]) -> Model:
    """Learn a recipe from a folder, a list of files or an array.

    >>> model = fit("zscore", np.uint8([[[0, 0]], [[200, 200]]]), layout="nhw")
    >>> model.apply(np.uint8([[100, 150]]))
    array([[0. , 0.5]], dtype=float32)
    """
    check_keywords("fit", options, DatasetOptions.__annotations__)
    if not isinstance(recipe, str):
        raise TypeError("fit() takes the recipe first, as in fit('gcn | zca', images)")
    steps, collector = parse(recipe), _Collector(options.get("on_error") == "skip")
    found = jobs.fit(steps, _request(steps, sources, collector, **options))
    assert found
    warn(collector.notices, depth=1)
    return Model(found)


def stats(
    sources: Sources,
    *,
    recipe: str | None = None,
    percentiles: Sequence[float] = PERCENTILES,
    **options: Unpack[DatasetOptions],
) -> dict[str, Any]:
    """A dataset's pooled statistics, after `recipe` if there is one, as in `imnorm stats --json`.

    >>> stats(np.uint8([[[0, 0]], [[200, 200]]]), layout="nhw")["std"]
    [100.0]
    """
    check_keywords("stats", options, DatasetOptions.__annotations__, ["recipe", "percentiles"])
    steps, collector = parse(recipe) if recipe else [], _Collector(options.get("on_error") == "skip")
    points = checked("percentiles", Numbers(Number(0, 100)), percentiles) if len(percentiles) else ()
    with statistics.measuring(steps, _request(steps, sources, collector, **options), bool(points)) as job:
        found = statistics.figures(job, Survey(job), points)
    warn(collector.notices, depth=1)
    return found


def set_jobs(count: int | None = None) -> None:
    """Use this many threads from now on; by default, every CPU that the process may use.

    Give 1 in data-loader workers, which share the CPUs already.
    """
    pool.set_jobs(checked("count", Whole(1, 4096), count))


class _Collector(Progress):
    def __init__(self, skips: bool) -> None:
        self.skips = skips
        self.notices: list[str] = []

    def notice(self, text: str) -> None:
        self.notices.append(text)

    def failed(self, location: str, reason: str) -> None:
        if not self.skips:
            raise InputError(f"{location}: {reason}")
        self.notice(f"skipped {location}: {reason}")


def _request(
    steps: Sequence[Step],
    sources: Any,
    progress: Progress,
    /,
    *,
    layout: str | None = None,
    key: str | None = None,
    bits: int | None = None,
    nodata: float | None = None,
    mask: Any = None,
    sample: int | None = None,
    seed: int = 0,
    memory: int | str | None = None,
    on_error: Any = "stop",
    scheduler: str | None = None,
) -> jobs.Request:
    running = Running(
        checked("on_error", Choice("stop", "skip"), on_error),
        checked("memory", Bytes(), memory),
        sample=checked("sample", Whole(), sample),
        seed=checked("seed", Whole(0, 2**63), seed),
        scheduler=scheduler,
    )
    request = jobs.Request(
        reading=Reading(layout, key, bits, nodata, mask), running=running, progress=progress
    )
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    elif isinstance(sources, Iterator):
        sources = list(sources)
    if (
        isinstance(sources, Iterable)
        and not hasattr(sources, "shape")
        and all(isinstance(path, str | os.PathLike) for path in sources)
    ):
        request.names = list(map(os.fspath, sources))
    else:
        request.array, request.layouts = as_array(sources), layouts_for(steps)
    return request
