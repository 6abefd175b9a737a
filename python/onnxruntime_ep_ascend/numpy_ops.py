"""DynamicQuantV3 and QuantMatmulV5 on NumPy arrays, run by the provider's CPU kernels."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native

Array: TypeAlias = NDArray[Any]

_QUANT_MATMUL = "QuantMatmulV5"
_SLOTS = _native.describe_node(_QUANT_MATMUL, {})[1]


def dynamic_quant(
    x: ArrayLike,
    smooth_scales: ArrayLike | None = None,
    group_index: ArrayLike | None = None,
    *,
    dst_type: DTypeLike = "int8",
    is_symmetrical: bool | int = True,
    quant_mode: str = "pertoken",
    group_size: int = 0,
    scale_type: DTypeLike = "float32",
    scale_rounding: str = "floor",
    amax_floor: float = 0.0,
    hadamard_size: int = 0,
    threads: int | None = None,
) -> tuple[Array, ...]:
    """Quantize `x` with scales taken from its own values.

    Returns `(y, scale)`, or `(y, scale, offset)` when not symmetrical; `x` is about `(y - offset) * scale`.
    The keywords are DynamicQuantV3's attributes. `threads` defaults to all processors and never changes the result.
    """
    attributes = {
        "dst_type": dst_type,
        "is_symmetrical": is_symmetrical,
        "quant_mode": quant_mode,
        "group_size": group_size,
        "scale_type": scale_type,
        "scale_rounding": scale_rounding,
        "amax_floor": amax_floor,
        "hadamard_size": hadamard_size,
    }
    return _native.run("DynamicQuantV3", attributes, (x, smooth_scales, group_index), threads)


class PackedWeight:
    """An `x2` for `quant_matmul` that is laid out for the kernels once, at its first use, instead of at every call.

    It takes everything that describes the weight, and keeps a copy of each array. Threads may share it.
    """

    def __init__(
        self,
        x2: ArrayLike,
        *,
        x2_scale: ArrayLike | None = None,
        x2_zero_point: ArrayLike | None = None,
        x2_offset: ArrayLike | None = None,
        y_scale: ArrayLike | None = None,
        y_offset: ArrayLike | None = None,
        bias: ArrayLike | None = None,
        transpose_x2: bool | int = False,
        group_size: int = 0,
        hifloat8: bool | int = False,
        x2_format: str = "nd",
        n: int = 0,
    ) -> None:
        given = (None, x2, None, x2_scale, y_scale, None, x2_offset, y_offset, bias, x2_zero_point)
        self._constants = [None if value is None else _native.as_array(value).copy() for value in given]
        self._attributes = _native.describe_node(
            _QUANT_MATMUL, _weight_attributes(transpose_x2, group_size, hifloat8, x2_format, n)
        )[0]
        self._programs: dict[tuple[Any, ...], _native.CompiledOperator] = {}

    def __getstate__(self) -> dict[str, Any]:
        # A layout suits one instruction set, so another process packs again.
        return {**self.__dict__, "_programs": {}}

    def _multiply(self, inputs: tuple[ArrayLike | None, ...], attributes: dict[str, Any], threads: int | None) -> Array:
        arrays = [None if value is None else _native.as_array(value) for value in inputs]
        x1 = arrays[0]
        # An NZ weight's padding hides k, so x1's is part of what a layout is made for.
        k_axis = -2 if attributes["transpose_x1"] else -1
        x1_form = (x1.ndim, x1.shape[k_axis]) if x1 is not None and x1.ndim > 1 else None
        key = (x1_form, *attributes.values(), *[None if array is None else array.dtype for array in arrays])
        if key not in self._programs:
            self._programs[key] = self._compile(arrays, {**attributes, **self._attributes}, k_axis)
        return self._programs[key].run(arrays, threads)[0]

    def _compile(self, arrays: list[Array | None], attributes: dict[str, Any], k_axis: int) -> _native.CompiledOperator:
        call = []
        for name, array, constant in zip(_SLOTS, arrays, self._constants, strict=True):
            if array is not None and name not in ("x1", "x1_scale", "x1_offset", "bias"):
                raise ValueError(f"{name} is given beside a PackedWeight; give it to PackedWeight instead")
            if array is not None and constant is not None:
                raise ValueError(f"{name} is given to both PackedWeight and quant_matmul; expected it once")
            value = constant if array is None else array
            call.append(None if value is None else (value.dtype.name, value.shape))
        _native.resolve(_QUANT_MATMUL, attributes, call)

        fed: list[tuple[str, list[int | None] | None] | None]
        fed = [None if array is None else (array.dtype.name, None) for array in arrays]
        x1 = np.asarray(arrays[0])
        x1_shape: list[int | None] = [None] * x1.ndim
        x1_shape[k_axis] = x1.shape[k_axis]
        fed[0] = (x1.dtype.name, x1_shape)
        return _native.CompiledOperator(_QUANT_MATMUL, attributes, self._constants, fed)


def quant_matmul(
    x1: ArrayLike,
    x2: ArrayLike | PackedWeight,
    x1_scale: ArrayLike | None = None,
    x2_scale: ArrayLike | None = None,
    y_scale: ArrayLike | None = None,
    x1_offset: ArrayLike | None = None,
    x2_offset: ArrayLike | None = None,
    y_offset: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    x2_zero_point: ArrayLike | None = None,
    *,
    transpose_x1: bool | int = False,
    transpose_x2: bool | int = False,
    group_size: int = 0,
    out_type: DTypeLike = "float32",
    hifloat8: bool | int = False,
    x2_format: str = "nd",
    n: int = 0,
    bias_after_scale: bool | int = False,
    threads: int | None = None,
) -> Array:
    """Multiply quantized matrices: `((x1 - x1_offset) * x1_scale) @ ((x2 - x2_zero_point) * x2_scale) + bias`.

    The arguments are the inputs and attributes of QuantMatmulV5, whose types and shapes choose the mode. Wrap an `x2`
    that is used again in `PackedWeight`. `threads` defaults to all processors and never changes the result.
    """
    attributes = {"transpose_x1": transpose_x1, "out_type": out_type, "bias_after_scale": bias_after_scale}
    of_weight = _weight_attributes(transpose_x2, group_size, hifloat8, x2_format, n)
    rest = (x1_scale, x2_scale, y_scale, x1_offset, x2_offset, y_offset, bias, x2_zero_point)
    if not isinstance(x2, PackedWeight):
        return _native.run(_QUANT_MATMUL, attributes | of_weight, (x1, x2, *rest), threads)[0]
    if of_weight != _DEFAULT_WEIGHT_ATTRIBUTES:
        for name, value in of_weight.items():
            if value not in (_DEFAULT_WEIGHT_ATTRIBUTES[name], x2._attributes[name]):
                raise ValueError(f"{name} is given beside a PackedWeight; give it to PackedWeight instead")
    return x2._multiply((x1, None, *rest), attributes, threads)


def _weight_attributes(transpose_x2: int, group_size: int, hifloat8: int, x2_format: str, n: int) -> dict[str, Any]:
    return {
        "transpose_x2": transpose_x2,
        "group_size": group_size,
        "hifloat8": hifloat8,
        "x2_format": x2_format,
        "n": n,
    }


_DEFAULT_WEIGHT_ATTRIBUTES = _weight_attributes(False, 0, False, "nd", 0)
