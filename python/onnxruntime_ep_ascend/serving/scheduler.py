"""A model's queue, and the threads that take requests from it."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ..feeds import Array, Feeds
from . import batching
from .errors import RequestError, as_request_error
from .metrics import ModelMetrics
from .runner import Runner

Outcome = Sequence[Array] | RequestError


@dataclass(eq=False, slots=True)
class _Job:
    feeds: Feeds
    rows: int
    row_shapes: Hashable  # None if the job runs alone
    future: asyncio.Future[Outcome]
    queued_at: float


class Scheduler:
    """A free worker takes the oldest request at once, with those already waiting that can join it.

    So nothing waits for a batch to fill: batches form only while all workers are busy.
    """

    def __init__(self, runner: Runner, metrics: ModelMetrics, *, workers: int, max_batch: int) -> None:
        self._runner = runner
        self._metrics = metrics
        self._max_batch = max_batch
        self._waiting: deque[_Job] = deque()
        self._changed = threading.Condition(threading.Lock())
        self._stopped = False
        self._workers = [threading.Thread(target=self._work, name="inference") for _ in range(workers)]

    def start(self) -> None:
        for worker in self._workers:
            worker.start()

    def stop(self) -> None:
        """Gives up what is left. A graceful shutdown has waited for the answers before it calls this."""
        self._runner.terminate()
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        for worker in self._workers:
            if worker.is_alive():
                worker.join()

    async def submit(self, feeds: Feeds) -> Sequence[Array]:
        rows = batching.row_count(feeds)
        row_shapes = batching.row_shapes(feeds) if 0 < rows < self._max_batch else None
        job = _Job(feeds, rows, row_shapes, asyncio.get_running_loop().create_future(), time.perf_counter())
        with self._changed:
            self._waiting.append(job)
            self._changed.notify()
        try:
            outcome = await job.future
        except asyncio.CancelledError:
            with self._changed, suppress(ValueError):  # unless a worker has it already
                self._waiting.remove(job)
            raise
        if isinstance(outcome, RequestError):
            raise as_request_error(outcome)
        return outcome

    def _work(self) -> None:
        while batch := self._take():
            self._serve(batch)
            del batch  # or its tensors would stay until the next request comes

    def _take(self) -> list[_Job]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._stopped)
            if self._stopped:
                return []
            oldest = self._waiting.popleft()
            batch, room = [oldest], self._max_batch - oldest.rows
            if oldest.row_shapes is not None:
                for job in list(self._waiting):
                    if job.rows <= room and job.row_shapes == oldest.row_shapes:
                        self._waiting.remove(job)
                        batch.append(job)
                        room -= job.rows
            return batch

    def _serve(self, batch: list[_Job]) -> None:
        started = time.perf_counter()
        for job in batch:
            self._metrics.queue_seconds.observe(started - job.queued_at)
        outcomes = self._run_joined(batch) or [self._run_alone(job) for job in batch]
        self._metrics.run_seconds.observe(time.perf_counter() - started)
        batch[0].future.get_loop().call_soon_threadsafe(_deliver, batch, outcomes)

    def _run_joined(self, batch: list[_Job]) -> Sequence[Outcome]:
        """Nothing if there is one job only, or if the run fails: then each must show whether it is the cause."""
        if len(batch) == 1:
            return ()
        try:
            outputs = self._runner.run(batching.join([job.feeds for job in batch]))
            outcomes = batching.split(outputs, [job.rows for job in batch])
        except Exception:
            return ()
        self._metrics.batch_requests.observe(len(batch))
        return outcomes

    def _run_alone(self, job: _Job) -> Outcome:
        self._metrics.batch_requests.observe(1)
        try:
            return self._runner.answer(job.feeds)
        except Exception as error:
            return as_request_error(error)


def _deliver(batch: list[_Job], outcomes: Sequence[Outcome]) -> None:
    for job, outcome in zip(batch, outcomes, strict=True):
        if not job.future.cancelled():
            job.future.set_result(outcome)
