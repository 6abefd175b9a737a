import ml_dtypes
import numpy as np
import pytest

import onnxruntime_ep_ascend as oea
from tests.ascend.simulation import simulated
from tests.graphs import attributes
from tests.quantization.graphs import error, linear, nodes_of, normal, ours, stored

K, N = 512, 64
W, BIAS, X = normal(K, N), normal(N), normal(2, 20, K)


@pytest.mark.parametrize(
    ("target", "scheme", "bound"),
    [
        ("a2", "w8a8", 0.012),
        ("a3", "w8a8", 0.012),
        ("950", "w8a8", 0.012),
        ("a2", "w4a8", 0.11),
        ("950", "fp8", 0.042),
        ("950", "hifloat8", 0.125),
    ],
)
def test_a_target_gets_the_vendors_own_forms(out, target, scheme, bound):
    report = oea.quantize(linear(W, BIAS), out, scheme, [{"x": X}], target=target)
    (quantizer,), (product,) = nodes_of(out, "DynamicQuantV3"), nodes_of(out, "QuantMatmulV5")
    (cast,) = (found for found in nodes_of(out, "Cast") if found.output[0] == quantizer.input[0])

    assert attributes(cast)["to"] == 16  # bfloat16
    assert stored(out)[quantizer.input[1]].dtype == ml_dtypes.bfloat16
    assert (attributes(quantizer)["quant_mode"], attributes(quantizer)["is_symmetrical"]) == ("pertoken", 1)
    assert report.products[0].placement == "npu"
    assert report.products[0].placement_detail.startswith("NPU, K-")
    assert not report.notes
    outputs = ["product: output from float16 to float32"] if scheme.startswith("w") else []
    assert report.casts == ["product: input from float32 to bfloat16", *outputs]
    assert len(nodes_of(out, "Cast")) == len(report.casts)
    assert (stored(out)[product.input[1]].dtype == np.int32) == (scheme == "w4a8")
    assert error(ours(out, {"x": X}), X @ W + BIAS) < bound


@pytest.mark.parametrize(
    ("chip", "scheme", "budget", "operators"),
    [("a2", "w8a8", None, 2), ("a2", "w8a8", 0.002, 5), ("a3", "w4a8", None, 2), ("950", "fp8", None, 2)],
)
@simulated()
def test_both_operators_run_on_the_simulated_chip(cann, chip, out, scheme, budget, operators):
    oea.quantize(linear(W, BIAS), out, scheme, {"x": X}, target=chip, error_budget=budget)
    session = oea.create_session(out, device="npu", strict=True)
    assert error(session.run(None, {"x": X})[0], ours(out, {"x": X})) < 0.005
    routes = [entry.route for entry in oea.placement(session) if entry.op_type != "Elementwise"]
    assert routes == ["native"] * operators


@pytest.mark.parametrize("scheme", ["mxfp8", "mxfp4"])
def test_mx_products_run_on_the_950_and_the_report_says_what_does_not(out, scheme):
    report = oea.quantize(linear(W, BIAS), out, scheme, target="950")
    assert (report.products[0].placement, "MX" in report.products[0].mode) == ("npu", True)
    assert "quantized on the CPU" in report.notes[0]


def test_a_shape_that_the_chips_int4_cannot_take_gets_int8(out):
    (product,) = oea.quantize(linear(W[:384]), out, "w4a8", target="a2").products
    assert (product.placement, product.mode) == ("npu", "int8 dynamic per-token x int8 per-channel")
    assert "multiple of 256" in product.reason


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("size", [1e-9, 1e6])
def test_values_outside_float16_survive(out, calibrated, size):
    x = X * np.float32(size)
    oea.quantize(linear(W), out, calibration=[{"x": x}] if calibrated else None, target="a2")
    assert error(ours(out, {"x": x}), x @ W) < 0.012


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_residuals_give_more_precision_without_leaving_the_chip(out, dtype):
    weight, x = W.astype(dtype), X.astype(dtype)
    (product,) = oea.quantize(linear(weight), out, calibration={"x": x}, target="a2", error_budget=0.002).products
    assert product.placement == "npu"
    assert len(nodes_of(out, "QuantMatmulV5")) == 3
    assert error(ours(out, {"x": x}), x.astype(np.float32) @ weight.astype(np.float32)) < 0.001


def test_a_float16_model_needs_no_casts(out):
    assert oea.quantize(linear(W.astype(np.float16)), out, target="a2").casts == []
    assert not nodes_of(out, "Cast")


@pytest.mark.parametrize(("group_size", "what"), [(None, "rotated quantizations"), (128, "Products")])
def test_the_cpus_report_says_that_its_forms_miss_the_npu(out, group_size, what):
    (note,) = oea.quantize(linear(W), out, group_size=group_size).notes
    assert "will not run on an NPU" in note
    assert what in note
    assert not oea.quantize(linear(W), out, group_size=0).casts
