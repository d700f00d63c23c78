"""What LR and AP are regressed on. It is all drawn from SI, which every view resolves."""

import math
from typing import Annotated

from kvtrack.clock import CONTINUOUS_S
from kvtrack.geometry import Floats, Vector
from kvtrack.jit import kernel
from kvtrack.kernel_state import KernelState

OFFSET, RESIDUAL, WANDER, BREATHING, CREEP, FIRST_BAND = range(6)
"""The first three terms have the regressor 1."""
MEANS_S = (0.5, 3.5, 18.0)
"""SI less each running mean is a band: the first is much like velocity, and the last leaves out drift."""
TERMS = FIRST_BAND + len(MEANS_S)
LONGEST_STEP_S = 0.3
"""A gap counts as no longer than this towards what is learned of the patient, so a pause forgets nothing."""
HABIT_S = 30.0
BREATHING_MM2 = 0.4
"""The variance of SI at which it counts half as breathing and half as the creep of an organ at rest."""
_SETTLING_S = 4.0


class Regressors(KernelState):
    si_mm: float
    """At the last frame, like the next three."""
    means_mm: Annotated[Floats, len(MEANS_S)]
    breathing_mm: float
    """SI, summed over the time that the target was breathing."""
    creep_mm: float
    """And over the rest."""
    creeping: float
    """The share of SI that now counts as creep."""
    watched_s: float
    variance_mm2: float
    """Of SI about its middle running mean."""
    values: Annotated[Floats, TERMS]
    """At the moment last asked for."""


@kernel
def running_mean(mean: float, start: float, end: float, lifetimes: float) -> float:
    """An exponential mean, after its signal has run straight from `start` to `end` in so many lifetimes."""
    gone = -math.expm1(-lifetimes)
    return mean + gone * (start - mean) + (end - start) * (1 - gone / lifetimes if lifetimes > 1e-9 else 0.0)


@kernel
def look_ahead(state: Regressors, si_mm: float, step_s: float, bends_mm: Vector) -> None:
    """Fills in `values`. `bends_mm` is what each running mean gains from SI's not having run straight meanwhile."""
    if not state.watched_s:
        state.si_mm = state.means_mm[0] = state.means_mm[1] = state.means_mm[2] = si_mm
    moved_mm, values = si_mm - state.si_mm, state.values
    values[OFFSET] = values[RESIDUAL] = values[WANDER] = 1.0
    values[BREATHING] = state.breathing_mm + (1 - state.creeping) * moved_mm
    values[CREEP] = state.creep_mm + state.creeping * moved_mm
    for k in range(len(MEANS_S)):
        # Across a gap in which the target breathed, the last frame's SI says nothing of where it was meanwhile.
        counted_s = step_s if k < 2 else min(step_s, LONGEST_STEP_S + state.creeping * step_s)
        lifetime_s = min(MEANS_S[k], MEANS_S[0] + state.watched_s)
        mean_mm = running_mean(state.means_mm[k], state.si_mm, si_mm, counted_s / lifetime_s) + bends_mm[k]
        values[FIRST_BAND + k] = si_mm - mean_mm


@kernel
def between_phases_mm2(state: Regressors, followed_mm2: float) -> float:
    """The mean square change of SI from one moment of a breath to any other, beyond a variance that is followed."""
    return 2 * max(state.variance_mm2 * (1 - state.creeping) - followed_mm2, 0.0)


@kernel
def shift(state: Regressors, by_mm: float) -> None:
    """A move of the whole baseline, which LR and AP are not regressed on."""
    state.si_mm += by_mm
    for k in range(len(MEANS_S)):
        state.means_mm[k] += by_mm


@kernel
def accept(state: Regressors, si_mm: float, step_s: float) -> None:
    """Takes in the frame that `look_ahead` was last given."""
    state.si_mm, state.breathing_mm, state.creep_mm = si_mm, state.values[BREATHING], state.values[CREEP]
    for k in range(len(MEANS_S)):
        state.means_mm[k] = si_mm - state.values[FIRST_BAND + k]
    counted_s = min(max(step_s, 1e-3), LONGEST_STEP_S)
    state.watched_s = state.watched_s * math.exp(-counted_s / HABIT_S) + counted_s
    # Once settled, one sudden shift must not pass for breathing.
    most_mm2 = 4 * state.variance_mm2 + BREATHING_MM2 if state.watched_s > _SETTLING_S else math.inf
    swing_mm2 = min(state.values[FIRST_BAND + 1] ** 2, most_mm2)
    if step_s <= CONTINUOUS_S or swing_mm2 > state.variance_mm2:  # sparse frames can be in step with the breathing
        state.variance_mm2 += counted_s / state.watched_s * (swing_mm2 - state.variance_mm2)
    state.creeping = 1 / (1 + (state.variance_mm2 / BREATHING_MM2) ** 2)
