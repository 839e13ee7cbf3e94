"""NumPy's functions and operators for the values of an ONNX graph.

Code that is written against `ops`, such as a task's `link`, adds nodes to a graph when it is given
a `Value` and an `Ops`. Arrays and numbers may be mixed in, and become constants.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from dogs_cats.models.onnx.builder import OPSET, Builder

_END = np.iinfo(np.int64).max
_FEWEST_TO_HALVE = 1000
Shape = tuple[int | None, ...]


def _operator(kind: str, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    def apply(value: "Value", other: Any) -> "Value":
        operands = (other, value) if reflected else (value, other)
        return value.ops.node(kind, *value.ops.alike(*operands, floats=kind == "Div"))

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    ops: "Ops"
    name: str
    dtype: np.dtype
    shape: Shape
    """None for a length that is known only when the graph runs."""

    __array_ufunc__ = None  # so that `array * value` comes here

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", reflected=True)
    __and__, __or__, __pow__ = _operator("And"), _operator("Or"), _operator("Pow")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")

    def __neg__(self) -> "Value":
        return self.ops.node("Neg", self)

    def __invert__(self) -> "Value":
        return self.ops.node("Not", self)

    def __bool__(self) -> bool:
        raise TypeError("A graph's value is not known until the graph runs. Use `ops.where`.")

    def __getitem__(self, index: Any) -> "Value":
        """By slices, whole numbers, None and `...`."""
        parts = list(index) if isinstance(index, tuple) else [index]
        if ... in parts:
            at, named = parts.index(...), sum(part not in (None, ...) for part in parts)
            parts[at : at + 1] = [slice(None)] * (len(self.shape) - named)
        result, axis = self, 0
        for part in parts:
            if part is None:
                result = self.ops.node("Unsqueeze", result, _integers(axis))
            elif not isinstance(part, slice):
                result = self.ops.take(result, part, axis)
                continue
            elif part != slice(None):
                step = part.step or 1
                first, last = (0, _END) if step > 0 else (-1, -_END)
                start = first if part.start is None else part.start
                stop = last if part.stop is None else part.stop
                result = self.ops.node("Slice", result, *map(_integers, (start, stop, axis, step)))
            axis += 1
        return result

    def astype(self, dtype: Any) -> "Value":
        if self.dtype == dtype:
            return self
        return self.ops.node("Cast", self, to=_element_type(dtype))

    @property
    def description(self) -> onnx.ValueInfoProto:
        return onnx.helper.make_tensor_value_info(self.name, _element_type(self.dtype), self.shape)


def _element_type(dtype: Any) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _integers(*numbers: int) -> np.ndarray:
    return np.array(numbers, np.int64)


def _of_floats(kind: str) -> Callable[..., Value]:
    return lambda ops, x: ops.node(kind, *ops.alike(x, floats=True))


def _of_two(kind: str) -> Callable[..., Value]:
    return lambda ops, x, y: ops.node(kind, *ops.alike(x, y))


def _reduction(kind: str) -> Callable[..., Value]:
    def reduce(ops: "Ops", x: Value, axis: int, keepdims: bool = False) -> Value:
        if x.dtype == bool:
            x = x.astype(np.int32)
        return ops.node(kind, x, _integers(axis), keepdims=keepdims)

    return reduce


class Ops:
    """Floats are float32. Whole numbers are int32 where they can be, which GPUs prefer."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder

    def value(self, name: str, dtype: Any, shape: Sequence[int | None]) -> Value:
        """One that the graph already has."""
        return Value(self, name, np.dtype(dtype), tuple(shape))

    def constant(self, array: Any) -> Value:
        """A large one is stored in float16, if that changes none of its numbers."""
        array = np.asarray(array)
        if array.dtype == np.float32 and array.size >= _FEWEST_TO_HALVE:
            with np.errstate(over="ignore"):
                halved = array.astype(np.float16)
            if np.array_equal(halved, array):
                return self.constant(halved).astype(np.float32)
        return self.value(self.builder.constant(array), array.dtype, array.shape)

    def node(self, kind: str, *inputs: Value | np.ndarray, **attributes: Any) -> Value:
        """Adds an ONNX operator with one output. ONNX checks it, and gives its type and shape."""
        values = [each if isinstance(each, Value) else self.constant(each) for each in inputs]
        names = [each.name for each in values]
        name = self.builder.op(kind, *names, **attributes)
        whole_numbers = {  # shapes depend on them
            value.name: onnx.numpy_helper.from_array(given)
            for value, given in zip(values, inputs, strict=True)
            if isinstance(given, np.ndarray) and given.dtype == np.int64
        }
        found = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(kind, OPSET),
            onnx.helper.make_node(kind, names, [name], **attributes),
            {each.name: each.description.type for each in values},
            whole_numbers,
        )[name].tensor_type
        shape = [axis.dim_value if axis.HasField("dim_value") else None for axis in found.shape.dim]
        return self.value(name, onnx.helper.tensor_dtype_to_np_dtype(found.elem_type), shape)

    def alike(self, *operands: Any, floats: bool = False) -> list[Value]:
        """In one type, since ONNX converts none by itself."""
        given = [each if isinstance(each, Value) else np.asarray(each) for each in operands]
        kinds = {each.dtype.kind for each in given}
        dtype: Any = np.int32
        if floats or "f" in kinds:
            dtype = np.float32
        elif kinds == {"b"}:
            dtype = bool
        converted = (each.astype(dtype) for each in given)
        return [each if isinstance(each, Value) else self.constant(each) for each in converted]

    abs, exp, log, sqrt = map(_of_floats, ("Abs", "Exp", "Log", "Sqrt"))
    floor, round = map(_of_floats, ("Floor", "Round"))
    maximum, minimum, equal = map(_of_two, ("Max", "Min", "Equal"))
    sum, prod, max, min = map(_reduction, ("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin"))

    def add_float64(self, x: Value, number: float) -> Value:
        return self.node("Add", x.astype(np.float64), np.array(number, np.float64))

    def arange(self, stop: Value) -> Value:
        return self.node("Range", *self.alike(0, stop, 1))

    def length(self, x: Value, axis: int) -> Value:
        return self.take(self.node("Shape", x), axis)

    def argmax(self, x: Value, axis: int) -> Value:
        return self.node("ArgMax", x, axis=axis, keepdims=0)

    def where(self, condition: Any, x: Any, y: Any) -> Value:
        return self.node("Where", condition, *self.alike(x, y))

    def clip(self, x: Value, low: float, high: float) -> Value:
        return self.node("Clip", *self.alike(x, low, high))

    def take(self, x: Any, indices: Any, axis: int = 0) -> Value:
        if not isinstance(indices, Value):
            indices = np.asarray(indices, np.int64)
        source = x if isinstance(x, Value) else self.alike(x)[0]
        return self.node("Gather", source, indices, axis=axis)

    def concatenate(self, parts: Sequence[Any], axis: int = 0) -> Value:
        return self.node("Concat", *self.alike(*parts), axis=axis)

    def transpose(self, x: Value, axes: Sequence[int]) -> Value:
        return self.node("Transpose", x, perm=list(axes))
