"""The resume record of an output folder. It is written before any output, so a kill cannot leave it behind.

An output is finished if it exists, its source is as recorded, and it is not the file that was there before.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from imnorm.errors import UsageError
from imnorm.io import sinks, storage

VERSION = 1


class Entry(NamedTuple):
    output: str
    size: int
    stamp: int | str
    replaces: int = 0  # The version of an older file of this name.


class Record:
    """Read as it is asked for: a job that asks in the order of writing holds one entry at a time.

    Unless `strict`, damage just ends the record.
    """

    def __init__(self, location: str, strict: bool) -> None:
        self.job: dict[str, Any] = {}  # All that decides the outputs' bytes, other than the sources.
        self._entries = self._read(location, strict)
        self._passed = {entry.output: entry for entry in itertools.islice(self._entries, 1)}

    def take(self, output: str) -> Entry | None:
        while output not in self._passed and (entry := next(self._entries, None)):
            self._passed[entry.output] = entry
        return self._passed.pop(output, None)

    def rest(self) -> Iterator[Entry]:
        return itertools.chain(self._passed.values(), self._entries)

    def _read(self, location: str, strict: bool) -> Iterator[Entry]:
        with storage.naming(location, UsageError), storage.open_file(location) as file:
            try:
                header = json.loads(file.readline())
                if header["version"] > VERSION:
                    raise ValueError("a newer imnorm wrote it")
                self.job = dict(header["job"])
                for line in file:
                    entry = Entry(*json.loads(line))
                    if (type(entry.output), type(entry.size), type(entry.replaces)) != (str, int, int):
                        raise ValueError("it is damaged")
                    yield entry
            except (ValueError, TypeError, KeyError, RecursionError) as error:
                if strict:
                    raise UsageError(
                        f"this resume record cannot be read ({error}); start again with --overwrite"
                    ) from error


def record_name(shard: tuple[int, int] | None) -> str:
    return f"{sinks.TEMPORARY_PREFIX}resume{f'-{shard[0]}-of-{shard[1]}' if shard else ''}.jsonl"


def write_record(location: str, job: dict[str, Any], entries: Iterable[Entry]) -> None:
    encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
    with sinks.whole_file(location, overwrite=True) as file:
        file.write(encode({"version": VERSION, "job": job}).encode() + b"\n")
        for output, size, stamp, replaces in entries:
            rest = f",{replaces}" if replaces else ""
            file.write(
                f"[{encode(output)},{size},{stamp if type(stamp) is int else encode(stamp)}{rest}]\n".encode()
            )
