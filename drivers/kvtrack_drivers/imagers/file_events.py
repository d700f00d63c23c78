"""Sleeps between looks at a folder, and wakes early for a file that this computer has just finished there.

It is only a hint, through Linux's inotify. Without events, as on a share, it is a plain sleep.
"""

import ctypes
import os
import select

_IN_CLOSE_WRITE, _IN_MOVED_TO = 0x08, 0x80
_EVENT_BYTES = 4096


class FileEvents:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._events = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._poll = select.poll()
        if self._events >= 0:
            self._poll.register(self._events, select.POLLIN)
        self._folder, self._watch = "", -1

    def wait(self, folder: str, longest_s: float) -> None:
        if folder != self._folder:
            self._libc.inotify_rm_watch(self._events, self._watch)
            mask = _IN_CLOSE_WRITE | _IN_MOVED_TO
            self._folder, self._watch = folder, self._libc.inotify_add_watch(self._events, os.fsencode(folder), mask)
        if self._poll.poll(1000.0 * longest_s):
            os.read(self._events, _EVENT_BYTES)

    def close(self) -> None:
        if self._events >= 0:
            os.close(self._events)
