"""What went wrong in a scan: gaps, faults, markers that went missing, and why nothing was tracked."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtrack.frame import LostFrame
from kvtrack.geometry import Floats
from kvtrack.safety.fault_table import FAULT_TABLE
from kvtrack.safety.faults import Fault, fault_names
from kvtrack_tools.rehearsal.controller import TIMEOUT_S
from kvtrack_tools.reports.track_charts import runs
from kvtrack_tools.reports.tracked_scan import TrackedScan
from kvtrack_tools.scans.angles import arc_deg

GAP_PERIODS = 2.5
LATE_INTERVALS = 1.25
LEAST_MISSING_S = 5.0
"""Markers cross each other or a bone for less."""
MOST_LISTED = 12
SPACING_MM = 1.5
"""A plan's positions are each some 0.5 mm off, so spacings may differ by about this much."""
ARC_FOR_SPACING_DEG = 45
LEAST_SIGHTINGS = 10


class Pause(NamedTuple):
    after_frame: int
    from_s: float
    lasted_s: float | None
    """None if the imager's clock started afresh."""
    new_acquisition: bool


class FaultSummary(NamedTuple):
    name: str
    meaning: str
    frames: int
    episodes: list[tuple[int, int, float]]
    """The first and last frame of each, and when it began."""


def gaps(scan: TrackedScan) -> list[Pause]:
    """Where kV frames stopped for longer than the service would have waited."""
    rows = scan.kv.rows
    if len(rows) < 2:
        return []
    time_s, interval_s = scan.time_s[rows], scan.plan.imaging.kv_interval_s
    steps_s = np.diff(time_s)
    usual_s = max(GAP_PERIODS * float(np.median(steps_s)), TIMEOUT_S)
    unknown = np.diff(np.searchsorted(scan.unknown_pauses_s, time_s, "right")) > 0
    acquisitions = [scan.sightings[row].exposure.acquisition for row in rows]
    return [
        Pause(
            scan.frame_numbers[rows[k]],
            time_s[k],
            None if unknown[k] else steps_s[k],
            acquisitions[k] != acquisitions[k + 1],
        )
        for k in np.flatnonzero(unknown | (steps_s > (LATE_INTERVALS * interval_s if interval_s else usual_s)))
    ]


def faults(scan: TrackedScan) -> list[FaultSummary]:
    summaries, numbers = [], scan.frame_numbers.tolist()
    for fault in Fault(int(np.bitwise_or.reduce(scan.faults))):
        active = scan.faults & int(fault) != 0
        episodes = [  # one that begins between frames counts from the next, if it lasts that long
            (min(numbers[start] + (not scan.is_frame[start]), numbers[stop - 1]), numbers[stop - 1], scan.time_s[start])
            for start, stop in runs(active)
        ]
        frames = int(np.sum(active & scan.is_frame))
        summaries.append(FaultSummary(fault_names(fault)[0], FAULT_TABLE[fault].meaning, frames, episodes))
    return summaries


def lost_frames(scan: TrackedScan) -> list[tuple[str, int]]:
    """Each cause, with the number of frames."""
    return Counter(one.cause for one in scan.frames.values() if isinstance(one, LostFrame)).most_common()


def marker_troubles(scan: TrackedScan) -> Iterator[str]:
    """From kV frames alone, since leaves hide markers from the MV panel. One lost marker raises no fault."""
    rows, seen = scan.kv.rows, scan.kv.seen
    showing = seen.any(axis=1)
    for marker in range(len(scan.plan.markers)) if showing.any() else ():
        name = f"Marker {marker + 1}"
        if not seen[:, marker].any():
            yield f"{name} was never found, though others were. It is gone, hidden, or not where the plan says."
            continue
        if when := _episodes(scan, rows[showing], ~seen[showing, marker]):
            yield f"{name} was not found {when}, though others were. It was gone or hidden, or had migrated."
        left_out = np.array([marker in scan.results[row].belief.left_out for row in rows])
        if when := _episodes(scan, rows[seen[:, marker]], left_out[seen[:, marker]]):
            yield f"{name} was found but not used {when}. It disagreed with the others: it may have migrated."


def _episodes(scan: TrackedScan, rows: NDArray[np.intp], flags: NDArray[np.bool_]) -> str:
    spans = [(rows[start], rows[stop - 1]) for start, stop in runs(flags)]
    time_s, numbers = scan.time_s, scan.frame_numbers
    words = [
        f"from {time_s[first]:.0f} to {time_s[last]:.0f} s (frames {numbers[first]}–{numbers[last]})"
        for first, last in spans
        if time_s[last] - time_s[first] >= LEAST_MISSING_S
    ]
    if not words and len(flags) >= LEAST_SIGHTINGS and flags.mean() > 0.5:
        return f"in {flags.sum()} of {len(flags)} frames"
    return ", ".join(words[:MOST_LISTED]) + (f" and {len(words) - MOST_LISTED} more times" * (len(words) > MOST_LISTED))


def why_untracked(scan: TrackedScan, mean_mm: Floats | None) -> str:
    """`mean_mm` is where each marker was found on average, if any was."""
    commonest = max(faults(scan), key=lambda fault: fault.frames, default=None)
    sound = [one for one in scan.sightings.values() if np.isfinite(one.uv_mm).any()]
    told = ""
    if commonest and 2 * commonest.frames > len(scan.frames):
        told = f"{commonest.frames} of {len(scan.frames)} frames had the fault {commonest.name}. {commonest.meaning} "
    if mean_mm is None:
        return told or "No marker was found."
    seen_deg = arc_deg(np.array([one.exposure.view.angle_deg for one in sound]))
    if unlike := _unlike_the_plan(scan, mean_mm) if seen_deg >= ARC_FOR_SPACING_DEG else "":
        return f"{told}What was found is not the plan's layout: {unlike}. Check that this is the patient's plan."
    if told:
        return told.strip()
    if seen_deg >= 2 * ARC_FOR_SPACING_DEG and not any(one.confirmed for one in sound):
        return (
            f"In {seen_deg:.0f}° of arc, what was found was never confirmed as the plan's markers. Check that this is "
            "the patient's plan, and that all its markers are in view."
        )
    return f"The markers were seen over {seen_deg:.0f}° of arc, and the scan ended before their depth was learned."


def _unlike_the_plan(scan: TrackedScan, mean_mm: Floats) -> str:
    counts, planned_mm = scan.kv.seen.sum(axis=0), scan.plan.positions_mm
    enough = counts >= max(LEAST_SIGHTINGS, counts.max() / 2)
    found_mm, plan_mm = (np.linalg.norm(mm[:, None] - mm, axis=2) for mm in (mean_mm, planned_mm))
    off_mm = np.abs(found_mm - plan_mm)
    pairs = sorted(itertools.combinations(np.flatnonzero(enough), 2), key=lambda pair: -off_mm[pair])
    words = [
        f"markers {a + 1} and {b + 1} lie {found_mm[a, b]:.1f} mm apart, not {plan_mm[a, b]:.1f} mm"
        for a, b in pairs[:3]
        if off_mm[a, b] > SPACING_MM
    ]
    if enough.any():
        words += [
            f"marker {k + 1} showed in {counts[k]} of {len(scan.kv.rows)} frames" for k in np.flatnonzero(~enough)
        ]
    return "; ".join(words)
