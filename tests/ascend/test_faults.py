"""Threads, several devices, and a failure at each call of CANN."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from onnxruntime_ep_ascend import run
from tests.ascend.calls import Draw, assert_close, projections
from tests.ascend.double.cann import INJECTED
from tests.ascend.simulation import TIMEOUT, assert_no_leaks, simulated

X = Draw().numbers(np.float16, 12, 64)


@simulated("a2", devices=2)
def test_concurrent_runs_on_two_devices(cann):
    call = projections(X, count=2, out_type="float32")
    sessions = [call.session("npu:0"), call.session("npu:1")]
    wanted = {rows: run(sessions[0], {"x": X[:rows]}) for rows in range(1, 13)}

    def work(task):
        session, rows = task
        np.testing.assert_array_equal(run(session, {"x": X[:rows]}), wanted[rows])

    # No run gets its results until six have queued their work.
    together = threading.Barrier(6, timeout=TIMEOUT)
    cann.before_call = lambda name: name == "aclrtSynchronizeStream" and together.wait()
    cann.launches.clear()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, [(session, rows) for rows in list(wanted) * 4 for session in sessions]))
    assert cann.launches["QuantMatmulV5", 0] == cann.launches["QuantMatmulV5", 1] == 96
    with ThreadPoolExecutor(1) as pool:  # a thread that has never had a context
        pool.submit(sessions.clear).result()


@simulated("a2")
def test_a_device_fault_is_an_error_with_canns_message(cann):
    call = projections(X)
    session = call.session()
    (want,) = run(session, call.feeds)
    cann.fail_at = "aclrtSynchronizeStream"
    with pytest.raises(RuntimeError, match=f"aclrtSynchronizeStream returned 507015: EZ9999: {INJECTED} TraceBack"):
        run(session, call.feeds)
    np.testing.assert_array_equal(run(session, call.feeds)[0], want)


@simulated("a2")
def test_a_full_device_is_an_error(cann):
    session = projections(X).session()
    large = {"x": np.ones((20000, 64), np.float16)}
    cann.memory.capacity = 4 << 20
    with pytest.raises(RuntimeError, match="aclrtMalloc returned 207001"):
        run(session, large)
    cann.memory.capacity = 1 << 30
    assert np.isfinite(run(session, large)[0]).all()


def survive(cann, call, want, index):
    """Opens, runs and closes a session while call `index` fails. False if there are not that many calls."""
    cann.fail_at = len(cann.calls) + index
    session = None
    for _ in range(2):
        try:
            session = session or call.session()
            assert_close(run(session, call.feeds)[0], want, 0.005)
        except RuntimeError as error:
            assert cann.fail_at is None and INJECTED in str(error), error
    if cann.fail_at is None:
        assert_close(run(session, call.feeds)[0], want, 0.005)
    del session
    assert not cann.misuses, (cann.calls[-30:], cann.misuses)
    assert_no_leaks(cann)
    reached, cann.fail_at = cann.fail_at is None, None
    return reached


@pytest.mark.parametrize(("chip", "out_type"), [("a2", "float32"), ("950", "float16"), ("310p", "float16")])
@simulated()
def test_a_failure_at_each_call_of_a_session(cann, chip, out_type):
    call = projections(X, out_type=out_type)
    want = call.on_cpu()[0]
    call.session()
    calls = sum(1 for _ in itertools.takewhile(lambda index: survive(cann, call, want, index), itertools.count()))
    assert calls > 60, calls


@simulated("a2")
def first_use(cann, index):
    """The number of calls that it took."""
    call = projections(X.astype(np.float32), out_type="float32")
    cann.fail_at = index
    with contextlib.suppress(RuntimeError):
        call.session("auto")
    calls, cann.fail_at = len(cann.calls), None
    np.testing.assert_array_equal(run(call.session("auto"), call.feeds), call.on_cpu())
    return calls


@pytest.mark.ascend
def test_a_failure_at_each_call_of_discovery_and_the_first_check(cann_folder):
    calls = first_use(cann_folder, index=None)
    assert calls > 30
    for index in range(calls):
        first_use(cann_folder, index=index)
