"""The rhythm of the kV frames: when the next is expected, when to coast, and when their absence becomes silence."""

import math
import statistics
from collections import deque
from itertools import pairwise

from kvtrack.clock import CONTINUOUS_S, SILENCE_INTERVALS, SILENCE_PERIODS, TICK_S
from kvtrack.frame import Source, Tick
from kvtrack.plan import MAX_KV_INTERVAL_S

SAMPLE_JITTER_S = 0.02
"""So that a breathing signal of ten samples a second needs no ticks."""
KEPT_FRAMES = 6


class Cadence:
    def __init__(self, shortest_wait_s: float, kv_interval_s: float | None = None) -> None:
        self._shortest_wait_s, self.kv_interval_s = shortest_wait_s, kv_interval_s
        self._stamps_s: deque[float] = deque(maxlen=KEPT_FRAMES)
        self._arrived_s, self._gap_s, self._clock_offset_s = -math.inf, math.inf, 0.0
        self.silent = True
        self.silent_from_s = self.tick_due_s = math.inf

    def note_frame(self, arrived_s: float, time_s: float = math.nan) -> None:
        """A kV frame came. One that could not be read has no time stamp."""
        self._gap_s, self._arrived_s, self.silent = arrived_s - self._arrived_s, arrived_s, False
        self._stamps_s.append(time_s)
        if not math.isnan(time_s):
            self._clock_offset_s = time_s - arrived_s
        self.silent_from_s = arrived_s + self._wait_s()
        self.put_off_tick("kv", arrived_s)

    def put_off_tick(self, source: Source, arrived_s: float) -> None:
        if self.kv_interval_s and not self.silent:
            self.tick_due_s = arrived_s + TICK_S + SAMPLE_JITTER_S * (source == "breathing")

    def tick(self, now_s: float) -> Tick:
        self.put_off_tick("coast", self.tick_due_s if now_s < self.tick_due_s + TICK_S / 2 else now_s)
        return Tick(now_s + self._clock_offset_s)

    def fall_silent(self) -> None:
        """The next frames may come at another rate."""
        self.silent, self.silent_from_s, self.tick_due_s = True, math.inf, math.inf
        self._stamps_s.clear()

    @property
    def expected_s(self) -> float:
        return self._arrived_s + self._gap_s if math.isfinite(self._gap_s) else -math.inf

    def may_go_on(self, now_s: float) -> bool:
        """Whether frames as far apart as the last two could still be coming."""
        return now_s - self._arrived_s < SILENCE_PERIODS * min(self._gap_s, MAX_KV_INTERVAL_S)

    def _wait_s(self) -> float:
        if self.kv_interval_s:
            return SILENCE_INTERVALS * self.kv_interval_s
        periods_s = [later - earlier for earlier, later in pairwise(self._stamps_s) if later > earlier]
        wait_s = SILENCE_PERIODS * statistics.median_high(periods_s) if periods_s else CONTINUOUS_S
        return min(max(wait_s, self._shortest_wait_s), CONTINUOUS_S)
