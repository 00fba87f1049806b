"""One file a method: what it learns, how it is applied and how it is undone."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from imnorm.steps.base import Step


def step_class(name: str, like: str | None = None) -> type[Step]:
    """The class for a step, or for a peer's version of it. Only its own module is imported."""
    if like:
        return importlib.import_module(f"imnorm.steps.like.{like}").STEPS[name]
    return getattr(importlib.import_module(f"imnorm.steps.{name}"), name.capitalize())
