"""Bad input is a ValueError or TypeError that names the operand, what was given and what would fit."""

import re

import numpy as np
import pytest

import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend import _native, nodes, operands
from tests.operators.running import create_session, run_operator


def arrays(inputs):
    """Zeros from descriptions such as "x1: int8 4 64, x2: int8 64 8". A later one replaces an earlier."""
    described = (part.replace(":", "").split() for part in inputs.split(","))
    return {name: np.zeros([int(size) for size in shape], type) for name, type, *shape in described}


def refuses(error, *parts):
    return pytest.raises(error, match=".*".join(map(re.escape, parts)))


INT8 = "x1: int8 4 64, x2: int8 64 8"
FP8 = "x1: float8_e4m3fn 4 64, x2: float8_e4m3fn 64 8"
T_CG = "x1: float8_e4m3fn 4 64, x2: float4_e2m1fn 64 8, y_scale: uint64 1 8"
A8W4 = "x1: int8 4 64, x2: int32 64 1, y_offset: float32 8"
NZ = {"x2_format": "nz"}


@pytest.mark.parametrize(
    ("inputs", "attributes", "error", "parts"),
    [
        (f"{INT8}, x1: float32 4 64", {}, TypeError, ["x1 is float32", "int8"]),
        (f"{INT8}, x2: float64 64 8", {}, TypeError, ["x2 is float64", "int8"]),
        (f"{INT8}, x2: complex64 64 8", {}, TypeError, ["x2 is 'complex64'"]),
        (f"{INT8}, x2: float8_e5m2 64 8", {}, TypeError, ["x2 is float8_e5m2", "x1 of int8", "expected int4"]),
        (INT8, {"hifloat8": 1}, TypeError, ["x1 is int8", "uint8"]),
        (f"{INT8}, x1: int8 64", {}, ValueError, ["x1 has shape [64]", "rank 2 to 6"]),
        (f"{INT8}, x2: int8 1 1 1 1 1 64 8", {}, ValueError, ["x2 has shape", "rank 2 to 6"]),
        (INT8, {"transpose_x2": 1}, ValueError, ["k = 64", "k = 8", "[n, k]"]),
        ("x1: int8 2 4 64, x2: int8 3 64 8", {}, ValueError, ["[2] of x1", "[3] of x2", "broadcast"]),
        (f"{INT8}, x1_scale: float32 5", {}, ValueError, ["x1_scale has shape [5]", "[m] = [4]"]),
        (f"{INT8}, x1_scale: float32 3 1", {}, ValueError, ["x1_scale has shape [3, 1]"]),
        (f"{INT8}, x1_scale: float32 0", {}, ValueError, ["x1_scale has shape [0]"]),
        (f"{INT8}, x1_scale: float32 4 2", {}, ValueError, ["x1_scale has shape [4, 2]", "group_size"]),
        (f"{INT8}, x1_scale: int8 4", {}, TypeError, ["x1_scale is int8", "float32"]),
        (f"{INT8}, x2_scale: float32 4", {}, ValueError, ["x2_scale has shape [4]", "[n] = [8]"]),
        (f"{INT8}, x2_scale: float32 3 8", {}, ValueError, ["x2_scale", "3 groups do not divide k = 64"]),
        (f"{INT8}, x2_scale: float32 0 8", {}, ValueError, ["x2_scale has shape [0, 8]"]),
        (f"{INT8}, x2_scale: float32 3 8", {"group_size": 32}, ValueError, ["x2_scale", "needs 2 values"]),
        (f"{INT8}, x2_scale: float32 2 8", {"group_size": 4 << 16}, ValueError, ["x2_scale", "N = 4 needs 2"]),
        (f"{INT8}, x2_scale: float32 8", {"group_size": 32}, ValueError, ["group_size has K = 32", "no scale"]),
        (f"{INT8}, x2_scale: float32 2 8, x1_scale: float32 4 4", {}, ValueError, ["x1_scale", "needs 2 values"]),
        (f"{INT8}, x2: int8 2 64 8, x2_scale: float32 2 8", {}, ValueError, ["x2_scale", "the batch [2]"]),
        (f"{FP8}, x2_scale: uint8 2 8 2", {"group_size": 32}, ValueError, ["x2_scale", "needs 1 pairs"]),
        (f"{FP8}, x2_scale: uint8 1 7 2", {}, ValueError, ["x2_scale has shape [1, 7, 2]", "pairs", "n = 8"]),
        (f"{INT8}, bias: float32 4 8", {}, ValueError, ["bias has shape [4, 8]", "[n] = [8]"]),
        (f"{INT8}, x1: int8 2 4 64, bias: float32 3 1 8", {}, ValueError, ["bias has shape [3, 1, 8]"]),
        (f"{FP8}, bias: int32 8", {}, TypeError, ["bias is int32", "float32"]),
        (f"{INT8}, x2_scale: float32 2 8, bias: int32 8", {}, TypeError, ["bias is int32", "groups"]),
        (f"{INT8}, bias: float32 8", {"out_type": "int32"}, TypeError, ["bias is float32", "expected int32"]),
        (FP8, {"out_type": "int8"}, TypeError, ["out_type is int8", "float32"]),
        (f"{INT8}, x2_scale: float32 2 8", {"out_type": "int8"}, ValueError, ["out_type is int8", "groups"]),
        (f"{FP8}, x1_offset: float32 1", {}, TypeError, ["x1_offset", "integer"]),
        (f"{INT8}, x2_offset: float32 8", {}, ValueError, ["x2_offset", "x2_zero_point"]),
        (f"{INT8}, x2_offset: float32 7", {"out_type": "int8"}, ValueError, ["x2_offset has shape [7]"]),
        (f"{INT8}, y_offset: float32 8", {}, TypeError, ["y_offset", "int8 x int4"]),
        (f"{A8W4}, y_offset: float32 7", {}, ValueError, ["y_offset has shape [7]", "[8]"]),
        (f"{A8W4}, x1_offset: int8 1", {}, ValueError, ["x1_offset", "y_offset"]),
        (f"{INT8}, y_scale: uint64 1 8", {}, TypeError, ["y_scale", "float8_e4m3fn x float4_e2m1fn"]),
        (f"{T_CG}, x2_scale: float32 2 8", {}, TypeError, ["x2_scale", "is float32", "bfloat16"]),
        (f"{T_CG}, x2_scale: float16 2 8, bias: float32 8", {}, ValueError, ["bias", "T-CG"]),
        (INT8, NZ, ValueError, ["x2 in NZ format", "rank 4"]),
        (f"{INT8}, x2: int8 1 4 16 16", NZ, ValueError, ["x2 has shape", "[16, 32]"]),
        (f"{INT8}, x2: int4 1 4 16 32", NZ, TypeError, ["x2 in NZ format is int4", "int8"]),
        (f"{INT8}, x2: int8 1 4 16 32", NZ, ValueError, ["hides n", "attribute n"]),
        (f"{INT8}, x2: int8 1 4 16 32", NZ | {"n": 33}, ValueError, ["x2 has shape", "need [2, 4, 16, 32]"]),
        (f"{INT8}, x2: int8 1 3 16 32", NZ | {"n": 8}, ValueError, ["x2 has shape", "need [1, 4, 16, 32]"]),
        (INT8, {"n": 9}, ValueError, ["n is 9", "n = 8"]),
        (INT8, {"out_type": "float64"}, ValueError, ["out_type is 'float64'", "bfloat16"]),
        (INT8, {"transpose_x1": 2}, ValueError, ["transpose_x1 is 2", "0 to 1"]),
        (INT8, {"transpose_x1": "yes"}, TypeError, ["transpose_x1 is a string", "integer"]),
        (INT8, {"group_size": -1}, ValueError, ["group_size is -1"]),
        (INT8, {"group_size": 1 << 70}, ValueError, ["group_size", "too large"]),
        (INT8, {"group_size": (1, 128, 128)}, TypeError, ["group_size", "tuple"]),
        (INT8, {"threads": 0}, ValueError, ["threads is 0", "1 to"]),
        (INT8, {"threads": 1.5}, TypeError, ["threads"]),
    ],
)
def test_quant_matmul(inputs, attributes, error, parts):
    with refuses(error, *parts):
        oea.quant_matmul(**arrays(inputs), **attributes)


X = "x: float16 4 16"
EXPERTS = f"{X}, smooth_scales: float16 2 16, group_index: int32 2"
E8M0 = {"quant_mode": "pergroup", "group_size": 8, "scale_type": "float8_e8m0fnu"}


@pytest.mark.parametrize(
    ("inputs", "attributes", "error", "parts"),
    [
        ("x: float64 4 16", {}, TypeError, ["x is float64", "float32"]),
        ("x: float16 16", {}, ValueError, ["x has shape [16]", "rank 2 to 8"]),
        ("x: float16" + " 1" * 9, {}, ValueError, ["x has shape", "rank 2 to 8"]),
        ("x: float16" + " 1" * 12, {}, ValueError, ["x has 12 dimensions"]),
        ("x: float16 4 15", {"dst_type": "int4"}, ValueError, ["[4, 15]", "multiple of 2"]),
        ("x: float16 4 12", {"dst_type": "int32"}, ValueError, ["[4, 12]", "multiple of 8"]),
        (f"{X}, smooth_scales: bfloat16 16", {}, TypeError, ["smooth_scales is bfloat16", "float16 or float32"]),
        (f"{X}, smooth_scales: float16 4", {}, ValueError, ["smooth_scales has shape [4]", "[16]"]),
        (f"{X}, smooth_scales: float16 16", {"quant_mode": "perchannel"}, ValueError, ["smooth_scales", "[4]"]),
        (f"{X}, group_index: int32 2", {}, ValueError, ["group_index", "without smooth_scales"]),
        (f"{EXPERTS}, group_index: int64 2", {}, TypeError, ["group_index is int64", "int32"]),
        (f"{EXPERTS}, group_index: int32 3", {}, ValueError, ["smooth_scales has shape [2, 16]", "[3, 16]"]),
        (f"{X}, smooth_scales: float16 1025 16, group_index: int32 1025", {}, ValueError, ["1025 experts", "1024"]),
        (EXPERTS, {"quant_mode": "pertensor"}, ValueError, ["group_index", "pertoken"]),
        (X, {"dst_type": "int16"}, ValueError, ["dst_type is 'int16'", "hifloat8"]),
        (X, {"dst_type": 2}, TypeError, ["dst_type is an integer", "string"]),
        (X, {"dst_type": "uint8"}, ValueError, ["uint8", "is_symmetrical=0"]),
        (X, {"quant_mode": "PerToken"}, ValueError, ["quant_mode is 'PerToken'", "pertoken"]),
        (X, {"quant_mode": "\x1b[31m\n"}, ValueError, ["quant_mode is '?[31m?'"]),
        (X, {"quant_mode": "pergroup"}, ValueError, ["positive group_size"]),
        (X, {"group_size": 8}, ValueError, ["group_size is 8", "pergroup"]),
        (X, E8M0 | {"is_symmetrical": 0}, ValueError, ["scale_type", "is_symmetrical=1"]),
        (X, E8M0 | {"scale_rounding": "even"}, ValueError, ["dst_type is int8", "float4_e2m1fn"]),
        (X, {"scale_rounding": "ceil"}, ValueError, ["scale_rounding", "scale_type"]),
        (X, {"hadamard_size": 96}, ValueError, ["hadamard_size is 96", "power of two"]),
        (X, {"hadamard_size": 4096}, ValueError, ["x has shape", "multiple of hadamard_size = 4096"]),
        (X, {"hadamard_size": 64, "quant_mode": "perchannel"}, ValueError, ["hadamard_size", "perchannel"]),
        (X, {"amax_floor": float("nan")}, ValueError, ["amax_floor", "finite"]),
        (X, {"amax_floor": 1.0, "is_symmetrical": 0}, ValueError, ["amax_floor is 1", "is_symmetrical=1"]),
    ],
)
def test_dynamic_quant(inputs, attributes, error, parts):
    with refuses(error, *parts):
        oea.dynamic_quant(**arrays(inputs), **attributes)


V = "x: float32 2 6"
QKV = "query: float32 2 3 8, key: float32 2 5 8, value: float32 2 5 8"
PACKED = "query: float32 2 3 24"
HEADS = {"num_heads": 2}


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "error", "parts"),
    [
        ("Softmax", V, {}, ValueError, ["no operator 'Softmax'"]),
        ("Elementwise", V, {"step": "relu"}, ValueError, ["no attribute 'step'", "steps"]),
        ("Elementwise", V, {"steps": "relu,"}, ValueError, ["the step ''"]),
        ("Elementwise", V, {"steps": "mask"}, ValueError, ["the step 'mask'", "gelu"]),
        ("Elementwise", V, {"steps": ",".join(["relu"] * 17)}, ValueError, ["at most 16"]),
        ("Elementwise", V, {"steps": "add"}, ValueError, ["input 1", "add", "missing"]),
        ("Elementwise", f"{V}, a: float32 6", {"steps": "relu"}, ValueError, ["input 1 is one too many"]),
        ("Elementwise", f"{V}, a: float32 5", {"steps": "add"}, ValueError, ["input 1", "[5]", "[2, 6]"]),
        ("Elementwise", f"{V}, a: float32 6", {"steps": "swiglu,mul"}, ValueError, ["input 1", "[6]", "[2, 3]"]),
        ("Elementwise", "x: float32 2 5", {"steps": "swiglu"}, ValueError, ["swiglu", "even"]),
        ("Elementwise", f"{V}, a: float32 255", {"steps": "lookup"}, ValueError, ["lookup", "[256]"]),
        ("Elementwise", f"{V}, a: float32 2, b: int8", {"steps": "quantize"}, ValueError, ["input 1", "[6]"]),
        ("Elementwise", V, {"steps": "relu", "out_type": "int8"}, ValueError, ["out_type is int8", "quantize"]),
        ("Elementwise", f"{V}, a: float32, b: uint8", {"steps": "quantize", "out_type": "int8"}, TypeError, ["uint8"]),
        ("Normalize", V, {}, ValueError, ["scale is missing"]),
        ("Normalize", f"{V}, scale: float32 6, bias: float32 2", {}, ValueError, ["bias has shape [2]", "[6]"]),
        ("Normalize", f"{V}, scale: float32 6", {"epsilon": -1.0}, ValueError, ["epsilon is -1"]),
        ("Attention", "query: int8 2 3 24", HEADS | {"product_type": "bfloat16"}, TypeError, ["int8", "product_type"]),
        (
            "Attention",
            QKV,
            HEADS | {"product_type": "bfloat16", "probability_steps": "mul"},
            ValueError,
            ["product_type", "probability_steps"],
        ),
        ("Attention", QKV, {}, ValueError, ["num_heads is missing"]),
        ("Attention", QKV, {"num_heads": 3}, ValueError, ["query has shape [2, 3, 8]", "3 heads"]),
        ("Attention", QKV, {"num_heads": 4, "kv_num_heads": 3}, ValueError, ["kv_num_heads is 3", "divisor"]),
        ("Attention", f"{QKV}, value: float32 2 4 8", HEADS, ValueError, ["value has shape [2, 4, 8]", "[2, 5, 8]"]),
        ("Attention", f"{PACKED}, key: float32 2 3 8", HEADS, ValueError, ["value is missing"]),
        ("Attention", f"{QKV}, mask: bool 2 5", HEADS, ValueError, ["mask has shape [2, 5]", "[2, 2, 3, 5]"]),
        ("Attention", f"{QKV}, mask: bool 5", HEADS | {"score_steps": ""}, ValueError, ["mask", "score_steps"]),
        ("Attention", f"{QKV}, cos: float32 1 3 4, sin: float32 1 3 4", HEADS, ValueError, ["3 queries", "5 new"]),
        ("Attention", f"{PACKED}, cos: float32 1 3 4, sin: float32 2 3 4", HEADS, ValueError, ["sin has shape"]),
        (
            "Attention",
            f"{PACKED}, past_key: float32 2 2 1 3, past_value: float32 2 2 1 4",
            HEADS,
            ValueError,
            ["past_key"],
        ),
        ("Attention", "query: int8 2 3 24", HEADS, ValueError, ["scales is missing"]),
        (
            "Attention",
            f"{PACKED}, a: float32 3",
            HEADS | {"score_steps": "mul"},
            ValueError,
            ["input 10", "one element"],
        ),
    ],
)
def test_layers(op_type, inputs, attributes, error, parts):
    named = arrays(inputs)
    step_operands = [named.pop(name) for name in "ab" if name in named]
    with refuses(error, *parts):
        run_operator(op_type, named, step_operands, **attributes)


@pytest.mark.parametrize(
    ("ends", "parts"),
    [([-1, 4], ["group_index[0] is -1"]), ([5, 4], ["group_index[1] is 4", "5"]), ([1, 3], ["ends at 3", "4"])],
)
def test_invalid_group_index_values(ends, parts):
    inputs = arrays(EXPERTS) | {"group_index": np.int32(ends)}
    with refuses(ValueError, *parts):
        oea.dynamic_quant(**inputs)

    node = nodes.make_node("DynamicQuantV3", {name: name for name in inputs}, ["y", "scale"])
    types = {name: (array.dtype, array.shape) for name, array in inputs.items()}
    session = create_session(nodes.make_model([node], types, ["y"]))
    with refuses(ValueError, *parts):
        oea.run(session, inputs)
    with refuses(ValueError, *parts):
        create_session(
            nodes.make_model([node], {"x": types["x"]}, ["y"], {name: inputs[name] for name in list(inputs)[1:]})
        )


@pytest.mark.parametrize("zero_point", [0.5, 200.0, float("nan")])
@pytest.mark.parametrize("name", ["x1_offset", "x2_zero_point"])
def test_integer_outputs_need_whole_zero_points_in_range(name, zero_point):
    with refuses(ValueError, name, "whole zero points from -128 to 127"):
        oea.quant_matmul(**arrays(INT8), **{name: zero_point}, out_type="int32")


@pytest.mark.parametrize(
    ("x1", "x2", "parts"),
    [
        ((1 << 40, 1 << 40), (1 << 40, 1), ["too large"]),
        ((0, 1 << 62, 1 << 62), (1, 1), ["too large"]),
        ((1 << 31, 0), (0, 1), ["m is 2147483648"]),
        ((1 << 30, 1, 1 << 20, 0), (1 << 30, 0, 1), ["too large"]),
        ((1, -2), (1, 1), ["negative"]),
    ],
)
def test_sizes_that_would_overflow(x1, x2, parts):
    with refuses(ValueError, *parts):
        _native.resolve("QuantMatmulV5", {}, [("int8", x1), ("int8", x2)])


def test_what_is_knowable_is_refused_before_the_sizes_are():
    inputs = [("int8", (None, None, 64)), ("int8", (64, 8)), ("float32", None), ("float32", (7,))]
    with refuses(ValueError, "x2_scale has shape [7]"):
        _native.resolve("QuantMatmulV5", {}, inputs)


def test_an_unknown_instruction_set(monkeypatch):
    monkeypatch.setenv("ORT_ASCEND_ISA", "sse9")
    with refuses(ValueError, "ORT_ASCEND_ISA is 'sse9'", "portable"):
        oea.quant_matmul(**arrays(INT8))


@pytest.mark.parametrize(
    ("call", "error", "parts"),
    [
        (lambda: operands.group_size(k=1 << 16), ValueError, ["k is 65536"]),
        (lambda: operands.pack_scale([1, np.inf]), ValueError, ["scale", "finite"]),
        (lambda: operands.unpack_scale(np.float32(1)), TypeError, ["float32", "uint64"]),
        (lambda: operands.pack_int4([8] * 8), ValueError, ["-8 to 7"]),
        (lambda: operands.pack_int4([1] * 7), ValueError, ["multiple of 8"]),
        (lambda: operands.pack_int4([0.5] * 8), TypeError, ["float64"]),
        (lambda: operands.to_nz(np.zeros(4, np.int8)), ValueError, ["two dimensions"]),
        (lambda: operands.from_nz(np.zeros((1, 1, 16, 32)), (17, 3)), ValueError, ["[1, 2, 16, 32]"]),
        (lambda: operands.y_offset(np.zeros((10, 2), np.int8), np.ones((3, 2))), ValueError, ["3 groups"]),
        (lambda: nodes.make_node("Normalize", {"gamma": "g"}, ["y"]), ValueError, ["no input 'gamma'", "scale"]),
        (lambda: nodes.make_node("Normalize", {"x": "x"}, ["y"], axis=1), ValueError, ["no attribute 'axis'"]),
        (lambda: nodes.make_model([nodes.make_node("Elementwise", {"x": "x"}, ["y"])], {}, ["y"]), ValueError, ["'x'"]),
    ],
)
def test_helpers(call, error, parts):
    with refuses(error, *parts):
        call()
