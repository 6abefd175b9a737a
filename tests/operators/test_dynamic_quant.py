"""DynamicQuantV3 against the oracle, bit for bit, on every instruction set."""

import numpy as np
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper

import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend import nodes
from tests.operators import oracle
from tests.operators.products import FLOATS, FP4, FP8
from tests.operators.running import THREAD_COUNTS, assert_same_bits, run_graph
from tests.sessions import options

FORMATS = ("int8", "uint8", "int4", "int32", *FP8, *FP4, "hifloat8")
QUANT_MODES = ("pertoken", "pertensor", "perchannel", "pergroup")
every_format = pytest.mark.parametrize("dst_type", FORMATS)


def draw_call(rng, dst_type, quant_mode, shape=None):
    if shape is None:
        shape = (*rng.integers(1, 3, rng.choice([0, 0, 1, 6])), rng.integers(1, 9), rng.integers(1, 150))
    step = {"int32": 8, "int4": 2, "float4_e2m1fn": 2}.get(dst_type, 1)
    shape = (*shape[:-1], -(-shape[-1] // step) * step)
    spread = np.exp(rng.normal(0, 1.5, (*shape[:-1], 1)))
    x = (rng.normal(rng.choice([0, 2]), 1, shape) * spread).astype(rng.choice(FLOATS))
    inputs = {"x": x}
    symmetric = dst_type != "uint8" and rng.random() < 0.6
    attributes = {"dst_type": dst_type, "quant_mode": quant_mode, "is_symmetrical": int(symmetric)}
    if symmetric and rng.random() < 0.2:
        attributes["amax_floor"] = 1.5
    if quant_mode == "pergroup":
        attributes["group_size"] = int(rng.choice([1, 3, 8, 17, 32, 32, 128, 1000] if shape[-1] < 200 else [17, 32]))
        if symmetric and rng.random() < 0.5:
            roundings = ["floor", "ceil", "even"] if dst_type in FP8 + FP4 else ["floor", "ceil"]
            attributes |= {"scale_type": "float8_e8m0fnu", "scale_rounding": str(rng.choice(roundings))}
    if rng.random() < 0.5:
        smooth_shape = (shape[-2 if quant_mode == "perchannel" else -1],)
        if quant_mode in ("pertoken", "pergroup") and rng.random() < 0.6:
            rows = x.size // shape[-1]
            inputs["group_index"] = np.int32([*sorted(rng.integers(0, rows + 1, rng.integers(5))), rows])
            smooth_shape = (len(inputs["group_index"]), *smooth_shape)
        inputs["smooth_scales"] = rng.uniform(-2, 2, smooth_shape).astype(rng.choice([x.dtype.name, "float32"]))
    return inputs, attributes


def check(inputs, attributes, threads=1):
    """Ignores what means nothing: the sign of a zero code, and the offset of a row that is not finite."""
    context = f"{ {name: f'{array.dtype}{list(array.shape)}' for name, array in inputs.items()} } {attributes}"
    got, want = oea.dynamic_quant(**inputs, **attributes, threads=threads), oracle.dynamic_quant(**inputs, **attributes)
    assert [(array.dtype, array.shape) for array in got] == [(array.dtype, array.shape) for array in want], context
    finite = np.isfinite(want[1])
    np.testing.assert_array_equal(np.isfinite(got[1]), finite, context)
    for a, b in zip(got[1:], want[1:], strict=True):
        np.testing.assert_array_equal(a[finite], b[finite], context)
    format = attributes["dst_type"]
    np.testing.assert_array_equal(oracle.decode(got[0], format), oracle.decode(want[0], format), context)
    return got


@every_format
@pytest.mark.parametrize("quant_mode", QUANT_MODES)
def test_random_calls_match_the_oracle(dst_type, quant_mode, isa, rng):
    for _ in range(8):
        check(*draw_call(rng, dst_type, quant_mode))


@every_format
@pytest.mark.parametrize("quant_mode", QUANT_MODES)
def test_large_calls_give_the_same_right_bits_on_any_threads(dst_type, quant_mode, isa, rng):
    inputs, attributes = draw_call(rng, dst_type, quant_mode, [(131, 1030), (3, 45, 1001), (7, 20011)][rng.integers(3)])
    want = check(inputs, attributes)
    for threads in THREAD_COUNTS[1:]:
        assert_same_bits(oea.dynamic_quant(**inputs, **attributes, threads=threads), want, attributes)


@every_format
@pytest.mark.parametrize("quant_mode", QUANT_MODES)
def test_a_session_gives_the_same_bits(dst_type, quant_mode, rng):
    inputs, attributes = draw_call(rng, dst_type, quant_mode)
    want = oea.dynamic_quant(**inputs, **attributes)
    outputs = ["y", "scale", "offset"][: len(want)]
    node = nodes.make_node("DynamicQuantV3", {name: name for name in inputs}, outputs, **attributes)
    assert_same_bits(run_graph([node], {"x": inputs.pop("x")}, inputs, outputs), want, attributes)


@pytest.mark.parametrize("dst_type", [format for format in FORMATS if format not in ("uint8", "int32")])
def test_every_code_and_every_tie_between_two(dst_type, isa):
    codes = np.arange(16 if dst_type in ("int4", *FP4) else 256, dtype=np.uint8)
    values = oracle.decode(codes.view("uint8" if dst_type == "hifloat8" else dst_type), dst_type)
    values = np.unique(values[np.abs(values) <= oracle.LIMITS[dst_type][1]])
    ties = (values[:-1] + values[1:]) / 2
    x = np.concatenate([values, values, ties, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])[None]
    # A scale that is a power of two leaves each tie a tie.
    attributes = {"dst_type": dst_type, "quant_mode": "pergroup", "group_size": x.size, "scale_type": "float8_e8m0fnu"}
    y, scale = check({"x": x}, attributes)
    assert scale.tolist() == [[[127, 127]]]
    assert set(oracle.decode(y, dst_type)[0]) == set(values)
    check({"x": x}, {"dst_type": dst_type})


@pytest.mark.parametrize("x_type", FLOATS[1:])
def test_every_sixteen_bit_input_has_its_value(x_type, isa):
    check({"x": np.arange(1 << 16, dtype=np.uint16).view(x_type).reshape(-1, 16)}, {"dst_type": "int8"})


@pytest.mark.parametrize("scale_rounding", ["floor", "ceil", "even"])
@pytest.mark.parametrize("dst_type", [*FP8, *FP4])
def test_e8m0_scales_over_all_of_float32(dst_type, scale_rounding, isa):
    mantissas = np.float64([1, 1.25, 1.5, 1.5001, 1.74, 1.75, 1.7501, 1.87, 1.875, 1.93, 1.9375, 1.999])
    amax = np.append(np.outer(2.0 ** np.arange(-149, 128), mantissas), [0, np.inf, np.nan]).astype(np.float32)
    x = np.stack([amax, -amax / 3], -1)
    attributes = {"quant_mode": "pergroup", "group_size": 32, "scale_type": "float8_e8m0fnu"}
    check({"x": x}, attributes | {"dst_type": dst_type, "scale_rounding": scale_rounding})


@every_format
@pytest.mark.parametrize("quant_mode", ["pertoken", "perchannel", "pergroup"])
@pytest.mark.parametrize("width", [8, 72])
def test_zero_constant_and_not_finite_rows_spoil_no_other(dst_type, quant_mode, width, isa, rng):
    x = rng.normal(0, 1, (16, width)).astype(np.float32)
    x[1], x[2], x[3] = 0, 2.5, -1e-3
    x[5, 0], x[6, -1], x[7, 3], x[8, -2] = np.nan, np.nan, np.inf, -np.inf
    x[10] *= 1e30
    x[11] *= 1e-30
    attributes = {"dst_type": dst_type, "quant_mode": quant_mode, "group_size": 32 * (quant_mode == "pergroup")}
    for symmetric in {0, int(dst_type != "uint8")}:
        check({"x": x.T.copy() if quant_mode == "perchannel" else x}, attributes | {"is_symmetrical": symmetric})


@pytest.mark.parametrize("value", [0, 3, np.nan, np.inf])
@pytest.mark.parametrize("symmetric", [0, 1])
def test_a_whole_tensor_of_one_value(value, symmetric, isa):
    attributes = {"dst_type": "int8", "quant_mode": "pertensor", "is_symmetrical": symmetric}
    check({"x": np.full((3, 21), value, np.float32)}, attributes)


def test_1024_experts(rng):
    x, smooth = rng.normal(0, 1, (2, 1500, 9)).astype(np.float16), rng.uniform(0.5, 2, (1024, 9)).astype(np.float16)
    group_index = np.int32([*sorted(rng.integers(0, 3001, 1023)), 3000])
    check({"x": x, "smooth_scales": smooth, "group_index": group_index}, {"dst_type": "int8"}, threads=7)


@pytest.mark.parametrize(
    ("shape", "quant_mode", "scale_shape"),
    [
        ((0, 8), "pertoken", (0,)),
        ((3, 0), "pertoken", (3,)),
        ((2, 0, 8), "pertensor", (1,)),
        ((2, 0, 8), "perchannel", (2, 8)),
        ((3, 0), "pergroup", (3, 0)),
    ],
)
@pytest.mark.parametrize("symmetric", [0, 1])
def test_an_empty_input_gives_zero_scales(shape, quant_mode, scale_shape, symmetric):
    x, group_size = np.zeros(shape, np.float32), 4 * (quant_mode == "pergroup")
    y, *parameters = oea.dynamic_quant(x, quant_mode=quant_mode, group_size=group_size, is_symmetrical=symmetric)
    assert y.shape == shape
    for parameter in parameters:
        np.testing.assert_array_equal(parameter, np.zeros(scale_shape, np.float32), strict=True)


def test_the_uint8_form_is_dynamic_quantize_linear(isa, rng):
    types = {"y": TensorProto.UINT8, "scale": TensorProto.FLOAT, "zero_point": TensorProto.UINT8}
    graph = helper.make_graph(
        [helper.make_node("DynamicQuantizeLinear", ["x"], list(types))],
        "reference",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, None)],
        [helper.make_tensor_value_info(name, type, None) for name, type in types.items()],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
    reference = ort.InferenceSession(model.SerializeToString(), options(), providers=["CPUExecutionProvider"])
    for shape in [(), (77,), (40, 500), (2, 3, 19)]:
        for mean, spread in [(0, 1), (9, 1), (-9, 1), (0, 0), (1, 0)]:
            x = np.asarray(rng.normal(mean, spread, shape), np.float32)
            got = oea.dynamic_quant(x, dst_type="uint8", is_symmetrical=False, quant_mode="pertensor")
            for a, b in zip(got, reference.run(None, {"x": x}), strict=True):
                np.testing.assert_array_equal(a, b)


def test_the_vendors_printed_device_output(isa):
    """From the documentation of torch_npu.npu_dynamic_quant."""
    x = np.float16([[0.6680, 0.9492, 0.0845], [0.1924, 0.5278, 0.1484], [0.6631, 0.9497, 0.0957]])
    y, scale = oea.dynamic_quant(x, np.float16([0.8042, 0.0884, 0.8901]))
    assert y.tolist() == [[127, 20, 18], [127, 38, 108], [127, 20, 20]]
    np.testing.assert_allclose(scale, [0.0042, 0.0012, 0.0042], atol=5e-5)


def test_the_scale_multiplies_by_a_rounded_reciprocal_as_the_chip_does(isa):
    y, _ = oea.dynamic_quant(np.float16([[-1, 2]]), dst_type="int4")
    assert y.astype(int).tolist() == [[-3, 7]]  # exact arithmetic gives the tie -3.5, and so -4


@pytest.mark.parametrize("size", [64, 128, 256, 512, 4096])
@pytest.mark.parametrize("quant_mode", ["pertoken", "pertensor", "pergroup"])
def test_hadamard_transform(size, quant_mode, isa, rng):
    for rows in (1, 9):
        inputs, attributes = draw_call(rng, str(rng.choice(FORMATS)), quant_mode, (rows, size * rng.integers(1, 4)))
        check(inputs, attributes | {"hadamard_size": size}, int(rng.choice(THREAD_COUNTS)))


def test_the_hadamard_matrix_is_sylvesters(isa):
    y, _ = oea.dynamic_quant(np.eye(256, dtype=np.float32), hadamard_size=256)
    assert y.tolist() == [[127 * (-1) ** (i & j).bit_count() for j in range(256)] for i in range(256)]


@pytest.mark.parametrize(("dst_type", "k"), [("int8", 1001), ("int4", 2002)])
def test_an_output_larger_than_the_cache(dst_type, k, rng):
    rows = rng.standard_normal((7, k), np.float32)
    y, _ = oea.dynamic_quant(np.tile(rows, (1200, 1)), dst_type=dst_type, threads=3)
    assert_same_bits(y, np.tile(oracle.dynamic_quant(rows, dst_type=dst_type)[0], (1200, 1)))
