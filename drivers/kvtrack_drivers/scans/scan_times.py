"""The times and the order of one panel's frames."""

import math
from itertools import pairwise
from pathlib import Path

from kvtrack.errors import InputError
from kvtrack_drivers.images.conventions import Conventions
from kvtrack_drivers.images.header import Header
from kvtrack_drivers.scans.stored_frame import StoredFrame

# A stamp in whole seconds is up to 1 s early, and so is the one that the count started from.
_STAMP_TOLERANCE_S = 2.0


def with_times(run: list[StoredFrame], site: Conventions) -> list[StoredFrame]:
    """Gives a time to frames whose files have only whole seconds, or only a number."""
    headers = [frame.header for frame in run if frame.header]
    stamps = {header.whole_second for header in headers}
    one_a_second = None not in stamps and len(stamps) == len(headers)
    if one_a_second or any(header.time_s is not None for header in headers):
        for header in headers:
            header.time_s = header.stamp_s
        return run
    counted = [
        header for header in headers if header.number is not None and (header.unset or header.angle_deg is not None)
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


def in_time_order(run: list[StoredFrame]) -> list[StoredFrame]:
    """A frame with no time keeps its place after the file before it."""
    keyed, time_s = [], -math.inf
    for frame in run:
        time_s = time_s if frame.time_s is None else frame.time_s
        keyed.append((time_s, frame))
    return [frame for _, frame in sorted(keyed, key=lambda pair: pair[0])]


def start_s(run: list[StoredFrame]) -> float:
    """Runs whose clocks each start afresh all start at 0, and so stay in the order of their names."""
    headers = (frame.header for frame in run if frame.header)
    return next((h.time_s if h.dated else 0.0 for h in headers if h.time_s is not None), math.inf)
