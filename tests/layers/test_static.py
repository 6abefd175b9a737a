import numpy as np
import onnx
import pytest

from tests.layers.attentions import HEADS, SIZE
from tests.layers.nets import OURS, Net, attributes_of, checked, listing, operators

BYTES = pytest.mark.parametrize("dtype", [np.int8, np.uint8])


def middle(dtype, shift=0):
    return np.array(np.iinfo(dtype).min + 128 + shift, dtype)


def static_linear(net, codes, zero_point, n=16, k=16):
    weight, scale = net.weight(k, n)
    return net.QuantMatmulV5(codes, weight, 0.03, scale, None, zero_point, domain=OURS)


def static_projection(net, dtype, n=16):
    codes = net.QuantizeLinear(net.input("batch", "keys", 16), 0.03, middle(dtype, 3))
    return static_linear(net, codes, middle(dtype, 3), n)


def product_inputs(model):
    types = {info.name: info.type.tensor_type.elem_type for info in model.graph.value_info}
    return {types[node.input[0]] for node in model.graph.node if node.op_type == "QuantMatmulV5"}


@BYTES
def test_every_rounding_and_clamp_stays(dtype):
    net = Net()
    y = net.rounded(static_projection(net, dtype), 0.005, middle(dtype, -9))
    bias = net.DequantizeLinear(net.random.integers(0, 100, 16).astype(dtype), 0.003, middle(dtype, -100))
    y = net.QuantizeLinear(net.Add(bias, y), 0.007, middle(dtype, -128))  # its clamp is a Relu
    model = checked(net, static_linear(net, y, middle(dtype, -128)))
    assert listing(model.graph) == ["quantize", "QuantMatmulV5", "quantize,dequantize,add,quantize", "QuantMatmulV5"]
    assert product_inputs(model) == {onnx.TensorProto.INT8}


@pytest.mark.parametrize(
    ("second", "steps"),
    [
        ((0.01, np.int8(5)), "quantize"),
        ((0.01, np.uint8(133)), "quantize"),
        ((0.01, np.int8(90)), "quantize,dequantize,quantize"),
        ((0.02, np.int8(5)), "quantize,dequantize,quantize"),
    ],
)
def test_only_pairs_on_one_grid_collapse(second, steps):
    net = Net()
    y = net.QuantizeLinear(net.rounded(static_projection(net, np.int8), 0.01, np.int8(5)), *second)
    assert operators(net, y)[2:] == [steps]


@pytest.mark.parametrize(("scale", "kept"), [(0.00125, ""), (0.0013, ",mul,quantize,dequantize")])
def test_rounding_that_gives_every_code_back_goes(scale, kept):
    net = Net()
    y = net.rounded(net.Div(net.rounded(static_projection(net, np.int8), 0.01, np.int8(5)), 8.0), scale, np.int8(5))
    assert operators(net, y)[2:] == [f"quantize,dequantize{kept}"]


@pytest.mark.parametrize("scale", [0.02, np.linspace(0.01, 0.02, 16, dtype=np.float32)])
def test_embedding_rows_are_looked_up_as_codes(scale):
    net = Net()
    words, places = (net.random.integers(-99, 99, (9, 16), np.int8) for _ in range(2))
    ids = net.input("batch", "rows", content=net.random.integers(0, 9, (2, 5)))
    positions = net.Slice(net.DequantizeLinear(places[None], 0.03), [0], net.length(ids, 1), [1])
    embedded = net.Add(positions, net.Gather(net.DequantizeLinear(words, scale), ids))
    found = operators(net, net.linear(embedded, 16))
    assert found[-5:] == ["dequantize", "Gather", "dequantize,add", "DynamicQuantV3", "QuantMatmulV5"]


def test_scales_along_the_last_axis_only():
    net = Net()
    y = static_projection(net, np.int8, n=7)
    scale, zero_point = np.linspace(0.01, 0.02, 7, dtype=np.float32), np.arange(7, dtype=np.int8)
    results = [net.QuantizeLinear(y, scale, zero_point, axis=axis) for axis in (2, 1)]
    assert operators(net, *results)[2:] == ["quantize", "QuantizeLinear"]


def test_sixteen_bit_codes_stay():
    net = Net(21)
    y = net.rounded(static_projection(net, np.int8), 0.001, np.int16(0))
    assert operators(net, y)[2:] == ["QuantizeLinear", "DequantizeLinear"]


def test_zero_point_of_128_goes_with_the_shift():
    net = Net()
    codes = net.QuantizeLinear(net.input("batch", 16), 0.03, np.uint8(128))
    model = checked(net, static_linear(net, codes, np.uint8(128)))
    assert not any(model.graph.node[-1].input[5:])


def test_uint8_stays_where_others_see_it():
    net = Net()
    codes = net.QuantizeLinear(net.input("batch", 16), 0.03, np.uint8(120))
    model = checked(net, static_linear(net, codes, np.uint8(120)), net.Cast(codes, to=1))
    assert product_inputs(model) == {onnx.TensorProto.UINT8}


def test_codes_shared_by_a_product_and_a_residual_are_shifted():
    net = Net()
    codes = net.QuantizeLinear(net.input("batch", 16), 0.03)
    model = checked(net, net.Add(net.DequantizeLinear(codes, 0.03), static_linear(net, codes, None)))
    assert listing(model.graph) == ["quantize", "dequantize", "QuantMatmulV5", "add"]
    assert product_inputs(model) == {onnx.TensorProto.INT8}


@BYTES
def test_gelu_with_rounding_between_its_nodes_is_a_table(dtype):
    net = Net()
    x = net.rounded(static_projection(net, dtype), 0.02, middle(dtype, 7))
    gate = net.rounded(net.Erf(net.Div(x, 2**0.5)), 1 / 127, middle(dtype))
    gate = net.rounded(net.Add(gate, net.rounded(1.0, 1 / 255, middle(dtype, -128))), 2 / 255, middle(dtype, -128))
    y = net.rounded(net.Mul(x, gate), 0.02, middle(dtype, -100))
    y = net.QuantizeLinear(net.Mul(y, 0.5), 0.01, middle(dtype, -100))
    model = checked(net, static_linear(net, y, middle(dtype, -100)))
    assert listing(model.graph) == ["quantize", "QuantMatmulV5", "quantize,lookup", "QuantMatmulV5"]
    assert product_inputs(model) == {onnx.TensorProto.INT8}


def test_table_on_codes_that_a_product_reads_too():
    net = Net()
    codes = net.QuantizeLinear(static_projection(net, np.uint8), 0.03, np.uint8(120))
    results = net.Tanh(net.DequantizeLinear(codes, 0.03, np.uint8(120))), static_linear(net, codes, np.uint8(120))
    model = checked(net, *results)
    assert "lookup" in listing(model.graph) and product_inputs(model) == {onnx.TensorProto.INT8}


def test_quantized_convolution_keeps_its_pairs():
    net = Net()
    x = net.rounded(net.projection(), 0.02, np.uint8(128))
    weight = net.DequantizeLinear(net.random.integers(-9, 9, (5, 5, 1), np.int8), 0.05)
    codes = net.QuantizeLinear(net.Conv(x, weight), 0.03, np.uint8(128))
    found = operators(net, static_linear(net, codes, np.uint8(128)))
    assert found[2:] == ["quantize", "DequantizeLinear", "DequantizeLinear", "Conv", "QuantizeLinear", "QuantMatmulV5"]


@BYTES
@pytest.mark.parametrize("everywhere", [False, True])
def test_static_attention_runs_on_integers(dtype, everywhere):
    net = Net()
    codes = net.QuantizeLinear(net.input("batch", "rows", 16), 0.03, middle(dtype, 3))

    def rounded(x, scale, shift, always=False):
        return net.rounded(x, scale, middle(dtype, shift)) if always or everywhere else x

    def by_head(scale, shift, perm, bias):
        x = rounded(static_linear(net, codes, middle(dtype, 3), HEADS * SIZE), scale * 0.9, shift + 5, always=True)
        x = rounded(net.Add(x, net.floats(HEADS * SIZE) / 8), scale, shift) if bias else x
        x = rounded(net.Reshape(x, [0, 0, HEADS, SIZE]), scale, shift)
        return rounded(net.Transpose(x, perm=perm), scale, shift, always=True)

    q, k = by_head(0.021, -4, [0, 2, 1, 3], bias=True), by_head(0.023, 6, [0, 2, 3, 1], bias=False)
    scores = rounded(net.Mul(rounded(net.MatMul(q, k), 0.07, 9, always=True), 0.35), 0.031, 9)
    scores = rounded(net.Add(scores, net.input("batch", 1, 1, "rows")), 0.043, 2)
    probabilities = rounded(net.Softmax(scores), 1 / 255, -128, always=True)
    y = rounded(net.MatMul(probabilities, by_head(0.019, 1, [0, 2, 1, 3], bias=True)), 0.017, 0, always=True)
    y = net.Reshape(rounded(net.Transpose(y, perm=[0, 2, 1, 3]), 0.017, 0), [0, 0, -1])
    model = checked(net, rounded(y, 0.017, 0, always=True), one_step=0.017)

    epilogue = "quantize,dequantize,add,quantize"
    assert listing(model.graph) == ["quantize", "QuantMatmulV5", epilogue, "Attention", "quantize,dequantize"]
    attributes, pair = attributes_of(model, "Attention"), "quantize,dequantize"
    expected = f"{pair},mul,{pair},mask,{pair}" if everywhere else f"{pair},mul,mask"
    assert (attributes["score_steps"].decode(), attributes["probability_steps"].decode()) == (expected, pair)
    assert model.graph.node[3].input[8], "it has the scales of int8 operands"
