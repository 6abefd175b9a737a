"""The main job on a real model: the int8 MiniLM of `make demo`."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnxruntime_ep_ascend as oea
from tests.provider.graphs import PROVIDER, kernel_events, profiling, session_of, stock_int8_model
from tests.sessions import options

demo = pytest.importorskip("examples.demo", reason="the demo extra is not installed")


@pytest.fixture(scope="module")
def minilm():
    try:
        return demo.download_minilm()
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")


@pytest.mark.network
def test_minilm_runs_on_the_provider_and_embeds_as_stock_does(minilm, tmp_path):
    model, feeds = minilm
    oea.fuse(model, tmp_path / "fused.onnx")
    assert "MatMulInteger" not in {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node}

    session = session_of(tmp_path / "fused.onnx", profiling(tmp_path))
    got, want = demo.embed(session, feeds), demo.embed(ort.InferenceSession(model, options()), feeds)
    assert (got * want).sum(axis=1).min() > 0.995
    # The first four sentences are two pairs of like meaning.
    assert (got @ got.T - np.eye(len(got))).argmax(axis=1)[:4].tolist() == [1, 0, 3, 2]

    products = [event for event in kernel_events(oea.end_profiling(session)) if "matmul" in event["op_name"].lower()]
    assert len(products) >= 24
    assert {event["provider"] for event in products} == {PROVIDER}


def test_the_demo_takes_any_model(tmp_path, capsys):
    onnx.save(stock_int8_model(), tmp_path / "model.onnx")
    demo.demonstrate(str(tmp_path / "model.onnx"))
    printed = capsys.readouterr().out
    assert "0.00%" in printed
    assert "x stock" in printed
