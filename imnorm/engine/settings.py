"""A job's settled choices."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

MAX_PIXELS = 10**9


class Reading(NamedTuple):
    layout: str | None = None
    key: str | None = None
    bits: int | None = None
    nodata: float | None = None
    mask: Any = None  # A file, a folder or an array.
    max_pixels: int = MAX_PIXELS


class Writing(NamedTuple):
    output: str
    format: str | None = None
    dtype: str | None = None
    out_layout: str | None = None
    labels: bool = False
    quality: int = 95
    compression: Literal["fast", "small"] = "fast"
    strip: bool = False
    overwrite: bool = False
    resume: bool = False


class Running(NamedTuple):
    on_error: Literal["continue", "skip", "stop"] = "continue"
    memory: int | None = None
    dry_run: bool = False
    sample: int | None = None
    seed: int = 0
    shard: tuple[int, int] | None = None
    scheduler: str | None = None


class Progress:
    """Hears how a job is going. This one keeps quiet."""

    def stage(self, label: str, total: int | None) -> None: ...
    def reached(self, done: int) -> None: ...
    def failed(self, location: str, reason: str) -> None: ...
    def notice(self, text: str) -> None: ...
