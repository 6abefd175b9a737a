"""Bad requests, and requests beyond the limits, against a real server."""

import gzip
import json

import grpc
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.serving import graphs
from tests.serving.clients import (
    begin_request,
    grpc_infer,
    grpc_request,
    grpc_stub,
    json_request,
    post_json,
    rest_infer,
    triton_client,
    wait_until_held,
)

MIB = 1 << 20
INFER = "/v2/models/encoder/infer"
GOOD = graphs.sentence(3)
BAD_FEEDS = {
    "unknown name": (GOOD | {"extra": GOOD["ids"]}, "no input 'extra'"),
    "missing": ({"ids": GOOD["ids"]}, "lacks input ['mask']"),
    "datatype": (GOOD | {"mask": GOOD["mask"].astype(np.int32)}, "input 'mask': its datatype is 'INT32'"),
    "rank": (GOOD | {"ids": GOOD["ids"][0]}, "input 'ids': its shape is [3], but the model takes [-1, -1]"),
    "sizes that disagree": (GOOD | {"mask": np.ones((1, 4), np.int64)}, "'ids' [1, 3], 'mask' [1, 4]"),
    "token beyond the table": (GOOD | {"ids": GOOD["ids"] + 1000}, "input 'ids': the model cannot take its values"),
}


@pytest.mark.parametrize(("feeds", "message"), BAD_FEEDS.values(), ids=BAD_FEEDS)
def test_a_bad_input_is_named_on_both_protocols(server, feeds, message):
    status, response = post_json(server, "encoder", json_request(feeds))
    assert status == 400 and message in response["error"]
    with pytest.raises(grpc.RpcError) as refusal:
        grpc_infer(server, "encoder", feeds)
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT and message in refusal.value.details()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": [1, 2]}, "2 values"),
        ({"data": [[1], [2], [3]]}, "nested lists"),
        ({"data": [1, 2, 2.5]}, "cannot hold 2.5"),
        ({"data": [1, 2, 2**63]}, "cannot hold"),
        ({"data": [1, 2, "3"]}, "cannot hold '3'"),
        ({"data": [1, 2, None]}, "cannot hold None"),
        ({"data": [1, 2, float("nan")]}, "cannot hold nan"),
        ({"data": None}, "'data' must be a list"),
        ({"shape": [-1, 3]}, "its shape"),
        ({"shape": [2**31 - 1, 2**31 - 1]}, "3 values"),
        ({"shape": [0, 2**31 - 1], "data": []}, "it is empty"),
        ({"data": None, "parameters": {"binary_data_size": 24}}, "0 bytes are left"),
        ({"parameters": {"shared_memory_region": "mine"}}, "not supported"),
    ],
)
def test_bad_json_tensors(server, change, message):
    request = json_request(GOOD)
    request["inputs"][0] |= {"data": [1, 2, 3]} | change
    status, response = post_json(server, "encoder", request)
    assert status == 400 and "input 'ids'" in response["error"] and message in response["error"]


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"", {}, 400),
        (b"\xff\xfe{", {}, 400),
        (b"[" * 100_000, {}, 400),
        (b'{"inputs": [], "id": "\\ud800"}', {}, 400),
        (b"{}", {"Inference-Header-Content-Length": "3"}, 400),
        (b"{}", {"Inference-Header-Content-Length": "-1"}, 400),
        (b"{}", {"Content-Encoding": "gzip"}, 400),
        (b"{}", {"Content-Encoding": "br"}, 415),
    ],
    ids=range(8),
)
def test_bad_bodies(server, body, headers, status):
    actual, response = server.request("POST", INFER, body, headers)
    assert actual == status and json.loads(response)["error"]


def test_bad_outputs_and_repeated_inputs(server):
    request = json_request(GOOD)
    for change, message in [
        ({"outputs": [{"name": "logits"}]}, "no output 'logits'"),
        ({"outputs": [{"name": "pooled", "parameters": {"classification": 2}}]}, "not supported"),
        ({"inputs": request["inputs"] * 2}, "input 'ids' is given twice"),
    ]:
        status, response = post_json(server, "encoder", request | change)
        assert status == 400 and message in response["error"]


def test_a_failed_run_gives_the_cause_without_onnx_runtimes_source_location(server):
    error = post_json(server, "encoder", json_request(BAD_FEEDS["sizes that disagree"][0]))[1]["error"]
    assert "broadcast" in error and "onnxruntime::" not in error


def test_raw_contents_of_the_wrong_length(server):
    request = grpc_request("encoder", GOOD)
    request.raw_input_contents[1] = b"short"
    with grpc_stub(server) as stub, pytest.raises(grpc.RpcError, match="input 'mask': it has 5 bytes"):
        stub.ModelInfer(request)


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "binary_data_size"]), inner),
    max_leaves=6,
)


@settings(max_examples=150)
@given(st.sampled_from(["id", "inputs", "outputs", "parameters", "name", "datatype", "shape", "data"]), _JSON)
def test_no_json_is_a_server_error(server, key, value):
    request = json_request(GOOD)
    request["inputs"][0][key] = value
    assert post_json(server, "encoder", request)[0] in (200, 400)
    assert post_json(server, "encoder", json_request(GOOD) | {key: value})[0] in (200, 400)


def test_a_large_request_is_refused_on_its_header_alone(server):
    status, response = server.request("POST", INFER, b"", {"Content-Length": 1 << 40})
    assert status == 413 and str(MIB).encode() in response


def test_size_counts_when_chunked_or_compressed(server):
    spaces = b" " * MIB
    assert server.request("POST", INFER, iter([spaces, b"{}"]))[0] == 413
    assert server.request("POST", INFER, gzip.compress(spaces + b"{}"), {"Content-Encoding": "gzip"})[0] == 413


def test_the_size_limit_is_the_same_on_both_protocols(server):
    fits, too_large = ({"FP32": np.ones((MIB // 8 + rows, 2), np.float32)} for rows in (-100, 1))
    for infer, refusal in [(rest_infer, "413"), (grpc_infer, "RESOURCE_EXHAUSTED")]:
        assert infer(server, "floats", fits)["FP32_out"].shape == fits["FP32"].shape
        with pytest.raises(Exception, match=refusal):
            infer(server, "floats", too_large)


def test_a_full_queue_refuses_at_once_and_loses_nothing(server):
    held = [begin_request(server, "counter", {"steps": np.array(steps)}) for steps in range(3)]
    wait_until_held(server, "counter", 3)

    assert server.request("POST", "/v2/models/counter/infer", b"", {"Content-Length": 100})[0] == 429
    with pytest.raises(grpc.RpcError) as refusal:
        grpc_infer(server, "counter", {"steps": np.array(1)})
    assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    with triton_client(server) as client:
        assert client.is_server_ready()
    assert post_json(server, "encoder", json_request(GOOD))[0] == 200

    assert [finish()[1]["outputs"][0]["data"] for finish in held] == [[0], [1], [2]]
    wait_until_held(server, "counter", 0)


def test_a_client_that_leaves_frees_its_place(server):
    connection = server.connect()
    connection.request("POST", INFER, b"{", {"Content-Length": 100})
    wait_until_held(server, "encoder", 1)
    connection.close()
    wait_until_held(server, "encoder", 0)
