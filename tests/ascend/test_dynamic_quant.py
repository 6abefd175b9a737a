"""DynamicQuantV3 on every chip."""

import itertools

import numpy as np
import pytest

from onnxruntime_ep_ascend import chips, operands, run
from tests.ascend.calls import BF16, Draw, assert_close, projections, quantization
from tests.ascend.simulation import simulated

draw = Draw()
# The widest gap between neighbouring codes, relative to their value.
STEPS = {"int8": 0, "int4": 0, "int32": 0, "float8_e4m3fn": 1 / 8, "float8_e5m2": 1 / 4, "hifloat8": 1 / 2}


def values_of(y, dst_type):
    decode = {"int32": operands.unpack_int4, "hifloat8": operands.from_hifloat8}.get(dst_type, np.asarray)
    return decode(y).astype(np.float32)


@pytest.mark.parametrize("chip", chips.TARGETS)
@simulated()
def test_every_mode_is_within_the_vendors_tolerance(cann, chip):
    smoothing = {
        "pertoken": [{}, {"smooth_scales": (64,)}, {"smooth_scales": (3, 64), "group_index": np.int32([2, 2, 6])}],
        "pertensor": [{"smooth_scales": (64,)}],
        "perchannel": [{}, {"smooth_scales": (3,)}],
    }
    dtypes, natives = itertools.cycle([np.float16, np.float16, BF16]), 0
    for mode, dst_type, symmetric in itertools.product(smoothing, STEPS, (1, 0)):
        for extra in smoothing[mode]:
            dtype = next(dtypes)
            extra = extra | {name: draw.scales(dtype, *extra[name]) for name in extra.keys() & {"smooth_scales"}}
            x = draw.numbers(dtype, 2, 3, 64)
            call = quantization(x=x, dst_type=dst_type, is_symmetrical=symmetric, quant_mode=mode, **extra)
            got, (entry,) = call.on_npu()
            want = call.on_cpu()
            natives += entry.route == "native"
            codes = values_of(want[0], dst_type)
            slack = 1 if dst_type.startswith("int") else 1e-4 * np.abs(codes).max()
            np.testing.assert_allclose(values_of(got[0], dst_type), codes, rtol=STEPS[dst_type], atol=slack)
            np.testing.assert_allclose(got[1], want[1], rtol=1e-4, strict=True)
            np.testing.assert_allclose(got[2:], want[2:], rtol=1e-4, atol=slack)
    assert natives == {"a2": 18, "a3": 18, "950": 72, "310p": 1}[chip], natives
    assert {operator for operator, _ in cann.launches} == {"DynamicQuantV3" if chip == "950" else "DynamicQuantV2"}


@pytest.mark.parametrize("chip", ["a2", "950"])
@simulated()
def test_zero_and_constant_rows_survive(cann, chip):
    x = draw.numbers(np.float16, 4, 64)
    x[1], x[2] = 0, -3.5
    (y, scale), _ = quantization(x=x).on_npu(strict=True)
    assert scale[1] == 0 and not y[1].any()

    (y, scale, offset), placements = quantization(x=x, is_symmetrical=0).on_npu(strict=True)
    np.testing.assert_array_equal(((y - offset[:, None]) * scale[:, None])[1:3], x[1:3])
    assert "constant row" in placements[-1].reason

    call = projections(x, is_symmetrical=0)
    assert_close(call.on_npu()[0][0], call.on_cpu()[0])


@simulated("950")
def test_constant_columns_tensors_and_smoothed_rows_survive(cann):
    column = draw.numbers(np.float16, 2, 4, 8)
    column[1, :, 5] = 2
    powers = np.float16(2 ** np.arange(8))
    experts = {"smooth_scales": np.stack([np.ones(8, np.float16), powers]), "group_index": np.int32([1, 2])}
    for arguments in (
        {"x": column, "quant_mode": "perchannel"},
        {"x": np.full((3, 8), 7, np.float16), "quant_mode": "pertensor"},
        {"x": np.stack([powers, 1 / powers]), **experts},
    ):
        call = quantization(is_symmetrical=0, **arguments)
        for got, want in zip(call.on_npu()[0], call.on_cpu(), strict=True):
            np.testing.assert_array_equal(got, want)


@simulated("a2")
def test_calls_that_the_chip_would_get_wrong_never_reach_it(cann):
    smooth = draw.scales(np.float16, 3, 32)
    call = quantization(x=draw.numbers(np.float16, 2, 32), smooth_scales=smooth, group_index=np.int32([1, 1, 2]))
    call.fed.append("group_index")
    session = call.session()
    launched = cann.launches.total()
    np.testing.assert_array_equal(run(session, call.feeds)[0], call.on_cpu()[0])  # more experts than rows
    assert run(session, {"x": np.zeros((0, 32), np.float16), "group_index": np.int32([0, 0, 0])})[0].shape == (0, 32)
    with pytest.raises(ValueError, match="quantize: group_index"):
        run(session, {"x": np.ones((4, 32), np.float16), "group_index": np.int32([3, 1, 4])})
    assert cann.launches.total() == launched
