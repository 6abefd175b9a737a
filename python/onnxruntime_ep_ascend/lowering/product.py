"""QuantMatmulV5 in standard operators: MatMulInteger where the sum is one of integers, else a float MatMul."""

import numpy as np
import onnx_ir as ir

from .. import _native
from ..rewrite.builder import Builder
from ..rewrite.codes import code_range
from ..rewrite.graphs import attribute, rank_of, type_name, type_named
from ..rewrite.resolver import call_of
from ..rewrite.slots import Slot, group_size_of
from .dynamic_quant import origin_of
from .formats import is_packed_scale, packed_offset, round_to, scale_to_float, to_float
from .operands import Operand, Parameter
from .terms import FLOAT, INT8, INT32, Term, Unlowerable, inputs_of

_LONGEST_EXACT_K = np.iinfo(np.int32).max // 255**2
_A8W4_SHIFT = 8


def lower_quant_matmul(builder: Builder, node: ir.Node) -> list[Term]:
    return [_Product(builder, node).result()]


class _Product:
    def __init__(self, builder: Builder, node: ir.Node) -> None:
        x1, x2, x1_scale, x2_scale, y_scale, x1_offset, x2_offset, y_offset, bias, x2_zero = inputs_of(
            builder, node, len(Slot)
        )
        assert x1 is not None and x2 is not None
        self._node = node
        self._out_type = type_named(attribute(node, "out_type", "float32"))
        self._x1, self._x2 = Operand(node, x1, is_x1=True), Operand(node, x2, is_x1=False)
        if attribute(node, "x2_format") == "nz":
            self._x2.set_size(self._x1.k, self._columns())
        if self._out_type != INT8:
            x2_zero, x2_offset = x2_zero or x2_offset, None
        self._y_offset = None if y_offset is None or y_offset.static_dim(-1) == 0 else y_offset
        if self._y_offset is not None:
            x1_offset = x1.constant(_A8W4_SHIFT, FLOAT)
        self._y_scale, self._bias, self._stored_x1_offset, self._stored_x2_scale = y_scale, bias, x1_offset, x2_scale

        length: int | None = group_size_of(node).k
        for stored, is_scale in [(x2_scale, True), (x2_zero, False)]:
            length = self._x2.group_length(stored, is_scale) if length == 0 else length
        if self._out_type.is_integer():
            length = 0
        if self._out_type == INT32:
            x1_scale = x2_scale = None
        self._x1_scale, self._x2_scale = (
            None if stored is None else operand.parameter(stored, scale_to_float, length, is_scale=True)
            for operand, stored in [(self._x1, x1_scale), (self._x2, x2_scale)]
        )
        self._x1_zero, self._x2_zero = (
            None if stored is None else operand.parameter(stored, to_float, length)
            for operand, stored in [(self._x1, x1_offset), (self._x2, x2_zero)]
        )
        self._out_offset = x2_offset and to_float(x2_offset).squeezed().op("Round").clip(-256, 255)
        if x2_offset is None and x2_scale is not None and is_packed_scale(x2_scale):
            self._out_offset = self._x2.parameter(x2_scale, packed_offset, length).values

    def _columns(self) -> Term:
        out = Term(self._x1.stored.builder, self._node.outputs[0])
        if out.static_dim(-1) is None:
            raise Unlowerable("its NZ weight has a number of columns that only a run tells: give the attribute n")
        return out.dim(-1)

    def result(self) -> Term:
        total, bias = self._sum(), self._bias
        if bias is not None:
            shared = bias.rank <= 2 or all(bias.static_dim(axis) == 1 for axis in range(bias.rank - 1))
            bias = bias.squeezed() if shared else bias
        if bias is not None and bias.dtype == INT32:
            total, bias = total + bias.cast(total.dtype), None
        if self._out_type == INT32:
            return total
        total = total.cast(FLOAT)
        if bias is not None and self._bias_comes_first():
            total, bias = total + to_float(bias), None
        total = self._scaled(total)
        if bias is not None:
            total += to_float(bias)
        if self._out_type == INT8:
            total = total.op("Round").clip(-256, 255)
            total = (total if self._out_offset is None else total + self._out_offset).clip(-128, 127)
        return total.cast(self._out_type)

    def _parameters(self) -> list[Parameter]:
        return [item for item in (self._x1_scale, self._x2_scale, self._x1_zero, self._x2_zero) if item is not None]

    def _bias_comes_first(self) -> bool:
        if self._x1.is_integer or attribute(self._node, "bias_after_scale", 0) or attribute(self._node, "group_size"):
            return False
        return _native.resolve(*call_of(self._node))[0] in ("T-T", "T-C", "K-T", "K-C")

    def _sum(self) -> Term:
        x1, x2 = self._x1, self._x2
        if self._out_type.is_integer():
            return self._byte_sum() or _centred(x1, self._x1_zero).cast(INT32) @ _centred(x2, self._x2_zero).cast(INT32)
        fits = 0 < (x2.static_k or x1.static_k or 0) <= _LONGEST_EXACT_K
        ungrouped = not any(item.along_k for item in self._parameters())
        if x1.is_integer and fits and ungrouped and (total := self._byte_sum()):
            return total

        left, right = _centred(x1, self._x1_zero), _centred(x2, self._x2_zero)
        if self._x1_scale is not None and self._x1_scale.along_k:
            left *= self._x1_scale.values
        if self._x2_scale is not None and (self._x2_scale.along_k or self._y_scale):
            right *= self._x2_scale.values
        if self._y_scale and self._stored_x2_scale:
            right = round_to(round_to(right, type_name(self._stored_x2_scale.value)), "float8_e4m3fn")
        return left @ right

    def _byte_sum(self) -> Term | None:
        """MatMulInteger, if it takes the zero points: one for x1, and one or one a column for a matrix x2."""
        first = _zero_bytes(self._x1, self._x1_zero, self._stored_x1_offset)
        second = _zero_bytes(self._x2, self._x2_zero, None)
        if first is None or second is None or not first.is_single:
            return None
        if not second.is_single and (rank_of(self._x2.values.value) != 2 or second.rank > 2):
            return None
        return self._x1.as_bytes().op("MatMulInteger", self._x2.as_bytes(), first.squeezed(), second.squeezed())

    def _scaled(self, total: Term) -> Term:
        first, second = (
            None if scale is None or scale.along_k else scale.values for scale in (self._x1_scale, self._x2_scale)
        )
        if self._y_scale is not None:
            return total * scale_to_float(self._y_scale).squeezed()
        if first and second and rank_of(first.value) == 0 and rank_of(second.value) in (0, 1) and not self._y_offset:
            return total * (first * second)  # as quantizers write it, and runtimes recognize it
        if second is not None:
            total *= second
        if self._y_offset is not None:
            total += self._y_offset.squeezed()
        return total if first is None else total * first


def _centred(operand: Operand, zero: Parameter | None) -> Term:
    return operand.values if zero is None else operand.values - zero.values


def _zero_bytes(operand: Operand, zero: Parameter | None, stored: Term | None) -> Term | None:
    """The zero point that goes with the operand's `as_bytes`, if it is sure to be a byte itself."""
    if zero is None:
        return operand.stored.constant(operand.byte_shift, operand.byte_type)
    if (content := zero.values.known()) is not None:
        shifted = content + operand.byte_shift
        nearest = np.clip(np.rint(shifted), *code_range(operand.byte_type))
        return zero.values.constant(shifted, operand.byte_type) if np.array_equal(shifted, nearest) else None
    if stored is None or not stored.is_single:
        return None
    source = origin.values if (origin := origin_of(stored)) is not None else stored
    if source.dtype != operand.stored.dtype or source.dtype.bitwidth != 8:
        return None
    return (zero.values + operand.byte_shift).cast(operand.byte_type) if operand.byte_shift else source
