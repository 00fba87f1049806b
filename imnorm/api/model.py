"""A fitted recipe."""

from __future__ import annotations

import os
from typing import Any, Unpack

from numpy.typing import ArrayLike

from imnorm.api import model_file, recipe
from imnorm.api.arrays import ARRAY_KEYWORDS, ArrayOptions, batch_layout, check_keywords, warn
from imnorm.api.model_file import Fit
from imnorm.engine import in_memory
from imnorm.io import sinks, storage
from imnorm.kernels.jit import Array


class Model:
    """A recipe with all that it learned. `fit` and `load` make one.

    It is callable, picklable, and safe in threads and in forked or spawned workers.
    """

    def __init__(self, fit: Fit) -> None:
        self._fit = fit

    @property
    def recipe(self) -> str:
        """The recipe, with every option spelled out."""
        return recipe.spell(self._fit.steps)

    @property
    def classes(self) -> list[str] | None:
        """The class folders that the model was fitted on, in the order of their labels."""
        return list(self._fit.classes) if self._fit.classes else None

    def inspect(self) -> dict[str, Any]:
        """What `imnorm inspect --json` prints."""
        return model_file.describe(self._fit)

    def apply(self, x: ArrayLike, *, inverse: bool = False, **common: Unpack[ArrayOptions]) -> Array:
        """Transform one sample or a batch. With `inverse`, turn results back into the fitted input's type."""
        check_keywords("Model.apply", common, ARRAY_KEYWORDS, ["inverse"])
        fit, unfolded = self._fit, None
        steps, like = fit.backwards() if inverse else (fit.steps, fit.input.spec)
        options: dict[str, Any] = {**common}
        if not inverse:
            options["bits"] = common.get("bits") or fit.input.bits
        elif fit.input.spec.shape and not like.shape:
            unfolded = batch_layout(fit.input.layout)
        # A 2-D array is a grey image to a model of images, and rows to any other.
        hints = [layout for layout in fit.layouts if layout != "nf"] + ["hw"] if like.shape else ["nf"]
        result, notices = in_memory.transform(steps, x, hints, like, unfolded, **options)
        warn(notices, depth=1)
        return result

    __call__ = apply

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write one `.npz`, whole or not at all."""
        location = storage.normal(path)
        sinks.check_files([location], overwrite, [])
        with sinks.whole_file(location, overwrite, durable=True) as file:
            model_file.write(self._fit, file)

    def __repr__(self) -> str:
        return f"<imnorm.Model {self.recipe!r}, fitted on {self._fit.samples:,} samples>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the versioned header and arrays, so that it outlives changes to these classes."""
        return _restore, model_file.contents(self._fit)


def _restore(header: dict[str, Any], arrays: dict[str, Array]) -> Model:
    return Model(model_file.from_contents(header, arrays))


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model file. Nothing in it is ever unpickled."""
    return Model(model_file.read(storage.normal(path)))
