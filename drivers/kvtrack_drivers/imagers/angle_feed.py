"""Gantry angles over UDP, for an imager whose live frames carry none.

Each datagram is the MV gantry's IEC angle in degrees, as ASCII text. It is timed when it arrives.
"""

import re
import threading
from collections import deque
from itertools import pairwise
from typing import Annotated

from pydantic import Field

from kvtrack.geometry import turn_deg
from kvtrack.settings import Number
from kvtrack_drivers.udp_listener import Listener, ListenerSettings

MAX_GAP_S = 0.25
# Twice a C-arm linac's top speed, and a step that datagrams bunched on their way may show.
_MAX_SPEED_DEG_PER_S, _ALLOWED_STEP_DEG = 14.0, 1.0
# Closer datagrams are dropped, so that a flood cannot push out the samples that a frame needs.
_MIN_SPACING_S = 0.002
_SAMPLES_KEPT = 1024
_ANGLE = re.compile(rb"\s*[+-]?\d{1,3}(\.\d{0,20})?([eE]-\d{1,3})?\s*")


class AngleFeedSettings(ListenerSettings):
    frame_delay_ms: Annotated[Number, Field(ge=0, le=1000)]
    """From a frame's exposure to its file's appearance, less the feed's own delay."""


class AngleHistory:
    def __init__(self, frame_delay_s: float = 0.0) -> None:
        self.frame_delay_s = frame_delay_s
        self._samples: deque[tuple[float, float]] = deque(maxlen=_SAMPLES_KEPT)

    def add(self, datagram: bytes, arrived_s: float) -> None:
        if self._samples and arrived_s - self._samples[-1][0] < _MIN_SPACING_S:
            return
        if _ANGLE.fullmatch(datagram) and -180.0 <= float(datagram) <= 360.0:
            self._samples.append((arrived_s, float(datagram)))

    def at(self, time_s: float) -> float | None:
        """Between the samples on either side. Never extrapolated, and never the last angle heard."""
        for (after_s, after_deg), (before_s, before_deg) in pairwise(reversed(self._samples.copy())):
            if before_s <= time_s:
                gap_s, step_deg = after_s - before_s, turn_deg(before_deg, after_deg)
                if time_s > after_s or gap_s > MAX_GAP_S:
                    return None
                if abs(step_deg) > _ALLOWED_STEP_DEG + _MAX_SPEED_DEG_PER_S * gap_s:
                    return None
                return (before_deg + step_deg * (time_s - before_s) / gap_s) % 360.0
        return None


class AngleFeed:
    """Listens on a thread of its own, so that a frame in work cannot make an angle seem later than it was."""

    def __init__(self, settings: AngleFeedSettings) -> None:
        self.history = AngleHistory(settings.frame_delay_ms / 1000.0)
        self._listener = Listener(settings, "angle_feed")

    def listen(self, stop: threading.Event) -> None:
        for datagram, arrived_s in self._listener.datagrams(stop):
            self.history.add(datagram, arrived_s)
