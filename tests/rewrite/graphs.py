"""Builds small quantized graphs, and judges a rewrite against ONNX Runtime with its optimizations off."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

import onnxruntime_ep_ascend as oea
from tests import sessions
from tests.graphs import GraphWriter, onnx_type


class Graph(GraphWriter):
    """With the spellings of quantized operands."""

    def codes(self, *shape, dtype=np.int8):
        bits = 4 if "4" in np.dtype(dtype).name else 8
        low = 0 if np.dtype(dtype).name.startswith("u") else -(1 << bits - 1)
        return self.random.integers(low, low + (1 << bits), shape).astype(dtype)

    def scales(self, *shape, dtype=np.float32):
        return self.random.uniform(0.002, 0.02, shape).astype(dtype)

    def activation(self, x):
        return self.qdq(x, np.float32(0.03), np.int8(-5))

    def weight(self, k, n):
        return self.DequantizeLinear(self.codes(k, n), self.scales(n), axis=1)

    def dynamic_product(self, x, k, n, weight=None, name=None):
        """What `quantize_dynamic` writes."""
        codes, scale, zero_point = self.DynamicQuantizeLinear(x, outputs=3)
        weight = self.codes(k, n) if weight is None else weight
        sums = self.MatMulInteger(codes, weight, zero_point, np.int8(0), name=name)
        return self.Mul(self.Cast(sums, to=onnx.TensorProto.FLOAT), self.Mul(scale, self.scales(n)))

    def graph(self, *outputs, dtype=np.float32):
        """An output is a name, or a name and its type."""
        typed = [(output, dtype) if isinstance(output, str) else output for output in outputs]
        infos = [helper.make_tensor_value_info(name, onnx_type(kind), None) for name, kind in typed]
        return helper.make_graph(self.nodes, "test", self.inputs, infos, self.initializers)

    def model(self, *outputs, dtype=np.float32, domains=()):
        others = sorted({node.domain for node in self.nodes if node.domain} | set(domains))
        imports = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in others)]
        return helper.make_model(self.graph(*outputs, dtype=dtype), opset_imports=imports, ir_version=10)


def run(model, feeds):
    return oea.create_session(model, sessions.options(log_severity_level=3), device="cpu", fuse=False).run(None, feeds)


def fuse(model, **options):
    """The fused model and the report. Fusing it again must change nothing."""
    with tempfile.TemporaryDirectory() as folder:
        once, twice = Path(folder, "once.onnx"), Path(folder, "twice.onnx")
        report = oea.fuse(model, once, **options)
        oea.fuse(once, twice, **options)
        assert once.read_bytes() == twice.read_bytes()
        return onnx.load(once), report


def assert_close(results, expected, tolerance=2e-6):
    for result, wanted in zip(results, expected, strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        bound = tolerance * float(np.abs(wanted).max(initial=0)) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(result.astype(np.float64), wanted.astype(np.float64), rtol=0, atol=bound)


def check(g, *outputs, fused=1, expected=None, tolerance=2e-6, dtype=np.float32, **options):
    """Fuses the graph, and checks how many products that took and that the results stay."""
    model = g.model(*outputs, dtype=dtype)
    result, report = fuse(model, **options)
    assert len(report.fused) == fused, report.unfused
    assert_close(run(result, g.feeds), expected or sessions.reference(model, g.feeds), tolerance)
    return result, report


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def operators(model):
    return Counter(node.op_type for node in all_nodes(model.graph))


def two_layers(**options):
    """A graph and its model, with the products `first` and `second`."""
    g = Graph(**options)
    hidden = g.Relu(g.dynamic_product(g.input(g.floats(2, 3, 64), ["batch", "tokens", 64]), 64, 96, name="first"))
    return g, g.model(g.dynamic_product(hidden, 96, 32, name="second"))
