"""The whole double: it takes each call from the libraries, injects faults and keeps the record."""

import atexit
import contextlib
import ctypes
import os
import threading
import traceback
from functools import partial

from tests.ascend.double.errors import Failure, Misuse, insist
from tests.ascend.double.libraries import PROTOTYPES, targets
from tests.ascend.double.operators import Operators

SOC_NAMES = {"a2": "Ascend910B3", "a3": "Ascend910_9382", "950": "Ascend950PR_9599", "310p": "Ascend310P3"}
INJECTED = "injected fault"
# A caller can do nothing about a release that fails, so these do their job and then report the fault.
RELEASES = {
    "aclrtFree",
    "aclrtFreeHost",
    "aclrtDestroyStream",
    "aclDestroyTensor",
    "aclSetAclOpExecutorRepeatable",
    "aclDestroyAclOpExecutor",
}


def _unbind(target, callback):
    """Keeps the callback alive until exit. Every call fails from then on, as it does once torch_npu has finalized."""
    target.value = None


class Cann(Operators):
    def __init__(self, soc, devices=1, release=(9, 2, 0)):
        super().__init__({name: chip for chip, name in SOC_NAMES.items()}.get(soc), soc, devices, release)
        self.calls = []  # the name of every call so far
        self.misuses, self.refusals = [], []
        self.fail_at = None  # an index into `calls`, or the name of the function whose next call fails
        self.before_call = lambda name: None  # lets a test hold a thread back
        self._errors = {}
        self._lock = threading.RLock()

    def install(self, root):
        """Answer for the libraries under `root`, and point ASCEND_HOME_PATH at them."""
        os.environ["ASCEND_HOME_PATH"] = str(root)
        for name, target in targets(root):
            callback = ctypes.CFUNCTYPE(*PROTOTYPES[name])(partial(self._call, name))
            target.value = ctypes.cast(callback, ctypes.c_void_p).value
            atexit.register(_unbind, target, callback)
        return self

    def leaks(self):
        alive = {
            "blocks": self.memory.blocks,
            "streams": self.streams,
            "tensors": self.tensors,
            "executors": self.executors,
        }
        return {kind: len(objects) for kind, objects in alive.items() if objects}

    def aclGetRecentErrMsg(self):
        message = self._errors.pop(threading.get_native_id(), None)
        return message and self._lend(message)

    def _call(self, name, *arguments):
        self.before_call(name)
        with self._lock:
            self.calls.append(name)
            try:
                insist(self.initialized or name in ("aclInit", "aclGetRecentErrMsg"), "aclInit comes first", 100001)
                if self.fail_at in (len(self.calls) - 1, name):
                    self._inject(name, arguments)
                return self._method(name)(*arguments) or 0
            except Failure as failure:
                message, code = str(failure), failure.code
                if isinstance(failure, Misuse):
                    self.misuses.append(f"{name}: {message}")
                elif name.endswith("GetWorkspaceSize") and message != INJECTED:
                    self.refusals.append(f"{name}: {message}")
            except Exception:  # ctypes would swallow it
                message, code = "the double is broken", 500001
                self.misuses.append(traceback.format_exc())
            self._errors[threading.get_native_id()] = f"EZ9999: {message}\n        TraceBack (most recent call last):\n"
            return 0 if PROTOTYPES[name][0] is ctypes.c_void_p else code

    def _method(self, name):
        return getattr(self, name, None) or partial(self.phase_2, name.removeprefix("aclnn"))

    def _inject(self, name, arguments):
        self.fail_at = None
        if name in RELEASES:
            self._method(name)(*arguments)
        elif name == "aclrtSynchronizeStream":
            with contextlib.suppress(Failure):
                self.drain(*arguments, fault=True)
        elif not hasattr(self, name):
            del self.executors[arguments[2]]  # phase 2 frees its executor whatever happens
        raise Failure(INJECTED, 361001 if name.startswith("aclnn") else 507015)
