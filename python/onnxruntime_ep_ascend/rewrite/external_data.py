"""The data files of a model: where they may be, and reading them without keeping them."""

import errno
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from .graphs import all_graphs


class _StoredTensor(ir.LazyTensor):
    """External data that is read on each use and never kept, so that memory does not grow with the model."""

    def __init__(self, tensor: ir.ExternalTensor, file: Path) -> None:
        super().__init__(self._read, tensor.dtype, tensor.shape, name=tensor.name, doc_string=tensor.doc_string)
        self.metadata_props.update(tensor.metadata_props)
        self._stored = ir.ExternalTensor(file, tensor.offset, self.nbytes, self.dtype, shape=self.shape, name="stored")

    def _read(self) -> ir.TensorProtocol:
        data = np.fromfile(self._stored.path, np.uint8, self.nbytes, offset=self._stored.offset or 0)
        if self.dtype.bitwidth < 8:
            return ir.PackedTensor(data, self.dtype, shape=self.shape)
        return ir.Tensor(data.view(self.dtype.numpy()).reshape(self.shape.numpy()), self.dtype)

    def tofile(self, file: Any) -> None:
        self._stored.tofile(file)


def attach_data(model: ir.Model, path: Path | None) -> set[Path]:
    """Checks each external tensor against its file, and returns the files."""
    files: dict[str, Path] = {}

    def attached(tensor: ir.ExternalTensor) -> _StoredTensor:
        location = os.fspath(tensor.location)
        if location not in files:
            files[location] = _locate_data(location, path)
        offset = tensor.offset or 0
        if offset < 0 or tensor.length not in (None, 0, tensor.nbytes):
            raise ValueError(f"the external data of {tensor.name!r} has an offset or length that does not fit it")
        if offset + tensor.nbytes > files[location].stat().st_size:
            raise ValueError(f"the data file {files[location]} was cut short: it ends before {tensor.name!r} does")
        return _StoredTensor(tensor, files[location])

    for graph in all_graphs(model):
        for value in graph.initializers.values():
            if isinstance(value.const_value, ir.ExternalTensor):
                value.const_value = attached(value.const_value)
        for node in graph:
            for attribute in tuple(node.attributes.values()):
                if isinstance(attribute.value, ir.ExternalTensor):
                    node.attributes.add(ir.AttrTensor(attribute.name, attached(attribute.value)))
    return set(files.values())


def _locate_data(location: str, model_path: Path | None) -> Path:
    if model_path is None:
        raise ValueError(f"the ModelProto keeps its weights in {location!r}: pass the model's path instead")
    relative = Path(location)
    if relative.is_absolute() or Path(os.path.normpath(relative)).parts[:1] == ("..",):
        raise ValueError(f"the external data location {location!r} is outside the model's folder")
    # In a Hugging Face cache the model and its data are both links into one folder of blobs.
    folders = model_path.parent.resolve(), model_path.resolve().parent
    candidates = [Path(os.path.realpath(folder / relative)) for folder in folders]
    file = next((candidate for candidate in candidates if candidate.exists()), candidates[0])
    if not any(file.is_relative_to(folder) for folder in folders):
        raise ValueError(f"the external data location {location!r} is a link that leaves the model's folder")
    if not file.is_file():
        raise FileNotFoundError(errno.ENOENT, "the model's data file is missing", str(model_path.parent / relative))
    with file.open("rb") as data:
        check_downloaded(model_path.parent / relative, data.read(64))
    return file


def check_downloaded(path: Path, start: bytes) -> None:
    if not start:
        raise ValueError(f"{path} is empty")
    if start.startswith(b"version https://git-lfs"):
        raise ValueError(f"{path} is a Git LFS pointer, not the file itself: run `git lfs pull`")
