"""The values that are fixed before a run, however the exporter spelled them.

Tensors are lazy and nothing large is kept, so a weight is in memory only while it is read or written.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from .codes import quantize_linear
from .graphs import MICROSOFT, attribute, optional_input

Array = npt.NDArray[Any]
Tensor = ir.TensorProtocol
_Rule = Callable[[ir.Node, Sequence[Any]], Tensor | None]  # from a node and its inputs' tensors

_DEEPEST_CHAIN = 32
_LARGEST_KEPT = 64  # elements
_FOLDED = "ascend.folded"


def constant_tensor(value: ir.Value | None, _depth: int = 0) -> Tensor | None:
    """The value's content, not yet read, or None if it can change between runs.

    An initializer that is also a graph input can be fed, and is no constant. DequantizeLinear is never folded.
    """
    if value is None:
        return None
    node = value.producer()
    if node is None:
        return None if value.is_graph_input() else value.const_value
    rule = _RULES.get((node.domain, node.op_type))
    if rule is None or _depth > _DEEPEST_CHAIN:
        return None
    # Only a success is remembered: a later rewrite can make a value constant, but never the reverse.
    if _FOLDED not in value.meta:
        inputs = []
        for operand in node.inputs:
            inputs.append(constant_tensor(operand, _depth + 1))
            if operand is not None and inputs[-1] is None:
                return None
        try:
            tensor = rule(node, inputs)
            if isinstance(tensor, ir.LazyTensor) and tensor.size <= _LARGEST_KEPT and tensor not in inputs:
                tensor = ir.Tensor(tensor.numpy(), tensor.dtype)
        except (ValueError, IndexError, TypeError, AttributeError):  # an invalid node, for the runtime to report
            return None
        if tensor is None:
            return None
        value.meta[_FOLDED] = tensor
    folded: Tensor = value.meta[_FOLDED]
    return folded


def constant_array(value: ir.Value | None) -> Array | None:
    tensor = constant_tensor(value)
    return None if tensor is None else tensor.numpy()


def constant_inputs(node: ir.Node, count: int) -> list[Array | None] | None:
    """The content of the first inputs, with None for an absent one. None in place of all if one can change."""
    values = [optional_input(node, index) for index in range(count)]
    if any(value is not None and constant_tensor(value) is None for value in values):
        return None
    return list(map(constant_array, values))


def constant_scalar(value: ir.Value | None) -> float | None:
    """The number in a constant of one element, of any rank."""
    tensor = constant_tensor(value)
    if tensor is None or tensor.size != 1 or tensor.dtype == ir.DataType.STRING:
        return None
    return float(tensor.numpy().reshape(()))


def constant_integers(node: ir.Node, name: str, index: int) -> list[int] | None:
    """A list such as `axes`, which is an attribute in old opsets and an input in new ones."""
    if name in node.attributes:
        return list(attribute(node, name))
    array = constant_array(optional_input(node, index))
    return None if array is None else array.reshape(-1).tolist()


def lazy_tensor(compute: Callable[[], Array], dtype: ir.DataType, shape: Sequence[int]) -> Tensor:
    """A tensor that is computed whenever it is read."""
    return ir.LazyTensor(lambda: ir.Tensor(np.asarray(compute(), order="C"), dtype), dtype, ir.Shape(shape))


def _shape(tensor: Tensor) -> tuple[int, ...]:
    return tuple(tensor.shape.numpy())


def _constant(node: ir.Node, _: Sequence[Any]) -> Tensor | None:
    (name,) = node.attributes
    content = attribute(node, name)
    if name in ("value_float", "value_floats"):
        return ir.Tensor(np.array(content, np.float32))
    if name in ("value_int", "value_ints"):
        return ir.Tensor(np.array(content, np.int64))
    return content if name == "value" else None


def _constant_of_shape(node: ir.Node, inputs: Sequence[Any]) -> Tensor:
    fill = attribute(node, "value", ir.Tensor(np.zeros(1, np.float32)))
    shape = inputs[0].numpy().tolist()
    return lazy_tensor(lambda: np.full(shape, fill.numpy().reshape(())), fill.dtype, shape)


def _cast(node: ir.Node, inputs: Sequence[Any]) -> Tensor | None:
    source: Tensor = inputs[0]
    dtype = ir.DataType(attribute(node, "to"))
    if dtype == source.dtype:
        return source
    # Casts to the narrow floats saturate, which NumPy's do not.
    if ir.DataType.STRING in (dtype, source.dtype) or (dtype.is_floating_point() and dtype.bitwidth < 16):
        return None
    return lazy_tensor(lambda: source.numpy().astype(dtype.numpy()), dtype, _shape(source))


def _clip(node: ir.Node, inputs: Sequence[Any]) -> Tensor:
    source, bounds = inputs[0], (*inputs, None, None)[1:3]
    low, high = (
        attribute(node, name) if bound is None else bound.numpy().reshape(())
        for name, bound in zip(("min", "max"), bounds, strict=True)
    )

    def compute() -> Array:
        values: Array = source.numpy()
        values = values if low is None else np.maximum(values, low)
        return values if high is None else np.minimum(values, high)

    return lazy_tensor(compute, source.dtype, _shape(source))


def _transpose(node: ir.Node, inputs: Sequence[Any]) -> Tensor:
    source = inputs[0]
    order = attribute(node, "perm")
    return lazy_tensor(lambda: source.numpy().transpose(order), source.dtype, _outline(source).transpose(order).shape)


def _outline(tensor: Tensor) -> Array:
    """An array of the tensor's shape that takes no memory."""
    return np.broadcast_to(np.False_, _shape(tensor))


def _reshaped(source: Tensor, shape: Sequence[int]) -> Tensor:
    if math.prod(shape) != source.size:
        raise ValueError("the shape does not fit")
    if tuple(shape) == _shape(source):
        return source
    return lazy_tensor(lambda: source.numpy().reshape(shape), source.dtype, shape)


def _reshape(node: ir.Node, inputs: Sequence[Any]) -> Tensor:
    source, target = inputs[0], inputs[1].numpy().tolist()
    if not attribute(node, "allowzero", 0):
        target = [dim or source.shape[axis] for axis, dim in enumerate(target)]
    return _reshaped(source, _outline(source).reshape(target).shape)


def _unsqueeze(node: ir.Node, inputs: Sequence[Any]) -> Tensor:
    return _reshaped(inputs[0], np.expand_dims(_outline(inputs[0]), constant_integers(node, "axes", 1) or ()).shape)


def _squeeze(node: ir.Node, inputs: Sequence[Any]) -> Tensor:
    axes = constant_integers(node, "axes", 1)
    return _reshaped(inputs[0], _outline(inputs[0]).squeeze(tuple(axes) if axes else None).shape)


def _concat(node: ir.Node, inputs: Sequence[Any]) -> Tensor:
    axis = attribute(node, "axis")
    shape = list(_shape(inputs[0]))
    shape[axis] = sum(part.shape[axis] for part in inputs)
    return lazy_tensor(lambda: np.concatenate([part.numpy() for part in inputs], axis), inputs[0].dtype, shape)


def _arithmetic(function: np.ufunc, floats_only: bool = False) -> _Rule:
    def rule(_: ir.Node, inputs: Sequence[Any]) -> Tensor | None:
        dtype = inputs[0].dtype
        if any(operand.dtype != dtype for operand in inputs) or (floats_only and not dtype.is_floating_point()):
            return None

        def compute() -> Array:
            with np.errstate(all="ignore"):
                return np.asarray(function(*(operand.numpy() for operand in inputs)))

        return lazy_tensor(compute, dtype, np.broadcast_shapes(*map(_shape, inputs)))

    return rule


def _quantize(node: ir.Node, inputs: Sequence[Any]) -> Tensor | None:
    source, scale, zero_point = inputs[0], inputs[1], (*inputs, None)[2]
    dtype = ir.DataType(attribute(node, "output_dtype", 0) or ir.DataType.UINT8)
    dtype = dtype if zero_point is None else zero_point.dtype
    if not attribute(node, "saturate", 1) or attribute(node, "precision", 0) not in (0, ir.DataType.FLOAT):
        return None
    axis, block = attribute(node, "axis", 1), attribute(node, "block_size", 0)
    if scale.size > 1 and not block and source.shape[axis] != scale.size:
        return None

    def compute() -> Array:
        offset = None if zero_point is None else zero_point.numpy()
        return quantize_linear(source.numpy(), scale.numpy(), offset, dtype, axis, block)

    return lazy_tensor(compute, dtype, _shape(source))


_RULES: dict[tuple[str, str], _Rule] = {
    ("", "Constant"): _constant,
    ("", "ConstantOfShape"): _constant_of_shape,
    ("", "Identity"): lambda _, inputs: inputs[0],
    ("", "Cast"): _cast,
    ("", "Clip"): _clip,
    ("", "Transpose"): _transpose,
    ("", "Reshape"): _reshape,
    ("", "Unsqueeze"): _unsqueeze,
    ("", "Squeeze"): _squeeze,
    ("", "Concat"): _concat,
    ("", "Add"): _arithmetic(np.add),
    ("", "Sub"): _arithmetic(np.subtract),
    ("", "Mul"): _arithmetic(np.multiply),
    ("", "Div"): _arithmetic(np.divide, floats_only=True),
    ("", "Sqrt"): _arithmetic(np.sqrt, floats_only=True),
    ("", "Reciprocal"): _arithmetic(np.reciprocal, floats_only=True),
    ("", "QuantizeLinear"): _quantize,
    (MICROSOFT, "QuantizeLinear"): _quantize,
}
