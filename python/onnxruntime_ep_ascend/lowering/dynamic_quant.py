"""DynamicQuantV3 in standard operators, with the same float32 steps in the same order."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..rewrite.builder import Builder
from ..rewrite.codes import E8M0_BIAS
from ..rewrite.graphs import attribute
from .formats import E8M0, code_values, encode, format_range, log2, round_to, step_at_one, to_float
from .terms import FLOAT, INT64, UINT8, Term, inputs_of

_ORIGIN = "ascend.origin"
_E8M0_NAN = 255


@dataclass(frozen=True)
class Origin:
    """What an output was made from. A product reads that instead, and most outputs then need no standard type."""

    node: ir.Node
    values: Term  # of codes, as float32; of a scale or offset, a scalar or [..., groups]


def origin_of(output: Term) -> Origin | None:
    origin: Origin | None = output.value.meta.get(_ORIGIN)
    return origin


class _Groups:
    """The elements that share a scale."""

    def __init__(self, node: ir.Node, x: Term) -> None:
        self.mode: str = attribute(node, "quant_mode", "pertoken")
        self._axis = {"pertensor": None, "perchannel": -2}.get(self.mode, -1)
        self._x = x
        self._length: int = min(attribute(node, "group_size", 0), x.static_dim(-1) or 1 << 31)

    def reduce(self, op_type: str) -> Term:
        if self.mode != "pergroup":
            return self._x.reduce(op_type, self._axis)
        k = self._x.dim(-1)
        starts = ((k + (self._length - 1)) / self._length).count_up() * self._length
        members = starts.unsqueeze(-1) + k.constant(self._length).count_up()
        # A short last group repeats an element, which changes no extreme.
        return self._x.take(members.replaced(members > k - 1, k - 1), -1).reduce(op_type, keepdims=False)

    def extreme(self, op_type: str) -> Term:
        """The largest or least value, or NaN if there is one: ONNX Runtime's ReduceMax may skip it."""
        total = self.reduce("ReduceL1")
        return self.reduce(op_type).replaced(total.op("IsNaN"), total)

    def spread(self, parameter: Term) -> Term:
        """A value for each group, shaped to broadcast against x."""
        if self.mode != "pergroup":
            return parameter
        return parameter.take(self._x.dim(-1).count_up() / self._length, -1)

    def as_output(self, parameter: Term) -> Term:
        if self._axis is None:
            return parameter.reshape(1)
        return parameter if self.mode == "pergroup" else parameter.squeeze(self._axis)


def lower_dynamic_quant(builder: Builder, node: ir.Node) -> list[Term]:
    x = _transformed(_smoothed(builder, node), attribute(node, "hadamard_size", 0))
    groups = _Groups(node, x)
    dst_type = attribute(node, "dst_type", "int8")
    if dst_type == "uint8" and groups.mode == "pertensor":
        y, scale, zero_point = x.node("DynamicQuantizeLinear", outputs=3)
        outputs = [y, scale.reshape(1), zero_point.cast(FLOAT).reshape(1)]
        return _with_origins(node, outputs, [y.cast(FLOAT), scale, zero_point])

    format_name = "int4" if dst_type == "int32" else dst_type
    offset = exponents = None
    if dst_type == "uint8":
        scale, offset = _unsigned_parameters(groups)
    elif not attribute(node, "is_symmetrical", 1):
        scale, offset = _asymmetric_parameters(groups, format_name)
    elif attribute(node, "scale_type") == E8M0:
        exponents = _exponents(_amax(node, x), format_name, attribute(node, "scale_rounding", "floor"))
        scale = exponents.index_into(code_values(E8M0))
    else:
        scale = _amax(node, x) * (1 / format_range(format_name)[1])

    steps = x / groups.spread(scale)
    if offset is not None:
        steps = (steps.op("Round") if dst_type == "uint8" else steps) + groups.spread(offset)
    usable = (scale > 0).op("And", scale < math.inf)
    codes = round_to(steps.replaced(groups.spread(usable).op("Not"), 0), format_name)

    parameters = [scale] if offset is None else [scale, offset]
    outputs = list(map(groups.as_output, parameters)) if exponents is None else [_in_pairs(exponents)]
    return _with_origins(node, [encode(codes, dst_type), *outputs], [codes, *parameters])


def _with_origins(node: ir.Node, outputs: list[Term], values: list[Term]) -> list[Term]:
    for output, source in zip(outputs, values, strict=True):
        output.value.meta[_ORIGIN] = Origin(node, source)
    return outputs


def _smoothed(builder: Builder, node: ir.Node) -> Term:
    x, smooth, expert_ends = inputs_of(builder, node, 3)
    assert x is not None
    x = x.cast(FLOAT)
    if smooth is None:
        return x
    smooth = to_float(smooth)
    if expert_ends is not None:
        rows = x.op("Flatten", axis=-1).dim(0).count_up().unsqueeze(-1)
        experts = (rows > expert_ends.cast(INT64) - 1).cast(INT64).reduce("ReduceSum", keepdims=False)
        return x * smooth.take(experts).reshape_to(x.op("Shape"))
    return x * (smooth.unsqueeze(-1) if attribute(node, "quant_mode") == "perchannel" else smooth)


def _transformed(x: Term, size: int) -> Term:
    """Each round joins neighbours and sorts sums before differences: the same additions as butterflies in place."""
    if not size:
        return x
    blocks = x.reshape(-1, size)
    for _ in range(size.bit_length() - 1):
        even, odd = blocks.slice(1, 0, step=2), blocks.slice(1, 1, step=2)
        blocks = (even + odd).op("Concat", even - odd, axis=1)
    transformed = blocks.reshape_to(x.op("Shape"))
    transformed.value.shape = x.value.shape
    return transformed


def _amax(node: ir.Node, x: Term) -> Term:
    amax = _Groups(node, x.op("Abs")).extreme("ReduceMax")
    floor = attribute(node, "amax_floor", 0)
    return amax.replaced(amax < floor, floor) if floor else amax


def _unsigned_parameters(groups: _Groups) -> tuple[Term, Term]:
    """DynamicQuantizeLinear's."""
    high, low = groups.extreme("ReduceMax"), groups.reduce("ReduceMin")
    high, low = high.replaced(high < 0, 0), low.replaced(low > 0, 0)
    scale = ((high - low) / 255).replaced(high.op("Equal", low), 1)
    return scale, round_to(0 - low / scale, "uint8")


def _asymmetric_parameters(groups: _Groups, format_name: str) -> tuple[Term, Term]:
    least, most = format_range(format_name)
    high = groups.extreme("ReduceMax")
    scale = (high - groups.reduce("ReduceMin")) * (1 / (most - least))
    constant = scale.op("Equal", 0)
    return scale.replaced(constant, high.op("Abs")), (most - high / scale).replaced(constant, 0)


def _exponents(amax: Term, format_name: str, rounding: str) -> Term:
    """The E8M0 codes, as float32."""
    powers = code_values(E8M0)
    nearest = (log2(amax).op("Round") + E8M0_BIAS).clip(1, _E8M0_NAN - 1)
    exponent = nearest - (amax < nearest.index_into(powers)).cast(FLOAT)
    significand = amax / exponent.index_into(powers)
    most = format_range(format_name)[1]
    top_exponent = math.floor(math.log2(most))
    if rounding == "ceil":
        exponent += (significand > most / 2**top_exponent).cast(FLOAT)
    elif rounding == "even":
        exponent += (significand < 2 - step_at_one(format_name) / 2).op("Not").cast(FLOAT)
    return (exponent - top_exponent).clip(0, _E8M0_NAN - 1).replaced((amax < math.inf).op("Not"), _E8M0_NAN)


def _in_pairs(exponents: Term) -> Term:
    count = exponents.dim(-1)
    members = (((count + 1) / 2).count_up() * 2).unsqueeze(-1) + np.arange(2)
    padding = members > count - 1
    return exponents.take(members.replaced(padding, 0), -1).replaced(padding, E8M0_BIAS).cast(UINT8)
