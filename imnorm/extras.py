"""Optional dependencies."""

from __future__ import annotations

import importlib
from typing import Any

from imnorm.errors import UsageError


def need(module: str, extra: str, feature: str) -> Any:
    """Import a module of an extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(missing(extra, feature)) from error


def missing(extra: str, feature: str) -> str:
    return f"{feature} needs the '{extra}' extra. In imnorm's source folder, run: pip install \".[{extra}]\""
