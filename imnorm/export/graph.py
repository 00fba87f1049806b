"""Write an ONNX graph as arithmetic. A function that gets no `Value` works its result out with NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from imnorm.errors import UsageError
from imnorm.extras import need
from imnorm.kernels.jit import Array
from imnorm.version import __version__

# ONNX 1.8 (2020) has every operator that is needed.
OPSET, IR_VERSION = 13, 7
MOST_BYTES = (1 << 31) - (1 << 24)  # Protobuf's limit, less room for the nodes.

Term = Any  # A `Value`, an array or a number.
Axes = Sequence[int | str]  # A name marks a free axis.


class Graph:
    def __init__(self) -> None:
        self._onnx = need("onnx", "onnx", "export --to onnx")
        self.prefix = "input"  # Of the names from here on, so that a viewer shows each node's step.
        self._nodes: list[Any] = []
        self._constants: list[tuple[str, Array]] = []
        self._inputs: list[Any] = []

    def input(self, name: str, dtype: Any, axes: Axes) -> Value:
        self._inputs.append(self._declared(name, dtype, axes))
        return Value(self, name)

    def constant(self, values: Term, dtype: Any = np.float64) -> Value:
        name = f"{self.prefix}/constant_{len(self._constants)}"
        self._constants.append((name, np.asarray(values, dtype)))
        return Value(self, name)

    def node(self, operator: str, *terms: Term, outputs: int = 1, **attributes: Any) -> Value:
        """The operator's first output. Arrays and numbers among the terms become float64 constants."""
        inputs = [(term if isinstance(term, Value) else self.constant(term)).name for term in terms]
        name = f"{self.prefix}/{operator}_{len(self._nodes)}"
        names = [name, *(f"{name}_{index}" for index in range(1, outputs))]
        self._nodes.append(self._onnx.helper.make_node(operator, inputs, names, name, **attributes))
        return Value(self, name)

    def type_code(self, dtype: Any) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def serialised(self, result: Value, name: str, dtype: Any, axes: Axes, notes: dict[str, str]) -> bytes:
        """The model whose only output is `result`."""
        helper = self._onnx.helper
        nodes, used = [helper.make_node("Identity", [result.name], [name], name)], {result.name}
        for node in reversed(self._nodes):
            if node.output[0] in used:
                nodes.append(node)
                used.update(node.input)
        constants = [(label, values) for label, values in self._constants if label in used]
        if (size := sum(values.nbytes for _, values in constants)) > MOST_BYTES:
            raise UsageError(
                f"the model's arrays take {size / (1 << 30):,.1f} GiB and an ONNX file holds 2; "
                "fit after a smaller resize, on fewer samples or components, or with zca --patch"
            )
        model = helper.make_model(
            helper.make_graph(nodes[::-1], "imnorm", self._inputs, [self._declared(name, dtype, axes)]),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="imnorm",
            producer_version=__version__,
        )
        helper.set_model_props(model, notes)
        for label, values in constants:
            model.graph.initializer.append(self._onnx.numpy_helper.from_array(values, label))
        return model.SerializeToString()

    def _declared(self, name: str, dtype: Any, axes: Axes) -> Any:
        return self._onnx.helper.make_tensor_value_info(name, self.type_code(dtype), list(axes))


def _binary(operator: str, swapped: bool = False) -> Callable[[Value, Term], Value]:
    def method(value: Value, other: Term) -> Value:
        return value.graph.node(operator, *((other, value) if swapped else (value, other)))

    return method


class Value:
    """A tensor in a graph. Numbers are float64 throughout, indices and lengths too."""

    __array_ufunc__ = None  # NumPy then leaves `array * value` to this class.

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name

    __add__, __radd__ = _binary("Add"), _binary("Add", swapped=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swapped=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swapped=True)
    __lt__, __gt__, __and__ = _binary("Less"), _binary("Greater"), _binary("And")
    __pow__, __matmul__ = _binary("Pow"), _binary("MatMul")

    def __abs__(self) -> Value:
        return self.through("Abs")

    def through(self, operator: str, *terms: Term, **attributes: Any) -> Value:
        return self.graph.node(operator, self, *terms, **attributes)

    def cast(self, dtype: Any) -> Value:
        return self.through("Cast", to=self.graph.type_code(dtype))

    def truncated(self) -> Value:
        """Older runtimes have no Floor or Ceil for float64."""
        return self.cast(np.int64).cast(np.float64)

    def length(self, axis: int) -> Value:
        return self.through("Shape").take(axis, 0).cast(np.float64)

    def reshape(self, *sizes: int) -> Value:
        """A size of 0 keeps that axis as it is."""
        return self.through("Reshape", self.integers(sizes))

    def transpose(self, *order: int) -> Value:
        return self if list(order) == sorted(order) else self.through("Transpose", perm=order)

    def take(self, indices: Term, axis: int) -> Value:
        return self.through("Gather", self.integers(indices), axis=axis)

    def trimmed(self, axis: int, before: int, after: int) -> Value:
        """Without this many entries at each end of an axis."""
        ends = (before, -after or np.iinfo(np.int64).max, axis)
        return self.through("Slice", *(self.integers([each]) for each in ends))

    def sum(self, axes: Sequence[int], keep: bool = True) -> Value:
        return self.through("ReduceSum", self.integers(axes), keepdims=int(keep))

    def integers(self, term: Term) -> Value:
        return term.cast(np.int64) if isinstance(term, Value) else self.graph.constant(term, np.int64)


def _function(operator: str, in_numpy: Callable[..., Any]) -> Callable[..., Term]:
    def function(*terms: Term) -> Term:
        graph = next((term.graph for term in terms if isinstance(term, Value)), None)
        return graph.node(operator, *terms) if graph else in_numpy(*terms)

    return function


maximum, minimum = _function("Max", np.maximum), _function("Min", np.minimum)
sqrt, sin, rint = _function("Sqrt", np.sqrt), _function("Sin", np.sin), _function("Round", np.rint)
where = _function("Where", np.where)


def clip(values: Term, low: Term, high: Term) -> Term:
    return minimum(maximum(values, low), high)


def arange(count: Term) -> Term:
    if not isinstance(count, Value):
        return np.arange(float(count))
    return count.graph.node("Range", *map(count.integers, (0, count, 1))).cast(np.float64)


def reciprocal(values: Term) -> Term:
    """1 / values, and 0 where they are not positive: flat data maps to 0."""
    positive = values > 0
    return where(positive, 1 / where(positive, values, 1.0), 0.0)
