"""Operators of ModelOpt, Quark, torch_npu and AMCT. ONNX Runtime cannot load them, so NumPy is the reference."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from tests.rewrite.graphs import Graph, check, fuse, operators

FP8, FP4 = ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn
QUARK = {"domain": "com.amd.quark", "block_size": 32, "rounding_mode": 2}


def rounded(values, dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    return np.clip(values, -largest, largest).astype(dtype).astype(np.float32)


def microscaled(values, dtype, axis, round_up=False):
    values, largest = np.moveaxis(np.atleast_1d(values), axis, -1).copy(), float(ml_dtypes.finfo(dtype).max)
    for start in range(0, values.shape[-1], 32):
        block = values[..., start : start + 32]
        amax = np.abs(block).max(-1, keepdims=True).astype(np.float64)
        exponent = np.ceil(np.log2(amax / largest)) if round_up else np.floor(np.log2(amax)) - int(np.log2(largest))
        block[...] = rounded(block / 2**exponent, dtype) * 2**exponent
    return np.moveaxis(values, -1, axis)


@pytest.mark.parametrize("opset", [17, 20])
def test_tensorrt_fp8(opset):
    g = Graph(opset)
    x, weight, scale = g.floats(5, 16), g.floats(8, 16), np.float32(0.004)

    def qdq(value):
        return g.TRT_FP8DequantizeLinear(g.TRT_FP8QuantizeLinear(value, scale, domain="trt"), scale, domain="trt")

    activation = qdq(g.input(x))
    mean = g.ReduceMean(activation, axes=[0]) if opset < 18 else g.ReduceMean(activation, np.int64([0]))
    x, exact = (rounded(value / scale, FP8) * scale for value in (x, weight))
    expected = [x @ exact.T, x.mean(0, keepdims=True)]
    fused, _ = check(g, g.MatMul(activation, g.Transpose(qdq(weight))), mean, expected=expected)
    assert "trt" not in {imported.domain for imported in fused.opset_import}


def test_standard_names_in_the_tensorrt_domain():
    g = Graph(20)
    x, weight, scale = g.floats(5, 16), g.floats(16, 8).astype(FP8), np.float32(0.01)
    activation = g.qdq(g.input(x), scale, np.zeros(1, FP8), domain="trt")
    expected = rounded(x / scale, FP8) * scale @ weight.astype(np.float32) * scale
    check(g, g.MatMul(activation, g.DequantizeLinear(weight, scale, domain="trt")), expected=[expected])


@pytest.mark.parametrize("k", [64, 96])
def test_modelopt_mxfp8(k):
    g = Graph(20)
    options = {"domain": "trt", "axis": -1, "block_size": 32}
    x, codes = g.floats(2, 5, k), (50 * g.floats(8, k)).astype(FP8)
    exponents = g.random.integers(115, 122, (8, k // 32)).astype(np.uint8)
    quantized = g.TRT_MXFP8DynamicQuantize(g.input(x), outputs=2, output_dtype=17, **options)
    activation = g.TRT_MXFP8DequantizeLinear(*quantized, output_dtype=1, **options)
    weight = g.TRT_MXFP8DequantizeLinear(codes, exponents, output_dtype=1, **options)
    values = codes.astype(np.float32) * np.float32(2.0 ** (exponents - 127.0)).repeat(32, -1)
    x = microscaled(x, FP8, -1, round_up=True)
    check(g, g.MatMul(activation, g.Transpose(weight)), activation, weight, expected=[x @ values.T, x, values])


@pytest.mark.parametrize(
    ("element", "dtype"), [("fp8_e4m3", FP8), ("fp8_e5m2", ml_dtypes.float8_e5m2), ("fp4_e2m1", FP4)]
)
def test_quark_mx(element, dtype):
    g = Graph(17)

    def mx(value, axis):
        return g.MXQuantizeDequantize(value, element_dtype=element, axis=axis, **QUARK)

    x, weight, bias, factor = g.floats(2, 35, 72), g.floats(72, 40), g.floats(40), np.float32(0.3)
    fed = g.input(x, ["batch", "tokens", 72])
    product = g.Add(g.MatMul(mx(fed, -1), mx(weight, 0)), mx(bias, 0))
    expected = [
        microscaled(x, dtype, -1) @ microscaled(weight, dtype, 0) + microscaled(bias, dtype, 0),
        microscaled(x, dtype, 1) * microscaled(factor, dtype, 0),
    ]
    check(g, product, g.Mul(mx(fed, 1), mx(factor, 0)), expected=expected)


def test_a_format_without_a_mode_is_named():
    g = Graph(17)
    x, weight = g.input(g.floats(5, 32)), g.floats(32, 8)
    operands = (g.MXQuantizeDequantize(v, element_dtype="int8", axis=a, **QUARK) for v, a in ((x, -1), (weight, 0)))
    _, report = fuse(g.model(g.MatMul(*operands)))
    assert "MX elements are int8" in report.products[0].reason
    assert "MXQuantizeDequantize" in report.notes[0]


@pytest.mark.parametrize("domain", ["npu", ""])
@pytest.mark.parametrize("consumer", ["QuantBatchMatMul", "MatMulInteger", "MatMul"])
def test_torch_npu(domain, consumer):
    g = Graph(17)
    x, smooth, weight, weight_scale = g.floats(2, 5, 16), 1 + g.scales(16), g.codes(16, 8), g.scales(8)
    absent = g.Constant(value=onnx.numpy_helper.from_array(np.zeros(0, np.int32)))
    codes, scale = g.NPUDynamicQuant(g.input(x), smooth, absent, outputs=2, dst_type=2, domain=domain)
    column = g.Unsqueeze(scale, np.int64([-1]))
    if consumer == "QuantBatchMatMul":
        output = g.QuantBatchMatMul(codes, weight, weight_scale, "", "", scale, dtype=0)
    elif consumer == "MatMulInteger":
        output = g.Mul(g.Mul(g.Cast(g.MatMulInteger(codes, weight), to=1), column), weight_scale)
    else:
        output = g.MatMul(g.Mul(g.Cast(codes, to=1), column), g.DequantizeLinear(weight, weight_scale))
    step = np.abs(x * smooth).max(-1, keepdims=True) * np.float32(1 / 127)
    fused, _ = check(g, output, expected=[np.rint(x * smooth / step) * step @ (weight * weight_scale)])
    assert operators(fused) == {"DynamicQuantV3": 1, "QuantMatmulV5": 1}


def test_torch_npu_asymmetric():
    g = Graph(17)
    x = g.floats(5, 16)
    codes, scale, offset = g.NPUDynamicQuantV2(g.input(x), outputs=3, dst_type=2, domain="npu")
    scale, offset = (g.Unsqueeze(value, np.int64([-1])) for value in (scale, offset))
    weight, weight_scale = g.codes(16, 8), g.scales(8)
    activation = g.Mul(g.Sub(g.Cast(codes, to=1), offset), scale)
    step = np.ptp(x, axis=-1, keepdims=True) * np.float32(1 / 255)
    shift = 127 - x.max(-1, keepdims=True) / step
    expected = (np.rint(x / step + shift) - shift) * step @ (weight * weight_scale)
    check(g, g.MatMul(activation, g.DequantizeLinear(weight, weight_scale)), expected=[expected])


@pytest.mark.parametrize("gemm", [False, True])
def test_amct(gemm):
    g = Graph(11)
    x, weight, bias = g.floats(5, 16), g.codes(16, 8), g.codes(8).astype(np.int32) * 9
    x[0, :4] = np.float32([0.5, 1.5, 2.5, 400]) / 32  # ties, at an odd offset, and a value past the range
    scale, weight_offset = g.scales(8), g.codes(8) >> 5
    packed = scale.view(np.uint32).astype(np.uint64) | weight_offset.view(np.uint8).astype(np.uint64) << np.uint64(32)
    codes = g.AscendQuant(g.input(x), scale=32.0, offset=-7.0, dst_type="INT8")
    sums = g.Gemm(codes, weight.T.copy(), bias, transB=1) if gemm else g.Add(g.MatMul(codes, weight), bias)
    hidden = g.AscendDequant(sums, packed, relu_flag=int(gemm))
    exact = (np.clip(np.rint(x * 32 - 7), -128, 127) + 7) @ (weight.astype(np.float32) - weight_offset) + bias
    expected = np.float32(np.maximum(exact, 0) if gemm else exact) * scale
    check(g, hidden, expected=[expected])
