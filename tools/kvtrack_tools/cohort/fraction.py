"""The few numbers that a cohort keeps of each fraction. Positions are in the patient's own directions."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kvtrack.geometry import Floats
from kvtrack_tools.rehearsal.controller import TIMEOUT_S
from kvtrack_tools.reports.fraction_figures import Cause, holds
from kvtrack_tools.reports.timelines import open_timeline

TOLERANCES_MM = (1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0, 15.0)
DISTANCES_MM = (3, 5, 10)
UNGATED, AS_GATED, FIRST_TOLERANCE = 0, 1, 2
"""The rows of a fraction's moments: all its tracked time, the part permitted, and the part within each tolerance."""


class Fraction(NamedTuple):
    path: Path
    label: str
    markers_mm: tuple[tuple[float, ...], ...]
    simulated: bool
    couch_shifts: int
    seconds: Floats
    mean_mm: Floats
    variance_mm2: Floats
    """(moments, 3); NaN where there is no such time."""
    range_mm: Floats
    """(3,) from the 5th to the 95th percentile."""
    beyond_s: Floats
    """Tracked time further from the plan than each of DISTANCES_MM."""
    holds: Counter[Cause]
    held_s: Counter[Cause]


def read_fraction(path: Path, skip_s: float) -> Fraction:
    """Each position counts for the time that it stood, as in the fraction's own report."""
    timeline = open_timeline(path)
    kept = timeline.tracked & (timeline.rows["at_s"] >= skip_s)
    rows, stood_s = timeline.rows[kept], np.minimum(timeline.lasts_s[kept], TIMEOUT_S)
    position_mm = rows["position_mm"] * timeline.signs
    overreach_mm = np.maximum(np.nan_to_num(rows["interval95_mm"]) - timeline.gate.margin_mm, 0)
    needs_mm = (np.abs(position_mm) + overreach_mm).max(axis=1)
    among = [np.ones(len(rows), bool), timeline.permitted[kept], *(needs_mm <= limit for limit in TOLERANCES_MM)]
    weights_s = np.array(among) * stood_s
    seconds = weights_s.sum(axis=1)
    with np.errstate(invalid="ignore"):
        mean_mm, square_mm2 = (weights_s @ position_mm**power / seconds[:, None] for power in (1, 2))
    range_mm = np.full(3, np.nan)
    if seconds[UNGATED]:
        range_mm = np.ptp(np.percentile(position_mm, [5, 95], 0, weights=stood_s, method="inverted_cdf"), axis=0)
    counts, held_s = Counter[Cause](), Counter[Cause]()
    for held in holds(timeline):
        if held.start_s >= skip_s:
            counts.update(held.causes_s.keys())
            held_s.update(held.causes_s)
    plan = timeline.plan
    return Fraction(
        timeline.path,
        plan.label if plan else "",
        tuple(sorted(marker.position_mm for marker in plan.markers)) if plan else (),
        timeline.simulated,
        len(timeline.shifts),
        seconds,
        mean_mm,
        np.maximum(square_mm2 - mean_mm**2, 0),
        range_mm,
        (np.linalg.norm(position_mm, axis=1) > np.array(DISTANCES_MM)[:, None]) @ stood_s,
        counts,
        held_s,
    )
