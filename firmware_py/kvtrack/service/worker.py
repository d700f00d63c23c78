"""The one thread that runs the core. asyncio cannot interrupt a kernel, so the loop must never call one."""

import asyncio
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
        # A daemon, so that a stuck kernel cannot keep the process from ending.
        threading.Thread(target=self._run, name="worker", daemon=True).start()

    def submit(self, job: Callable[[], Outcome], done: Callable[[Outcome], None]) -> None:
        """`done` is skipped for a job that returns None."""
        self._jobs.put((job, done))

    async def call(self, job: Callable[[], Outcome], done: Callable[[Outcome], None] = lambda _: None) -> Outcome:
        """Like `submit`, and waits for the outcome, which must not be None."""
        future: asyncio.Future[Outcome] = self._loop.create_future()

        def finish(outcome: Outcome) -> None:
            done(outcome)
            if not future.cancelled():
                future.set_result(outcome)

        self.submit(job, finish)
        return await future

    def busy_s(self) -> float:
        """How long the current job has taken so far."""
        since_s = self._busy_since_s
        return 0.0 if since_s is None else time.monotonic() - since_s

    def stop(self) -> None:
        self._jobs.put(None)

    def _run(self) -> None:
        while (next_job := self._jobs.get()) is not None:
            job, done = next_job
            self._busy_since_s = time.monotonic()
            try:
                outcome = job()
            except Exception as error:  # jobs mend what they can; the rest ends the service, which holds the beam
                outcome, done = error, _raise
            self._busy_since_s = None
            if outcome is not None:
                try:
                    self._loop.call_soon_threadsafe(done, outcome)
                except RuntimeError:  # the loop has closed
                    return


def _raise(error: Exception) -> None:
    raise error
