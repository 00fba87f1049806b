"""The resume record of an output folder. It is written before any output, so a kill cannot leave it behind.

An output is finished if it exists, its source is as recorded, and it is not the file that was there before.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from imnorm.errors import UsageError
from imnorm.io import sinks, storage

VERSION = 1


class Entry(NamedTuple):
    output: str
    size: int
    stamp: int | str
    replaces: str | None = None  # The version of an older file of this name.


class Record(NamedTuple):
    job: dict[str, Any]  # All that decides the outputs' bytes, other than the sources.
    entries: dict[str, Entry]


def record_name(shard: tuple[int, int] | None) -> str:
    return f"{sinks.TEMPORARY_PREFIX}resume{f'-{shard[0]}-of-{shard[1]}' if shard else ''}.jsonl"


def read_record(location: str) -> Record:
    with storage.naming(location, UsageError), storage.open_file(location) as file:
        try:
            header = json.loads(file.readline())
            if header["version"] > VERSION:
                raise UsageError(
                    "a newer imnorm wrote this resume record; upgrade, or start again with --overwrite"
                )
            return Record(
                dict(header["job"]),
                {entry.output: entry for entry in (Entry(*json.loads(line)) for line in file)},
            )
        except UsageError:
            raise
        except (ValueError, TypeError, KeyError) as error:
            raise UsageError("the resume record is damaged; start again with --overwrite") from error


def write_record(location: str, job: dict[str, Any], entries: Iterable[Entry]) -> None:
    encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
    with sinks.whole_file(location, overwrite=True) as file:
        file.write(encode({"version": VERSION, "job": job}).encode() + b"\n")
        for output, size, stamp, replaces in entries:
            rest = f",{encode(replaces)}" if replaces else ""
            file.write(
                f"[{encode(output)},{size},{stamp if type(stamp) is int else encode(stamp)}{rest}]\n".encode()
            )
