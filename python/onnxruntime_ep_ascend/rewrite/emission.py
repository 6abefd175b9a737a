"""The one description of a quantized operand, and the nodes of our domain that are made from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from .builder import Builder
from .graphs import (
    BYTE_TYPES,
    DOMAIN,
    FLOAT_TYPES,
    Unfusable,
    has_one_element,
    rank_of,
    required_input,
    static_dim,
    static_shape,
)
from .slots import LONGEST_GROUP

_PRODUCT_RANKS = range(2, 7)
_OUT_TYPES = *FLOAT_TYPES, *BYTE_TYPES, ir.DataType.INT32


@dataclass(frozen=True)
class Quantized:
    """An operand that is (codes - zero_point) * scale, with both shaped as QuantMatmulV5 takes them."""

    codes: ir.Value
    scale: ir.Value | None = None
    zero_point: ir.Value | None = None
    transposed: bool = False  # its last two axes are stored the other way round: [n, k] for a weight
    group: int = 0  # how many elements along k share a scale; 0 when all do
    hifloat8: bool = False
    out_offset: ir.Value | None = None  # a weight's: added to an int8 result

    @property
    def per_tensor(self) -> bool:
        return all(value is None or has_one_element(value) for value in (self.scale, self.zero_point))


@dataclass(frozen=True)
class Plain:
    """An operand in a float type, or one whose quantization our operators cannot keep."""

    value: ir.Value
    transposed: bool = False  # never for an activation
    reason: str = ""  # why it is not Quantized, if it looked as though it might be


@dataclass(frozen=True)
class Dynamic:
    """A float activation that DynamicQuantV3 quantizes in each run. The fields are that operator's attributes."""

    x: ir.Value
    dst_type: str = "int8"
    symmetric: bool = True
    quant_mode: str = "pertoken"
    group: int = 0
    scale_type: str | None = None
    scale_rounding: str | None = None
    amax_floor: float | None = None
    smooth_scales: ir.Value | None = None
    hadamard_size: int = 0


def emit_dynamic_quant(builder: Builder, activation: Dynamic) -> Quantized:
    """Quantizes an activation. Products that ask for the same one share a node."""
    attributes = {
        "dst_type": activation.dst_type,
        "is_symmetrical": int(activation.symmetric),
        "quant_mode": activation.quant_mode,
        "group_size": activation.group or None,
        "scale_type": activation.scale_type,
        "scale_rounding": activation.scale_rounding,
        "amax_floor": activation.amax_floor or None,
        "hadamard_size": activation.hadamard_size or None,
    }
    inputs = activation.x, activation.smooth_scales
    count = 2 if activation.symmetric else 3
    node = builder.node("DynamicQuantV3", inputs, attributes, domain=DOMAIN, outputs=count, shared=True)
    codes, scale = node.outputs[:2]
    offset = None if activation.symmetric else node.outputs[2]
    return Quantized(codes, scale, offset, group=activation.group, hifloat8=activation.dst_type == "hifloat8")


def emit_product(
    builder: Builder,
    x1: Quantized | Dynamic,
    x2: Quantized,
    bias: ir.Value | None = None,
    out_type: ir.DataType = ir.DataType.FLOAT,
    **attributes: int | str,
) -> ir.Value:
    """x1 @ x2 + bias, for an activation of any rank. Raises Unfusable if the resolver refuses the operands."""
    activation = x1.x if isinstance(x1, Dynamic) else x1.codes
    if rank_of(activation) in _PRODUCT_RANKS:
        return _emit_matmul(builder, x1, x2, bias, out_type, attributes)

    weight_shape = static_shape(x2.codes)
    if weight_shape is None or len(weight_shape) != 2:
        raise Unfusable("its activation's rank is not known to be 2 to 6, and its weight is not a matrix")
    if isinstance(x1, Quantized) and (x1.transposed or not x1.per_tensor):
        raise Unfusable("its activation's rank is not known to be 2 to 6, and it is transposed or has several scales")
    rows = builder.shared_op("Flatten", activation, axis=-1) if builder.opset >= 11 else None
    if rows is None or rows.dtype is None:  # Flatten has no negative axis before opset 11, and few types
        k = static_dim(activation, -1) or weight_shape[x2.transposed]
        rows = builder.reshape(activation, [-1, k])
    rows.shape = rows.shape if rows.shape is not None else ir.Shape([None, None])
    flat = replace(x1, x=rows) if isinstance(x1, Dynamic) else replace(x1, codes=rows)
    product = _emit_matmul(builder, flat, x2, bias, out_type, attributes)

    n = builder.integers(static_dim(product, -1) or weight_shape[not x2.transposed])
    leading = builder.shared_op("Slice", builder.shared_op("Shape", activation), *map(builder.integers, (0, -1)))
    return builder.reshape_to(product, builder.shared_op("Concat", leading, n, axis=0))


def product_behind(result: ir.Value) -> ir.Node:
    """The QuantMatmulV5 behind what `emit_product` returns, which may be a Reshape of its output."""
    node = result.producer()
    assert node is not None
    return node if node.domain == DOMAIN else product_behind(required_input(node, 0))


def _emit_matmul(
    builder: Builder,
    x1: Quantized | Dynamic,
    x2: Quantized,
    bias: ir.Value | None,
    out_type: ir.DataType,
    extra: dict[str, int | str],
) -> ir.Value:
    if isinstance(x1, Dynamic):
        x1 = emit_dynamic_quant(builder, x1)
    group = x1.group or x2.group
    if x2.group not in (0, group):
        raise Unfusable(f"its operands have groups of different lengths, {x1.group} and {x2.group}")
    if group > LONGEST_GROUP:
        raise Unfusable(f"its groups are longer than {LONGEST_GROUP}")
    if out_type not in _OUT_TYPES:
        raise Unfusable(f"its result is {out_type.name.lower()}")
    narrow_floats = x2.hifloat8 or (x2.codes.dtype is not None and x2.codes.dtype.is_floating_point())
    attributes = {
        "transpose_x1": int(x1.transposed) or None,
        "transpose_x2": int(x2.transposed) or None,
        "group_size": group or None,
        "out_type": out_type.numpy().name,
        "hifloat8": int(x2.hifloat8) or None,
        "bias_after_scale": 1 if bias is not None and narrow_floats else None,
        **extra,
    }
    inputs = x1.codes, x2.codes, x1.scale, x2.scale, None, x1.zero_point, x2.out_offset, None, bias, x2.zero_point
    return builder.node("QuantMatmulV5", inputs, attributes, domain=DOMAIN).outputs[0]


def emit_elementwise(
    builder: Builder,
    x: ir.Value,
    steps: Sequence[str],
    operands: Sequence[ir.Value] = (),
    out_type: ir.DataType = ir.DataType.FLOAT,
) -> ir.Value:
    return builder.op("Elementwise", x, *operands, domain=DOMAIN, steps=",".join(steps), out_type=out_type.numpy().name)
