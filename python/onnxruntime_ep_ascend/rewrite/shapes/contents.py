"""The elements of the short tensors from which exporters compute shapes and scales."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import onnx_ir as ir

from .sizes import Symbolic, product, quotient, total

Item: TypeAlias = int | float | Symbolic | None  # None is unknown
Items: TypeAlias = tuple[Item, ...]
MOST_ITEMS = 8

_ON_NUMBERS: dict[str, Callable[..., float]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Pow": math.pow,
    "Neg": operator.neg,
    "Sqrt": math.sqrt,
    "Floor": math.floor,
    "Reciprocal": lambda x: 1 / x,
    "Equal": operator.eq,
    "Mod": lambda a, b: a % b if a >= 0 and b > 0 else math.nan,
    "Max": lambda *operands: max(operands),
    "Min": lambda *operands: min(operands),
    "Cast": lambda x: x,
}
_WHOLE = (ir.DataType.INT64, ir.DataType.INT32)


def elementwise(op_type: str, operands: Sequence[Items | None], dtype: ir.DataType | None) -> Items | None:
    known = [items for items in operands if items]
    if len(known) < len(operands) or (op_type not in _ON_NUMBERS and op_type != "Where"):
        return None
    length = max(map(len, known))
    columns = zip(*(items * length if len(items) == 1 else items for items in known), strict=True)
    return tuple(_item(op_type, column, dtype) for column in columns)


def _item(op_type: str, operands: Items, dtype: ir.DataType | None) -> Item:
    if op_type == "Where":
        return operands[1 if operands[0] else 2] if isinstance(operands[0], int) else None
    numbers = [item for item in operands if isinstance(item, int | float)]
    if len(numbers) == len(operands):
        return _number(op_type, numbers, dtype)
    sizes = [item for item in operands if isinstance(item, Symbolic) or (isinstance(item, int) and item >= 0)]
    if op_type == "Equal" and len(sizes) == 1 and numbers and numbers[0] < 0:
        return False
    if len(sizes) < len(operands) or dtype not in _WHOLE:
        return None
    if op_type == "Mul":
        result = product(sizes)
        return None if isinstance(result, Symbolic) and len(result.unknowns) > MOST_ITEMS else result
    if op_type == "Div":
        return quotient(*sizes)
    return total(sizes) if op_type in ("Add", "Cast") else None


def _number(op_type: str, operands: Sequence[float], dtype: ir.DataType | None) -> Item:
    try:
        result = _ON_NUMBERS[op_type](*operands)
    except (ArithmeticError, ValueError):
        return None
    if not abs(result) < 2**31 or dtype is None:  # beyond this, types overflow or round
        return result if op_type == "Cast" and dtype == ir.DataType.INT64 and isinstance(result, int) else None
    if dtype in _WHOLE:
        return int(result)
    if dtype == ir.DataType.BOOL:
        return bool(result)
    return float(dtype.numpy().type(result)) if dtype in (ir.DataType.FLOAT, ir.DataType.DOUBLE) else None
