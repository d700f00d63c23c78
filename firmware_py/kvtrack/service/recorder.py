"""Writes records on a thread of its own.

A command is stored whole before it counts, or not at all. An entry that cannot be written yet is kept, within bounds,
and tried again. A frame is the first to give way: it is dropped whenever the disk is short or slow.
"""

import asyncio
import contextlib
import errno
import io
import os
import queue
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import NamedTuple

import structlog

from kvtrack.service.logs import describe

SYNC_EVERY_S = 0.5
STALLED_AFTER_S = 1.0
STORE_WAIT_S = 2.0
CLOSE_WAIT_S = 1.5
MAX_BACKLOG_BYTES = 64 << 20
MAX_QUEUED = 20_000
MAX_FRAME_BYTES = 64 << 20
FRAME_WAIT_S = 0.5
RESERVE_BYTES = 256 << 20
"""Frames leave this much of the disk to the journal, which is enough for an hour or more."""

log = structlog.get_logger()


class Append(NamedTuple):
    path: Path
    content: bytes
    last: bool = False
    """Nothing more follows for this file."""


Appends = Callable[[], Iterable[Append]]
Undo = Callable[[], None]


class Recorder:
    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._backlog: deque[Append] = deque()
        self._files: dict[Path, io.FileIO] = {}
        self._ours: set[Path] = set()
        self._unsynced: set[Path] = set()
        # Each count is written by one thread only.
        self._offered_bytes = self._taken_bytes = self._backlog_bytes = 0
        self._busy_since_s: float | None = None
        self._synced_s = 0.0
        self._broken = False
        self.dropping_frames = False
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()

    # On the loop.

    def offer(self, appends: Appends) -> bool:
        """Queues `appends`, which is called on the recorder's thread."""
        if self._backlog_bytes > MAX_BACKLOG_BYTES or self._jobs.qsize() > MAX_QUEUED:
            return False
        self._jobs.put(partial(self._take, appends))
        return True

    def offer_frame(self, path: Path, content: Callable[[], bytes], held_bytes: int) -> bool:
        if self._offered_bytes - self._taken_bytes + held_bytes > MAX_FRAME_BYTES:
            self._note_frame(kept=False)
            return False
        self._offered_bytes += held_bytes
        self._jobs.put(partial(self._write_frame, path, content, held_bytes, time.monotonic()))
        return True

    async def store(self, append: Append) -> None:
        """Returns once it is on the disk, after all that was offered before, or raises `OSError` and leaves none."""
        await self.call(partial(self._write_whole, append))

    async def call(self, job: Callable[[], Undo | None]) -> None:
        """Runs a job in its turn. If the disk stalls, this raises `OSError`, and the job is skipped or undone."""
        outcome = Future[None]()
        self._jobs.put(partial(_attempt, job, outcome))
        waited = asyncio.wrap_future(outcome)
        await asyncio.wait([waited], timeout=STORE_WAIT_S)
        if outcome.cancel():
            raise OSError(errno.ETIMEDOUT, "the disk does not answer")
        await waited

    @property
    def failing(self) -> bool:
        since_s = self._busy_since_s
        return self._broken or (since_s is not None and time.monotonic() - since_s > STALLED_AFTER_S)

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join(CLOSE_WAIT_S)

    # On its own thread.

    def _run(self) -> None:
        closing = False
        while not closing:
            job = None
            with contextlib.suppress(queue.Empty):
                job = self._jobs.get(timeout=SYNC_EVERY_S if self._broken or self._unsynced else None)
                closing = job is None
            self._busy_since_s = self._busy_since_s or time.monotonic()
            try:
                if job:
                    job()
                self._write_backlog()
                if closing or self._broken or time.monotonic() - self._synced_s >= SYNC_EVERY_S:
                    for path in list(self._unsynced):  # every time while broken, so a fault stands until it is gone
                        self._sync(path)
                    self._synced_s = time.monotonic()
                self._broken = False
            except Exception as error:  # whatever it is, the beam is held and the next entry gets its chance
                if not self._broken:
                    log.error("recorder failed", **describe(error))
                self._broken = True
            if self._jobs.empty():
                self._busy_since_s = None
        for file in self._files.values():
            file.close()

    def _take(self, appends: Appends) -> None:
        for append in appends():
            self._backlog.append(append)
            self._backlog_bytes += len(append.content)

    def _write_backlog(self) -> None:
        while self._backlog:
            path, content, last = self._backlog[0]
            written = self._write(path, content)
            self._backlog_bytes -= written
            if written < len(content):  # a disk that fills takes part of a line
                self._backlog[0] = Append(path, content[written:], last)
                continue
            self._backlog.popleft()
            if last:
                try:
                    os.fsync(self._files[path].fileno())
                finally:
                    self._close(path)
                    self._ours.discard(path)

    def _write_whole(self, append: Append) -> Undo:
        path, content = append.path, append.content
        self._write_backlog()
        size = path.stat().st_size if path in self._ours else 0
        undo = partial(self._cut, path, size)
        try:
            while content:
                content = content[self._write(path, content) :]
            self._sync(path)
            if not size:
                sync_folder(path.parent)
                sync_folder(path.parent.parent)
        except OSError:
            with contextlib.suppress(OSError):
                undo()
            raise
        return undo

    def _cut(self, path: Path, size: int) -> None:
        self._close(path)
        if size:
            os.truncate(path, size)
        else:
            self._ours.discard(path)
            path.unlink(missing_ok=True)
            path.parent.rmdir()

    def _write_frame(self, path: Path, content: Callable[[], bytes], held_bytes: int, offered_s: float) -> None:
        self._taken_bytes += held_bytes
        try:
            kept = not self._backlog and time.monotonic() - offered_s < FRAME_WAIT_S
            if kept := kept and shutil.disk_usage(path.parent.parent).free > RESERVE_BYTES:
                with io.BufferedWriter(_create(path)) as file:
                    file.write(content())
        except OSError:
            kept = False
            with contextlib.suppress(OSError):
                path.unlink()
        self._note_frame(kept)

    def _note_frame(self, kept: bool) -> None:
        if not (kept or self.dropping_frames):
            log.warning("frames are not being kept: the record disk is nearly full or too slow")
        self.dropping_frames = not kept

    def _write(self, path: Path, content: bytes) -> int:
        """Only a file that this recorder made is ever opened again."""
        if path not in self._files:
            self._files[path] = _create(path, again=path in self._ours)
            self._ours.add(path)
        try:
            written = self._files[path].write(content)
        except OSError:
            self._close(path)  # a descriptor that has gone stale on a share never recovers
            raise
        self._unsynced.add(path)
        return written

    def _sync(self, path: Path) -> None:
        descriptor = self._files[path].fileno()
        os.fsync(descriptor)
        if os.fstat(descriptor).st_nlink == 0:
            raise OSError(errno.ENOENT, "the open record was removed")
        self._unsynced.discard(path)

    def _close(self, path: Path) -> None:
        self._unsynced.discard(path)
        with contextlib.suppress(OSError, KeyError):
            self._files.pop(path).close()


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _create(path: Path, again: bool = False) -> io.FileIO:
    """Others may not read: a label may be a name."""
    path.parent.mkdir(mode=0o750, exist_ok=True)
    return io.FileIO(path, "a" if again else "x", opener=lambda name, flags: os.open(name, flags, 0o640))


def _attempt(job: Callable[[], Undo | None], outcome: Future[None]) -> None:
    """The outcome can be cancelled until the job is done, so that its caller and the disk always agree."""
    try:
        undo = None if outcome.cancelled() else job()
    except OSError as error:
        if outcome.set_running_or_notify_cancel():
            outcome.set_exception(error)
        raise
    if outcome.set_running_or_notify_cancel():
        outcome.set_result(None)
    elif undo:
        undo()
