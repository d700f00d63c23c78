"""A frame grabber that plays a simulated scene at the pace of real hardware."""

import math
import time
from collections.abc import Iterator
from itertools import chain, pairwise
from threading import Event
from typing import NamedTuple

from kvtrack.ports import Arrival, Deliver
from kvtrack_drivers.imagers.simulated_settings import SimulatedSettings
from kvtrack_drivers.simulator.arcs import Shot, shots

# A frame is rendered just before it is due, when the tracker has long finished with the one before.
RENDER_AHEAD_S = 0.03
LAG_S_PER_S = 0.5


class _Slot(NamedTuple):
    due_s: float
    """On the host's clock."""
    shot: Shot | None
    """None if it is never delivered."""


class SimulatedImager:
    simulated = True

    def __init__(self, settings: SimulatedSettings) -> None:
        self.scene = settings.scene()
        self.vendor = self.scene.vendor
        self.started_s: float | None = None
        """`time.monotonic()` at the scene's time 0, which is when frames were first asked for."""
        self._settings = settings

    def warm_up(self) -> None:
        self._settings.scene().render(0.0, 0.0)

    def run(self, deliver: Deliver, stop: Event) -> None:
        asked_s = time.monotonic()
        if self.started_s is None:
            self.started_s = asked_s + RENDER_AHEAD_S
        slots = chain(self._slots(self.started_s), [_Slot(math.inf, None)])
        for (due_s, shot), following in pairwise(slots):
            if due_s < asked_s or time.monotonic() >= following.due_s:
                continue
            if stop.wait(due_s - RENDER_AHEAD_S - time.monotonic()):
                return
            if shot:
                waited_s = max(0.0, time.monotonic() - due_s)  # a real frame would have been there already
                frame = self.scene.grab(**shot._asdict())
                stop.wait(due_s - time.monotonic())
                deliver(Arrival(frame, time.monotonic() - waited_s))
        stop.wait()  # an imager that has finished is silent, not gone

    def _slots(self, started_s: float) -> Iterator[_Slot]:
        settings = self._settings
        for shot in shots(settings.arcs, settings.preset):
            arrives_s, delivered = shot.time_s, True
            for fault in self.scene.faults_at(shot.time_s):
                if fault.kind == "frames-stopped":
                    delivered = False
                elif fault.kind == "frames-lagging":
                    # The backlog is thrown away when the fault ends.
                    ends_s = fault.at_s + fault.duration_s
                    arrives_s = min(arrives_s + LAG_S_PER_S * (shot.time_s - fault.at_s), ends_s)
                    delivered &= arrives_s < ends_s
            due_s = started_s + (arrives_s + settings.delay_ms / 1000) / settings.speed
            yield _Slot(due_s, shot if delivered else None)
