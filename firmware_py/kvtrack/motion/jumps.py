"""Tells a real jump of the target from a frame in which every marker was matched in the wrong place."""

import math
from typing import NamedTuple

from kvtrack.jit import kernel
from kvtrack.kernel_state import Record, record_type
from kvtrack.motion.layout import Fit


class Allowance(NamedTuple):
    """A step is believed at once if it misses the expected place by less than  floor + min(rate × dt², most)."""

    floor_mm: float
    rate_mm_per_s2: float
    most_mm: float
    confirm_s: float
    """Otherwise, how long the new place must persist; never less than one further frame."""


STRONG_MATCH = Allowance(floor_mm=3.5, rate_mm_per_s2=40.0, most_mm=15.0, confirm_s=0.0)
WEAK_MATCH = Allowance(floor_mm=3.0, rate_mm_per_s2=15.0, most_mm=1.5, confirm_s=2.0)
WEAK_SHARE = 0.65
"""A match is weak if it scores less than this share of the usual score."""
SURE_SHARE = 0.85
"""Three markers that agree and score this share of the usual are believed at once, short of a large jump."""
USUAL_SCORE_FRAMES = 200
LEAST_JOLT_MM, JOLT_SIGMAS = 0.5, 3.5
"""A step is sudden if it misses by the first, plus the second times the usual miss."""
SETTLING_FRAMES, USUAL_MISS_FRAMES = 20, 100
TOP_SPEED_MM_PER_S = 40.0
LARGE_JUMP_MM, LONGEST_WAIT_S = 13.0, 0.5
"""The larger a jump, the longer it is doubted."""
DEEPEST_BREATH_MM = 30.0
"""A larger jump is never shown while in doubt."""
LONGEST_EXTRAPOLATION_S = 0.6

_NOTED = record_type(exists=bool, time_s=float, angle_deg=float, moved_across_mm=float, moved_si_mm=float)
JUMP_CHECK = record_type(
    accepted=_NOTED,
    suspect=_NOTED,  # the latest of a run of doubted frames that agree with each other
    doubted_since_s=float,
    jump_mm=float,  # of that run; once a frame is believed, of the jump that it confirms, usually 0
    likely_real=bool,  # the frame last doubted is well matched, and either a modest step or a second to agree
    across_mm_per_s=float,
    si_mm_per_s=float,
    usual_score=float,
    scored=int,
    jolt_mm=float,  # as jump_mm, but also for a step that was believed at once, yet is sudden for this target
    usual_miss_mm2=float,
    misses=int,
)


@kernel
def believe(state: Record, fit: Fit, error95_mm: float) -> bool:
    time_s = fit.ray.time_s
    if not state.accepted.exists:
        return _accept(state, fit, math.inf, 0.0)
    step_s = time_s - state.accepted.time_s
    miss_mm = _miss_mm(state, fit, step_s)
    weak = fit.score < WEAK_SHARE * state.usual_score
    allowance = WEAK_MATCH if weak else STRONG_MATCH
    if not (state.suspect.exists and _continues(state.suspect, fit, miss_mm, error95_mm)):
        travel_mm = min(allowance.rate_mm_per_s2 * step_s * step_s, allowance.most_mm)
        if miss_mm <= allowance.floor_mm + travel_mm + _revealed_mm(state.accepted, fit, error95_mm):
            _accept(state, fit, step_s, 0.0)
            if step_s < LONGEST_EXTRAPOLATION_S:
                _feel_jolt(state, miss_mm)
            return True
        state.doubted_since_s, state.jump_mm = time_s, miss_mm
    _note(state.suspect, fit)
    modest = state.jump_mm < LARGE_JUMP_MM
    sure = modest and fit.as_planned >= 3 and fit.score >= SURE_SHARE * state.usual_score
    wait_s = max(allowance.confirm_s, LONGEST_WAIT_S * min(state.jump_mm / LARGE_JUMP_MM, 1.0) ** 4)
    if sure or time_s - state.doubted_since_s > wait_s:
        return _accept(state, fit, math.inf, state.jump_mm)
    seconded = time_s > state.doubted_since_s and state.jump_mm < DEEPEST_BREATH_MM
    state.likely_real = (modest or seconded) and not weak
    return False


@kernel
def _miss_mm(state: Record, fit: Fit, step_s: float) -> float:
    """From where the target would be had it stopped or carried on, whichever is nearer."""
    stopped_mm = math.hypot(fit.moved_across_mm, fit.moved_si_mm)
    if step_s > LONGEST_EXTRAPOLATION_S:
        return stopped_mm
    across_mm = fit.moved_across_mm - state.across_mm_per_s * step_s
    return min(stopped_mm, math.hypot(across_mm, fit.moved_si_mm - state.si_mm_per_s * step_s))


@kernel
def _feel_jolt(state: Record, miss_mm: float) -> None:
    sudden_mm = LEAST_JOLT_MM + JOLT_SIGMAS * math.sqrt(state.usual_miss_mm2)
    if miss_mm > sudden_mm and state.misses > SETTLING_FRAMES:
        state.jolt_mm = miss_mm
    state.misses = min(state.misses + 1, USUAL_MISS_FRAMES)
    state.usual_miss_mm2 += (min(miss_mm, sudden_mm) ** 2 - state.usual_miss_mm2) / state.misses


@kernel
def _note(noted: Record, fit: Fit) -> None:
    noted.exists, noted.time_s, noted.angle_deg = True, fit.ray.time_s, fit.ray.seen_from.angle_deg
    noted.moved_across_mm, noted.moved_si_mm = fit.moved_across_mm, fit.moved_si_mm


@kernel
def _accept(state: Record, fit: Fit, step_s: float, jump_mm: float) -> bool:
    _note(state.accepted, fit)
    state.suspect.exists, state.jump_mm, state.jolt_mm = False, jump_mm, jump_mm
    state.across_mm_per_s, state.si_mm_per_s = fit.moved_across_mm / step_s, fit.moved_si_mm / step_s
    if not math.isnan(fit.score):
        state.scored = min(state.scored + 1, USUAL_SCORE_FRAMES)
        state.usual_score += (fit.score - state.usual_score) / state.scored
    return True


@kernel
def _revealed_mm(before: Record, fit: Fit, error95_mm: float) -> float:
    """How much of the depth error the gantry has turned into view."""
    return error95_mm * abs(math.sin(math.radians(fit.ray.seen_from.angle_deg - before.angle_deg)))


@kernel
def _continues(suspect: Record, fit: Fit, miss_mm: float, error95_mm: float) -> bool:
    """Whether `fit` follows on from a doubted frame, and better than from the last accepted one."""
    apart_mm = math.hypot(fit.moved_across_mm - suspect.moved_across_mm, fit.moved_si_mm - suspect.moved_si_mm)
    travel_mm = TOP_SPEED_MM_PER_S * min(fit.ray.time_s - suspect.time_s, LONGEST_EXTRAPOLATION_S)
    return bool(apart_mm < min(miss_mm, STRONG_MATCH.floor_mm + travel_mm + _revealed_mm(suspect, fit, error95_mm)))
