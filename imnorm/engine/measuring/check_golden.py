"""Compare files with golden ones, value by value and a block at a time."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from imnorm.engine.census import Bundle
from imnorm.engine.measuring.checking import Check, Offence, Offences, Verdict, for_json
from imnorm.engine.measuring.leaders import Leaders
from imnorm.engine.reading.reader import READ_ERRORS
from imnorm.engine.reading.stored import Stored
from imnorm.engine.settings import Reading
from imnorm.errors import counted
from imnorm.io import storage
from imnorm.io.sources import Source
from imnorm.kernels.jit import Array

_BLOCK = 1 << 18


class _Incomparable(Exception):
    pass


@dataclass
class Against(Check):
    """A value passes where |value − golden| ≤ atol + rtol·|golden|, or where both are NaN."""

    reading: Reading
    goldens: Mapping[str, Source]  # By the name of the source that each belongs to.
    unpaired: Sequence[tuple[str, str]]  # Goldens that no source answers: the location and the problem.
    rtol: float
    atol: float

    def of_file(self, source: Source) -> Bundle | None:
        golden, worst = self.goldens.get(source.name), None
        try:
            if not golden:
                raise _Incomparable(f"extra: there is no golden file named {source.name}")
            with contextlib.ExitStack() as held:
                for values, wanted, index_of in self._blocks(source, golden, held):
                    if found := self._compare(values, wanted, index_of):
                        worst = worst.joined(found) if worst else found
        except _Incomparable as error:
            return Bundle({"offences": Offences({source.location: Offence.of_file(str(error))})})
        if not worst:
            return None
        offences = Offences({source.location: worst} if worst.count_found else {})
        leader = Leaders(1, [(worst.severity, {"source": source.location, **worst.details})])
        return Bundle({"offences": offences, "worst": leader})

    def _blocks(
        self, source: Source, golden: Source, held: contextlib.ExitStack
    ) -> Iterator[tuple[Array, Array, Callable[[int], list[int]]]]:
        ours = Stored(source, self.reading, held)
        with _blaming(golden):
            theirs = Stored(golden, self.reading, held)

        def shared_shape(own: tuple[int, ...], other: tuple[int, ...]) -> tuple[int, ...]:
            """An image file does not say whether grey has a channel axis; an array does."""
            if not (ours.is_array and theirs.is_array):
                own, other = (each[:-1] if each[2:] and each[-1] == 1 else each for each in (own, other))
            if own != other:
                raise _Incomparable(f"its shape is {own} but that of {golden.location} is {other}")
            return own

        count, *rest = shared_shape(ours.shape, theirs.shape)
        step = 1 if ours.is_stack or theirs.is_stack else max(_BLOCK // math.prod(rest), 1)
        for first in range(0, count, step):
            values = ours.rows(first, min(first + step, count))
            with _blaming(golden):
                wanted = theirs.rows(first, min(first + step, count))
            shape = shared_shape((count, *values.shape[1:]), (count, *wanted.shape[1:]))
            values, wanted, before = values.reshape(-1), wanted.reshape(-1), first * math.prod(shape[1:])
            for at in range(0, len(values), _BLOCK):

                def index_of(place: int, start: int = before + at, shape: Any = shape) -> list[int]:
                    return list(map(int, np.unravel_index(start + place, shape)))

                yield values[at : at + _BLOCK], wanted[at : at + _BLOCK], index_of

    def _compare(self, values: Array, wanted: Array, index_of: Callable[[int], list[int]]) -> Offence | None:
        """The value that comes nearest to failing, or fails by most, and how many fail."""
        places = np.flatnonzero(values != wanted)
        places = places[~(np.isnan(values[places]) & np.isnan(wanted[places]))]
        if not len(places):
            return None
        values, wanted = values[places], wanted[places]
        excess = _distances(values, wanted) - (self.atol + self.rtol * np.abs(wanted.astype(float)))
        excess[np.isnan(excess)] = np.inf
        worst = int(excess.argmax())
        details = {"index": index_of(int(places[worst])), "value": values[worst], "golden": wanted[worst]}
        return Offence(int((excess > 0).sum()), float(excess[worst]), details)

    def verdict(self, summary: Bundle | None) -> Verdict:
        parts, files = summary.parts if summary else {}, []
        for location, (count, _, details) in parts.get("offences", Offences({})).by_file.items():
            if count:
                problem = f"{counted(count, 'value')} beyond the tolerance; the worst is {_told(details)}"
                details = {"problem": problem, "count": count, **_plain(details)}
            files.append({"source": location, **details})
        files += [{"source": location, "problem": problem} for location, problem in self.unpaired]
        text = f"{counted(len(files), 'file')} did not match" if files else "every value matches"
        worst = parts["worst"].items[0] if "worst" in parts else None
        if worst:
            text += f"; the worst value, in {worst['source']}, is {_told(worst)}"
        return Verdict(not files, text, files, {"worst": worst and _plain(worst)})


@contextlib.contextmanager
def _blaming(golden: Source) -> Iterator[None]:
    try:
        yield
    except READ_ERRORS as error:
        raise _Incomparable(f"{golden.location} cannot be read: {storage.cause(error)}") from error


def _distances(values: Array, wanted: Array) -> Array:
    """float64 cannot tell large 64-bit integers apart, so near ones are subtracted as integers."""
    distances = np.abs(values.astype(float) - wanted.astype(float))
    if "f" in (values.dtype.kind, wanted.dtype.kind):
        return distances
    return np.where(distances < 2**62, np.abs(values.astype(np.int64) - wanted.astype(np.int64)), distances)


def _told(details: Mapping[str, Any]) -> str:
    return f"{details['value']!s} at {details['index']}, where the golden has {details['golden']!s}"


def _plain(details: Mapping[str, Any]) -> dict[str, Any]:
    return {**details, "value": for_json(details["value"]), "golden": for_json(details["golden"])}
