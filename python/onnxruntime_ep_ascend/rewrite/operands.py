"""Brings each producer's spelling of a quantized operand to the one description that emission takes."""

from dataclasses import dataclass, replace

import onnx_ir as ir

from .builder import Builder
from .constants import constant_array, constant_tensor
from .emission import Dynamic, Quantized
from .graphs import (
    BYTE_TYPES,
    DOMAIN,
    FLOAT_TYPES,
    Unfusable,
    attribute,
    has_one_element,
    is_op,
    last_axes_swapped,
    optional_input,
    produced_by,
    rank_of,
    required_input,
    static_dim,
    type_name,
    varies_only_along,
    without_copies,
)
from .kinds import is_dequantize
from .selection import check_allowed, is_excluded

INTEGER_CODES = *BYTE_TYPES, ir.DataType.INT4, ir.DataType.UINT4
FLOAT_CODES = ir.DataType.FLOAT8E4M3FN, ir.DataType.FLOAT8E5M2, ir.DataType.FLOAT4E2M1

Operand = Quantized | Dynamic


@dataclass(frozen=True)
class Side:
    """The part that a value plays in a product."""

    is_weight: bool
    transposed: bool = False
    rearranged: bool = False  # on its way to the product, so that its own axes are not the product's

    @property
    def name(self) -> str:
        return "weight" if self.is_weight else "activation"

    @property
    def k_axis(self) -> int:
        return -2 if self.is_weight != self.transposed else -1

    @property
    def line_axis(self) -> int:
        """The axis of an activation's tokens or of a weight's channels."""
        return -3 - self.k_axis

    def flipped(self) -> "Side":
        return replace(self, transposed=not self.transposed)


def sides_of(product: ir.Node) -> tuple[Side, Side]:
    """Of the activation and the weight of a MatMul, Gemm or QGemm."""
    return Side(False, bool(attribute(product, "transA"))), Side(True, bool(attribute(product, "transB")))


def swaps_last_axes(node: ir.Node) -> bool:
    if not is_op(node, "Transpose"):
        return False
    order = attribute(node, "perm")
    if order is None:
        return rank_of(required_input(node, 0)) == 2
    return list(order) == last_axes_swapped(len(order))


def axis_from_end(axis: int, value: ir.Value, side: Side) -> int:
    rank = rank_of(value)
    if axis >= 0 and rank is None:
        raise Unfusable(f"the rank of its {side.name} is not known, so its scales' axis cannot be placed")
    return axis if rank is None or axis < 0 else axis - rank


def read_dequantize(builder: Builder, node: ir.Node, side: Side) -> Quantized:
    codes, scale, zero_point = required_input(node, 0), required_input(node, 1), optional_input(node, 2)
    if scale.dtype not in FLOAT_TYPES:
        raise Unfusable(f"its {side.name}'s scale is {type_name(scale)}")
    if has_one_element(scale):
        return make_quantized(builder, side, codes, scale, zero_point)
    if side.rearranged:
        raise Unfusable(f"its {side.name} has several scales, and is rearranged before the product")
    if scale.shape is None:
        raise Unfusable(f"the shape of its {side.name}'s scale is not known")

    axis, block = axis_from_end(attribute(node, "axis", 1), codes, side), attribute(node, "block_size", 0)
    if block and axis == side.k_axis:
        if is_dequantize(scale.producer()):
            raise Unfusable("its block scales are themselves quantized (NVFP4)")
        return make_quantized(builder, side, codes, scale, zero_point, block)
    if axis == side.k_axis:
        raise Unfusable(f"its {side.name}'s scale varies along k, so it cannot be applied after the sum")
    if block or axis != side.line_axis:
        raise Unfusable(f"its {side.name}'s scale varies along an axis that no mode has")
    return make_quantized(builder, side, codes, scale, zero_point)


def make_quantized(
    builder: Builder,
    side: Side,
    codes: ir.Value,
    scale: ir.Value | None = None,
    zero_point: ir.Value | None = None,
    group: int = 0,
) -> Quantized:
    """Checks the codes' type, and drops a zero point that is 0."""
    codes = without_copies(codes)
    if codes.dtype not in INTEGER_CODES + FLOAT_CODES:
        raise Unfusable(f"its {side.name} is {type_name(codes)}, which no mode takes")
    is_matrix = side.is_weight and not side.rearranged
    if is_matrix and rank_of(codes) == 1:
        raise Unfusable("its weight is a vector")
    if side.is_weight:
        _check_chain_allowed(codes)
    flat = all(value is None or rank_of(value) in (0, 1) for value in (scale, zero_point))
    if is_matrix and flat and (transpose := codes.producer()) is not None and swaps_last_axes(transpose):
        # Reading it as stored keeps one copy of a table that is tied to an embedding.
        check_allowed(transpose)
        codes, side = without_copies(required_input(transpose, 0)), side.flipped()
    if (known := constant_array(zero_point)) is not None and not known.astype("float32").any():
        zero_point = None
    if zero_point is not None and not side.is_weight and zero_point.dtype not in BYTE_TYPES:
        zero_point = builder.cast(zero_point, ir.DataType.FLOAT)
    # Scales in groups are a large part of a file, and keep their type.
    if scale is not None and not group:
        scale = builder.cast(scale, ir.DataType.FLOAT)
    scale, zero_point = (None if value is None else without_copies(value) for value in (scale, zero_point))
    return Quantized(codes, scale, zero_point, side.transposed, group)


def _check_chain_allowed(codes: ir.Value) -> None:
    """A constant weight is folded, which would remove an excluded node above it."""
    while constant_tensor(codes) is not None and (node := codes.producer()) is not None and node.inputs:
        check_allowed(node)
        codes = required_input(node, 0)


def as_dynamic(builder: Builder, operand: Quantized) -> Operand:
    """Takes a DynamicQuantizeLinear that makes the codes, the scale and the zero point into the description."""
    node = produced_by(operand.codes, "DynamicQuantizeLinear")
    if node is None or is_excluded(node) or tuple(node.outputs) != (operand.codes, operand.scale, operand.zero_point):
        return operand
    x = required_input(node, 0)
    x.dtype = x.dtype or ir.DataType.FLOAT
    if operand.transposed:
        if rank_of(x) != 2:
            return operand
        x = builder.shared_op("Transpose", x)
    return with_smoothing(builder, Dynamic(x, "uint8", symmetric=False, quant_mode="pertensor"), readers=1)


def with_smoothing(builder: Builder, activation: Dynamic, readers: int) -> Dynamic:
    """Takes SmoothQuant's Mul into the quantization, if no more than the quantization's own `readers` read it."""
    node = produced_by(activation.x, "Mul")
    if node is None or is_excluded(node) or activation.x.dtype != ir.DataType.FLOAT:
        return activation
    others = [reader for reader in activation.x.consumers() if reader.domain != DOMAIN]
    if len(others) > readers or activation.x.is_graph_output():
        return activation
    for x, factor in (node.inputs, node.inputs[::-1]):
        if x is None or factor is None or constant_tensor(factor) is None or not varies_only_along(factor, -1):
            continue
        k = static_dim(factor, -1)
        # The same Mul after a Div, Mul or Cast is the scale of a spelled-out norm, which is fused whole later.
        if k is None or k == 1 or k != static_dim(x, -1) or produced_by(x, "Div", "Mul", "Cast"):
            continue
        if rank_of(x) == rank_of(activation.x) != 1:
            return replace(activation, x=x, smooth_scales=builder.reshape(factor, [k]))
    return activation
