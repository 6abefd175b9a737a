"""A session joins neighbouring nodes to share their passes. That must not change a bit of any result."""

import numpy as np
import pytest
from onnx import helper

import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend import _native, nodes
from tests.operators import oracle
from tests.operators.running import THREAD_COUNTS, assert_same_bits, create_session, run_graph

PER_GROUP = {"quant_mode": "pergroup", "group_size": 32}
MX = PER_GROUP | {"scale_type": "float8_e8m0fnu"}
# DynamicQuantV3's attributes, the weight's format, and what its scale covers.
SCHEMES = {
    "w8a8": ({}, "int8", "channel"),
    "asymmetric": ({"is_symmetrical": 0}, "int8", "channel"),
    "dynamic quantize linear": (
        {"dst_type": "uint8", "is_symmetrical": 0, "quant_mode": "pertensor"},
        "uint8",
        "channel",
    ),
    "w4a8": ({}, "int4", "group"),
    "w4a8 in groups": (PER_GROUP, "uint4", "group"),
    "asymmetric groups": (PER_GROUP | {"is_symmetrical": 0, "dst_type": "uint8"}, "int8", "channel"),
    "w4a4": ({"dst_type": "int32"}, "int4", "channel"),
    "fp8": ({"dst_type": "float8_e4m3fn"}, "float8_e4m3fn", "channel"),
    "hifloat8": ({"dst_type": "hifloat8"}, "hifloat8", "channel"),
    "mxfp8": (MX | {"dst_type": "float8_e5m2"}, "float8_e4m3fn", "mx"),
    "mxfp4": (MX | {"dst_type": "float4_e2m1fn"}, "float4_e2m1fn", "mx"),
}
EPILOGUES = [
    "",
    "gelu",
    "add",
    "mul,add,relu",
    "swiglu,add",
    "silu,quantize",
    "quantize,lookup",
    "quantize,dequantize,add",
]


class Layer:
    """[Normalize] DynamicQuantV3, then products that each may end in an Elementwise."""

    def __init__(self, rng, scheme, tokens, k):
        self.rng, self.tokens, self.k = rng, tokens, k
        self.quant, self.format, self.granularity = SCHEMES[scheme]
        self.nodes, self.constants, self.outputs = [], {}, []
        self.feeds = {"x": self.normal(*tokens, k)}
        source = "x"
        if rng.random() < 0.6:
            inputs = {"x": "x", "scale": self.constant(self.normal(k)), "bias": self.constant(self.normal(k))}
            [source] = self.add("Normalize", inputs, ["normalized"], kind=str(rng.choice(["layer", "rms"])))
        inputs = {"x": source} | ({"smooth_scales": self.constant(self.normal(k))} if rng.random() < 0.3 else {})
        results = ["x1", "x1_scale", "x1_offset"][: 3 - self.quant.get("is_symmetrical", 1)]
        self.activations = {name: name for name in self.add("DynamicQuantV3", inputs, results, **self.quant)}

    def normal(self, *shape):
        return self.rng.normal(0, 1, shape).astype(np.float32)

    def constant(self, array):
        name = f"constant{len(self.constants)}"
        self.constants[name] = np.asarray(array)
        return name

    def add(self, op_type, inputs, outputs, **attributes):
        """Now and then a value in the middle is an output too."""
        self.nodes.append(nodes.make_node(op_type, inputs, outputs, **attributes))
        self.outputs += [name for name in outputs if self.rng.random() < 0.15]
        return outputs

    def add_product(self, n, steps):
        groups = -(-self.k // 32)
        scale = {
            "channel": self.normal(n) / 100,
            "group": self.normal(groups, n) / 10,
            "mx": self.rng.integers(120, 127, (-(-groups // 2), n, 2), np.uint8),
        }[self.granularity]
        inputs = {
            "x2": oracle.encode(self.normal(self.k, n) * 4 + 2, self.format),
            "x2_scale": scale,
            "bias": self.normal(n),
        }
        if self.format.startswith("uint"):
            inputs["x2_zero_point"] = oracle.encode(self.normal(*scale.shape) + 2, self.format)
        grouped = self.granularity != "channel" or "group_size" in self.quant
        [out] = self.add(
            "QuantMatmulV5",
            self.activations | {name: self.constant(array) for name, array in inputs.items()},
            [f"product{len(self.nodes)}"],
            group_size=32 * grouped,
            hifloat8=self.format == "hifloat8",
        )
        self.outputs.append(self.add_epilogue(out, n, steps) if steps else out)

    def add_epilogue(self, x, n, steps):
        operands = []
        for step in steps.split(","):
            n = n // 2 if step == "swiglu" else n
            if step == "add":
                operands.append(f"residual{len(self.feeds)}")
                shapes = [(*self.tokens, n)] * 3 + [(self.tokens[-1], 1), (2, *self.tokens, n)]
                self.feeds[operands[-1]] = self.normal(*shapes[self.rng.integers(len(shapes))])
            elif step in ("mul", "lookup"):
                operands.append(self.constant(self.normal(n if step == "mul" else 256)))
            elif "quantize" in step:
                operands += [self.constant(np.float32(0.05)), self.constant(np.int8(-3))]
        out_type = "int8" if steps.endswith(",quantize") else "float32"
        return self.add("Elementwise", {"x": x}, [x + "_y"], operands=operands, steps=steps, out_type=out_type)[0]

    def run_node_by_node(self):
        values = self.feeds | self.constants
        for node in self.nodes:
            attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            results = _native.run(node.op_type, attributes, [values.get(name) for name in node.input], 1)
            values.update(zip(node.output, results, strict=True))
        return values


@pytest.mark.parametrize("scheme", SCHEMES)
def test_joined_nodes_give_the_bits_of_separate_ones(scheme, isa, rng):
    sizes = [((1,), 328, 530), ((2, 7), 72, 38), ((3, 50), 264, 140), ((2, 0), 64, 16)]
    for (tokens, k, n), threads in zip(sizes, [*rng.permutation(THREAD_COUNTS).tolist(), 1], strict=True):
        layer = Layer(rng, scheme, tokens, k)
        for index in range(rng.integers(1, 4)):
            layer.add_product(n + 2 * index, str(rng.choice(EPILOGUES)))
        outputs, separate = list(dict.fromkeys(layer.outputs)), layer.run_node_by_node()
        joined = run_graph(layer.nodes, layer.feeds, layer.constants, outputs, threads)
        for name, result in zip(outputs, joined, strict=True):
            assert_same_bits(result, separate[name], f"{name} of {tokens} x {k} x {n}")


@pytest.mark.parametrize("branch", ["dequantize", "add", "swiglu"])
@pytest.mark.parametrize("tokens", [(1,), (2, 7), (3, 50), (2, 0)])
def test_nodes_before_a_static_product_give_the_bits_of_separate_ones(branch, tokens, isa, rng):
    layer = Layer(rng, "w8a8", tokens, 264)
    layer.nodes, layer.outputs = [], []
    [x] = layer.add("Normalize", {"x": "x", "scale": layer.constant(layer.normal(264))}, ["normalized"])
    codes = layer.add_epilogue(x, 264, "mul,quantize")
    step, zero = layer.constant(np.float32(0.05)), layer.constant(np.int8(-3))
    layer.activations = {"x1": codes, "x1_scale": step, "x1_offset": zero}
    for n in (140, 38):
        layer.add_product(n, str(rng.choice(EPILOGUES)))
    outputs = list(dict.fromkeys([layer.add_epilogue(codes, 264, branch), *layer.outputs]))
    joined = run_graph(layer.nodes, layer.feeds, layer.constants, outputs, int(rng.choice(THREAD_COUNTS)))
    separate = layer.run_node_by_node()
    assert_same_bits(joined, [separate[name] for name in outputs])


def test_zero_points_made_in_the_same_group_are_those_of_this_run(rng):
    constants = {"gain": np.ones(64, np.float32), "step": np.float32(0.1), "one": np.int8(1), "two": np.int8(2)}
    to_codes = {"steps": "quantize", "out_type": "int8"}
    graph = [
        nodes.make_node("Normalize", {"x": "x", "scale": "gain"}, ["n"]),
        nodes.make_node("Elementwise", {"x": "n"}, ["a"], operands=["step", "one"], **to_codes),
        nodes.make_node("Elementwise", {"x": "n"}, ["b"], operands=["step", "two"], **to_codes),
        nodes.make_node(
            "Elementwise", {"x": "n"}, ["y"], operands=["step", "a", "step", "b"], steps="quantize,dequantize"
        ),
    ]
    x = rng.standard_normal(64, np.float32)
    (y,) = run_graph(graph, {"x": x}, constants, ["y"])
    np.testing.assert_allclose(y, (np.rint((x - x.mean()) / x.std() * 10) - 1) / 10, atol=1e-5)


def integer_product_session(weight, **quantization):
    """DynamicQuantV3, whose offset is the zero point of a product with int32 output."""
    domain = {"domain": "ascend.quant"}
    graph = [
        helper.make_node("DynamicQuantV3", ["x"], ["y", "scale", "offset"], is_symmetrical=0, **quantization, **domain),
        helper.make_node("QuantMatmulV5", ["y", "w", "", "", "", "offset"], ["out"], out_type="int32", **domain),
    ]
    return create_session(nodes.make_model(graph, {"x": (np.float32, [None, 64])}, ["out"], {"w": weight}), 1)


@pytest.mark.parametrize("mode", ["pertensor", "pertoken"])
def test_an_integer_output_takes_the_offsets_of_this_run(mode, rng):
    weight = rng.integers(-128, 128, (64, 8), dtype=np.int8)
    session = integer_product_session(weight, dst_type="uint8", quant_mode=mode)
    for rows in (3, 40, 7, 200, 1):
        x = rng.standard_normal((rows, 64), np.float32)
        y, _, offset = oea.dynamic_quant(x, dst_type="uint8", is_symmetrical=False, quant_mode=mode)
        want = (y - offset.reshape(-1, 1).astype(np.int64)) @ weight
        np.testing.assert_array_equal(oea.run(session, {"x": x})[0], want)


def test_an_integer_output_refuses_the_fractional_offsets_of_this_run():
    session = integer_product_session(np.ones((64, 8), np.int8))
    x = np.linspace(-0.9, 2, 64, dtype=np.float32)[None]  # its offset is 127 - 2 * 255 / 2.9
    with pytest.raises(ValueError, match=r"x1_offset holds -48\.86.*whole zero points"):
        oea.run(session, {"x": x})
