"""MatMulNBits, and quantization spelled out as arithmetic."""

import numpy as np
import onnx
import pytest

from tests.graphs import MICROSOFT
from tests.rewrite.graphs import Graph, check, operators

FLOAT, INT8 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT8


def nbits(g, x, k, n, bits=4, block=32, zero_points=None, bias="", **attributes):
    blocks = -(-k // block)
    weight = g.codes(n, blocks, block * bits // 8, dtype=np.uint8)
    zero_points = {
        None: "",
        "packed": g.codes(n, -(-blocks * bits // 8), dtype=np.uint8),
        "float": g.floats(n, blocks) + 8,
    }[zero_points]
    attributes |= {"K": k, "N": n, "bits": bits, "block_size": block, "domain": MICROSOFT}
    return g.MatMulNBits(x, weight, g.scales(n * blocks), zero_points, "", bias, **attributes)


@pytest.mark.parametrize("zero_points", [None, "packed"])
@pytest.mark.parametrize(("bits", "k", "block"), [(4, 96, 32), (4, 75, 16), (4, 32, 128), (4, 64, 64), (8, 96, 32)])
def test_accuracy_level_4_means_int8_activations_in_blocks(bits, k, block, zero_points):
    g = Graph()
    x = g.input(g.floats(2, 3, k))
    check(g, nbits(g, x, k, 3, bits, block, zero_points, g.floats(3), accuracy_level=4), tolerance=1e-5)


@pytest.mark.parametrize("options", [{}, {"accuracy_level": 1}, {"accuracy_level": 4, "zero_points": "float"}])
def test_no_quantization_is_added_to_float_activations(options):
    g = Graph()
    fused, _ = check(g, nbits(g, g.input(g.floats(3, 64)), 64, 8, **options), fused=0)
    assert operators(fused) == {"MatMulNBits": 1}


def test_two_bit_weights():
    g = Graph()
    codes = g.codes(3, 2, 32)
    codes[..., 0] = 127
    x = np.maximum(codes, -127).reshape(3, 64) / np.float32(64)  # which int8 in blocks holds exactly
    check(g, nbits(g, g.input(x), 64, 8, bits=2, zero_points="packed", accuracy_level=4), tolerance=1e-5)


def spelled_weight(g, k, n):
    return g.Transpose(g.Mul(g.Cast(g.codes(n, k), to=FLOAT), g.scales(n, 1)))


def per_token(g, x, limit=127, floor="before", axis=-1):
    axes = {"axes": [axis]} if g.opset < 18 else {}
    largest = g.ReduceMax(g.Abs(x), *([] if axes else [np.int64([axis])]), **axes)
    if floor == "before":
        scale = g.Div(g.Clip(largest, np.float32(1e-2)), np.float32(limit))
    else:
        scale = g.Max(g.Div(largest, np.float32(limit)), np.float32(1e-4))
    return g.Mul(g.Clip(g.Round(g.Div(x, scale)), np.float32(-limit - 1), np.float32(limit)), scale)


@pytest.mark.parametrize("opset", [17, 21])
@pytest.mark.parametrize("floor", ["before", "after"])
def test_symmetric_per_token_becomes_dynamic_quant(opset, floor):
    g = Graph(opset)
    x = g.input(g.floats(4, 16) * np.float32([[1], [0], [1e-3], [1]]))
    product = g.MatMul(per_token(g, x, floor=floor), spelled_weight(g, 16, 8))
    fused, _ = check(g, product, g.Slice(product, np.int64([2]), np.int64([3])))
    assert operators(fused) == {"DynamicQuantV3": 1, "QuantMatmulV5": 1, "Slice": 1}


@pytest.mark.parametrize(("k", "fused"), [(16, 1), (32, 0)])
def test_tokens_that_are_reshaped_before_the_product(k, fused):
    g = Graph()
    rows = g.Reshape(per_token(g, g.input(g.floats(2, 4, 16))), np.int64([-1, k]))
    check(g, g.Gemm(rows, spelled_weight(g, k, 8)), fused=fused)


def test_another_range_keeps_its_own_rounding():
    g = Graph()
    fused, _ = check(g, g.MatMul(per_token(g, g.input(g.floats(2, 4, 16)), limit=7), spelled_weight(g, 16, 8)))
    assert "Round" in operators(fused)


def test_a_scale_for_each_column_of_the_activation_stays():
    g = Graph()
    check(g, g.MatMul(per_token(g, g.input(g.floats(16, 16)), axis=0), spelled_weight(g, 16, 8)), fused=0)


@pytest.mark.parametrize(("noise", "fused"), [(0, 1), (1e-4, 0)])
def test_a_weight_that_was_folded_back_to_float(noise, fused):
    g = Graph()
    codes = np.maximum(g.codes(16, 12), -127)
    codes[3] = 127
    weight = codes * g.scales(12)
    weight[15, 11] += noise
    check(g, g.MatMul(per_token(g, g.input(g.floats(4, 16))), weight), fused=fused)


def test_asymmetric_tokens_and_a_weight_in_groups():
    g = Graph()
    x = g.input(g.floats(2, 4, 64), ["batch", "tokens", 64])
    low, high = g.ReduceMin(x, np.int64([-1])), g.ReduceMax(x, np.int64([-1]))
    scale = g.Div(g.Sub(high, low), np.float32(255))
    zero_point = g.Sub(np.float32(-128), g.Round(g.Div(low, scale)))
    codes = g.Cast(g.Clip(g.Add(g.Round(g.Div(x, scale)), zero_point), np.float32(-128), np.float32(127)), to=INT8)
    activation = g.Mul(g.Sub(g.Cast(codes, to=FLOAT), zero_point), scale)
    groups = g.Cast(g.Reshape(g.codes(8, 64) >> 4, np.int64([8, 2, 32])), to=FLOAT)
    weight = g.Mul(g.Sub(groups, np.rint(g.floats(8, 2, 1))), g.scales(8, 2, 1))
    _, report = check(g, g.MatMul(activation, g.Transpose(g.Reshape(weight, np.int64([8, 64])))))
    assert report.products[0].mode == "int8 per-token x int8 groups of 32"
