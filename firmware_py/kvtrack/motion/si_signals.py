"""The signals drawn from SI, which every view resolves, and that LR and AP are regressed on."""

import math

from kvtrack.jit import kernel
from kvtrack.kernel_state import Record, record_type

MEANS_S = (0.5, 3.5, 18.0)
"""SI minus each running mean: the first is much like velocity, and gives hysteresis; the last leaves out drift."""
STEP_S = 0.2
"""The frame interval that roughness is scaled to."""
LONGEST_STEP_S = 0.3
"""A gap counts as no longer than this towards what is learned of the patient, so a pause forgets nothing."""
GAP_S = 1.0
HABIT_S, RECENT_S = 30.0, 1.0
BREATHING_MM2 = 0.4
"""The variance of SI at which it counts half as breathing and half as the creep of an organ at rest."""
CALM_MM2 = 0.0026
SETTLING_S = 4.0
NARROW_MM = 3.0

SI_SIGNALS = record_type(
    si_mm=float,
    means_mm=(len(MEANS_S),),
    breathing_mm=float,  # SI, summed over the time that the target was breathing
    creeping_mm=float,  # and over the rest
    creeping=float,  # the share of SI that now counts as creep
    lowest_mm=float,
    highest_mm=float,
    watched_s=float,
    variance_mm2=float,
    pace_mm=float,
    usual_roughness_mm2=float,
    recent_roughness_mm2=float,
)


@kernel
def novelty_mm(signals: Record) -> float:
    """Widens the range that SI has covered. Returns by how much, discounted if that range was already wide."""
    range_mm = signals.highest_mm - signals.lowest_mm
    signals.lowest_mm, signals.highest_mm = (
        min(signals.lowest_mm, signals.si_mm),
        max(signals.highest_mm, signals.si_mm),
    )
    return float(NARROW_MM * math.log((NARROW_MM + signals.highest_mm - signals.lowest_mm) / (NARROW_MM + range_mm)))


@kernel
def follow(signals: Record, si_mm: float, step_s: float, jumped: bool) -> float:
    """Takes in one frame. Returns how rough SI has just been, as a multiple of its usual variance."""
    if step_s == 0:
        signals.si_mm = signals.lowest_mm = signals.highest_mm = si_mm
        for k in range(len(MEANS_S)):
            signals.means_mm[k] = si_mm
        return 1.0
    moved_mm, signals.si_mm = si_mm - signals.si_mm, si_mm
    counted_s = min(step_s, LONGEST_STEP_S)
    signals.watched_s = signals.watched_s * math.exp(-counted_s / HABIT_S) + counted_s
    share = counted_s / signals.watched_s
    means = signals.means_mm
    means[0] -= math.expm1(-step_s / MEANS_S[0]) * (si_mm - means[0])
    means[1] -= math.expm1(-step_s / MEANS_S[1]) * (si_mm - means[1])
    means[2] += max(share, counted_s / MEANS_S[2]) * (si_mm - means[2])
    if jumped:
        means[0] = si_mm
    elif step_s < GAP_S:
        # Once settled, one sudden shift must not pass for breathing.
        most_mm2 = 4 * signals.variance_mm2 + BREATHING_MM2 if signals.watched_s > SETTLING_S else math.inf
        signals.variance_mm2 += share * (min((si_mm - means[1]) ** 2, most_mm2) - signals.variance_mm2)
        pace_mm = moved_mm * STEP_S / step_s
        roughness_mm2 = (pace_mm - signals.pace_mm) ** 2 * STEP_S / max(step_s, STEP_S)
        signals.pace_mm = pace_mm
        signals.recent_roughness_mm2 -= math.expm1(-step_s / RECENT_S) * (roughness_mm2 - signals.recent_roughness_mm2)
        signals.usual_roughness_mm2 += share * (roughness_mm2 - signals.usual_roughness_mm2)
    signals.creeping = creeping = 1 / (1 + (signals.variance_mm2 / BREATHING_MM2) ** 2)
    signals.creeping_mm += creeping * moved_mm
    signals.breathing_mm += (1 - creeping) * moved_mm
    return float((signals.recent_roughness_mm2 + CALM_MM2) / (signals.usual_roughness_mm2 + CALM_MM2))
