"""Tells a real jump of the target from a kV frame in which every marker was matched in the wrong place."""

import math
from typing import NamedTuple

from kvtrack.belief import SIGMAS_95
from kvtrack.jit import kernel
from kvtrack.kernel_state import KernelState


class Allowance(NamedTuple):
    """A frame is believed at once if it misses the forecast by less than  floor + min(rate × dt², most),
    plus the part of the depth's doubt that has turned into view."""

    floor_mm: float
    rate_mm_per_s2: float
    most_mm: float
    confirm_s: float
    """Otherwise, how long the new place must persist; never less than one further frame."""


STRONG_MATCH = Allowance(floor_mm=3.5, rate_mm_per_s2=40.0, most_mm=15.0, confirm_s=0.0)
WEAK_MATCH = Allowance(floor_mm=3.0, rate_mm_per_s2=15.0, most_mm=1.5, confirm_s=2.0)
WEAK_SHARE, SURE_SHARE = 0.65, 0.85
"""Of the usual score. Three markers that agree and are sure are believed at once, short of a large jump."""
USUAL_SCORE_FRAMES = 200
TOP_SPEED_MM_PER_S, MOST_TRAVEL_MM = 40.0, 24.0
LARGE_JUMP_MM, LONGEST_WAIT_S = 13.0, 0.5
"""The larger a jump, the longer it is doubted."""
DEEPEST_BREATH_MM = 30.0
"""A larger jump is never shown while in doubt."""


class Miss(NamedTuple):
    """A frame's innovation, this long after the last frame that was believed."""

    step_s: float
    across_mm: float
    si_mm: float
    across_sigma_mm: float


class JumpCheck(KernelState):
    doubting: bool
    """The next three describe the latest of a run of doubted frames that agree with each other."""
    time_s: float
    across_mm: float
    si_mm: float
    since_s: float
    jump_mm: float
    """Of that run; once a frame is believed, of the jump that it confirms, which is usually 0."""
    likely_real: bool
    """The frame last doubted is well matched, and either a modest step or a second to agree."""
    usual_score: float
    scored: int


@kernel
def believe(state: JumpCheck, time_s: float, miss: Miss, score: float, agreeing: int) -> bool:
    across_mm, si_mm = miss.across_mm, miss.si_mm
    miss_mm, weak = math.hypot(across_mm, si_mm), score < WEAK_SHARE * state.usual_score
    allowance = WEAK_MATCH if weak else STRONG_MATCH
    travel_mm = STRONG_MATCH.floor_mm + min(TOP_SPEED_MM_PER_S * (time_s - state.time_s), MOST_TRAVEL_MM)
    if not (state.doubting and math.hypot(across_mm - state.across_mm, si_mm - state.si_mm) < min(miss_mm, travel_mm)):
        reach_mm = min(allowance.rate_mm_per_s2 * miss.step_s**2, allowance.most_mm)
        if miss_mm <= allowance.floor_mm + reach_mm + SIGMAS_95 * miss.across_sigma_mm:
            return _accept(state, score, 0.0)
        state.since_s, state.jump_mm = time_s, miss_mm
    state.doubting, state.time_s, state.across_mm, state.si_mm = True, time_s, across_mm, si_mm
    modest = state.jump_mm < LARGE_JUMP_MM
    sure = modest and agreeing >= 3 and score >= SURE_SHARE * state.usual_score
    wait_s = max(allowance.confirm_s, LONGEST_WAIT_S * min(state.jump_mm / LARGE_JUMP_MM, 1.0) ** 4)
    if sure or time_s - state.since_s > wait_s:
        return _accept(state, score, state.jump_mm)
    state.likely_real = not weak and (modest or (time_s > state.since_s and state.jump_mm < DEEPEST_BREATH_MM))
    return False


@kernel
def _accept(state: JumpCheck, score: float, jump_mm: float) -> bool:
    state.doubting, state.jump_mm = False, jump_mm
    if not math.isnan(score):
        state.scored = min(state.scored + 1, USUAL_SCORE_FRAMES)
        state.usual_score += (score - state.usual_score) / state.scored
    return True
