"""The acl runtime: contexts that belong to threads, memory, and streams that work only when synchronized."""

import ctypes
import itertools
import threading
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from tests.ascend.double.errors import insist, require
from tests.ascend.double.memory import Memory

TO_DEVICE, TO_HOST = 1, 2
FIRST_CONTEXT = 0x1000


@dataclass
class Stream:
    device: int
    queue: list = field(default_factory=list)  # each piece of work, with the blocks it uses
    faulted: bool = False


def store(address, value, kind=ctypes.c_void_p):
    insist(address, "a null pointer for a result")
    kind.from_address(address).value = value


class Runtime:
    """Methods are named after the C functions. Returning nothing means success."""

    def __init__(self, soc, devices, release):
        self.soc, self.devices, self.release = soc, devices, release
        self.memory = Memory()
        self.streams = {}
        self.traffic = Counter()
        self.initialized = False
        self._handles = itertools.count(0x100000, 16)
        self._opened = set()
        self._contexts = {}
        self._texts = {}

    @property
    def current_device(self):
        return self._contexts.get(threading.get_native_id())

    def _device(self):
        insist(self.current_device is not None, "this thread has no context", 107002)
        return self.current_device

    def _stream(self, handle):
        insist(handle in self.streams, "not a stream")
        insist(self.streams[handle].device == self._device(), "the stream belongs to another context", 107003)
        return self.streams[handle]

    def _lend(self, text):
        """A C string that lives until this thread's next one."""
        buffer = self._texts.setdefault(threading.get_native_id(), ctypes.create_string_buffer(4096))
        buffer.value = text.encode()[:4095]
        return ctypes.addressof(buffer)

    def enqueue(self, handle, work, blocks):
        stream = self._stream(handle)
        require(not stream.faulted, "the stream was stopped by an earlier fault", 507015)
        for block in blocks:
            block.users += 1
        stream.queue.append((work, blocks))

    def drain(self, handle, fault=False):
        stream = self._stream(handle)
        stream.faulted |= fault
        queue, stream.queue = stream.queue, []
        for _, blocks in queue:
            for block in blocks:
                block.users -= 1
        require(not stream.faulted, "the stream was stopped by an earlier fault", 507015)
        with np.errstate(all="ignore"):
            for work, _ in queue:
                work()

    def aclInit(self, config):
        require(not self.initialized, "repeated initialization", 100002)
        self.initialized = True

    def aclFinalize(self):
        insist(False, "aclFinalize tears down a runtime that other libraries may share")

    def aclrtResetDevice(self, device):
        insist(False, "aclrtResetDevice may destroy a context that other libraries share")

    def aclrtGetDeviceCount(self, count):
        require(self.devices, "no device was found", 207004)
        store(count, self.devices, ctypes.c_uint32)

    def aclrtGetSocName(self):
        return self._lend(self.soc)

    def aclsysGetVersionStr(self, package, version):
        require(package == b"runtime", "no such package", 100003)
        text = ".".join(map(str, self.release)).encode() + b"\0"
        ctypes.memmove(version, text, len(text))

    def aclrtSetDevice(self, device):
        insist(0 <= device < self.devices, "no such device", 107001)
        self._opened.add(device)
        self._contexts[threading.get_native_id()] = device

    def aclrtGetCurrentContext(self, context):
        require(self.current_device is not None, "this thread has no context", 107002)
        store(context, FIRST_CONTEXT + self.current_device)

    def aclrtSetCurrentContext(self, context):
        insist((context or 0) - FIRST_CONTEXT in self._opened, "not a context", 107002)
        self._contexts[threading.get_native_id()] = context - FIRST_CONTEXT

    def aclrtCreateStream(self, result):
        handle = next(self._handles)
        self.streams[handle] = Stream(self._device())
        store(result, handle)

    def aclrtDestroyStream(self, handle):
        insist(not self._stream(handle).queue, "destroying a stream that was not synchronized")
        del self.streams[handle]

    def aclrtSynchronizeStream(self, handle):
        self.traffic["synchronizations"] += 1
        self.drain(handle)

    def aclrtMalloc(self, result, size, policy):
        insist(policy in (0, 1, 2), "unknown allocation policy")
        store(result, self.memory.allocate(size, self._device()))
        self.traffic["allocations"] += 1

    def aclrtMallocHost(self, result, size):
        self._device()
        store(result, self.memory.allocate(size, None))
        self.traffic["allocations"] += 1

    def aclrtFree(self, address):
        self.memory.find(address, 1, self._device())
        self.memory.free(address, on_device=True)

    def aclrtFreeHost(self, address):
        self._device()
        self.memory.free(address, on_device=False)

    def _device_side(self, target, room, source, size, kind):
        insist(kind in (TO_DEVICE, TO_HOST), "unknown kind of copy")
        insist(0 < size <= room, "the copy is empty or larger than destMax")
        address = target if kind == TO_DEVICE else source
        block = self.memory.find(address, size, self._device())
        direction = "to device" if kind == TO_DEVICE else "to host"
        self.traffic.update({f"copies {direction}": 1, f"bytes {direction}": size})
        if kind == TO_DEVICE:
            return block, lambda: ctypes.memmove(block.view(address, size).ctypes.data, source, size)
        return block, lambda: ctypes.memmove(target, block.view(address, size).ctypes.data, size)

    def aclrtMemcpy(self, target, room, source, size, kind):
        block, copy = self._device_side(target, room, source, size, kind)
        insist(block.users == 0, "aclrtMemcpy does not wait for the stream")
        self.traffic["blocking copies"] += 1
        copy()

    def aclrtMemcpyAsync(self, target, room, source, size, kind, stream):
        block, copy = self._device_side(target, room, source, size, kind)
        pinned = self.memory.find(source if kind == TO_DEVICE else target, size, None)
        self.enqueue(stream, copy, [block, pinned])
