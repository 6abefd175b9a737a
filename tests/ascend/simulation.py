"""Runs a test in a process of its own, on a simulated chip. A process looks for CANN only once."""

import functools
import gc
import inspect
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

import pytest

from tests.ascend.double import SOC_NAMES, Cann, build

TIMEOUT = 900  # seconds; only a hang takes this long

# Forking from a server that has done the imports makes a fresh process cheap.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["tests.ascend.simulation", "tests.ascend.calls"])


def simulated(chip=None, *, layout="split", refusals=False, **settings):
    """The test gets the double as `cann`. Without `chip`, its parameter of that name gives the chip.

    It fails if a rule of CANN was broken, if anything is left allocated, or if phase 1 refused a call unexpectedly.
    """

    def decorate(test):
        @functools.wraps(test)
        def in_own_process(cann_folder, **arguments):
            name = chip or arguments["chip"]
            set_up = (SOC_NAMES.get(name, name), build(cann_folder, layout), settings, refusals)
            return run_in_new_process(_run_test, test.__module__, test.__name__, set_up, arguments)

        parameters = list(inspect.signature(test).parameters.values())
        parameters[0] = parameters[0].replace(name="cann_folder")
        in_own_process.__signature__ = inspect.Signature(parameters)
        in_own_process.body = test
        return pytest.mark.ascend(in_own_process)

    return decorate


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, _PROCESSES) as pool:
        process = pool.submit(os.getpid).result()
        try:
            return pool.submit(function, *arguments).result(TIMEOUT)
        except TimeoutError:
            os.kill(process, 9)
            raise


def _run_test(module, name, set_up, arguments):
    soc, root, settings, refusals = set_up
    cann = Cann(soc, **settings).install(root)
    try:
        result = getattr(import_module(module), name).body(cann, **arguments)
    finally:
        assert not cann.misuses, cann.misuses
    assert refusals or not cann.refusals, cann.refusals
    assert_no_leaks(cann)
    return result


def assert_no_leaks(cann):
    if cann.leaks():
        gc.collect()
    assert not cann.leaks(), cann.leaks()
