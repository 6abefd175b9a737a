"""Arithmetic on graph values, written with Python's operators and emitted as standard nodes of opset 11 or later."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from ..rewrite.builder import Builder
from ..rewrite.constants import Array, Tensor, constant_array
from ..rewrite.graphs import has_one_element, last_axes_swapped, optional_input, rank_of, static_dim, static_shape
from ..rewrite.shapes import DECLARED

FLOAT, INT32, INT64 = ir.DataType.FLOAT, ir.DataType.INT32, ir.DataType.INT64
INT8, UINT8 = ir.DataType.INT8, ir.DataType.UINT8
END = np.iinfo(np.int64).max
SPARE = "ascend.spare"  # in a value's meta: it was made here, and stands for none of the model's values yet
CAST_TYPES = "ascend.cast_types"  # in a Cast's meta: the types that it reads and writes

Operand: TypeAlias = "Term | float | Array"


class Unlowerable(ValueError):
    """Why a node has no standard form."""


class Term:
    """A value of the graph. A number or array beside it becomes a constant of its type."""

    __array_ufunc__ = None  # so that NumPy leaves `array * term` to us

    def __init__(self, builder: Builder, value: ir.Value) -> None:
        self.builder = builder
        self.value = value

    @property
    def dtype(self) -> ir.DataType:
        if self.value.dtype is None:
            raise Unlowerable(f"the type of {self.value.name!r} is not declared and cannot be inferred")
        return self.value.dtype

    @property
    def rank(self) -> int:
        rank = rank_of(self.value)
        if rank is None:
            raise Unlowerable(f"the rank of {self.value.name!r} is not declared and cannot be inferred")
        return rank

    @property
    def is_single(self) -> bool:
        return has_one_element(self.value)

    def static_dim(self, axis: int) -> int | None:
        return static_dim(self.value, axis)

    def known(self) -> Array | None:
        """Its content, if it is a constant."""
        return constant_array(self.value)

    def constant(self, content: float | Sequence[float] | Array, dtype: ir.DataType | None = None) -> Term:
        return self.stored(ir.Tensor(np.asarray(content, (dtype or self.dtype).numpy())))

    def stored(self, tensor: Tensor, name: str = "constant") -> Term:
        return Term(self.builder, self.builder.constant(tensor, name))

    def folded(self) -> Term:
        return Term(self.builder, self.builder.folded(self.value))

    def like(self, operand: Operand) -> Term:
        return operand if isinstance(operand, Term) else self.constant(operand)

    def node(self, op_type: str, *operands: Operand | None, outputs: int = 1, **attributes: Any) -> list[Term]:
        inputs = [self.value, *(None if operand is None else self.like(operand).value for operand in operands)]
        node = self.builder.node(op_type, inputs, attributes, outputs=outputs, shared=True)
        return list(map(self._made, node.outputs))

    def _made(self, value: ir.Value) -> Term:
        value.meta.setdefault(SPARE, True)
        value.meta.setdefault(DECLARED, (None, None))
        return Term(self.builder, value)

    def op(self, op_type: str, *operands: Operand | None, **attributes: Any) -> Term:
        return self.node(op_type, *operands, **attributes)[0]

    def __add__(self, other: Operand) -> Term:
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> Term:
        return self.op("Sub", other)

    def __rsub__(self, other: Operand) -> Term:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Term:
        return self.op("Mul", other)

    def __truediv__(self, other: Operand) -> Term:
        """Integers are truncated."""
        return self.op("Div", other)

    def __mod__(self, other: Operand) -> Term:
        return self.op("Mod", other)

    def __matmul__(self, other: Term) -> Term:
        return self.op("MatMul", other)

    def __lt__(self, other: Term | float) -> Term:
        return self.op("Less", other)

    def __gt__(self, other: Term | float) -> Term:
        return self.op("Greater", other)

    def replaced(self, condition: Term, other: Operand) -> Term:
        """`other` where the condition holds."""
        return condition.op("Where", self.like(other), self)

    def cast(self, dtype: ir.DataType) -> Term:
        if self.value.dtype == dtype:
            return self
        result = self.op("Cast", to=int(dtype))
        result.value.dtype, result.value.shape = dtype, self.value.shape  # inference knows only this opset's types
        if (node := result.value.producer()) is not None:
            node.meta[CAST_TYPES] = self.value.dtype, dtype
        return result

    def clip(self, low: float, high: float) -> Term:
        return self.op("Clip", low, high)

    def reduce(self, op_type: str, axis: int | None = -1, keepdims: bool = True) -> Term:
        """Over one axis, or over all of them to a scalar."""
        if axis is None:
            return self.op(op_type, keepdims=0)
        if axis < 0:  # ONNX Runtime 1.24 misreads a negative axis of an empty tensor
            axis += rank_of(self.value) or 0
        return self._made(self.builder.with_axes(op_type, self.value, [axis], keepdims=int(keepdims)))

    def unsqueeze(self, axis: int) -> Term:
        return self._made(self.builder.with_axes("Unsqueeze", self.value, [axis]))

    def squeeze(self, axis: int) -> Term:
        return self._made(self.builder.with_axes("Squeeze", self.value, [axis]))

    def reshape(self, *dims: int) -> Term:
        """A 0 keeps that dimension."""
        return self if static_shape(self.value) == dims else self.op("Reshape", self.constant(dims, INT64))

    def reshape_to(self, shape: Term) -> Term:
        return self._made(self.builder.reshape_to(self.value, shape.value, shared=True))

    def squeezed(self) -> Term:
        """One element as a scalar, or a row of any rank as a vector, so that neither raises a result's rank."""
        if self.is_single:
            return self.reshape().folded()
        return self if rank_of(self.value) == 1 else self.reshape(-1).folded()

    def swap_last_axes(self) -> Term:
        return self.op("Transpose", perm=last_axes_swapped(self.rank))

    def merge_last_axes(self) -> Term:
        outer, inner = self.static_dim(-2), self.static_dim(-1)
        return self.reshape(*[0] * (self.rank - 2), outer * inner if outer and inner else -1)

    def slice(self, axis: int, start: int | Term, end: int | Term = END, step: int = 1) -> Term:
        bounds = (b.reshape(1) if isinstance(b, Term) else self.constant([b], INT64) for b in (start, end, axis, step))
        return self.op("Slice", *bounds)

    def take(self, indices: Term, axis: int = 0) -> Term:
        return self.op("Gather", indices, axis=axis)

    def index_into(self, table: Term | Array) -> Term:
        """table[int(self) mod its length], which no value, not even NaN, takes out of bounds."""
        table = table if isinstance(table, Term) else self.constant(table, ir.DataType.from_numpy(table.dtype))
        return table.take(self.cast(INT32) % (table.static_dim(0) or 256))

    def dim(self, axis: int) -> Term:
        """A dimension as a scalar."""
        size = self.static_dim(axis)
        return self.op("Shape").take(self.constant(axis, INT64)) if size is None else self.constant(size, INT64)

    def count_up(self) -> Term:
        """0, 1, ... up to this scalar."""
        return self.constant(0).op("Range", self, 1)


def inputs_of(builder: Builder, node: ir.Node, count: int) -> list[Term | None]:
    values = (optional_input(node, index) for index in range(count))
    return [None if value is None else Term(builder, value) for value in values]
