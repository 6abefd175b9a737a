"""Which models may be batched."""

import numpy as np
import pytest

import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend.rewrite import files
from onnxruntime_ep_ascend.serving.coupling import check_graph
from onnxruntime_ep_ascend.serving.loading import load_model
from onnxruntime_ep_ascend.serving.settings import Settings
from tests.serving import graphs

QUANTIZE = "q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)"


def rows(nodes, signature="(float[n, 4] x) => (float[n, 4] y)", functions=""):
    constants = (
        "<int64[1] first = {0}, int64[1] second = {1}, int64[1] minus2 = {-2}, int64 zero = {0}, bool yes = {1}>"
    )
    return graphs.parse(f"rows {signature} {constants} {{ {nodes} }} {functions}", w=np.eye(4, dtype=np.float32))


def branch(condition, nodes):
    return f"""y = If<then_branch = a () => (float[n, 4] chosen) {{ {nodes.replace("y =", "chosen =")} }},
        else_branch = b () => (float[n, 4] other) {{ other = Neg(x) }}>({condition})"""


def load_for_batching(tmp_path, model):
    [path] = graphs.save(tmp_path, model=model)
    return load_model("model", path, Settings(max_batch=4, threads=1, device="cpu"))


SEEN_IN_THE_GRAPH = {
    "DynamicQuantizeLinear": (rows(QUANTIZE), "ort-ascend quantize"),
    "in a branch": (rows(branch("yes", QUANTIZE)), "ort-ascend quantize"),
    "in a function": (
        rows(
            "y = local.Round8(x)",
            functions=f'<domain: "local", opset_import: ["" : 21]> Round8 (x) => (y) {{ {QUANTIZE} }}',
        ),
        "ort-ascend quantize",
    ),
    "after a branch": (
        rows(branch("yes", "y = Abs(x)") + " q, s, z = DynamicQuantizeLinear(y)"),
        "ort-ascend quantize",
    ),
    "contrib product": (rows("y = com.microsoft.DynamicQuantizeMatMul(x, w, w)"), "ort-ascend quantize"),
    "contrib LSTM": (rows("y = com.microsoft.DynamicQuantizeLSTM(x, w, w)"), "ort-ascend quantize"),
    "pertensor": (rows('y, s = ascend.quant.DynamicQuantV3<quant_mode = "pertensor">(x)'), "ort-ascend quantize"),
    "perchannel": (rows('y, s = ascend.quant.DynamicQuantV3<quant_mode = "perchannel">(x)'), "ort-ascend quantize"),
    "experts": (rows("y, s = ascend.quant.DynamicQuantV3(x, w, second)"), "experts"),
    "whole reduction": (rows("m = ReduceMax(x)  y = Min(x, m)"), "first axis"),
    "first axis": (rows("m = ReduceMean(x, first)  y = Sub(x, m)"), "first axis"),
    "first axis from the end": (rows("m = ReduceMean(x, minus2)  y = Sub(x, m)"), "first axis"),
    "Softmax": (rows("y = Softmax<axis = 0>(x)"), "first axis"),
    "CumSum": (rows("y = CumSum(x, zero)"), "first axis"),
    "NonZero": (rows("i = NonZero(x)  y = Abs(x)"), "size depends"),
    "rare branch": (
        rows("r = Gather(x, zero)  v = Gather(r, zero)  c = IsInf(v)" + branch("c", "y = Abs(x)")),
        "decision",
    ),
}


@pytest.mark.parametrize(("model", "reason"), SEEN_IN_THE_GRAPH.values(), ids=SEEN_IN_THE_GRAPH)
def test_coupling_that_the_graph_shows(model, reason):
    with pytest.raises(ValueError, match=reason):
        check_graph(files.load_model(model))


SEEN_IN_A_TRIAL = {
    "rows attend to rows": (rows("t = Transpose(x)  g = MatMul(x, t)  y = MatMul(g, x)"), "other's data"),
    "first row for all": (rows("r = Gather(x, first)  y = Add(x, r)"), "other's data"),
    "only through NaN": (rows("r = Gather(x, first)  o = Sub(r, r)  y = Add(x, o)"), "other's data"),
    "first mask for all": (
        rows(
            "r = Gather(mask, first)  f = Cast<to = 1>(r)  y = Mul(x, f)",
            "(float[n, 4] x, int64[n, 4] mask) => (float[n, 4] y)",
        ),
        "other's data",
    ),
    "batch size": (rows("s = Shape<end = 1>(x)  f = Cast<to = 1>(s)  y = Div(x, f)"), "joined a batch"),
    "fixed batch": (rows("y = Abs(x)", "(float[1, 4] x) => (float[1, 4] y)"), "input 'x' has no dynamic first axis"),
    "scalar input": (rows("y = Mul(x, k)", "(float[n, 4] x, float k) => (float[n, 4] y)"), "input 'k'"),
    "square input": (rows("y = Abs(x)", "(float[n, n] x) => (float[n, n] y)"), "only a batch axis"),
    "transposed output": (rows("y = Transpose(x)", "(float[n, 4] x) => (float[4, n] y)"), "output 'y' has no leading"),
    "batch of one only": (rows("y = Squeeze(x, first)", "(float[n, 1] x) => (float[1] y)"), "batch of 2 failed"),
}


@pytest.mark.parametrize(("model", "reason"), SEEN_IN_A_TRIAL.values(), ids=SEEN_IN_A_TRIAL)
def test_coupling_that_a_trial_shows(tmp_path, model, reason):
    with pytest.raises(ValueError, match=f"only without --max-batch: .*{reason}"):
        load_for_batching(tmp_path, model)


INDEPENDENT = {
    "per-token": graphs.per_token_encoder(),
    "float product": rows("y = MatMul(x, w)"),
    "quantized weights": rows("q, s, z = DynamicQuantizeLinear(w)  d = DequantizeLinear(q, s, z)  y = MatMul(x, d)"),
    "reduction within a row": rows("m = ReduceMax(x, second)  d = Sub(x, m)  y = Softmax(d)"),
    "reduction of a shape": rows("s = Shape(x)  p = ReduceProd(s)  c = Greater(p, zero)" + branch("c", "y = Abs(x)")),
    "every datatype": graphs.echo(),
}


@pytest.mark.parametrize("model", INDEPENDENT.values(), ids=INDEPENDENT)
def test_independent_rows_are_accepted(tmp_path, model):
    served = load_for_batching(tmp_path, model)
    assert list(served.signature.inputs) == [value.name for value in model.graph.input]


def test_the_advice_to_quantize_works(tmp_path):
    [coupled] = graphs.save(tmp_path, coupled=graphs.per_tensor_encoder())
    settings = Settings(max_batch=4, threads=1, device="cpu")
    with pytest.raises(ValueError, match="ort-ascend quantize"):
        load_model("coupled", coupled, settings)
    oea.quantize(coupled, tmp_path / "per_token.onnx")
    assert load_model("per_token", tmp_path / "per_token.onnx", settings).name == "per_token"
