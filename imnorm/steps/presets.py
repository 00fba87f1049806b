"""Published channel statistics, each with the top that its numbers assume."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from imnorm.errors import UsageError
from imnorm.steps.base import Loader


class Preset(NamedTuple):
    mean: tuple[float, ...]
    std: tuple[float, ...]
    top: float = 1.0
    bgr: bool = False


NAMED = {
    "imagenet": Preset((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "clip": Preset((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    "inception": Preset((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    "caffe": Preset((103.939, 116.779, 123.68), (1.0, 1.0, 1.0), top=255.0, bgr=True),
}


def find(name: str, loader: Loader) -> Preset:
    """A preset by its name, its file, or the model folder that holds its file."""
    if name.lower() in NAMED:
        return NAMED[name.lower()]
    if name.lower().endswith(".json"):
        return from_preprocessor_config(loader.json(name), name)
    for location in (name, f"{name.rstrip('/')}/preprocessor_config.json"):
        try:
            config = loader.json(location)
        except UsageError:
            continue
        return from_preprocessor_config(config, location)
    raise UsageError(
        f"zscore has no preset '{name}'; give {', '.join(NAMED)}, or a preprocessor_config.json or its folder"
    )


def from_preprocessor_config(config: Any, name: str) -> Preset:
    """The rescaling and normalising of a Hugging Face image processor, which assumes 8-bit input."""
    if not isinstance(config, dict):
        raise UsageError(f"{name} does not hold a JSON object; give a preprocessor_config.json")
    if isinstance(timm := config.get("pretrained_cfg"), dict):  # timm's models have only a config.json.
        config = {"image_mean": timm.get("mean"), "image_std": timm.get("std")}
    elif isinstance(config.get("image_processor"), dict):
        config = config["image_processor"]
    for key in ("rescale_offset", "include_top", "do_flip_channel_order"):
        if config.get(key):
            raise UsageError(f"{name} sets '{key}', which --preset does not follow; use --mean and --std")

    def is_on(key: str) -> bool:
        if (value := config.get(key)) not in (None, True, False):
            raise UsageError(f"{name} has {value!r:.40} for '{key}'; write true or false, without quotes")
        return value is None or bool(value)

    def numbers(key: str, default: float | None = None, positive: bool = True) -> tuple[float, ...]:
        value = config.get(key, default)
        values = value if isinstance(value, list) else [value]
        valid = (
            type(each) in (int, float) and math.isfinite(each) and (each > 0 or not positive)
            for each in values
        )
        if not (values and all(valid)):
            raise UsageError(f"{name} has no usable '{key}'; give the values with --mean and --std instead")
        return tuple(map(float, values))

    top = 255 * (numbers("rescale_factor", 1 / 255)[0] if is_on("do_rescale") else 1.0)
    normalises = is_on("do_normalize")
    mean = numbers("image_mean", positive=False) if normalises else (0.0,)
    std = numbers("image_std") if normalises else (1.0,)
    return Preset(mean, std, top)
