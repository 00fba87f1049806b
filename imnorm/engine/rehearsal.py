"""Find out which kernels a pass needs, so that all can be compiled at once.

That depends on types, shapes and sizes in ways that only the steps know. So when a first kernel is found
absent, a child process goes through the first few files, runs no kernel, writes nothing and notes each call.
"""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from imnorm.engine.blocks import Block
from imnorm.engine.passes import Measuring, Pass, Work
from imnorm.engine.reading.batching import Chunk, Memory
from imnorm.engine.reading.inputs import Input
from imnorm.engine.rendering import Rendering
from imnorm.io.sources import Root, Source

_MOST_FILES = 16
_MOST_STORED_BYTES = 16 << 20
_WORKING_BYTES = 128 << 20


def of(this: Pass, chunks: Sequence[Chunk]) -> Callable[[], object] | None:
    """What the child is to call, if the pass can be rehearsed."""
    if this.recipe.uses_matmul or this.work.most_in_flight or this.opener.masks or not this.work.is_local:
        return None  # Matrices and large summaries would double the memory, and a store would be read twice.
    positions: list[int] = []
    sources: list[Source] = []
    size = 0
    for chunk in chunks[:_MOST_FILES]:
        for position, source in zip(chunk.positions, chunk.sources, strict=True):
            size += source.size
            if len(sources) < _MOST_FILES and size <= _MOST_STORED_BYTES and _can_be_read_twice(source):
                positions.append(position)
                sources.append(source)
    if not sources:
        return None
    dry = copy.copy(this)
    dry.opener, dry.memory, dry.work = copy.copy(this.opener), Memory(_WORKING_BYTES), _Dry(this.work)
    dry.opener.room = min(this.opener.room, _WORKING_BYTES)
    dry.opener.ceiling = this.opener.room  # What passes the budget is not held twice.
    dry.stops_at_failure, dry.processes = False, 0
    return partial(dry.run, [Chunk(positions, sources)])


def _can_be_read_twice(source: Source) -> bool:
    is_plain = source.role == "picture" and type(source.root) is Root
    return is_plain and os.path.isfile(source.root.file_of(source) or "")


class _Dry(Work):
    """Asks for the same results as another work, and stores none."""

    def __init__(self, work: Work) -> None:
        self._work = work
        for name, default in vars(Work).items():  # All that a work tells a pass about itself.
            if not (name.startswith("_") or callable(default)):
                setattr(self, name, getattr(work, name))
        self.mixes_sizes = False  # It gives no results.

    def rendering(self, first: Input) -> Rendering | None:
        return self._work.rendering(first)

    def of_block(self, *results: Block) -> Any:
        if isinstance(self._work, Measuring):
            self._work.of_block(*results)
