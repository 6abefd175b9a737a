"""Timing contenders in turns, so that a machine's changing speed touches them all alike."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

Key = TypeVar("Key")
Call = Callable[[], object]

_LONGEST_SPIN = 0.25
_TOLERATED_WAIT = 0.05


def time_in_turns(calls: Mapping[Key, Call], *, rounds: int, turn: float) -> dict[Key, list[float]]:
    """The seconds of each timed call. Every contender gets `rounds` turns of `turn` seconds, and at least one call.

    A contender's very first call, which allocates, is the caller's to make.
    """
    samples: dict[Key, list[float]] = {key: [] for key in calls}
    for _ in range(rounds):
        for key, call in calls.items():
            _wait_for_idle_threads()
            samples[key] += _take_turn(call, turn)
    return samples


class Disturbance:
    """Tells whether, since it was made, this thread has had to wait for a core that something else was using."""

    def __init__(self) -> None:
        self._start, self._waited = time.perf_counter(), _seconds_waited()

    def noticed(self) -> bool:
        return _seconds_waited() - self._waited > _TOLERATED_WAIT * (time.perf_counter() - self._start)


def _seconds_waited() -> float:
    with suppress(OSError):  # a kernel without scheduler statistics
        return int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    return 0


def _take_turn(call: Call, turn: float) -> list[float]:
    durations: list[float] = []
    now = time.perf_counter()
    deadline = now + turn
    while not durations or now < deadline:
        call()
        start, now = now, time.perf_counter()
        durations.append(now - start)
    # The first call wakes the threads and refills the caches, which matters unless it is a long one.
    return durations[1:] or durations


def _wait_for_idle_threads() -> None:
    """A thread pool spins for tens of milliseconds after a run, on the cores that the next contender needs."""
    deadline = time.perf_counter() + _LONGEST_SPIN
    while _another_thread_runs() and time.perf_counter() < deadline:
        time.sleep(0.001)


def _another_thread_runs() -> bool:
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # the thread has ended
            state = (task / "stat").read_bytes().rpartition(b")")[2].split()[0]
            if state == b"R" and int(task.name) != threading.get_native_id():
                return True
    return False
