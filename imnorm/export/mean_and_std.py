"""A recipe that shifts and scales each channel, as torchvision and Hugging Face spell that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from imnorm.errors import UsageError
from imnorm.export.formulas import computes_as_usual, label
from imnorm.kernels.jit import Array
from imnorm.steps.base import Step
from imnorm.steps.batch import Spec

_AFFINE = ("rescale", "center", "zscore", "bn", "minmax")
_IN_FRONT = ("resize", "gray", "rgb")


class Normalisation(NamedTuple):
    """(x/top − mean)/std, on the result of the steps in `front`."""

    mean: Array
    std: Array
    front: list[Step]
    notices: list[str]

    def fields(self) -> dict[str, Any]:
        # Fifteen digits give back a published 0.406, which a change of units leaves one bit off.
        mean, std = ([float(f"{each:.15g}") for each in values] for values in (self.mean, self.std))
        rescaling = {"do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
        return {"mean": mean, "std": std, "image_mean": mean, "image_std": std, **rescaling}


def of(steps: Sequence[Step], spec: Spec) -> Normalisation:
    source, front = spec.source, []
    # So far, the values are (x/top − mean)/std.
    mean, std = np.zeros(1), np.full(1, 1 / source.top)
    earlier: list[Step] = []
    for step in steps:
        spec = step.accept(spec, step.params)
        if step.name in _IN_FRONT:
            if step.name != "rgb" and any(each.name != "rescale" for each in earlier):
                raise _refusal(step, "it comes after the values were shifted", "move it to the front")
            front.append(step)
        else:
            shift, divisor = _terms(step, spec)
            if step.name == "minmax" and not step.options.no_clip:
                _refuse_clipping(step, spec, mean, std, front)
            mean, std = mean + shift * std, std * divisor
            earlier.append(step)
        spec = step.plan(spec)
    if spec.scale and spec.scale.dtype.kind != "f":
        raise _refusal(steps[-1], f"it gives a {spec.scale.dtype} picture", "end the recipe with rescale")
    knows_units = earlier and (earlier[0].name == "rescale" or getattr(earlier[0].options, "preset", None))
    notices = []
    if source.top != 255 and not knows_units:
        notices.append(
            f"the model was fitted on {source.dtype} with a top of {source.top:.10g}, and rescale_factor "
            "is for 8-bit pictures; divide such data by its own top instead"
        )
    mean, std = (np.broadcast_to(values, spec.channels) for values in (mean, std))
    return Normalisation(mean, std, front, notices)


def _terms(step: Any, spec: Spec) -> tuple[Array, Array]:
    """The step as (x − shift)/divisor."""
    if step.name not in _AFFINE or (step.per == "pixel" and spec.shape):
        raise _refusal(step, "it does more than shift and scale each channel")
    if not computes_as_usual(step):
        raise _refusal(step, "it follows that peer's own arithmetic", "fit without --like")
    if step.scope:
        raise _refusal(step, f"it takes statistics from each {step.scope}", "fit with --scope dataset")
    params = step.params
    with np.errstate(all="ignore"):
        if step.name == "rescale":
            shift, divisor = 0.0, step.scale_of(spec).top
        elif step.name == "center":
            shift, divisor = params["mean"], 1.0
        elif step.name == "zscore":
            if step.given.get("bgr"):
                raise _refusal(step, f"--preset {step.options.preset} swaps the channels to BGR")
            shift, divisor = step.terms(params, spec)
        elif step.name == "bn":
            divisor = 1 / step.gain(params)
            shift = params["mean"] - params["bias"] * divisor
        else:
            start, end = step.ends(step.plan(spec))
            divisor = (params["high"] - params["low"]) / (end - start)
            shift = params["low"] - start * divisor
    if not np.all(np.isfinite(divisor) & (np.asarray(divisor) > 0)):
        raise _refusal(step, "it flattens or inverts a channel")
    return np.ravel(shift), np.ravel(divisor)


def _refuse_clipping(step: Step, spec: Spec, mean: Array, std: Array, front: Sequence[Step]) -> None:
    """Clipping does nothing if `minmax` spans every level of the source."""
    source = spec.source
    assert step.params
    lowest, highest = ((share - mean) / std for share in (source.bottom / source.top, 1))
    slack = 1e-12 * (highest - lowest)
    spans = (step.params["low"] <= lowest + slack).all() and (step.params["high"] >= highest - slack).all()
    overshoots = any(each.resizes and each.options.filter in ("bicubic", "lanczos") for each in front)
    if source.dtype.kind == "f" or overshoots or not spans:
        raise _refusal(step, "it clips", "add --no-clip")


def _refusal(step: Step, cause: str, way_out: str | None = None) -> UsageError:
    other = "export --to onnx"
    return UsageError(
        f"{label(step)} cannot be written as a mean and std, since {cause}; "
        + (f"{way_out}, or {other}" if way_out else other)
    )
