"""Check that every value is finite, or lies in a range."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass

import numpy as np

from imnorm.engine.measuring.checking import Check, Offence, Offences, Verdict, for_json
from imnorm.engine.reading.stored import Stored
from imnorm.engine.reading.units import Part, Piece, Unit
from imnorm.engine.settings import Reading
from imnorm.errors import counted
from imnorm.kernels.jit import Array
from imnorm.steps.batch import Batch, Spec


@dataclass
class Within(Check):
    """NaN and the infinities lie in no range. Without `ends`, they alone offend."""

    reading: Reading
    ends: tuple[float, float] | None = None

    def of_part(self, unit: Unit, part: Part, piece: Piece) -> Offences | None:
        batch, values = piece.batch, piece.batch.values
        if self._allows(np.array([values.min(), values.max()])).all():
            return None
        wrong = ~self._allows(values)
        if batch.mask is not None:
            wrong &= np.expand_dims(batch.mask, 1 if batch.spec.planar else -1)
        found, rows = Offences({}), part.rows // len(unit.sources)
        for row in np.flatnonzero(wrong.reshape(len(unit.sources), -1).any(axis=1)).tolist():
            row *= rows
            own, offending = values[row : row + rows], wrong[row : row + rows]
            if unit.nodata is not None:
                offending = offending & ~self._no_data(unit, part, row, own, batch.spec)
            if len(places := np.flatnonzero(offending)):
                location = unit.place_of(part, row)[0].location
                places += row * batch.spec.size
                found.add(location, self._offence(unit, part, batch, places))
        return found

    def _allows(self, values: Array) -> Array:
        finite = np.isfinite(values)
        return finite & (values >= self.ends[0]) & (values <= self.ends[1]) if self.ends else finite

    def _no_data(self, unit: Unit, part: Part, row: int, values: Array, spec: Spec) -> Array:
        """The reader has turned no-data values into NaN. Only the file can tell them from a true NaN."""
        assert unit.nodata is not None
        missing = np.isnan(values)
        if math.isnan(unit.nodata) or spec.source.dtype.kind != "f" or not missing.any():
            return missing
        with contextlib.ExitStack() as held:
            file, pages = Stored(unit.place_of(part, row)[0], self.reading, held), unit.pages_of(part)
            if unit.lone_samples:
                stored = file.rows(0, file.shape[0])
            else:
                stored = file.rows(int(pages[0]), int(pages[-1]) + 1)[pages - pages[0]]
            stored = stored if file.is_array else stored[..., : spec.channels]
            return missing & ~np.isnan(stored).reshape(values.shape)

    def _offence(self, unit: Unit, part: Part, batch: Batch, places: Array) -> Offence:
        (low, high), spec, values = self.ends or (0, 0), batch.spec, batch.values.reshape(-1)
        offending = values[places].astype(float)
        beyond = np.where(np.isfinite(offending), np.maximum(low - offending, offending - high), np.inf)
        place = int(places[beyond.argmax()])
        value = values[place] if spec.source.dtype.kind == "f" else int(values[place])
        details = {"index": _index(unit, part, spec, place), "value": value}
        return Offence(len(places), float(beyond.max()), details)

    def verdict(self, summary: Offences | None) -> Verdict:
        wanted = "within {:.10g} to {:.10g}".format(*self.ends) if self.ends else "finite"
        files = []
        for location, (count, _, details) in summary.by_file.items() if summary else ():
            index, value = details["index"], details["value"]
            which = "the worst" if self.ends else "the first"
            problem = f"{counted(count, 'value')} not {wanted}; {which} is {value!s} at {index}"
            files.append(
                {"source": location, "problem": problem, "count": count}
                | {"index": index, "value": for_json(value)}
            )
        text = f"values are not {wanted} in {counted(len(files), 'file')}"
        return Verdict(not files, text if files else f"every value is {wanted}", files, {})


def _index(unit: Unit, part: Part, spec: Spec, place: int) -> list[int]:
    """Where NumPy finds, in its own file, the value at a place among the part's."""
    row, place = divmod(place, spec.size)
    has_channel_axis = {"c", "f"} & set(unit.layout) if unit.layout else spec.channels > 1
    within = np.unravel_index(place, spec.sample_shape if has_channel_axis else spec.shape)
    return [unit.place_of(part, row)[1]] * (not unit.lone_samples) + list(map(int, within))
