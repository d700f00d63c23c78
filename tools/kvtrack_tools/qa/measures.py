"""The checks that the tests share: agreement with the truth, and whether a run is evidence enough."""

import numpy as np

from kvtrack.geometry import Floats
from kvtrack.safety.faults import Fault
from kvtrack_tools.qa.criteria import Criteria
from kvtrack_tools.qa.findings import Check, check, mean_or_nan
from kvtrack_tools.reports.fraction_timeline import Rows, Timeline
from kvtrack_tools.scans.angles import arc_deg

LEAST_FRAMES = 50
LEAST_TRACKED_PERCENT = 80
LEAST_ARC_DEG = 60
CLOCK_STEP_S = 1.0
"""Frames that lag by this much are faults, so a larger change between tracked ones is a new imager clock."""
EXPECTED_FAULTS = Fault.FRAMES_STOPPED | Fault.COUCH_UNCONFIRMED

DIRECTIONS: dict[str, tuple[int, int, int]] = {
    "isocentre": (0, 0, 0),
    "left": (1, 0, 0),
    "right": (-1, 0, 0),
    "superior": (0, 1, 0),
    "inferior": (0, -1, 0),
    "anterior": (0, 0, 1),
    "posterior": (0, 0, -1),
}


def agreement(difference_mm: Floats, criteria: Criteria, least_frames: int = LEAST_FRAMES) -> list[Check]:
    """`difference_mm` is measured minus true, (frames, 3)."""
    mean_mm = mean_or_nan(difference_mm)
    sd_mm = difference_mm.std(axis=0, ddof=1) if len(difference_mm) > 1 else np.full(3, np.nan)
    return [
        check("Mean difference", mean_mm, ("within ±", criteria.mean_mm, "mm")),
        check("SD of the difference", sd_mm, ("under", criteria.sd_mm, "mm")),
        check(
            "Frames compared",
            len(difference_mm),
            ("at least", least_frames, ""),
            "Too few frames were tracked. Image for longer; `kvtrack report` shows why the others were not.",
        ),
    ]


def tracked_percent(timeline: Timeline) -> float:
    """Of the frames from the first tracked one on, so that a tracker cannot pass by keeping only its easy frames."""
    rows, tracked = timeline.rows, timeline.tracked
    excused = (rows["faults"] != 0) & (rows["faults"] & ~int(EXPECTED_FAULTS) == 0)
    untracked = rows["is_frame"] & ~tracked & ~excused & np.logical_or.accumulate(tracked)
    return float(
        100 * tracked.sum() / max(tracked.sum() + untracked.sum() + timeline.lost_frames + timeline.dropped, 1)
    )


def coverage(timelines: list[Timeline], suffix: str = "") -> list[Check]:
    """Of the worst of the records."""
    return [
        check(
            "Frames tracked, once tracking began" + suffix,
            min(map(tracked_percent, timelines)),
            ("at least", LEAST_TRACKED_PERCENT, "%"),
            "Tracking was lost too often for the rest to stand for the run. `kvtrack report` names the faults.",
        ),
        check(
            "Gantry arc while tracked" + suffix,
            min(arc_deg(timeline.rows["kv_angle_deg"][timeline.tracked]) for timeline in timelines),
            ("at least", LEAST_ARC_DEG, "degrees"),
            "One view cannot test all three axes. Turn the gantry further after tracking has begun.",
        ),
    ]


def taken_s(frames: Rows) -> Floats:
    """When tracked frames were taken, on the host's clock, but for the least delay of each acquisition."""
    delay_s = frames["arrived_s"] - frames["frame_time_s"]
    breaks = np.flatnonzero((np.diff(frames["acquisition"]) != 0) | (np.abs(np.diff(delay_s)) > CLOCK_STEP_S)) + 1
    least_s = [np.full(len(run), run.min(initial=np.inf)) for run in np.split(delay_s, breaks)]
    return np.asarray(frames["frame_time_s"] + np.concatenate(least_s))


def own_delay(timeline: Timeline, criteria: Criteria) -> Check:
    """The part of the latency that a record shows by itself."""
    frames = timeline.rows[timeline.tracked]
    delay_ms = 1000 * np.percentile(frames["at_s"] - taken_s(frames), 99) if len(frames) else np.nan
    return check("Processing and late arrival, 99th percentile", delay_ms, ("under", criteria.latency_ms, "ms"))
