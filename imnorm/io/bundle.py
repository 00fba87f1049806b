"""A JSON header and named arrays in one `.npz`: the container of models and partial fits."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from imnorm.errors import ImnormError, UsageError
from imnorm.io import storage
from imnorm.io.arrays import Array, Tensors
from imnorm.version import __version__

MOST_BYTES = 64 << 30
_KINDS = {"imnorm-model": "a model", "imnorm-partial": "a partial fit, for imnorm merge"}


def write_bundle(file: BinaryIO, kind: str, header: dict[str, Any], arrays: Mapping[str, Any]) -> None:
    shapes = {name: list(array.shape) for name, array in arrays.items()}
    header = {"format": kind, "written_by": __version__, **header, "arrays": shapes}
    np.savez(file, header=np.array(json.dumps(header)), **arrays)


@contextlib.contextmanager
def read_bundle(
    location: str, kind: str, newest: int, with_arrays: bool = True
) -> Iterator[tuple[dict[str, Any], dict[str, Array]]]:
    """The header and arrays. What goes wrong as the caller makes sense of them is reported as damage."""
    with reporting_damage(location), storage.open_file(location) as file:
        tensors = Tensors(file)
        if "header" not in tensors:
            raise UsageError(f"it has no imnorm header; give {_KINDS[kind]}, as imnorm fit writes it")
        if tensors.unpacked_bytes() > MOST_BYTES:
            raise UsageError(
                f"it unpacks to more than the limit of {MOST_BYTES >> 30} GiB; fit a smaller model"
            )
        header = json.loads(str(tensors.open("header", text=True).whole()))
        if header["format"] != kind:
            raise UsageError(f"it is {_KINDS[header['format']]}; give {_KINDS[kind]}")
        if header["version"] > newest:
            raise UsageError(
                f"its format version {header['version']} is newer than this imnorm's {newest}; upgrade imnorm"
            )
        if {*header["arrays"], "header"} != set(tensors):
            raise ValueError("its arrays are not those that its header lists")
        stored = ((name, tensors[name]) for name in header["arrays"] if with_arrays)
        arrays = {
            name: np.array(values, values.dtype.newbyteorder("="), order="C") for name, values in stored
        }
        if any(list(array.shape) != header["arrays"][name] for name, array in arrays.items()):
            raise ValueError("an array's shape is not as its header says")
        yield header, arrays


@contextlib.contextmanager
def reporting_damage(location: str) -> Iterator[None]:
    with storage.naming(location, UsageError):
        try:
            yield
        except ImnormError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
            raise UsageError(f"it is damaged ({error}); fetch or fit it again") from error
