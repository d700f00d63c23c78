"""Runs the core, one job at a time and never on the loop: asyncio cannot interrupt a kernel."""

import asyncio
import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

Outcome = TypeVar("Outcome")
Job = tuple[Callable[[], Any], Callable[[Any], None]]


class Worker:
    """Runs jobs in the order given, and hands each outcome back on the loop in the same order.

    They run on a thread of its own, or on one that waits for its job: a wake-up takes as long as finding a marker.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: deque[Job] = deque()
        self._turn = threading.Lock()
        self._wanted: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._busy_since_s: float | None = None
        # A daemon, so that a stuck kernel cannot keep the process from ending.
        threading.Thread(target=self._run, name="worker", daemon=True).start()

    def submit(self, job: Callable[[], Outcome], done: Callable[[Outcome], None]) -> None:
        """`done` is skipped for a job that returns None."""
        self.enqueue(job, done)
        self._wanted.put(True)

    def call(
        self, job: Callable[[], Outcome], done: Callable[[Outcome], None] = lambda _: None
    ) -> asyncio.Future[Outcome]:
        """Like `submit`, and gives the outcome, which must not be None."""
        future: asyncio.Future[Outcome] = self._loop.create_future()

        def finish(outcome: Outcome) -> None:
            done(outcome)
            if not future.cancelled():
                future.set_result(outcome)

        self.submit(job, finish)
        return future

    def enqueue(self, job: Callable[[], Outcome], done: Callable[[Outcome], None]) -> Job:
        """Like `submit`, but wakes nobody: `run_through` must follow."""
        self._jobs.append(queued := (job, done))
        return queued

    def run_through(self, last: Job) -> None:
        """Runs the jobs up to `last`, and none after it, on the caller's thread. Not for the loop."""
        with self._turn:
            while last in self._jobs:
                self._run_next()

    def catch_up(self) -> None:
        """Returns once no job is left. Not for the loop."""
        with self._turn:
            while self._jobs:
                self._run_next()

    def busy_s(self) -> float:
        """How long the current job has taken so far."""
        since_s = self._busy_since_s
        return 0.0 if since_s is None else time.monotonic() - since_s

    def stop(self) -> None:
        self._wanted.put(False)

    def _run(self) -> None:
        while self._wanted.get():
            self.catch_up()

    def _run_next(self) -> None:
        job, done = self._jobs.popleft()
        self._busy_since_s = time.monotonic()
        try:
            outcome = job()
        except Exception as error:  # jobs mend what they can; the rest ends the service, which holds the beam
            outcome, done = error, _raise
        self._busy_since_s = None
        if outcome is not None:
            post(self._loop, done, outcome)


def post(loop: asyncio.AbstractEventLoop, callback: Callable[..., None], *arguments: Any) -> None:
    """Hands a call to the loop from another thread, which may outlive it."""
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *arguments)


def _raise(error: Exception) -> None:
    raise error
