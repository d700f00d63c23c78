"""Runs the core, one job at a time and never on the loop: asyncio cannot interrupt a kernel."""

import asyncio
import contextlib
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

Outcome = TypeVar("Outcome")


class Worker:
    """Runs jobs in the order given, and hands each outcome back on the loop in the same order."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Callable[[Any], None]] | None] = queue.SimpleQueue()
        self._busy_since_s: float | None = None
        # A daemon, unlike an executor's thread, so that a stuck kernel cannot keep the process from ending.
        threading.Thread(target=self._run, name="worker", daemon=True).start()

    def submit(self, job: Callable[[], Outcome], done: Callable[[Outcome], None]) -> None:
        self._jobs.put((job, done))

    def call(
        self, job: Callable[[], Outcome], done: Callable[[Outcome], None] = lambda _: None
    ) -> asyncio.Future[Outcome]:
        """Like `submit`, and gives the outcome."""
        future: asyncio.Future[Outcome] = self._loop.create_future()

        def finish(outcome: Outcome) -> None:
            done(outcome)
            if not future.cancelled():
                future.set_result(outcome)

        self.submit(job, finish)
        return future

    def busy_s(self) -> float:
        """How long the current job has taken so far."""
        since_s = self._busy_since_s
        return 0.0 if since_s is None else time.monotonic() - since_s

    def stop(self) -> None:
        self._jobs.put(None)

    def _run(self) -> None:
        for job, done in iter(self._jobs.get, None):
            self._busy_since_s = time.monotonic()
            try:
                outcome = job()
            except Exception as error:  # jobs mend what they can; the rest ends the service, which holds the beam
                outcome, done = error, _raise
            self._busy_since_s = None
            post(self._loop, done, outcome)


def post(loop: asyncio.AbstractEventLoop, callback: Callable[..., None], *arguments: Any) -> None:
    """Hands a call to the loop from another thread, which may outlive it."""
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *arguments)


def _raise(error: Exception) -> None:
    raise error
