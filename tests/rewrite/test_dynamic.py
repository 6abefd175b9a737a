"""DynamicQuantizeLinear, MatMulInteger and what scales their result."""

import numpy as np
import onnx
import pytest

from tests.graphs import MICROSOFT
from tests.rewrite.graphs import Graph, check, operators
from tests.sessions import reference

FLOAT = onnx.TensorProto.FLOAT


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize("weight_type", [np.int8, np.uint8])
@pytest.mark.parametrize("columns", [(), (24,)])
def test_one_quantization_serves_three_products(opset, weight_type, columns):
    g = Graph(opset)
    codes, scale, zero_point = g.DynamicQuantizeLinear(g.input(g.floats(2, 5, 40)), outputs=3)
    outputs = []
    for order in 1, -1, 1:
        weight, weight_zero = g.codes(40, 24, dtype=weight_type), g.codes(*columns, dtype=weight_type)
        sums = g.Cast(g.MatMulInteger(codes, weight, zero_point, weight_zero), to=FLOAT)
        scaled = g.Mul(*[sums, g.Mul(*[scale, g.scales(*columns)][::order])][::order])
        outputs.append(g.Add(*[scaled, g.floats(24)][::order]))
    fused, _ = check(g, *outputs, fused=3, layers=False)
    assert operators(fused) == {"DynamicQuantV3": 1, "QuantMatmulV5": 3}


def test_scales_applied_one_after_the_other():
    g = Graph()
    codes, scale, zero_point = g.DynamicQuantizeLinear(g.input(g.floats(5, 16)), outputs=3)
    sums = g.Cast(g.MatMulInteger(codes, g.codes(16, 8), zero_point), to=FLOAT)
    fused, _ = check(g, g.Mul(g.Mul(sums, g.scales(1, 8)), scale))
    assert operators(fused) == {"DynamicQuantV3": 1, "QuantMatmulV5": 1}


def test_every_step_can_be_an_output():
    g = Graph()
    codes, scale, zero_point = g.DynamicQuantizeLinear(g.input(g.floats(5, 16)), outputs=3)
    sums = g.MatMulInteger(codes, g.codes(16, 8), zero_point)
    floats = g.Cast(sums, to=FLOAT)
    scaled = g.Mul(floats, g.Mul(scale, g.scales(8)))
    result = g.Add(scaled, g.floats(8))
    for exposed in (codes, np.uint8), scale, (sums, np.int32), floats, scaled:
        check(g, result, exposed)


@pytest.mark.parametrize("shape", [(5, 1), (5, 8), (3, 1, 8), (1, 1, 1)])
def test_a_factor_that_is_no_weight_scale(shape):
    g = Graph()
    codes, scale, zero_point = g.DynamicQuantizeLinear(g.input(g.floats(5, 16)), outputs=3)
    sums = g.Cast(g.MatMulInteger(codes, g.codes(16, 8), zero_point), to=FLOAT)
    check(g, g.Mul(sums, g.Mul(scale, g.scales(*shape))))


def test_contrib_forms():
    g = Graph()
    x = g.input(g.floats(2, 5, 16))
    weight = g.codes(16, 8, dtype=np.uint8), g.scales(8), g.codes(8, dtype=np.uint8)
    whole = g.DynamicQuantizeMatMul(x, *weight, g.floats(8), domain=MICROSOFT)
    codes, scale, zero_point = g.DynamicQuantizeLinear(x, outputs=3)
    split = g.MatMulIntegerToFloat(codes, weight[0], scale, weight[1], zero_point, weight[2], domain=MICROSOFT)
    fused, _ = check(g, whole, split, fused=2, layers=False)
    assert operators(fused) == {"DynamicQuantV3": 1, "QuantMatmulV5": 2}


@pytest.mark.parametrize("transposed", [0, 1])
def test_dequantized_form(transposed):
    g = Graph()
    x = g.DequantizeLinear(*g.DynamicQuantizeLinear(g.input(g.floats(16, 16)), outputs=3))
    fused, _ = check(g, g.Gemm(x, g.weight(16, 8), transA=transposed))
    assert "DynamicQuantizeLinear" not in operators(fused)


def test_smoothing_joins_the_quantization():
    g = Graph()
    smoothed = g.Mul(g.input(g.floats(2, 5, 16)), g.scales(1, 1, 16))
    fused, _ = check(g, g.dynamic_product(smoothed, 16, 8))
    assert operators(fused) == {"DynamicQuantV3": 1, "QuantMatmulV5": 1}


def test_a_weight_for_each_batch():
    g = Graph()
    check(g, g.dynamic_product(g.input(g.floats(4, 5, 16)), 16, 8, weight=g.codes(4, 16, 8)))


def test_a_float16_source_which_onnx_runtime_refuses():
    source, g = Graph(), Graph()
    x = source.floats(5, 16, dtype=np.float16), g.floats(5, 16, dtype=np.float16)
    wide = source.model(source.dynamic_product(source.Cast(source.input(x[0]), to=FLOAT), 16, 8))
    check(g, g.dynamic_product(g.input(x[1]), 16, 8), expected=reference(wide, source.feeds))


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize("declared", ["as fed", None])
@pytest.mark.parametrize("shape", [(16,), (3, 16), (0, 3, 16), (2, 1, 2, 1, 2, 3, 16)])
def test_any_rank(opset, declared, shape):
    g = Graph(opset)
    x = g.input(g.floats(*shape), declared)
    static = g.MatMul(g.activation(x), g.DequantizeLinear(g.codes(16, 8), g.scales()))
    check(g, g.Add(g.dynamic_product(x, 16, 8), g.floats(8)), g.Add(static, g.floats(1, 8)), fused=2)


def test_the_rank_is_followed_through_contrib_operators_and_computed_shapes():
    g = Graph(11)
    x = g.FastGelu(g.input(g.floats(2, 3, 4, 4), ["batch", "tokens", 4, 4]), domain=MICROSOFT)
    leading = g.Unsqueeze(g.Gather(g.Shape(x), np.int64(0)), axes=[0])
    rows = g.Reshape(x, g.Concat(leading, np.int64([-1, 16]), axis=0))
    fused, _ = check(g, g.dynamic_product(rows, 16, 8), layers=False)
    assert "Flatten" not in operators(fused)


def test_a_product_after_an_operator_that_is_not_understood():
    g = Graph()
    x = g.Inverse(g.input(g.floats(16, 16)), domain=MICROSOFT)
    check(g, g.dynamic_product(x, 16, 8), g.MatMul(g.activation(x), g.weight(16, 8)), fused=2)
