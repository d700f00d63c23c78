"""The target's position with its covariance, at any moment. SI comes from `si_filter`, and LR and AP from `blend`."""

import math
from typing import Annotated

from kvtrack.clock import CONTINUOUS_S
from kvtrack.geometry import Floats, Vector, between_lines_deg, to_room_axes
from kvtrack.jit import kernel
from kvtrack.kernel_state import KernelState
from kvtrack.motion import blend, breathing, filter_bank, history, regressors, shifts, si_filter
from kvtrack.motion.blend import Blend
from kvtrack.motion.breathing import Signal
from kvtrack.motion.history import History
from kvtrack.motion.jumps import DEEPEST_BREATH_MM
from kvtrack.motion.matrices import dot, minus
from kvtrack.motion.parameters import MotionParameters
from kvtrack.motion.plane import Covariance, Direction, from_beam, part_along, variance_along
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
from kvtrack.motion.shifts import NEVER, SLIDE_MM, ShiftWatch, Signs, Step
from kvtrack.motion.si_filter import SiFilter

LEAST_STEP_S = 1e-3
JUMP_ODDS = 0.1
WRONG_WITHIN_MM = 16.0
"""The width over which wrong sightings are spread."""
PHASE_LOST_S = 0.6
"""In about this long without a frame, a breath can be anywhere."""
SHALLOWER = 2.5
"""Breathing may become this many times shallower than the frames have shown it. Beyond that, the sensor is doubted."""
_NO_SIGNAL = (0.0, 0.0, 0.0)


class Target(KernelState):
    parameters: MotionParameters
    signal: Signal
    si: SiFilter
    regressors: Regressors
    blend: Blend
    shifts: ShiftWatch

    frames: int
    frame_s: float
    """The last frame's time, and then its angle and the breathing signal at that time."""
    angle_deg: float
    signal_then: Annotated[Floats, 3]
    path: History
    """Where each frame put the target."""

    doubted_mm: float
    """The miss of the last frame that could have been wrong, times the probability that it was."""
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
    phase_lost = -math.expm1(-((max(step_s - LONGEST_STEP_S, 0.0) / PHASE_LOST_S) ** 2))
    si_mm2 = max(si_mm2, phase_lost * unfollowed_mm2(state))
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
    across_mm = ray.across_mm + part_along((since_mm[0], since_mm[2]), across) - ray.across_slope * ray.depth_mm
    noise_mm2, overtaken_mm = ray.variance_mm2 + dot(since_mm, since_mm) / 16, since_mm[1]

    odds = (
        JUMP_ODDS
        if jumped
        else parameters.step_odds * (step_s < CONTINUOUS_S) + parameters.shift_at_pause * shifts.unwatched(step_s)
    )
    si_mm, si_step = _observe_si(state, ray.time_s + late_s, ray.si_mm + overtaken_mm, noise_mm2, odds)
    horizontal_mm, horizontal_mm2 = blend.forecast(state.blend, step_s, state.regressors.values)
    miss_mm, miss_mm2 = across_mm - part_along(horizontal_mm, sight), variance_along(horizontal_mm2, sight) + noise_mm2
    miss_mm2 += parameters.white_mm2
    if wrong:  # a second view takes a small step for real, or one that bears out the frame before
        slide_mm2 = miss_mm2 + SLIDE_MM**2
        odds += parameters.mv_slide_odds * math.exp(-((miss_mm - state.doubted_mm) ** 2) / slide_mm2 / 2)
    across_step = shifts.sudden(miss_mm, miss_mm2, odds, clutter)
    state.doubted_mm = (1 - across_step.believed) * miss_mm if wrong else state.doubted_mm
    turned_deg = abs(between_lines_deg(state.angle_deg, ray.seen_from.angle_deg))
    shifts.watch_view(state.shifts, step_s, turned_deg)
    depth_mm, depth_mm2 = part_along(horizontal_mm, along), variance_along(horizontal_mm2, along)
    spacing_step = shifts.watch_spacing(state.shifts, ray, step_s, depth_mm, depth_mm2)
    signs = Signs(si_step, across_step, spacing_step, _hidden_shift(state, step_s), step_s < CONTINUOUS_S and not wrong)
    shifts.allow_for(state.shifts, state.blend, parameters, step_s, signs, sight)
    shifts.watch_baseline(state.shifts, parameters, step_s, across_step, sight)

    blend.write_row(bank.row, state.regressors.values, sight)
    wrong_mm2 = (1 / max(across_step.believed, NEVER) - 1) * miss_mm2  # so that the gain is cut in proportion
    filter_bank.observe(bank, across_mm, noise_mm2 + parameters.white_mm2 + wrong_mm2, blend.TAIL_DEGREES)
    blend.credit(state.blend, parameters, step_s, turned_deg)
    blend.weigh(state.blend)
    state.frames, state.frame_s, state.angle_deg = state.frames + 1, ray.time_s + late_s, ray.seen_from.angle_deg

    state.blend.baseline_mm2, state.blend.swing_mm2 = blend.spreads_mm2(state.blend, state.regressors.values)
    (x, z), horizontal_mm2 = blend.forecast(state.blend, 0.0, state.regressors.values)
    # What is too quick for the filters is still real, so a frame that is believed has the last word across its beam.
    believed = across_step.believed
    left_mm = believed * (across_mm - part_along((x, z), sight))
    across_mm2 = believed * noise_mm2 + (1 - believed) * variance_along(horizontal_mm2, across)
    depth_mm2 = parameters.variance_factor * variance_along(horizontal_mm2, along)
    deeper_mm = part_along((x, z), along) - ray.depth_mm
    si_mm += (not wrong) * (ray.si_mm + overtaken_mm - si_mm) + ray.si_slope * deeper_mm
    horizontal_mm = x + left_mm * across[0], z + left_mm * across[1]
    _publish(state, horizontal_mm, from_beam(across_mm2, depth_mm2, across), si_mm, noise_mm2)
    if not late_s:
        history.append(state.path, ray.time_s, (horizontal_mm[0], si_mm, horizontal_mm[1]))
    for axis in range(3):
        state.position_mm[axis] -= since_mm[axis]


@kernel
def _observe_si(state: Target, time_s: float, si_mm: float, noise_mm2: float, odds: float) -> tuple[float, Step]:
    """Returns SI as it is now known, and its step."""
    parameters, step_s = state.parameters, _step_s(state, time_s)
    expected_mm, expected_mm2 = _forecast_si(state, time_s, step_s)
    if abs(si_mm - expected_mm + state.signal.slip * si_filter.gain_mm(state.si)) < abs(si_mm - expected_mm):
        breathing.take_back_slip(state.signal)
        expected_mm, expected_mm2 = _forecast_si(state, time_s, step_s)
    miss_mm, miss_mm2 = si_mm - expected_mm, expected_mm2 + noise_mm2
    step = shifts.sudden(miss_mm, miss_mm2, odds, 0.0)
    shift_mm2 = parameters.lasting_si_step * step.probability * miss_mm**2 + _slip_mm2(state)
    quick_mm, slow_mm, _ = _bends_mm(state, time_s, step_s)
    shifted_mm = step.probability * shifts.beyond(miss_mm, DEEPEST_BREATH_MM) * miss_mm
    regressors.shift(state.regressors, shifted_mm)
    bends_mm = quick_mm + step.probability * miss_mm - shifted_mm, slow_mm, 0.0  # a sudden step is no speed
    unseen_mm2 = regressors.between_phases_mm2(state.regressors, 0.0) * (step_s > CONTINUOUS_S)
    si_filter.observe(state.si, parameters, step_s, si_mm, noise_mm2, shift_mm2, unseen_mm2)
    si_mm = filter_bank.expect(state.si.bank, state.si.bank.row)

    regressors.look_ahead(state.regressors, si_mm, step_s, bends_mm)
    regressors.accept(state.regressors, si_mm, step_s)
    state.signal.slip = 0.0
    state.signal_then[0], state.signal_then[1], state.signal_then[2] = _signal(state, time_s)
    return si_mm, step


@kernel
def _hidden_shift(state: Target, step_s: float) -> float:
    return shifts.hidden(state.shifts, state.blend, state.parameters, state.regressors.creeping, step_s)


@kernel
def unfollowed_mm2(state: Target) -> float:
    """How far SI may move between frames in breathing that has been seen, and that no signal now shows."""
    followed_mm2 = si_filter.gain_mm(state.si) ** 2 * state.signal.swing2
    return regressors.between_phases_mm2(state.regressors, SHALLOWER**2 * followed_mm2)


@kernel
def known_mm2(state: Target) -> float:
    """As `Blend.baseline_mm2`, but with no caution: how well the frames so far have measured the baseline."""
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
def _publish(state: Target, horizontal_mm: Direction, horizontal_mm2: Covariance, si_mm: float, si_mm2: float) -> None:
    """LR and AP were worked out for a known SI, so they take on their share of its doubt."""
    state.position_mm[0], state.position_mm[1], state.position_mm[2] = horizontal_mm[0], si_mm, horizontal_mm[1]
    lr, ap = gain_on_si(state)
    path, covariance = (lr, 1.0, ap), state.covariance_mm2
    for i in range(3):
        for j in range(3):
            covariance[i, j] = si_mm2 * path[i] * path[j] + (0.0 if 1 in (i, j) else horizontal_mm2[(i + j) // 2])
