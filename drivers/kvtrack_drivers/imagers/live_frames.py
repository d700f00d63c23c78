"""Turns new files into frames: waits for a file to be whole and for its angle, and lets the newest win.

What leaves here goes into logs and records, so it holds no name of a file or folder: sites name those after patients.
"""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import structlog

from kvtrack.errors import InputError
from kvtrack.frame import Counts, LostFrame
from kvtrack.ports import Arrival
from kvtrack.safety.faults import Fault
from kvtrack_drivers.calibration.flex import FlexCorrection
from kvtrack_drivers.calibration.panel_settings import PanelSettings
from kvtrack_drivers.files import Malformed, reading
from kvtrack_drivers.imagers.angle_feed import AngleHistory
from kvtrack_drivers.imagers.folder_watch import NewFile
from kvtrack_drivers.imagers.pace import Pace
from kvtrack_drivers.images.angle_delay import AngleDelay
from kvtrack_drivers.images.conventions import is_iview_folder, source_angle_deg
from kvtrack_drivers.images.header import Header
from kvtrack_drivers.images.registry import Format
from kvtrack_drivers.scans.acquisitions import Acquisitions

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
    own: bool | None = None
    """Whether it is this panel's, once that is known."""
    header: Header | None = None
    pixels: Counts | None = None


class LiveFrames:
    def __init__(
        self, settings: PanelSettings, form: Format, angles: AngleHistory | None, delay_s: float = 0.0
    ) -> None:
        self._settings, self._format, self._angles, self._delay_s = settings, form, angles, delay_s
        self._angle_delay = AngleDelay(None if angles else settings.angle_delay_ms)  # a feed has a delay of its own
        self._describe = form.load_reader()
        self._flex = FlexCorrection(settings.flex())
        self._waiting: list[_Waiting] = []
        self._acquisitions = Acquisitions()
        self._last: Header | None = None
        self._last_s = 0.0
        self._pace = Pace()
        self._host_timed = False
        self._last_stack: tuple[Any, set[int | None]] = (None, set())

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def forget(self) -> None:
        """After the folder was out of reach: what comes next is a new acquisition."""
        self._waiting.clear()
        self._acquisitions.end()

    def take(self, found: list[NewFile], note_kind: Callable[[NewFile, bool], None]) -> Arrival | None:
        """The newest frame that is ready, among these files and those still waiting. Older ones are dropped."""
        if len(found) > 1:
            found = sorted(found, key=_written_s)
        for file in found:
            if self._is_in_the_portals_folder(file):
                note_kind(file, False)
            else:
                self._waiting.append(_Waiting(file, file.absent_s))
        del self._waiting[:-_MAX_WAITING_FILES]
        for waiting in self._waiting[::-1]:
            arrival = self._advance(waiting)
            if waiting.own is not None:
                note_kind(waiting.found, waiting.own)
            if arrival is not None:
                place = self._waiting.index(waiting)
                for overtaken in self._waiting[:place]:
                    if overtaken.cause:
                        log.warning("frame_passed_over", cause=overtaken.cause)
                del self._waiting[: place + 1]
                return arrival
        return None

    def _is_in_the_portals_folder(self, file: NewFile) -> bool:
        below = file.folder.removeprefix(str(self._settings.path))
        return self._settings.source == "kv" and bool(below) and is_iview_folder(Path(below))

    def _advance(self, waiting: _Waiting) -> Arrival | None:
        now_s = time.monotonic()
        if waiting.header is None:
            overdue = now_s - waiting.found.absent_s > MAX_WAIT_S
            if overdue and waiting.cause:
                return self._lost(Fault.UNREADABLE_FRAME, waiting.cause)
            whole = self._read(waiting, now_s)
            if overdue and waiting.own is not False:
                return self._lost(Fault.FRAMES_LAGGING, "the file was noticed too late to be live")
            if not whole:
                return None
            if waiting.own is not False and waiting.found.share_time_s - waiting.written_s > MAX_FILE_AGE_S:
                cause = "the file is older than its arrival; it was moved here, or the imager's clock is behind"
                return self._lost(Fault.FRAMES_LAGGING, cause)
        if waiting.header is None or waiting.pixels is None:
            self._waiting.remove(waiting)
            return None
        return self._complete(waiting, waiting.header, waiting.pixels, now_s)

    def _read(self, waiting: _Waiting, now_s: float) -> bool:
        """Whether the file is whole. One that holds no frame of this panel is left without a header."""
        try:
            with reading(waiting.found.path) as file:
                status = os.fstat(file.fileno())
                if _stamp(status) != waiting.stamp:
                    waiting.stamp, waiting.changed_s, waiting.written_s = _stamp(status), now_s, status.st_mtime
                if now_s - waiting.changed_s < _STILL_S and _ends_in_zeros(file, status.st_size):
                    return False
                headers = self._describe(file, waiting.found.name, self._settings)
                if headers:
                    waiting.own = headers[-1].source == self._settings.source
                    headers = headers if waiting.own else []
                pixels = headers[-1].oriented_pixels(file) if headers else None
                if _stamp(os.fstat(file.fileno())) != waiting.stamp:
                    raise Malformed("still being written")
        except InputError as error:
            waiting.cause, waiting.not_whole_s = error.reason, now_s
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
        if header.angle_deg is None and may_yet_come:
            waiting.cause = header.why_no_angle
            return None
        if header.angle_deg is not None:
            self._follow_acquisition(waiting, header)
            if header.stamp_s is not None and self._pace.is_too_fast(header.stamp_s, waiting.not_whole_s):
                cause = "frames come faster than they were taken; an old scan is being copied here"
                return self._lost(Fault.FRAMES_LAGGING, cause)
            self._set_time(waiting, header)
        acquisition = self._acquisitions.number
        self._angle_delay.apply(header, acquisition)
        self._flex.apply(header, acquisition)
        return Arrival(header.frame(pixels, "", acquisition, self._delay_s), waiting.not_whole_s)

    def _add_angle(self, waiting: _Waiting, header: Header) -> None:
        if self._angles:
            gantry_deg = self._angles.at(waiting.found.absent_s - self._angles.frame_delay_s)
            header.why_no_angle = "the angle feed has no good samples on both sides of the frame's time"
            if gantry_deg is not None:
                header.angle_deg = source_angle_deg(gantry_deg, "mv-gantry", "elekta", header.source)
        elif waiting.numbered_twice:
            header.why_no_angle = "its frames' numbers overlap the last file's, so its name is not its first Seq"
        elif self._format.pair:
            try:
                self._format.pair([header], waiting.found.folder, self._settings)
            except InputError as error:
                header.angle_deg, header.why_no_angle = None, f"the file that lists the frames: {error.reason}"
            if header.angle_written_s is not None and waiting.written_s - header.angle_written_s > MAX_FILE_AGE_S:
                header.angle_deg, header.exposed = None, True
                header.why_no_angle = "_Frames.xml was written before the frame, so it is another acquisition's"

    def _is_out_of_order(self, waiting: _Waiting, header: Header) -> bool:
        return self._counts_back(waiting, header) and waiting.not_whole_s - self._last_s < _RESTART_PAUSE_S

    def _counts_back(self, waiting: _Waiting, header: Header) -> bool:
        if self._last is None or not self._acquisitions.is_same_series(waiting.found.folder, header):
            return False
        return header.number is not None and self._last.number is not None and header.number < self._last.number

    def _follow_acquisition(self, waiting: _Waiting, header: Header) -> None:
        if self._counts_back(waiting, header):
            self._acquisitions.end()
        if self._acquisitions.follow(waiting.found.folder, header):
            self._host_timed = header.time_s is None
        self._last, self._last_s = header, waiting.not_whole_s

    def _set_time(self, waiting: _Waiting, header: Header) -> None:
        """Frames that are not timed finer than a second are timed by their arrival, for the whole acquisition."""
        header.time_s = waiting.found.absent_s if self._host_timed else header.stamp_s

    def _lost(self, fault: Fault, cause: str) -> Arrival:
        return Arrival(LostFrame(fault, cause, source=self._settings.source), time.monotonic())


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
