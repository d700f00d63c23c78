"""When the absence of frames becomes silence: 2.5 frame periods after the last one, and at start-up."""

import math
import statistics
from collections import deque
from itertools import pairwise

SILENCE_PERIODS = 2.5
LONGEST_WAIT_S = 0.5
KEPT_FRAMES = 6


class Cadence:
    def __init__(self, shortest_wait_s: float) -> None:
        self._shortest_wait_s = shortest_wait_s
        self._stamps_s: deque[float] = deque(maxlen=KEPT_FRAMES)
        self._arrived_s = -math.inf

    @property
    def silent(self) -> bool:
        return self._arrived_s == -math.inf

    def note(self, arrived_s: float, time_s: float = math.nan) -> None:
        """A frame came. One that could not be read has no time stamp."""
        self._arrived_s = arrived_s
        self._stamps_s.append(time_s)

    def silent_from_s(self) -> float:
        periods_s = [later - earlier for earlier, later in pairwise(self._stamps_s) if later > earlier]
        wait_s = SILENCE_PERIODS * statistics.median_high(periods_s) if periods_s else LONGEST_WAIT_S
        return self._arrived_s + min(max(wait_s, self._shortest_wait_s), LONGEST_WAIT_S)

    def fall_silent(self) -> None:
        """The next frames may come at another rate."""
        self._arrived_s = -math.inf
        self._stamps_s.clear()
