"""Float weights to codes and scales."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ..numpy_ops import dynamic_quant
from ..operands import from_hifloat8, to_hifloat8
from ..rewrite.codes import dequantize_linear, from_e8m0
from ..rewrite.constants import Array, Tensor, lazy_tensor
from .int4 import quantize_int4
from .recipes import Recipe
from .smoothing import Smoothing

_CHUNK = 1 << 17  # elements: a chunk's temporaries stay in the cache
_FINEST_HIFLOAT8 = 15  # the largest value with all three mantissa bits

_Chunk = tuple[Array, Array, Array | None]  # a Term's parts for some rows


@dataclass(frozen=True)
class Term:
    """Codes [n, k]. Scales and zero points are [n, groups], or MX pairs."""

    codes: Tensor
    scale: Tensor
    zero_point: Tensor | None


@dataclass(frozen=True)
class Encoded:
    terms: list[Term]  # the weight, and its residual if the recipe has one
    drift: Array | None  # [n]: what rounding the weight takes off the average output


def encode(matrix: Array, recipe: Recipe, smoothing: Smoothing, scratch: Path) -> Encoded:
    """Quantizes a matrix [n, k]. The result waits in `scratch`, so that memory does not grow with the model."""
    group = recipe.group_for(matrix.shape[1])
    terms: list[list[_Chunk]] = [[] for _ in range(1 + recipe.weight_residual)]
    drifts = []
    for rows in row_chunks(matrix):
        if smoothing.multipliers is not None:
            rows /= smoothing.multipliers
        for chunks in terms:
            chunks.append(_encode_rows(rows, recipe, group, smoothing.importance))
            if recipe.weight_residual or smoothing.mean is not None:
                rows -= _decode_rows(*chunks[-1], recipe, group)
        if smoothing.mean is not None:
            drifts.append(np.einsum("nk,k->n", rows, smoothing.mean))
    return Encoded([_joined(chunks, scratch) for chunks in terms], np.concatenate(drifts) if drifts else None)


def _joined(chunks: list[_Chunk], scratch: Path) -> Term:
    codes, scales, zero_points = zip(*chunks, strict=True)
    return Term(
        _set_aside(np.concatenate(codes), scratch),
        _set_aside(np.concatenate(scales), scratch),
        None if zero_points[0] is None else _set_aside(np.concatenate(zero_points), scratch),
    )


def row_chunks(matrix: Array) -> Iterator[Array]:
    """Copies of a few rows at a time, as float32."""
    step = max(_CHUNK // matrix.shape[1], 16)
    for start in range(0, len(matrix), step):
        yield matrix[start : start + step].astype(np.float32, order="C")


def _encode_rows(rows: Array, recipe: Recipe, group: int, importance: Array) -> _Chunk:
    if recipe.weight == "int4":
        return quantize_int4(rows, group or rows.shape[1], importance, recipe.weight_zero_points)
    if recipe.weight == "hifloat8":
        # DynamicQuantV3 would scale a row up to 32768, where the format has a single mantissa bit.
        scale = np.abs(rows).max(axis=1, keepdims=True) / np.float32(_FINEST_HIFLOAT8)
        return to_hifloat8(rows / np.where(scale > 0, scale, 1)), scale, None
    size = recipe.hadamard_size_for(rows.shape[1])
    codes, scale = dynamic_quant(
        rows,
        dst_type=recipe.weight,
        quant_mode="pergroup",
        group_size=group or rows.shape[1],
        scale_type="float8_e8m0fnu" if recipe.microscaled else "float32",
        scale_rounding=recipe.scale_rounding or "floor",
        hadamard_size=size,
        threads=1,
    )
    # Transforming both operands multiplies their product by the size.
    return codes, scale / np.float32(size) if size else scale, None


def _decode_rows(codes: Array, scale: Array, zero_point: Array | None, recipe: Recipe, group: int) -> Array:
    if recipe.microscaled:
        scale = from_e8m0(scale).reshape(len(scale), -1)
    values = from_hifloat8(codes) if recipe.weight == "hifloat8" else codes
    rows = dequantize_linear(values, scale, zero_point, axis=1, block=group or codes.shape[1])
    size = recipe.hadamard_size_for(codes.shape[1])
    return (rows.reshape(-1, size) @ _hadamard_matrix(size)).reshape(rows.shape) if size else rows


@cache
def _hadamard_matrix(size: int) -> Array:
    return np.kron([[1, 1], [1, -1]], _hadamard_matrix(size // 2) if size > 2 else 1).astype(np.float32)


def _set_aside(array: Array, scratch: Path) -> Tensor:
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as file:
        file.write(array.tobytes())
    path, dtype, shape = file.name, array.dtype, array.shape
    return lazy_tensor(lambda: np.fromfile(path, dtype).reshape(shape), ir.DataType.from_numpy(dtype), shape)
