"""Brings a model into a form that ONNX Runtime loads: a path or bytes.

The rewriter takes longer to import than a fused model takes to load, so it is imported only for a model that needs it.
"""

import gc
import io
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeAlias

from ._native import DOMAIN, DOMAIN_VERSION
from .model_header import is_ort_format, opset_imports

if TYPE_CHECKING:
    import onnx
    import onnx_ir as ir

Model: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto"
Loadable: TypeAlias = str | bytes

_PROTOBUF_LIMIT = 2**31
# ONNX Runtime adds each domain that the process knows to the models it saves, with this version.
_FILLED_IN_VERSION = 1000


def stage(model: Model, fuse: bool, cleanup: ExitStack) -> Loadable:
    """The model, fused if that is asked for and it does not use our domain yet. `cleanup` removes any files made."""
    if isinstance(model, str | os.PathLike):
        with Path(model).open("rb") as file:
            if _loads_as_it_is(file, fuse):
                return os.fspath(model)
    elif isinstance(model, bytes):
        if _loads_as_it_is(io.BytesIO(model), fuse):
            return model
    elif "onnx" in sys.modules and isinstance(model, sys.modules["onnx"].ModelProto):
        fuse = _needs_fusing({opset.domain: opset.version for opset in model.opset_import}, fuse)
        if not fuse and (content := _serialized(model)):
            return content
    else:
        raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}")

    staged = _rewritten(model, fuse, cleanup)
    gc.collect()  # the graph has cycles, and its weights should go before ONNX Runtime makes its own copies
    return staged


def stage_with_types(model: Model, cleanup: ExitStack) -> Loadable:
    """The model with the type of every value declared. ONNX Runtime needs that of our outputs if a rank is unknown."""
    from .rewrite.cleanup import prepare

    loaded = _load(model)
    prepare(loaded)
    return loadable(loaded, cleanup)


def check_data_files(model: Model) -> None:
    """Says which data file is wrong and how, where ONNX Runtime reports only an offset out of bounds."""
    _load(model)


def _loads_as_it_is(file: BinaryIO, fuse: bool) -> bool:
    imports = opset_imports(file)
    return not _needs_fusing(imports, fuse) if imports else is_ort_format(file)


def _needs_fusing(imports: dict[str, int], fuse: bool) -> bool:
    if imports.get(DOMAIN) == _FILLED_IN_VERSION:
        return fuse
    if imports.get(DOMAIN, 0) > DOMAIN_VERSION:
        raise ValueError(
            f"the model needs version {imports[DOMAIN]} of {DOMAIN} and this package has version {DOMAIN_VERSION}: "
            "upgrade onnxruntime-ep-ascend"
        )
    return fuse and DOMAIN not in imports


def _serialized(model: "onnx.ModelProto") -> bytes | None:
    from google.protobuf.message import EncodeError

    try:
        content: bytes = model.SerializeToString()
    except EncodeError:
        return None
    return content if len(content) < _PROTOBUF_LIMIT else None


def _load(model: Model) -> "ir.Model":
    import onnx
    from google.protobuf.message import DecodeError

    from .rewrite.files import load_model

    try:
        return load_model(onnx.ModelProto.FromString(model) if isinstance(model, bytes) else model)
    except DecodeError as error:
        raise ValueError("the bytes are not an ONNX model, or they were cut short") from error


def _rewritten(model: Model, fuse: bool, cleanup: ExitStack) -> Loadable:
    loaded = _load(model)
    changed = False
    if fuse:
        from .fusion import fuse_model

        changed = fuse_model(loaded).changed
    if not changed and isinstance(model, str | os.PathLike):
        return os.fspath(model)
    return loadable(loaded, cleanup)


def loadable(model: "ir.Model", cleanup: ExitStack) -> Loadable:
    """The model as bytes, or as a temporary file if it has external data."""
    from .rewrite.files import has_external_data, save_model, serialize_model

    if not has_external_data(model):
        return serialize_model(model)
    # A session reads or maps all its weights while it is created, so the files can go as soon as it stands.
    path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="ort-ascend-")), "model.onnx")
    save_model(model, path)
    return str(path)
