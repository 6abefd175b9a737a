"""The aclnn layer: tensor descriptors, single-use executors and the two phases of each operator."""

import ctypes
import itertools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from tests.ascend.double import dynamic_quant, matmul_arithmetic, matmul_rules
from tests.ascend.double.errors import insist, require
from tests.ascend.double.memory import GARBAGE, padded
from tests.ascend.double.runtime import Runtime, store
from tests.ascend.double.tensors import FRACTAL_NZ, ND, TYPES, Tensor


@dataclass
class Executor:
    operator: str
    work: Callable
    handles: list
    inputs: list
    outputs: list
    workspace_size: int
    repeatable: bool = False


def _dims(address, count):
    return tuple((ctypes.c_int64 * count).from_address(address))


class Operators(Runtime):
    def __init__(self, chip, *runtime):
        super().__init__(*runtime)
        self.chip = chip
        self.tensors, self.executors = {}, {}
        self.launches = Counter()  # by operator and device
        self.refuses = lambda operator, inputs: False  # lets a test make phase 1 refuse
        self.miscomputes = lambda operator, outputs: False  # lets a test spoil the results

    def aclCreateTensor(self, dims, rank, kind, strides, offset, layout, storage, storage_rank, address):
        shape, stored = _dims(dims, rank), _dims(storage, storage_rank)
        insist(kind in TYPES and layout in (ND, FRACTAL_NZ), "unknown type or format")
        insist(offset == 0 and _dims(strides, rank) == tuple(math.prod(shape[i + 1 :]) for i in range(rank)), "strides")
        insist(layout != ND or stored == shape, "V5 checks the storage shape, so for ND it must be the view's")
        insist(address and address % 32 == 0, "tensor data must be aligned to 32 bytes")
        handle = next(self._handles)
        self.tensors[handle] = Tensor(TYPES[kind][0], shape, stored, layout, address)
        return handle

    def aclDestroyTensor(self, handle):
        insist(self.tensors.pop(handle, None), "not a tensor")

    def aclSetAclOpExecutorRepeatable(self, handle):
        insist(handle in self.executors, "not an executor")
        self.executors[handle].repeatable = True

    def aclDestroyAclOpExecutor(self, handle):
        insist(handle in self.executors and self.executors[handle].repeatable, "not a repeatable executor")
        del self.executors[handle]

    def _look_up(self, handles):
        insist(all(handle in self.tensors for handle in handles if handle), "not a tensor")
        tensors = [self.tensors.get(handle) for handle in handles]
        return [t and replace(t, block=self.memory.find(t.address, t.size, self._device())) for t in tensors]

    def _phase_1(self, operator, input_handles, output_handles, prepare, size, executor):
        inputs, outputs = self._look_up(input_handles), self._look_up(output_handles)
        require(not self.refuses(operator, inputs), "do tiling failed", 561002)
        work = prepare(inputs, outputs)
        inputs, outputs = [t for t in inputs if t], [t for t in outputs if t]
        needed = 0 if operator == "DynamicQuantV3" else 1000 + outputs[0].size
        handle = next(self._handles)
        self.executors[handle] = Executor(operator, work, [*input_handles, *output_handles], inputs, outputs, needed)
        store(size, needed, ctypes.c_uint64)
        store(executor, handle)

    def phase_2(self, operator, workspace, size, handle, stream):
        executor = self.executors.get(handle)
        insist(executor and executor.operator == operator, "not a live executor of this operator")
        if not executor.repeatable:
            del self.executors[handle]
        self._look_up(executor.handles)
        insist(size == executor.workspace_size and bool(workspace) == bool(size), "not the workspace asked for")
        written = list(executor.outputs)
        if size:
            insist(workspace % 32 == 0, "the workspace must be aligned to 32 bytes")
            written.append(
                Tensor("UINT8", (size,), (size,), ND, workspace, self.memory.find(workspace, size, self._device()))
            )
        for one, other in itertools.product(written, written + executor.inputs):
            apart = one.address + self._reach(one) <= other.address or other.address + other.size <= one.address
            insist(one is other or apart, "an output or its padding overlaps another operand")

        def work():
            for tensor in written:
                tensor.block.view(tensor.address, self._reach(tensor))[:] = GARBAGE
            executor.work()
            if self.miscomputes(operator, executor.outputs):
                first = executor.outputs[0]
                first.block.view(first.address, first.size)[-4:] ^= 0x44

        self.enqueue(stream, work, [tensor.block for tensor in written + executor.inputs])
        self.launches[operator, self._device()] += 1

    def _reach(self, tensor):
        return padded(tensor.size) - 32 * (self.chip == "950")

    def _quantization(self, operator, inputs, dst_type, symmetric, mode, outputs, *results):
        def prepare(inputs, outputs):
            return dynamic_quant.prepare(self.chip, *inputs, dst_type, symmetric, mode, *outputs)

        self._phase_1(operator, inputs, outputs, prepare, *results)

    def aclnnDynamicQuantV2GetWorkspaceSize(self, *a):
        self._quantization("DynamicQuantV2", a[:3], a[3], a[6] is None, "pertoken", a[4:7], *a[7:])

    def aclnnDynamicQuantV3GetWorkspaceSize(self, *a):
        require(self.chip == "950", "DynamicQuantV3 is not supported on this SoC", 561000)
        insist(a[5] is not None, "quantMode is not checked for null")
        self._quantization("DynamicQuantV3", a[:3], a[3], a[4], a[5].decode(), a[6:9], *a[9:])

    def _product(self, operator, a):
        def prepare(inputs, outputs):
            call = matmul_rules.Call(self.chip, self.release, *inputs, *a[9:12], *outputs)
            mode = matmul_rules.accept(call, weight_nz=operator == "QuantMatmulWeightNz")
            return lambda: matmul_arithmetic.compute(mode, call)

        self._phase_1(operator, a[:9], a[12:13], prepare, *a[13:])

    def aclnnQuantMatmulV5GetWorkspaceSize(self, *arguments):
        self._product("QuantMatmulV5", arguments)

    def aclnnQuantMatmulWeightNzGetWorkspaceSize(self, *arguments):
        self._product("QuantMatmulWeightNz", arguments)
