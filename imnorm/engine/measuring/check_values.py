"""Check that every value is finite, or lies in a range."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from imnorm.engine.blocks import Block
from imnorm.engine.measuring.checking import Check, Offence, Offences, Verdict, for_json
from imnorm.errors import counted
from imnorm.kernels.jit import Array


@dataclass
class Within(Check):
    """NaN and the infinities lie in no range. Without `ends`, they alone offend."""

    ends: tuple[float, float] | None = None

    def of_block(self, block: Block) -> Offences | None:
        values = block.batch.values
        if self._allows(np.array([values.min(), values.max()])).all():
            return None
        found = Offences({})
        for own in block.by_input():
            batch, (opened,) = own.batch, own.inputs
            wrong = ~self._allows(batch.values)
            if batch.mask is not None:
                wrong &= np.expand_dims(batch.mask, 1 if batch.spec.planar else -1)
            if opened.nodata is not None or opened.is_masked:
                wrong &= ~_declared_missing(own)
            if wrong.any():
                found.add(opened.source.location, self._offence(own, np.flatnonzero(wrong)))
        return found

    def _allows(self, values: Array) -> Array:
        allowed = np.isfinite(values)
        if self.ends:
            allowed &= (values >= self.ends[0]) & (values <= self.ends[1])
        return allowed

    def _offence(self, block: Block, places: Array) -> Offence:
        (low, high), values = self.ends or (0, 0), block.batch.values.reshape(-1)
        offending = values[places].astype(float)
        beyond = np.where(np.isfinite(offending), np.maximum(low - offending, offending - high), np.inf)
        place = int(places[beyond.argmax()])
        value = values[place] if block.batch.spec.source.dtype.kind == "f" else int(values[place])
        return Offence(len(places), float(beyond.max()), {"index": _index(block, place), "value": value})

    def verdict(self, summary: Offences | None) -> Verdict:
        wanted = "within {:.10g} to {:.10g}".format(*self.ends) if self.ends else "finite"
        offences = summary.by_file if summary else {}
        files = []
        for location, (count, _, details) in offences.items():
            index, value = details["index"], details["value"]
            which = "the worst" if self.ends else "the first"
            problem = f"{counted(count, 'value')} not {wanted}; {which} is {value!s} at {index}"
            worst = {"index": index, "value": for_json(value)}
            files.append({"source": location, "problem": problem, "count": count, **worst})
        text = f"values are not {wanted} in {counted(len(files), 'file')}"
        return Verdict(not files, text if files else f"every value is {wanted}", files, {})


def _declared_missing(block: Block) -> Array:
    """No-data values and masked pixels have become NaN. Only the file can tell them from a true NaN."""
    (opened,), missing = block.inputs, np.isnan(block.batch.values)
    is_nan_nodata = opened.nodata is not None and math.isnan(opened.nodata)
    if is_nan_nodata or block.batch.spec.source.dtype.kind != "f" or not missing.any():
        return missing
    stored = opened.read_stored(range(block.first, block.first + block.samples)).pixels
    is_true_nan = np.isnan(np.ma.filled(stored, 0)).reshape(missing.shape)
    return missing & ~is_true_nan


def _index(block: Block, place: int) -> list[int]:
    """Where NumPy finds, in its own file, the value at a place among the block's."""
    spec = block.batch.spec
    row, place = divmod(place, spec.size)
    opened, page = block.origin(row)
    layout = opened.layout or ("hwc" if spec.channels > 1 else "hw")
    shape = spec.sample_shape if "c" in layout or "f" in layout else spec.shape
    within = [int(each) for each in np.unravel_index(place, shape)]
    return within if opened.is_one_sample else [page, *within]
