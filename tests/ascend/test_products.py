"""Every mode of the product on every chip, in the vendor's layout and in others, against the CPU kernels."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from onnxruntime_ep_ascend import chips, operands, run
from onnxruntime_ep_ascend.operands import group_size
from tests.ascend.calls import BF16, E4M3, E5M2, FP4, HIFLOAT8, INT4, Draw, assert_close, product, routes
from tests.ascend.simulation import simulated

F16, F32, U64, E8M0, INT8 = np.float16, np.float32, np.uint64, np.uint8, np.int8
ALL, BIG, A2_A3, ONLY_950 = "a2 a3 950 310p", "a2 a3 950", "a2 a3", "950"
draw = Draw()
codes, scales, numbers = draw.codes, draw.scales, draw.numbers


def pair(x1, x2=None, m=5, k=96, n=40, batches=((), ()), transposes=(0, 0)):
    x2 = x2 or x1
    return {
        "x1": codes(x1, *batches[0], *(m, k)[:: -1 if transposes[0] else 1]),
        "x2": codes(x2, *batches[1], *(k, n)[:: -1 if transposes[1] else 1]),
        "transpose_x1": transposes[0],
        "transpose_x2": transposes[1],
        "hifloat8": int(x1 == HIFLOAT8),
    }


def native_calls():
    """The chips that take a call as it is, the start of its mode's name, and its arguments."""
    static = {"x2_scale": scales(U64, 40, size=2**-11), "bias": numbers(np.int32, 40, spread=9000)}
    token = {"x1_scale": scales(F32, 5), "x2_scale": scales(F32, 40, size=2**-11)}
    f16, bf16 = {"out_type": "float16"}, {"out_type": "bfloat16"}

    for transposes in itertools.product((0, 1), repeat=2):
        yield ALL, "T-C", pair(INT8, transposes=transposes) | static | f16
        yield BIG, "K-C", pair(INT4, transposes=transposes) | token | f16
        yield ONLY_950, "K-C", pair(E4M3, E5M2, transposes=transposes) | token
    for transpose in (0, 1):
        plain = pair(INT8, k=70, transposes=(0, transpose))
        yield ALL, "K-C", plain | token | f16 | {"x2": operands.to_nz(plain["x2"]), "x2_format": "nz"}
    yield ALL, "T-C", pair(INT8) | f16 | {"x2_scale": scales(U64, 1, size=2**-11).view(np.int64)}
    yield ONLY_950, "T-C", pair(INT8) | static | bf16
    to_int8 = {"out_type": "int8", "x2_scale": operands.pack_scale(np.full(40, 2**-10), np.arange(40) * 9 - 200)}
    yield ALL, "T-C", pair(INT8) | static | to_int8
    yield ALL, "T-C", pair(INT8) | to_int8 | {"x2_offset": F32(np.arange(40) * 14.5 - 290)}
    yield ALL, "K-C", pair(INT8) | f16 | {"x2_scale": scales(F32, 1, size=2**-11)}
    yield ALL, "K-C", pair(INT8) | token | f16 | {"x2_scale": scales(F16, 40, size=2**-11), "bias": static["bias"]}
    yield BIG, "K-C", pair(INT8) | bf16 | {"x2_scale": scales(BF16, 40), "bias": numbers(BF16, 40, spread=9000)}
    yield BIG, "K-C", pair(INT8) | token | f16 | {"bias": numbers(F16, 40)}
    yield ALL, "K-C", pair(INT8, batches=((2, 3), ())) | token | f16 | {"x1_scale": scales(F32, 2, 3, 5)}
    yield ALL, "K-C", pair(INT8, batches=((2, 1), (3,))) | token | f16
    yield ALL, "T-C", pair(INT8, batches=((3,), ())) | static | f16 | {"bias": numbers(np.int32, 3, 1, 40, spread=9000)}
    yield BIG, "sums", pair(INT8) | static | {"out_type": "int32"}
    yield BIG, "batched sums", pair(INT8, batches=((2, 1), (1, 3))) | {"out_type": "int32"}
    yield BIG, "sums", pair(INT8, batches=((2,), (2,))) | {"out_type": "int32", "bias": static["bias"]}

    yield BIG, "T-C", pair(INT4) | static | f16
    packed = {name: operands.pack_int4(array) for name, array in pair(INT4).items() if name in ("x1", "x2")}
    yield BIG, "K-C", packed | token | bf16 | {"bias": numbers(F32, 40, spread=0.1)}
    for groups in (1, 3):
        a8w4 = (
            pair(INT8, INT4, k=768)
            | f16
            | {"x1_scale": scales(F32, 5), "x2_scale": scales(U64, groups, 40, size=2**-9)}
        )
        a8w4["y_offset"] = operands.y_offset(a8w4["x2"], a8w4["x2_scale"])
        yield A2_A3, "K-C" if groups == 1 else "K-G", a8w4 | {"x2": operands.pack_int4(a8w4["x2"])}
    a4w4 = pair(INT4, k=1024, n=256, transposes=(0, 1)) | {
        "x1_scale": scales(F32, 5, 1),
        "x2_scale": scales(F32, 4, 256),
    }
    yield BIG, "K-G", a4w4 | bf16 | {"x2_offset": numbers(F16, 4, 256), "group_size": 256}
    yield ONLY_950, "K-G", a4w4 | f16 | {"x2_zero_point": codes(INT4, 4, 256)}
    yield BIG, "K-G", a4w4 | bf16 | {"x2_scale": scales(F16, 2, 256)}

    g_b = {"group_size": group_size(m=1, n=128, k=128)}
    aligned = pair(INT8, k=512, n=256, transposes=(0, 1)) | {
        "x1_scale": scales(F32, 5, 4),
        "x2_scale": scales(F32, 2, 4),
    }
    yield BIG, "G-B", aligned | g_b | bf16 | {"bias": numbers(F32, 256, spread=9000)}
    ragged = g_b | {"x1_scale": scales(F32, 5, 3), "x2_scale": scales(F32, 3, 2)}
    yield ONLY_950, "G-B", pair(INT8, k=300, n=130) | ragged | bf16
    b_b = {"group_size": group_size(m=128, n=128, k=128), "x1_scale": scales(F32, 2, 2, 3)}
    for kind in (E4M3, HIFLOAT8):
        yield ONLY_950, "T-C", pair(kind) | static | bf16 | {"bias": numbers(F32, 40, spread=30)}
        yield ONLY_950, "dynamic T-C", pair(kind) | token | {"x1_scale": scales(F32, 1), "x2_scale": scales(F32, 1)}
        yield ONLY_950, "G-B", pair(kind, k=300, n=130) | ragged | f16 | {"bias": numbers(F32, 130, spread=30)}
        yield ONLY_950, "B-B", pair(kind, m=130, k=300, n=130, batches=((2,), ())) | ragged | b_b

    def mx(x1, x2, k, transposes=(0, 1)):
        x1_scale, x2_scale = scales(E8M0, 5, -(-k // 64), 2), scales(E8M0, 40, -(-k // 64), 2)
        if k % 64 == 32:
            x1_scale[:, -1, 1] = x2_scale[:, -1, 1] = 255  # the padding may hold anything
        return pair(x1, x2, k=k, transposes=transposes) | {
            "x1_scale": x1_scale.swapaxes(0, transposes[0]).copy(),
            "x2_scale": x2_scale.swapaxes(0, 1 - transposes[1]).copy(),
            "group_size": group_size(m=1, n=1, k=32),
        }

    yield ONLY_950, "MX", mx(E4M3, E5M2, 96) | {"bias": numbers(F32, 40, spread=30)}
    yield ONLY_950, "MX", mx(E5M2, E4M3, 32, transposes=(1, 0)) | f16
    yield ONLY_950, "MX", mx(FP4, FP4, 128, transposes=(0, 0))
    yield ONLY_950, "MX", mx(E4M3, FP4, 128) | bf16 | {"bias": numbers(BF16, 1, 40, spread=30)}
    nz = mx(E4M3, FP4, 128) | bf16
    yield ONLY_950, "MX", nz | {"x2": operands.to_nz(nz["x2"]), "x2_format": "nz"}
    t_cg = {"x2_scale": scales(BF16, 40, 4), "y_scale": scales(U64, 1, 40), "group_size": 32}
    yield ONLY_950, "T-CG", pair(E4M3, FP4, k=128, transposes=(0, 1)) | t_cg | bf16


def extended_calls():
    """Integer products that no chip has."""
    token = {"x1_scale": scales(F32, 5), "x2_scale": scales(F32, 40, size=2**-11), "bias": numbers(F32, 40)}
    for x1, x2 in itertools.product((INT8, np.uint8, INT4, ml_dtypes.uint4), repeat=2):
        yield pair(x1, x2, k=33, n=40) | token | {"x1_offset": codes(np.uint8, 1) // 16}
        yield pair(x1, x2, transposes=(1, 1)) | token | {"x2_zero_point": codes(x2, 40)}
    yield pair(INT8) | token | {"x1_offset": numbers(F32, 5, spread=30), "x2_zero_point": codes(INT8, 1)}
    yield pair(INT8) | token | {"x1_scale": scales(F32, 1), "out_type": "float16"}
    yield pair(INT8) | token | {"out_type": "int8", "bias": numbers(np.int32, 40, spread=9000)}
    yield pair(np.uint8, INT8) | {"out_type": "int32", "x1_offset": codes(np.uint8, 1)}
    yield pair(INT8, n=1) | {"x2_scale": scales(F32, 1), "out_type": "bfloat16"}
    yield pair(np.uint8, INT4, batches=((2, 1), (3,)), k=33) | token
    yield pair(np.uint8, batches=((2, 3), (2, 3))) | token | {"x2_zero_point": codes(np.uint8, 1)}
    yield pair(INT8, INT4) | token | {"y_offset": numbers(F32, 40)}


NATIVE, EXTENDED = list(native_calls()), list(extended_calls())


@pytest.mark.parametrize("chip", chips.TARGETS)
@simulated()
def test_vendor_modes(cann, chip):
    for takers, mode, arguments in NATIVE:
        if chip not in takers.split():
            continue
        (want,) = product(**arguments).on_cpu()
        for all_fed in (False, True):
            launched = cann.launches.total()
            (got,), (*_, last) = product(all_fed, **arguments).on_npu(strict=True)
            context = [(name, getattr(value, "shape", value)) for name, value in arguments.items()]
            assert last.route == "native" and last.mode.startswith(mode), (mode, last, context)
            assert cann.launches.total() > launched
            # The chip keeps A8W4's sums in float16.
            assert_close(got, want, 2**-8 if "y_offset" in arguments else 1e-5)


@pytest.mark.parametrize("chip", ["a2", "950"])
@simulated()
def test_extensions_multiply_on_the_chip_and_keep_the_cpus_bits(cann, chip):
    for arguments in EXTENDED:
        (want,) = product(**arguments).on_cpu()
        for all_fed in (False, True):
            (got,), placements = product(all_fed, **arguments).on_npu(strict=True)
            assert placements[-1].route == "int32", placements
            np.testing.assert_array_equal(got, want, strict=True)


def check_fp8_bias():
    for after, out_type, m in itertools.product((0, 1), ("float32", "bfloat16"), (1, 5)):
        operands = pair(E4M3, m=m) | {"x1_scale": scales(F32, m, size=4), "x2_scale": scales(F32, 40, size=4)}
        call = product(**operands, bias=numbers(F32, 40, spread=30), bias_after_scale=after, out_type=out_type)
        assert_close(call.on_npu(strict=True)[0][0], call.on_cpu()[0])


@simulated("950", release=(9, 0, 0))
def test_fp8_bias_where_cann_adds_it_before_the_scales(cann):
    check_fp8_bias()


@simulated("950", release=(9, 1, 0))
def test_fp8_bias_where_cann_adds_it_after_the_scales(cann):
    check_fp8_bias()


@simulated("950", release=(9, 0, 0), refusals=True)
def test_a_release_without_int4_multiplies_it_as_int8(cann):
    call = product(**pair(INT4), x1_scale=scales(F32, 5), x2_scale=scales(F32, 40), out_type="float16")
    (got,), (entry,) = call.on_npu(strict=True)
    assert entry.route == "int32" and "INT4 is not supported" in entry.reason, entry
    assert_close(got, call.on_cpu()[0])


@simulated("a2")
def test_sizes_at_the_limits(cann):
    wide = product(**pair(INT8, m=2, k=16, n=70000))
    longest = product(x1=np.full((1, 65535), -128, INT8), x2=np.full((65535, 2), -128, INT8))
    too_long = product(**pair(INT8, m=2, k=65536, n=2))
    too_long_for_zero_points = product(**pair(np.uint8, m=2, k=40000, n=2), x1_offset=np.uint8([255]))
    for call, route in ((wide, "int32"), (longest, "int32"), (too_long, "cpu"), (too_long_for_zero_points, "cpu")):
        (got,), (entry,) = call.on_npu()
        assert entry.route == route, entry
        np.testing.assert_array_equal(got, call.on_cpu()[0])


@simulated("a2")
def test_one_session_takes_any_number_of_rows(cann):
    call = product(**pair(INT8), x1_scale=scales(F32, 5), x2_scale=scales(F32, 40, size=0.01), out_type="float16")
    npu, cpu = call.session(strict=True), call.session("cpu")
    for m in (3, 1, 700):
        feeds = {"x1": codes(INT8, m, 96), "x1_scale": scales(F32, m)}
        assert_close(run(npu, feeds)[0], run(cpu, feeds)[0])
    assert run(npu, {"x1": codes(INT8, 0, 96), "x1_scale": scales(F32, 0)})[0].shape == (0, 40)
    with pytest.raises(ValueError, match=r"product: x1_scale has shape \[4\]"):
        run(npu, {"x1": codes(INT8, 3, 96), "x1_scale": scales(F32, 4)})
    assert routes(npu) == ["native"]
