"""QuantMatmulV5 against the oracle: every mode, on every instruction set."""

import ml_dtypes
import numpy as np
import pytest

import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend import _native, nodes, operands
from tests.operators import oracle
from tests.operators.products import FP4, FP8, HIFLOAT8, INTEGERS, MODES, draw_product
from tests.operators.running import THREAD_COUNTS, WEIGHT_INPUTS, assert_same_bits, multiply, multiply_packed, run_graph

UNBATCHED = ((), ())
every_mode = pytest.mark.parametrize("mode", MODES)


@every_mode
def test_small_calls_match_the_oracle_fed_and_packed(mode, isa, rng):
    for _ in range(16):
        call = draw_product(rng, mode)
        out = multiply(call)
        call.check(out)
        assert_same_bits(multiply_packed(call), out, call)


@every_mode
def test_large_calls_give_the_same_right_bits_on_any_threads(mode, isa, rng):
    sizes = [(1, 1100, 500), (3, 2500, 130), (70, 520, 260), (270, 300, 70)]
    for index in rng.permutation(len(sizes))[:2]:
        call = draw_product(rng, mode, *(size + int(rng.integers(size // 8 + 1)) for size in sizes[index]), UNBATCHED)
        out = multiply(call)
        call.check(out)
        for threads in THREAD_COUNTS[1:]:
            assert_same_bits(multiply_packed(call, threads), out, call)


@every_mode
def test_sessions_give_the_same_bits_with_constant_and_fed_weights(mode, rng):
    for constant in (WEIGHT_INPUTS, (), ("x2",)):
        call = draw_product(rng, mode)
        node = nodes.make_node("QuantMatmulV5", {name: name for name in call.inputs}, ["out"], **call.attributes)
        constants = {name: array for name, array in call.inputs.items() if name in constant}
        feeds = {name: array for name, array in call.inputs.items() if name not in constant}
        assert_same_bits(run_graph([node], feeds, constants, ["out"]), multiply(call), call)


@every_mode
def test_unknown_sizes_never_refuse_a_valid_call_or_promise_a_wrong_shape(mode, rng):
    def blur(array):
        shape = None if rng.random() < 0.15 else [None if rng.random() < 0.3 else size for size in array.shape]
        return array.dtype.name, shape

    names = _native.describe_node("QuantMatmulV5", {})[1]
    for _ in range(8):
        call = draw_product(rng, mode)
        for _ in range(20):
            inputs = [blur(call.inputs[name]) if name in call.inputs else None for name in names]
            try:
                _, [(_, shape)] = _native.resolve("QuantMatmulV5", call.attributes, inputs)
            except (ValueError, TypeError) as error:
                pytest.fail(f"{error} for {inputs} of {call}")
            if shape is not None:
                assert all(size in (None, true) for size, true in zip(shape, call.expected.shape, strict=True))


@pytest.mark.parametrize("mode", ["int32 out", "int8 out"])
def test_integer_results_are_the_same_on_every_instruction_set(mode, rng, monkeypatch):
    call = draw_product(rng, mode, 37, 700, 90)
    for isa in oea.available_isas():
        monkeypatch.setenv("ORT_ASCEND_ISA", isa)
        np.testing.assert_array_equal(multiply(call), call.expected)


@pytest.mark.parametrize("mode", ["K-C", "zero points", "int8 out", "FP8", "K-G", "G-B FP8", "MX FP4", "T-CG"])
@pytest.mark.parametrize(
    "sizes", [{"m": 0}, {"n": 0}, {"k": 0}, {"batches": ((0,), ())}, {"batches": ((1,), (0,))}], ids=str
)
def test_empty_tensors(mode, sizes, rng):
    for _ in range(4):
        call = draw_product(rng, mode, **sizes)
        call.check(multiply(call))
        call.check(multiply_packed(call))


@pytest.mark.parametrize("format", [*INTEGERS[:4], *FP8, *FP4, *HIFLOAT8])
def test_every_code_has_its_value_on_both_sides(format, isa):
    count = 16 if format in ("int4", "uint4", *FP4) else 256
    codes = np.arange(count, dtype=np.uint8).view("uint8" if format == "hifloat8" else format)
    values = oracle.decode(codes, format)
    with np.errstate(invalid="ignore"):
        expected = np.outer(values, values)
    out = oea.quant_matmul(codes[:, None], codes[None, :], hifloat8=format == "hifloat8")
    np.testing.assert_array_equal(out, expected)
    for row, want in zip(codes[:: count // 16], expected[:: count // 16], strict=True):
        got = oea.quant_matmul(row.reshape(1, 1), codes[None, :], hifloat8=format == "hifloat8")
        np.testing.assert_array_equal(got[0], want)


@pytest.mark.parametrize("format", ["float8_e4m3fn", "float4_e2m1fn"])
def test_every_e8m0_code_has_its_value_on_both_sides(format, isa):
    """Scales from opposite ends of the range meet, as their product is ordinary."""
    ones = np.zeros((256, 64), format)
    ones[:, 0] = 1
    codes = np.arange(256, dtype=np.uint8)
    scale = np.stack([codes, np.full(256, 127, np.uint8)], -1)[:, None]
    out = oea.quant_matmul(ones, ones, scale, scale, transpose_x2=True)
    values = codes.view(ml_dtypes.float8_e8m0fnu).astype(np.float64)
    expected = np.outer(values, values)
    ordinary = (expected > 2.0**-100) & (expected < 2.0**100)
    np.testing.assert_array_equal(out[ordinary], expected[ordinary])
    assert np.isnan(out[255]).all()
    assert np.isnan(out[:, 255]).all()


@pytest.mark.parametrize("out_type", ["float16", "bfloat16"])
def test_sixteen_bit_outputs_round_once_to_nearest_even(out_type, isa):
    codes = np.arange(1 << 16, dtype=np.uint16).view(out_type).astype(np.float32)
    finite = np.sort(codes[np.isfinite(codes)])[::7]
    following = np.nextafter(finite.astype(out_type), np.array(np.inf, out_type)).astype(np.float32)
    ties = finite / 2 + following / 2
    scale = np.concatenate([finite, ties, np.nextafter(ties, np.inf), np.float32([65519, 65520, 1e30, np.inf, np.nan])])
    out = oea.quant_matmul(
        np.ones((1, 1), np.int8), np.ones((1, len(scale)), np.int8), x2_scale=scale, out_type=out_type
    )
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(out[0].astype(np.float32), scale.astype(out_type).astype(np.float32))


@pytest.mark.parametrize(
    ("x1", "x2", "zero_points"),
    [
        (np.int8(-128), np.int8(-128), {}),
        (np.int8(127), np.int8(-128), {}),
        (np.uint8(255), np.uint8(255), {}),
        (np.uint8(0), np.int8(-128), {"x1_offset": np.uint8(255), "x2_zero_point": np.int8(127)}),
        (np.int8(-128), ml_dtypes.int4(-8), {}),
    ],
)
@pytest.mark.parametrize("m", [1, 9])
def test_sums_past_int32_give_the_right_float_and_refuse_an_integer(x1, x2, zero_points, m, isa):
    term = (int(x1) - int(zero_points.get("x1_offset", 0))) * (int(x2) - int(zero_points.get("x2_zero_point", 0)))
    k = 2**31 // abs(term) + 1000
    a, b = np.full((m if k < 1 << 20 else 1, k), x1), np.full((k, 2), x2)
    np.testing.assert_allclose(oea.quant_matmul(a, b, **zero_points), term * k, rtol=1e-5)
    with pytest.raises(ValueError, match=f"k is {k}.*overflow"):
        oea.quant_matmul(a, b, **zero_points, out_type="int32")


def test_the_longest_exact_sum_is_exact(isa):
    k = 131071
    out = oea.quant_matmul(np.full((5, k), -128, np.int8), np.full((k, 3), -128, np.int8), out_type="int32")
    np.testing.assert_array_equal(out, 128 * 128 * k)


def test_a_saturated_int32_bias_does_not_wrap_a_float_result(isa):
    a, b = np.full((2, 64), 100, np.int8), np.tile(np.int8([100, -100, 1]), (64, 1))
    bias = np.int32([2**31 - 1, -(2**31), 7])
    out = oea.quant_matmul(a, b, x2_scale=np.float32([2.0**-20]), bias=bias)
    np.testing.assert_allclose(out, (a.astype(np.int64) @ b + bias) / 2**20, rtol=2**-22)


@pytest.mark.parametrize("mode", ["K-C", "zero points", "FP8", "K-G", "groups on both sides", "G-B FP8", "MX FP4"])
def test_a_row_gives_the_same_bits_in_any_batch(mode, isa, rng):
    for _ in range(3):
        call = draw_product(rng, mode, 75, 300, 50, UNBATCHED)
        while call.attributes["transpose_x1"]:
            call = draw_product(rng, mode, 75, 300, 50, UNBATCHED)
        whole, inputs = multiply(call), call.inputs
        for rows in (slice(0, 1), slice(74, 75), slice(3, 6), slice(10, 27)):
            by_row = [name for name in inputs if name.startswith("x1") and inputs[name].size > 1]
            call.inputs = inputs | {name: inputs[name][rows] for name in by_row}
            assert_same_bits(multiply(call), whole[rows], call)


def test_int8_output_rounds_and_clamps_before_it_adds_the_offset(isa):
    def requantize(sums, offset):
        zeros, scale = np.zeros((1, len(sums)), np.int8), operands.pack_scale(0.5, offset)
        return oea.quant_matmul(zeros[:, :1], zeros, x2_scale=scale, bias=sums, out_type="int8")[0].tolist()

    assert requantize([1, 3, 5, -5, 1000, -1000], 1) == [1, 3, 3, -1, 127, -128]
    assert requantize([600], -200) == [55]


def test_t_cg_saturates_a_scaled_weight_at_448():
    x2, scale = np.float32([[6, -6, 1]]).astype(FP4[0]), np.full((1, 3), 100, np.float16)
    out = oea.quant_matmul(np.ones((1, 1), FP8[0]), x2, x2_scale=scale, y_scale=operands.pack_scale(np.ones((1, 3))))
    assert out.tolist() == [[448, -448, 96]]


@pytest.mark.parametrize(("m", "k", "n", "given"), [(2, 256, 3, True), (128, 16384, 128, False)])
def test_block_scales_that_look_like_one_value_a_line_keep_the_vendors_meaning(m, k, n, given, rng):
    scales = rng.integers(1, 4, (2, k // 128)).astype(np.float32)
    out = oea.quant_matmul(
        np.ones((k, m), FP8[0]),
        np.ones((n, k), FP8[0]),
        scales[0][:, None],
        scales[1][None, :],
        transpose_x1=True,
        transpose_x2=True,
        group_size=operands.group_size(m=128, n=128, k=128) if given else 0,
    )
    np.testing.assert_array_equal(out, 128 * scales[0] @ scales[1])


def test_an_empty_y_offset_is_none_even_when_its_size_comes_late():
    feeds = {
        "x1": np.int8([[2]]),
        "x2": np.int8([[3]]).astype(ml_dtypes.int4),
        "y_offset": np.float32([]),
        "bias": np.int32([1]),
    }
    node = nodes.make_node("QuantMatmulV5", {name: name for name in feeds}, ["out"])
    assert run_graph([node], feeds, {}, ["out"])[0].tolist() == [[7]]


@pytest.mark.parametrize("m", [1, 7, 70, 200])
@pytest.mark.parametrize(("least", "most"), [(0.04, 2), (40, 120), (100, 900), (0.001, 1), (-1, 1)])
def test_packed_t_cg_weights_keep_their_rounding_for_any_scales(least, most, m, isa, rng):
    k, n = 1000, 70
    weight = rng.integers(0, 16, (n, k), np.uint8).view(ml_dtypes.float4_e2m1fn)
    scale = rng.uniform(least, most, (n, 32)).astype(np.float16)
    weight[3, 32:64], scale[3, 1] = 0, 0
    picked = rng.permutation(k)[:m]
    packed = oea.PackedWeight(
        weight, x2_scale=scale, y_scale=operands.pack_scale(np.ones((1, n))), transpose_x2=True, group_size=32
    )
    out = oea.quant_matmul(np.eye(k)[picked].astype(ml_dtypes.float8_e4m3fn), packed)
    rounded = oracle.encode(weight.astype(np.float16) * scale.repeat(32, 1)[:, :k], "float8_e4m3fn")
    np.testing.assert_array_equal(out, rounded.astype(np.float32).T[picked])


@pytest.mark.parametrize(
    ("row_codes", "column_codes"),
    [
        ((110, 130), (105, 135)),
        ((90, 150), (120, 128)),
        ((190, 200), (79, 85)),
        ((20, 30), (170, 176)),
        ((120, 128), (90, 150)),
    ],
)
def test_mx_fp8_with_scales_near_and_far(row_codes, column_codes, isa, rng):
    m, k, n = 70, 1000, 70
    x1, x2 = (oracle.encode(rng.normal(0, 100, (lines, k)), "float8_e5m2") for lines in (m, n))
    rows, columns = rng.integers(*row_codes, (m, 32), np.uint8), rng.integers(*column_codes, (n, 32), np.uint8)
    x1[1], rows[1], rows[2, 5] = 0, 0, 255

    def multiply_rows(count):
        scales = {"x1_scale": oracle.in_pairs(rows[:count]), "x2_scale": oracle.in_pairs(columns)}
        return oea.quant_matmul(x1[:count], x2, **scales, transpose_x2=True, group_size=32)

    left, right = (
        codes.astype(np.float64) * scale.view(ml_dtypes.float8_e8m0fnu).astype(np.float64).repeat(32, 1)[:, :k]
        for codes, scale in ((x1, rows), (x2, columns))
    )
    out, finite = multiply_rows(m), np.arange(m) != 2
    assert np.isnan(out[2]).all()
    assert (np.abs(out - left @ right.T) <= 1e-5 * (np.abs(left) @ np.abs(right.T)))[finite].all()
    for count in (1, 9, 40):
        np.testing.assert_array_equal(multiply_rows(count), out[:count])


@pytest.mark.parametrize("n", [1040, 1041])
def test_an_output_larger_than_the_cache(n, isa, rng):
    x1, x2 = rng.integers(-128, 128, (2100, 16), np.int8), rng.integers(-128, 128, (16, n), np.int8)
    node = nodes.make_node("QuantMatmulV5", {"x1": "x1", "x2": "x2"}, ["out"])
    (out,) = run_graph([node], {"x1": x1}, {"x2": x2}, ["out"], int(rng.choice(THREAD_COUNTS)))
    np.testing.assert_array_equal(out, x1.astype(np.float32) @ x2.astype(np.float32))
