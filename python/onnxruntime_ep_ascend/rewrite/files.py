"""Reading and writing models. Weights stay on disk until they are needed, and an output appears whole or not at all."""

import errno
import logging
import math
import os
import shutil
import tempfile
from itertools import chain, count
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from ..progress import Progress, no_progress
from .external_data import attach_data, check_downloaded

ModelSource = str | os.PathLike[str] | onnx.ModelProto

LARGEST_SINGLE_FILE = 2_000_000_000  # of tensor data: protobuf stops at 2 GiB, and the graph needs room too
_SMALLEST_EXTERNAL_TENSOR = 1024  # ONNX Runtime's shape inference cannot read external shapes and axes
_MODEL_FILE, _DATA_FILES = "ascend.model_file", "ascend.data_files"

# It logs a page about a broken model before we raise one line, and Python prints that unless there is a handler.
logging.getLogger("onnx_ir").addHandler(logging.NullHandler())


def load_model(source: ModelSource) -> ir.Model:
    """The model in a file or a ModelProto, in execution order. The source itself is never changed."""
    if isinstance(source, onnx.ModelProto):
        path, proto = None, onnx.ModelProto()
        proto.CopyFrom(source)
    elif isinstance(source, str | os.PathLike):
        path = Path(source)
        proto = _read_proto(path)
    else:
        raise TypeError(f"a model is a path or an onnx.ModelProto, not {type(source).__name__}")

    label = path or "the model"
    # The opset imports come after the graph, so a file that was cut between the two still parses.
    if not proto.HasField("graph") or not proto.opset_import:
        raise ValueError(f"{label} is not a whole ONNX model: it has no graph or no opset")
    try:
        _densify(proto.graph)
        model = ir.from_proto(proto)
        if not in_execution_order(model.graph):
            model.graph.sort()
        _check_graph(model)
    except (ir.serde.SerdeError, ValueError, IndexError) as error:
        raise ValueError(f"{label} is not a valid ONNX model: {_root_cause(error)}") from error
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    model.meta[_MODEL_FILE] = path
    model.meta[_DATA_FILES] = attach_data(model, path)
    return model


def _densify(graph: onnx.GraphProto) -> None:
    """onnx-ir has no sparse initializers. ONNX Runtime makes them dense too."""
    for sparse in graph.sparse_initializer:
        values, indices = map(onnx.numpy_helper.to_array, (sparse.values, sparse.indices))
        if math.prod(sparse.dims) * values.itemsize > LARGEST_SINGLE_FILE:
            raise ValueError(f"the sparse initializer {sparse.values.name!r} is larger than 2 GB when dense")
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        graph.initializer.append(onnx.numpy_helper.from_array(dense, sparse.values.name))
    graph.ClearField("sparse_initializer")


def in_execution_order(graph: ir.Graph) -> bool:
    seen: set[ir.Node | None] = {None}
    for node in graph.all_nodes():
        if not all(value is None or value.producer() in seen for value in node.inputs):
            return False
        seen.add(node)
    return True


def _root_cause(error: BaseException) -> BaseException:
    return _root_cause(error.__cause__) if error.__cause__ else error


def _read_proto(path: Path) -> onnx.ModelProto:
    if path.stat().st_size >= 2**31:
        raise ValueError(f"{path} is not an ONNX model: a model's own file is smaller than 2 GiB")
    content = path.read_bytes()
    check_downloaded(path, content[:64])
    try:
        return onnx.load_model_from_string(content)
    except DecodeError as error:
        raise ValueError(f"{path} is not an ONNX model, or it was cut short") from error


def _check_graph(model: ir.Model) -> None:
    """Finds the damage that still parses, which would otherwise surface later under another name."""
    nodes = list(model.graph.all_nodes())
    for value in chain(model.graph.outputs, *(node.inputs for node in nodes)):
        if value is not None and not (value.producer() or value.is_graph_input() or value.is_initializer()):
            raise ValueError(f"nothing defines the value {value.name!r}")
    for node in nodes:
        if not node.outputs or any(found.value is None for found in node.attributes.values()):
            raise ValueError(f"node {node.name!r} lacks its outputs or an attribute's value")
        if any(isinstance(text, bytes) for text in (node.op_type, node.domain, node.name)):
            raise ValueError(f"node {node.name!r} has a name or type that is not UTF-8")
    for tensor in (value.const_value for graph in model.graphs() for value in graph.initializers.values()):
        if not isinstance(tensor, ir.serde.TensorProtoTensor) or not tensor.raw.HasField("raw_data"):
            continue
        if tensor.dtype == ir.DataType.UNDEFINED or len(tensor.raw.raw_data) != tensor.nbytes:
            raise ValueError(f"the data of {tensor.name!r} does not fit its type and shape")


def has_external_data(model: ir.Model) -> bool:
    """Whether the model was read with a data file, or is too large to be written without one."""
    tensors = [value.const_value for graph in model.graphs() for value in graph.initializers.values()]
    tensors += [
        attribute.value
        for node in model.graph.all_nodes()
        for attribute in node.attributes.values()
        if attribute.type == ir.AttributeType.TENSOR
    ]
    size = sum(tensor.nbytes for tensor in tensors if tensor is not None and tensor.dtype != ir.DataType.STRING)
    return bool(model.meta.get(_DATA_FILES)) or size > LARGEST_SINGLE_FILE


def _is_source_file(model: ir.Model, path: Path) -> bool:
    sources = [model.meta.get(_MODEL_FILE), *model.meta.get(_DATA_FILES, ())]
    return path.exists() and any(source is not None and path.samefile(source) for source in sources)


def check_destination(model: ir.Model, destination: str | os.PathLike[str]) -> None:
    """Refuses a path that `save_model` would refuse, so that long work need not come first."""
    path = Path(destination)
    if _is_source_file(model, path):
        raise ValueError(f"{path} is the input or its data file: write the result to another path")
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file: name the model to write")
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "the output's folder does not exist", str(path.parent))


def save_model(model: ir.Model, destination: str | os.PathLike[str], progress: Progress = no_progress) -> None:
    """Writes the model, with its weights in NAME.data if `has_external_data`. A failure changes no file."""
    check_destination(model, destination)
    path = Path(destination)
    progress("Writing", 0, None)
    try:
        with tempfile.TemporaryDirectory(prefix=".ort-ascend-", dir=path.parent) as folder:
            staged = Path(folder, path.name)
            if has_external_data(model):
                data_name = _free_data_name(model, path)
                _write_with_data(model, staged, data_name, progress)
                _publish([staged.with_name(data_name), staged], path.parent)
            else:
                staged.write_bytes(serialize_model(model))
                _publish([staged], path.parent)
    except OSError as error:
        raise OSError(error.errno, f"cannot be written: {error.strerror or error}", str(path)) from error


def serialize_model(model: ir.Model) -> bytes:
    """The model with all its weights, which must fit in LARGEST_SINGLE_FILE."""
    try:
        content: bytes = ir.to_proto(model).SerializeToString(deterministic=True)
    except ir.serde.SerdeError as error:
        raise ValueError(f"the model cannot be written: {_root_cause(error)}") from error
    return content


def _free_data_name(model: ir.Model, path: Path) -> str:
    names = (f"{path.name}.{number}.data" if number else f"{path.name}.data" for number in count())
    return next(
        name for name in names if not _is_source_file(model, path.with_name(name)) and not path.with_name(name).is_dir()
    )


def _write_with_data(model: ir.Model, path: Path, data_name: str, progress: Progress) -> None:
    path.with_name(data_name).touch()
    ir.save(
        model,
        path,
        format="protobuf",
        external_data=data_name,
        size_threshold_bytes=_SMALLEST_EXTERNAL_TENSOR,
        convert_attributes=True,
        alignment=4096,  # so that a runtime can map each tensor
        align_threshold=0,
        callback=lambda _, step: progress("Writing weights", step.index, step.total),
    )


def _publish(staged: list[Path], folder: Path) -> None:
    """Moves files into a folder, the model last. If one cannot be moved, those before it are put back."""
    for file in staged:
        with file.open("rb") as written:
            os.fsync(written.fileno())
        if (folder / file.name).exists():
            shutil.copymode(folder / file.name, file)
    *data_files, model_file = staged
    moves: list[tuple[Path, Path]] = []
    for file in data_files:
        if os.path.lexists(folder / file.name):
            moves.append((folder / file.name, file.with_name(f"{file.name}.old")))
        moves.append((file, folder / file.name))
    moves.append((model_file, folder / model_file.name))

    done: list[tuple[Path, Path]] = []
    try:
        for source, target in moves:
            source.replace(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.replace(source)
        raise
