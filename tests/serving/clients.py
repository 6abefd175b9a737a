"""Clients that share no code with the server's encoders: tritonclient for REST, and the bare stub for gRPC."""

import json
import time
from contextlib import contextmanager

import grpc
import numpy as np
import tritonclient.http as triton
from kserve.protocol.grpc import grpc_predict_v2_pb2 as pb
from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import GRPCInferenceServiceStub
from tritonclient import utils

from benchmarks.server_process import PATIENCE


def triton_client(server):
    return triton.InferenceServerClient(server.addresses["http"], connection_timeout=PATIENCE, network_timeout=PATIENCE)


def rest_infer(server, model, feeds, *, binary=True, outputs=None, **options):
    inputs = [
        triton.InferInput(name, array.shape, utils.np_to_triton_dtype(array.dtype)).set_data_from_numpy(array, binary)
        for name, array in feeds.items()
    ]
    requested = outputs and [triton.InferRequestedOutput(name, binary) for name in outputs]
    with triton_client(server) as client:
        result = client.infer(model, inputs, outputs=requested, **options)
    return {output["name"]: result.as_numpy(output["name"]) for output in result.get_response()["outputs"]}


def post_json(server, model, message):
    status, body = server.request("POST", f"/v2/models/{model}/infer", json.dumps(message))
    return status, json.loads(body)


def json_request(feeds):
    return {
        "inputs": [_described(name, array) | {"data": np.atleast_1d(array).tolist()} for name, array in feeds.items()]
    }


def _described(name, array):
    return {"name": name, "datatype": utils.np_to_triton_dtype(array.dtype), "shape": list(array.shape)}


@contextmanager
def grpc_stub(server):
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(server.addresses["grpc"], options) as channel:
        yield GRPCInferenceServiceStub(channel)


def grpc_request(model, feeds):
    return pb.ModelInferRequest(
        model_name=model,
        inputs=[_described(name, array) for name, array in feeds.items()],
        raw_input_contents=[
            utils.serialize_byte_tensor(array).item() if array.dtype == object else array.tobytes()
            for array in feeds.values()
        ],
    )


def grpc_outputs(response):
    def decode(output, raw):
        if output.datatype == "BYTES":
            return utils.deserialize_bytes_tensor(raw)
        return np.frombuffer(raw, utils.triton_to_np_dtype(output.datatype))

    pairs = zip(response.outputs, response.raw_output_contents, strict=True)
    return {output.name: decode(output, raw).reshape(output.shape) for output, raw in pairs}


def grpc_infer(server, model, feeds):
    with grpc_stub(server) as stub:
        return grpc_outputs(stub.ModelInfer(grpc_request(model, feeds)))


def begin_request(server, model, feeds):
    """Sends all of a request but its last byte, so that the server holds it. Returns a function that finishes it."""
    body = json.dumps(json_request(feeds)).encode()
    connection = server.connect()
    connection.request("POST", f"/v2/models/{model}/infer", body[:-1], {"Content-Length": len(body)})

    def finish():
        connection.send(body[-1:])
        with connection.getresponse() as response:
            answer = response.status, json.load(response)
        connection.close()
        return answer

    return finish


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def wait_until_held(server, model, count):
    wait_until(lambda: server.metric("ort_ascend_requests_held", model_name=model) == count)


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, strict=True, err_msg=name)
