"""Shared weights, subgraphs, functions, and what must survive a rewrite."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxruntime_ep_ascend as oea
from tests.rewrite.graphs import Graph, assert_close, check, fuse, operators, run, two_layers
from tests.sessions import options, reference


def large_initializers(model):
    return [tensor for tensor in model.graph.initializer if np.prod(tensor.dims) > 200]


def test_a_shared_weight_is_stored_once():
    g = Graph()
    x, weight = g.input(g.floats(5, 32)), g.qdq(g.floats(32, 32), np.float32(0.02), np.int8(0))
    fused, _ = check(g, g.MatMul(g.activation(x), weight), g.MatMul(g.activation(g.Neg(x)), weight), fused=2)
    assert len(large_initializers(fused)) == 1


def test_a_tied_embedding_is_stored_once():
    g = Graph()
    table, parameters = g.constant(g.codes(50, 16, dtype=np.uint8)), (np.float32(0.01), np.uint8(123))
    tokens = g.DequantizeLinear(g.Gather(table, g.input(np.int64([[3, 49, 0]]))), *parameters)
    fused, _ = check(g, g.MatMul(tokens, g.DequantizeLinear(g.Transpose(table), *parameters)))
    assert len(large_initializers(fused)) == 1


def test_initializers_that_are_inputs_can_still_be_fed():
    g = Graph()
    defaults = g.codes(16, 8), g.scales(8), np.zeros(8, np.int8), g.floats(8)
    *weight, bias = names = [g.constant(array, overridable=True) for array in defaults]
    output = g.Add(g.MatMul(g.activation(g.input(g.floats(5, 16))), g.DequantizeLinear(*weight)), bias)
    check(g, output)
    g.feeds |= dict(zip(names, (g.codes(16, 8), g.scales(8), g.codes(8), g.floats(8)), strict=True))
    _, report = check(g, output)
    assert "packed in every run" in report.products[0].reason


def test_an_old_file_lists_its_constants_as_inputs():
    g, model = two_layers(opset=11)
    model.ir_version = 3
    model.graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in model.graph.initializer
    )
    fused, report = fuse(model)
    assert [product.reason for product in report.fused] == ["", ""]
    assert_close(run(fused, g.feeds), reference(model, g.feeds))


@pytest.mark.parametrize("condition", [False, True])
def test_if(condition):
    g = Graph()
    x, weight = g.input(g.floats(2, 5, 16)), g.weight(16, 16)
    branches = {}
    for seed, name in enumerate(("then_branch", "else_branch")):
        branch = Graph(seed=seed)
        outer = branch.MatMul(branch.activation(x), weight)
        branches[name] = branch.graph(branch.Add(outer, branch.dynamic_product(x, 16, 16)))
    chosen = g.If(g.input(np.bool_(condition)), **branches)
    fused, _ = check(g, g.Add(chosen, g.MatMul(g.activation(x), weight)), fused=5)
    assert not {"MatMul", "MatMulInteger"} & set(operators(fused))


@pytest.mark.parametrize("typed", [False, True])
def test_loop(typed):
    g, body = Graph(), Graph()
    weight = g.DequantizeLinear(g.codes(16, 16), np.float32(2**-8))
    body.inputs += [
        helper.make_tensor_value_info("turn", onnx.TensorProto.INT64, []),
        helper.make_tensor_value_info("go", onnx.TensorProto.BOOL, []),
        helper.make_tensor_value_info("state", onnx.TensorProto.FLOAT, [5, 16] if typed else None),
    ]
    state = body.MatMul(body.qdq("state", np.float32(2**-5), np.int8(0)), weight)
    graph = body.graph((body.Identity("go"), np.bool_), state)
    check(g, g.Loop(np.int64(3), np.bool_(True), g.input(g.floats(5, 16)), body=graph))


def tied_decoder(g, table, grid, tokens):
    """`quantize_dynamic` leaves the output projection of a tied embedding weight-only."""
    hidden = g.dynamic_product(g.DequantizeLinear(g.Gather(table, tokens), *grid), 64, 64)
    return g.MatMul(hidden, g.DequantizeLinear(g.Transpose(table), *grid))


@pytest.mark.parametrize("merged", [False, True])
def test_a_tied_output_projection_stays_in_float(merged):
    g = Graph(opset=13)
    table, tokens = g.constant(g.codes(96, 64, dtype=np.uint8)), g.input(np.int64([[3, 95, 7]]))
    grid = g.constant(np.float32(2**-7)), g.constant(np.uint8(127))
    if merged:
        bodies = {name: Graph() for name in ("then_branch", "else_branch")}
        branches = {name: body.graph(tied_decoder(body, table, grid, tokens)) for name, body in bodies.items()}
        fused, _ = check(g, g.If(g.input(np.bool_(True)), **branches), fused=2)
    else:
        fused, _ = check(g, tied_decoder(g, table, grid, tokens))
    assert sum(np.prod(tensor.dims) == 96 * 64 for tensor in fused.graph.initializer) == 1


def test_a_weight_only_product_on_an_outer_weight_loads():
    g, body, other = Graph(), Graph(), Graph()
    x, weight = (
        g.dynamic_product(g.input(g.floats(5, 16)), 16, 64),
        (g.constant(g.codes(64, 32)), g.constant(g.scales(32))),
    )
    branches = [part.graph(part.MatMul(x, part.DequantizeLinear(*weight, axis=1))) for part in (body, other)]
    check(g, g.If(g.input(np.bool_(True)), then_branch=branches[0], else_branch=branches[1]))


def test_local_functions():
    inner, g = Graph(), Graph()
    scale = inner.Constant(value=numpy_helper.from_array(np.float32(0.03)))
    x = inner.DequantizeLinear(inner.QuantizeLinear("x", scale), scale)
    output = inner.MatMul(x, inner.DequantizeLinear("w", scale))
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]

    def function(name, inputs, node):
        return helper.make_function("local", name, inputs, node.output, [node], imports)

    x = g.Negate(g.input(g.floats(5, 16)), domain="local")
    model = g.model(g.Outer(x, g.codes(16, 8), domain="local"), g.Linear(x, g.codes(16, 4), domain="local"))
    model.functions.extend(
        [
            helper.make_function("local", "Linear", ["x", "w"], [output], inner.nodes, imports),
            function("Outer", ["a", "b"], helper.make_node("Linear", ["a", "b"], ["y"], domain="local")),
            function("Negate", ["a"], helper.make_node("Neg", ["a"], ["y"])),
        ]
    )
    fused, report = fuse(model)
    assert len(report.fused) == 2
    assert "Flatten" not in operators(fused)
    assert_close(run(fused, g.feeds), reference(model, g.feeds))


def test_the_interface_and_metadata_survive():
    g, model = two_layers()
    model.graph.input.append(helper.make_tensor_value_info("unused", onnx.TensorProto.INT64, ["n"], "kept"))
    name = model.graph.output[0].name
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(name, 1, ["batch", "length", None], "the logits"))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    model.producer_name, model.doc_string, model.model_version, model.graph.doc_string = "me", "notes", 7, "graph"
    helper.set_model_props(model, {"labels": "a,b", "license": "MIT"})
    before = model.SerializeToString()

    fused, _ = fuse(model)
    assert model.SerializeToString() == before
    assert fused == fuse(model)[0]
    assert (fused.graph.input, fused.graph.output) == (model.graph.input, model.graph.output)
    for field in "producer_name", "doc_string", "model_version", "metadata_props":
        assert getattr(fused, field) == getattr(model, field)
    assert fused.graph.doc_string == "graph"
    assert [opset.domain for opset in fused.opset_import] == ["", "ai.onnx.ml", "ascend.quant"]
    feeds = {"x0": g.floats(1, 7, 64), "unused": np.int64([1])}
    assert_close(run(fused, feeds), reference(model, feeds))


def test_an_omitted_optional_output_stays_omitted():
    g = Graph()
    normalized, _, deviation = g.LayerNormalization(g.input(g.floats(5, 16)), g.floats(16), outputs=3)
    g.nodes[-1].output[1] = ""
    fused, _ = check(g, g.dynamic_product(normalized, 16, 8), deviation, layers=False)
    assert fused.graph.node[0].output[1] == ""


def test_nodes_out_of_order_and_sparse_initializers():
    g = Graph()
    values, indices = numpy_helper.from_array(np.int8([5, -9]), "sparse"), numpy_helper.from_array(np.int64([3, 100]))
    model = g.model(g.dynamic_product(g.input(g.floats(5, 16)), 16, 8, weight="sparse"))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [16, 8]))
    model.graph.ClearField("node")
    model.graph.node.extend(reversed(g.nodes))
    fused, report = fuse(model)
    assert len(report.fused) == 1
    assert_close(run(fused, g.feeds), reference(model, g.feeds))


def test_an_import_of_our_domain_without_nodes_means_nothing():
    _, model = two_layers()
    model.opset_import.append(helper.make_opsetid("ascend.quant", 1000))
    fused, _ = fuse(model)
    assert fused.opset_import[-1] == helper.make_opsetid("ascend.quant", 1)
    fused.opset_import[-1].version = 2
    with pytest.raises(ValueError, match="needs version 2"):
        oea.inspect(fused)


def test_a_session_fuses_in_memory():
    g, model = two_layers()
    assert_close(
        oea.create_session(model, options(log_severity_level=3), device="cpu").run(None, g.feeds),
        reference(model, g.feeds),
    )
