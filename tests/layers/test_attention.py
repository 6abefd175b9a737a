import math

import numpy as np
import pytest

from tests.graphs import MICROSOFT
from tests.layers.attentions import (
    HEADS,
    SIZE,
    attend,
    join_heads,
    padding,
    projections,
    repeat_heads,
    rotate,
    split_heads,
)
from tests.layers.nets import LOWEST, PRODUCT, Net, attributes_of, checked, listing, operators

PACKED = [*PRODUCT, "Attention"]


@pytest.mark.parametrize("opset", [11, 14, 21])
def test_eager_attention_reads_one_packed_product(opset):
    net = Net(opset)
    bias = net.input("batch", 1, "rows", "rows")
    model = checked(net, join_heads(net, attend(net, *projections(net), lambda x: net.Add(bias, x))))
    assert listing(model.graph) == PACKED
    attributes = attributes_of(model, "Attention")
    assert (attributes["num_heads"], attributes["scale"]) == (HEADS, pytest.approx(SIZE**-0.5))


def test_sdpa_with_its_computed_scale_and_guard():
    net = Net()
    q, k, v = projections(net)
    visible = padding(net)
    net.feeds[visible][0] = False
    root = net.Sqrt(net.Div(1.0, net.Sqrt(net.Cast(net.Slice(net.Shape(q), [-1], [2**63 - 1]), to=1))))
    merged = net.Transpose(net.view(k, -1, net.length(k, 2), SIZE), perm=[0, 2, 1])
    keys = net.view(merged, net.length(k, 0), HEADS, SIZE, net.length(k, 2))
    scores = net.Add(net.MatMul(net.Mul(q, root), net.Mul(keys, root)), net.Where(visible, 0.0, -math.inf))
    probabilities = net.Softmax(scores)
    guarded = net.Where(net.IsNaN(probabilities), 0.0, probabilities)
    assert operators(net, join_heads(net, net.MatMul(guarded, v))) == PACKED


def test_fused_matmul_of_an_optimized_file():
    net = Net()
    q, k, v = projections(net)
    scores = net.FusedMatMul(q, k, transB=1, alpha=0.3, domain=MICROSOFT)
    assert operators(net, join_heads(net, net.MatMul(net.Softmax(scores), v))) == PACKED


@pytest.mark.parametrize("fill", [-math.inf, LOWEST, -1e9, -1e4])
@pytest.mark.parametrize("keeps", [True, False])
def test_mask_that_fills(fill, keeps):
    net = Net()
    visible = padding(net)
    net.feeds[visible][0] = fill == -math.inf  # with a finite fill, a row without any key attends to all alike
    hidden = net.Not(visible)

    def mask(x):
        return net.Where(visible, x, fill) if keeps else net.Where(net.Expand(hidden, net.Shape(x)), fill, x)

    found = operators(net, join_heads(net, attend(net, *projections(net), mask)))
    assert [name for name in found if name not in ("Not", "Where")] == PACKED


def test_several_masks_become_one():
    net = Net()
    bias, visible = net.input(1, HEADS, "rows", "rows"), padding(net)

    def mask(x):
        return net.Max(net.Add(net.Where(np.tri(5, dtype=bool), x, LOWEST), extra), LOWEST)

    extra = net.Add(bias, net.Where(visible, 0.0, LOWEST))
    found = operators(net, join_heads(net, attend(net, *projections(net), mask)))
    assert "Attention" in found and "Softmax" not in found


def test_quantized_mask_is_not_expanded():
    net = Net()
    q, k, v = projections(net)
    square = net.Expand(padding(net), net.Concat([1, 1], net.length(q, 2), net.length(k, 2), axis=0))
    mask = net.rounded(net.Where(square, 0.0, LOWEST), 0.01, np.int8(0))
    found = operators(net, join_heads(net, attend(net, q, k, v, lambda x: net.Add(x, mask))))
    assert sorted(found) == sorted([*PACKED, "Where", "quantize,dequantize"])


def test_batch_of_one_with_a_mask_of_unknown_shape():
    net = Net()
    x = net.input(1, 5, 16)
    q, k, v = (split_heads(net, net.linear(x, 32)) for _ in range(3))
    mask = net.input(None, None, None, None, content=net.floats(1, 1, 5, 5))
    assert operators(net, join_heads(net, attend(net, q, k, v, lambda x: net.Add(x, mask)))) == PACKED


@pytest.mark.parametrize("spelling", ["flat", "coordinates", "first row"])
def test_mask_picked_by_computed_indices(spelling):
    net = Net()
    q, k, v = projections(net)
    visible = net.input("batch", "rows", content=np.tri(2, 5, 2, dtype=bool))
    batch, keys = (net.Gather(net.Shape(k), axis) for axis in (0, 2))
    rows, columns = net.Unsqueeze(net.Range(0, batch, 1), [1, 2, 3]), net.Unsqueeze(net.Range(0, keys, 1), [0, 1, 2])
    if spelling == "coordinates":
        shape = net.Shape(net.Max(rows, columns))
        mask = net.GatherND(
            visible, net.Concat(*(net.Unsqueeze(net.Expand(x, shape), [-1]) for x in (rows, columns)), axis=-1)
        )
    else:
        indices = net.Add(columns, net.Mul(rows, keys if spelling == "flat" else 0))
        mask = net.Reshape(net.Gather(net.Flatten(visible, axis=2), indices), net.Shape(indices))
    found = operators(net, join_heads(net, attend(net, q, k, v, lambda x: net.Where(mask, x, -math.inf))))
    assert "Attention" in found and ("Range" in found) == (spelling == "first row")


def test_scale_between_two_masks():
    net = Net()
    bias = net.input("batch", 1, 1, "rows")

    def mask(x):
        return net.Add(net.Div(net.Where(np.tri(5, dtype=bool), net.Add(x, bias), LOWEST), 3.0), bias)

    assert "Softmax" not in operators(net, join_heads(net, attend(net, *projections(net), mask)))


@pytest.mark.parametrize("same", [True, False])
def test_mask_that_is_applied_again_to_the_probabilities(same):
    net = Net()
    first = padding(net)
    second = first if same else padding(net)
    net.feeds[first][0] = False
    y = attend(net, *projections(net), lambda x: net.Where(first, x, LOWEST), lambda x: net.Where(second, x, 0.0))
    assert ("Attention" in operators(net, join_heads(net, y))) == same


def test_padding_mask_is_not_expanded_over_the_queries():
    net = Net()
    q, k, v = projections(net)
    positions = net.Unsqueeze(net.Range(0, net.Gather(net.Shape(q), 2), 1), [0, 1, 3])
    visible = net.And(net.And(np.True_, net.GreaterOrEqual(positions, 0)), padding(net))
    square = net.Expand(visible, net.Concat([1, 1], net.length(q, 2), net.length(k, 2), axis=0))
    y = attend(net, q, k, v, lambda x: net.Add(x, net.Where(square, 0.0, -math.inf)))
    assert operators(net, join_heads(net, y)) == PACKED


@pytest.mark.parametrize("masked_by_head", [True, False])
def test_heads_merged_with_the_batch(masked_by_head):
    net = Net()
    x = net.input("batch", "rows", 16)
    batch, rows = net.length(x, 0), net.length(x, 1)
    merged = net.Mul(batch, HEADS)
    q, k, v = (net.Mul(net.linear(x, 32), factor) for factor in (0.3, 1.0, 2.0))
    q, k, v = (net.view(split_heads(net, part), merged, -1, SIZE) for part in (q, k, v))
    scores = net.MatMul(q, net.Transpose(k, perm=[0, 2, 1]))
    if masked_by_head:
        masked = net.Add(net.view(scores, batch, HEADS, rows, rows), net.input("batch", 1, "rows", "rows"))
        scores = net.view(masked, merged, rows, rows)
    else:
        scores = net.Add(scores, net.view(net.input("batch", HEADS, "rows", "rows"), merged, rows, rows))
    y = net.view(net.MatMul(net.Softmax(scores), v), batch, HEADS, rows, SIZE)
    found = operators(net, join_heads(net, y))
    assert found.count("QuantMatmulV5") == 1 and found[-1] == "Attention"


def test_single_head_without_reshapes():
    net = Net()
    x = net.input("batch", "rows", 16)
    q, k, v = (net.linear(x, 16) for _ in range(3))
    scores = net.Add(net.MatMul(q, net.Transpose(k, perm=[0, 2, 1])), net.input("batch", 1, "rows"))
    assert sorted(operators(net, net.MatMul(net.Softmax(scores), v))) == sorted([*PACKED, "Unsqueeze"])


def test_sequence_first_layout():
    net = Net()
    x = net.input("rows", "batch", 16)
    rows, batch = net.length(x, 0), net.length(x, 1)
    parts = net.Split(net.linear(x, 96), axis=2, outputs=3)
    q, k, v = (net.Transpose(net.view(part, rows, -1, SIZE), perm=[1, 0, 2]) for part in parts)
    y = net.MatMul(net.Softmax(net.MatMul(q, net.Transpose(k, perm=[0, 2, 1]))), v)
    y = net.view(net.Transpose(y, perm=[1, 0, 2]), rows, batch, 32)
    assert operators(net, y) == [*PRODUCT, "Transpose", "Attention", "Transpose"]


@pytest.mark.parametrize("by_head", [False, True])
def test_projection_that_is_packed_already(by_head):
    net = Net()
    packed = net.projection(96)
    if by_head:  # each head's q, k and v lie together, so the weight's columns have to move
        parts = net.Split(net.Transpose(net.Reshape(packed, [0, 0, HEADS, -1]), perm=[0, 2, 1, 3]), axis=3, outputs=3)
    else:
        stacked = net.Transpose(net.Reshape(packed, [0, 0, 3, HEADS, SIZE]), perm=[2, 0, 3, 1, 4])
        parts = [net.Gather(stacked, index) for index in range(3)]
    assert operators(net, join_heads(net, attend(net, *parts))) == PACKED


@pytest.mark.parametrize("rows", ["rows", 1])
@pytest.mark.parametrize("key_heads", [1, 2, 4])
def test_decoder_with_rotation_cache_and_grouped_heads(key_heads, rows):
    net = Net()
    x = net.input("batch", rows, 16)
    q, k, v = (split_heads(net, net.linear(x, heads * SIZE)) for heads in (HEADS, key_heads, key_heads))
    cos, sin = (net.Unsqueeze(net.input("batch", rows, SIZE), [1]) for _ in range(2))
    q, k = rotate(net, q, cos, sin), rotate(net, k, cos, sin)
    presents = [net.Concat(net.input("batch", key_heads, "past", SIZE), new, axis=-2) for new in (k, v)]
    k, v = (repeat_heads(net, present, HEADS // key_heads) for present in presents)
    model = checked(net, join_heads(net, attend(net, q, k, v)), *presents)
    assert listing(model.graph) == PACKED
    assert attributes_of(model, "Attention")["kv_num_heads"] == key_heads


def test_cache_that_enters_and_leaves_in_float16():
    net = Net()
    q, *new = projections(net, key_heads=2)
    pasts = [net.input("batch", 2, "past", SIZE, content=np.float16(net.floats(2, 2, 3, SIZE))) for _ in new]
    presents = [net.Concat(net.Cast(past, to=1), part, axis=2) for past, part in zip(pasts, new, strict=True)]
    outputs = [net.Cast(present, to=10) for present in presents]
    k, v = (repeat_heads(net, present, 2) for present in presents)
    found = operators(net, join_heads(net, attend(net, q, k, v)), *outputs)
    assert sorted(found) == sorted([*PACKED, *["Cast"] * 4])


def test_mask_cut_to_the_length_of_the_cache():
    net = Net()
    q, *new = projections(net, key_heads=2)
    presents = [net.Concat(net.input("batch", 2, "past", SIZE), part, axis=2) for part in new]
    k, v = (repeat_heads(net, present, 2) for present in presents)
    mask = net.Slice(net.input("batch", 1, "rows", 20), [0], net.length(k, 2), [3])
    found = operators(net, join_heads(net, attend(net, q, k, v, lambda x: net.Add(x, mask))), *presents)
    assert found.count("QuantMatmulV5") == 1 and "Attention" in found and "Transpose" not in found


def test_first_step_of_a_decoder_gives_its_cache():
    net = Net()
    q, k, v = projections(net)
    assert operators(net, join_heads(net, attend(net, q, k, v)), k, net.Identity(v)) == PACKED


def test_key_rotated_before_its_transpose():
    net = Net()
    q, k, v = projections(net)
    tables, swap = [net.input("batch", 1, "rows", SIZE) for _ in range(2)], [0, 2, 1, 3]
    k = net.Transpose(rotate(net, *(net.Transpose(part, perm=swap) for part in (k, *tables))), perm=swap)
    found = operators(net, join_heads(net, attend(net, rotate(net, q, *tables), k, v)))
    assert sorted(found) == sorted([*PACKED, "Squeeze", "Squeeze"])


def test_rotation_of_the_query_alone_stays_outside():
    net = Net()
    q, k, v = projections(net)
    q = rotate(net, q, net.input("rows", SIZE), net.input("rows", SIZE))
    found = operators(net, join_heads(net, attend(net, q, k, v)))
    assert "Neg" in found and "Attention" in found


def test_cross_attention():
    net = Net()
    memory = net.input("batch", "keys", 16)
    q, k, v = (split_heads(net, part) for part in (net.projection(32), net.linear(memory, 32), net.linear(memory, 32)))
    mask = net.input("batch", 1, 1, "keys")
    found = operators(net, join_heads(net, attend(net, q, k, v, lambda x: net.Add(x, mask))))
    assert found == [*PRODUCT, *PRODUCT, "QuantMatmulV5", "Attention"]


def test_heads_repeated_in_the_other_order_are_not_grouped():
    net = Net()
    q, k, v = projections(net, key_heads=2)
    model = checked(net, join_heads(net, attend(net, q, *(net.Tile(part, [1, 2, 1, 1]) for part in (k, v)))))
    assert attributes_of(model, "Attention")["kv_num_heads"] == HEADS


def test_result_that_is_read_by_head():
    net = Net()
    assert operators(net, attend(net, *projections(net))) == [*PACKED, "Reshape", "Transpose"]


def test_reshape_that_mixes_rows_and_heads_is_not_taken_for_a_split():
    net = Net()
    x = net.input("batch", 4, 16)
    q, k, v = (net.Reshape(net.linear(x, 32), [0, HEADS, 4, SIZE]) for _ in range(3))
    assert operators(net, net.Reshape(attend(net, q, k, v), [0, 4, 32])).count("QuantMatmulV5") == 3


@pytest.mark.parametrize("causal", [0, 1])
def test_standard_operators_by_head(causal):
    net = Net(23)
    q, k, v = projections(net, key_heads=2)
    tables = [net.input("batch", "rows", SIZE // 2) for _ in range(2)]
    q, k = (net.RotaryEmbedding(part, *tables) for part in (q, k))
    pasts = [net.input("batch", 2, "past", SIZE) for _ in range(2)]
    mask = net.input("batch", 1, "rows", "total")
    y, *presents = net.Attention(q, k, v, mask, *pasts, is_causal=causal, outputs=3)
    assert sorted(operators(net, join_heads(net, y), *presents)) == sorted([*PACKED, "Concat", "Concat"])


def test_standard_operator_on_projections():
    net = Net(23)
    x = net.input("batch", "rows", 16)
    parts = [net.linear(x, n) for n in (32, 16, 16)]
    mask = net.input("rows", "rows", content=np.tri(5, dtype=bool).T)
    model = checked(net, net.Attention(*parts, mask, q_num_heads=4, kv_num_heads=2, scale=0.2))
    assert listing(model.graph) == PACKED and model.graph.node[-1].domain == "ascend.quant"


def test_standard_operator_with_a_soft_cap_stays():
    net = Net(23)
    model = checked(net, net.Attention(*projections(net), softcap=2.0))
    assert model.graph.node[-1].domain == ""


@pytest.mark.parametrize(
    "scores",
    [
        lambda net, x: net.Tanh(x),
        lambda net, x: net.Where(padding(net), x, -5.0),
        lambda net, x: net.Add(net.Where(padding(net), x, -1e4), net.input("batch", 1, 1, "rows")),
        lambda net, x: net.Mul(x, net.input("batch", 1, 1, "rows")),
        lambda net, x: net.Transpose(x, perm=[0, 1, 3, 2]),
    ],
)
def test_other_work_on_the_scores_stays(scores):
    net = Net()
    assert "Softmax" in operators(net, join_heads(net, attend(net, *projections(net), lambda x: scores(net, x))))


def test_probabilities_that_are_an_output_stay():
    net = Net()
    seen = []
    y = attend(net, *projections(net), probabilities=lambda x: seen.append(x) or x)
    assert "Softmax" in operators(net, join_heads(net, y), *seen)


@pytest.mark.parametrize(("opset", "axis"), [(17, {"axis": 2}), (11, {})])
def test_softmax_over_other_axes_stays(opset, axis):
    net = Net(opset)
    q, k, v = projections(net)
    y = net.MatMul(net.Softmax(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2])), **axis), v)
    assert "Softmax" in operators(net, join_heads(net, y))


def test_attention_in_float16_stays():
    net = Net()
    q, k, v = (net.Cast(part, to=10) for part in projections(net))
    y = net.MatMul(net.Softmax(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2]))), v)
    assert "Softmax" in operators(net, y)
