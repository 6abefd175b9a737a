import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import onnxruntime_ep_ascend as oea
from tests.graphs import attributes
from tests.quantization.graphs import error, linear, nodes_of, normal, ours, stock, stored

# What each format's step gives on normal values, with both operands rounded.
SCHEMES = {
    "w8a8": (0.010, "int8", np.int8),
    "w4a8": (0.085, "int8", ml_dtypes.int4),
    "fp8": (0.042, "float8_e4m3fn", ml_dtypes.float8_e4m3fn),
    "hifloat8": (0.125, "hifloat8", np.uint8),
    "mxfp8": (0.042, "float8_e4m3fn", ml_dtypes.float8_e4m3fn),
    "mxfp4": (0.175, "float4_e2m1fn", ml_dtypes.float4_e2m1fn),
}


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("k", [20, 256, 300])
@pytest.mark.parametrize("calibrated", [False, True])
def test_each_scheme_writes_its_formats_and_has_their_error(out, scheme, k, calibrated):
    bound, activation_type, weight_type = SCHEMES[scheme]
    weight, bias, x = normal(k, 48), normal(48), normal(2, 40, k)
    calibration = [{"x": normal(2, 64, k)}] if calibrated else None
    report = oea.quantize(linear(weight, bias), out, scheme, calibration)

    (quantizer,), (product,) = nodes_of(out, "DynamicQuantV3"), nodes_of(out, "QuantMatmulV5")
    assert attributes(quantizer)["dst_type"] == activation_type
    assert stored(out)[product.input[1]].dtype == weight_type
    measured = error(ours(out, {"x": x}), x @ weight + bias)
    assert measured < bound
    assert report.products[0].error == (pytest.approx(measured, rel=0.15) if calibrated else None)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_row_has_the_same_bits_alone_and_in_any_batch(out, scheme):
    x = normal(3, 21, 320)
    x[1] *= 1000
    oea.quantize(linear(normal(320, 40)), out, scheme)
    np.testing.assert_array_equal(ours(out, {"x": x[2:, 5:6]}), ours(out, {"x": x})[2:, 5:6])


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("calibrated", [False, True])
def test_all_zero_channels_work(out, scheme, calibrated):
    weight, x = normal(192, 40), normal(1, 64, 192)
    weight[:, 3] = weight[7] = weight[64:96] = 0
    x[..., 11] = x[..., 128:] = x[:, 5] = 0
    oea.quantize(linear(weight), out, scheme, [{"x": x}] if calibrated else None)
    y = ours(out, {"x": x})
    assert not y[..., 3].any()
    assert error(y, x @ weight) < 1.2 * SCHEMES[scheme][0]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_an_all_zero_weight_gives_the_bias(out, scheme):
    bias, x = normal(40), normal(1, 3, 64)
    oea.quantize(linear(np.zeros((64, 40), np.float32), bias), out, scheme, [{"x": 0 * x}])
    np.testing.assert_array_equal(ours(out, {"x": x}), np.broadcast_to(bias, (1, 3, 40)))


@pytest.mark.parametrize("scheme", ["w8a8", "w4a8"])
@pytest.mark.parametrize("size", [1e-25, 1e20])
def test_the_weights_unit_does_not_matter(out, scheme, size):
    weight, x = normal(128, 40, scale=size), normal(1, 32, 128)
    oea.quantize(linear(weight), out, scheme)
    assert error(ours(out, {"x": x}), x @ weight) < SCHEMES[scheme][0]


@pytest.mark.parametrize("block", [16, 32, 128])
@pytest.mark.parametrize("symmetric", [True, False])
def test_w4a8_is_at_least_as_accurate_as_matmulnbits(out, block, symmetric):
    weight, x = normal(512, 96) + 0.3 * normal(96), normal(1, 128, 512)
    peer = MatMulNBitsQuantizer(linear(weight), block_size=block, is_symmetric=symmetric)
    peer.process()
    oea.quantize(linear(weight), out, "w4a8", group_size=block)
    assert error(ours(out, {"x": x}), x @ weight) < error(stock(peer.model.model, {"x": x}), x @ weight)


def test_a_group_size_of_zero_is_per_token(out):
    (product,) = oea.quantize(linear(normal(512, 8)), out, group_size=0).products
    assert product.mode == "int8 dynamic per-token x int8 per-channel"


@settings(max_examples=25)
@given(k=st.integers(1, 300), n=st.integers(1, 70), scheme=st.sampled_from(list(SCHEMES)))
def test_any_shape_is_quantized(tmp_path_factory, k, n, scheme):
    out = tmp_path_factory.mktemp("shape") / "out.onnx"
    weight, x = normal(k, n), normal(1, 64, k)
    assert oea.quantize(linear(weight), out, scheme).products[0].fused
    assert error(ours(out, {"x": x}), x @ weight) < 2 * SCHEMES[scheme][0]


def test_the_same_input_gives_the_same_bytes_and_is_not_changed(tmp_path):
    source = linear(normal(256, 32))
    before = source.SerializeToString()
    for name in "ab":
        oea.quantize(source, tmp_path / name, calibration=({"x": normal(1, 4, 256, seed=s)} for s in range(20)))
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert source.SerializeToString() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


def test_quantizing_twice_changes_nothing(out, tmp_path):
    oea.quantize(linear(normal(256, 32)), out)
    oea.quantize(out, tmp_path / "again.onnx")
    assert onnx.load(tmp_path / "again.onnx").graph.node == onnx.load(out).graph.node
