"""What holds for a whole model: subgraphs, exclusions, annotations, and the way in through `fuse`."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper

import onnxruntime_ep_ascend as oea
from tests.layers.attentions import attend, join_heads, split_heads
from tests.layers.nets import PRODUCT, Net, checked, fused, listing, operators, run

BLOCK = [*PRODUCT, "Attention", "add", "Normalize"]


def block(net, x):
    q, k, v = (split_heads(net, net.linear(x, 16, name=name)) for name in "qkv")
    summed = net.Add(join_heads(net, attend(net, q, k, v)), x, name="residual")
    return net.LayerNormalization(summed, net.floats(16), name="norm")


def test_branches_of_an_if():
    net = Net()
    x, condition = net.input("batch", "rows", 16), net.input(content=np.array(True))
    branches = {name: net.body(lambda: [block(net, x)]) for name in ("then_branch", "else_branch")}
    model = checked(net, net.If(condition, **branches))
    assert [listing(branch.g) for branch in model.graph.node[0].attribute] == [BLOCK, BLOCK]


def test_body_of_a_loop():
    net = Net()
    x = net.input("batch", "rows", 16)
    inputs = [
        helper.make_tensor_value_info("turn", onnx.TensorProto.INT64, []),
        helper.make_tensor_value_info("more", onnx.TensorProto.BOOL, []),
        helper.make_tensor_value_info("state", onnx.TensorProto.FLOAT, ["batch", "rows", 16]),
    ]
    body = net.body(lambda: [net.Identity("more"), block(net, "state")], inputs)
    model = checked(net, net.Loop(1, np.True_, x, body=body))
    assert listing(model.graph.node[0].attribute[0].g) == ["Identity", *BLOCK]


def test_value_that_a_subgraph_reads_is_kept():
    net = Net()
    x = net.projection()
    gate = net.Sigmoid(x)
    branches = {name: net.body(lambda: [net.Neg(gate)]) for name in ("then_branch", "else_branch")}
    assert "Sigmoid" in operators(net, net.Mul(x, gate), net.If(net.input(content=np.array(True)), **branches))


@pytest.mark.parametrize("excluded", ["norm", "residual", "k", "Softmax", "Transpose"])
def test_excluded_nodes_stay(excluded):
    net = Net()
    model = checked(net, block(net, net.input("batch", "rows", 16)), exclude=excluded)

    def matching(nodes):
        return [
            (node.name, node.op_type, list(node.attribute)) for node in nodes if excluded in (node.name, node.op_type)
        ]

    assert matching(model.graph.node) == matching(net.nodes) != []


def test_model_without_our_products_is_untouched():
    net = Net()
    x = net.Identity(net.input("batch", 16))
    model = net.model(net.LayerNormalization(net.Mul(x, net.Sigmoid(x)), net.floats(16)))
    assert listing(fused(model).graph) == listing(model.graph)


def test_same_model_gives_the_same_bytes_with_every_new_value_described():
    net = Net()
    model = net.model(block(net, net.input("batch", "rows", 16)))
    result = fused(model)
    assert fused(model).SerializeToString() == result.SerializeToString()
    ranks = {info.name: len(info.type.tensor_type.shape.dim) for info in result.graph.value_info}
    assert [ranks[node.output[0]] for node in result.graph.node[1:-1]] == [3, 3, 3]


@pytest.mark.parametrize("names", [(None, None), ("N", "N"), ("?", "?")])
def test_dimensions_without_names_of_their_own(names):
    net = Net()
    assert operators(net, block(net, net.input(*names, 16, content=net.floats(2, 5, 16)))) == BLOCK


def test_stale_annotations_do_not_fix_a_length():
    net = Net()
    x = net.Abs(net.input("batch", "rows", 16))
    unknown_to_us = net.Compress(x, net.input("rows", content=np.ones(5, bool)), axis=1)
    y = net.projection(16), net.Shape(net.linear(unknown_to_us, 16))
    model = net.model(*y)
    model.graph.value_info.extend(helper.make_tensor_value_info(name, 1, [1, 9, 16]) for name in (x, unknown_to_us))
    result = fused(model)
    del result.graph.value_info[:]
    assert run(result, net.feeds)[1].tolist() == [2, 5, 16]


def test_deep_model():
    net = Net()
    x = net.input("batch", "rows", 16)
    for _ in range(60):
        x = block(net, x)
    assert listing(fused(net.model(x)).graph) == BLOCK * 60


def test_fuse_on_a_dynamically_quantized_file_agrees_with_onnx_runtime(tmp_path):
    def linear(x, n, name):
        codes, scale, zero_point = net.DynamicQuantizeLinear(x, outputs=3)
        weight, weight_scale = net.weight(16, n)
        sums = net.MatMulInteger(codes, weight // 2, zero_point, name=name)  # 7 bits: without VNNI, 8 saturate
        return net.Add(net.Mul(net.Cast(sums, to=1), net.Mul(scale, weight_scale)), net.floats(n))

    net = Net()
    net.linear = linear
    model = net.model(block(net, net.input("batch", "rows", 16)))
    del model.opset_import[1:]
    oea.fuse(model, tmp_path / "fused.onnx")
    result = onnx.load(tmp_path / "fused.onnx")
    assert listing(result.graph) == BLOCK
    expected = ort.InferenceSession(model.SerializeToString()).run(None, net.feeds)
    np.testing.assert_allclose(run(result, net.feeds), expected, rtol=1e-5, atol=1e-5)
