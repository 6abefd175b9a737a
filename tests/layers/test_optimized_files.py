"""Files from ONNX Runtime's transformer optimizer: its own operators stay, and the layers between them are fused."""

import numpy as np
import pytest

from onnxruntime_ep_ascend.layers.facts import Facts
from onnxruntime_ep_ascend.rewrite.files import load_model
from tests.layers.nets import MICROSOFT, PRODUCT, Net, operators


def embedding(net):
    tokens = net.input("batch", "rows", content=net.random.integers(0, 9, (2, 5), np.int32))
    words, positions, gamma, beta = (
        net.random.integers(0, 256, shape, np.uint8) for shape in [(9, 16), (9, 16), 16, 16]
    )
    tables = words, positions, None, gamma, beta, None
    scales, zero_points = ([number, number, None, number, number] for number in (0.01, np.uint8(128)))
    return net.QEmbedLayerNormalization(tokens, None, *tables, *scales, *zero_points, domain=MICROSOFT, outputs=2)[0]


def packed_embedding(net):
    tokens = net.input("batch", "rows", content=net.random.integers(0, 9, (2, 5)))
    table = net.random.integers(0, 256, (9, 8), np.uint8)
    return net.GatherBlockQuantized(table, tokens, net.floats(9, 1), block_size=16, domain=MICROSOFT)


def attention(net):
    return net.Attention(
        net.input("batch", "rows", 24), net.floats(24, 48), net.floats(48), num_heads=2, domain=MICROSOFT
    )


def attention_with_narrow_values(net):
    x, weight, bias = net.input("batch", "rows", 24), net.floats(24, 80), net.floats(80)
    return net.Attention(x, weight, bias, num_heads=2, qkv_hidden_sizes=[32, 32, 16], domain=MICROSOFT)


def quantized_attention(net):
    codes, scale, zero_point = net.DynamicQuantizeLinear(net.input("batch", "rows", 24), outputs=3)
    operands = codes, net.weight(24, 48)[0], net.floats(48), scale, 0.003, None, zero_point
    return net.QAttention(*operands, num_heads=2, domain=MICROSOFT)


def multi_head_attention(net):
    operands = net.input("batch", "rows", 32), net.input("batch", "keys", 32), net.input("batch", "keys", 16)
    return net.MultiHeadAttention(*operands, num_heads=2, domain=MICROSOFT)


def packed_group_query_attention(net):
    operands = net.input("batch", "rows", 32), *[None] * 4, np.int32([4, 4]), np.int32(5)
    return net.GroupQueryAttention(*operands, num_heads=2, kv_num_heads=1, domain=MICROSOFT, outputs=3)[0]


@pytest.mark.parametrize(
    "source",
    [
        embedding,
        packed_embedding,
        attention,
        attention_with_narrow_values,
        quantized_attention,
        multi_head_attention,
        packed_group_query_attention,
    ],
)
def test_shapes_carry_on_through(source):
    net = Net()
    x = source(net)
    norm = net.SkipLayerNormalization(x, net.linear(x, 16), net.floats(16), net.floats(16), domain=MICROSOFT)
    assert operators(net, norm)[-4:] == [*PRODUCT, "add", "Normalize"]


@pytest.mark.parametrize("op_type", ["MatMulInteger", "QLinearMatMul"])
def test_an_integer_product_that_stays_keeps_the_sizes_of_its_operands(op_type):
    """Else only a second `fuse`, which reads simpler shapes, would learn them, and would change the file."""
    net = Net()
    left, right = (net.input("batch", *dims, content=np.zeros((2, *dims), np.uint8)) for dims in [(3, 4), (4, 5)])
    grid = (0.1, np.uint8(0)) if op_type == "QLinearMatMul" else ()
    model = load_model(net.model(getattr(net, op_type)(left, *grid, right, *grid, *grid)))
    facts = Facts(model)
    assert facts.dims(model.graph.outputs[0]) == (facts.dims(model.graph.inputs[0])[0], 3, 5)
