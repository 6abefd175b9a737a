"""The promise of the defaults, on the published MiniLM: an opset 11 export with its norms spelled out."""

import numpy as np
import onnxruntime as ort
import pytest

import onnxruntime_ep_ascend as oea

hub = pytest.importorskip("huggingface_hub", reason="the demo extra is not installed")
text_quality = pytest.importorskip("benchmarks.text_quality", reason="the demo extra is not installed")

pytestmark = pytest.mark.network

TEXT = """The ferry leaves the harbour at dawn. Interest rates rose again in March, and bond prices fell with them.
She planted tomatoes along the south wall. A compiler turns source code into instructions for a processor.
Nobody expected the match to go to penalties! Is there a pharmacy open on Sundays near the station?
The glacier has retreated by nearly two kilometres since it was first measured in 1912. Add the eggs one at a time.
His second novel, written in exile, was not published until long after his death. Please reset my password today.
The court found that the contract had never been signed. Bees tell each other where flowers are by dancing.
"""


@pytest.fixture(scope="module")
def corpus():
    try:
        return text_quality.Corpus("minilm", 10 * TEXT, tokens=0, sentences=24)
    except OSError as error:
        pytest.skip(f"the tokenizer cannot be downloaded: {error}")


def download(file):
    try:
        return hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")


@pytest.mark.parametrize(
    ("file", "target", "least"), [("model", "cpu", 0.998), ("model", "a2", 0.995), ("model_quantized", "cpu", 0.99)]
)
def test_embeddings_stay_close_to_float_and_do_not_depend_on_the_batch(corpus, out, file, target, least):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    exact = corpus.embeddings(ort.InferenceSession(download("model"), options))
    report = oea.quantize(
        download(file), out, calibration=corpus.calibration if target == "a2" else None, target=target
    )
    assert not any(product.weights for product in report.unfused)

    session = oea.create_session(out, options, device="cpu")
    alone, batched = corpus.embeddings(session), corpus.embeddings(session, batched=True)
    assert np.sum(alone * exact, axis=1).min() >= least
    assert np.sum(alone * batched, axis=1).min() >= 0.9995
