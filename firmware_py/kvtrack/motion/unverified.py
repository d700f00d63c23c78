"""What `blend`'s filters cannot know, and only rotation reveals, as an addition to error95².

A target that keeps still across the beam may yet drift along it; one that leaves its known SI range need not move as it
did within it; a sudden step may have gone further along the ray than across it; and a baseline that moves further than
the filters expect has not been found.
"""

import math

from kvtrack.jit import kernel
from kvtrack.kernel_state import Record, record_type
from kvtrack.motion import si_signals

REVEALING_DEG = 8.0
UNSEEN_DRIFT_MM2_PER_S = 0.008
RADIUS_PER_NOVELTY = 2.5
RADIUS_PER_JOLT, JOLT_S = 1.5, 15.0
"""While the target breathes, a jolt is most often a cough or an uneven breath, so its doubt also fades with time."""
SETTLING_DEG, UNSETTLED_SIGMAS, RADIUS_PER_UNSETTLED = 16.0, 2.0, 12.0
"""The factor is large because a few degrees bring only a small part of a move along the ray into view."""
MOST_UNSETTLED_MM = 15.0
"""Once much of a move is in view, the factor would make far more of it than a patient can shift."""

UNVERIFIED = record_type(
    unseen_mm2=float,
    novel_mm=float,
    jolted_mm=float,
    unsettled_mm=float,
    settled_mm=(2,),  # the LR and AP baseline, averaged over the last stretch of arc
)


@kernel
def follow_mm2(state: Record, signals: Record, step_s: float, turned_deg: float, jolt_mm: float) -> float:
    """Takes in one frame, and returns the addition."""
    hidden = math.exp(-turned_deg / REVEALING_DEG)
    state.unseen_mm2 = hidden * state.unseen_mm2 + UNSEEN_DRIFT_MM2_PER_S * step_s
    state.novel_mm = math.sqrt(hidden) * state.novel_mm + RADIUS_PER_NOVELTY * si_signals.novelty_mm(signals)
    breathed_s = (1 - signals.creeping) * min(step_s, si_signals.LONGEST_STEP_S)
    faded_mm = math.sqrt(hidden) * math.exp(-breathed_s / JOLT_S) * state.jolted_mm
    state.jolted_mm = max(faded_mm, RADIUS_PER_JOLT * jolt_mm)
    unsettled_mm = min(RADIUS_PER_UNSETTLED * state.unsettled_mm, MOST_UNSETTLED_MM)
    return float(state.unseen_mm2 + state.novel_mm**2 + state.jolted_mm**2 + unsettled_mm**2)


@kernel
def watch_baseline(state: Record, baseline_mm: tuple[float, float], variance_mm2: float, turned_deg: float) -> None:
    """Finds how much further the baseline has moved, over the last stretch of arc, than its variance explains."""
    moved_mm2 = 0.0
    for axis in range(2):
        lag_mm = math.exp(-turned_deg / SETTLING_DEG) * (baseline_mm[axis] - state.settled_mm[axis])
        state.settled_mm[axis], moved_mm2 = baseline_mm[axis] - lag_mm, moved_mm2 + lag_mm**2
    state.unsettled_mm = max(math.sqrt(moved_mm2) - UNSETTLED_SIGMAS * math.sqrt(variance_mm2), 0.0)
