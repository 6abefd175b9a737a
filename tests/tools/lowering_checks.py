"""Runs a model on the provider and, lowered, on stock ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime as ort

import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend.engines import open_session, session_options
from onnxruntime_ep_ascend.lowering import lowered_model
from onnxruntime_ep_ascend.nodes import make_model
from onnxruntime_ep_ascend.rewrite.files import serialize_model

LEVELS = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, ort.GraphOptimizationLevel.ORT_ENABLE_ALL


def build(nodes, feeds, outputs, constants=None, *, opset=11, shapes=None):
    inputs = {name: (array.dtype, (shapes or {}).get(name, array.shape)) for name, array in feeds.items()}
    model = make_model(nodes, inputs, outputs, constants)
    model.opset_import[0].version = opset
    return model


def run_stock(content, feeds, level):
    options = session_options(1)
    options.graph_optimization_level = level
    return oea.run(open_session(content, options, None), feeds)


def check_lowering(model, *all_feeds, exact=False):
    """Floats may differ by the order of a float32 sum, and then by one step of a narrower output type."""
    content = serialize_model(lowered_model(model)[0])
    assert b"ascend" not in content
    lowered = onnx.ModelProto.FromString(content)
    assert {node.domain for node in lowered.graph.node} <= {""}
    assert (lowered.graph.input, lowered.graph.output) == (model.graph.input, model.graph.output)
    if all(value.type.tensor_type.HasField("shape") for value in (*model.graph.input, *model.graph.output)):
        onnx.checker.check_model(lowered, full_check=True)

    session = oea.create_session(model, session_options(1), device="cpu")
    for feeds in all_feeds:
        expected = oea.run(session, feeds)
        for level in LEVELS:
            for got, want in zip(run_stock(content, feeds, level), expected, strict=True):
                assert (got.dtype, got.shape) == (want.dtype, want.shape)
                if exact or want.dtype.kind in "iu":
                    np.testing.assert_array_equal(got.astype(np.float64), want.astype(np.float64))
                else:
                    step = {"float16": 2**-10, "bfloat16": 2**-7}.get(want.dtype.name, 0)
                    want = want.astype(np.float64)
                    size = np.abs(want[np.isfinite(want)]).max(initial=0)
                    np.testing.assert_allclose(got.astype(np.float64), want, rtol=step, atol=4e-6 * size)
    return lowered
