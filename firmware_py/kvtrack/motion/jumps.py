"""Tells a real jump of the target from a frame in which every marker was matched in the wrong place."""

import math
from typing import NamedTuple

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
TOP_SPEED_MM_PER_S = 40.0
LARGE_JUMP_MM, LONGEST_WAIT_S = 13.0, 0.5
"""The larger a jump, the longer it is doubted."""
LONGEST_EXTRAPOLATION_S = 0.6


class _Suspect(NamedTuple):
    """A run of doubted frames that agree with each other."""

    since_s: float
    jump_mm: float
    latest: Fit


class JumpCheck:
    def __init__(self) -> None:
        self._accepted: Fit | None = None
        self._suspect: _Suspect | None = None
        self._across_mm_per_s = self._si_mm_per_s = 0.0
        self._usual_score, self._scored = 0.0, 0
        self.likely_real = False
        """Whether the frame last doubted is a well-matched, modest step, which nearly always proves real."""

    def judge(self, fit: Fit, error95_mm: float) -> float | None:
        """None if the frame is not to be believed, else the size of the jump that it confirms, usually 0."""
        last = self._accepted
        if last is None:
            self._accept(fit, math.inf)
            return 0.0
        time_s = fit.ray.time_s
        step_s = time_s - last.ray.time_s
        miss_mm = self._miss_mm(fit, step_s)
        allowance = WEAK_MATCH if fit.score < WEAK_SHARE * self._usual_score else STRONG_MATCH
        if self._suspect and _continues(self._suspect.latest, fit, miss_mm, error95_mm):
            self._suspect = self._suspect._replace(latest=fit)
        elif miss_mm <= _allowed_mm(allowance, last, fit, error95_mm):
            self._accept(fit, step_s)
            return 0.0
        else:
            self._suspect = _Suspect(time_s, miss_mm, fit)
        jump_mm, persisted_s = self._suspect.jump_mm, time_s - self._suspect.since_s
        sure = jump_mm < LARGE_JUMP_MM and fit.as_planned >= 3 and fit.score >= SURE_SHARE * self._usual_score
        if sure or persisted_s > max(allowance.confirm_s, LONGEST_WAIT_S * min(jump_mm / LARGE_JUMP_MM, 1) ** 4):
            self._accept(fit, math.inf)
            return jump_mm
        self.likely_real = allowance is STRONG_MATCH and jump_mm < LARGE_JUMP_MM
        return None

    def _miss_mm(self, fit: Fit, step_s: float) -> float:
        """From where the target would be had it stopped or carried on, whichever is nearer."""
        stopped_mm = math.hypot(fit.moved_across_mm, fit.moved_si_mm)
        if step_s > LONGEST_EXTRAPOLATION_S:
            return stopped_mm
        across_mm = fit.moved_across_mm - self._across_mm_per_s * step_s
        return min(stopped_mm, math.hypot(across_mm, fit.moved_si_mm - self._si_mm_per_s * step_s))

    def _accept(self, fit: Fit, step_s: float) -> None:
        self._accepted, self._suspect = fit, None
        self._across_mm_per_s, self._si_mm_per_s = fit.moved_across_mm / step_s, fit.moved_si_mm / step_s
        if not math.isnan(fit.score):
            self._scored = min(self._scored + 1, USUAL_SCORE_FRAMES)
            self._usual_score += (fit.score - self._usual_score) / self._scored


def _revealed_mm(before: Fit, fit: Fit, error95_mm: float) -> float:
    """How much of the depth error the gantry has turned into view."""
    return error95_mm * abs(math.sin(math.radians(fit.ray.seen_from.kv_angle_deg - before.ray.seen_from.kv_angle_deg)))


def _continues(suspect: Fit, fit: Fit, miss_mm: float, error95_mm: float) -> bool:
    """Whether `fit` follows on from a doubted frame, and better than from the last accepted one."""
    apart_mm = math.hypot(fit.moved_across_mm - suspect.moved_across_mm, fit.moved_si_mm - suspect.moved_si_mm)
    travel_mm = TOP_SPEED_MM_PER_S * min(fit.ray.time_s - suspect.ray.time_s, LONGEST_EXTRAPOLATION_S)
    return apart_mm < min(miss_mm, STRONG_MATCH.floor_mm + travel_mm + _revealed_mm(suspect, fit, error95_mm))


def _allowed_mm(allowance: Allowance, last: Fit, fit: Fit, error95_mm: float) -> float:
    step_s = fit.ray.time_s - last.ray.time_s
    travel_mm = min(allowance.rate_mm_per_s2 * step_s * step_s, allowance.most_mm)
    return allowance.floor_mm + travel_mm + _revealed_mm(last, fit, error95_mm)
