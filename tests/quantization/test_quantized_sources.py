"""Files that ONNX Runtime's own quantizers wrote."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import onnxruntime_ep_ascend as oea
from tests.quantization.graphs import declare, error, linear, model, node, nodes_of, normal, ours, stock, stored

K, N = 256, 48
W, BIAS, X = normal(K, N), normal(N), normal(2, 20, K)


def source_model(opset=17):
    source = linear(W, BIAS, opset)
    source.graph.output[0].CopyFrom(declare("y", ["batch", "length", N]))
    return source


def weight_codes(path):
    (codes,) = (array for array in stored(path).values() if array.size == W.size)
    return codes


@pytest.mark.parametrize("weight_type", [quantization.QuantType.QInt8, quantization.QuantType.QUInt8])
@pytest.mark.parametrize("per_channel", [False, True])
def test_per_tensor_activations_become_per_token(tmp_path, out, weight_type, per_channel):
    source = tmp_path / "dynamic.onnx"
    quantization.quantize_dynamic(source_model(), source, weight_type=weight_type, per_channel=per_channel)
    oea.quantize(source, out)
    x = X * np.float32([1, 100])[:, None, None]

    np.testing.assert_array_equal(weight_codes(out), weight_codes(source))
    assert not nodes_of(out, "DynamicQuantizeLinear")
    assert error(stock(source, {"x": x})[0], x[0] @ W + BIAS) > 0.3
    assert error(ours(out, {"x": x})[0], x[0] @ W + BIAS) < 0.012


def weight_only(**options):
    quantizer = MatMulNBitsQuantizer(source_model(21), **options)
    quantizer.process()
    return quantizer.model.model


@pytest.mark.parametrize("form", [quantization.QuantFormat.QOperator, quantization.QuantFormat.QDQ])
@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("block", [32, 128])
def test_weight_only_files_get_quantized_activations(out, form, symmetric, block):
    source = weight_only(block_size=block, is_symmetric=symmetric, quant_format=form)
    (product,) = oea.quantize(source, out, calibration={"x": X}).fused

    assert product.mode.startswith(f"int8 dynamic groups of {block} x")
    assert weight_codes(out).dtype.name.endswith("int4")
    # Only the activation's rounding: new 4-bit weights would be ten times as far off.
    assert error(ours(out, {"x": X}), stock(source, {"x": X})) < 0.007
    assert product.error < 0.007


@pytest.mark.parametrize("target", ["cpu", "a2"])
def test_codes_that_are_cast_and_scaled_after_the_product_are_taken(out, target):
    codes, scale = np.clip(40 * W, -127, 127).astype(np.int8), np.abs(BIAS) + 1
    nodes = [node("Cast", ["w"], ["f"], to=1), node("MatMul", ["x", "f"], ["p"]), node("Mul", ["p", "s"], ["y"])]
    assert oea.quantize(model(nodes, {"x": X.shape}, {"w": codes, "s": scale}), out, target=target).fused
    assert error(ours(out, {"x": X}), X @ codes * scale) < 0.01


def test_weights_that_a_chip_cannot_take_become_int8(out):
    source = weight_only(block_size=32)
    (product,) = oea.quantize(source, out, target="a2").fused
    assert product.placement_detail.startswith("NPU, K-C")
    assert product.reason
    assert error(ours(out, {"x": X}), stock(source, {"x": X})) < 0.012


def test_a_chip_reuses_weights_that_it_takes(tmp_path, out):
    source = tmp_path / "dynamic.onnx"
    quantization.quantize_dynamic(source_model(), source, per_channel=True)
    assert oea.quantize(source, out, target="a2").fused[0].placement_detail.startswith("NPU, K-C")
    np.testing.assert_array_equal(weight_codes(out), weight_codes(source))


def test_statically_quantized_products_are_fused_as_they_are(tmp_path, out):
    class Reader(quantization.CalibrationDataReader):
        samples = iter([{"x": X}])

        def get_next(self):
            return next(self.samples, None)

    source = tmp_path / "static.onnx"
    quantization.quantize_static(source_model(), source, Reader())
    assert oea.quantize(source, out).fused
    oea.fuse(source, tmp_path / "fused.onnx")
    np.testing.assert_array_equal(ours(out, {"x": X}), ours(tmp_path / "fused.onnx", {"x": X}))
    assert onnx.load(out).graph.input == onnx.load(source).graph.input
