"""Small float models, written with onnx.helper, and NumPy's view of what they should give."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import onnxruntime_ep_ascend as oea
from tests.graphs import onnx_type
from tests.sessions import options, reference

node = helper.make_node


def normal(*shape, seed=0, scale=1.0):
    return (scale * np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(np.float32)


def declare(name, shape=None, dtype=np.float32):
    return helper.make_tensor_value_info(name, onnx_type(dtype), shape)


def model(nodes, inputs, constants, outputs=("y",), dtype=np.float32, opset=17):
    """`inputs` maps names to shapes, or to declarations."""
    declared = [s if isinstance(s, onnx.ValueInfoProto) else declare(name, s, dtype) for name, s in inputs.items()]
    initializers = [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "test", declared, [declare(name, None, dtype) for name in outputs], initializers)
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def linear(weight, bias=None, opset=17):
    constants = {"w": weight, "b": np.zeros(weight.shape[-1], weight.dtype) if bias is None else bias}
    nodes = [node("MatMul", ["x", "w"], ["p"], name="product"), node("Add", ["p", "b"], ["y"])]
    return model(nodes, {"x": ["batch", "length", weight.shape[-2]]}, constants, dtype=weight.dtype, opset=opset)


def normed(weight, gain):
    nodes = [node("LayerNormalization", ["x", "g"], ["h"]), node("MatMul", ["h", "w"], ["y"], name="product")]
    return model(nodes, {"x": ["batch", "length", len(gain)]}, {"w": weight, "g": gain})


def stock(source, feeds):
    return reference(source, feeds)[0]


def ours(path, feeds):
    return oea.run(oea.create_session(path, options(), device="cpu"), feeds)[0]


def error(actual, expected):
    assert actual.shape == expected.shape
    expected = expected.astype(np.float64)
    return np.linalg.norm(actual.astype(np.float64) - expected) / np.linalg.norm(expected)


def nodes_of(path, op_type):
    return [found for found in onnx.load(path).graph.node if found.op_type == op_type]


def stored(path):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}
