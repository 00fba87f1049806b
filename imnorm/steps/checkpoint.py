"""Find a layer's tensors in a checkpoint, under PyTorch's or Keras's names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from imnorm.errors import UsageError, listed
from imnorm.kernels.jit import Array
from imnorm.steps.base import Params

_BN_NAMES = {
    "weight": ("weight", "gamma"),
    "bias": ("bias", "beta"),
    "mean": ("running_mean", "moving_mean"),
    "variance": ("running_var", "moving_variance"),
}


def find_key(keys: Iterable[str], prefix: str, names: Iterable[str]) -> str | None:
    """The key of one of `names` under `prefix`, joined by a dot or a slash, with or without Keras's ':0'."""
    stem = prefix.rstrip("./")
    starts = (f"{stem}.", f"{stem}/", prefix) if prefix else ("",)
    wanted = {f"{start}{name}{end}" for name in names for start in starts for end in ("", ":0")}
    return next((key for key in keys if key in wanted), None)


def bn_parameters(tensors: Mapping[str, Array], prefix: str) -> Params:
    """Those of weight, bias, mean and variance that are there, each of shape (1, channels)."""
    keys = {role: key for role, names in _BN_NAMES.items() if (key := find_key(tensors, prefix, names))}
    if not keys or ("mean" in keys) != ("variance" in keys):
        lacking = (
            "only one of running_mean and running_var" if keys else "no weight, bias or running statistics"
        )
        place = f" under '{prefix}'" if prefix else ""
        raise UsageError(
            f"the bn parameters hold {lacking}{place}; pick a --prefix. The keys are: {listed(tensors)}"
        )
    found = {role: np.asarray(tensors[key], np.float64) for role, key in keys.items()}
    shapes = ", ".join(f"{keys[role]} {values.shape}" for role, values in found.items())
    if len({values.size for values in found.values()}) > 1 or any(
        np.squeeze(values).ndim > 1 or not values.size for values in found.values()
    ):
        raise UsageError(f"bn parameters must be vectors of one length, not {shapes}; check --prefix")
    for role, values in found.items():
        if not np.isfinite(values).all():
            raise UsageError(f"the bn parameter {keys[role]} holds NaN or infinity; export it again")
        if role == "variance" and values.min() < 0:
            raise UsageError(
                f"{keys[role]} holds the negative variance {values.min():g}; check that it is one"
            )
    return {role: values.reshape(1, -1) for role, values in found.items()}
