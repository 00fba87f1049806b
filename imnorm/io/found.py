"""What a listing found: the sources, what goes with them, and their classes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from imnorm.io.sources import Source

if TYPE_CHECKING:
    from imnorm.io.parquet import Table

_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?")


class Failure(NamedTuple):
    location: str
    reason: str


@dataclass(eq=False, repr=False)
class Listing:
    sources: Sequence[Source] = field(default_factory=list)
    skipped: int = 0
    failures: list[Failure] = field(default_factory=list)
    classes: set[str] = field(default_factory=set)  # Top-level folders, empty ones too.
    passed_over: bool = False  # The output folder lies within the input.
    has_volumes: bool = False
    one_file: bool = False  # A single file was named, not a collection that happens to hold one.
    masks: list[Source] = field(default_factory=list)  # Label masks.
    others: list[Source] = field(default_factory=list)  # What is no image: all if asked for, else a few.
    others_left_out: bool = False  # --include kept annotations out.
    # By its location without the suffix, whether each is copied.
    world_files: dict[str, bool] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)  # Parquet files, whose rows are among the sources.
    rows: dict[str, str] = field(default_factory=dict)  # By a file's location, its row in a CSV list.
    labels: set[str] = field(default_factory=set)  # Those of a CSV list, also in rows that failed.
    notices: list[str] = field(default_factory=list)

    @property
    def held(self) -> int:
        """How many sources take memory, which the rows of a table do not."""
        rows = sum(table.starts[-1] for table in self.tables)
        return len(self.sources) - rows + len(self.masks) + len(self.others)

    def class_names(self) -> list[str] | None:
        """In the order of their labels, which for folders is torchvision's. None unless all are named."""
        if declared := {tuple(table.classes) for table in self.tables if table.classes}:
            return list(map(str, declared.pop())) if len(declared) == 1 else None
        found = {class_of(source) for source in self.sources}
        if not self.sources or not self.sources[0].root.has_labels:
            return None if None in found else sorted(self.classes.union(filter(None, found)))
        names = sorted(filter(None, found | self.labels))
        return None if all(map(is_number, names)) else names


def class_of(source: Source) -> str | None:
    return source.root.label_of(source)


def is_number(label: str) -> bool:
    return bool(_NUMBER.fullmatch(label))
