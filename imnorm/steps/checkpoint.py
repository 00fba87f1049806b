"""Find a layer's tensors in a checkpoint, under the names that frameworks give them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from imnorm.errors import UsageError, listed
from imnorm.kernels.jit import Array
from imnorm.steps import maps
from imnorm.steps.base import Params

# PyTorch's name, Keras's, then those of ONNX, Flax and Caffe.
_BN_NAMES = {
    "weight": ("weight", "gamma", "scale"),
    "bias": ("bias", "beta", "B"),
    "mean": ("running_mean", "moving_mean", "input_mean", "mean"),
    "variance": ("running_var", "moving_variance", "input_var", "var", "variance"),
}
_CAFFE_DIVISOR = "scale_factor"
_UNNAMED = tuple(f"arr_{index}" for index in range(4))  # What numpy.savez makes of Keras's get_weights().


def find_key(keys: Iterable[str], prefix: str, names: Iterable[str]) -> str | None:
    """The key of one of `names` under `prefix`, joined by a dot or a slash, with or without Keras's ':0'."""
    stem, present = prefix.rstrip("./"), set(keys)
    starts = (f"{stem}.", f"{stem}/", f"{stem}_", prefix) if prefix else ("",)
    wanted = (f"{start}{name}{end}" for name in names for start in starts for end in ("", ":0"))
    return next((key for key in wanted if key in present), None)


def in_order(arrays: Any) -> dict[str, Array]:
    """Name γ, β, the mean and the variance, which every framework lists in that order."""
    if len(arrays) != len(_UNNAMED):
        raise UsageError(
            f"bn got {len(arrays)} unnamed parameters; give weight, bias, mean and variance, or name them"
        )
    return dict(zip(_UNNAMED, arrays, strict=True))


def bn_keys(tensors: Mapping[str, Array], prefix: str) -> dict[str, str]:
    """The key for each role that is there. A checkpoint with one bn layer needs no prefix."""
    if "header" in tensors and not prefix:
        raise UsageError("the bn parameters are an imnorm model; use it with imnorm apply")
    if "" in tensors:
        raise UsageError("a .npy holds one array, and bn needs named ones; save them with numpy.savez")
    if set(tensors) == set(_UNNAMED) and not prefix:
        return dict(zip(_BN_NAMES, _UNNAMED, strict=True))
    roles = {**_BN_NAMES, _CAFFE_DIVISOR: (_CAFFE_DIVISOR,)}
    keys = {role: key for role, names in roles.items() if (key := find_key(tensors, prefix, names))}
    layers = _bn_layers(tensors)
    if not keys and not prefix and len(layers) == 1:
        return bn_keys(tensors, layers[0])
    if not keys.keys() & _BN_NAMES.keys() or ("mean" in keys) != ("variance" in keys):
        lacking = (
            "only one of running_mean and running_var" if keys else "no weight, bias or running statistics"
        )
        place = f" under '{prefix}'" if prefix else ""
        choices = f" from {listed(layers)}" if layers else ""
        raise UsageError(
            f"the bn parameters hold {lacking}{place}; pick a --prefix{choices}. "
            f"The keys are: {listed(tensors)}"
        )
    return keys


def _bn_layers(keys: Iterable[str]) -> list[str]:
    ends = [separator + name for name in _BN_NAMES["mean"] for separator in "./"]
    plain = (key.removesuffix(":0") for key in keys)
    return sorted({key.removesuffix(end) for key in plain for end in ends if key.endswith(end)} - {""})


def bn_parameters(tensors: Mapping[str, Array], keys: Mapping[str, str]) -> Params:
    """Each role's values as (1, channels). Caffe's sums become statistics, and their divisor comes last."""
    found = {role: _finite(key, tensors[key]) for role, key in keys.items()}
    divisor = found.pop(_CAFFE_DIVISOR, None)
    shapes = ", ".join(f"{keys[role]} {values.shape}" for role, values in found.items())
    if len({values.size for values in found.values()}) > 1 or any(
        np.squeeze(values).ndim > 1 or not values.size for values in found.values()
    ):
        raise UsageError(f"bn parameters must be vectors of one length, not {shapes}; check --prefix")
    if "variance" in found and (least := found["variance"].min()) < 0:
        raise UsageError(f"{keys['variance']} holds the negative variance {least:g}; check that it is one")
    found = {role: values.reshape(1, -1) for role, values in found.items()}
    if divisor is None or "mean" not in found:
        return found
    if divisor.size != 1 or divisor.item() < 0:
        raise UsageError(
            f"{keys[_CAFFE_DIVISOR]} must be one number of at least 0; export Caffe's third blob"
        )
    divisor = divisor.reshape(1, 1)
    statistics = {role: found[role] * maps.reciprocal(divisor) for role in ("mean", "variance")}
    return found | statistics | {_CAFFE_DIVISOR: divisor}


def _finite(key: str, tensor: Any) -> Array:
    # A PyTorch parameter refuses to be viewed while it tracks gradients.
    values = np.asarray(tensor.detach() if hasattr(tensor, "detach") else tensor)
    if values.dtype.kind not in "buif" or not np.isfinite(values).all():
        raise UsageError(f"the bn parameter {key} holds NaN, infinity or no numbers; export it again")
    return values.astype(np.float64)
