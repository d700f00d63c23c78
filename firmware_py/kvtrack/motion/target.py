"""The target's position with its covariance, at any moment. SI comes from `si_filter`, and LR and AP from `blend`."""

import math
from typing import Annotated, NamedTuple

from kvtrack.clock import CONTINUOUS_S
from kvtrack.geometry import Floats, Vector, between_lines_deg, to_room_axes
from kvtrack.jit import kernel
from kvtrack.kernel_state import KernelState
from kvtrack.motion import blend, breathing, filter_bank, history, regressors, si_filter
from kvtrack.motion.blend import Blend, Direction
from kvtrack.motion.breathing import Signal
from kvtrack.motion.history import History
from kvtrack.motion.jumps import DEEPEST_BREATH_MM
from kvtrack.motion.matrices import dot, minus
from kvtrack.motion.parameters import MotionParameters
from kvtrack.motion.ray import Ray
from kvtrack.motion.regressors import (
    BREATHING,
    CREEP,
    FIRST_BAND,
    LONGEST_STEP_S,
    MEANS_S,
    TERMS,
    Regressors,
    running_mean,
)
from kvtrack.motion.si_filter import SiFilter

LEAST_STEP_S = 1e-3
PAUSE_S = 15.0
"""Long enough for someone to move the couch."""
JUMP_ODDS, PARKED_DEG_PER_S = 0.1, 0.7
SLIDE_MM = 1.2
"""How far a target that is sliding goes between two frames."""
WRONG_WITHIN_MM = 16.0
"""The width over which wrong sightings are spread."""
SPACING_S, SPACING_STRAIN_MM, SPACING_ODDS = 0.7, 4.0, 2e-6
"""The markers' magnification is averaged over this long. Strain mimics this much depth, so it only raises doubt."""
_STEP_TAIL_DEGREES = 8.0
_NEVER = 1e-12
_NO_SIGNAL = (0.0, 0.0, 0.0)


class _Step(NamedTuple):
    size_mm: float
    probability: float
    """That it was sudden."""
    believed: float
    """The probability that it was real at all."""


class Target(KernelState):
    parameters: MotionParameters
    signal: Signal
    si: SiFilter
    regressors: Regressors
    blend: Blend

    frames: int
    frame_s: float
    """The last frame's time, and then its angle and the breathing signal at that time."""
    angle_deg: float
    signal_then: Annotated[Floats, 3]
    parked: float
    """1 while the view stands still, and near 0 while it turns enough to show a shift as it happens."""
    path: History
    """Where each frame put the target."""

    bias_mm: Annotated[Floats, 2]
    """The running mean of the horizontal innovations, which is near zero unless the baseline is creeping."""
    moving_mm: Annotated[Floats, 2]
    """The fading sum of its sudden steps."""
    doubted_mm: float
    """The miss of the last frame that could have been wrong, times the probability that it was."""
    spacing_miss_mm: float
    """The running mean of the miss in the depth that the magnification suggests."""
    baseline_mm2: float
    swing_mm2: float
    """After the last frame: the variance of all but the residual in the least known direction, and the residual's."""
    position_mm: Annotated[Floats, 3]
    """At the moment last forecast or observed."""
    covariance_mm2: Annotated[Floats, 3, 3]


def start(state: Target, parameters: MotionParameters, ap_per_si: float) -> None:
    for name, value in vars(parameters).items():
        setattr(state.parameters, name, value)
    si_filter.start(state.si, parameters)
    blend.start(state.blend, parameters, ap_per_si)


@kernel
def forecast(state: Target, time_s: float) -> None:
    """Fills in the position and its covariance, from the frames and the signal so far."""
    step_s = _step_s(state, time_s)
    si_mm, si_mm2 = _forecast_si(state, time_s, step_s)
    if state.frames:
        regressors.look_ahead(state.regressors, si_mm, step_s, _bends_mm(state, time_s, step_s))
    else:
        regressors.look_ahead(state.regressors, 0.0, 0.0, _NO_SIGNAL)
    horizontal_mm, horizontal_mm2 = blend.forecast(state.blend, step_s, state.regressors.values)
    parameters, (xx, xz, zz) = state.parameters, horizontal_mm2
    unseen_mm2 = blend.with_odds(_hidden_shift(state, step_s), parameters.caution) * parameters.shift_mm2 / 2
    _publish(state, horizontal_mm, (xx + unseen_mm2, xz, zz + unseen_mm2), si_mm, si_mm2)
    if state.frames and time_s < state.frame_s:
        state.position_mm[0], state.position_mm[1], state.position_mm[2] = history.position_at(state.path, time_s)


@kernel
def observe(state: Target, ray: Ray, wrong: float, jumped: bool) -> None:
    """Takes in a frame, and fills in the position and its covariance.

    `wrong` is the probability that the ray rests on a wrong sighting, which nothing else has checked. `jumped`
    says that the target has moved faster than breathing does.
    """
    parameters, bank, clutter = state.parameters, state.blend.bank, wrong / WRONG_WITHIN_MM
    step_s, late_s = _step_s(state, ray.time_s), max(state.frame_s - ray.time_s, 0.0) * (state.frames > 0)
    across = to_room_axes(1.0, 0.0, ray.seen_from)
    along = -across[1], across[0]
    sight = across[0] - ray.across_slope * along[0], across[1] - ray.across_slope * along[1]
    # A frame that another has overtaken is carried forward along the target's path, with a little more doubt.
    since_mm = minus(history.position_at(state.path, state.frame_s), history.position_at(state.path, ray.time_s))
    across_mm = ray.across_mm + _dot((since_mm[0], since_mm[2]), across) - ray.across_slope * ray.depth_mm
    noise_mm2, overtaken_mm = ray.variance_mm2 + dot(since_mm, since_mm) / 16, since_mm[1]

    odds = (
        JUMP_ODDS
        if jumped
        else parameters.step_odds * (step_s < CONTINUOUS_S) + parameters.shift_at_pause * _unwatched(step_s)
    )
    si_mm, si_step = _observe_si(state, ray.time_s + late_s, ray.si_mm + overtaken_mm, noise_mm2, odds)
    horizontal_mm, horizontal_mm2 = blend.forecast(state.blend, step_s, state.regressors.values)
    miss_mm, miss_mm2 = across_mm - _dot(horizontal_mm, sight), _along(horizontal_mm2, sight) + noise_mm2
    miss_mm2 += parameters.white_mm2
    if wrong:  # a second view takes a small step for real, or one that bears out the frame before
        slide_mm2 = miss_mm2 + SLIDE_MM**2
        odds += parameters.mv_slide_odds * math.exp(-((miss_mm - state.doubted_mm) ** 2) / slide_mm2 / 2)
    across_step = _sudden(miss_mm, miss_mm2, odds, clutter)
    state.doubted_mm = (1 - across_step.believed) * miss_mm if wrong else state.doubted_mm
    turned_deg = abs(between_lines_deg(state.angle_deg, ray.seen_from.angle_deg))
    state.parked += min(step_s, 1.0) * (math.exp(-((turned_deg / step_s / PARKED_DEG_PER_S) ** 2)) - state.parked)
    spacing_step = _watch_spacing(state, ray, step_s, _dot(horizontal_mm, along), _along(horizontal_mm2, along))
    _allow_for_shifts(state, step_s, (si_step, across_step, spacing_step), sight, step_s < CONTINUOUS_S and not wrong)
    _watch_baseline(state, step_s, across_step, sight)

    blend.write_row(bank.row, state.regressors.values, sight)
    wrong_mm2 = (1 / max(across_step.believed, _NEVER) - 1) * miss_mm2  # so that the gain is cut in proportion
    filter_bank.observe(bank, across_mm, noise_mm2 + parameters.white_mm2 + wrong_mm2, blend.TAIL_DEGREES)
    blend.credit(state.blend, parameters, step_s, turned_deg)
    blend.weigh(state.blend)
    state.frames, state.frame_s, state.angle_deg = state.frames + 1, ray.time_s + late_s, ray.seen_from.angle_deg

    state.baseline_mm2, state.swing_mm2 = blend.spreads_mm2(state.blend, state.regressors.values)
    (x, z), horizontal_mm2 = blend.forecast(state.blend, 0.0, state.regressors.values)
    # What is too quick for the filters is still real, so a frame that is believed has the last word across its beam.
    believed = across_step.believed
    left_mm = believed * (across_mm - _dot((x, z), sight))
    across_mm2 = believed * noise_mm2 + (1 - believed) * _along(horizontal_mm2, across)
    depth_mm2 = parameters.variance_factor * _along(horizontal_mm2, along)
    si_mm += (not wrong) * (ray.si_mm + overtaken_mm - si_mm) + ray.si_slope * (_dot((x, z), along) - ray.depth_mm)
    horizontal_mm = x + left_mm * across[0], z + left_mm * across[1]
    _publish(state, horizontal_mm, _turned(across_mm2, depth_mm2, across), si_mm, noise_mm2)
    if not late_s:
        history.append(state.path, ray.time_s, (horizontal_mm[0], si_mm, horizontal_mm[1]))
    for axis in range(3):
        state.position_mm[axis] -= since_mm[axis]


@kernel
def _observe_si(state: Target, time_s: float, si_mm: float, noise_mm2: float, odds: float) -> tuple[float, _Step]:
    """Returns SI as it is now known, and its step."""
    parameters, step_s = state.parameters, _step_s(state, time_s)
    expected_mm, expected_mm2 = _forecast_si(state, time_s, step_s)
    if abs(si_mm - expected_mm + state.signal.slip * si_filter.gain_mm(state.si)) < abs(si_mm - expected_mm):
        breathing.take_back_slip(state.signal)
        expected_mm, expected_mm2 = _forecast_si(state, time_s, step_s)
    miss_mm, miss_mm2 = si_mm - expected_mm, expected_mm2 + noise_mm2
    step = _sudden(miss_mm, miss_mm2, odds, 0.0)
    shift_mm2 = parameters.lasting_si_step * step.probability * miss_mm**2 + _slip_mm2(state)
    quick_mm, slow_mm, _ = _bends_mm(state, time_s, step_s)
    shifted_mm = step.probability * _beyond(miss_mm, DEEPEST_BREATH_MM) * miss_mm
    regressors.shift(state.regressors, shifted_mm)
    bends_mm = quick_mm + step.probability * miss_mm - shifted_mm, slow_mm, 0.0  # a sudden step is no speed
    si_filter.observe(state.si, parameters, step_s, si_mm, noise_mm2, shift_mm2)
    si_mm = filter_bank.expect(state.si.bank, state.si.bank.row)

    regressors.look_ahead(state.regressors, si_mm, step_s, bends_mm)
    regressors.accept(state.regressors, si_mm, step_s)
    state.signal.slip = 0.0
    state.signal_then[0], state.signal_then[1], state.signal_then[2] = _signal(state, time_s)
    return si_mm, step


@kernel
def _watch_spacing(state: Target, ray: Ray, step_s: float, depth_mm: float, depth_mm2: float) -> _Step:
    rate = min(step_s / SPACING_S, 1.0) * SPACING_STRAIN_MM**2 / (SPACING_STRAIN_MM**2 + ray.spacing_variance_mm2 / 8)
    state.spacing_miss_mm += rate * (ray.spacing_depth_mm - depth_mm - state.spacing_miss_mm)
    variance_mm2 = depth_mm2 + rate * ray.spacing_variance_mm2 + SPACING_STRAIN_MM**2
    return _sudden(state.spacing_miss_mm, variance_mm2, SPACING_ODDS * rate, 0.0)


@kernel
def _watch_baseline(state: Target, step_s: float, step: _Step, sight: Direction) -> None:
    rate, kept = min(step_s, LONGEST_STEP_S) / state.parameters.bias_s, math.exp(-step_s / state.parameters.moving_s)
    moving_mm2 = state.moving_mm[0] ** 2 + state.moving_mm[1] ** 2
    moved = max(step.probability, step.believed * moving_mm2 / (moving_mm2 + SLIDE_MM**2))
    for axis in range(2):
        miss_mm = step.size_mm * sight[axis]
        state.bias_mm[axis] += rate * ((step.believed - step.probability) * miss_mm - state.bias_mm[axis])
        state.moving_mm[axis] = kept * state.moving_mm[axis] + moved * miss_mm


@kernel
def _allow_for_shifts(
    state: Target, step_s: float, steps: tuple[_Step, _Step, _Step], sight: Direction, in_run: bool
) -> None:
    """Advances the filters. A step that is seen goes to the baseline, and makes a shift along the ray likelier.

    `in_run` is for a frame of continuous kV, in which a step is surely sudden.
    """
    parameters, (si, sideways, spacing), counted_s = state.parameters, steps, min(step_s, LONGEST_STEP_S)
    pull = (state.bias_mm[0] ** 2 + state.bias_mm[1] ** 2) / (state.swing_mm2 + parameters.white_mm2)
    with_si = si.probability * _beyond(si.size_mm, parameters.si_step_mm)
    even_odds_mm = parameters.across_step_mm + parameters.paused_step_mm * _unwatched(step_s)
    suspected = sideways.believed * blend.with_odds(sideways.probability, parameters.step_caution)
    with_sideways = suspected * _beyond(sideways.size_mm, even_odds_mm)
    shifting = (parameters.shifts_per_bias * pull**2) * counted_s
    shifting += _hidden_shift(state, step_s)
    shifting = min(shifting + with_si + with_sideways + spacing.probability, 0.999)
    depth_mm2 = (
        shifting * parameters.shift_mm2
        + with_sideways * in_run * parameters.with_step_mm2
        + spacing.probability * spacing.size_mm**2
    )
    # A move that has begun may go on after the view that showed it has gone.
    going_mm = state.moving_mm[1] * sight[0] - state.moving_mm[0] * sight[1]
    going_mm2 = parameters.going_on_per_s * counted_s * going_mm**2
    seen_mm2 = (1.0 if in_run else parameters.lasting_step) * sideways.probability * sideways.size_mm**2
    blend.advance(state.blend, parameters)
    blend.widen(state.blend, _turned(seen_mm2, going_mm2, sight))
    blend.interact(state.blend, shifting, _turned(0.0, depth_mm2, sight))


@kernel
def _beyond(step_mm: float, even_odds_mm: float) -> float:
    """The probability that a sudden step of this size was a shift of the whole baseline."""
    return step_mm**4 / (step_mm**4 + even_odds_mm**4)


@kernel
def _sudden(miss_mm: float, variance_mm2: float, odds: float, clutter: float) -> _Step:
    """Weighs an innovation as ordinary motion, as a sudden step whose size may be anything, and as clutter."""
    usual = math.exp(filter_bank.log_student(miss_mm**2 / variance_mm2, variance_mm2, _STEP_TAIL_DEGREES))
    step = odds / (2 * math.sqrt(variance_mm2 + miss_mm**2 + 1))
    return _Step(miss_mm, step / (usual + step + clutter), (usual + step) / (usual + step + clutter))


@kernel
def _hidden_shift(state: Target, step_s: float) -> float:
    """The chance of one in this step. The doubt that builds up while nothing at all is seen has a ceiling."""
    p, creeping = state.parameters, state.regressors.creeping
    shifted = state.blend.shifted * min(blend.pending_mm2(state.blend) / p.shift_mm2, 1.0)
    rate_per_s = state.parked * (creeping + (1 - creeping) * p.parked_breathing_share) / p.parked_s
    in_time = (
        max(p.parked_mm2 - state.baseline_mm2, 0.0) / (p.caution * p.shift_mm2) * -math.expm1(-rate_per_s * step_s)
    )
    return max(in_time, max(p.shift_at_pause - shifted, 0.0) * _unwatched(step_s), _NEVER)


@kernel
def _unwatched(step_s: float) -> float:
    return -math.expm1(-((step_s / PAUSE_S) ** 4))


@kernel
def known_mm2(state: Target) -> float:
    """As `baseline_mm2`, but with no caution: how well the frames so far have measured the baseline."""
    bank = state.blend.bank
    filter_bank.collapse(bank, bank.weight, bank.weight)
    known_mm2 = blend.spreads_mm2(state.blend, state.regressors.values)[0]
    blend.weigh(state.blend)
    return known_mm2


@kernel
def _step_s(state: Target, time_s: float) -> float:
    return max(time_s - state.frame_s, LEAST_STEP_S) if state.frames else LEAST_STEP_S


@kernel
def _signal(state: Target, time_s: float) -> Vector:
    return breathing.at(state.signal, time_s) if breathing.is_live(state.signal, time_s) else _NO_SIGNAL


@kernel
def _slip_mm2(state: Target) -> float:
    return (state.signal.slip * si_filter.gain_mm(state.si)) ** 2


@kernel
def _forecast_si(state: Target, time_s: float, step_s: float) -> tuple[float, float]:
    guided = breathing.is_live(state.signal, time_s)
    si_mm, si_mm2 = si_filter.forecast(state.si, step_s, guided, _signal(state, time_s))
    overdue_mm = guided * 2 * si_filter.gain_mm(state.si) * min(breathing.overdue_s(state.signal), step_s, 1.0)
    return si_mm, si_mm2 + _slip_mm2(state) + overdue_mm**2


@kernel
def _bends_mm(state: Target, time_s: float, step_s: float) -> Vector:
    """Since the last frame, SI is taken to have left the straight line as the breathing signal did."""
    now, then, gain_mm = _signal(state, time_s), state.signal_then, si_filter.gain_mm(state.si)
    quick = now[1] - running_mean(then[1], then[0], now[0], step_s / MEANS_S[0])
    return gain_mm * quick, gain_mm * (now[2] - running_mean(then[2], then[0], now[0], step_s / MEANS_S[1])), 0.0


@kernel
def gain_on_si(state: Target) -> Direction:
    """How far LR and AP move with a millimetre of SI."""
    mean, creeping = state.blend.bank.mixture_mean, state.regressors.creeping
    lr = (1 - creeping) * mean[2 * BREATHING] + creeping * mean[2 * CREEP]
    ap = (1 - creeping) * mean[2 * BREATHING + 1] + creeping * mean[2 * CREEP + 1]
    for term in range(FIRST_BAND + 1, TERMS):
        lr, ap = lr + mean[2 * term], ap + mean[2 * term + 1]
    return lr, ap


@kernel
def _publish(state: Target, horizontal_mm: Direction, horizontal_mm2: Vector, si_mm: float, si_mm2: float) -> None:
    """LR and AP were worked out for a known SI, so they take on their share of its doubt."""
    state.position_mm[0], state.position_mm[1], state.position_mm[2] = horizontal_mm[0], si_mm, horizontal_mm[1]
    lr, ap = gain_on_si(state)
    path, covariance = (lr, 1.0, ap), state.covariance_mm2
    for i in range(3):
        for j in range(3):
            covariance[i, j] = si_mm2 * path[i] * path[j] + (0.0 if 1 in (i, j) else horizontal_mm2[(i + j) // 2])


@kernel
def _dot(a: Direction, b: Direction) -> float:
    return a[0] * b[0] + a[1] * b[1]


@kernel
def _along(covariance: Vector, direction: Direction) -> float:
    x, z = direction
    return covariance[0] * x * x + 2 * covariance[1] * x * z + covariance[2] * z * z


@kernel
def _turned(across_mm2: float, depth_mm2: float, across: Direction) -> Vector:
    """The covariance of LR and AP, from the variances across the beam and along it."""
    x, z = across
    return (
        across_mm2 * x * x + depth_mm2 * z * z,
        (across_mm2 - depth_mm2) * x * z,
        across_mm2 * z * z + depth_mm2 * x * x,
    )
