"""Outputs of the operators for which ONNX has no inference, or one that loses the rank."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from .constants import constant_scalar, constant_tensor
from .graphs import (
    MICROSOFT,
    QUARK,
    TENSORRT,
    attribute,
    optional_input,
    rank_of,
    required_input,
    static_dim,
    subgraphs,
)
from .resolver import Dim, Outline, outline_of
from .standard_shapes import LONGEST_SHAPE, small_integers, standard_outputs

_UINT8 = ir.DataType.UINT8
_UNKNOWN = Outline(None, None)


def _shape_elements(value: ir.Value, depth: int = 0) -> list[Dim] | None:
    """The elements of a computed shape, as far as they are known; None if not even their number is."""
    if (content := small_integers(value)) is not None:
        return list(content)
    node = value.producer()
    if node is not None and depth < LONGEST_SHAPE and not node.domain:
        if node.op_type == "Shape" and (dims := outline_of(required_input(node, 0)).dims) is not None:
            return list(dims[attribute(node, "start", 0) : attribute(node, "end")])
        if node.op_type in ("Concat", "Unsqueeze", "Squeeze", "Identity", "Gather"):
            sources = node.inputs if node.op_type == "Concat" else node.inputs[:1]
            parts = [_shape_elements(source, depth + 1) for source in sources if source is not None]
            elements = [element for part in parts for element in part or ()]
            if None not in parts and node.op_type != "Gather":
                return elements
            if None not in parts and (index := constant_scalar(node.inputs[1])) is not None:
                return [elements[int(index)]]
    length = 1 if rank_of(value) == 0 else static_dim(value, 0) if rank_of(value) == 1 else None
    return None if length is None or length > LONGEST_SHAPE else [None] * length


def _reshape(node: ir.Node) -> Sequence[Outline]:
    dtype, source = outline_of(required_input(node, 0))
    target = _shape_elements(required_input(node, 1))
    if target is None:
        return [Outline(dtype, None)]
    if not attribute(node, "allowzero", 0):
        target = [(source[axis] if source else None) if dim == 0 else dim for axis, dim in enumerate(target)]
    return [Outline(dtype, tuple(_remaining_dim(source, target) if dim == -1 else dim for dim in target))]


def _remaining_dim(source: tuple[Dim, ...] | None, target: list[Dim]) -> Dim:
    """What a Reshape's -1 stands for, where the named dimensions cancel."""
    if source is None or None in source or None in target:
        return None
    names = [dim for dim in source if isinstance(dim, str)]
    size = divisor = 1
    for dim in source:
        size *= dim if isinstance(dim, int) else 1
    for dim in target:
        if isinstance(dim, int):
            divisor *= abs(dim)
        elif dim in names:
            names.remove(dim)
        else:
            return None
    if not names:
        return size // divisor if divisor else None
    return names[0] if len(names) == 1 and size == divisor else None


def _constant(node: ir.Node) -> Sequence[Outline]:
    tensor = constant_tensor(node.outputs[0])
    return () if tensor is None else [Outline(ir.DataType(tensor.dtype), tuple(tensor.shape.numpy()))]


def _if(node: ir.Node) -> Sequence[Outline]:
    def common(one: ir.Value, other: ir.Value) -> Outline:
        (dtype, first), (_, second) = outline_of(one), outline_of(other)
        if first is None or second is None or len(first) != len(second):
            return Outline(dtype, None)
        return Outline(dtype, tuple(a if a == b else None for a, b in zip(first, second, strict=True)))

    first, second = subgraphs(node)
    return list(map(common, first.outputs, second.outputs))


def _like_input(node: ir.Node) -> Sequence[Outline]:
    return [outline_of(required_input(node, 0))]


def _with_last_dim(node: ir.Node, last: Dim, dtype: ir.DataType | None = None) -> Sequence[Outline]:
    source, dims = outline_of(required_input(node, 0))
    return [Outline(dtype or source, (*dims[:-1], last) if dims else None)]


def _typed_like(index: int, default: ir.DataType | None = None) -> Callable[[ir.Node], Sequence[Outline]]:
    """The first input's shape, with the type of another input."""

    def rule(node: ir.Node) -> Sequence[Outline]:
        model = optional_input(node, index)
        return [Outline(default if model is None else model.dtype, outline_of(required_input(node, 0)).dims)]

    return rule


def _typed_by_attribute(node: ir.Node) -> Sequence[Outline]:
    return [Outline(ir.DataType(attribute(node, "output_dtype")), outline_of(required_input(node, 0)).dims)]


def _dynamic_quantize(node: ir.Node) -> Sequence[Outline]:
    """ONNX's rule refuses a float16 input, which `quantize_dynamic` writes and DynamicQuantV3 takes."""
    codes = Outline(ir.DataType.UINT8, outline_of(required_input(node, 0)).dims)
    return [codes, Outline(ir.DataType.FLOAT, ()), Outline(ir.DataType.UINT8, ())]


def _skip_normalization(node: ir.Node) -> Sequence[Outline]:
    (like,) = _like_input(node)
    return [like, _UNKNOWN, _UNKNOWN, like]


def _embedding(node: ir.Node) -> Sequence[Outline]:
    table, dims = required_input(node, 2), outline_of(required_input(node, 0)).dims
    return [Outline(table.dtype, None if dims is None else (*dims, static_dim(table, -1)))]


def _multi_head_attention(node: ir.Node) -> Sequence[Outline]:
    return [Outline(required_input(node, 0).dtype, (None, None, None))]


def _float_product(node: ir.Node) -> Sequence[Outline]:
    weight = required_input(node, 1)
    dtype = required_input(node, 2).dtype
    return _with_last_dim(node, static_dim(weight, 1), dtype) if rank_of(weight) == 2 else [Outline(dtype, None)]


def _quantized_broadcast(node: ir.Node) -> Sequence[Outline]:
    operands = [outline_of(required_input(node, index)) for index in (0, 3)]
    floats = tuple((Outline(ir.DataType.FLOAT, dims), None) for _, dims in operands)
    return [Outline(operands[0].dtype, result.dims) for result in standard_outputs("Add", 13, (), floats, 1)]


def _quantized_gemm(node: ir.Node) -> Sequence[Outline]:
    zero_point = optional_input(node, 8)
    n = static_dim(required_input(node, 3), 0 if attribute(node, "transB", 0) else 1)
    return [Outline(ir.DataType.FLOAT if zero_point is None else zero_point.dtype, (None, n))]


def _fused_matmul(node: ir.Node) -> Sequence[Outline]:
    ranks = [rank_of(required_input(node, index)) or 0 for index in (0, 1)]
    return [Outline(required_input(node, 0).dtype, (None,) * max(ranks) if min(ranks) >= 2 else None)]


def _gather_blocks(node: ir.Node) -> Sequence[Outline]:
    table, indices = (outline_of(required_input(node, index)).dims for index in (0, 1))
    dims = None if table is None or indices is None else (None,) * (len(table) + len(indices) - 1)
    return [Outline(required_input(node, 2).dtype, dims)]


_SHAPE_KEEPERS = "Gelu FastGelu BiasGelu QuickGelu RotaryEmbedding QLinearSoftmax QLinearSigmoid QLinearLeakyRelu"
RULES: dict[tuple[str, str], Callable[[ir.Node], Sequence[Outline]]] = {
    ("", "Constant"): _constant,
    ("", "Reshape"): _reshape,
    ("", "If"): _if,
    ("", "Loop"): lambda node: [Outline(outline_of(value).dtype, None) for value in subgraphs(node)[0].outputs[1:]],
    ("", "DynamicQuantizeLinear"): _dynamic_quantize,
    **{(MICROSOFT, op_type): _like_input for op_type in _SHAPE_KEEPERS.split()},
    (MICROSOFT, "SkipLayerNormalization"): _skip_normalization,
    (MICROSOFT, "SkipSimplifiedLayerNormalization"): _skip_normalization,
    (MICROSOFT, "EmbedLayerNormalization"): _embedding,
    (MICROSOFT, "Attention"): lambda node: _with_last_dim(node, None),
    (MICROSOFT, "QAttention"): lambda node: _with_last_dim(node, None, required_input(node, 2).dtype),
    (MICROSOFT, "GroupQueryAttention"): lambda node: _with_last_dim(node, None),
    (MICROSOFT, "MultiHeadAttention"): _multi_head_attention,
    (MICROSOFT, "MatMulNBits"): lambda node: _with_last_dim(node, attribute(node, "N")),
    (MICROSOFT, "MatMulBnb4"): lambda node: _with_last_dim(node, attribute(node, "N")),
    (MICROSOFT, "DynamicQuantizeMatMul"): _float_product,
    (MICROSOFT, "MatMulIntegerToFloat"): _float_product,
    (MICROSOFT, "QuantizeLinear"): _typed_like(2, ir.DataType.UINT8),
    (MICROSOFT, "DequantizeLinear"): _typed_like(1),
    (MICROSOFT, "QGemm"): _quantized_gemm,
    (MICROSOFT, "FusedMatMul"): _fused_matmul,
    (MICROSOFT, "FusedGemm"): _fused_matmul,
    (MICROSOFT, "QLinearAdd"): _quantized_broadcast,
    (MICROSOFT, "QLinearMul"): _quantized_broadcast,
    (MICROSOFT, "GatherBlockQuantized"): _gather_blocks,
    (QUARK, "MXQuantizeDequantize"): _like_input,
    (QUARK, "MXFixNeuron"): _like_input,
    (TENSORRT, "TRT_MXFP8DynamicQuantize"): _typed_by_attribute,
    (TENSORRT, "TRT_MXFP8DequantizeLinear"): _typed_by_attribute,
}
FALLBACKS: dict[str, Callable[[ir.Node], Sequence[Outline]]] = {
    "LayerNormalization": _like_input,
    "SimplifiedLayerNormalization": _like_input,
    "QuantizeLinear": lambda node: _typed_like(2, ir.DataType(attribute(node, "output_dtype") or _UINT8))(node),
    "DequantizeLinear": _typed_like(1),
    "Cast": lambda node: [Outline(ir.DataType(attribute(node, "to")), outline_of(required_input(node, 0)).dims)],
}
