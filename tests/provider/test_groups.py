"""Which nodes run together, and that joining them changes no result."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

import onnxruntime_ep_ascend as oea
from tests.provider.graphs import (
    FLOAT,
    LINEAR,
    PROVIDER,
    RELEASE,
    WEIGHTS,
    WIDTH,
    assert_close,
    custom_op_session,
    graph_of,
    groups_run,
    kernel_events,
    linear,
    linear_oracle,
    model_of,
    ours,
    product,
    profiling,
    quantize,
    rows,
    session_of,
    standard,
)
from tests.sessions import options

MATRIX = (FLOAT, ["batch", WIDTH])
IN_BODIES = RELEASE >= (1, 24, 4)  # before that, nodes inside If and Loop run on the custom-op kernel


def add(x, operand, y):
    return ours("Elementwise", [x, operand], [y], steps="add")


def checked_groups(model, folder):
    """The groups that ran, once their results have matched those of the nodes run one by one."""
    session = session_of(model, profiling(folder))
    for got, want in zip(
        oea.run(session, {"x": rows(3)}), oea.run(custom_op_session(model), {"x": rows(3)}), strict=True
    ):
        np.testing.assert_array_equal(got, want)
    return groups_run(session)


def test_a_whole_chain_is_one_group_and_the_profile_names_it(tmp_path):
    nodes = [
        ours("Normalize", ["x", "gain"], ["n"], name="norm"),
        *linear("n", "p"),
        ours("Elementwise", ["p", "n"], ["y"], steps="add", name="residual"),
    ]
    session = session_of(model_of(nodes, constants={"gain": rows()}), profiling(tmp_path))
    oea.run(session, {"x": rows(3)})
    (event,) = kernel_events(oea.end_profiling(session))
    assert (event["provider"], event["op_name"]) == (PROVIDER, f"Normalize+{LINEAR}+Elementwise")
    assert event["nodes"] == ["norm", "quantize_n", "product_p", "residual"]


def test_one_quantization_goes_with_all_its_products(tmp_path):
    nodes = [quantize("x"), *(product("x", name) for name in "qkv"), standard("Sum", list("qkv"), "y")]
    assert checked_groups(model_of(nodes), tmp_path) == [f"{LINEAR}+QuantMatmulV5+QuantMatmulV5"]


def test_a_product_with_another_reader_keeps_its_elementwise_out(tmp_path):
    model = model_of([*linear("x", "p"), add("p", "x", "y")], outputs={"y": MATRIX, "p": MATRIX})
    assert checked_groups(model, tmp_path) == [LINEAR, "Elementwise"]


def test_a_foreign_node_between_members_splits_the_group(tmp_path):
    nodes = [*linear("x", "gate"), standard("Tanh", ["gate"], "bent"), product("x", "up"), add("up", "bent", "y")]
    assert checked_groups(model_of(nodes), tmp_path) == [f"{LINEAR}+QuantMatmulV5", "Elementwise"]


def test_two_groups_that_would_wait_for_each_other_are_split(tmp_path):
    nodes = [
        standard("Neg", ["x"], "z"),
        *linear("x", "x1"),
        product("x", "x2"),
        *linear("z", "z1"),
        product("z", "z2"),
    ]
    nodes += [add("x2", "z1", "a"), add("z2", "x1", "b"), standard("Mul", ["a", "b"], "y")]
    assert len(checked_groups(model_of(nodes), tmp_path)) == 3


def static_linear(x, y):
    """The product of x's codes, and those codes as floats again under the name `y`_input."""
    rounding = ["step", "zero"]
    return [
        ours("Elementwise", [x, *rounding], [f"{y}_bytes"], steps="quantize", out_type="int8"),
        ours("QuantMatmulV5", [f"{y}_bytes", "w", "step", "w_scale", "", "zero"], [y]),
        ours("Elementwise", [f"{y}_bytes", *rounding], [f"{y}_input"], steps="dequantize"),
    ]


ROUNDING = {"step": np.array(0.03, np.float32), "zero": np.array(-7, np.int8)}


def test_a_static_layer_is_one_group_from_its_norm_to_its_epilogue(tmp_path):
    nodes = [ours("Normalize", ["x", "w_scale"], ["n"]), *static_linear("n", "p"), add("p", "p_input", "y")]
    (group,) = checked_groups(model_of(nodes, constants=ROUNDING), tmp_path)
    assert sorted(group.split("+")) == ["Elementwise"] * 3 + ["Normalize", "QuantMatmulV5"]


def test_a_group_ends_at_an_epilogue(tmp_path):
    nodes = [*static_linear("x", "p")[:2], *static_linear("p", "y")[:2]]
    groups = checked_groups(model_of(nodes, constants=ROUNDING), tmp_path)
    assert groups == ["Elementwise+QuantMatmulV5+Elementwise", "QuantMatmulV5"]


@settings(max_examples=80)
@given(st.lists(st.tuples(st.sampled_from("npefs"), st.integers(0, 4), st.integers(0, 6)), min_size=2, max_size=14))
def test_any_graph_is_claimed_whole(tmp_path_factory, steps):
    nodes, values, quantized = [], ["x"], set()
    for kind, first, second in steps:
        x, operand, y = values[~first % len(values)], values[~second % len(values)], f"v{len(values)}"
        if kind == "p" and x not in quantized:
            nodes.append(quantize(x))
            quantized.add(x)
        if kind == "s":
            nodes += static_linear(x, y)
            values += [y, f"{y}_input"]
            continue
        choices = {
            "n": ours("Normalize", [x, "w_scale"], [y]),
            "p": product(x, y),
            "e": add(x, operand, y),
            "f": standard("Max", [x, operand], y),
        }
        nodes.append(choices[kind])
        values.append(y)
    read = {name for node in nodes for name in node.input}
    model = model_of(nodes, outputs={name: MATRIX for name in values if name not in read}, constants=ROUNDING)
    ran = [op_type for group in checked_groups(model, tmp_path_factory.getbasetemp()) for op_type in group.split("+")]
    assert sorted(ran) == sorted(node.op_type for node in nodes if node.domain)


def test_an_input_may_come_twice():
    model = model_of([ours("Elementwise", ["x", "x", "x"], ["y"], steps="mul,add")])
    for session in session_of(model), custom_op_session(model):
        assert_close(oea.run(session, {"x": rows(3)})[0], rows(3) * rows(3) + rows(3))


def test_a_group_that_nothing_reads_does_no_harm():
    session = session_of(model_of([*linear("x", "unread"), standard("Neg", ["x"], "y")]))
    np.testing.assert_array_equal(oea.run(session, {"x": rows(3)})[0], -rows(3))


def test_a_group_may_have_only_constant_inputs():
    session = session_of(model_of(linear("x", "y"), inputs={}, constants={"x": rows(3)}))
    assert_close(oea.run(session, {})[0], linear_oracle(rows(3)))


def test_a_dropped_constant_still_serves_other_nodes():
    nodes = [*linear("x", "p"), *linear("p", "q"), standard("Mul", ["q", "w_scale"], "y")]
    model = model_of(nodes, outputs={"y": MATRIX, "w": (TensorProto.INT8, [WIDTH, WIDTH])})
    y, weight = oea.run(session_of(model), {"x": rows(3)})
    assert_close(y, linear_oracle(linear_oracle(rows(3))) * WEIGHTS["w_scale"])
    np.testing.assert_array_equal(weight, WEIGHTS["w"])


def test_an_initializer_that_is_also_an_input_can_be_fed():
    inputs = {"x": MATRIX, "w": (TensorProto.INT8, [WIDTH, WIDTH])}
    session = session_of(model_of(linear("x", "y"), inputs, constants=WEIGHTS))
    other = WEIGHTS["w"].T.copy()
    assert_close(oea.run(session, {"x": rows(3), "w": other})[0], linear_oracle(rows(3), other))
    assert_close(oea.run(session, {"x": rows(3)})[0], linear_oracle(rows(3)))


@pytest.mark.parametrize("weights_inside", [False, True])
def test_groups_run_in_both_branches_of_an_if(weights_inside, tmp_path):
    inside = WEIGHTS if weights_inside else None
    once = graph_of(linear("x", "once"), {}, {"once": MATRIX}, inside)
    negated = graph_of([standard("Neg", ["x"], "z"), *linear("z", "negated")], {}, {"negated": MATRIX}, inside)
    nodes = [standard("If", ["choice"], "y", then_branch=once, else_branch=negated)]
    model = model_of(nodes, {"x": MATRIX, "choice": (TensorProto.BOOL, [])}, constants=None if inside else WEIGHTS)
    session = session_of(model, profiling(tmp_path))
    for choice, x in (True, rows(3)), (False, -rows(3)):
        assert_close(oea.run(session, {"x": rows(3), "choice": np.array(choice)})[0], linear_oracle(x))
    assert groups_run(session) == ([LINEAR] * 2 if IN_BODIES else [])


def test_groups_run_in_and_around_a_loop(tmp_path):
    flag = (TensorProto.BOOL, [])
    body = graph_of(
        [standard("Identity", ["go"], "go_on"), *linear("state", "p"), add("p", "first", "next")],
        {"step": (TensorProto.INT64, []), "go": flag, "state": MATRIX},
        {"go_on": flag, "next": MATRIX},
    )
    nodes = [*linear("x", "first"), standard("Loop", ["steps", "", "x"], "y", body=body)]
    session = session_of(model_of(nodes, constants={"steps": np.array(2)}), profiling(tmp_path))
    first = linear_oracle(rows(3))
    assert_close(oea.run(session, {"x": rows(3)})[0], linear_oracle(first + first) + first)
    assert groups_run(session) == [LINEAR] + ([f"{LINEAR}+Elementwise"] * 2 if IN_BODIES else [])


def test_nodes_inside_a_local_function_are_grouped(tmp_path):
    model = model_of([standard("Linear", ["x", "w", "w_scale"], "y", domain="local")])
    model.functions.append(
        helper.make_function("local", "Linear", ["x", "w", "w_scale"], ["y"], linear("x", "y"), model.opset_import)
    )
    model.opset_import.append(helper.make_opsetid("local", 1))
    assert checked_groups(model, tmp_path) == [LINEAR]


@pytest.mark.parametrize("compiled", [True, False])
def test_concurrent_runs_do_not_disturb_each_other(compiled):
    model = model_of([*linear("x", "p"), add("p", "x", "s"), *linear("s", "y")])
    session = session_of(model, options(intra_op_num_threads=2)) if compiled else custom_op_session(model)
    inputs = [rows(count, seed=count) for count in (1, 7, 300, 2000)]
    alone = [oea.run(session, {"x": x})[0] for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda x: oea.run(session, {"x": x})[0], inputs * 25))
    for got, want in zip(together, alone * 25, strict=True):
        np.testing.assert_array_equal(got, want)
