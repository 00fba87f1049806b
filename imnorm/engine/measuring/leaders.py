"""The few best of many samples, in a fixed amount of memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from imnorm.kernels.jit import Array
from imnorm.steps.summaries import Summary


@dataclass
class Leaders(Summary):
    """The items with the highest scores, best first. Of two equal scores, the earlier item leads."""

    most: int
    entries: list[tuple[float, Any]]

    @classmethod
    def of(cls, most: int, scores: Array, item: Callable[[int], Any]) -> Self:
        """A row whose score is NaN does not compete."""
        rows = np.argsort(-scores, kind="stable")[:most].tolist()
        return cls(most, [(float(scores[row]), item(row)) for row in rows if not np.isnan(scores[row])])

    def merge(self, later: Self) -> Self:
        return type(self)(
            self.most, sorted(self.entries + later.entries, key=lambda each: -each[0])[: self.most]
        )

    @property
    def items(self) -> list[Any]:
        return [item for _, item in self.entries]
