"""Elementwise, Normalize and Attention in standard operators.

Quantization steps are spelled in arithmetic: a runtime would fuse QuantizeLinear and DequantizeLinear with their
neighbours into integer operators that round differently.
"""

import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from ..rewrite.builder import Builder
from ..rewrite.codes import code_range
from ..rewrite.graphs import attribute, type_named
from .formats import round_to
from .terms import FLOAT, INT64, Term, Unlowerable, inputs_of

_FIRST_ATTENTION_OPERAND = 10


def _present(terms: list[Term | None]) -> Iterator[Term]:
    return (term for term in terms if term is not None)


def _apply_steps(v: Term, steps: str, operands: Iterator[Term], mask: Term | None = None) -> Term:
    for step in filter(None, steps.split(",")):
        v = _masked(v, mask) if step == "mask" else _apply_step(v, step, operands)
    return v


def _apply_step(v: Term, step: str, operands: Iterator[Term]) -> Term:
    match step:
        case "add" | "mul" | "div":
            return v.op(step.capitalize(), next(operands))
        case "relu":  # ONNX Runtime drops a Relu that an FP8 QuantizeLinear follows
            return v.op("Max", 0)
        case "gelu" | "gelu_tanh":
            return _gelu(v, tanh=step == "gelu_tanh")
        case "silu":
            return v * v.op("Sigmoid")
        case "swiglu":
            return _apply_step(v.slice(-1, 0, step=2), "silu", operands) * v.slice(-1, 1, step=2)
        case "lookup":
            return v.index_into(next(operands))
        case "quantize" | "dequantize":
            return _requantized(v, step, next(operands).squeezed(), next(operands))
    raise Unlowerable(f"the step {step!r} has no standard form")


def _requantized(v: Term, step: str, scale: Term, zero_point: Term) -> Term:
    offset = zero_point.cast(FLOAT).squeezed().folded()
    if step == "dequantize":
        return (v - offset) * scale
    return ((v / scale).op("Round") + offset).clip(*code_range(zero_point.dtype))


def _gelu(v: Term, tanh: bool) -> Term:
    if v.builder.opset >= 20:
        return v.op("Gelu", approximate="tanh" if tanh else "none")
    curve = ((v + v * v * v * 0.044715) * math.sqrt(2 / math.pi)).op("Tanh") if tanh else (v / math.sqrt(2)).op("Erf")
    return v * (curve + 1) * 0.5


def lower_elementwise(builder: Builder, node: ir.Node) -> list[Term]:
    operands = _present(inputs_of(builder, node, len(node.inputs)))
    v = _apply_steps(next(operands).cast(FLOAT), attribute(node, "steps", ""), operands)
    return [v.cast(type_named(attribute(node, "out_type", "float32")))]


def lower_normalize(builder: Builder, node: ir.Node) -> list[Term]:
    x, scale, bias = inputs_of(builder, node, 3)
    assert x is not None and scale is not None
    epsilon, centred = attribute(node, "epsilon", 1e-5), attribute(node, "kind", "layer") == "layer"
    if centred and builder.opset >= 17:
        return [x.op("LayerNormalization", scale, bias, axis=-1, epsilon=float(epsilon))]
    x = x - x.reduce("ReduceMean") if centred else x
    y = x / (x.op("Pow", 2).reduce("ReduceMean") + epsilon).op("Sqrt") * scale
    return [y if bias is None else y + bias]


def lower_attention(builder: Builder, node: ir.Node) -> list[Term]:
    inputs = inputs_of(builder, node, max(len(node.inputs), _FIRST_ATTENTION_OPERAND))
    mask, past_key, past_value, cos, sin, scales, zero_points = inputs[3:_FIRST_ATTENTION_OPERAND]
    heads = attribute(node, "num_heads")
    kv_heads = attribute(node, "kv_num_heads", heads)
    query, key, value = _split_heads(list(_present(inputs[:3])), [heads, kv_heads, kv_heads])
    if scales and zero_points:
        query, key, value = (
            projection - zero_points.cast(FLOAT).slice(0, index, index + 1)
            for index, projection in enumerate((query, key, value))
        )
    if cos and sin:
        query, key = (_rotated(projection, cos.unsqueeze(1), sin.unsqueeze(1)) for projection in (query, key))
    if past_key and past_value:
        key, value = past_key.op("Concat", key, axis=2), past_value.op("Concat", value, axis=2)
    present = [key, value]
    if kv_heads != heads:
        key, value = (part.take(part.constant(np.arange(heads) // (heads // kv_heads), INT64), 1) for part in present)

    rounded = attribute(node, "product_type", "float32") == "bfloat16"
    if rounded:
        query, key, value = (_in_bfloat16(operand) for operand in (query, key, value))
    scores = query @ key.op("Transpose", perm=[0, 1, 3, 2])
    if scales:
        scores *= scales.slice(0, 0, 1) * scales.slice(0, 1, 2)
        value *= scales.slice(0, 2, 3)
    operands = (term.squeezed() for term in _present(inputs[_FIRST_ATTENTION_OPERAND:]))
    scores = _apply_steps(scores * attribute(node, "scale", 1), attribute(node, "score_steps", "mask"), operands, mask)
    if causal := attribute(node, "causal", 0):
        queries, keys = query.dim(2), key.dim(2)
        scores = scores.replaced(keys.count_up() > (queries.count_up() + (keys - queries)).unsqueeze(-1), -math.inf)
    weights = _rounded_softmax(scores) if rounded else scores.op("Softmax", axis=3)
    if causal or mask:
        weights = weights.replaced(scores.reduce("ReduceMax").op("Equal", -math.inf), 0)
    weights = _apply_steps(weights, attribute(node, "probability_steps", ""), operands)
    return [(weights @ value).op("Transpose", perm=[0, 2, 1, 3]).merge_last_axes(), *present]


def _in_bfloat16(x: Term) -> Term:
    return round_to(x, "bfloat16").replaced(x.op("IsNaN"), x)


def _rounded_softmax(scores: Term) -> Term:
    powers = (scores - scores.reduce("ReduceMax")).op("Exp")
    return _in_bfloat16(powers) / powers.reduce("ReduceSum")


def _split_heads(projections: list[Term], heads: list[int]) -> list[Term]:
    """Query, key and value as [batch, heads, tokens, head size], from three projections or a packed one."""

    def split(projection: Term, count: int) -> Term:
        size = (projection.static_dim(-1) or -count) // count
        return projection.cast(FLOAT).reshape(0, 0, count, size).op("Transpose", perm=[0, 2, 1, 3])

    if len(projections) == len(heads):
        return list(map(split, projections, heads))
    packed = split(projections[0], sum(heads))
    return [packed.slice(1, sum(heads[:index]), sum(heads[: index + 1])) for index in range(len(heads))]


def _rotated(x: Term, cos: Term, sin: Term) -> Term:
    size = x.static_dim(-1)
    half = x.dim(-1) / 2 if size is None else size // 2
    return x * cos + x.slice(-1, half).op("Neg").op("Concat", x.slice(-1, 0, half), axis=-1) * sin


def _masked(scores: Term, mask: Term | None) -> Term:
    if mask is None:
        return scores
    if mask.dtype == ir.DataType.BOOL:
        mask = scores.constant(-math.inf).replaced(mask, 0)
    return scores + mask
