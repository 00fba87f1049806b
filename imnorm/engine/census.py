"""Summaries of a pass as a whole: which kinds of sample there were, and several summaries as one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

from imnorm.errors import MismatchError
from imnorm.steps.base import FIXES, Traits, describe_trait
from imnorm.steps.summaries import Summary


@dataclass(eq=False, repr=False)
class Census(Summary):
    """For each trait and value, the first file that had it and how many samples did."""

    seen: dict[str, dict[Any, list[Any]]]
    step: str | None = None  # The step that needs the samples to agree.
    grey_is_colour: bool = False

    @classmethod
    def of(
        cls, traits: Traits, location: str, count: int, step: str | None = None, grey_is_colour: bool = False
    ) -> Self:
        seen = {trait: {value: [location, count]} for trait, value in traits.items()}
        return cls(seen, step, grey_is_colour)

    def merge(self, later: Self) -> Self:
        for trait, values in later.seen.items():
            mine = self.seen.setdefault(trait, {})
            for value, (location, count) in values.items():
                mine.setdefault(value, [location, 0])[1] += count
            is_excused = self.grey_is_colour and trait == "channels" and set(mine) == {1, 3}
            if self.step and len(mine) > 1 and not is_excused:
                first, *_, last = (
                    f"{place} has {describe_trait(trait, value)}" for value, (place, _) in mine.items()
                )
                raise MismatchError(
                    f"{self.step} needs inputs that agree, but {first} and {last}; {FIXES[trait]}"
                )
        return self

    def counts(self, trait: str) -> dict[Any, int]:
        return {value: count for value, (_, count) in self.seen.get(trait, {}).items()}

    def greys_among_colour(self) -> int:
        counts = self.counts("channels")
        return counts[1] if set(counts) == {1, 3} else 0


@dataclass(eq=False, repr=False)
class Bundle(Summary):
    """Named summaries, merged in the order of their names' insertion."""

    parts: dict[Any, Any]

    def merge(self, later: Self) -> Self:
        for name, summary in later.parts.items():
            self.parts[name] = self.parts[name].merge(summary) if name in self.parts else summary
        return self


@dataclass(eq=False, repr=False)
class Items(Summary):
    """Things to be kept in order."""

    items: list[Any]

    def merge(self, later: Self) -> Self:
        self.items += later.items
        return self


@dataclass(eq=False, repr=False)
class Total(Summary):
    value: Any

    def merge(self, later: Self) -> Self:
        return type(self)(self.value + later.value)
