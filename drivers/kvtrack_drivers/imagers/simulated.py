"""A frame grabber that plays a simulated scene at the pace of real hardware."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterator
from itertools import chain, pairwise

from kvtrack.ports import Arrival
from kvtrack_drivers.imagers.simulated_settings import SimulatedSettings
from kvtrack_drivers.simulator.arcs import Shot, shots

# A frame is rendered just before it is due, when the tracker has long finished with the one before.
RENDER_AHEAD_S = 0.03
LAG_S_PER_S = 0.5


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

    async def frames(self) -> AsyncIterator[Arrival]:
        if self.started_s is None:
            self.started_s = time.monotonic() + RENDER_AHEAD_S
        for (shot, due_s), (_, next_due_s) in pairwise(chain(self._timetable(self.started_s), [(None, math.inf)])):
            if shot is None or time.monotonic() >= next_due_s:
                continue
            await asyncio.sleep(due_s - RENDER_AHEAD_S - time.monotonic())
            frame = await asyncio.to_thread(self.scene.grab, **shot._asdict())
            await asyncio.sleep(due_s - time.monotonic())
            yield Arrival(frame, time.monotonic())
        await asyncio.Event().wait()  # an imager that has finished is silent, not gone

    def _timetable(self, started_s: float) -> Iterator[tuple[Shot, float]]:
        """Each frame that is delivered, and when on the host's clock."""
        for shot in shots(self._settings.arcs, self._settings.preset):
            arrives_s = self._arrives_s(shot.time_s)
            if arrives_s is not None:
                yield shot, started_s + (arrives_s + self._settings.delay_ms / 1000) / self._settings.speed

    def _arrives_s(self, time_s: float) -> float | None:
        arrives_s = time_s
        for fault in self.scene.faults_at(time_s):
            if fault.kind == "frames-stopped":
                return None
            if fault.kind == "frames-lagging":
                arrives_s += LAG_S_PER_S * (time_s - fault.at_s)
                if arrives_s >= fault.at_s + fault.duration_s:
                    return None  # the backlog is thrown away when the fault ends
        return arrives_s
