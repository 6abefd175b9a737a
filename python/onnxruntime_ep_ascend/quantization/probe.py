"""Runs a model for values from inside it, each reduced in the graph so that a run returns little."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from ..engines import session_options
from ..errors import ORT_ERRORS, explained
from ..provider import attach
from ..rewrite.builder import Builder
from ..rewrite.cleanup import clean_up
from ..rewrite.constants import Array
from ..rewrite.files import save_model
from ..rewrite.graphs import subgraphs
from .samples import Sample
from .sites import Site


def as_rows(builder: Builder, value: ir.Value, width: int) -> ir.Value:
    return builder.reshape(builder.cast(value, ir.DataType.FLOAT), [-1, width])


def reduced(builder: Builder, op_type: str, rows: ir.Value, axis: int) -> ir.Value:
    return builder.with_axes(op_type, rows, [axis], shared=False, keepdims=0)


class Probe:
    """Takes over a model: `watch` float32 vectors at its sites, `start`, and `run` each sample."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._owners = {body: node for node in builder.model.graph.all_nodes() for body in subgraphs(node)}
        self._watched: dict[int, list[ir.Value]] = {}
        self._session: ort.InferenceSession | None = None

    def reaches(self, site: Site) -> bool:
        """Values leave the branches of an If, but not the body of a Loop or Scan."""
        owner = site.product.node
        while owner.graph in self._owners:
            owner = self._owners[owner.graph]
            if owner.op_type != "If":
                return False
        return True

    def watch(self, key: int, vectors: Sequence[ir.Value]) -> None:
        self._watched[key] = [self._hoisted(vector, f"probe/{key}/{index}") for index, vector in enumerate(vectors)]

    def _hoisted(self, vector: ir.Value, name: str) -> ir.Value:
        """The vector as a value of the main graph; it is empty in a run that does not take its branch."""
        vector.name, vector.dtype, vector.shape = name, ir.DataType.FLOAT, ir.Shape([None])
        if not isinstance(vector.graph, ir.Graph) or vector.graph not in self._owners:
            return vector
        owner = self._owners[vector.graph]
        for branch in subgraphs(owner):
            output = vector
            if branch is not vector.graph:
                output = ir.val(f"{name}/absent", ir.DataType.FLOAT, [None])
                branch.append(ir.node("Constant", [], {"value": ir.tensor(np.zeros(0, np.float32))}, outputs=[output]))
            branch.outputs.append(output)
        owner.resize_outputs(len(owner.outputs) + 1)
        return self._hoisted(owner.outputs[-1], f"{name}/hoisted")

    def start(self, scratch: Path) -> None:
        if not self._watched:
            return
        model = self._builder.model
        model.graph.outputs.clear()
        model.graph.outputs.extend(vector for vectors in self._watched.values() for vector in vectors)
        clean_up(model)
        save_model(model, scratch / "probe.onnx")
        options = session_options(0, optimized=False, spinning=False)
        options.enable_mem_pattern = False  # it is kept for each new input shape
        attach(options, "cpu", {})
        try:
            self._session = ort.InferenceSession(scratch / "probe.onnx", options, enable_fallback=False)
        except ORT_ERRORS as error:
            raise ValueError(f"calibration cannot run the model: {explained(error, loading=True)}") from error

    def run(self, sample: Sample) -> dict[int, list[Array]]:
        """The vectors of each site that ran, as float64."""
        if self._session is None:
            return {}
        label, feeds = sample
        widened = {item.name for item in self._session.get_inputs() if item.type == "tensor(float)"}
        feeds = {name: np.asarray(array, np.float32) if name in widened else array for name, array in feeds.items()}
        try:
            outputs = iter(self._session.run(None, feeds))
        except ORT_ERRORS as error:
            shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in list(feeds.items())[:4])
            raise ValueError(f"the model fails on {label} ({shapes}): {explained(error, loading=False)}") from error
        results = {key: [next(outputs).astype(np.float64) for _ in vectors] for key, vectors in self._watched.items()}
        return {key: vectors for key, vectors in results.items() if all(vector.size for vector in vectors)}
