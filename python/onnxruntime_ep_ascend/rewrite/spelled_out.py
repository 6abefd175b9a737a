"""Quantization that an exporter wrote as plain arithmetic: Round, Clip, Cast, Sub and Mul."""

import numpy as np
import onnx_ir as ir

from .builder import Builder
from .constants import Array, constant_integers, constant_scalar, constant_tensor, lazy_tensor
from .emission import Dynamic, Quantized
from .graphs import (
    DOMAIN,
    FLOAT_TYPES,
    Unfusable,
    attribute,
    has_one_element,
    optional_input,
    produced_by,
    rank_of,
    required_input,
    static_dim,
    static_shape,
    varies_only_along,
    without_copies,
)
from .operands import FLOAT_CODES, INTEGER_CODES, Operand, Side, make_quantized, with_smoothing
from .selection import check_allowed, is_excluded

_INT8_MAX = 127
_Terms = tuple[ir.Value, ir.Value | None, ir.Value | None]  # codes, scale, zero point


def read_arithmetic(builder: Builder, value: ir.Value, side: Side) -> Operand | None:
    """(codes - zero_point) * scale, in which either of the last two may be missing."""
    terms = _terms(value)
    if terms is None:
        return None
    codes, scale, zero_point = terms
    if not side.is_weight and not side.transposed and zero_point is None and scale is not None:
        dynamic = _per_token(codes, scale)
        if dynamic is not None:
            return with_smoothing(builder, dynamic, readers=2)
    scale, zero_point = (_parameter(builder, term, codes, side) for term in (scale, zero_point))
    return make_quantized(builder, side, _stored_codes(builder, codes), scale, zero_point)


def read_grouped_arithmetic(builder: Builder, reshape: ir.Node, side: Side) -> Quantized | None:
    """A weight that is dequantized with k split into [groups, length], and then reshaped to a matrix."""
    grouped, matrix = required_input(reshape, 0), static_shape(reshape.outputs[0])
    terms, shape = _terms(grouped), static_shape(grouped)
    if terms is None or shape is None or matrix is None or (len(shape), len(matrix)) != (3, 2):
        return None
    inner = side.k_axis  # of the three axes, the one that runs within a group
    if shape[0 if inner == -1 else 2] != matrix[side.line_axis] or static_shape(terms[0]) != shape:
        return None
    per_group = list(shape)
    per_group[inner] = 1
    if any(term is not None and static_shape(term) != tuple(per_group) for term in terms[1:]) or terms[1] is None:
        return None
    del per_group[inner]
    scale, zero_point = (None if term is None else builder.reshape(term, per_group) for term in terms[1:])
    codes = builder.reshape(_stored_codes(builder, terms[0]), matrix)
    return make_quantized(builder, side, codes, scale, zero_point, shape[inner])


def _terms(value: ir.Value) -> _Terms | None:
    if (node := produced_by(value, "Mul")) is None:
        shifted = _shifted_codes(value)
        return None if shifted is None else (shifted[0], None, shifted[1])
    factors = required_input(node, 0), required_input(node, 1)
    for first, scale in factors, factors[::-1]:
        if (shifted := _shifted_codes(first)) is not None:
            check_allowed(node)
            return shifted[0], scale, shifted[1]
    return None


def _shifted_codes(value: ir.Value) -> tuple[ir.Value, ir.Value | None] | None:
    zero_point = None
    if node := produced_by(value, "Sub"):
        value, zero_point = required_input(node, 0), required_input(node, 1)
    cast = produced_by(value, "Cast")
    if cast is not None and value.dtype in FLOAT_TYPES and required_input(cast, 0).dtype in INTEGER_CODES + FLOAT_CODES:
        check_allowed(cast)
        value = required_input(cast, 0)
    elif _rounded(value) is None:
        return None
    if node is not None:
        check_allowed(node)
    return value, zero_point


def _clip_bounds(clip: ir.Node) -> tuple[float | None, float | None] | None:
    """None for a side that is open, and in place of both if one is not a constant."""
    low, high = optional_input(clip, 1), optional_input(clip, 2)
    if any(bound is not None and constant_scalar(bound) is None for bound in (low, high)):
        return None
    return attribute(clip, "min", constant_scalar(low)), attribute(clip, "max", constant_scalar(high))


def _rounded(value: ir.Value) -> tuple[ir.Value, float, float] | None:
    """For a Round and a Clip to 8 bits, in either order: what they take, and the bounds."""
    outer = produced_by(value, "Clip", "Round")
    if outer is None:
        return None
    inner = produced_by(required_input(outer, 0), "Round" if outer.op_type == "Clip" else "Clip")
    if inner is None:
        return None
    low, high = _clip_bounds(outer if outer.op_type == "Clip" else inner) or (None, None)
    if low is None or high is None or not (float(low).is_integer() and float(high).is_integer()):
        return None
    return (
        (required_input(inner, 0), low, high) if (low >= -128 and high <= 127) or (low >= 0 and high <= 255) else None
    )


def _stored_codes(builder: Builder, codes: ir.Value) -> ir.Value:
    rounded = _rounded(codes) if codes.dtype not in INTEGER_CODES else None
    return (
        codes if rounded is None else builder.cast(codes, ir.DataType.UINT8 if rounded[2] > 127 else ir.DataType.INT8)
    )


def _parameter(builder: Builder, term: ir.Value | None, codes: ir.Value, side: Side) -> ir.Value | None:
    """A scale or zero point that broadcasts against the codes, in the shape that the product takes."""
    if term is None:
        return None
    rank, codes_rank = rank_of(term), rank_of(codes)
    if rank is None or rank > (codes_rank or 1):
        raise Unfusable(f"its {side.name}'s scale or zero point may broadcast it to another shape")
    if has_one_element(term):
        return term
    if rank >= -side.k_axis and static_dim(term, side.k_axis) != 1:
        raise Unfusable(f"its {side.name}'s scale or zero point varies along k, so it cannot be applied after the sum")
    if varies_only_along(term, side.line_axis):
        return builder.reshape(term, [static_dim(term, side.line_axis) or -1])
    if side.is_weight or side.transposed or not covers_tokens(term, codes):
        raise Unfusable(f"its {side.name}'s scale or zero point varies along an axis that no mode has")
    return own_parameter(term, codes)


def covers_tokens(term: ir.Value, codes: ir.Value) -> bool:
    """Whether a term of shape [..., 1] surely has a value for each token, and is shared by no batch axis."""
    if term.shape is None or codes.shape is None or len(term.shape) != len(codes.shape):
        return False
    pairs = zip(term.shape[:-1], codes.shape[:-1], strict=True)
    return static_dim(term, -1) == 1 and all(
        one == other and getattr(one, "value", 0) is not None for one, other in pairs
    )


def own_parameter(term: ir.Value, codes: ir.Value) -> ir.Value:
    """The output of the DynamicQuantV3 that made the codes, where the term only adds an axis to it."""
    node = produced_by(term, "Unsqueeze", "Reshape")
    source = produced_by(codes, "DynamicQuantV3", domain=DOMAIN)
    return required_input(node, 0) if node and source and node.inputs[0] in source.outputs[1:] else term


def _per_token(codes: ir.Value, scale: ir.Value) -> Dynamic | None:
    """Symmetric int8 with scale = max(|x|, floor) / 127 along the last axis, which is DynamicQuantV3."""
    if (cast := produced_by(codes, "Cast")) is not None and codes.dtype == ir.DataType.INT8:
        codes = required_input(cast, 0)
    rounded = _rounded(codes)
    if rounded is None or rounded[1] > -_INT8_MAX or rounded[2] != _INT8_MAX:
        return None
    division = produced_by(rounded[0], "Div")
    if division is None or division.inputs[1] is not scale:
        return None
    x = required_input(division, 0)

    ratio, outer_floor = _without_floor(scale)
    step = produced_by(ratio, "Div", "Mul")
    if step is None:
        return None
    number = np.float32(constant_scalar(step.inputs[1]) or 0)
    if number != np.float32(_INT8_MAX if step.op_type == "Div" else 1 / _INT8_MAX):
        return None
    largest, inner_floor = _without_floor(required_input(step, 0))
    reduction = produced_by(largest, "ReduceMax")
    magnitude = None if reduction is None else produced_by(reduction.inputs[0], "Abs")
    if reduction is None or magnitude is None or without_copies(required_input(magnitude, 0)) is not without_copies(x):
        return None
    last_axis = [[-1], [(rank_of(x) or 0) - 1]]
    if constant_integers(reduction, "axes", 1) not in last_axis or not attribute(reduction, "keepdims", 1):
        return None
    # In 16 bits the model rounds its scale, and so gets other codes than the operator would.
    if x.dtype != ir.DataType.FLOAT or rank_of(scale) != rank_of(x):
        return None
    if any(is_excluded(value.producer()) for value in (codes, rounded[0], scale, ratio, largest)):
        return None
    return Dynamic(x, amax_floor=max(inner_floor, outer_floor * _INT8_MAX))


def _without_floor(value: ir.Value) -> tuple[ir.Value, float]:
    if (clip := produced_by(value, "Clip")) is not None:
        low, high = _clip_bounds(clip) or (None, None)
        if low is not None and low >= 0 and (high is None or high >= np.finfo(np.float32).max):
            return required_input(clip, 0), low
    if (node := produced_by(value, "Max")) is not None and len(node.inputs) == 2:
        for source, bound in node.inputs, node.inputs[::-1]:
            if source is not None and (low := constant_scalar(bound)) is not None and low >= 0:
                return source, low
    return value, 0


def recover_weight(builder: Builder, value: ir.Value, transposed: bool) -> Quantized | None:
    """A float weight that is exactly int8 codes times a scale: TorchScript folds a spelled-out weight back to that."""
    tensor = constant_tensor(value)
    if tensor is None or tensor.dtype != ir.DataType.FLOAT or len(tensor.shape) != 2 or not tensor.size:
        return None
    weight = tensor.numpy()
    for axis in int(transposed), None:
        scale = np.abs(weight).max(axis, keepdims=True) / np.float32(_INT8_MAX)
        if not np.isfinite(scale).all():
            return None
        scale[scale == 0] = 1
        if _is_exact(weight[:8, :8], scale[:8, :8]) and _is_exact(weight, scale):
            break
    else:
        return None
    codes = lazy_tensor(lambda: np.rint(tensor.numpy() / scale).astype(np.int8), ir.DataType.INT8, weight.shape)
    stored = builder.constant(codes, f"{value.name}/codes"), builder.constant(scale.reshape(-1), f"{value.name}/scale")
    return Quantized(*stored, transposed=transposed)


def _is_exact(weight: Array, scale: Array) -> bool:
    return np.allclose(np.rint(weight / scale) * scale, weight, rtol=4 * np.finfo(np.float32).eps, atol=0)
