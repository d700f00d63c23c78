"""Turns new files into frames: waits for a file to be whole and for its angle, and lets the newest win."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import structlog

from kvtrack.errors import InputError
from kvtrack.frame import Counts, LostFrame
from kvtrack.ports import Arrival
from kvtrack.safety.faults import Fault
from kvtrack_drivers.files import Malformed, frame_cause, frame_name, reading
from kvtrack_drivers.imagers.angle_feed import AngleHistory
from kvtrack_drivers.imagers.flex import FlexCorrection
from kvtrack_drivers.imagers.folder_settings import FolderSettings
from kvtrack_drivers.imagers.folder_watch import NewFile
from kvtrack_drivers.imagers.pace import Pace
from kvtrack_drivers.images.conventions import kv_source_angle_deg
from kvtrack_drivers.images.header import Header
from kvtrack_drivers.images.registry import Format

MAX_WAIT_S = 0.25
"""From a file's appearance until it is whole, and the longest that it may have sat unnoticed."""
MAX_ANGLE_WAIT_S = 0.1
MAX_FILE_AGE_S = 3.0
"""A file written this long before it appeared was moved or copied in. Some shares keep times to 2 s."""
_MAX_WAITING_FILES = 4
# Windows sets a file's length first and fills it afterwards, so a tail of zeros may be still to come.
_TAIL_BYTES, _STILL_S = 256, 0.012
_RESTART_PAUSE_S = 1.0

log = structlog.get_logger()


@dataclass(slots=True, eq=False)
class _Waiting:
    found: NewFile
    not_whole_s: float
    """The last moment at which it was known not to be whole."""
    written_s: float = 0.0
    stamp: tuple[int, int] | None = None
    changed_s: float = 0.0
    cause: str = ""
    numbered_twice: bool = False
    header: Header | None = None
    pixels: Counts | None = None


class LiveFrames:
    def __init__(self, settings: FolderSettings, form: Format, angles: AngleHistory | None) -> None:
        self._settings, self._format, self._angles = settings, form, angles
        self._describe = form.load_reader()
        self._flex = FlexCorrection(settings.flex())
        self._waiting: list[_Waiting] = []
        self._acquisition = -1
        self._series: Any = None
        self._last: Header | None = None
        self._last_s = 0.0
        self._pace = Pace()
        self._host_timed = False
        self._identity = ""
        self._last_stack: tuple[Any, set[int | None]] = (None, set())

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def forget(self) -> None:
        """After the folder was out of reach: what comes next is a new acquisition."""
        self._waiting.clear()
        self._series = None

    def take(self, found: list[NewFile]) -> Arrival | None:
        """The newest frame that is ready, among these files and those still waiting. Older ones are dropped."""
        if len(found) > 1:
            found = sorted(found, key=_written_s)
        self._waiting += [_Waiting(file, file.absent_s) for file in found]
        del self._waiting[:-_MAX_WAITING_FILES]
        for waiting in self._waiting[::-1]:
            arrival = self._advance(waiting)
            if arrival is not None:
                place = self._waiting.index(waiting)
                for overtaken in self._waiting[:place]:
                    if overtaken.cause:
                        log.warning("frame_passed_over", cause=overtaken.cause)
                del self._waiting[: place + 1]
                return arrival
        return None

    def _advance(self, waiting: _Waiting) -> Arrival | None:
        now_s = time.monotonic()
        if waiting.header is None:
            overdue = now_s - waiting.found.absent_s > MAX_WAIT_S
            if overdue and waiting.cause:
                return self._lost(waiting, Fault.UNREADABLE_FRAME, waiting.cause)
            if overdue:
                return self._lost(waiting, Fault.FRAMES_LAGGING, "the file was noticed too late to be live")
            if not self._read(waiting, now_s):
                return None
            if waiting.found.share_time_s - waiting.written_s > MAX_FILE_AGE_S:
                cause = "the file is older than its arrival; it was moved here, or the imager's clock is behind"
                return self._lost(waiting, Fault.FRAMES_LAGGING, cause)
        if waiting.header is None or waiting.pixels is None:
            self._waiting.remove(waiting)
            return None
        return self._complete(waiting, waiting.header, waiting.pixels, now_s)

    def _read(self, waiting: _Waiting, now_s: float) -> bool:
        """Whether the file is whole. One that holds no frame is left without a header."""
        try:
            with reading(waiting.found.path) as file:
                status = os.fstat(file.fileno())
                if _stamp(status) != waiting.stamp:
                    waiting.stamp, waiting.changed_s, waiting.written_s = _stamp(status), now_s, status.st_mtime
                if now_s - waiting.changed_s < _STILL_S and _ends_in_zeros(file, status.st_size):
                    return False
                headers = self._describe(file, waiting.found.name, self._settings)
                self._identity = headers[-1].identity if headers else self._identity
                pixels = headers[-1].oriented_pixels(file) if headers else None
                if _stamp(os.fstat(file.fileno())) != waiting.stamp:
                    raise Malformed("still being written")
        except InputError as error:
            waiting.cause, waiting.not_whole_s = frame_cause(error, self._identity), now_s
            return False
        if len(headers) > 1 and self._format.pair:
            series, numbers = (waiting.found.folder, headers[0].series), {header.number for header in headers}
            waiting.numbered_twice = series == self._last_stack[0] and not numbers.isdisjoint(self._last_stack[1])
            self._last_stack = series, numbers
        waiting.header, waiting.pixels, waiting.cause = headers[-1] if headers else None, pixels, ""
        return True

    def _complete(self, waiting: _Waiting, header: Header, pixels: Counts, now_s: float) -> Arrival | None:
        self._add_angle(waiting, header)
        if not header.exposed or self._is_out_of_order(waiting, header):
            self._waiting.remove(waiting)
            return None
        may_yet_come = self._format.machine == "elekta-xvi" and now_s - waiting.not_whole_s < MAX_ANGLE_WAIT_S
        if header.kv_angle_deg is None and may_yet_come:
            waiting.cause = header.why_no_angle
            return None
        if header.kv_angle_deg is not None:
            self._follow_acquisition(waiting, header)
            if header.stamp_s is not None and self._pace.is_too_fast(header.stamp_s, waiting.not_whole_s):
                cause = "frames come faster than they were taken; an old scan is being copied here"
                return self._lost(waiting, Fault.FRAMES_LAGGING, cause)
            self._set_time(waiting, header)
        self._flex.apply(header, self._acquisition)
        name = frame_name(waiting.found.name, header.identity)
        return Arrival(header.frame(pixels, name, self._acquisition), waiting.not_whole_s)

    def _add_angle(self, waiting: _Waiting, header: Header) -> None:
        if self._angles and self._settings.angle_feed:
            gantry_deg = self._angles.at(waiting.found.absent_s - self._settings.angle_feed.frame_delay_ms / 1000.0)
            header.why_no_angle = "the angle feed has no good samples on both sides of the frame's time"
            if gantry_deg is not None:
                header.kv_angle_deg = kv_source_angle_deg(gantry_deg, "mv-gantry", "elekta")
        elif waiting.numbered_twice:
            header.why_no_angle = "its frames' numbers overlap the last file's, so its name is not its first Seq"
        elif self._format.pair:
            try:
                self._format.pair([header], waiting.found.folder, self._settings)
            except InputError as error:
                header.kv_angle_deg, header.why_no_angle = None, frame_cause(error, self._identity)
            if header.angle_written_s is not None and waiting.written_s - header.angle_written_s > MAX_FILE_AGE_S:
                header.kv_angle_deg, header.exposed = None, True
                header.why_no_angle = "_Frames.xml was written before the frame, so it is another acquisition's"

    def _is_out_of_order(self, waiting: _Waiting, header: Header) -> bool:
        return self._counts_back(waiting, header) and waiting.not_whole_s - self._last_s < _RESTART_PAUSE_S

    def _counts_back(self, waiting: _Waiting, header: Header) -> bool:
        if self._last is None or self._series != (waiting.found.folder, header.series):
            return False
        return header.number is not None and self._last.number is not None and header.number < self._last.number

    def _follow_acquisition(self, waiting: _Waiting, header: Header) -> None:
        series = (waiting.found.folder, header.series)
        if series != self._series or self._counts_back(waiting, header):
            self._series, self._acquisition, self._host_timed = series, self._acquisition + 1, header.time_s is None
        self._last, self._last_s = header, waiting.not_whole_s

    def _set_time(self, waiting: _Waiting, header: Header) -> None:
        """Frames that are not timed finer than a second are timed by their arrival, for the whole acquisition."""
        header.time_s = waiting.found.absent_s if self._host_timed else header.stamp_s

    def _lost(self, waiting: _Waiting, fault: Fault, cause: str) -> Arrival:
        return Arrival(LostFrame(fault, cause, frame_name(waiting.found.name, self._identity)), time.monotonic())


def _written_s(file: NewFile) -> float:
    try:
        return Path(file.path).stat().st_mtime
    except OSError:
        return 0.0


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _ends_in_zeros(file: BinaryIO, size: int) -> bool:
    file.seek(max(size - _TAIL_BYTES, 0))
    return not file.read(_TAIL_BYTES).strip(b"\0")
