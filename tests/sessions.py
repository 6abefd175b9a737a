"""Session options for the tests, and stock ONNX Runtime as a reference."""

import onnx
import onnxruntime as ort


def options(**settings):
    made = ort.SessionOptions()
    for name, value in {"intra_op_num_threads": 1, **settings}.items():
        setattr(made, name, value)
    return made


def unoptimized():
    return options(graph_optimization_level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL, log_severity_level=3)


def reference(model, feeds):
    """What a model or its file computes node by node, without the saturation of stock's AVX2 kernel."""
    literal = unoptimized()
    literal.add_session_config_entry("session.x64quantprecision", "1")
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return ort.InferenceSession(source, literal, providers=["CPUExecutionProvider"]).run(None, feeds)
