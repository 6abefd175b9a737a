"""Batching in a real server, and the scheduler's choices with a model that runs when the test says so."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import grpc
import numpy as np
import pytest

import onnxruntime_ep_ascend as oea
from benchmarks.server_process import PATIENCE, ServerProcess
from onnxruntime_ep_ascend.feeds import Input
from onnxruntime_ep_ascend.serving.errors import RequestError
from onnxruntime_ep_ascend.serving.metrics import ModelMetrics
from onnxruntime_ep_ascend.serving.runner import Runner
from onnxruntime_ep_ascend.serving.scheduler import Scheduler
from tests.serving import graphs
from tests.serving.clients import assert_same, grpc_outputs, grpc_request, grpc_stub, rest_infer


def test_concurrent_requests_of_lengths_7_8_and_9_each_get_exactly_their_own_result(tmp_path):
    [path] = graphs.save(tmp_path, fused=graphs.per_token_encoder())
    session = oea.create_session(path, device="cpu")
    requests = [graphs.sentence(7 + seed % 3, seed, rows=1 + seed % 2) for seed in range(36)]
    expected = [dict(zip(["hidden", "pooled"], session.run(None, feeds), strict=True)) for feeds in requests]
    long = grpc_request("fused", graphs.sentence(100_000))  # keeps the worker busy while the others arrive
    long.outputs.add(name="pooled")
    bad = grpc_request("fused", requests[0] | {"ids": requests[0]["ids"] + 1000})

    with ServerProcess(path, "--max-batch=8", "--threads=1", "--device=cpu") as server, grpc_stub(server) as stub:

        def some_were_joined():
            return server.metric("ort_ascend_batch_requests_sum") > server.metric("ort_ascend_batch_requests_count")

        for _ in range(20):
            with ThreadPoolExecutor(6) as pool:
                first, failing = stub.ModelInfer.future(long), stub.ModelInfer.future(bad)
                over_rest = pool.map(lambda feeds: rest_infer(server, "fused", feeds), requests[:12])
                over_grpc = [stub.ModelInfer.future(grpc_request("fused", feeds)) for feeds in requests[12:]]
                answers = [*over_rest, *(grpc_outputs(call.result()) for call in over_grpc)]
            for answer, own in zip(answers, expected, strict=True):
                assert_same(answer, own)
            assert (first.code(), failing.code()) == (grpc.StatusCode.OK, grpc.StatusCode.INVALID_ARGUMENT)
            if some_were_joined():
                break
        assert some_were_joined()


class Doubler(Runner):
    """Records the shape of each run, and fails on a negative value."""

    def __init__(self):
        super().__init__(session=None)
        self.shapes = []
        self.started, self.may_finish = threading.Event(), threading.Event()

    def run(self, feeds):
        self.started.set()
        self.may_finish.wait(PATIENCE)
        self.shapes.append(feeds["x"].shape)
        if (feeds["x"] < 0).any():
            raise RuntimeError("negative")
        return [feeds["x"] * 2]


def queue_behind_a_run(arrays, max_batch, cancel=()):
    """Returns the outcome of each array's request, and the shapes that the model saw for them."""
    model = Doubler()

    async def scenario():
        scheduler = Scheduler(model, ModelMetrics("doubler"), workers=1, max_batch=max_batch)
        scheduler.start()
        try:
            first = asyncio.create_task(scheduler.submit({"x": np.ones((1, 1))}))
            assert await asyncio.to_thread(model.started.wait, PATIENCE)  # alone: it did not wait for company
            waiting = [asyncio.create_task(scheduler.submit({"x": array})) for array in arrays]
            await asyncio.sleep(0)
            for index in cancel:
                waiting[index].cancel()
            await asyncio.sleep(0)
            model.may_finish.set()
            return await asyncio.gather(first, *waiting, return_exceptions=True)
        finally:
            scheduler.stop()

    return asyncio.run(scenario())[1:], model.shapes[1:]


@pytest.mark.parametrize(
    ("max_batch", "queued", "runs"),
    [
        (8, [(1, 7), (1, 8), (2, 7), (1, 9), (1, 8)], [(3, 7), (2, 8), (1, 9)]),
        (4, [(3, 2), (2, 2), (1, 2), (6, 2), (2, 2)], [(4, 2), (4, 2), (6, 2)]),
        (4, [(0, 2), (1, 2), (), (1, 2)], [(0, 2), (2, 2), ()]),
        (1, [(1, 2), (1, 2)], [(1, 2), (1, 2)]),
    ],
)
def test_only_requests_whose_other_dimensions_agree_are_joined(max_batch, queued, runs):
    arrays = [np.full(shape, float(index)) for index, shape in enumerate(queued)]
    outcomes, shapes = queue_behind_a_run(arrays, max_batch)
    assert shapes == runs
    for array, [doubled] in zip(arrays, outcomes, strict=True):
        np.testing.assert_array_equal(doubled, array * 2, strict=True)


def test_one_bad_request_fails_alone():
    (before, bad, after), shapes = queue_behind_a_run([np.full((1, 1), value) for value in (1.0, -1.0, 3.0)], 8)
    assert shapes[0] == (3, 1)
    assert (before[0].item(), after[0].item()) == (2, 6)
    assert isinstance(bad, RequestError) and bad.status == 400


def test_a_cancelled_request_is_not_run():
    _, shapes = queue_behind_a_run([np.ones((1, 5)), np.ones((1, 6))], 1, cancel=[0])
    assert shapes == [(1, 6)]


def test_a_model_that_has_stopped_working_is_not_the_clients_fault():
    runner = Doubler()
    runner.may_finish.set()
    runner.warm_up([Input("x", np.dtype(np.int64), (1,))])
    runner.run = Mock(side_effect=RuntimeError("the device is gone"))
    with pytest.raises(RuntimeError, match="the device is gone"):
        runner.answer({"x": np.ones(1, np.int64)})
