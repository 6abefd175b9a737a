"""Small graphs for the layer fusions, and the check that fusing one keeps its results."""

import itertools

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend.layers import fuse_layers
from onnxruntime_ep_ascend.rewrite.cleanup import clean_up, prepare
from onnxruntime_ep_ascend.rewrite.files import load_model
from onnxruntime_ep_ascend.rewrite.selection import select_nodes
from tests.graphs import MICROSOFT, GraphWriter
from tests.sessions import unoptimized

OURS = "ascend.quant"
PRODUCT = ["DynamicQuantV3", "QuantMatmulV5"]
SIZES = {"batch": 2, "rows": 5, "keys": 7, "past": 3, "total": 8}
LOWEST = float(np.finfo(np.float32).min)
_serial = itertools.count()


class Net(GraphWriter):
    """`net.Add(x, 1.0)` adds a node. Operands are names, arrays, floats (float32) or ints and their lists (int64)."""

    def __init__(self, opset=17):
        super().__init__(opset)
        self._quantized = {}

    def node(self, op_type, *inputs, name=None, **keywords):
        return super().node(op_type, *inputs, name=name or f"{op_type}_{next(_serial)}", **keywords)

    def constant(self, content):
        if content is None:
            return ""
        return super().constant(np.asarray(content, np.float32 if isinstance(content, float) else None))

    def input(self, *shape, content=None):
        return super().input(
            self.floats(*(SIZES.get(dim, dim) for dim in shape)) if content is None else content, shape
        )

    def rounded(self, x, scale, zero_point):
        """Unlike in `qdq`, each of the two nodes has constants of its own."""
        return self.DequantizeLinear(self.QuantizeLinear(x, scale, zero_point), scale, zero_point)

    def weight(self, k, n):
        scale = self.random.uniform(0.5, 1, n) / 64 / np.sqrt(k)
        return self.random.integers(-127, 128, (k, n), np.int8), scale.astype(np.float32)

    def quantized(self, x):
        if x not in self._quantized:
            self._quantized[x] = self.DynamicQuantV3(x, domain=OURS, outputs=2)
        return self._quantized[x]

    def linear(self, x, n, k=16, **keywords):
        (codes, scale), (weight, weight_scale) = self.quantized(x), self.weight(k, n)
        bias = self.floats(n) / 4
        return self.QuantMatmulV5(codes, weight, scale, weight_scale, *[None] * 4, bias, domain=OURS, **keywords)

    def projection(self, n=16, **keywords):
        """A product on an input of its own."""
        return self.linear(self.input("batch", "rows", 16), n, **keywords)

    def with_axes(self, op_type, x, axes):
        """An operator whose `axes` became an input in some opset."""
        add = getattr(self, op_type)
        return add(x, axes=axes) if self.opset < (18 if op_type == "ReduceMean" else 13) else add(x, axes)

    def length(self, x, axis):
        return self.with_axes("Unsqueeze", self.Gather(self.Shape(x), axis), [0])

    def view(self, x, *dims):
        """A Reshape to numbers and lengths, as exporters compute them."""
        return self.Reshape(x, self.Concat(*([dim] if isinstance(dim, int) else dim for dim in dims), axis=0))

    def body(self, build, inputs=()):
        """A subgraph of the nodes that `build` adds."""
        start = len(self.nodes)
        outputs = [helper.make_empty_tensor_value_info(name) for name in build()]
        nodes, self.nodes[start:] = self.nodes[start:], []
        self._quantized.clear()
        return helper.make_graph(nodes, f"body_{next(_serial)}", inputs, outputs)

    def model(self, *outputs):
        infos = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, infos, self.initializers)
        opsets = [helper.make_opsetid(*pair) for pair in (("", self.opset), (OURS, 1), (MICROSOFT, 1))]
        return helper.make_model(graph, opset_imports=opsets, ir_version=11)


def fused(proto, exclude=None):
    model = load_model(proto)
    prepare(model)
    select_nodes(model, exclude=exclude)
    fuse_layers(model)
    clean_up(model)
    return ir.to_proto(model)


def run(proto, feeds):
    return oea.create_session(proto, unoptimized(), "cpu", fuse=False).run(None, feeds)


def listing(graph):
    """Each node's operator; an Elementwise is shown by its steps."""
    steps = [{found.name: found.s.decode() for found in node.attribute}.get("steps") for node in graph.node]
    return [listed or node.op_type for node, listed in zip(graph.node, steps, strict=True)]


def checked(net, *outputs, exclude=None, one_step=None):
    """The fused model, once it has given the original's results and a second pass has changed nothing.

    With `one_step`, the spacing of the output's grid, a few values on a rounding tie may fall the other way.
    """
    original = net.model(*outputs)
    result = fused(original, exclude)
    assert fused(result, exclude) == result
    assert [value.name for value in result.graph.output] == list(outputs)
    for actual, expected in zip(run(result, net.feeds), run(original, net.feeds), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert expected.min() < expected.max()
        if one_step:
            np.testing.assert_allclose(actual, expected, atol=one_step * 1.001)
            assert np.mean(actual != expected) < 0.01
        else:
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
    return result


def operators(net, *outputs, **keywords):
    return listing(checked(net, *outputs, **keywords).graph)


def attributes_of(model: onnx.ModelProto, op_type):
    (node,) = (node for node in model.graph.node if node.op_type == op_type)
    return {found.name: helper.get_attribute_value(found) for found in node.attribute}
