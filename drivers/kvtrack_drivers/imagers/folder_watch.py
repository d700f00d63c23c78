"""Finds new files under a folder by looking, because a network share sends no file events.

A folder is listed only when its modification time changes, and while frames flow the next one's name is tried
directly, so neither cost nor delay grows with the number of old files. Each new file comes with the last moment at
which it is known not to have been there.
"""

# Plain strings and `os`: pathlib would triple the cost of a look, and there are hundreds a second.
# ruff: noqa: PTH112, PTH114, PTH116, PTH208

import heapq
import os
import re
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from kvtrack_drivers.files import natural_order
from kvtrack_drivers.scans.scan_files import MAX_DEPTH, MAX_FOLDERS, may_hold_frames

_RECENT_FOLDERS = 4
# A patient under treatment was scanned yesterday too, so the next acquisition is likely beside one of a day's scans.
_LATELY_USED_FOLDERS, _LATELY_USED_AT_A_TIME = 96, 16
_NEAR_EVERY_S, _FAR_EVERY_S = 0.015, 0.1
_TURNS_AT_A_TIME = {False: 12, True: 1}
_NEWEST_FILES = 4
# A file can arrive within the same tick of the folder's time stamp as the change before it.
_FINE_TICK_S, _COARSE_TICK_S = 0.02, 2.1
_QUICK_LISTING_S = 0.001
_FLOWING_S = 0.5
# Listing an unchanged folder, in case its share never updates folder times, gets this share of a core.
_RELISTING_SHARE, _RELISTING_EVERY_S = 0.0002, 1.0
_COUNTER = re.compile(r"^[0-9]+|[0-9]+(?=\.\w+$)")


class NewFile(NamedTuple):
    folder: str
    name: str
    absent_s: float
    """`time.monotonic()` when it was last known not to be there."""
    share_time_s: float
    """About when it appeared, on the clock that stamps the files."""

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}"


@dataclass(slots=True, eq=False)
class _Folder:
    path: str
    parent: "_Folder | None"
    depth: int
    identity: tuple[int, int] | None = None
    """None until it has been listed, and after it could not be: whatever it holds by then is old."""
    names: set[str] = field(default_factory=set)
    children: dict[str, "_Folder"] = field(default_factory=dict)
    stamp_ns: int = 0
    trust_stamp_s: float = 0.0
    """A listing from this moment on holds every file that bears on `stamp_ns`."""
    listed_s: float = 0.0
    listing_cost_s: float = 0.0
    nothing_new_s: float = 0.0
    next_name: str = ""
    next_absent_s: float = 0.0
    last_file_s: float = -_FLOWING_S
    guessed_right_s: float = -_FLOWING_S
    holds_frames: bool = False
    removed: bool = False


class FolderWatch:
    """Whatever is there at the start is old. Raises `OSError` once the folder is gone or another is in its place."""

    def __init__(self, root: str, wanted: Callable[[str], bool]) -> None:
        self._wanted = wanted
        self._count = 0
        # A new acquisition starts in a folder that holds no frames itself, so those get more turns.
        self._turns: dict[bool, deque[_Folder]] = {False: deque(), True: deque()}
        self._take_stock(self._add(root, None))
        everything = self._turns[False]
        self._recent = deque(heapq.nlargest(_RECENT_FOLDERS, everything, key=lambda f: (f.stamp_ns, f.depth)))
        self._source = self._recent[0]
        self._own_source: _Folder | None = None
        frameless = sorted((f for f in everything if not f.holds_frames), key=lambda f: f.stamp_ns)
        self._lately_used = deque(frameless, maxlen=_LATELY_USED_FOLDERS)
        self._lately_due: deque[_Folder] = deque()
        self._turns = {kind: deque(f for f in everything if f.holds_frames == kind) for kind in self._turns}
        for folder in everything:
            if self._source.stamp_ns - folder.stamp_ns > _COARSE_TICK_S * 1e9:
                folder.trust_stamp_s = 0.0  # its stamp's tick was over before another folder changed
        self._parents_seen_s = self._others_seen_s = 0.0

    @property
    def source(self) -> str:
        """The folder in which the next frame is expected."""
        return self._source.path

    def note_kind(self, file: NewFile, own: bool) -> None:
        """Two panels may write under one folder. The other's files must not draw the watch away from this one's."""
        folder = self._source
        if folder.path != file.folder:
            return
        if own:
            self._own_source = folder
            return
        if folder.next_name == _after(file.name):
            folder.next_name, folder.guessed_right_s = "", -_FLOWING_S
        if self._own_source and not self._own_source.removed:
            self._source = self._own_source

    def look(self) -> list[NewFile]:
        """Always in the folder that the last file came from; less often in those above it, and in the others."""
        now_s = time.monotonic()
        flowing = now_s - self._source.last_file_s < _FLOWING_S
        if now_s - self._parents_seen_s < (_NEAR_EVERY_S if flowing else _FAR_EVERY_S):
            return self._look(self._source, relist=True)
        self._parents_seen_s, likely = now_s, _with_parents(self._source)
        found = [file for folder in likely for file in self._look(folder, relist=True)]
        if now_s - self._others_seen_s >= _FAR_EVERY_S:
            self._others_seen_s = now_s
            others = self._others() if flowing else [*self._others(), *self._some_lately_used()]
            found += [file for folder in dict.fromkeys(others) if folder not in likely for file in self._look(folder)]
        return found

    def _others(self) -> list[_Folder]:
        """The folders that changed last, and a few of the rest by turns."""
        by_turn = [
            turns.popleft()
            for holds_frames, turns in self._turns.items()
            for _ in range(min(_TURNS_AT_A_TIME[holds_frames], len(turns)))
        ]
        for folder in by_turn:
            if not folder.removed:
                self._turns[folder.holds_frames].append(folder)
        return [*self._recent, *by_turn]

    def _some_lately_used(self) -> list[_Folder]:
        self._lately_due = due = self._lately_due or self._lately_used.copy()
        return [due.pop() for _ in range(min(_LATELY_USED_AT_A_TIME, len(due)))]

    def _add(self, path: str, parent: _Folder | None) -> _Folder:
        self._count += 1
        if self._count > MAX_FOLDERS:
            raise OSError(0, f"holds more than {MAX_FOLDERS:,} folders; watch a narrower one")
        self._turns[False].append(_Folder(path, parent, parent.depth + 1 if parent else 0))
        return self._turns[False][-1]

    def _add_child(self, folder: _Folder, name: str) -> _Folder | None:
        path = f"{folder.path}/{name}"
        if folder.depth >= MAX_DEPTH or not may_hold_frames(name) or not os.path.isdir(path) or os.path.islink(path):
            return None
        folder.children[name] = self._add(path, folder)
        return folder.children[name]

    def _remove_children(self, folder: _Folder, names: set[str]) -> None:
        for name in names & folder.children.keys():
            child = folder.children.pop(name)
            child.removed = True
            self._count -= 1
            self._remove_children(child, set(child.children))

    def _take_stock(self, folder: _Folder) -> None:
        self._remove_children(folder, set(folder.children))
        folder.next_name = ""
        try:
            folder.names = self._list(folder, os.stat(folder.path))
        except OSError as error:
            self._lose(folder, error)
            return
        for name in folder.names:
            if self._wanted(name):
                folder.holds_frames = True
            elif child := self._add_child(folder, name):
                self._take_stock(child)

    def _lose(self, folder: _Folder, error: OSError) -> None:
        if folder.parent is None:
            raise error
        folder.identity = None

    def _list(self, folder: _Folder, status: os.stat_result) -> set[str]:
        started_s = time.monotonic()
        names = set(os.listdir(folder.path))
        if status.st_mtime_ns != folder.stamp_ns:
            folder.trust_stamp_s = started_s + (_FINE_TICK_S if status.st_mtime_ns % 10**9 else _COARSE_TICK_S)
        folder.identity, folder.stamp_ns = (status.st_dev, status.st_ino), status.st_mtime_ns
        folder.listed_s = folder.nothing_new_s = started_s
        folder.listing_cost_s = time.monotonic() - started_s
        return names

    def _look(self, folder: _Folder, relist: bool = False) -> list[NewFile]:
        if folder.removed:
            return []
        now_s = time.monotonic()
        try:
            status = os.stat(folder.path)
            if (status.st_dev, status.st_ino) != folder.identity:
                if folder.parent is None:
                    raise OSError(0, "another folder has taken its place")
                self._take_stock(folder)
                return []
            if found := self._try_next_names(folder, status):
                return found
            changed = status.st_mtime_ns != folder.stamp_ns
            if self._is_listing_due(folder, changed, now_s, relist):
                return self._new_in(folder, status, folder.nothing_new_s if changed else folder.listed_s)
            if not changed and folder.listed_s >= folder.trust_stamp_s:
                folder.nothing_new_s = now_s
        except OSError as error:
            self._lose(folder, error)
        return []

    def _is_listing_due(self, folder: _Folder, changed: bool, now_s: float, relist: bool) -> bool:
        if folder.listing_cost_s > _QUICK_LISTING_S and now_s - folder.guessed_right_s < _FLOWING_S:
            return False  # a long listing would hold up the next frame
        waited_s = now_s - folder.listed_s
        if changed:
            return True
        if folder.listed_s < folder.trust_stamp_s:
            return waited_s >= 4 * folder.listing_cost_s
        return relist and waited_s >= max(_RELISTING_EVERY_S, folder.listing_cost_s / _RELISTING_SHARE)

    def _try_next_names(self, folder: _Folder, status: os.stat_result) -> list[NewFile]:
        found: deque[NewFile] = deque(maxlen=_NEWEST_FILES)
        while folder.next_name and folder.next_name not in folder.names:
            tried_s = time.monotonic()
            if not os.access(f"{folder.path}/{folder.next_name}", os.F_OK):
                folder.next_absent_s = tried_s
                break
            found.append(NewFile(folder.path, folder.next_name, folder.next_absent_s, status.st_mtime))
            folder.names.add(folder.next_name)
            folder.last_file_s = folder.guessed_right_s = tried_s
            folder.next_name, self._source = _after(folder.next_name), folder
        return list(found)

    def _new_in(
        self, folder: _Folder, status: os.stat_result, absent_s: float, share_time_s: float = 0.0
    ) -> list[NewFile]:
        changed = status.st_mtime_ns != folder.stamp_ns
        share_time_s = max(share_time_s, status.st_mtime)
        names = self._list(folder, status)
        added = names - folder.names
        if changed:
            self._remove_children(folder, folder.names - names)
            folder.names = names
            self._mark_recent(folder)
        else:
            folder.names |= added  # a share in trouble may list nothing, and then its old files again
        newest = heapq.nlargest(_NEWEST_FILES, filter(self._wanted, added), key=natural_order)
        found = [NewFile(folder.path, name, absent_s, share_time_s) for name in reversed(newest)]
        if newest:
            folder.holds_frames, folder.last_file_s = True, folder.listed_s
            folder.next_name, folder.next_absent_s, self._source = _after(newest[0]), folder.listed_s, folder
        for name in sorted((name for name in added if not self._wanted(name)), key=natural_order):
            if child := self._add_child(folder, name):
                self._mark_used(folder)
                if folder.listed_s - self._source.last_file_s > _FLOWING_S:
                    self._source = child  # an acquisition is about to start
                try:
                    found += self._new_in(child, os.stat(child.path), absent_s, share_time_s)
                except OSError as error:
                    self._lose(child, error)
        return found

    def _mark_used(self, folder: _Folder) -> None:
        if folder in self._lately_used:
            self._lately_used.remove(folder)
        self._lately_used.append(folder)

    def _mark_recent(self, folder: _Folder) -> None:
        if folder not in self._recent:
            self._recent.appendleft(folder)
            while len(self._recent) > _RECENT_FOLDERS:
                self._recent.pop()


def _with_parents(folder: _Folder) -> list[_Folder]:
    return [*_with_parents(folder.parent), folder] if folder.parent else [folder]


def _after(name: str) -> str:
    """The likely name of the next frame; empty if `name` holds no counter."""
    counter = _COUNTER.search(name)
    if counter is None:
        return ""
    return name[: counter.start()] + str(int(counter[0]) + 1).zfill(len(counter[0])) + name[counter.end() :]
