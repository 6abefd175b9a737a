"""Written models must keep their meaning. Each node here is spelled by hand, with a result worked out by hand.

Add cases as the domain grows. Changing one breaks files that users already have.
"""

import numpy as np
import onnx.parser
import pytest

import onnxruntime_ep_ascend as oea
from tests.operators.running import create_session

X = "float[1,4] x = {-127, 0, 63.5, 254}"
INT8 = "int8[1,4] a = {1, 2, 3, 4}, int8[4,2] b = {1, 0, 1, 0, 1, 1, 1, -1}"
FP8 = "float8e4m3fn[1,1] a = {64}, float8e4m3fn[1,1] b = {64}, float[1] s = {3}, float[1] c = {1}"  # code 64 is 2
QKV = "float[1,2,1] q = {0, 0}, float[1,2,1] v = {2, 4}"
# The node, its constant inputs, and the type and values of its output y.
CASES = [
    ("y, s = DynamicQuantV3(x)", X, "int8", [-64, 0, 32, 127]),
    ("q, y = DynamicQuantV3(x)", X, "float", [2]),
    ('y, s = DynamicQuantV3<dst_type="int32">(x)', "float[1,8] x = {1, 2, 3, 4, -1, -2, -7, 7}", "int32", [0x79EF4321]),
    ('y, s = DynamicQuantV3<dst_type="hifloat8">(x)', "float[1,2] x = {32768, 17}", "uint8", [0x6E, 0x40]),
    (
        "y, s = DynamicQuantV3<hadamard_size=64>(x)",
        "float[1,64] x = {100, 27" + ", 0" * 62 + "}",
        "int8",
        [127, 73] * 32,
    ),
    ("q, y = DynamicQuantV3<amax_floor=508.0>(x)", X, "float", [4]),
    (
        "q, y = DynamicQuantV3(x, m, e)",
        X + ", float[2,4] m = {9, 9, 9, 9, 4, 1, 1, 1}, int32[2] e = {0, 1}",
        "float",
        [4],
    ),
    ('q, y = DynamicQuantV3<quant_mode="perchannel">(x)', X, "float", [1, 0, 0.5, 2]),
    ('q, y = DynamicQuantV3<quant_mode="pergroup", group_size=3>(x)', X, "float", [1, 2]),
    ("q, s, y = DynamicQuantV3<is_symmetrical=0>(x)", "float[1,2] x = {5, 260}", "float", [-133]),
    (
        'q, s, y = DynamicQuantV3<dst_type="uint8", is_symmetrical=0, quant_mode="pertensor">(x)',
        "float[2] x = {-5.25, 249.75}",
        "float",
        [5],
    ),
    *(
        (
            'q, y = DynamicQuantV3<dst_type="float8_e4m3fn", quant_mode="pergroup", group_size=1, '
            f'scale_type="float8_e8m0fnu", scale_rounding="{rounding}">(x)',
            "float[1,3] x = {448, 460, 500}",
            "uint8",
            codes,
        )
        for rounding, codes in {"floor": [127] * 4, "ceil": [127, 128, 128, 127], "even": [127, 127, 128, 127]}.items()
    ),
    ("y = QuantMatmulV5(a, b)", INT8, "float", [10, -1]),
    ('y = QuantMatmulV5<transpose_x2=1, out_type="int32">(a, a)', INT8, "int32", [30]),
    ("y = QuantMatmulV5<transpose_x1=1>(b, b)", INT8, "float", [4, 0, 0, 2]),
    (
        "y = QuantMatmulV5(a, b, s, t, , , , , c)",
        INT8 + ", float s = {2}, float[2] t = {1, 3}, int32[2] c = {1, 2}",
        "float",
        [22, 6],
    ),
    ("y = QuantMatmulV5(a, b, s, , , , , , c)", INT8 + ", float s = {2}, float[2] c = {1, 2}", "float", [21, 0]),
    ("y = QuantMatmulV5(a, b, , , , z, , , , w)", INT8 + ", int8 z = {1}, int8[2] w = {0, 1}", "float", [6, -7]),
    ("y = QuantMatmulV5<group_size=3>(a, b, , t)", INT8 + ", float[2,2] t = {1, 2, 3, 4}", "float", [18, -10]),
    (
        "y = QuantMatmulV5<transpose_x2=1>(a, w, , t)",
        INT8 + ", int8[2,4] w = {1, 1, 1, 1, 1, 1, 1, 1}, float[2,2] t = {1, 2, 3, 4}",
        "float",
        [17, 37],
    ),
    (
        'y = QuantMatmulV5<out_type="int8">(a, b, , t)',
        INT8 + f", uint64[1] t = {{{0x000040403F000000}}}",
        "int8",
        [7, 2],
    ),
    (
        'y = QuantMatmulV5<out_type="int8">(a, b, , t, , , o)',
        INT8 + f", uint64[1] t = {{{0x000040403F000000}}}, float[1] o = {{-1}}",
        "int8",
        [4, -1],
    ),
    (
        "y = QuantMatmulV5(a, b, , , , , , o)",
        "int8[1,1] a = {9}, int32[1,1] b = {33}, float o = {1}",
        "float",
        [2, 3, 1, 1, 1, 1, 1, 1],
    ),
    ("y = QuantMatmulV5(a, b, s, , , , , , c)", FP8, "float", [15]),
    ("y = QuantMatmulV5<bias_after_scale=1>(a, b, s, , , , , , c)", FP8, "float", [13]),
    ("y = QuantMatmulV5<group_size=32>(a, b, e, e, , , , , c)", FP8 + ", uint8[1,1,2] e = {128, 127}", "float", [17]),
    ("y = QuantMatmulV5<hifloat8=1>(a, a)", "uint8[1,1] a = {64}", "float", [256]),
    (
        'y = QuantMatmulV5<x2_format="nz", n=2>(a, w)',
        INT8 + f", int8[1,1,16,32] w = {{{str([1, 2, *[0] * 30, 3, *[0] * 479])[1:-1]}}}",
        "float",
        [7, 2],
    ),
    (
        'y = Elementwise<steps="add,relu,div,mul">(x, a, b, a)',
        X + ", float a = {2}, float b = {4}",
        "float",
        [0, 1, 32.75, 128],
    ),
    ('y = Elementwise<steps="swiglu">(x)', "float[4] x = {0, 5, 100, 2}", "float", [0, 200]),
    *(
        (f'y = Elementwise<steps="{step}">(x)', "float[1] x = {1}", "float", [value])
        for step, value in {"gelu": 0.8413447, "gelu_tanh": 0.841192, "silu": 0.7310586}.items()
    ),
    (
        'y = Elementwise<steps="quantize", out_type="uint8">(x, s, z)',
        X + ", float s = {2}, uint8 z = {3}",
        "uint8",
        [0, 3, 35, 130],
    ),
    ('y = Elementwise<steps="dequantize">(a, s, z)', INT8 + ", float s = {2}, int8 z = {3}", "float", [-4, -2, 0, 2]),
    (
        'y = Elementwise<steps="lookup">(x, t)',
        f"int8[2] x = {{-1, 2}}, float[256] t = {{{str(list(range(256)))[1:-1]}}}",
        "float",
        [255, 2],
    ),
    ("y = Normalize<epsilon=3.0>(x, s, s)", "float[2] x = {1, 3}, float[2] s = {2, 4}", "float", [1, 6]),
    ('y = Normalize<kind="rms", epsilon=0.0>(x, s)', "float[2] x = {1, 7}, float[2] s = {5, 10}", "float", [1, 14]),
    ("y = Attention<num_heads=1>(q, q, v)", QKV, "float", [3, 3]),
    (
        'y = Attention<num_heads=1, product_type="bfloat16">(q, q, v)',
        "float[1,2,1] q = {0, 0}, float[1,2,1] v = {257, 513}",
        "float",
        [384, 384],
    ),
    ("y = Attention<num_heads=1, causal=1>(q, q, v)", QKV, "float", [2, 3]),
    ("y = Attention<num_heads=1>(q, q, v, m)", QKV + ", bool[2,2] m = {0, 0, 0, 1}", "float", [0, 4]),
    ("y = Attention<num_heads=1, scale=-100.0>(v, v, v)", QKV, "float", [2, 2]),
    ("y = Attention<num_heads=2, kv_num_heads=1>(p)", "float[1,1,4] p = {1, 2, 3, 4}", "float", [4, 4]),
    ("o, k, y = Attention<num_heads=1>(q, q, v, , p, p)", QKV + ", float[1,1,1,1] p = {9}", "float", [9, 2, 4]),
    (
        "o, y = Attention<num_heads=1>(r, r, r, , , , c, r)",
        "float[1,1,2] r = {1, 2}, float[1,1,2] c = {5, 5}",
        "float",
        [3, 12],
    ),
    (
        'y = Attention<num_heads=1, score_steps="mul", probability_steps="div">(p, , , , , , , , s, z, a, b)',
        "int8[1,2,3] p = {1, 2, 3, 4, 5, 7}, float[3] s = {1, 1, 3}, int8[3] z = {0, 0, 1}, "
        "float a = {0}, float b = {2}",
        "float",
        [6, 6],
    ),
]


@pytest.mark.parametrize(("node", "constants", "type", "expected"), CASES, ids=[case[0] for case in CASES])
def test_a_spelling_keeps_its_meaning(node, constants, type, expected):
    node = node.replace(" = ", " = ascend.quant.", 1)
    header = '<ir_version: 10, opset_import: ["": 21, "ascend.quant": 1]>'
    model = onnx.parser.parse_model(f"{header} frozen () => ({type}[] y) <{constants}> {{ {node} }}")
    (y,) = oea.run(create_session(model), {})
    np.testing.assert_allclose(y.reshape(-1).astype(np.float64), expected, rtol=0, atol=2e-5)
