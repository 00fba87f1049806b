"""A user's ONNX network, with a recipe's graph put in front of one of its inputs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from imnorm.errors import UsageError, listed
from imnorm.export import graph
from imnorm.export.ports import Port, Size
from imnorm.extras import need
from imnorm.io import storage
from imnorm.steps.batch import DType

_STANDARD_DOMAINS = ("", "ai.onnx")
_FLOATS = ("float16", "bfloat16", "float32", "float64")


class Network:
    # These are known after `connect`.
    _fed: str  # The input that the recipe feeds, in words.
    _takes_floats: bool

    def __init__(self, location: str, input_name: str | None) -> None:
        self._onnx = onnx = need("onnx", "onnx", "export --before")
        self.location, self._input_name = location, input_name
        with storage.naming(location, UsageError), storage.open_file(location) as file:
            data = file.read()
        try:
            self._model = onnx.load_model_from_string(data)
        except need("google.protobuf.message", "onnx", "export --before").DecodeError:
            self._model = onnx.ModelProto()
        if not (self._model.graph.input and self._model.graph.output):
            raise UsageError(f"{location} is not an ONNX network; give --before a .onnx file")
        self.files = [location, *self._load_weights()]
        # Old networks list their weights among their inputs.
        weights = {each.name for each in self._model.graph.initializer}
        self._inputs = [each for each in self._model.graph.input if each.name not in weights]

    def _load_weights(self) -> list[str]:
        """Read those that lie in files beside the network, and give these files."""
        external, folder = self._onnx.external_data_helper, os.path.dirname(self.location)
        tensors = filter(external.uses_external_data, _parts(self._model, self._onnx.TensorProto))
        files = sorted({os.path.join(folder, external.ExternalDataInfo(each).location) for each in tensors})
        try:
            self._check_size(sum(map(os.path.getsize, files)))
            external.load_external_data_for_model(self._model, folder)
        except UsageError:
            raise
        except (OSError, ValueError, self._onnx.checker.ValidationError) as error:
            raise UsageError(
                f"{self.location} keeps its weights in {listed(files)}, which cannot be read "
                f"({storage.cause(error)}); put a local copy of each beside it"
            ) from error
        return files

    def _check_size(self, size: int) -> None:
        if size > graph.MOST_BYTES:
            raise UsageError(
                f"with {self.location} the graph takes {size / (1 << 30):,.1f} GiB and an ONNX file holds 2; "
                "drop --before, and run the two graphs in turn"
            )

    def unused_name(self, name: str) -> str:
        """One that no value or node has, and that none starts with as a folder."""
        kinds = self._onnx.NodeProto, self._onnx.ValueInfoProto, self._onnx.TensorProto
        taken = set()
        for part in _parts(self._model.graph, kinds):
            taken |= {each.partition("/")[0] for each in (part.name, *getattr(part, "output", ()))}
        while name in taken:
            name += "_"
        return name

    def connect(self, source: Port, target: Port, is_arranged: bool) -> tuple[Port, Port]:
        """The ports as they must be to feed this network. `is_arranged` settles `target`'s layout."""
        fed = self._fed_input(target)
        dtype, shape = self._dtype(fed), _shape(fed)
        self._fed = f"the input '{fed.name}' of {self.location}"
        if dtype not in (*_FLOATS, target.dtype):
            self._refuse(f"takes {dtype}, and the model gives {target.dtype}", "it may normalise by itself")
        if not is_arranged:
            target = self._arranged(target, shape)
        shape = shape or [""] * len(target.shape)
        if not _fits(target.shape, shape):
            self._refuse(
                f"takes {_spelled(shape)}, and the model gives {target.layout} {_spelled(target.shape)}",
                "check --out-layout, or fit with the resize and the rgb or gray that the network needs",
            )
        # What the network fixes of the free axes, the new input has to fix.
        settled = {
            ours: theirs for ours, theirs in zip(target.shape, shape, strict=True) if _settles(theirs, ours)
        }
        if not settled.keys() <= set(source.shape):
            self._refuse(
                f"takes {_spelled(shape)}, and the size of the model's results varies",
                "give its resize a size or a --crop",
            )
        if isinstance(shape[0], str) and shape[0]:
            settled["batch"] = shape[0]
        source, target = (
            port._replace(shape=[settled.get(size, size) for size in port.shape]) for port in (source, target)
        )
        self._takes_floats = dtype in _FLOATS
        return source._replace(name=self.unused_name("picture")), target._replace(name=fed.name, dtype=dtype)

    def notices(self, result_type: DType) -> list[str]:
        if result_type.kind == "f" or not self._takes_floats:
            return []
        return [f"{self._fed} gets {result_type} levels as floats; end the recipe with rescale for 0 to 1"]

    def _refuse(self, cause: str, way_out: str) -> NoReturn:
        raise UsageError(f"{self._fed} {cause}; {way_out}")

    def _dtype(self, port: Any) -> str:
        code = port.type.tensor_type.elem_type
        return np.dtype(self._onnx.helper.tensor_dtype_to_np_dtype(code)).name if code else "no tensor"

    def _fed_input(self, target: Port) -> Any:
        found = self._inputs
        if self._input_name:
            found = [each for each in found if each.name == self._input_name]
        elif len(found) > 1:
            found = [each for each in found if len(_shape(each)) in (0, len(target.shape))]
            found = [each for each in found if self._dtype(each) in (*_FLOATS, target.dtype)]
        if len(found) != 1:
            names = listed(f"'{each.name}'" for each in self._inputs) if self._inputs else "none"
            raise UsageError(
                f"the inputs of {self.location} are {names}; name the picture's with --network-input"
            )
        return found[0]

    def _arranged(self, target: Port, shape: list[Size]) -> Port:
        """`target` with its channels where the network has them."""
        sizes = {"c": 1} | target.sizes()
        sides = "".join(axis for axis in target.layout if axis in "dhwl")
        if not sides:
            return target
        layouts = [f"nc{sides}", f"n{sides}c"]
        if sizes["c"] == 1 and len(shape) == 1 + len(sides):
            layouts = [f"n{sides}"]
        choices = [target._replace(layout=each, shape=[sizes[axis] for axis in each]) for each in layouts]
        fitting = [each for each in choices if not shape or _fits(each.shape, shape)]
        if len(fitting) > 1:
            fitting = [
                each for each in fitting if shape and _is_channels(shape[each.layout.index("c")], sizes["c"])
            ]
            if len(fitting) != 1:
                self._refuse("does not tell where its channels are", "give --out-layout nchw or nhwc")
        return fitting[0] if fitting else choices[0]

    def raise_opset(self, least: int) -> int:
        """Convert the network if it is older than the recipe's graph, and give the opset of both."""
        onnx, imports = self._onnx, self._model.opset_import
        opset = max((each.version for each in imports if each.domain in _STANDARD_DOMAINS), default=None)
        if opset is None:
            imports.append(onnx.helper.make_opsetid("", least))
        elif opset >= least:
            return opset
        else:
            # From IR version 4 on, the constants that a conversion adds need not be inputs.
            self._model.ir_version = max(self._model.ir_version, 4)
            inliner = need("onnx.inliner", "onnx", "export --before")
            try:
                self._model = onnx.version_converter.convert_version(
                    inliner.inline_local_functions(self._model), least
                )
            except (
                RuntimeError,
                IndexError,  # From older releases, for an unknown operator.
                onnx.version_converter.ConvertError,
                onnx.shape_inference.InferenceError,
            ) as error:
                way_out = ", or drop --precision" if least > graph.OPSET else ""
                raise UsageError(
                    f"{self.location} cannot be converted from opset {opset} to {least} "
                    f"({str(error).strip().rpartition(': ')[2]}); "
                    f"export the network at opset {least}{way_out}"
                ) from error
        return least

    def behind(self, front: Any) -> bytes:
        """One model, in which the output of `front` takes the place of the input of that name."""
        model, (joint,) = self._model, front.graph.output
        self._check_size(model.ByteSize() + front.ByteSize())
        others = [each for each in self._inputs if each.name != joint.name]
        _replace(model.graph.input, [*front.graph.input, *others])
        _replace(model.graph.node, [*front.graph.node, *model.graph.node])
        model.graph.initializer.extend(front.graph.initializer)
        if joint.name not in {each.name for each in (*model.graph.value_info, *model.graph.output)}:
            model.graph.value_info.append(joint)
        model.ir_version = max(model.ir_version, front.ir_version)
        notes = {each.key: each.value for each in (*model.metadata_props, *front.metadata_props)}
        self._onnx.helper.set_model_props(model, notes)
        return model.SerializeToString()

    def outputs(self) -> list[dict[str, Any]]:
        return [
            {"name": each.name, "dtype": self._dtype(each), "shape": [size or "?" for size in _shape(each)]}
            for each in self._model.graph.output
        ]


def _parts(message: Any, kinds: Any) -> Iterator[Any]:
    """All parts of these kinds, those in branches, loops and functions too."""
    for field in message.DESCRIPTOR.fields:
        if not field.message_type:
            continue
        value = getattr(message, field.name)
        if hasattr(value, "DESCRIPTOR"):
            value = [value] if message.HasField(field.name) else []
        for part in value:
            if isinstance(part, kinds):
                yield part
            yield from _parts(part, kinds)


def _replace(field: Any, items: list[Any]) -> None:
    del field[:]
    field.extend(items)


def _shape(port: Any) -> list[Size]:
    """A free axis has its name, which may be empty. The list is empty if the rank is not declared."""
    return [
        axis.dim_value if axis.dim_value > 0 else axis.dim_param for axis in port.type.tensor_type.shape.dim
    ]


def _fits(ours: list[Size], theirs: list[Size]) -> bool:
    if len(ours) != len(theirs):
        return False
    return all(a == b or isinstance(a, str) or isinstance(b, str) for a, b in zip(ours, theirs, strict=True))


def _settles(theirs: Size, ours: Size) -> bool:
    return isinstance(theirs, int) and isinstance(ours, str)


def _is_channels(size: Size, channels: Size) -> bool:
    return size == channels or str(size).lower() == "c" or "chan" in str(size).lower()


def _spelled(shape: list[Size]) -> str:
    return f"({', '.join(str(size or '?') for size in shape)})"
