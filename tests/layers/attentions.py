"""The parts of attention, as exporters write them."""

import numpy as np

from tests.layers.nets import SIZES

HEADS, SIZE = 4, 8


def split_heads(net, x):
    return net.Transpose(net.view(x, net.length(x, 0), net.length(x, 1), -1, SIZE), perm=[0, 2, 1, 3])


def join_heads(net, x):
    x = net.Transpose(x, perm=[0, 2, 1, 3])
    return net.view(x, net.length(x, 0), net.length(x, 1), -1)


def projections(net, key_heads=HEADS):
    x = net.input("batch", "rows", 16)
    return [split_heads(net, net.linear(x, heads * SIZE)) for heads in (HEADS, key_heads, key_heads)]


def attend(net, q, k, v, scores=lambda x: x, probabilities=lambda x: x):
    product = net.Div(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2])), SIZE**0.5)
    return net.MatMul(probabilities(net.Softmax(scores(product), axis=3)), v)


def padding(net, keys="rows"):
    """True for the keys to attend to, shaped [batch, 1, 1, keys]."""
    visible = np.ones((SIZES["batch"], 1, 1, SIZES[keys]), bool)
    visible[1, ..., -2:] = False
    return net.input("batch", 1, 1, keys, content=visible)


def repeat_heads(net, x, times):
    batch, heads, keys, size = (net.length(x, axis) for axis in range(4))
    expanded = net.Expand(net.with_axes("Unsqueeze", x, [2]), net.Concat(batch, heads, [times], keys, size, axis=0))
    return net.view(expanded, batch, net.Mul(heads, times), keys, size)


def rotate(net, x, cos, sin):
    first, second = net.Slice(x, [0], [SIZE // 2], [3]), net.Slice(x, [SIZE // 2], [2**63 - 1], [-1])
    return net.Add(net.Mul(x, cos), net.Mul(net.Concat(net.Neg(second), first, axis=-1), sin))
