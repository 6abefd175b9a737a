"""Writes small graphs with onnx.helper, so that no test builds its input with the code that it judges."""

import itertools

import numpy as np
from onnx import helper, numpy_helper

MICROSOFT = "com.microsoft"
_numbers = itertools.count()


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def attributes(node):
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


class GraphWriter:
    """`g.Add(x, array)` adds a node and gives its output's name. NumPy values become initializers."""

    def __init__(self, opset=21, seed=0):
        self.opset, self.random = opset, np.random.default_rng(seed)
        self.nodes, self.inputs, self.initializers, self.feeds = [], [], [], {}

    def __getattr__(self, op_type):
        return lambda *inputs, **attributes: self.node(op_type, *inputs, **attributes)

    def node(self, op_type, *inputs, outputs=1, **attributes):
        names = [f"v{next(_numbers)}" for _ in range(outputs)]
        inputs = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def constant(self, array, overridable=False):
        name = f"c{next(_numbers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(array), name))
        if overridable:
            self.inputs.append(helper.make_tensor_value_info(name, onnx_type(array.dtype), array.shape))
        return name

    def input(self, array, shape="as fed"):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = np.asarray(array)
        shape = array.shape if shape == "as fed" else shape
        self.inputs.append(helper.make_tensor_value_info(name, onnx_type(array.dtype), shape))
        return name

    def floats(self, *shape, dtype=np.float32):
        return self.random.standard_normal(shape).astype(dtype)

    def qdq(self, x, scale, zero_point, **attributes):
        scale, zero_point = self.constant(scale), self.constant(zero_point)
        codes = self.QuantizeLinear(x, scale, zero_point, **attributes)
        return self.DequantizeLinear(codes, scale, zero_point, **attributes)
