"""Writes records on a thread of its own. What cannot be written yet is kept, within bounds, and tried again."""

import contextlib
import errno
import io
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import structlog

from kvtrack.service.logs import describe

SYNC_EVERY_S = 0.5
STALLED_AFTER_S = 1.0
MAX_BACKLOG_BYTES = 64 << 20
MAX_QUEUED = 20_000
CLOSE_WAIT_S = 2.0

log = structlog.get_logger()


class Append(NamedTuple):
    path: Path
    content: bytes
    last: bool = False
    """Nothing more follows for this file."""


Appends = Callable[[], Iterable[Append]]


class Recorder:
    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[Appends, int] | None] = queue.SimpleQueue()
        self._backlog: deque[Append] = deque()
        self._files: dict[Path, io.FileIO] = {}
        self._ours: set[Path] = set()
        self._unsynced: set[Path] = set()
        # Each count is written by one thread only.
        self._offered_bytes = self._taken_bytes = self._backlog_bytes = 0
        self._busy_since_s: float | None = None
        self._synced_s = 0.0
        self._broken = False
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()

    def offer(self, appends: Appends, held_bytes: int = 0) -> bool:
        """Queues `appends`, which is called on the recorder's thread and keeps `held_bytes` alive until then."""
        waiting_bytes = self._offered_bytes - self._taken_bytes + self._backlog_bytes
        if waiting_bytes + held_bytes > MAX_BACKLOG_BYTES or self._queue.qsize() > MAX_QUEUED:
            return False
        self._offered_bytes += held_bytes
        self._queue.put((appends, held_bytes))
        return True

    def failing(self, now_s: float) -> bool:
        since_s = self._busy_since_s
        return self._broken or (since_s is not None and now_s - since_s > STALLED_AFTER_S)

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(CLOSE_WAIT_S)

    def _run(self) -> None:
        closing = False
        while not closing:
            try:
                offered = self._queue.get(timeout=SYNC_EVERY_S if self._backlog or self._unsynced else None)
            except queue.Empty:
                offered = tuple, 0
            closing = offered is None
            self._busy_since_s = self._busy_since_s or time.monotonic()
            try:
                if offered:
                    self._take(*offered)
                self._write_backlog()
                self._sync(closing)
                self._broken = False
            except Exception as error:  # whatever it is, the beam is held and the next entry gets its chance
                if not self._broken:
                    log.error("recorder failed", **describe(error))
                self._broken = True
            if self._queue.empty():
                self._busy_since_s = None
        for file in self._files.values():
            file.close()

    def _take(self, appends: Appends, held_bytes: int) -> None:
        self._taken_bytes += held_bytes
        for append in appends():
            self._backlog.append(append)
            self._backlog_bytes += len(append.content)

    def _write_backlog(self) -> None:
        while self._backlog:
            path, content, last = self._backlog[0]
            file = self._open(path)
            try:
                written = file.write(content)
            except OSError:
                self._close(path)  # a descriptor that has gone stale on a share never recovers
                raise
            self._backlog_bytes -= written
            if written < len(content):  # a disk that fills takes part of a line
                self._backlog[0] = Append(path, content[written:], last)
                continue
            self._backlog.popleft()
            self._unsynced.add(path)
            if last:
                try:
                    os.fsync(file.fileno())
                finally:
                    self._close(path)
                    self._ours.discard(path)

    def _open(self, path: Path) -> io.FileIO:
        """Only a file that this recorder made is ever opened again. Others may not read: a label may be a name."""
        if path not in self._files:
            path.parent.mkdir(mode=0o750, exist_ok=True)
            mode = "a" if path in self._ours else "x"
            self._files[path] = io.FileIO(path, mode, opener=lambda name, flags: os.open(name, flags, 0o640))
            self._ours.add(path)
        return self._files[path]

    def _close(self, path: Path) -> None:
        self._unsynced.discard(path)
        with contextlib.suppress(OSError):
            self._files.pop(path).close()

    def _sync(self, now: bool) -> None:
        """While broken it runs every time, so that a fault stands until it is really gone."""
        if now or self._broken or time.monotonic() - self._synced_s >= SYNC_EVERY_S:
            for path in list(self._unsynced):
                os.fsync(self._files[path].fileno())
                if os.fstat(self._files[path].fileno()).st_nlink == 0:
                    raise OSError(errno.ENOENT, "the open record was removed")
                self._unsynced.discard(path)
            self._synced_s = time.monotonic()
