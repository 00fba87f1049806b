"""Find a pretrained model's configuration, in a folder or on the Hugging Face Hub. No code is ever run."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

from imnorm import extras
from imnorm.api import processors
from imnorm.api.processors import Entry
from imnorm.engine.given import FileLoader
from imnorm.errors import UsageError
from imnorm.io import storage

_FILES = "processor_config.json, preprocessor_config.json or timm's config.json"


def preprocessing(model: str) -> list[Entry]:
    """The steps that equal the model's own preprocessing."""
    if os.path.isdir(model):
        return _read(model, functools.partial(_in_folder, model))
    if os.path.exists(model) or storage.is_url(model) or model.startswith((".", "/", "~")):
        raise UsageError(
            f"{model} is no folder; give a model's name, such as microsoft/resnet-50, "
            f"or a folder with its {_FILES}"
        )
    return _from_hub(model)


@functools.cache
def _from_hub(model: str) -> list[Entry]:
    return _read(model, functools.partial(_on_hub, model))


def _in_folder(folder: str, name: str) -> str | None:
    path = os.path.join(folder, name)
    return path if os.path.lexists(path) else None


def _on_hub(model: str, name: str) -> str | None:
    hub = extras.need("huggingface_hub", "hub", f"{model} is no folder, and fetching a model by name")
    from huggingface_hub import errors, utils

    had_bars = not utils.are_progress_bars_disabled()
    utils.disable_progress_bars()  # Only later releases of the library make this a context manager.
    try:
        return hub.hf_hub_download(model, name)
    except errors.EntryNotFoundError:  # Also without a network, if the file is not in the hub's cache.
        return None
    except Exception as error:
        reason = " ".join(str(error).split())
        raise UsageError(
            f"{model} is no folder, and the Hugging Face Hub does not give it ({reason:.300}); "
            "check the name, or log in if the model is private"
        ) from error
    finally:
        if had_bars:
            utils.enable_progress_bars()


def _read(model: str, find: Callable[[str], str | None]) -> list[Entry]:
    """The files count in the order that transformers gives them."""

    def settings_in(name: str, *objects: str) -> dict[str, Any]:
        path = find(name)
        found = FileLoader().json(path) if path else {}
        if not isinstance(found, dict) or any(not isinstance(found.get(key) or {}, dict) for key in objects):
            raise UsageError(f"{model}/{name} is no model's configuration; correct it or fetch it again")
        return {key: value for key, value in found.items() if value is not None}

    model = model.rstrip("/")
    name = "processor_config.json"
    settings = settings_in(name, "image_processor").get("image_processor")
    if not settings:
        name = "preprocessor_config.json"
        settings = settings_in(name)
    if settings and (processor := processors.processor_named(settings)):
        return processors.of_transformers(f"{model}/{name}", settings, processor)
    network = settings_in("config.json", "pretrained_cfg", "model_args")
    if "architecture" in network and (network.get("pretrained_cfg") or "input_size" in network):
        return processors.of_timm(f"{model}/config.json", network)
    if not settings:
        raise UsageError(
            f"no {_FILES} was found for {model}; check the name and the network, or give the model's folder"
        )
    processor = processors.MODEL_TYPES.get(str(network.get("model_type")))
    if not processor:
        raise UsageError(
            f"{model}/{name} has no 'image_processor_type', and no config.json with a known 'model_type' "
            "lies beside it; add the one or the other"
        )
    return processors.of_transformers(f"{model}/{name}", settings, processor)
