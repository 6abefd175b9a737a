"""What crosses between host and device in a warm run."""

import numpy as np
import pytest

from onnxruntime_ep_ascend import nodes, run
from tests.ascend import minilm
from tests.ascend.calls import E4M3, Call, Draw, assert_close, projections, routes
from tests.ascend.simulation import simulated

X = Draw().numbers(np.float16, 2, 7, 64)


def warm_traffic(cann, call):
    session = call.session(strict=True)
    uploaded = cann.traffic["blocking copies"]
    run(session, call.feeds)
    assert cann.traffic["blocking copies"] == uploaded, "the weights go up when the session is made"
    cann.traffic.clear()
    for got, want in zip(run(session, call.feeds), call.on_cpu(), strict=True):
        assert_close(got, want, 0.005)  # the A2 may round a code the other way
    return dict(cann.traffic), routes(session)


@pytest.mark.parametrize("chip", ["a2", "950", "310p"])
@simulated()
def test_codes_stay_on_the_device_between_the_operators(cann, chip):
    traffic, placed = warm_traffic(cann, projections(X, count=3))
    assert placed == ["native"] * 4
    assert traffic == {
        "copies to device": 1,
        "bytes to device": X.nbytes,
        "copies to host": 3,
        "bytes to host": 3 * 14 * 40 * 2,
        "synchronizations": 1,
    }, traffic


@simulated("a2")
def test_float32_is_quantized_on_the_host_and_sent_once(cann):
    exact = {"dst_type": "uint8", "is_symmetrical": 0, "quant_mode": "pertensor"}
    call = projections(X.astype(np.float32), count=3, out_type="float32", **exact)
    for index in range(3):
        call.nodes.append(nodes.make_node("Elementwise", {"x": f"out{index}"}, [f"relu{index}"], steps="relu"))
        call.outputs[index] = f"relu{index}"
    traffic, placed = warm_traffic(cann, call)
    assert sorted(placed) == ["cpu"] * 4 + ["int32"] * 3
    assert traffic == {
        "copies to device": 1,
        "bytes to device": X.size,
        "copies to host": 3,
        "bytes to host": 3 * 14 * 40 * 4,
        "synchronizations": 1,
    }, traffic


@pytest.mark.parametrize("residual_first", [False, True])
@simulated("a2")
def test_a_static_layer_multiplies_on_the_device_between_its_host_steps(cann, residual_first):
    arrays = {"x": X.astype(np.float32), "gain": np.ones(64, np.float32), "step": np.float32(0.03), "zero": np.int8(5)}
    arrays["w"] = np.random.default_rng(0).integers(-128, 128, (64, 64), np.int8)
    rounding = {"operands": ["step", "zero"]}
    operands = {"x1": "codes", "x2": "w", "x1_scale": "step", "x2_scale": "step", "x1_offset": "zero"}
    readers = [
        nodes.make_node("QuantMatmulV5", operands, ["product"]),
        nodes.make_node("Elementwise", {"x": "codes"}, ["residual"], steps="dequantize", **rounding),
    ]
    graph = [
        nodes.make_node("Normalize", {"x": "x", "scale": "gain"}, ["normal"]),
        nodes.make_node("Elementwise", {"x": "normal"}, ["codes"], steps="quantize", out_type="int8", **rounding),
        *readers[:: -1 if residual_first else 1],
        nodes.make_node("Elementwise", {"x": "product"}, ["y"], steps="add", operands=["residual"]),
    ]
    traffic, placed = warm_traffic(cann, Call(graph, arrays, ["y"], ["x"]))
    assert sorted(placed) == ["cpu"] * 4 + ["int32"]
    assert (traffic["synchronizations"], traffic["bytes to device"]) == (1, X.size), traffic


@simulated("950")
def test_work_left_for_the_host_costs_no_second_synchronization(cann):
    for arguments in (
        {"is_symmetrical": 0},
        {"quant_mode": "pertensor"},
        {"out_type": "float32"},
        {"dst_type": "float8_e4m3fn", "weight": E4M3},
        {"dst_type": "float8_e4m3fn", "weight": E4M3, "quant_mode": "pertensor"},
    ):
        traffic, placed = warm_traffic(cann, projections(X, count=2, **arguments))
        assert "cpu" not in placed
        assert (traffic["synchronizations"], traffic["copies to device"]) == (1, 1), (arguments, traffic)
        assert "allocations" not in traffic


@simulated("a2")
def test_codes_that_the_host_must_widen_make_one_round_trip(cann):
    call = projections(X, count=2, out_type="float32", dst_type="int4")
    assert warm_traffic(cann, call)[0]["synchronizations"] == 2


@simulated("a2")
def test_a_growing_sequence_seldom_allocates(cann):
    session = projections(X[0], out_type="float32").session()
    cann.traffic.clear()
    for tokens in range(3000, 9000, 200):
        run(session, {"x": np.ones((tokens, 64), np.float16)})
    assert cann.traffic["allocations"] <= 9, cann.traffic


@pytest.mark.network
@pytest.mark.parametrize(("layers", "products", "groups"), [(False, 36, 24), (True, 24, 24)])
@simulated("a2")
def test_minilm_multiplies_on_the_a2(cann, minilm_path, layers, products, groups):
    measured = minilm.measure(cann, minilm_path, layers, tokens=8)
    assert measured.routes == {"int32": products}, measured
    assert (measured.launches, measured.traffic["synchronizations"]) == (products, groups), measured
    assert not measured.traffic["allocations"] and not measured.traffic["blocking copies"], measured
    assert measured.equals_cpu
