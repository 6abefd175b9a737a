"""Device memory, whose addresses fault when the host touches them, and pinned host memory."""

import ctypes
import mmap
from dataclasses import dataclass

import numpy as np

from tests.ascend.double.errors import insist, require

GARBAGE = 0xFF  # NaN in most float types
ADDRESS_SPACE = 1 << 36
PROT_NONE = 0


def padded(size):
    """What a kernel may touch of a tensor of this size."""
    return -(-size // 32) * 32 + 32


@dataclass(eq=False)
class Block:
    address: int
    size: int
    data: np.ndarray
    device: int | None  # None for pinned host memory
    users: int = 0  # pieces of queued work

    def view(self, address, size):
        return self.data[address - self.address :][:size]


class Memory:
    def __init__(self):
        reserve = ctypes.CDLL(None).mmap
        reserve.restype = ctypes.c_void_p
        reserve.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
        self._next = reserve(None, ADDRESS_SPACE, PROT_NONE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        self.blocks = {}
        self.capacity = 1 << 32

    def allocate(self, size, device):
        insist(size > 0, "an allocation of no bytes")
        data = np.full(padded(size), GARBAGE, np.uint8)
        if device is None:
            address = data.ctypes.data
        else:
            used = sum(block.size for block in self.blocks.values() if block.device == device)
            require(used + size <= self.capacity, "the device is out of memory", 207001)
            # Aligned as promised and no better, and never used again once freed.
            address = self._next + 64
            self._next += (size // 4096 + 2) * 4096
        self.blocks[address] = Block(address, size, data, device)
        return address

    def free(self, address, on_device):
        block = self.blocks.get(address)
        insist(block and (block.device is not None) == on_device, "freeing what was not allocated that way")
        insist(block.users == 0, "freeing memory that queued work still uses")
        block.data[:] = GARBAGE
        del self.blocks[address]

    def find(self, address, size, device):
        """The block that holds this range, on that device or (None) pinned on the host."""
        for block in self.blocks.values():
            if block.address <= (address or 0) < block.address + block.size:
                insist(block.device == device, f"memory of device {block.device} used as that of device {device}")
                insist(address + size <= block.address + block.size, "an access runs past the end of its allocation")
                return block
        insist(False, f"not an address of {'pinned host' if device is None else 'device'} memory")
