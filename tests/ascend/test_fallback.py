"""What does not run on the NPU runs on the CPU, and says so."""

import os
import tempfile

import numpy as np
import pytest

from onnxruntime_ep_ascend import nodes, placement, run
from tests.ascend.calls import E4M3, Draw, assert_close, product, projections, routes
from tests.ascend.simulation import simulated

draw = Draw()
X = draw.numbers(np.float16, 6, 64)


def logged(action):
    """What ONNX Runtime's logger prints meanwhile."""
    with tempfile.TemporaryFile("w+") as log:
        kept = os.dup(2)
        os.dup2(log.fileno(), 2)
        result = action()
        os.dup2(kept, 2)
        log.seek(0)
        return result, log.read()


@simulated("a2")
def test_only_the_node_that_the_chip_lacks_falls_back(cann):
    call = projections(X, count=3)
    for out in ("out0", "out1"):
        call.arrays[f"{out}.x2_scale"] = draw.scales(np.float32, 2, 40, size=0.01)
        call.arrays[f"{out}.bias"] = draw.numbers(np.float32, 40)
    (outputs, placements), log = logged(call.on_npu)
    for got, want in zip(outputs, call.on_cpu(), strict=True):
        assert_close(got, want, 0.005)
    reason = "the A2 has no int8 x int8 product in groups of 32"
    assert {entry.node: (entry.route, entry.reason, entry.fallback) for entry in placements} == {
        "quantize": ("native", "", False),
        "to out0": ("cpu", reason, True),
        "to out1": ("cpu", reason, True),
        "to out2": ("native", "", False),
    }, placements
    assert log.count(f"runs on the CPU: {reason}") == 1, log
    with pytest.raises(RuntimeError, match=f"to out[01]: strict forbids falling back to the CPU, but {reason}"):
        call.session(strict=True)


@simulated("a2")
def test_each_session_has_its_own_placements(cann):
    fp8 = product(x1=draw.codes(E4M3, 2, 8), x2=draw.codes(E4M3, 8, 4))
    sessions = [projections(X).session(), fp8.session(), fp8.session("cpu")]
    assert [routes(session) for session in sessions] == [["native", "native"], ["cpu"], []]
    assert str(placement(sessions[1])[0]).startswith("QuantMatmulV5 'product': CPU (the A2 has no float8_e4m3fn")


@pytest.mark.parametrize("operator", ["QuantMatmulV5", "DynamicQuantV2"])
@simulated("a2", refusals=True)
def test_a_shape_that_phase_1_refuses_falls_back_alone(cann, operator):
    cann.refuses = lambda name, inputs: name == operator and inputs[0].shape[0] == 3
    call = projections(X)
    session, strict, cpu = call.session(), call.session(strict=True), call.session("cpu")
    run(session, {"x": X[:3]})
    for rows in (3, 6, 3):
        launched = cann.launches[operator, 0]
        assert_close(run(session, {"x": X[:rows]})[0], run(cpu, {"x": X[:rows]})[0], 0.005)
        assert cann.launches[operator, 0] - launched == (rows == 6)
    assert len(cann.refusals) == (2 if operator == "QuantMatmulV5" else 1), "a refusal is remembered"
    last = placement(session)[-1]
    assert last.fallback and f"aclnn{operator}GetWorkspaceSize returned 561002: EZ9999: do tiling" in last.reason, last

    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"strict forbids.*do tiling failed"):
            run(strict, {"x": X[:3]})
    assert_close(run(strict, {"x": X})[0], run(cpu, {"x": X})[0], 0.005)


@simulated("a2")
def test_a_mode_that_fails_its_first_check_is_taken_off_the_npu(cann):
    cann.miscomputes = lambda operator, outputs: outputs[0].type == "FLOAT16"
    call = projections(X)
    ((got,), placements), log = logged(call.on_npu)
    assert_close(got, call.on_cpu()[0], 0.005)
    assert [entry.route for entry in placements] == ["native", "int32"]
    complaint = "K-C int8 x int8 + int32 -> float16 failed its first-use check: 2 of 1368 values of out differ"
    assert complaint in placements[1].reason and complaint in log, (placements, log)

    launched = cann.launches.total()
    assert routes(call.session()) == ["native", "int32"]
    assert cann.launches.total() == launched, "each mode is checked once in a process"


@simulated("950")
def test_a_chip_that_gets_everything_wrong_is_not_used(cann):
    cann.miscomputes = lambda operator, outputs: True
    call = projections(X)
    (got,), placements = call.on_npu()
    np.testing.assert_array_equal(got, call.on_cpu()[0])
    assert [(entry.route, entry.fallback) for entry in placements] == [("cpu", True)] * 2
    with pytest.raises(RuntimeError, match="failed its first-use check"):
        call.session(strict=True)


@pytest.mark.parametrize("weight", [np.int8, E4M3])
@simulated("950", refusals=True)
def test_the_host_layers_around_a_product_follow_it_on_any_route(cann, weight):
    call = projections(X.astype(np.float32), out_type="float32", weight=weight, dst_type=np.dtype(weight).name)
    call.arrays |= {"gain": draw.scales(np.float32, 64), "shift": draw.numbers(np.float32, 40)}
    call.nodes[0].input[0], call.outputs = "normalized", ["activated", "normalized"]
    call.nodes.insert(0, nodes.make_node("Normalize", {"x": "x", "scale": "gain"}, ["normalized"]))
    call.nodes.append(
        nodes.make_node("Elementwise", {"x": "out0"}, ["activated"], operands=["shift"], steps="add,relu")
    )
    cann.refuses = lambda name, inputs: inputs[0].shape[0] == 3
    session, cpu = call.session(), call.session("cpu")
    assert routes(session) == ["cpu", "cpu", "int32" if weight == np.int8 else "native", "cpu"]
    for rows in (6, 3):
        feeds = {"x": call.arrays["x"][:rows]}
        for got, want in zip(run(session, feeds), run(cpu, feeds), strict=True):
            assert_close(got, want)
    assert placement(session)[-1].fallback
    assert run(session, {"x": np.zeros((0, 64), np.float32)})[0].shape == (0, 40)
