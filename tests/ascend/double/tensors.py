"""Tensor descriptors, and the values behind them."""

import math
from dataclasses import dataclass

import en_dtypes
import ml_dtypes
import numpy as np

from tests.ascend.double.memory import Block

ND, FRACTAL_NZ = 2, 29
TYPES = {
    0: ("FLOAT32", np.float32),
    1: ("FLOAT16", np.float16),
    2: ("INT8", np.int8),
    3: ("INT32", np.int32),
    4: ("UINT8", np.uint8),
    9: ("INT64", np.uint64),
    10: ("UINT64", np.uint64),
    27: ("BF16", ml_dtypes.bfloat16),
    29: ("INT4", ml_dtypes.int4),
    34: ("HIFLOAT8", en_dtypes.hifloat8),
    35: ("E5M2", ml_dtypes.float8_e5m2),
    36: ("E4M3FN", ml_dtypes.float8_e4m3fn),
    37: ("E8M0", ml_dtypes.float8_e8m0fnu),
    40: ("E2M1", ml_dtypes.float4_e2m1fn),
}
DTYPES = dict(TYPES.values())
FOUR_BITS = ("INT4", "E2M1")


@dataclass(frozen=True)
class Tensor:
    type: str
    shape: tuple
    storage: tuple
    format: int
    address: int
    block: Block | None = None

    @property
    def size(self):
        count = math.prod(self.storage)
        return -(-count // 2) if self.type in FOUR_BITS else count * np.dtype(DTYPES[self.type]).itemsize

    def read(self):
        data = self.block.view(self.address, self.size)
        if self.type in FOUR_BITS:
            data = np.stack([data & 15, data >> 4], axis=-1).ravel()[: math.prod(self.storage)]
        values = data.view(DTYPES[self.type]).reshape(self.storage)
        if self.format == FRACTAL_NZ:
            rows, columns = self.shape
            return (
                values.reshape(self.storage[0], -1, 32)
                .transpose(1, 0, 2)
                .reshape(-1, self.storage[0] * 32)[:rows, :columns]
            )
        return values

    def floats(self):
        """As float32. A 64-bit scale gives the 19 bits that the chip reads."""
        values = self.read()
        return cut_to_19_bits(values.astype(np.uint32)) if values.dtype == np.uint64 else values.astype(np.float32)

    def write(self, values):
        data = np.ascontiguousarray(values.astype(DTYPES[self.type])).reshape(-1).view(np.uint8)
        if self.type in FOUR_BITS:
            data = (data[0::2] & 15) | (data[1::2] << 4)
        self.block.view(self.address, self.size)[:] = data


def cut_to_19_bits(values):
    return (values.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


def as_int4(tensor):
    """An INT32 operand is eight INT4 to the element."""
    if tensor.type != "INT32":
        return tensor
    shape = (*tensor.shape[:-1], tensor.shape[-1] * 8)
    return Tensor("INT4", shape, shape, tensor.format, tensor.address, tensor.block)
