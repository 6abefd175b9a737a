"""QuantizeLinear and DequantizeLinear around MatMul and Gemm, and the QOperator nodes."""

import itertools
from collections import Counter

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.graphs import MICROSOFT
from tests.rewrite.graphs import Graph, check, fuse, operators

FP8 = ml_dtypes.float8_e4m3fn


@pytest.mark.parametrize("domain", ["", MICROSOFT])
@pytest.mark.parametrize("activation_type", [np.int8, np.uint8])
@pytest.mark.parametrize("weight_type", [np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4])
def test_any_zero_points(domain, activation_type, weight_type):
    g = Graph()
    x = g.qdq(g.input(g.floats(2, 5, 32)), np.float32(0.03), activation_type(90), domain=domain)
    weight = g.codes(32, 10, dtype=weight_type), g.scales(10), g.codes(10, dtype=weight_type)
    fused, _ = check(g, g.Add(g.floats(10), g.MatMul(x, g.DequantizeLinear(*weight, axis=-1, domain=domain))))
    assert not {"MatMul", "Add", "DequantizeLinear"} & set(operators(fused))


def test_a_weight_behind_every_kind_of_constant_step():
    g = Graph()
    floats = g.Cast(g.Constant(value=numpy_helper.from_array(g.floats(128, dtype=np.float16))), to=1)
    scale, zero_point = g.Identity(g.scales(8)), g.Cast(g.ConstantOfShape(np.int64([8])), to=onnx.TensorProto.INT8)
    codes = g.QuantizeLinear(g.Reshape(floats, np.int64([8, -1])), scale, zero_point, axis=-2)
    weight = g.DequantizeLinear(g.Clip(codes, np.int8(-100), np.int8(7)), scale, zero_point, axis=0)
    product = g.MatMul(g.Identity(g.activation(g.input(g.floats(5, 16)))), g.Transpose(weight))
    fused, _ = check(g, product, layers=False)
    assert operators(fused) == {"QuantizeLinear": 1, "QuantMatmulV5": 1}


def test_a_clamp_on_the_codes_stays():
    g = Graph()
    scale, zero_point = np.float32(0.1), np.int8(0)
    codes = g.Clip(g.QuantizeLinear(g.input(g.floats(5, 16)), scale, zero_point), np.int8(-8), np.int8(7))
    check(g, g.MatMul(g.DequantizeLinear(codes, scale, zero_point), g.weight(16, 8)))


def test_a_bias_stays_behind_a_rounding():
    g = Graph()
    product = g.MatMul(g.activation(g.input(g.floats(5, 16))), g.weight(16, 8))
    bias = g.DequantizeLinear(g.codes(8), np.float32(0.01), np.int8(3))
    fused, _ = check(g, g.Add(g.qdq(product, np.float32(0.02), np.int8(0)), bias), layers=False)
    assert operators(fused)["Add"] == 1


@pytest.mark.parametrize("addend", [None, (), (8,), (1, 8), (5, 1), (5, 8), "int32"])
def test_gemm(addend):
    for (transpose_a, transpose_b), (alpha, beta) in zip(
        itertools.product((0, 1), (0, 1)), [(1.0, 1.0), (0.5, 2.0), (-3.0, 0.0), (1.0, 0.25)], strict=True
    ):
        g = Graph()
        x = g.activation(g.input(g.floats(*[5, 16][:: 1 - 2 * transpose_a])))
        weight = g.DequantizeLinear(g.codes(*[16, 8][:: 1 - 2 * transpose_b]), g.scales(8), axis=1 - transpose_b)
        if addend == "int32":
            extra = [g.DequantizeLinear(g.codes(8).astype(np.int32), g.scales(8), axis=0)]
        else:
            extra = [] if addend is None else [g.floats(*addend)]
        check(g, g.Gemm(x, weight, *extra, transA=transpose_a, transB=transpose_b, alpha=alpha, beta=beta))


def test_rearranged_activations():
    g = Graph()
    x = g.activation(g.input(g.floats(2, 16, 16)))
    views = (
        g.Reshape(x, np.int64([-1, 16])),
        g.Gather(x, np.int64(0), axis=1),
        g.Transpose(x, perm=[0, 2, 1]),
        g.Transpose(x, perm=[2, 0, 1]),
    )
    check(g, *(g.MatMul(view, g.weight(16, 8)) for view in views), fused=4)


def test_reshaped_fp8_and_reshaped_weights():
    g = Graph()
    x = g.input(g.floats(2, 5, 16))
    rows = g.Reshape(g.qdq(x, np.float32(0.01), FP8(0)), np.int64([-1, 16]))
    flat = g.Reshape(g.qdq(g.floats(128), np.float32(0.01), FP8(0)), np.int64([16, 8]))
    same = g.Reshape(g.weight(16, 8), np.int64([16, 8]))
    regrouped = g.Reshape(g.weight(8, 16), np.int64([16, 8]))
    _, report = check(g, g.Gemm(rows, flat), *(g.MatMul(g.activation(x), w) for w in (same, regrouped)), fused=2)
    assert "weight has several scales, and is rearranged" in report.unfused[0].reason


def test_scales_for_each_token_need_a_known_rank():
    g = Graph()
    x = g.qdq(g.input(g.floats(3, 5, 16), None), g.scales(5), g.codes(5), axis=-2)
    check(g, g.MatMul(x, g.weight(16, 8)), fused=0)


def test_scales_for_each_token():
    g = Graph()
    x = g.qdq(g.input(g.floats(5, 5, 16)), g.scales(5), g.codes(5), axis=1)
    check(g, g.MatMul(x, g.weight(16, 8)))


@pytest.mark.parametrize("axis", [0, 1])
def test_weights_in_blocks(axis):
    g = Graph()
    shape, blocks = [72, 3][:: 1 - 2 * axis], [3, 3]
    codes, zero_point = g.codes(*shape, dtype=ml_dtypes.uint4), g.codes(*blocks, dtype=ml_dtypes.uint4)
    weight = g.DequantizeLinear(codes, g.scales(*blocks), zero_point, axis=axis, block_size=32)
    _, report = check(g, g.Gemm(g.activation(g.input(g.floats(5, 72))), weight, transB=axis))
    assert report.products[0].mode == "int8 per-tensor x uint4 groups of 32"


def test_float16():
    g = Graph()
    x = g.qdq(g.input(g.floats(5, 16, dtype=np.float16)), np.float16(0.03125), np.int8(0))
    weight = g.qdq(g.floats(16, 8, dtype=np.float16), g.scales(8, dtype=np.float16), np.zeros(8, np.int8), axis=1)
    check(g, g.Add(g.MatMul(x, weight), g.floats(8, dtype=np.float16)), dtype=np.float16, tolerance=2e-3)


@pytest.mark.parametrize("layers", [False, True])
@pytest.mark.parametrize("fp8", [FP8, ml_dtypes.float8_e5m2])
def test_fp8_after_a_relu(layers, fp8):
    g = Graph(19)
    x = g.qdq(g.Relu(g.input(g.floats(5, 16))), np.float32(0.004), fp8(0))
    weight = g.qdq(g.floats(16, 8), g.scales(8), np.zeros(8, fp8), axis=1)
    check(g, g.Add(g.MatMul(x, weight), g.floats(8)), layers=layers)


@pytest.mark.parametrize("layers", [False, True])
def test_a_quantized_softmax_keeps_its_rounding(layers):
    g = Graph()
    x = g.qdq(g.input(g.floats(40, 16)), np.float32(0.03), np.uint8(128))
    probabilities = g.qdq(g.Softmax(x), np.float32(0.002), np.uint8(0))
    check(g, g.MatMul(probabilities, g.weight(16, 8)), layers=layers)


MOVERS = {
    "Reshape": lambda g, x: g.Reshape(x, np.int64([4, 3, 16])),
    "Transpose": lambda g, x: g.Transpose(x, perm=[1, 0, 2]),
    "Slice": lambda g, x: g.Slice(x, np.int64([1]), np.int64([2])),
    "Unsqueeze": lambda g, x: g.Unsqueeze(x, np.int64([0])),
}


@pytest.mark.parametrize("layers", [False, True])
@pytest.mark.parametrize("mover", MOVERS)
def test_int8_values_that_are_moved_on_their_way_to_a_product(mover, layers):
    """The source loads with optimizations on. With its second Q taken into our nodes, the result must still."""
    g = Graph(opset=21)
    moved = MOVERS[mover](g, g.activation(g.Sin(g.input(g.floats(2, 6, 16)))))
    check(g, g.MatMul(g.activation(moved), g.weight(16, 8)), layers=layers)


def test_int8_values_that_are_moved_many_times():
    g = Graph(opset=21)
    x = g.activation(g.Sin(g.input(g.floats(2, 6, 16))))
    for move in MOVERS.values():
        x = g.activation(move(g, x))
    check(g, g.MatMul(x, g.weight(16, 8)))


def test_a_moved_int8_scalar_keeps_its_rank():
    g = Graph(opset=21)
    factor = g.Unsqueeze(g.activation(g.input(g.floats())), np.int64([0]))
    check(g, g.MatMul(g.activation(g.input(g.floats(6, 16))), g.weight(16, 8)), factor)


@pytest.mark.parametrize("layers", [False, True])
def test_the_adds_after_a_qlinear_matmul(layers):
    g = Graph()
    x = g.input(g.codes(5, 16, dtype=np.uint8)), np.float32(2**-5), np.uint8(120)
    first, second = (np.float32(2**-4), np.uint8(100)), (np.float32(0.07131), np.uint8(131))
    product = g.QLinearMatMul(*x, g.codes(16, 16), np.float32(2**-8), np.int8(0), *first)
    bias = g.codes(16, dtype=np.uint8), np.float32(0.0031), np.uint8(127)
    biased = g.QLinearAdd(*bias, product, *first, *second, domain=MICROSOFT)
    fused, _ = check(g, g.QLinearAdd(*x, biased, *second, *second, domain=MICROSOFT), dtype=np.uint8, layers=layers)
    assert "QLinearAdd" not in operators(fused)


def test_qoperators():
    g = Graph()
    x = g.input(g.codes(5, 16, dtype=np.uint8)), np.float32(2**-5), np.uint8(120)
    scales, result = np.float32(2.0 ** g.random.integers(-8, -5, 8)), (np.float32(2**-4), np.uint8(100))
    zeros, bias = np.zeros(8, np.int8), g.codes(8).astype(np.int32) * 50
    gemm = *x, g.codes(8, 16), scales, zeros, bias
    outputs = (
        (g.QLinearMatMul(*x, g.codes(16, 8), scales, zeros, *result), np.uint8),
        (g.QGemm(*gemm, *result, transB=1, alpha=0.5, domain=MICROSOFT), np.uint8),
        g.QGemm(*gemm, transB=1, domain=MICROSOFT),
    )
    check(g, *outputs, fused=3)


@pytest.mark.parametrize("op_type", ["MatMul", "Gemm"])
@pytest.mark.parametrize("requantized", [False, True])
@pytest.mark.parametrize("operand", ["activation", "weight", "transposed weight"])
def test_a_scale_along_k_is_kept_from_the_optimizer_which_takes_it_to_run_along_n(op_type, requantized, operand):
    g = Graph()
    x, scales, zeros = (
        g.input(g.floats(16, 16)),
        np.float32(2.0 ** -g.random.integers(5, 9, 16)),
        np.zeros(16, np.uint8),
    )
    x = g.qdq(x, scales, zeros + 128) if operand == "activation" else g.qdq(x, np.float32(2**-5), np.uint8(128))
    weight = g.DequantizeLinear(g.codes(16, 16), scales, zeros.view(np.int8), axis=int(operand != "weight"))
    product = g.node(op_type, x, g.Transpose(weight) if operand == "transposed weight" else weight)
    check(g, g.qdq(product, np.float32(2**-3), np.uint8(128)) if requantized else product, fused=0)


def _scale_along_k(g, x):
    return g.activation(x), g.DequantizeLinear(g.codes(16, 16), g.scales(16), axis=0)


def _rounded_to_float16(g, x):
    return g.Cast(g.Cast(g.activation(x), to=onnx.TensorProto.FLOAT16), to=1), g.weight(16, 8)


@pytest.mark.parametrize(
    ("operands", "reason"),
    [
        (_scale_along_k, "weight's scale varies along k"),
        (_rounded_to_float16, "only its weight is quantized"),
        (lambda g, x: (g.qdq(x, g.scales(16), g.codes(16), axis=-1), g.weight(16, 8)), "activation's scale varies"),
        (lambda g, x: (g.qdq(x, np.float32(0.001), np.int16(0)), g.weight(16, 8)), "activation is int16"),
        (lambda g, x: (g.Relu(g.activation(x)), g.weight(16, 8)), "only its weight is quantized"),
        (lambda g, x: (g.activation(x), g.floats(16, 8)), "only its activation is quantized"),
        (lambda g, x: (x, g.floats(16, 8)), "it is not quantized"),
        (lambda g, x: (g.activation(x), g.activation(g.Neg(x))), "both operands are activations"),
        (lambda g, x: (g.weight(8, 16), g.activation(x)), "its weight is the first operand"),
        (lambda g, x: (g.activation(x), g.DequantizeLinear(g.codes(16), g.scales())), "its weight is a vector"),
        (lambda g, x: (g.qdq(x, np.float32(0.01), FP8(0)), g.weight(16, 8)), "QuantMatmulV5 does not take it"),
        (
            lambda g, x: (g.activation(x), g.DequantizeLinear(g.codes(16, 8).astype(np.int32), g.scales())),
            "weight is int32",
        ),
    ],
)
def test_what_cannot_be_kept_exact_stays_and_says_why(operands, reason):
    g = Graph()
    output = g.MatMul(*operands(g, g.input(g.floats(16, 16))))
    fused, report = fuse(g.model(output))
    assert reason in report.products[0].reason
    assert operators(fused) - Counter(["Sum"]) == operators(g.model(output))
    assert "ascend.quant" not in {opset.domain for opset in fused.opset_import}
