"""Gradients and folding, from files to a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from imnorm.api import training
from imnorm.api.declarations import build
from imnorm.api.model import load
from imnorm.engine import layouts
from imnorm.engine.given import FileLoader
from imnorm.errors import UsageError, listed
from imnorm.io import sinks, storage
from imnorm.io.arrays import Tensors, npy_header
from imnorm.io.listing import find_sources
from imnorm.io.sources import suffix_of
from imnorm.kernels.jit import Array
from imnorm.steps.checkpoint import find_key


def backward(
    name: str,
    options: Mapping[str, Any],
    files: Sequence[str],
    keys: Sequence[str | None],
    layout: str | None,
    output: str,
    overwrite: bool,
) -> dict[str, Any]:
    """Write the gradients of the step `name` for the input and output gradient in `files`; gives a report."""
    step = build(name, options)
    _check_output(output, ".npz" if name == "bn" else ".npy", overwrite, [*files, *FileLoader().load([step])])
    x, grad = map(_read_array, files, keys)
    with storage.naming(files[0], UsageError):
        layout = layouts.choose(x.shape, layout, step.layouts)
    with storage.naming(files[0]):
        found = getattr(training, f"{name}_backward")(x, grad, layout=layout, **options)
    with sinks.whole_file(output, overwrite) as file:
        if name == "bn":
            np.savez(file, **found._asdict())
        else:
            file.writelines([npy_header(found.shape, found.dtype), found.data])
    return {"output": output, "written": 1, "images": 1, "layout": layout, "modes": [step.describe()]}


def fold(
    checkpoint: str,
    layer: str | None,
    axis: int | None,
    options: Mapping[str, Any],
    output: str,
    overwrite: bool,
) -> dict[str, Any]:
    """Write the folded weight and bias of `layer`, under the names that it had."""
    params = options["params"] or checkpoint
    _check_output(output, ".npz", overwrite, [checkpoint, params])
    with FileLoader() as loader:
        tensors = loader.tensors(checkpoint)
        weight = "" if "" in tensors else find_key(tensors, layer or "", ("weight", "kernel"))
        if weight is None:
            raise UsageError(
                f"{checkpoint} has no weight or kernel there; pick a --layer. The keys are: {listed(tensors)}"
            )
        if params == checkpoint and (layer or "") == (options["prefix"] or ""):
            raise UsageError("name the bn layer with --prefix, or its file with --params")
        bias, name = (
            find_key(tensors, layer or "", ("bias",)),
            "kernel" if "kernel" in weight[-8:] else "weight",
        )
        statistics = load(params) if "header" in loader.tensors(params) else params
        axis = -1 if axis is None and name == "kernel" else axis
        folded = training.bn_fold(
            tensors[weight], tensors[bias] if bias else None, **{**options, "params": statistics}, axis=axis
        )
    with sinks.whole_file(output, overwrite) as file:
        np.savez(file, **dict(zip((name, "bias"), folded, strict=True)))  # type: ignore[arg-type]
    return {"output": output, "written": 1, "images": 1, "modes": [f"{name} {folded[0].shape} and bias"]}


def _check_output(location: str, suffix: str, overwrite: bool, inputs: Sequence[str | None]) -> None:
    if location != storage.STANDARD and suffix_of(location) != suffix:
        raise UsageError(f"the result is a {suffix} file; end -o in {suffix}")
    sinks.check_files([location], overwrite, inputs)
    sinks.sweep(location)


def _read_array(location: str, key: str | None) -> Array:
    listing = find_sources([location])
    if not listing.one_file:
        raise UsageError(f"{location} is not one array file; name a .npy, .npz or .safetensors")
    (source,) = listing.sources
    with storage.naming(source.location), source.root.open(source) as file:
        return Tensors(file).open(key).whole()
