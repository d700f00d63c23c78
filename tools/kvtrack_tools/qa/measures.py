"""The checks that the tests share: agreement with the truth, and whether a run is evidence enough."""

import numpy as np

from kvtrack.geometry import Floats
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Hold, advice
from kvtrack_tools.qa.causes import why_they_differ
from kvtrack_tools.qa.criteria import Criteria
from kvtrack_tools.qa.findings import Check, check, mean_or_nan
from kvtrack_tools.reports.fraction_figures import causes, triggered
from kvtrack_tools.reports.timeline import Mask, Rows, Timeline, show_markers
from kvtrack_tools.scans.angles import arc_deg

LEAST_FRAMES = 50
LEAST_TRIGGERED = 5
LEAST_MV_PERCENT = 10
LEAST_TRACKED_PERCENT = 80
LEAST_ARC_DEG = 60
CLOCK_STEP_S = 1.0
"""Frames that lag by this much are faults, so a larger change between tracked ones is a new imager clock."""
EXPECTED_FAULTS = Fault.FRAMES_STOPPED | Fault.COUCH_UNCONFIRMED
ROOM_AXES = np.ones(3)

DIRECTIONS: dict[str, tuple[int, int, int]] = {
    "isocentre": (0, 0, 0),
    "left": (1, 0, 0),
    "right": (-1, 0, 0),
    "superior": (0, 1, 0),
    "inferior": (0, -1, 0),
    "anterior": (0, 0, 1),
    "posterior": (0, 0, -1),
}


def agreement(
    timeline: Timeline,
    among: Mask,
    true_mm: Floats,
    criteria: Criteria,
    signs: Floats = ROOM_AXES,
    least_frames: int = LEAST_FRAMES,
    known_cause: str | None = None,
) -> list[Check]:
    """Of the tracked rows `among` the timeline's. `true_mm` is one position or one for each row, in room axes.

    Positions between images are judged apart as well, so that a long run of frames cannot hide them.
    """
    compared = among & timeline.tracked
    rows, true_mm = timeline.rows[compared], np.broadcast_to(true_mm, (len(among), 3))[compared]
    difference_mm, between = (rows["position_mm"] - true_mm) * signs, ~show_markers(rows)
    checks = spread_checks(difference_mm, criteria)
    if between.sum() >= least_frames:
        checks += spread_checks(difference_mm[between], criteria, ", between images")
    if not all(one.passed for one in checks):
        cause = why_they_differ(rows, true_mm, criteria, signs) if known_cause is None else known_cause
        checks = [one._replace(advice=cause) for one in checks]
    faulty = among & _faulty(timeline)
    too_few = _held_for(timeline, faulty) if faulty.sum() > len(rows) else "Image for longer once tracking has begun."
    name = "Positions compared" if between.any() else "Frames compared"
    return [*checks, check(name, len(rows), ("at least", least_frames, ""), f"Too few frames were tracked. {too_few}")]


def spread_checks(difference_mm: Floats, criteria: Criteria, suffix: str = "") -> list[Check]:
    """`difference_mm` is measured minus true, (rows, axes)."""
    sd_mm = difference_mm.std(axis=0, ddof=1) if len(difference_mm) > 1 else np.full(3, np.nan)
    return [
        check("Mean difference" + suffix, mean_or_nan(difference_mm), ("within ±", criteria.mean_mm, "mm")),
        check("SD of the difference" + suffix, sd_mm, ("under", criteria.sd_mm, "mm")),
    ]


def _faulty(timeline: Timeline) -> Mask:
    return np.asarray((timeline.rows["source"] != "") & (timeline.rows["faults"] & ~int(EXPECTED_FAULTS) != 0))


def _held_for(timeline: Timeline, among: Mask) -> str:
    if not among.any():
        return "`kvtrack report` shows why."
    verdicts, counts = np.unique(timeline.rows[["hold", "faults"]][among], return_counts=True)
    hold, faults = verdicts[counts.argmax()].tolist()
    told = zip(causes(hold, faults), advice(Hold(hold), Fault(faults)), strict=False)
    return " ".join(f"The beam was held for `{cause.name}`. {words} {action}" for cause, (words, action) in told)


def why_held(timeline: Timeline, among: Mask) -> str:
    """The commonest cause of a hold in those measurements, with what clears it."""
    return _held_for(timeline, among & ~timeline.permitted & (timeline.rows["source"] != ""))


def _untracked(timeline: Timeline) -> Mask:
    """From the first tracked row on, so that a tracker cannot pass by keeping only its easy frames."""
    rows, tracked = timeline.rows, timeline.tracked
    excused = (rows["faults"] != 0) & ~_faulty(timeline)
    return np.asarray((rows["source"] != "") & ~tracked & ~excused & np.logical_or.accumulate(tracked))


def tracked_percent(timeline: Timeline) -> float:
    tracked, missed = timeline.tracked.sum(), _untracked(timeline).sum() + timeline.lost_frames + timeline.dropped
    return float(100 * tracked / max(tracked + missed, 1))


def tracked_share(timelines: list[Timeline], suffix: str = "") -> Check:
    worst = min(timelines, key=tracked_percent)
    if worst.tracked.any():
        told = f"Tracking was lost too often for the rest to stand for the run. {why_held(worst, _untracked(worst))}"
    else:
        told = f"Tracking never began. {why_held(worst, worst.is_frame)}"
    name = "Frames tracked, once tracking began" + suffix
    return check(name, tracked_percent(worst), ("at least", LEAST_TRACKED_PERCENT, "%"), told)


def coverage(timelines: list[Timeline], suffix: str = "") -> list[Check]:
    """Of the worst of the runs."""
    checks = [
        tracked_share(timelines, suffix),
        check(
            "Gantry arc while tracked" + suffix,
            min(map(_arc_seen_deg, timelines)),
            ("at least", LEAST_ARC_DEG, "degrees"),
            "One view cannot test all three axes. Turn the gantry further after tracking has begun.",
        ),
    ]
    if sparse := [timeline for timeline in timelines if timeline.kv_interval_s]:
        checks.append(
            check(
                "Triggered kV frames tracked" + suffix,
                min((triggered(timeline) & timeline.tracked).sum() for timeline in sparse),
                ("at least", LEAST_TRIGGERED, ""),
                "The plan declares triggered kV, which this run hardly tested. Go on with triggered frames after the "
                "continuous arc.",
            )
        )
    portals = [timeline.rows[timeline.rows["source"] == "mv"] for timeline in timelines]
    if shares := [100 * show_markers(frames).mean() for frames in portals if len(frames)]:
        checks.append(
            check(
                "MV frames that showed a marker" + suffix,
                min(shares),
                ("at least", LEAST_MV_PERCENT, "%"),
                "The MV frames added next to nothing, so this run tests kV alone. Open the field over the markers, and "
                "check the MV panel's settings with `kvtrack inspect`.",
            )
        )
    return checks


def _arc_seen_deg(timeline: Timeline) -> float:
    """MV frames that show a marker are views too, so a parked gantry with both panels has seen 90°."""
    rows = timeline.rows
    angles_deg = rows["angle_deg"][timeline.tracked & show_markers(rows)]
    return arc_deg(angles_deg[np.isfinite(angles_deg)])


def taken_s(rows: Rows) -> Floats:
    """When tracked measurements were taken, on the host's clock, but for the least delay of each acquisition."""
    time_s = rows["at_s"].copy()
    for source in set(np.unique(rows["source"])) - {""}:  # each has a clock of its own
        own = rows[among := rows["source"] == source]
        delay_s = own["arrived_s"] - own["stamped_s"]
        breaks = np.flatnonzero((np.diff(own["acquisition"]) != 0) | (np.abs(np.diff(delay_s)) > CLOCK_STEP_S)) + 1
        time_s[among] = own["stamped_s"] + np.concatenate([np.full(len(r), r.min()) for r in np.split(delay_s, breaks)])
    return np.asarray(time_s)


def own_delay(timeline: Timeline, criteria: Criteria) -> list[Check]:
    """The part of the latency that a record shows by itself. Offline results show none."""
    if not timeline.parts:
        return []
    frames = timeline.rows[timeline.tracked & timeline.is_frame]
    delay_ms = 1000 * np.percentile(frames["at_s"] - taken_s(frames), 99) if len(frames) else np.nan
    late = "Frames arrive late or unevenly. Check the imager's network, and `kvtrack bench`." if len(frames) else ""
    return [check("Processing and late arrival, 99th percentile", delay_ms, ("under", criteria.latency_ms, "ms"), late)]
