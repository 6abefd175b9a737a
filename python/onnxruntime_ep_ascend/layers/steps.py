"""Elementwise's steps as data: what they compute, which of them cancel, and the node that runs them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from ..rewrite.builder import Builder
from ..rewrite.codes import dequantize_linear, quantize_linear
from ..rewrite.constants import Array
from ..rewrite.emission import emit_elementwise

MOST_STEPS = 16
OPERAND_COUNTS = {"add": 1, "mul": 1, "div": 1, "lookup": 1, "quantize": 2, "dequantize": 2}
GRID_STEPS = ("quantize", "dequantize")
ARITHMETIC: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "div": np.divide}


def erf(x: Array) -> Array:
    return np.array([math.erf(number) for number in x.tolist()], x.dtype)


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x * sigmoid(x),
}


@dataclass(frozen=True, eq=False)
class Step:
    kind: str
    constants: tuple[Array, ...] = ()  # each of rank 0, or of rank 1 with a number for each column
    tensors: tuple[ir.Value, ...] = ()  # in place of the constants
    dtype: ir.DataType = ir.DataType.FLOAT  # of the tensor that holds its result

    @property
    def by_column(self) -> bool:
        """Whether an element's result depends only on its value and its column."""
        return not self.tensors and self.kind not in ("swiglu", "mask")

    @property
    def uniform(self) -> bool:
        """Whether all elements are treated alike, so that the step commutes with reshapes and transposes."""
        return self.by_column and (self.kind == "lookup" or all(constant.ndim == 0 for constant in self.constants))

    def for_columns(self, columns: Array) -> "Step":
        if self.uniform:
            return self
        return replace(self, constants=tuple(row[columns] if row.ndim else row for row in self.constants))

    def __call__(self, x: Array) -> Array:
        """A uniform step's result for a vector."""
        if self.kind == "quantize":
            return quantize_linear(x, self.constants[0], self.constants[1], self.dtype).astype(np.float32)
        if self.kind == "dequantize":
            return dequantize_linear(x, self.constants[0], self.constants[1])
        if self.kind == "lookup":
            return np.asarray(self.constants[0][x.astype(np.int64) & 255])
        with np.errstate(all="ignore"):
            result = (
                ACTIVATIONS[self.kind](x) if self.kind in ACTIVATIONS else ARITHMETIC[self.kind](x, *self.constants)
            )
        return np.asarray(result)


def arithmetic(kind: str, operand: Array | float) -> Step:
    row = np.asarray(operand, np.float32)
    mantissa, exponent = np.frexp(row)
    if kind == "div" and np.all((abs(mantissa) == 0.5) & (abs(exponent) < 100)):
        return Step("mul", (np.asarray(1 / row),))  # exact for a power of two, and much quicker
    return Step(kind, (row,))


def grid_step(kind: str, scale: Array, zero_point: Array) -> Step:
    dtype = ir.DataType.from_numpy(zero_point.dtype) if kind == "quantize" else ir.DataType.FLOAT
    return Step(kind, (scale, zero_point), dtype=dtype)


def all_codes(dtype: ir.DataType) -> Array:
    """Every 8-bit value as a float, in the order of a lookup table."""
    return np.arange(256, dtype=np.uint8).view(dtype.numpy()).astype(np.float32)


def signed_codes(codes: Array) -> Array:
    return np.asarray(codes.astype(np.int16) - 128, np.int8) if codes.dtype == np.uint8 else codes


def signed(step: Step, kind: str | None = None) -> Step:
    """A quantize or dequantize step on the same grid of numbers, with int8 codes."""
    scale, zero_point = step.constants
    return grid_step(kind or step.kind, scale, signed_codes(zero_point))


def _same_grid(one: Step, other: Step) -> bool:
    if not (one.constants and other.constants):
        return False
    return all(map(np.array_equal, signed(one).constants, signed(other).constants))


def simplified(steps: Iterable[Step], source_type: ir.DataType | None) -> list[Step]:
    """The same function, bit for bit, in fewer steps."""
    kept: list[Step] = []
    for step in steps:
        last = kept[-1] if kept else Step("")
        if last.kind == "lookup" and last.constants and step.uniform:
            kept[-1] = Step("lookup", (step(last.constants[0]),), dtype=step.dtype)
            continue
        if step.kind == "quantize" and last.kind == "dequantize" and _same_grid(last, step):
            before = kept[-2] if len(kept) > 1 else None
            codes = ir.DataType.from_numpy(last.constants[1].dtype)
            if before is not None and before.kind == "quantize" and before.dtype == codes and _same_grid(before, step):
                kept[-2:] = [step]
                continue
            if (source_type if before is None else before.dtype) == codes == step.dtype:
                kept.pop()
                continue
        if not (step.kind == "quantize" and _drop_requantization(kept, step)):
            kept.append(step)
    return kept


def _drop_requantization(kept: list[Step], step: Step) -> bool:
    """Cuts the steps back to their last `quantize`, if with this one they would give all its codes back."""
    start = next((index for index in reversed(range(len(kept))) if kept[index].kind == "quantize"), None)
    if start is None or kept[start].dtype != step.dtype or not all(each.uniform for each in (*kept[start + 1 :], step)):
        return False
    results = codes = all_codes(step.dtype)
    for each in (*kept[start + 1 :], step):
        results = each(results)
    if np.array_equal(results, codes):
        del kept[start + 1 :]
        return True
    return False


def split_factor(steps: Sequence[Step]) -> tuple[list[Step], float]:
    """Takes the multiplications and divisions by one number off the end, and gives their product."""
    rest, factor = list(steps), 1.0
    while rest and _is_factor(rest[-1]):
        step = rest.pop()
        factor *= float(step.constants[0]) ** (1 if step.kind == "mul" else -1)
    return rest, factor


def _is_factor(step: Step) -> bool:
    return step.kind in ("mul", "div") and step.uniform and 0 < abs(float(step.constants[0])) < math.inf


def operands_of(builder: Builder, steps: Iterable[Step]) -> list[ir.Value]:
    operands: list[ir.Value] = []
    for step in steps:
        # Never rank 0, which ONNX Runtime would show to our shape inference as an unknown rank.
        operands += step.tensors or [builder.constant(np.atleast_1d(row), step.kind) for row in step.constants]
    return operands


def emit_steps(builder: Builder, x: ir.Value, steps: Sequence[Step]) -> ir.Value:
    """`x` itself if there are no steps."""
    for start in range(0, len(steps), MOST_STEPS):
        part = steps[start : start + MOST_STEPS]
        x = emit_elementwise(builder, x, [step.kind for step in part], operands_of(builder, part), part[-1].dtype)
    return x
