import ml_dtypes
import numpy as np
import onnx_ir as ir
import pytest

from onnxruntime_ep_ascend.layers import fuse_layers
from onnxruntime_ep_ascend.rewrite.cleanup import clean_up, prepare
from onnxruntime_ep_ascend.rewrite.constants import lazy_tensor
from onnxruntime_ep_ascend.rewrite.files import load_model
from tests.layers.nets import OURS, PRODUCT, Net, checked, listing, operators

K, N = 64, 12


def gated(net, gate, up):
    return net.Mul(net.Mul(gate, net.Sigmoid(gate)), up)


def product(net, x, dtype=np.int8, scale=(N,), zero_point=None, bias=np.float32, **attributes):
    codes, x_scale = x
    low, high = (0, 16) if np.dtype(dtype).name.startswith("u") else (-8, 8)
    weight = net.random.integers(low, high, (N, K) if attributes.get("transpose_x2") else (K, N)).astype(dtype)
    scales = net.random.uniform(0.01, 0.05, scale).astype(np.float32)
    zero_points = None if zero_point is None else net.random.integers(low, high, zero_point).astype(dtype)
    biases = None if bias is None else (net.floats(N) * (1 if bias == np.float32 else 100)).astype(bias)
    return net.QuantMatmulV5(
        codes, weight, x_scale, scales, *[None] * 4, biases, zero_points, domain=OURS, **attributes
    )


INT4_GROUPS = {"dtype": ml_dtypes.int4, "scale": (4, N), "group_size": 16}
UINT4_ROWS = {"dtype": ml_dtypes.uint4, "scale": (N, 2), "zero_point": (N, 2), "group_size": 32, "transpose_x2": 1}


@pytest.mark.parametrize(
    ("gate", "up"),
    [
        ({"scale": ()}, {"scale": ()}),
        ({"scale": (1,)}, {"bias": None}),
        ({"bias": None}, {"bias": np.int32}),
        ({"dtype": np.uint8, "zero_point": ()}, {"dtype": np.uint8, "zero_point": (N,)}),
        ({"zero_point": ()}, {}),
        ({"transpose_x2": 1}, {"transpose_x2": 1}),
        (INT4_GROUPS, INT4_GROUPS),
        (UINT4_ROWS, {**UINT4_ROWS, "zero_point": None}),
    ],
)
def test_weight_forms_merge(gate, up):
    net = Net(21)
    x = net.quantized(net.input("batch", "rows", K))
    assert operators(net, gated(net, product(net, x, **gate), product(net, x, **up))) == [*PRODUCT, "swiglu"]


def test_fp8_weights_merge():
    net = Net(21)
    x = net.DynamicQuantV3(net.input("batch", K), dst_type="float8_e4m3fn", domain=OURS, outputs=2)
    gate, up = (product(net, x, ml_dtypes.float8_e4m3fn, bias_after_scale=1) for _ in range(2))
    assert operators(net, gated(net, gate, up)) == [*PRODUCT, "swiglu"]


@pytest.mark.parametrize("transposed", [0, 1])
def test_mx_weights_merge(transposed):
    net = Net(21)
    form = {"dst_type": "float8_e4m3fn", "quant_mode": "pergroup", "group_size": 32, "scale_type": "float8_e8m0fnu"}
    codes, scale = net.DynamicQuantV3(net.input("batch", 128), domain=OURS, outputs=2, **form)
    halves = []
    for _ in range(2):
        weight, exponents = net.floats(128, N), net.random.integers(120, 125, (2, N, 2), np.uint8)
        if transposed:
            weight, exponents = weight.T, exponents.transpose(1, 0, 2)
        operands = codes, weight.astype(ml_dtypes.float8_e4m3fn), scale, exponents
        halves.append(net.QuantMatmulV5(*operands, domain=OURS, group_size=32, transpose_x2=transposed))
    assert operators(net, gated(net, *halves)) == [*PRODUCT, "swiglu"]


@pytest.mark.parametrize("up", [{"dtype": np.uint8}, {"bias": np.int32}, {"transpose_x2": 1}, INT4_GROUPS])
def test_unlike_products_stay_apart(up):
    net = Net(21)
    x = net.quantized(net.input("batch", "rows", K))
    found = operators(net, gated(net, product(net, x), product(net, x, **up)))
    assert found == [*PRODUCT, "QuantMatmulV5", "silu,mul"]


def test_product_with_another_reader_or_input_stays_apart():
    net = Net()
    x = net.input("batch", "rows", 16)
    up = net.linear(x, 8)
    results = gated(net, net.linear(x, 8), up), up, gated(net, net.linear(x, 8), net.projection(8))
    assert operators(net, *results).count("QuantMatmulV5") == 4


def test_one_product_split_in_halves_is_interleaved():
    net = Net()
    up, gate = net.Split(net.projection(24), axis=-1, outputs=2)
    assert operators(net, net.Mul(gated(net, gate, net.Add(up, net.floats(12))), 2.0)) == [*PRODUCT, "add,swiglu,mul"]


def test_layers_that_shared_weights_still_do():
    net = Net()
    weights = [[net.constant(part) for part in net.weight(16, 32)] for _ in range(2)]
    results = []
    for _ in range(2):
        codes, scale = net.quantized(net.input("batch", 16))
        results.append(gated(net, *(net.QuantMatmulV5(codes, w, scale, s, domain=OURS) for w, s in weights)))
    model = checked(net, *results)
    assert listing(model.graph) == [*PRODUCT, "swiglu"] * 2
    assert sorted(tuple(tensor.dims) for tensor in model.graph.initializer) == [(16, 64), (64,)]


def test_no_weight_is_read_until_the_model_is_written():
    net = Net()
    x = net.input("batch", 16)
    model = load_model(net.model(gated(net, net.linear(x, 32), net.linear(x, 32))))
    reads = []
    for value in model.graph.initializers.values():
        if value.dtype == ir.DataType.INT8:
            array = value.const_value.numpy()
            value.const_value = lazy_tensor(lambda array=array: reads.append(1) or array, value.dtype, array.shape)
    prepare(model)
    fuse_layers(model)
    clean_up(model)
    assert not reads
    assert listing(ir.to_proto(model).graph) == [*PRODUCT, "swiglu"]
    assert len(reads) == 2


@pytest.mark.parametrize("opset", [11, 17])
def test_reshapes_around_a_product_go(opset):
    net = Net(opset)
    x = net.input("batch", "rows", 16)
    rows = net.Relu(net.linear(net.Reshape(x, [-1, 16]), 16))
    y = net.view(rows, net.length(x, 0), net.length(x, 1), net.length(rows, 1))
    assert operators(net, net.Add(y, x)) == [*PRODUCT, "relu,add"]


def test_reshapes_stay_when_the_rows_are_read_flat():
    net = Net()
    x = net.input("batch", "rows", 16)
    rows = net.linear(net.Reshape(x, [-1, 16]), 16)
    assert operators(net, net.Reshape(rows, net.Shape(x)), rows).count("Reshape") == 2


def test_reshape_to_other_leading_axes_is_kept():
    net = Net()
    x = net.input("batch", "rows", 16)
    y = net.view(net.linear(net.Reshape(x, [-1, 16]), 16), net.length(x, 1), net.length(x, 0), 16)
    assert "Reshape" in operators(net, y)
