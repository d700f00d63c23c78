"""Tells an old scan that is being copied in, whose frames come much faster than they were taken."""

import math

MAX_PACE, MAX_AHEAD_S = 3.0, 2.0
"""How far the frames' own clock may get ahead of one that runs this many times as fast as the host's."""
_LONGEST_STEP_S = 1.0
"""A frame adds no more, so a clock that is set forward is no copy; and no more is carried, so a backlog soon passes."""


class Pace:
    def __init__(self) -> None:
        self._taken_s = self._ahead_s = 0.0
        self._came_s = -math.inf

    def is_too_fast(self, taken_s: float, came_s: float) -> bool:
        """Takes each frame's time stamp, and its arrival on the host's clock."""
        gained_s = min(max(taken_s - self._taken_s, 0.0), _LONGEST_STEP_S) - MAX_PACE * (came_s - self._came_s)
        self._taken_s, self._came_s = taken_s, came_s
        self._ahead_s = min(max(self._ahead_s + gained_s, 0.0), MAX_AHEAD_S + _LONGEST_STEP_S)
        return self._ahead_s > MAX_AHEAD_S
