"""What clients get from a real server, over REST and gRPC."""

import asyncio
import json

import grpc
import kserve
import ml_dtypes
import numpy as np
import onnxruntime as ort
import pytest
from kserve.protocol.grpc import grpc_predict_v2_pb2 as pb
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

from tests.serving import graphs
from tests.serving.clients import (
    assert_same,
    grpc_infer,
    grpc_request,
    grpc_stub,
    json_request,
    post_json,
    rest_infer,
    triton_client,
)

ENCODER_INPUTS = [{"name": name, "datatype": "INT64", "shape": [-1, -1]} for name in ("ids", "mask")]


def extremes(datatype):
    dtype = np.dtype(triton_to_np_dtype(datatype))
    if dtype.kind in "bO":
        return np.array([[True, False]] if dtype.kind == "b" else [["naïve 昇腾".encode(), b""]], dtype)
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return np.array([[limits.min, limits.max]], dtype)


EVERY_TYPE = {datatype: extremes(datatype) for datatype in graphs.ONNX_TYPES}
EVERY_TYPE_ECHOED = {f"{name}_out": array for name, array in EVERY_TYPE.items()}


def test_health_and_metadata_over_rest(server):
    with triton_client(server) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("encoder") and client.is_model_ready("encoder", "1")
        assert not client.is_model_ready("encoder", "2") and not client.is_model_ready("absent")
        assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
        metadata = client.get_model_metadata("encoder")
    assert metadata["inputs"] == ENCODER_INPUTS
    assert metadata["outputs"][1] == {"name": "pooled", "datatype": "FP32", "shape": [-1, 1, graphs.WIDTH]}
    assert json.loads(server.request("GET", "/v2/models")[1])["models"] == server.addresses["models"]


def test_health_and_metadata_over_grpc(server):
    with grpc_stub(server) as stub:
        assert stub.ServerLive(pb.ServerLiveRequest()).live and stub.ServerReady(pb.ServerReadyRequest()).ready
        assert stub.ModelReady(pb.ModelReadyRequest(name="encoder")).ready
        assert stub.ServerMetadata(pb.ServerMetadataRequest()).name == "ort-ascend"
        metadata = stub.ModelMetadata(pb.ModelMetadataRequest(name="encoder"))
        assert list(metadata.inputs) == list(pb.ModelMetadataResponse(inputs=ENCODER_INPUTS).inputs)
        for call, request in [
            (stub.ModelMetadata, pb.ModelMetadataRequest(name="absent")),
            (stub.ModelReady, pb.ModelReadyRequest(name="encoder", version="2")),
            (stub.ModelInfer, pb.ModelInferRequest(model_name="absent")),
        ]:
            with pytest.raises(grpc.RpcError) as refusal:
                call(request)
            assert refusal.value.code() == grpc.StatusCode.NOT_FOUND


def test_an_unfused_file_answers_as_stock_does_in_every_encoding(server):
    feeds = graphs.sentence(5, rows=2)
    answer = rest_infer(server, "encoder", feeds)
    stock = ort.InferenceSession(graphs.per_tensor_encoder().SerializeToString()).run(None, feeds)
    for actual, expected in zip(answer.values(), stock, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)

    assert_same(rest_infer(server, "encoder", feeds, binary=False, outputs=list(answer)), answer)
    assert_same(rest_infer(server, "encoder", feeds, model_version="1"), answer)
    assert_same(grpc_infer(server, "encoder", feeds), answer)
    for algorithm in ("gzip", "deflate"):
        assert_same(rest_infer(server, "encoder", feeds, request_compression_algorithm=algorithm), answer)


@pytest.mark.parametrize("infer", [rest_infer, grpc_infer])
def test_every_datatype_as_bytes(server, infer):
    assert_same(infer(server, "echo", EVERY_TYPE), EVERY_TYPE_ECHOED)


def test_every_datatype_as_json(server):
    request = json_request(EVERY_TYPE | {"BYTES": np.array([["naïve 昇腾", ""]], object)})
    status, response = post_json(server, "echo", request | {"id": "mine"})
    assert (status, response["id"], response["model_name"]) == (200, "mine", "echo")
    for sent, got in zip(request["inputs"], response["outputs"], strict=True):
        dtype = triton_to_np_dtype(sent["datatype"])
        assert (got["datatype"], got["shape"]) == (sent["datatype"], [1, 2])
        np.testing.assert_array_equal(np.array(got["data"], dtype), np.array(sent["data"][0], dtype))


def test_bfloat16(server):
    values = np.array([[1.5, -(2.0**100)]], ml_dtypes.bfloat16)
    assert rest_infer(server, "bfloats", {"BF16": values})["BF16_out"].tolist() == [[1.5, -(2.0**100)]]


def test_numbers_that_json_lacks_survive(server):
    values = np.array([[np.nan, np.inf], [-np.inf, 0.5]], np.float32)
    assert_same(
        rest_infer(server, "floats", {"FP32": values}, binary=False, outputs=["FP32_out"]), {"FP32_out": values}
    )


def test_scalars_and_empty_tensors(server):
    assert_same(grpc_infer(server, "counter", {"steps": np.array(3)}), {"total": np.array(3)})
    empty = np.zeros((0, 2), np.float32)
    for infer in (rest_infer, grpc_infer):
        assert_same(infer(server, "floats", {"FP32": empty}), {"FP32_out": empty})


def test_only_the_outputs_asked_for_are_sent(server):
    assert list(rest_infer(server, "encoder", graphs.sentence(3), outputs=["pooled"])) == ["pooled"]
    request = grpc_request("encoder", graphs.sentence(3))
    request.outputs.add(name="pooled")
    with grpc_stub(server) as stub:
        assert [output.name for output in stub.ModelInfer(request).outputs] == ["pooled"]


def test_kserves_own_clients(server):
    """They send typed contents over gRPC when given lists."""

    async def ask():
        request = kserve.InferRequest("floats", [kserve.InferInput("FP32", [1, 2], "FP32", [0.5, -2.0])])
        async with kserve.InferenceGRPCClient(server.addresses["grpc"]) as client:
            over_grpc = await client.infer(request)
        client = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2"))
        over_rest = await client.infer(f"http://{server.addresses['http']}", request, model_name="floats")
        await client.close()
        return over_grpc, over_rest

    assert [response.outputs[0].data for response in asyncio.run(ask())] == [[0.5, -2.0]] * 2


def test_no_endpoint_loads_or_unloads(server):
    with triton_client(server) as client, grpc_stub(server) as stub:
        for change in (client.load_model, client.unload_model):
            with pytest.raises(InferenceServerException, match="404"):
                change("encoder")
        for call, request in [
            (stub.RepositoryModelLoad, pb.RepositoryModelLoadRequest(model_name="encoder")),
            (stub.RepositoryModelUnload, pb.RepositoryModelUnloadRequest(model_name="encoder")),
        ]:
            with pytest.raises(grpc.RpcError) as refusal:
                call(request)
            assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED
        assert client.is_model_ready("encoder")


def test_metrics_count_requests_by_protocol_and_status(server):
    def counts():
        series = [("rest", "200"), ("rest", "400"), ("grpc", "200")]
        requests = [server.metric("ort_ascend_requests_total", protocol=way, status=status) for way, status in series]
        return np.array([*requests, server.metric("request_predict_seconds_count", model_name="encoder")])

    before = counts()
    rest_infer(server, "encoder", graphs.sentence(2))
    grpc_infer(server, "encoder", graphs.sentence(2))
    post_json(server, "encoder", {})
    post_json(server, "absent", {})
    assert (counts() - before).tolist() == [1, 1, 1, 2]
    assert b"absent" not in server.request("GET", "/metrics")[1]
