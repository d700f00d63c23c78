"""JSON logs on standard error, written by a thread of their own so that a reader that stops reading stops nothing."""

import contextlib
import os
import queue
import threading
import traceback
from pathlib import Path

import structlog

BACKLOG_LINES = 1000
FLUSH_WAIT_S = 0.3


class LogWriter:
    def __init__(self, descriptor: int = 2) -> None:
        self._descriptor = descriptor
        self._lines: queue.Queue[str | None] = queue.Queue(BACKLOG_LINES)
        self._dropped = 0
        self._thread = threading.Thread(target=self._run, name="log", daemon=True)
        self._thread.start()
        structlog.configure(
            processors=[
                structlog.processors.add_log_level,
                structlog.processors.TimeStamper(fmt="iso"),
                self._count_dropped,
                structlog.processors.JSONRenderer(),
            ],
            logger_factory=lambda *_: self,
        )

    def _count_dropped(self, _: object, __: str, fields: structlog.typing.EventDict) -> structlog.typing.EventDict:
        if self._dropped:
            fields["lines_dropped_so_far"] = self._dropped
        return fields

    def info(self, line: str) -> None:
        try:
            self._lines.put_nowait(line)
        except queue.Full:
            self._dropped += 1

    warning = error = info

    def close(self) -> None:
        with contextlib.suppress(queue.Full):
            self._lines.put_nowait(None)
        self._thread.join(FLUSH_WAIT_S)

    def _run(self) -> None:
        while (line := self._lines.get()) is not None:
            with contextlib.suppress(OSError):
                os.write(self._descriptor, line.encode() + b"\n")


def describe(error: BaseException) -> dict[str, object]:
    """An exception as log fields: its type and where it arose. Its own text could hold anything, so it is left out."""
    frames = traceback.extract_tb(error.__traceback__)
    where = [f"{Path(frame.filename).name}:{frame.lineno} {frame.name}" for frame in frames]
    cause = {"cause": error.strerror} if isinstance(error, OSError) and error.strerror else {}
    return {"exception": type(error).__name__, "where": where, **cause}
