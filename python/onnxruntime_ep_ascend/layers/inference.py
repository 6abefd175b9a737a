"""What each operator does to types and symbolic shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import onnx_ir as ir

from ..rewrite.graphs import optional_input
from . import contents
from .contents import MOST_ITEMS, Item, Items
from .kinds import DEQUANTIZE, ELEMENTWISE, PRODUCT, QUANTIZE, kind_of
from .sizes import Size, Symbolic, product, quotient, total, unknown

OpenDims = tuple[Size | None, ...]


class Fact(NamedTuple):
    dtype: ir.DataType | None = None
    dims: OpenDims | None = None
    items: Items | None = None  # of a scalar or a short vector
    activation: bool = False  # computed from one of our products, unlike masks and position tables
    scores: bool = False  # from a batched MatMul on an activation, as attention's scores are

    @property
    def integers(self) -> tuple[int, ...] | None:
        known = tuple(item for item in self.items or () if isinstance(item, int))
        return known if self.items is not None and len(known) == len(self.items) else None


class Cut(NamedTuple):
    axis: int
    start: Item
    end: Item
    step: int


UNKNOWN = Fact()
Operands = Sequence[Fact]
Rule = Callable[[ir.Node, Operands], Fact | list[Fact]]
_RULES: dict[str, Rule] = {}
_ON_SCORES = {"Add", "Sub", "Mul", "Div", "Max", "Where", "Reshape", ELEMENTWISE, *QUANTIZE, *DEQUANTIZE}
_TESTS = "Equal Less LessOrEqual Greater GreaterOrEqual IsNaN"


def of_leaf(value: ir.Value) -> Fact:
    return UNKNOWN if value.const_value is None or value.is_graph_input() else _of_tensor(value.const_value)


def of_node(node: ir.Node, operands: Operands) -> list[Fact]:
    """A fact for each of the first outputs. A dimension that cannot be told is None."""
    kind = kind_of(node)
    try:
        found = _RULES[kind](node, operands) if kind in _RULES else UNKNOWN
    except (LookupError, TypeError, ValueError):  # a malformed node is for the runtime to report
        found = UNKNOWN
    results = [found] if isinstance(found, Fact) else found
    activation = kind == PRODUCT or (kind != "Shape" and any(fact.activation for fact in operands))
    if kind in ("MatMul", "ms:FusedMatMul"):
        scores = operands[0].activation and len(operands[-1].dims or ()) > 2
    else:
        scores = kind in _ON_SCORES and any(fact.scores for fact in operands)
    return [fact._replace(activation=True, scores=scores) for fact in results] if activation else results


def axes_of(node: ir.Node, operands: Operands) -> Sequence[int] | None:
    """`axes`, which later opsets give as the second input. Empty when absent, None when unknown."""
    return node.attributes.get_ints("axes", ()) if optional_input(node, 1) is None else operands[1].integers


def cuts_of(node: ir.Node, operands: Operands) -> list[Cut] | None:
    """What a Slice takes along each axis."""
    starts = node.attributes.get_ints("starts") or operands[1].items
    ends = node.attributes.get_ints("ends") or operands[2].items
    if starts is None or ends is None:
        return None
    axes = (
        node.attributes.get_ints("axes", range(len(starts)))
        if optional_input(node, 3) is None
        else operands[3].integers
    )
    steps = [1] * len(starts) if optional_input(node, 4) is None else operands[4].integers
    if axes is None or steps is None:
        return None
    return [Cut(*cut) for cut in zip(axes, starts, ends, steps, strict=True)]


def _rule(kinds: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(kinds.split(), rule))
        return rule

    return register


def _of_tensor(tensor: ir.TensorProtocol) -> Fact:
    dims = tuple(tensor.shape.numpy())
    short = len(dims) <= 1 and tensor.size <= MOST_ITEMS and tensor.dtype != ir.DataType.STRING
    return Fact(tensor.dtype, dims, tuple(tensor.numpy().ravel().tolist()) if short else None)


def _as_size(item: Item) -> Size | None:
    return item if isinstance(item, Symbolic) or (isinstance(item, int) and item >= 0) else None


def _count(dims: OpenDims | None) -> Size | None:
    return None if dims is None or None in dims else product(size for size in dims if size is not None)


def _elements(fact: Fact) -> Items | None:
    """The items of a shape tensor, of which perhaps only the length is known."""
    length = _count(fact.dims)
    return (None,) * length if fact.items is None and isinstance(length, int) and length <= MOST_ITEMS else fact.items


def _with_dims(fact: Fact, dims: OpenDims | None) -> Fact:
    return Fact(fact.dtype, dims, fact.items if dims is not None and len(dims) <= 1 else None)


def _at_most(size: Size | None) -> Size:
    return unknown(f"<{size}")


def _broadcast(*shapes: OpenDims | None, leader: OpenDims = ()) -> OpenDims | None:
    """Where unknowns differ either might be 1, so the result is open unless `leader` settles it."""
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return leader or None
    dims = []
    for axis in range(-max(map(len, known)), 0):
        sizes = {shape[axis] for shape in known if -axis <= len(shape)} - {1}
        fixed: set[Size | None] = {size for size in sizes if isinstance(size, int)}
        if -axis <= len(leader) and leader[axis] is not None and not (leader[axis] == 1 and fixed):
            sizes = {leader[axis]}
        elif len(sizes) > 1:
            sizes = fixed or sizes - {_at_most(size) for size in sizes}
        dims.append(None if len(sizes) > 1 else sizes.pop() if sizes else 1)
    return tuple(dims)


def _leader(operands: Operands) -> OpenDims:
    """Masks and rotary tables are taken to fit the heads they apply to. Attention checks that in each run."""
    for fact in operands:
        if fact.scores and fact.dims:
            return fact.dims
    shapes = [fact.dims or () for fact in operands if fact.activation]
    by_head = len(shapes) == 1 and len(shapes[0]) > 3
    return tuple(None if size == 1 else size for size in shapes[0]) if by_head else ()


@_rule("Constant")
def _constant(node: ir.Node, _: Operands) -> Fact:
    tensor = ir.convenience.get_const_tensor(node.outputs[0])
    return UNKNOWN if tensor is None else _of_tensor(tensor)


@_rule("Identity")
def _identity(_: ir.Node, operands: Operands) -> Fact:
    return operands[0]


@_rule(
    "Abs Clip Cos CumSum Dropout Erf Exp Gelu Log Relu Round ScatterND Sigmoid Sin Softmax Swish Tanh Trilu "
    "LayerNormalization RMSNormalization SimplifiedLayerNormalization "
    "RotaryEmbedding ms:Gelu ms:FastGelu ms:BiasGelu ms:QuickGelu ms:RotaryEmbedding ms:QLinearSoftmax oea:Normalize"
)
def _like_first(_: ir.Node, operands: Operands) -> Fact:
    return Fact(operands[0].dtype, operands[0].dims)


@_rule("ms:SkipLayerNormalization ms:SkipSimplifiedLayerNormalization")
def _skip_norm(_: ir.Node, operands: Operands) -> list[Fact]:
    like = Fact(operands[0].dtype, operands[0].dims)
    return [like, UNKNOWN, UNKNOWN, like]


@_rule("Attention")
def _standard_attention(_: ir.Node, operands: Operands) -> Fact:
    query, key, value = operands[:3]
    same_head_size = key.dims and value.dims and key.dims[-1] == value.dims[-1]
    return Fact(query.dtype, query.dims if same_head_size else None)


@_rule("ms:MatMulNBits")
def _weight_only(node: ir.Node, operands: Operands) -> Fact:
    x = operands[0]
    return Fact(x.dtype, x.dims and (*x.dims[:-1], node.attributes.get_int("N")))


@_rule(f"Add Sub Mul Div Mod Pow Max Min Neg Sqrt Floor Reciprocal And Or Not Where {_TESTS}")
def _elementwise(node: ir.Node, operands: Operands) -> Fact:
    dtype = operands[1 if node.op_type == "Where" else 0].dtype
    if node.op_type in _TESTS.split():
        dtype = ir.DataType.BOOL
    dims = _broadcast(*(fact.dims for fact in operands), leader=_leader(operands))
    return Fact(dtype, dims, contents.elementwise(node.op_type, [fact.items for fact in operands], dtype))


@_rule("Cast CastLike")
def _cast(node: ir.Node, operands: Operands) -> Fact:
    dtype = ir.DataType(node.attributes["to"].as_int()) if node.op_type == "Cast" else operands[1].dtype
    return Fact(dtype, operands[0].dims, contents.elementwise("Cast", [operands[0].items], dtype))


@_rule("QuantizeLinear ms:QuantizeLinear")
def _quantize(node: ir.Node, operands: Operands) -> Fact:
    stated = ir.DataType(node.attributes.get_int("output_dtype") or ir.DataType.UINT8)
    return Fact(stated if optional_input(node, 2) is None else operands[2].dtype, operands[0].dims)


@_rule("DequantizeLinear ms:DequantizeLinear")
def _dequantize(node: ir.Node, operands: Operands) -> Fact:
    stated = node.attributes.get_int("output_dtype")
    return Fact(ir.DataType(stated) if stated else operands[1].dtype, operands[0].dims)


@_rule("Shape")
def _shape(node: ir.Node, operands: Operands) -> Fact:
    if operands[0].dims is None:
        return Fact(ir.DataType.INT64, (None,))
    items = operands[0].dims[node.attributes.get_int("start") : node.attributes.get_int("end")]
    return Fact(ir.DataType.INT64, (len(items),), items)


@_rule("ConstantOfShape")
def _filled(node: ir.Node, operands: Operands) -> Fact:
    tensor, shape = node.attributes.get_tensor("value"), _elements(operands[0])
    fill = Fact(ir.DataType.FLOAT, items=(0.0,)) if tensor is None else _of_tensor(tensor)
    dims = None if shape is None else tuple(map(_as_size, shape))
    count = _count(dims)
    items = fill.items * count if fill.items and isinstance(count, int) and count <= MOST_ITEMS else None
    return _with_dims(fill._replace(items=items), dims)


@_rule("Range")
def _range(_: ir.Node, operands: Operands) -> Fact:
    start, limit, step = operands
    counts_from_zero = start.items == (0,) and step.items == (1,)
    return Fact(start.dtype, (_as_size(limit.items[0]) if counts_from_zero and limit.items else None,))


@_rule("Gather")
def _gather(node: ir.Node, operands: Operands) -> Fact:
    data, indices = operands
    if data.dims is None or indices.dims is None:
        return Fact(data.dtype)
    axis = range(len(data.dims))[node.attributes.get_int("axis", 0)]
    picked = indices.integers
    items = tuple(data.items[index] for index in picked) if data.items and picked is not None else None
    return Fact(data.dtype, (*data.dims[:axis], *indices.dims, *data.dims[axis + 1 :]), items)


@_rule("GatherElements")
def _gather_elements(_: ir.Node, operands: Operands) -> Fact:
    return Fact(operands[0].dtype, operands[1].dims)


@_rule("GatherND")
def _gather_nd(node: ir.Node, operands: Operands) -> Fact:
    data, indices = operands
    if data.dims is None or not indices.dims or not isinstance(depth := indices.dims[-1], int):
        return Fact(data.dtype)
    return Fact(data.dtype, (*indices.dims[:-1], *data.dims[node.attributes.get_int("batch_dims", 0) + depth :]))


@_rule("Slice")
def _slice(node: ir.Node, operands: Operands) -> Fact:
    data, cuts = operands[0], cuts_of(node, operands)
    if data.dims is None or cuts is None:
        return Fact(data.dtype, data.dims and (None,) * len(data.dims))
    dims, items = list(data.dims), data.items
    for axis, start, end, step in cuts:
        size = dims[axis]
        if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
            dims[axis], items = len(range(size)[start:end:step]), items and items[start:end:step]
        elif start == 0 and step == 1 and (end == size or (isinstance(end, int) and end >= 2**31 - 1)):
            continue
        else:
            dims[axis], items = _at_most(end) if start == 0 and step == 1 and isinstance(end, Symbolic) else None, None
    return Fact(data.dtype, tuple(dims), items)


@_rule("Split")
def _split(node: ir.Node, operands: Operands) -> list[Fact]:
    data, count = operands[0], len(node.outputs)
    if data.dims is None:
        return [Fact(data.dtype)] * count
    axis = range(len(data.dims))[node.attributes.get_int("axis", 0)]
    given = node.attributes.get_ints("split") if optional_input(node, 1) is None else _elements(operands[1])
    lengths: Sequence[Item] = given or [None] * count
    if given is None and optional_input(node, 1) is None and isinstance(whole := data.dims[axis], int):
        each = -(-whole // count)
        lengths = [min(each, whole - index * each) for index in range(count)]
    return [Fact(data.dtype, (*data.dims[:axis], _as_size(length), *data.dims[axis + 1 :])) for length in lengths]


@_rule("Concat")
def _concat(node: ir.Node, operands: Operands) -> Fact:
    shapes = [fact.dims for fact in operands if fact.dims is not None]
    if len(shapes) < len(operands):
        return Fact(operands[0].dtype)
    columns = [[size for size in sizes if size is not None] for sizes in zip(*shapes, strict=True)]
    dims = [next((size for size in sizes if isinstance(size, int)), sizes[-1]) for sizes in columns]
    axis = node.attributes["axis"].as_int()
    length = dims[axis] = total(columns[axis])
    short = len(dims) == 1 and isinstance(length, int) and length <= MOST_ITEMS
    items = tuple(item for fact in operands for item in _elements(fact) or ()) if short else None
    return Fact(operands[0].dtype, tuple(dims), items)


@_rule("Unsqueeze")
def _unsqueeze(node: ir.Node, operands: Operands) -> Fact:
    data, axes = operands[0], axes_of(node, operands)
    if data.dims is None or axes is None:
        return Fact(data.dtype)
    dims = list(data.dims)
    for axis in sorted(range(len(dims) + len(axes))[axis] for axis in axes):
        dims.insert(axis, 1)
    return _with_dims(data, tuple(dims))


@_rule("Squeeze")
def _squeeze(node: ir.Node, operands: Operands) -> Fact:
    data, axes = operands[0], axes_of(node, operands)
    if data.dims is None or axes is None or not (axes or isinstance(_count(data.dims), int)):
        return Fact(data.dtype)
    dropped = {range(len(data.dims))[axis] for axis in axes}
    kept = (size for axis, size in enumerate(data.dims) if (axis not in dropped if axes else size != 1))
    return _with_dims(data, tuple(kept))


@_rule("Flatten")
def _flatten(node: ir.Node, operands: Operands) -> Fact:
    data, axis = operands[0], node.attributes.get_int("axis", 1)
    return Fact(data.dtype, (None, None) if data.dims is None else (_count(data.dims[:axis]), _count(data.dims[axis:])))


@_rule("Reshape")
def _reshape(node: ir.Node, operands: Operands) -> Fact:
    data, target = operands[0], _elements(operands[1])
    if target is None:
        return Fact(data.dtype)
    dims = list(map(_as_size, target))
    if not node.attributes.get_int("allowzero"):
        dims = [(data.dims[axis] if data.dims else None) if size == 0 else size for axis, size in enumerate(dims)]
    if -1 in target:
        free = target.index(-1)
        whole, others = _count(data.dims), _count((*dims[:free], *dims[free + 1 :]))
        dims[free] = None if whole is None or others is None else quotient(whole, others)
    return _with_dims(data, tuple(dims))


@_rule("Expand")
def _expand(_: ir.Node, operands: Operands) -> Fact:
    data, target = operands[0], _elements(operands[1])
    dims = None if target is None else tuple(map(_as_size, target))
    return Fact(data.dtype, _broadcast(data.dims, dims, leader=_leader(operands)))


@_rule("Tile")
def _tile(_: ir.Node, operands: Operands) -> Fact:
    data = operands[0]
    pairs = zip(data.dims or (), _elements(operands[1]) or (), strict=True)
    return Fact(data.dtype, data.dims and tuple(_count((size, _as_size(times))) for size, times in pairs))


@_rule("Transpose")
def _transpose(node: ir.Node, operands: Operands) -> Fact:
    data = operands[0]
    order = node.attributes.get_ints("perm", range(len(data.dims or ()))[::-1])
    return Fact(data.dtype, data.dims and tuple(data.dims[axis] for axis in order))


@_rule("ReduceMean")
def _reduce(node: ir.Node, operands: Operands) -> Fact:
    data, axes = operands[0], axes_of(node, operands)
    if data.dims is None or not axes:
        return Fact(data.dtype)
    reduced, keep = {range(len(data.dims))[axis] for axis in axes}, node.attributes.get_int("keepdims", 1)
    dims = (1 if axis in reduced else size for axis, size in enumerate(data.dims) if keep or axis not in reduced)
    return Fact(data.dtype, tuple(dims))


def _product_dims(left: OpenDims | None, right: OpenDims | None) -> OpenDims | None:
    if left is None or right is None or len(left) < 2 or len(right) < 2:
        return None
    return (*(_broadcast(left[:-2], right[:-2]) or ()), left[-2], right[-1])


def _swapped(dims: OpenDims | None, node: ir.Node, attribute: str) -> OpenDims | None:
    return (*dims[:-2], dims[-1], dims[-2]) if dims and node.attributes.get_int(attribute) else dims


@_rule("MatMul Gemm ms:FusedMatMul")
def _matmul(node: ir.Node, operands: Operands) -> Fact:
    left, right = (_swapped(fact.dims, node, f"trans{side}") for fact, side in zip(operands, "AB", strict=False))
    batches_move = node.attributes.get_int("transBatchA") or node.attributes.get_int("transBatchB")
    return Fact(operands[0].dtype, None if batches_move else _product_dims(left, right))


def _named_type(node: ir.Node, attribute: str, default: str) -> ir.DataType | None:
    name = node.attributes.get_string(attribute, default)
    return ir.DataType.FLOAT if name == "float32" else ir.DataType.__members__.get(name.upper())


@_rule(PRODUCT)
def _quant_matmul(node: ir.Node, operands: Operands) -> Fact:
    sides = []
    for fact, name in zip(operands, ("transpose_x1", "transpose_x2"), strict=False):
        dims = fact.dims
        if dims and fact.dtype == ir.DataType.INT32:
            dims = (*dims[:-1], _count((dims[-1], 8)))
        sides.append(_swapped(dims, node, name))
    blocked = node.attributes.get_string("x2_format") == "nz"
    return Fact(_named_type(node, "out_type", "float32"), None if blocked else _product_dims(*sides))


@_rule("oea:DynamicQuantV3")
def _dynamic_quant(node: ir.Node, operands: Operands) -> Fact:
    dtype, dims = _named_type(node, "dst_type", "int8"), operands[0].dims
    return Fact(dtype, (*dims[:-1], None) if dims and dtype == ir.DataType.INT32 else dims)


@_rule("oea:Elementwise")
def _steps(node: ir.Node, operands: Operands) -> Fact:
    steps = node.attributes["steps"].as_string().split(",")
    dims = operands[0].dims
    if dims and (width := dims[-1]) is not None:
        dims = (*dims[:-1], quotient(width, 2 ** steps.count("swiglu")))
    tensors = [fact.dims for fact in operands[1:] if fact.dims is None or len(fact.dims) > 1]
    return Fact(_named_type(node, "out_type", "float32"), _broadcast(dims, *tensors))


@_rule("oea:Attention")
def _attention(node: ir.Node, operands: Operands) -> list[Fact]:
    batch, rows, width = operands[0].dims or (None,) * 3
    heads = node.attributes["num_heads"].as_int()
    key_heads = node.attributes.get_int("kv_num_heads", heads)
    size = width and quotient(width, heads + 2 * key_heads if optional_input(node, 1) is None else heads)
    present = Fact(ir.DataType.FLOAT, (batch, key_heads, None, size))
    return [Fact(ir.DataType.FLOAT, (batch, rows, _count((heads, size)))), present, present]
