"""Where a scan lacks frames: pauses in the kV frames' times, and files that a listing names but that are not there."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple

from kvtrack.frame import Beam
from kvtrack_drivers.images.conventions import PANEL_NAMES
from kvtrack_drivers.scans.stored_frame import StoredFrame

PAUSE_PERIODS = 2.5
_STEPS_COMPARED = 5


class Gap(NamedTuple):
    """Times are those of the frames on either side, as `Exposure.time_s` gives them; None at an acquisition's ends."""

    source: Beam
    acquisition: int
    start_s: float | None
    end_s: float | None
    missing: tuple[int, ...]
    """The sequence numbers that _Frames.xml lists here, but that have no file."""

    def text(self, origin_s: float = 0.0) -> str:
        """A sentence, with times counted from `origin_s`."""
        if self.start_s is None or self.end_s is None:
            when = "before the first frame" if self.start_s is None else "after the last frame"
        else:
            when = f"from {self.start_s - origin_s:.1f} s to {self.end_s - origin_s:.1f} s"
        text = f"No {PANEL_NAMES[self.source]} frames {when}"
        if not self.missing:
            return text
        if len(self.missing) == 1:
            return f"{text}: _Frames.xml lists Seq {self.missing[0]}, but its file is missing"
        listed = f"{len(self.missing)} frames (Seq {self.missing[0]} to {self.missing[-1]})"
        return f"{text}: _Frames.xml lists {listed}, but their files are missing"


def find_gaps(frames: list[StoredFrame]) -> Iterator[Gap]:
    """MV frames stop at every hold, so a pause in them is no gap."""
    for source in ("kv", "mv"):
        timed = [frame for frame in frames if frame.source == source and frame.time_s is not None]
        for acquisition, group in groupby(timed, key=lambda frame: frame.acquisition):
            run = list(group)
            steps_s = [(after.time_s or 0.0) - (before.time_s or 0.0) for before, after in pairwise(run)]
            for k, frame in enumerate(run):
                paused = source == "kv" and k > 0 and _is_pause(steps_s, k - 1)
                if paused or frame.missing_before:
                    start_s = run[k - 1].time_s if k else None
                    yield Gap(frame.source, acquisition, start_s, frame.time_s, frame.missing_before)
                if frame.missing_after:
                    yield Gap(frame.source, acquisition, frame.time_s, None, frame.missing_after)


def _is_pause(steps_s: list[float], k: int) -> bool:
    """Judged by the steps on both sides, so that a change from continuous to triggered imaging is none."""
    sides = (steps_s[max(k - _STEPS_COMPARED, 0) : k], steps_s[k + 1 : k + 1 + _STEPS_COMPARED])
    return steps_s[k] > PAUSE_PERIODS * max((median(side) for side in sides if side), default=0.0) > 0.0
