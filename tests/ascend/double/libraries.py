"""CANN's C interface, and the shared libraries that forward it to Python."""

import ctypes
import os
import subprocess
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint64
from ctypes import c_void_p as pointer

PHASE_2 = (c_int, pointer, c_uint64, pointer, pointer)
PRODUCT = (c_int, *[pointer] * 9, c_bool, c_bool, c_int64, pointer, pointer, pointer)

# Each prototype is the result, then the parameters.
RUNTIME = {
    "aclInit": (c_int, c_char_p),
    "aclFinalize": (c_int,),
    "aclrtGetDeviceCount": (c_int, pointer),
    "aclrtGetSocName": (pointer,),
    "aclrtSetDevice": (c_int, c_int),
    "aclrtResetDevice": (c_int, c_int),
    "aclrtGetCurrentContext": (c_int, pointer),
    "aclrtSetCurrentContext": (c_int, pointer),
    "aclrtCreateStream": (c_int, pointer),
    "aclrtDestroyStream": (c_int, pointer),
    "aclrtSynchronizeStream": (c_int, pointer),
    "aclrtMalloc": (c_int, pointer, c_size_t, c_int),
    "aclrtFree": (c_int, pointer),
    "aclrtMallocHost": (c_int, pointer, c_size_t),
    "aclrtFreeHost": (c_int, pointer),
    "aclrtMemcpy": (c_int, pointer, c_size_t, pointer, c_size_t, c_int),
    "aclrtMemcpyAsync": (c_int, pointer, c_size_t, pointer, c_size_t, c_int, pointer),
    "aclGetRecentErrMsg": (pointer,),
}
VERSION = {"aclsysGetVersionStr": (c_int, c_char_p, pointer)}
BASE = {
    "aclCreateTensor": (pointer, pointer, c_uint64, c_int, pointer, c_int64, c_int, pointer, c_uint64, pointer),
    "aclDestroyTensor": (c_int, pointer),
    "aclSetAclOpExecutorRepeatable": (c_int, pointer),
    "aclDestroyAclOpExecutor": (c_int, pointer),
}
EARLY_OPERATORS = {
    "aclnnDynamicQuantV2GetWorkspaceSize": (c_int, *[pointer] * 3, c_int64, *[pointer] * 5),
    "aclnnDynamicQuantV2": PHASE_2,
    "aclnnQuantMatmulWeightNzGetWorkspaceSize": PRODUCT,
    "aclnnQuantMatmulWeightNz": PHASE_2,
    "aclnnQuantMatmulV5GetWorkspaceSize": PRODUCT,
}
OPERATORS = EARLY_OPERATORS | {
    "aclnnQuantMatmulV5": PHASE_2,
    "aclnnDynamicQuantV3GetWorkspaceSize": (c_int, *[pointer] * 3, c_int64, c_bool, c_char_p, *[pointer] * 5),
    "aclnnDynamicQuantV3": PHASE_2,
}
PROTOTYPES = RUNTIME | VERSION | BASE | OPERATORS

LAYOUTS = {
    "split": {"acl_rt": RUNTIME | VERSION, "nnopbase": BASE, "opapi_math": {}, "opapi_nn": OPERATORS},
    "old": {"ascendcl": RUNTIME, "nnopbase": BASE, "opapi": OPERATORS},
    "half of V5": {"ascendcl": RUNTIME, "nnopbase": BASE, "aclnn_ops_infer": EARLY_OPERATORS},
    "runtime only": {"acl_rt": RUNTIME},
}
# Current releases still ship the old libraries. Here they lead nowhere, so a loader that prefers them fails.
DECOYS = {"split": {"ascendcl": RUNTIME, "opapi": OPERATORS}}

C_TYPES = {
    c_int: "int",
    c_int64: "long",
    c_uint64: "unsigned long",
    c_bool: "_Bool",
    c_char_p: "char*",
    pointer: "void*",
}
FINALIZED = 100001


def _forwarder(name, result, *parameters):
    declared = ", ".join(f"{C_TYPES[kind]} a{i}" for i, kind in enumerate(parameters)) or "void"
    passed = ", ".join(f"a{i}" for i in range(len(parameters)))
    unbound = "0" if result is pointer else FINALIZED
    return (
        f"{C_TYPES[result]} (*{name}_target)({declared});\n"
        f"{C_TYPES[result]} {name}({declared}) {{ return {name}_target ? {name}_target({passed}) : {unbound}; }}\n"
    )


def build(folder, layout):
    """Write an installation of CANN under `folder`, unless it is there, and return its root."""
    root = folder / layout
    if not root.exists():
        (root / "lib64").mkdir(parents=True)
        for library, functions in (LAYOUTS[layout] | DECOYS.get(layout, {})).items():
            source = "".join(_forwarder(name, *prototype) for name, prototype in functions.items())
            command = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-Wl,-Bsymbolic", "-x", "c", "-"]
            subprocess.run([*command, "-o", root / "lib64" / f"lib{library}.so"], input=source, text=True, check=True)
    return root


def targets(root):
    """Each function's name, and the variable that says where its calls go."""
    for library, functions in LAYOUTS[root.name].items():
        loaded = ctypes.CDLL(str(root / "lib64" / f"lib{library}.so"))
        for name in functions:
            yield name, pointer.in_dll(loaded, f"{name}_target")
