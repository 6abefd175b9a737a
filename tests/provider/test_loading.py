"""The ways in which a program loads the library, and the ways in which it ends."""

import numpy as np
import onnxruntime as ort
import pytest

import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend.provider import provider_devices
from tests.provider.graphs import PROVIDER, assert_close, kernel_events, linear_oracle, profiling, rows, run_python
from tests.sessions import options

PLUGIN_SESSION = """
import sys, numpy as np, onnxruntime as ort, onnxruntime_ep_ascend as oea

def open_session():
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    options.add_provider_for_devices([d for d in ort.get_ep_devices() if d.ep_name in oea.get_ep_names()], {})
    return ort.InferenceSession(sys.argv[1], options)

feeds = {"x": np.ones((3, 16), np.float32)}
"""


def providers_that_ran(session):
    assert_close(session.run(None, {"x": rows(3)})[0], linear_oracle(rows(3)))
    return [event["provider"] for event in kernel_events(session.end_profiling())]


def add_plugin(session_options, **settings):
    session_options.add_provider_for_devices([provider_devices()["cpu"]], settings)


def add_library(session_options):
    session_options.add_session_config_entry("ep.ascendexecutionprovider.device", "cpu")
    session_options.register_custom_ops_library(oea.get_library_path())


@pytest.mark.parametrize(
    "steps",
    [[add_plugin], [add_library], [add_plugin, add_library], [add_library, add_plugin], [add_library, add_library]],
    ids=lambda steps: "-".join(step.__name__ for step in steps),
)
def test_every_order_of_loading_runs_one_group_and_no_copy(steps, fused_file, tmp_path):
    session_options = profiling(tmp_path)
    for step in steps:
        step(session_options)
    assert providers_that_ran(ort.InferenceSession(fused_file, session_options, enable_fallback=0)) == [PROVIDER]


@pytest.mark.filterwarnings("ignore:Specified 'providers'")
def test_naming_the_cpu_provider_leaves_the_custom_op_kernels(fused_file, tmp_path):
    session_options = profiling(tmp_path)
    add_library(session_options)
    session = ort.InferenceSession(fused_file, session_options, providers=["CPUExecutionProvider"])
    assert providers_that_ran(session) == ["CPUExecutionProvider"] * 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"threads": "many"}, "threads is 'many'"), ({"thread": "2"}, "no provider option thread;")],
)
def test_a_bad_provider_option_is_refused(settings, message, fused_file):
    session_options = options()
    add_plugin(session_options, **settings)
    with pytest.raises(Exception, match=message):
        ort.InferenceSession(fused_file, session_options, enable_fallback=0)


@pytest.mark.parametrize("threads", ["1", "7"])
def test_the_thread_option_need_not_match_the_pool(threads, fused_file):
    session_options = options(intra_op_num_threads=2)
    add_plugin(session_options, threads=threads)
    (got,) = ort.InferenceSession(fused_file, session_options).run(None, {"x": rows(5000)})
    np.testing.assert_array_equal(got, oea.run(oea.create_session(fused_file, options(), "cpu"), {"x": rows(5000)})[0])


@pytest.mark.parametrize(
    "ending",
    [
        "pass",
        "import atexit; atexit.register(ort.unregister_execution_provider_library, oea.get_ep_name())",
        "ort.unregister_execution_provider_library(oea.get_ep_name()); session.run(None, feeds); del session",
        "import ctypes; ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))",
    ],
    ids=["session alive", "unregistered at exit", "unregistered in use", "session leaked"],
)
def test_the_process_exits_cleanly(ending, fused_file):
    script = f"""{PLUGIN_SESSION}
ort.register_execution_provider_library(oea.get_ep_name(), oea.get_library_path())
session = open_session()
print(session.run(None, feeds)[0].shape)
{ending}
"""
    assert run_python(script, fused_file).stdout == "(3, 16)\n"


def test_a_program_can_register_the_library_after_the_package_did(fused_file):
    script = f"""{PLUGIN_SESSION}
first = oea.create_session(sys.argv[1])
ort.register_execution_provider_library(oea.get_ep_name(), oea.get_library_path())
print(np.array_equal(first.run(None, feeds), open_session().run(None, feeds)))
"""
    assert run_python(script, fused_file).stdout == "True\n"


def test_a_fused_file_loads_quietly_without_the_rewriter(fused_file):
    script = """
        import sys, onnxruntime_ep_ascend as oea
        oea.create_session(sys.argv[1])
        print(*{"onnx", "onnx_ir", "onnxscript", "google.protobuf", "rich", "typer"} & sys.modules.keys())
    """
    finished = run_python(script, fused_file)
    assert (finished.stdout, finished.stderr) == ("\n", "")


def test_an_old_onnxruntime_gets_a_clear_message(fused_file, monkeypatch):
    monkeypatch.setattr(ort, "__version__", "1.23.2")
    with pytest.raises(RuntimeError, match=r"needs onnxruntime 1\.24 or later, and 1\.23\.2 is installed"):
        oea.create_session(fused_file)
