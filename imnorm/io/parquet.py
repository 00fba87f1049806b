"""Parquet files whose rows hold pictures, as Hugging Face datasets store them: a struct of bytes and path."""

from __future__ import annotations

import bisect
import contextlib
import copy
import functools
import io
import itertools
import json
import os
import re
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np

from imnorm import extras
from imnorm.errors import ImnormError, InputError, UsageError, listed
from imnorm.io import kept_open, storage
from imnorm.io.selection import Globs
from imnorm.io.sources import Root, Source

FEATURES_KEY = b"huggingface"
BATCH_BYTES = 1 << 20
_WAITING_BYTES = 32 << 20  # Of rows that were passed on the way to another thread's.
_OPEN_FILES = 6
_OPEN_GROUPS = 4
_PLACES = re.compile("box|polygon|keypoint|segmentation|landmark")

_lock = threading.Lock()
_cursors: dict[object, _Cursor] = {}


def _forget() -> None:
    with _lock:
        _cursors.clear()


kept_open.forgetters.append(_forget)


class NoPictures(UsageError):
    """A table without the column that is wanted."""


def arrow(module: str = "pyarrow") -> Any:
    return extras.need(module, "parquet", "Parquet")


@contextlib.contextmanager
def reporting_damage() -> Iterator[None]:
    try:
        yield
    except ImnormError:
        raise
    except (arrow().ArrowException, OSError, ValueError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"the Parquet file is damaged or cut short ({reason}); fetch it again") from error


def parsed(file: BinaryIO) -> Any:
    """Read through a small buffer, so that not even one row group need fit in memory."""
    with reporting_damage():
        return arrow("pyarrow.parquet").ParquetFile(
            file, buffer_size=BATCH_BYTES, pre_buffer=False, page_checksum_verification=True
        )


def open_table(file: Source) -> BinaryIO:
    """A store is asked for just the columns that are read."""
    if storage.is_url(file.location):
        return storage.open_file(file.location + (file.member or ""), read_ahead=False)
    return file.root.open(file)


def features_of(schema: Any) -> dict[str, Any]:
    """What Hugging Face says that each column is."""
    try:
        features = json.loads(schema.metadata[FEATURES_KEY])["info"]["features"]
        return {name: feature for name, feature in features.items() if isinstance(feature, dict)}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


class Table(Root):
    """One column of pictures. Its rows are named `prefix` and their number, which counts from 0."""

    is_shard = is_table = True

    def __init__(
        self, file: Source, prefix: str, column: str | None, label_column: str | None, masks: Globs
    ) -> None:
        super().__init__(prefix)
        self.file = file
        with open_table(file) as opened, reporting_damage():
            table = parsed(opened)
            schema, features = table.schema_arrow, features_of(table.schema_arrow)
            pictures = [each.name for each in schema if _is_picture(each, features.get(each.name))]
            self.mask_columns = [name for name in pictures if name != column and masks.match(name)]
            pictures = [name for name in pictures if name not in self.mask_columns]
            self.column = _picture_column(schema, pictures, column)
            self.other_pictures = [name for name in pictures if name != self.column]
            # Boxes and outlines are lists, or structs of them.
            nested = [each.name for each in schema if each.type.num_fields and not _has_bytes(each.type)]
            self.nested_columns = [
                name for name in nested if _PLACES.search(f"{name} {schema.field(name).type}")
            ]
            self.label_column = _label_column(schema, features, label_column)
            self.has_labels = bool(self.label_column)
            self.classes = features.get(self.label_column or "", {}).get("names") or None
            self.is_struct = _has_bytes(schema.field(self.column).type)
            self.starts, self.row_bytes = self._row_groups(table.metadata)
            self.suffix = ".npy" if self._first_path(table).endswith(".npy") else ""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def masks_of(self, source: Source) -> list[Source]:
        return [table.row(source.member) for table in self._mask_tables]

    @functools.cached_property
    def _mask_tables(self) -> list[Table]:
        tables = [copy.copy(self) for _ in self.mask_columns]
        for table, column in zip(tables, self.mask_columns, strict=True):
            table.column, table.is_struct, table.suffix = column, True, ""
        return tables

    @property
    def leaf(self) -> str:
        return f"{self.column}.bytes" if self.is_struct else self.column

    def _row_groups(self, metadata: Any) -> tuple[list[int], list[int]]:
        """Where each starts, then the end; and the mean size of each one's pictures."""
        leaf = [metadata.schema.column(at).path for at in range(metadata.num_columns)].index(self.leaf)
        groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
        sizes = [each.column(leaf).total_uncompressed_size // max(each.num_rows, 1) + 1 for each in groups]
        return [0, *itertools.accumulate(each.num_rows for each in groups)], sizes

    def _first_path(self, table: Any) -> str:
        if not self.is_struct or table.schema_arrow.field(self.column).type.get_field_index("path") < 0:
            return ""
        for batch in table.iter_batches(1, columns=[f"{self.column}.path"], use_threads=False):
            return str((batch.column(0)[0].as_py() or {}).get("path"))
        return ""

    def group_of(self, row: int) -> int:
        return bisect.bisect_right(self.starts, row) - 1

    def row(self, row: int) -> Source:
        size = self.row_bytes[self.group_of(row)]
        return Source(self, f"{self.prefix}{row}{self.suffix}", size, self.file.stamp, row)

    def location(self, source: Source) -> str:
        return f"{self.file.location} row {source.member}"

    def file_of(self, source: Source) -> str | None:
        return self.file.root.file_of(self.file)

    def label_of(self, source: Source) -> str | None:
        if not self.has_labels:
            return self.file.root.label_of(self.file)
        names, codes = self._labels
        return names[codes[source.member]]

    @functools.cached_property
    def _labels(self) -> tuple[list[str | None], Any]:
        """The distinct labels, and which of them each row has."""
        numbers: dict[Any, int] = {}
        codes, at = np.empty(self.starts[-1], np.int32), 0
        with storage.naming(self.file.location), open_table(self.file) as opened, reporting_damage():
            for batch in parsed(opened).iter_batches(4096, columns=[self.label_column], use_threads=False):
                values = batch.column(0).to_pylist()
                if values and any(isinstance(value, list | dict | bytes) for value in values):
                    raise UsageError(
                        f"its column {self.label_column} holds no single label; choose another --label-column"
                    )
                codes[at : at + len(values)] = [numbers.setdefault(value, len(numbers)) for value in values]
                at += len(values)
        return [self._label_text(value) for value in numbers], codes.astype(np.min_scalar_type(len(numbers)))

    def _label_text(self, value: Any) -> str | None:
        if value is None or value != value or value == "":
            return None
        if self.classes and isinstance(value, int) and value != -1:  # Hugging Face's mark of a test row.
            return self.classes[value] if value in range(len(self.classes)) else None
        return str(int(value) if isinstance(value, bool) else value)

    def open(self, source: Source) -> BinaryIO:
        return io.BytesIO(self._read_one(source))

    def read(self, sources: Sequence[Source]) -> list[bytes | Exception]:
        """One thread at a time takes its whole run, so that the file is read forwards."""
        with contextlib.ExitStack() as turn:
            with contextlib.suppress(OSError, ValueError):  # Each row will then meet the error.
                turn.enter_context(self._cursor().lock)
            return super().read(sources)

    def _read_one(self, source: Source) -> bytes:
        cursor = self._cursor()
        with cursor.lock, reporting_damage():
            data = cursor.take(source.member)
        if data is None:
            raise InputError(
                f"its column {self.column} holds no bytes; embed the pictures, or give their paths to "
                "--files-from"
            )
        return data

    def _cursor(self) -> _Cursor:
        key = (self.file.location, self.file.size, self.file.stamp, self.column, os.getpid())
        with _lock:
            cursor = _cursors[key] = _cursors.pop(key) if key in _cursors else _Cursor(self)
            if len(_cursors) > _OPEN_FILES:
                del _cursors[next(iter(_cursors))]
        return cursor


class Rows(Sequence[Source]):
    """A table's rows as sources. Each is made when it is asked for, so they take no memory."""

    def __init__(self, table: Table) -> None:
        self.table = table

    def __len__(self) -> int:
        return self.table.starts[-1]

    def __getitem__(self, row: Any) -> Any:
        return self.table.row(range(len(self))[row])


class _Cursor:
    """An open column, which all threads share. They ask for rows nearly in order."""

    def __init__(self, table: Table) -> None:
        self.lock = threading.RLock()
        self._table = table
        file = open_table(table.file)
        weakref.finalize(self, file.close)
        self._file = parsed(file)
        self._groups: dict[int, tuple[int, Iterator[Any]]] = {}  # The next row of each, and its batches.
        self._waiting: dict[int, bytes | None] = {}
        self._waiting_bytes = 0

    def take(self, row: int) -> bytes | None:
        while row not in self._waiting:
            self._read_towards(row)
        return self._pop(row)

    def _pop(self, row: int) -> bytes | None:
        data = self._waiting.pop(row)
        self._waiting_bytes -= len(data or b"") + 128
        return data

    def _read_towards(self, row: int) -> None:
        table, group = self._table, self._table.group_of(row)
        while self._waiting_bytes > _WAITING_BYTES:
            self._pop(next(iter(self._waiting)))
        at, batches = self._groups.pop(group, (row + 1, iter(())))
        if at > row:
            rows = min(BATCH_BYTES // table.row_bytes[group] + 1, 256)
            batches = self._file.iter_batches(rows, [group], [table.leaf], use_threads=False)
            at = table.starts[group]
        batch = next(batches, None)
        if batch is None:
            raise ValueError("a row group ends early")
        column = batch.column(0).flatten()[0] if table.is_struct else batch.column(0)
        for data in column.to_pylist():
            if at not in self._waiting:
                self._waiting[at] = data
                self._waiting_bytes += len(data or b"") + 128
            at += 1
        if at < table.starts[group + 1]:
            self._groups[group] = at, batches
        if len(self._groups) > _OPEN_GROUPS:
            del self._groups[next(iter(self._groups))]


def _is_bytes(kind: Any) -> bool:
    types = arrow().types
    return types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind)


def _has_bytes(kind: Any) -> bool:
    return arrow().types.is_struct(kind) and any(
        field.name == "bytes" and _is_bytes(field.type) for field in kind
    )


def _is_picture(field: Any, feature: dict[str, Any] | None) -> bool:
    """Sound and video are stored in the same way."""
    return _has_bytes(field.type) and (feature or {}).get("_type", "Image") == "Image"


def _picture_column(schema: Any, pictures: list[str], wanted: str | None) -> str:
    if wanted is None and len(pictures) == 1:
        return pictures[0]
    if wanted is None and pictures:
        raise UsageError(
            f"it has several columns of pictures ({listed(pictures)}); choose one with --column, "
            "or name those of masks with --label-masks"
        )
    if wanted in schema.names:
        kind = schema.field(wanted).type
        if _has_bytes(kind) or _is_bytes(kind):
            return str(wanted)
    problem = f"no column {wanted} of pictures" if wanted else "no column of pictures in Hugging Face's form"
    raise NoPictures(
        f"it has {problem}; name one that holds bytes with --column. It has: {listed(schema.names)}"
    )


def _label_column(schema: Any, features: dict[str, Any], wanted: str | None) -> str | None:
    """Unless one is asked for, it is the only column of classes, or the one named `label`."""
    if wanted and wanted not in schema.names:
        raise UsageError(f"it has no column {wanted} for --label-column. It has: {listed(schema.names)}")
    classes = [name for name in schema.names if features.get(name, {}).get("_type") == "ClassLabel"]
    if wanted or len(classes) == 1:
        return wanted or classes[0]
    has_plain_label = "label" in schema.names and not schema.field("label").type.num_fields
    return "label" if has_plain_label and not _is_bytes(schema.field("label").type) else None
