"""Read the templates, references and parameters that step options name."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from imnorm.engine.settings import Progress, Reading, Running
from imnorm.errors import UsageError
from imnorm.io import storage
from imnorm.io.arrays import Tensors
from imnorm.kernels.jit import Array
from imnorm.steps.base import Params, Step
from imnorm.steps.batch import Spec

_MOST_JSON_BYTES = 16 << 20


class FileLoader(contextlib.ExitStack):
    """A `steps.base.Loader` that remembers which files it read, so that no output replaces one."""

    def __init__(self, bits: int | None = None) -> None:
        super().__init__()
        self.files: list[str | None] = []
        self._bits = bits

    def load(self, steps: Iterable[Step]) -> list[str | None]:
        """Let each step read what it needs, and give the files that were read."""
        with self:
            for step in steps:
                step.load(self)
        return self.files

    def learn(self, source: Any, step: Step) -> tuple[Params, Spec]:
        from imnorm.engine import fitting
        from imnorm.engine.job import Job
        from imnorm.engine.pipeline import Pipeline
        from imnorm.io.listing import array_listing, find_sources

        named = isinstance(source, str | os.PathLike)
        listing = find_sources([os.fspath(source)]) if named else array_listing(source)
        shape: tuple[int, ...] = () if named else np.shape(source)
        hints = ["hw", "hwc" if len(shape) != 3 or shape[2] <= 4 or shape[0] > 4 else "chw"]
        with Job(listing, Pipeline([step]), Reading(bits=self._bits), Running(), _Refusing(), hints) as job:
            self.files += job.input_files()
            fitting.fit(job, keeping=False, passes_follow=False)
        assert step.params
        return step.params, job.probe.spec

    def tensors(self, source: Any) -> Mapping[str, Array]:
        if isinstance(source, Mapping):
            return source
        location = storage.normal(source)
        self.files.append(location)
        with storage.naming(location, UsageError):
            return _NamedTensors(location, Tensors(self.enter_context(storage.open_file(location))))

    def json(self, source: Any) -> Any:
        location = storage.normal(source)
        self.files.append(location)
        with storage.naming(location, UsageError), storage.open_file(location) as file:
            try:
                return json.loads(file.read(_MOST_JSON_BYTES))
            except (ValueError, RecursionError) as error:
                raise UsageError(f"it is not valid JSON ({error}); correct it or fetch it again") from error


class _Refusing(Progress):
    def failed(self, location: str, reason: str) -> None:
        raise UsageError(f"{location}: {reason}")


class _NamedTensors(Mapping[str, Array]):
    def __init__(self, location: str, tensors: Tensors) -> None:
        self._location, self._tensors = location, tensors

    def __getitem__(self, key: str) -> Array:
        with storage.naming(self._location, UsageError):
            return self._tensors[key]

    def __contains__(self, key: object) -> bool:
        return key in self._tensors

    def __iter__(self) -> Any:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)
