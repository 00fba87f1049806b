"""Gradients and folding, from files to a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from imnorm.api import training
from imnorm.api.declarations import build
from imnorm.api.model import load
from imnorm.engine.given import FileLoader
from imnorm.engine.reading import layouts
from imnorm.engine.settings import Progress
from imnorm.errors import InputError, UsageError, listed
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
    progress: Progress,
) -> dict[str, Any]:
    """Write the gradients of the step `name` for the input and output gradient in `files`; gives a report."""
    step: Any = build(name, options)
    _check_output(output, ".npz" if name == "bn" else ".npy", overwrite, [*files, *FileLoader().load([step])])
    if files.count(storage.STANDARD) > 1:
        raise UsageError("standard input can be read only once; name a file for the input or for --grad")
    x, grad = map(_read_array, files, keys, ("--key", "--grad-key"))
    for text in step.notices:
        progress.notice(text)
    with storage.naming(files[0], UsageError):
        layout = layouts.choose(x.shape, layout, step.layouts)
    with storage.naming(files[0]):
        found = training.gradients(step, x, grad, layout)
    with sinks.whole_file(output, overwrite) as file:
        if name == "bn":
            np.savez(file, dx=found[0], dgamma=found[1], dbeta=found[2])
        else:
            file.writelines([npy_header(found[0].shape, found[0].dtype), found[0].data])
    return {"output": output, "written": 1, "images": 1, "layout": layout, "modes": [step.describe()]}


def fold(
    checkpoint: str,
    layer: str | None,
    axis: int | None,
    options: Mapping[str, Any],
    output: str,
    overwrite: bool,
    progress: Progress,
) -> dict[str, Any]:
    """Write the folded `weight`, or `kernel` if that was its name, and `bias` of `layer`."""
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
        bias = find_key(tensors, layer or "", ("bias",))
        name = "kernel" if weight.removesuffix(":0").endswith("kernel") else "weight"
        statistics = load(params) if "header" in loader.tensors(params) else params
        axis = -1 if axis is None and name == "kernel" else axis
        step = training.foldable({**options, "params": statistics})
        for text in step.notices:
            progress.notice(text)
        folded = training.folded(step, tensors[weight], tensors[bias] if bias else None, axis)
    with sinks.whole_file(output, overwrite) as file:
        np.savez(file, **dict(zip((name, "bias"), folded, strict=True)))  # type: ignore[arg-type]
    modes = [f"{name} {folded[0].shape} and bias", f"eps {step.options.eps:g}"]
    return {"output": output, "written": 1, "images": 1, "modes": modes}


def _check_output(location: str, suffix: str, overwrite: bool, inputs: Sequence[str | None]) -> None:
    if location != storage.STANDARD and suffix_of(location) != suffix:
        raise UsageError(f"the result is a {suffix} file; end -o in {suffix}")
    sinks.check_files([location], overwrite, inputs)
    sinks.sweep(location)


def _read_array(location: str, key: str | None, flag: str) -> Array:
    listing = find_sources([location])
    if not listing.one_file:
        raise UsageError(f"{location} is not one array file; name a .npy, .npz or .safetensors")
    (source,) = listing.sources
    with storage.naming(source.location), source.root.open(source) as file:
        tensors = Tensors(file)
        if key not in tensors and "" not in tensors and (key or len(tensors) != 1):
            raise InputError(f"pick one of its arrays with {flag}. The keys are: {listed(tensors)}")
        return tensors.open(key).whole()
