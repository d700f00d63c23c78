"""Every frame of a scan, described and put in time order, with no pixel decoded."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from kvtrack.errors import InputError
from kvtrack_drivers.files import MAX_FRAMES, frame_name, reading
from kvtrack_drivers.images.conventions import Conventions
from kvtrack_drivers.images.header import Header
from kvtrack_drivers.images.registry import Format
from kvtrack_drivers.scans.scan_files import find_frame_files

# A stamp in whole seconds is up to 1 s early, and so is the one that the count started from.
_STAMP_TOLERANCE_S = 2.0


@dataclass(slots=True)
class StoredFrame:
    path: Path
    header: Header | None
    """None for a file that cannot be read; `error` says why."""
    error: InputError | None = None
    acquisition: int = 0
    identity: str = field(default="", repr=False)
    """Its header's, or for a file that cannot be read, a neighbour's."""

    @property
    def name(self) -> str:
        return frame_name(self.path.name, self.identity)


@dataclass(slots=True)
class ScanIndex:
    format: Format
    frames: list[StoredFrame]
    left_out: int
    """Empty and unexposed frames, and files of another kind."""


def index_scan(path: Path, site: Conventions) -> ScanIndex:
    form, folders = find_frame_files(path, site)
    runs: list[list[StoredFrame]] = []
    left_out = 0
    for files in folders:
        frames = _describe(files, form, site)
        left_out += len(files) - len({frame.path for frame in frames})
        headers = [frame.header for frame in frames if frame.header]
        if form.pair:
            form.pair(headers, str(files[0].parent), site)
            _refuse_shared_numbers(frames)
        left_out += sum(not header.exposed for header in headers)
        runs += _by_series([frame for frame in frames if not frame.header or frame.header.exposed])
    if sum(map(len, runs)) > MAX_FRAMES:
        raise InputError(path, f"holds more than {MAX_FRAMES:,} frames")
    runs = [_in_time_order(_with_times(run, site)) for run in runs]
    # XVI's clock restarts in each folder, so there the folders stay in the order of their names.
    if form.machine != "elekta-xvi":
        runs.sort(key=_start_s)
    for acquisition, run in enumerate(runs):
        for frame in run:
            frame.acquisition = acquisition
    return ScanIndex(form, [frame for run in runs for frame in run], left_out)


def _describe(files: list[Path], form: Format, site: Conventions) -> list[StoredFrame]:
    describe = form.load_reader()
    frames: list[StoredFrame] = []
    for path in files:
        try:
            with reading(path) as file:
                frames += [StoredFrame(path, header) for header in describe(file, path.name, site)]
        except InputError as error:
            frames.append(StoredFrame(path, None, error))
    identity = next((frame.header.identity for frame in frames if frame.header), "")
    for frame in frames:
        frame.identity = identity = frame.header.identity if frame.header else identity
        frame.error = frame.error and frame.error.masked(identity)
    return frames


def _refuse_shared_numbers(frames: list[StoredFrame]) -> None:
    """Two files with one number would both get that number's angle or time."""
    owners: dict[int, StoredFrame] = {}
    for frame in frames:
        if frame.header and frame.header.number is not None:
            owner = owners.setdefault(frame.header.number, frame)
            if owner.path != frame.path:
                raise InputError(frame.path, f"frame {frame.header.number} is also in {owner.name}; remove one of them")


def _by_series(frames: list[StoredFrame]) -> list[list[StoredFrame]]:
    """An unreadable file goes with the file before it."""
    runs: dict[Any, list[StoredFrame]] = defaultdict(list)
    series = next((frame.header.series for frame in frames if frame.header), None)
    for frame in frames:
        series = frame.header.series if frame.header else series
        runs[series].append(frame)
    return list(runs.values())


def _with_times(run: list[StoredFrame], site: Conventions) -> list[StoredFrame]:
    """Gives a time to frames whose files have only whole seconds, or only a number."""
    headers = [frame.header for frame in run if frame.header]
    stamps = {header.whole_second for header in headers}
    one_a_second = None not in stamps and len(stamps) == len(headers)
    if one_a_second or any(header.time_s is not None for header in headers):
        for header in headers:
            header.time_s = header.stamp_s
        return run
    counted = [
        header for header in headers if header.number is not None and (header.unset or header.kv_angle_deg is not None)
    ]
    if site.frame_rate_hz:
        _count_time(sorted(counted, key=lambda header: header.number or 0), site.frame_rate_hz, run[0].path.parent)
    else:
        for header in counted:
            header.need("frame_rate_hz", None, "the files do not time a frame finer than a second")
    return run


def _count_time(headers: list[Header], rate_hz: float, folder: Path) -> None:
    """t = t₀ + (n − n₀) / rate, so that a missing file leaves a gap. A pause in the stamps starts a new count."""
    if not headers:
        return
    headers[0].time_s = time_s = headers[0].whole_second or 0.0
    stamps_run = len({header.whole_second for header in headers}) > 1
    for before, header in pairwise(headers):
        step_s = ((header.number or 0) - (before.number or 0)) / rate_hz
        time_s += step_s
        if stamps_run and header.whole_second is not None and before.whole_second is not None:
            if header.whole_second - before.whole_second >= math.ceil(step_s) + 1.0:
                time_s = max(time_s, header.whole_second)
            elif abs(header.whole_second - time_s) > _STAMP_TOLERANCE_S:
                cause = f"the frames' time stamps do not fit the site's frame_rate_hz of {rate_hz:g}"
                raise InputError(folder, cause, f"frame {header.number}")
        header.time_s = time_s


def _in_time_order(run: list[StoredFrame]) -> list[StoredFrame]:
    """A frame with no time keeps its place after the file before it."""
    keyed, time_s = [], -math.inf
    for frame in run:
        if frame.header and frame.header.time_s is not None:
            time_s = frame.header.time_s
        keyed.append((time_s, frame))
    return [frame for _, frame in sorted(keyed, key=lambda pair: pair[0])]


def _start_s(run: list[StoredFrame]) -> float:
    return next((frame.header.time_s for frame in run if frame.header and frame.header.time_s is not None), math.inf)
