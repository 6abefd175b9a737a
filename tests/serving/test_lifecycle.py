"""Starting, listening and stopping."""

import ipaddress
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from benchmarks.server_process import PATIENCE, ServerProcess
from onnxruntime_ep_ascend.cli.main import main
from onnxruntime_ep_ascend.serving.loading import load_model
from onnxruntime_ep_ascend.serving.settings import Settings
from tests.serving import graphs
from tests.serving.clients import (
    begin_request,
    grpc_outputs,
    grpc_request,
    grpc_stub,
    json_request,
    post_json,
    wait_until,
    wait_until_held,
)


def listening_on(server):
    connections = psutil.Process(server.process.pid).connections()  # kserve holds psutil below 6, which renamed it
    addresses = [ipaddress.ip_address(item.laddr.ip) for item in connections if item.status == psutil.CONN_LISTEN]
    return [str(getattr(address, "ipv4_mapped", None) or address) for address in addresses]


def test_it_listens_on_loopback_only(server):
    assert server.addresses["http"].startswith("127.0.0.1:")
    assert listening_on(server) == ["127.0.0.1"] * 2


def test_shutdown_finishes_accepted_requests(tmp_path, capfd):
    [path] = graphs.save(tmp_path, model=graphs.counter())
    options = ["--name=counter", "--host=127.0.0.2", "--threads=1", "--stock", f"--shutdown-seconds={PATIENCE}"]
    with ServerProcess(path, *options) as server, grpc_stub(server) as stub:
        assert listening_on(server) == ["127.0.0.2"] * 2
        finish_rest = begin_request(server, "counter", {"steps": np.array(7)})
        counts = [1_000_000, 5]  # one that runs and one that waits
        calls = [stub.ModelInfer.future(grpc_request("counter", {"steps": np.array(count)})) for count in counts]
        wait_until(lambda: server.metric("ort_ascend_requests_held") + sum(call.done() for call in calls) >= 3)

        server.process.terminate()
        wait_until(lambda: not listening_on(server))
        assert finish_rest()[1]["outputs"][0]["data"] == [7]
        assert [grpc_outputs(call.result())["total"] for call in calls] == counts
        assert server.process.wait(PATIENCE) == 0
    assert "Traceback" not in capfd.readouterr().err


def test_shutdown_gives_up_on_a_run_that_outlasts_its_time(tmp_path, capfd):
    [path] = graphs.save(tmp_path, counter=graphs.counter())
    with ServerProcess(path, "--threads=1", "--device=cpu", "--shutdown-seconds=0") as server:
        wait_until_held(server, "counter", 0)
        with ThreadPoolExecutor(1) as pool:
            endless = pool.submit(post_json, server, "counter", json_request({"steps": np.array(2**62)}))
            wait_until_held(server, "counter", 1)
            server.process.send_signal(signal.SIGINT)
            assert endless.result() == (503, {"error": "the server has shut down"})
        assert server.process.wait(PATIENCE) == 0
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize("option", ["--http-port", "--grpc-port"])
def test_a_port_in_use_is_one_line(tmp_path, capfd, option):
    [path] = graphs.save(tmp_path, counter=graphs.counter())
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = taken.getsockname()[1]
        with ServerProcess(path, "--stock", "--threads=1", option, port) as server:
            assert server.process.wait(PATIENCE) == 1
    [line] = capfd.readouterr().err.splitlines()
    assert f"{option} {port}: Address already in use" in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.onnx"], "absent.onnx"),
        (["encoder.onnx", "--max-batch=4"], "`ort-ascend quantize`"),
        (["encoder.onnx", "other/encoder.onnx"], "both named 'encoder'"),
        (["encoder.onnx", "--name=a", "--name=b"], "once for each model"),
        (["encoder.onnx", "--name=a/b"], "cannot name a model"),
        (["encoder.onnx", "--stock", "--device=npu"], "--stock"),
        (["encoder.onnx", "--device=gpu"], "gpu"),
        (["lists.onnx"], "output 'y' is seq(tensor(float))"),
    ],
)
def test_mistakes_are_one_line(tmp_path, monkeypatch, capsys, arguments, message):
    lists = graphs.parse("lists (float[n] x) => (seq(float[n]) y) { y = SequenceConstruct(x) }")
    graphs.save(tmp_path, encoder=graphs.per_tensor_encoder(), lists=lists)
    monkeypatch.chdir(tmp_path)
    assert main(["serve", *arguments, "--threads=1", "--http-port=0", "--grpc-port=0"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_model_that_rejects_generated_inputs_is_served_cold(tmp_path):
    model = graphs.parse("odd (float[n] x) => (float[1, 7] y) <int64[2] shape = {1, 7}> { y = Reshape(x, shape) }")
    [path] = graphs.save(tmp_path, odd=model)
    with pytest.warns(UserWarning, match="not warmed up"):
        assert load_model("odd", path, Settings(threads=1, device="cpu")).name == "odd"


def test_without_the_extra_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "kserve", None)
    assert main(["serve", "model.onnx"]) == 1
    assert "pip install '.[serve]'" in capsys.readouterr().err
