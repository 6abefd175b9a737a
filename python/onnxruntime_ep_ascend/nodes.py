"""Builders of ONNX nodes and models in the domain ascend.quant. They refuse what a session would refuse."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import ml_dtypes  # noqa: F401  (teaches NumPy the names of its types)
import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

from . import _native

# A dimension is a size, a name, or None. The shape is None where even the rank is unknown.
Shape: TypeAlias = Sequence[int | str | None] | None

# The first versions that have every type of the domain, E8M0 being the last to come.
_IR_VERSION = 12
_OPSET = 24


def opset_import() -> onnx.OperatorSetIdProto:
    """What a model with these nodes must have among its `opset_import`."""
    return helper.make_opsetid(_native.DOMAIN, _native.DOMAIN_VERSION)


def make_node(
    op_type: str,
    inputs: Mapping[str, str],
    outputs: Sequence[str],
    *,
    operands: Sequence[str] = (),
    name: str | None = None,
    **attributes: Any,
) -> onnx.NodeProto:
    """A node whose `inputs` map the operator's input names to values. `operands` are those of its steps."""
    checked, input_names = _native.describe_node(op_type, attributes)
    for given in inputs:
        if given not in input_names:
            raise ValueError(f"{op_type} has no input {given!r}; expected one of {', '.join(input_names)}")
    slots = [*(inputs.get(input_name, "") for input_name in input_names), *operands]
    while slots and not slots[-1]:
        slots.pop()
    node = helper.make_node(op_type, slots, outputs, name=name, domain=_native.DOMAIN)
    node.attribute.extend(helper.make_attribute(key, value) for key, value in checked.items())
    return node


def make_model(
    nodes: Sequence[onnx.NodeProto],
    inputs: Mapping[str, tuple[DTypeLike, Shape]],
    outputs: Sequence[str],
    constants: Mapping[str, NDArray[Any]] | None = None,
) -> onnx.ModelProto:
    """A model of nodes from `make_node`, in running order. The types and shapes of their results are inferred."""
    constants = constants or {}
    known: dict[str, tuple[DTypeLike, Shape]] = {name: (array.dtype, array.shape) for name, array in constants.items()}
    known.update(inputs)
    made: list[str] = []
    for node in nodes:
        results = _infer(node, known)
        known.update(results)
        made += results
    for name in outputs:
        if name not in known:
            raise ValueError(f"no node makes the output {name!r}")

    def value_info(name: str) -> onnx.ValueInfoProto:
        dtype, shape = known[name]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    graph = helper.make_graph(
        nodes,
        "graph",
        [value_info(name) for name in inputs],
        [value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
        value_info=[value_info(name) for name in made if name not in outputs],
    )
    opsets = [helper.make_opsetid("", _OPSET), opset_import()]
    return helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=opsets)


def _infer(node: onnx.NodeProto, known: Mapping[str, tuple[DTypeLike, Shape]]) -> dict[str, tuple[DTypeLike, Shape]]:
    if node.domain != _native.DOMAIN:
        raise ValueError(f"node {node.op_type!r} is not in {_native.DOMAIN}; build mixed graphs with onnx.helper")

    def describe(name: str) -> tuple[str, list[int | None] | None]:
        if name not in known:
            raise ValueError(f"{node.op_type} reads {name!r}, which is no input, constant or earlier result")
        dtype, shape = known[name]
        return np.dtype(dtype).name, None if shape is None else [None if isinstance(dim, str) else dim for dim in shape]

    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    _, results = _native.resolve(node.op_type, attributes, [describe(name) if name else None for name in node.input])
    if any(node.output[len(results) :]):
        raise ValueError(f"{node.op_type} is given {len(node.output)} outputs; this call has {len(results)}")
    return {name: result for name, result in zip(node.output, results, strict=False) if name}
