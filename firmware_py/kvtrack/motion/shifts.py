"""The chance that the baseline has shifted along the beam, where one view cannot see it.

Four things raise it: a sudden step that is seen, a lasting bias in the innovations, a change in the markers'
magnification, and time in which the view stood still or nothing was watched.
"""

import math
from typing import Annotated, NamedTuple

from kvtrack.geometry import Floats
from kvtrack.jit import kernel
from kvtrack.kernel_state import KernelState
from kvtrack.motion import blend, filter_bank
from kvtrack.motion.blend import Blend
from kvtrack.motion.parameters import MotionParameters
from kvtrack.motion.plane import Direction, from_beam
from kvtrack.motion.ray import Ray
from kvtrack.motion.regressors import LONGEST_STEP_S

PAUSE_S = 15.0
"""Long enough for someone to move the couch."""
PARKED_DEG_PER_S = 0.7
SLIDE_MM = 1.2
"""How far a target that is sliding goes between two frames."""
SPACING_S, SPACING_STRAIN_MM, SPACING_ODDS = 0.7, 4.0, 2e-6
"""The markers' magnification is averaged over this long. Strain mimics this much depth, so it only raises doubt."""
NEVER = 1e-12
_STEP_TAIL_DEGREES = 8.0


class Step(NamedTuple):
    size_mm: float
    probability: float
    """That it was sudden."""
    believed: float
    """The probability that it was real at all."""


class Signs(NamedTuple):
    """What one frame says of a shift."""

    si: Step
    sideways: Step
    spacing: Step
    hidden: float
    """The chance of a shift that showed in none of them."""
    in_run: bool
    """It is a frame of continuous kV, in which a step is surely sudden."""


class ShiftWatch(KernelState):
    parked: float
    """1 while the view stands still, and near 0 while it turns enough to show a shift as it happens."""
    bias_mm: Annotated[Floats, 2]
    """The running mean of the horizontal innovations, which is near zero unless the baseline is creeping."""
    moving_mm: Annotated[Floats, 2]
    """The fading sum of its sudden steps."""
    spacing_miss_mm: float
    """The running mean of the miss in the depth that the magnification suggests."""


@kernel
def sudden(miss_mm: float, variance_mm2: float, odds: float, clutter: float) -> Step:
    """Weighs an innovation as ordinary motion, as a sudden step whose size may be anything, and as clutter."""
    usual = math.exp(filter_bank.log_student(miss_mm**2 / variance_mm2, variance_mm2, _STEP_TAIL_DEGREES))
    step = odds / (2 * math.sqrt(variance_mm2 + miss_mm**2 + 1))
    return Step(miss_mm, step / (usual + step + clutter), (usual + step) / (usual + step + clutter))


@kernel
def beyond(step_mm: float, even_odds_mm: float) -> float:
    """The probability that a sudden step of this size was a shift of the whole baseline."""
    return step_mm**4 / (step_mm**4 + even_odds_mm**4)


@kernel
def unwatched(step_s: float) -> float:
    return -math.expm1(-((step_s / PAUSE_S) ** 4))


@kernel
def hidden(state: ShiftWatch, filters: Blend, p: MotionParameters, creeping: float, step_s: float) -> float:
    """The chance of one in this step. The doubt that builds up while nothing at all is seen has a ceiling."""
    shifted = filters.shifted * min(blend.pending_mm2(filters) / p.shift_mm2, 1.0)
    rate_per_s = state.parked * (creeping + (1 - creeping) * p.parked_breathing_share) / p.parked_s
    room = max(p.parked_mm2 - filters.baseline_mm2, 0.0) / (p.caution * p.shift_mm2)
    return max(room * -math.expm1(-rate_per_s * step_s), (p.shift_at_pause - shifted) * unwatched(step_s), NEVER)


@kernel
def watch_view(state: ShiftWatch, step_s: float, turned_deg: float) -> None:
    state.parked += min(step_s, 1.0) * (math.exp(-((turned_deg / step_s / PARKED_DEG_PER_S) ** 2)) - state.parked)


@kernel
def watch_spacing(state: ShiftWatch, ray: Ray, step_s: float, depth_mm: float, depth_mm2: float) -> Step:
    rate = min(step_s / SPACING_S, 1.0) * SPACING_STRAIN_MM**2 / (SPACING_STRAIN_MM**2 + ray.spacing_variance_mm2 / 8)
    state.spacing_miss_mm += rate * (ray.spacing_depth_mm - depth_mm - state.spacing_miss_mm)
    variance_mm2 = depth_mm2 + rate * ray.spacing_variance_mm2 + SPACING_STRAIN_MM**2
    return sudden(state.spacing_miss_mm, variance_mm2, SPACING_ODDS * rate, 0.0)


@kernel
def watch_baseline(state: ShiftWatch, p: MotionParameters, step_s: float, step: Step, sight: Direction) -> None:
    rate, kept = min(step_s, LONGEST_STEP_S) / p.bias_s, math.exp(-step_s / p.moving_s)
    moving_mm2 = state.moving_mm[0] ** 2 + state.moving_mm[1] ** 2
    moved = max(step.probability, step.believed * moving_mm2 / (moving_mm2 + SLIDE_MM**2))
    for axis in range(2):
        miss_mm = step.size_mm * sight[axis]
        state.bias_mm[axis] += rate * ((step.believed - step.probability) * miss_mm - state.bias_mm[axis])
        state.moving_mm[axis] = kept * state.moving_mm[axis] + moved * miss_mm


@kernel
def allow_for(
    state: ShiftWatch, filters: Blend, p: MotionParameters, step_s: float, signs: Signs, sight: Direction
) -> None:
    """Advances the filters. A step that is seen goes to the baseline, and makes a shift along the ray likelier."""
    sideways, spacing, counted_s = signs.sideways, signs.spacing, min(step_s, LONGEST_STEP_S)
    pull = (state.bias_mm[0] ** 2 + state.bias_mm[1] ** 2) / (filters.swing_mm2 + p.white_mm2)
    with_bias = p.shifts_per_bias * pull**2 * counted_s
    with_si = signs.si.probability * beyond(signs.si.size_mm, p.si_step_mm)
    suspected = sideways.believed * blend.with_odds(sideways.probability, p.step_caution)
    with_sideways = suspected * beyond(sideways.size_mm, p.across_step_mm + p.paused_step_mm * unwatched(step_s))
    shifting = min(with_bias + signs.hidden + with_si + with_sideways + spacing.probability, 0.999)
    depth_mm2 = shifting * p.shift_mm2 + with_sideways * signs.in_run * p.with_step_mm2
    depth_mm2 += spacing.probability * spacing.size_mm**2
    # A move that has begun may go on after the view that showed it has gone.
    going_mm = state.moving_mm[1] * sight[0] - state.moving_mm[0] * sight[1]
    seen_mm2 = (1.0 if signs.in_run else p.lasting_step) * sideways.probability * sideways.size_mm**2
    blend.advance(filters, p)
    blend.widen(filters, from_beam(seen_mm2, p.going_on_per_s * counted_s * going_mm**2, sight))
    blend.interact(filters, shifting, from_beam(0.0, depth_mm2, sight))
