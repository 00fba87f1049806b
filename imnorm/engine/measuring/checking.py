"""The pass that `check` makes, and the record of what it finds wrong with a file."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from imnorm.engine.census import Bundle
from imnorm.engine.passes import Work
from imnorm.engine.pipeline import Pipeline
from imnorm.engine.reading.units import Part, Piece, Unit
from imnorm.io.sources import Source
from imnorm.steps.summaries import Summary

_MOST_SPELLED = 8


class Offence(NamedTuple):
    """The worst thing that one check found in one file."""

    count_found: int  # Of offending values or samples; 0 if the file as a whole is at fault.
    severity: float
    details: dict[str, Any]

    @classmethod
    def of_file(cls, problem: str) -> Offence:
        return cls(0, math.inf, {"problem": problem})

    def joined(self, later: Offence) -> Offence:
        worst = later if later.severity > self.severity else self
        return worst._replace(count_found=self.count_found + later.count_found)


@dataclass
class Offences(Summary):
    """One record an offending file, however many of its values offend."""

    by_file: dict[str, Offence]

    def add(self, location: str, offence: Offence) -> None:
        earlier = self.by_file.get(location)
        self.by_file[location] = earlier.joined(offence) if earlier else offence

    def merge(self, later: Self) -> Self:
        for location, offence in later.by_file.items():
            self.add(location, offence)
        return self


class Verdict(NamedTuple):
    passed: bool
    summary: str
    files: list[dict[str, Any]]
    figures: dict[str, Any]


class Check:
    """It is pickled for a cluster. Both ways of looking give a summary or None."""

    def of_file(self, source: Source) -> Any:
        return None

    def of_part(self, unit: Unit, part: Part, piece: Piece) -> Any:
        return None

    def verdict(self, summary: Any) -> Verdict:
        raise NotImplementedError


@dataclass
class Checking(Work):
    """Decodes every sample once, and shows it to each check."""

    pipeline: Pipeline
    checks: Mapping[str, Check]

    def __call__(self, units: Sequence[Unit], notices: dict[str, None]) -> Bundle:
        total = Bundle({})
        for unit in units:
            for found in self.pipeline.results(unit, partial(self._of_part, unit)):
                total.merge(found)
            for source in unit.sources:
                total.merge(_bundled({name: check.of_file(source) for name, check in self.checks.items()}))
        return total

    def _of_part(self, unit: Unit, part: Part, piece: Piece) -> Bundle:
        with np.errstate(all="ignore"):
            return _bundled({name: check.of_part(unit, part, piece) for name, check in self.checks.items()})


def _bundled(summaries: Mapping[str, Any]) -> Bundle:
    return Bundle({name: summary for name, summary in summaries.items() if summary is not None})


def for_json(value: Any) -> Any:
    """A number or a row of them. JSON has no NaN or infinity, so those are spelled as strings."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, list):
        return list(map(for_json, value))
    return value if math.isfinite(value) else str(value)


def spelled(values: Any) -> str:
    """Figures for a message."""
    values = np.ravel(values)
    return ",".join(f"{value:.6g}" for value in values[:_MOST_SPELLED]) + ",..." * (
        len(values) > _MOST_SPELLED
    )
