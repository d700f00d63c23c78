"""Brings an angle that was read some time before its frame's exposure up to that exposure."""

from collections import deque

from kvtrack.geometry import turn_deg
from kvtrack_drivers.images.header import Header

# Long enough that the read-out's jitter is small beside the turn, and short beside a change of speed.
_BASELINE_S = 0.4
_MAX_SPEED_DEG_PER_S = 7.0
_MAX_FRAMES_KEPT = 64


class AngleDelay:
    """Takes one panel's frames in time order. The speed comes from earlier frames only, as it must live."""

    def __init__(self, delay_ms: float | None) -> None:
        self._delay_s = (delay_ms or 0.0) / 1000.0
        self._acquisition: int | None = None
        self._earlier: deque[tuple[float, float]] = deque(maxlen=_MAX_FRAMES_KEPT)

    def apply(self, header: Header, acquisition: int) -> None:
        if not self._delay_s or header.angle_deg is None or header.time_s is None:
            return
        if acquisition != self._acquisition:
            self._acquisition = acquisition
            self._earlier.clear()
        self._earlier.append((header.time_s, header.angle_deg))
        while len(self._earlier) > 2 and header.time_s - self._earlier[1][0] >= _BASELINE_S:
            self._earlier.popleft()
        then_s, then_deg = self._earlier[0]
        if header.time_s > then_s:
            speed_deg_s = turn_deg(then_deg, header.angle_deg) / (header.time_s - then_s)
            header.angle_deg += self._delay_s * min(max(speed_deg_s, -_MAX_SPEED_DEG_PER_S), _MAX_SPEED_DEG_PER_S)
