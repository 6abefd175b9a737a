"""The lowered DynamicQuantV3 gives the kernels' codes and scales, bit for bit."""

import ml_dtypes
import numpy as np
import pytest

from onnxruntime_ep_ascend.nodes import make_node
from onnxruntime_ep_ascend.operands import from_hifloat8
from tests.tools.lowering_checks import build, check_lowering

TYPES = ["int8", "int4", "int32", "float8_e4m3fn", "float8_e5m2", "hifloat8"]
MODES = [{"quant_mode": mode} for mode in ("pertoken", "pertensor", "perchannel")]
MODES += [{"quant_mode": "pergroup", "group_size": 7}]
MX = {"quant_mode": "pergroup", "group_size": 8, "scale_type": "float8_e8m0fnu"}


def activations(*shape):
    random = np.random.default_rng(0)
    x = (random.standard_normal(shape) * 2.0 ** random.integers(-12, 4, shape)).astype(np.float32)
    x[..., 1, :], x[..., 2, :], x[..., 3] = 0, -1.5, -1.5
    x[..., 0, :] = np.abs(x[..., 0, :])
    return x


def check(x, others=None, *, shape=None, opset=11, **attributes):
    others = others or {}
    outputs = ["y", "scale", "offset"][: 3 - attributes.get("is_symmetrical", 1)]
    node = make_node("DynamicQuantV3", {name: name for name in ("x", *others)}, outputs, **attributes)
    model = build([node], {"x": x}, outputs, others, opset=opset, shapes={"x": shape or x.shape})
    return check_lowering(model, {"x": x}, exact=True)


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode["quant_mode"])
@pytest.mark.parametrize(("dst_type", "symmetric"), [(t, s) for t in TYPES for s in (0, 1)] + [("uint8", 0)])
def test_every_type_and_mode(dst_type, symmetric, mode):
    check(activations(2, 5, 24), dst_type=dst_type, is_symmetrical=symmetric, **mode)


@pytest.mark.parametrize("opset", [12, 13, 18, 23])
@pytest.mark.parametrize("mode", [*MODES, MX])
def test_dynamic_dimensions_at_later_opsets(mode, opset):
    lowered = check(activations(2, 5, 24), shape=["b", None, "k"], opset=opset, **mode)
    assert lowered.opset_import[0].version == opset


@pytest.mark.parametrize("dst_type", ["float8_e4m3fn", "float8_e5m2", "hifloat8"])
def test_every_tie_and_its_neighbours(dst_type):
    codes = np.arange(128, dtype=np.uint8)
    values = from_hifloat8(codes) if dst_type == "hifloat8" else codes.view(dst_type).astype(np.float32)
    values = np.unique(values[np.isfinite(values)])
    points = np.concatenate([values[:-1], (values[1:] + values[:-1]) / 2])
    row = np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf), values[-1:]])
    check(np.stack([row, -row]), dst_type=dst_type, **MX | {"group_size": len(row)})


@pytest.mark.parametrize("rounding", ["floor", "ceil", "even"])
@pytest.mark.parametrize("dst_type", ["float8_e4m3fn", "float8_e5m2"])
def test_power_of_two_scales_at_their_edges(dst_type, rounding):
    edges = np.outer(2.0 ** np.array([-140, -120, -3, 0, 9, 127]), [0, 1, 1.75, 1.875, 1.9375]).astype(np.float32)
    amax = np.stack([edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)]).reshape(-1, 1)
    check(amax * np.linspace(-1, 1, 24, dtype=np.float32), dst_type=dst_type, scale_rounding=rounding, **MX)


@pytest.mark.parametrize("attributes", [{}, {"dst_type": "hifloat8"}, MX, {"amax_floor": 1.0}])
def test_a_row_that_is_not_finite_spoils_no_other(attributes):
    x = activations(6, 24)
    x[4, 9], x[5, 17] = np.nan, -np.inf
    check(x, **attributes)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_smoothing(dtype):
    x, smooth = activations(2, 5, 24).astype(dtype), np.abs(activations(4, 24) + 1).astype(dtype)
    check(x, {"smooth_scales": smooth[0]})
    check(x, {"smooth_scales": smooth[0, :5].astype(np.float32)}, quant_mode="perchannel")
    check(x, {"smooth_scales": smooth, "group_index": np.array([0, 4, 4, 10], np.int32)}, shape=["b", "s", 24])


@pytest.mark.parametrize("x", [np.float32(-2), np.zeros(3, np.float32), np.arange(5, dtype=np.float32)])
def test_the_exact_form_is_dynamic_quantize_linear(x):
    lowered = check(np.asarray(x), dst_type="uint8", is_symmetrical=0, quant_mode="pertensor")
    assert lowered.graph.node[0].op_type == "DynamicQuantizeLinear"


@pytest.mark.parametrize("mode", [MODES[0], MODES[3], MX])
def test_no_rows(mode):
    check(np.zeros((2, 0, 24), np.float32), shape=["b", "s", 24], **mode)


@pytest.mark.parametrize("size", [64, 256])
@pytest.mark.parametrize("shape", [None, ["b", None, "k"]])
def test_hadamard_transform(size, shape):
    check(activations(2, 5, 512), {"smooth_scales": activations(4, 512)[3]}, shape=shape, hadamard_size=size)
