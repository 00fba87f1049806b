"""Outputs that would take the same name. A job may have millions, so their hashes are compared first."""

from __future__ import annotations

import array
from collections.abc import Iterator, Sequence

import numpy as np

from imnorm.engine.writing.naming import Naming
from imnorm.engine.writing.pages import PAGE
from imnorm.errors import UsageError
from imnorm.io.formats import suffix_of
from imnorm.io.letter_case import are_one_file, folded
from imnorm.io.sources import Source, in_one_shard


def check_names(sources: Sequence[Source], naming: Naming, prefix: str) -> set[str]:
    """Refuse two outputs of one name. Gives the outputs whose pages could take other outputs' names."""
    hashes, page_owners = array.array("q"), set()
    for name, _ in _claims(sources, naming):
        hashes.append(hash(folded(name)))
        if PAGE.search(name):
            page_owners.add(name.rpartition("/")[0] + suffix_of(name))
    ordered = np.sort(hashes)
    doubtful = set(ordered[1:][ordered[1:] == ordered[:-1]].tolist())
    doubtful |= {hash(folded(name)) for name in page_owners}.intersection(hashes)
    seen: dict[str, list[tuple[str, Source | None]]] = {}  # By the folded name.

    def same_as(name: str, is_file: bool) -> Iterator[tuple[str, Source | None]]:
        for other, source in seen.get(folded(name), ()):
            if other == name or (is_file and are_one_file(prefix + other, prefix + name)):
                yield other, source

    for name, source in _claims(sources, naming) if doubtful else ():
        if hash(folded(name)) in doubtful:
            is_file = name.endswith("/") or bool(source and not source.root.is_shard)
            if earlier := next(same_as(name, is_file), None):
                raise _clash(prefix, name, earlier[1], source, in_case_only=earlier[0] != name)
            seen.setdefault(folded(name), []).append((name, source))
    return {name for owner in page_owners for name, _ in same_as(owner, is_file=True)}


def _claims(sources: Sequence[Source], naming: Naming) -> Iterator[tuple[str, Source | None]]:
    """The names that are taken, in the folder or in a tar, and by which source, if by one."""
    last = None
    for source in sources:
        if not source.root.is_table:  # Rows have no names to share.
            yield naming.name(source), source
        if source.root.is_shard and not (last and in_one_shard(last, source)):
            yield naming.file_name(source) + "/", source
            yield from ((name, None) for name in set(source.root.other_arrays))
        last = source


def _clash(
    prefix: str, name: str, first: Source | None, second: Source | None, in_case_only: bool
) -> UsageError:
    if first and second:
        why = ", since letter case does not count there" if in_case_only else ""
        return UsageError(
            f"{first.location} and {second.location} would both be written as "
            f"{prefix}{name.rstrip('/')}{why}; rename one, or name the folder that holds both"
        )
    source = first or second
    assert source
    return UsageError(
        f"{source.location} would become {name.removeprefix(source.root.prefix)}, which that tar holds "
        "already; use --format tiff, or give -o a .npy"
    )
