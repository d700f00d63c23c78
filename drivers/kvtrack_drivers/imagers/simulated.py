"""Plays a simulated scene at the pace of real hardware: kV frames, MV frames and breathing samples."""

import heapq
import math
import time
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from threading import Event
from typing import NamedTuple

from kvtrack.frame import Beam, Breathing, Frame, LostFrame
from kvtrack.ports import Arrival, Deliver
from kvtrack.safety.result import Result
from kvtrack_drivers.imagers.simulated_settings import SimulatedSettings
from kvtrack_drivers.simulator.arcs import Linac, Shot, panel_shots, sample_times_s

# A frame is rendered just before it is due, when the tracker has long finished with the one before.
RENDER_AHEAD_S = 0.03
LAG_S_PER_S = 0.5


class _Slot(NamedTuple):
    due_s: float
    """On the host's clock."""
    planned: Shot | float | None
    """A frame, the time of a breathing sample, or None if nothing is delivered."""


class SimulatedImager:
    simulated = True

    def __init__(self, settings: SimulatedSettings) -> None:
        self.scene = settings.scene()
        self.vendor = self.scene.vendor
        self.started_s: float | None = None
        """`time.monotonic()` at the scene's time 0, which is when frames were first asked for."""
        self._settings = settings
        self._linac = Linac(settings.arcs)

    def warm_up(self) -> None:
        spare = self._settings.scene()
        spare.render(0.0, 0.0)
        if any(arc.portal_hz or arc.setup_pair for arc in self._settings.arcs):
            spare.render(0.0, 0.0, source="mv")

    def follow(self, result: Result) -> None:
        self._linac.follow(result)

    def run(self, deliver: Deliver, stop: Event) -> None:
        asked_s = time.monotonic()
        if self.started_s is None:
            self.started_s = asked_s + RENDER_AHEAD_S
        streams = [self._frame_slots(self.started_s, "kv"), self._frame_slots(self.started_s, "mv")]
        streams.append(self._sample_slots(self.started_s))
        for (due_s, planned), following in heapq.merge(*map(_with_next, streams), key=lambda pair: pair[0].due_s):
            if due_s < asked_s or time.monotonic() >= following.due_s:
                continue
            if stop.wait(due_s - RENDER_AHEAD_S - time.monotonic()):
                return
            waited_s = max(0.0, time.monotonic() - due_s)  # a real frame would have been there already
            if planned is not None and (measurement := self._measure(planned)):
                stop.wait(due_s - time.monotonic())
                deliver(Arrival(measurement, time.monotonic() - waited_s))
        stop.wait()  # an imager that has finished is silent, not gone

    def _measure(self, planned: Shot | float) -> Frame | LostFrame | Breathing | None:
        delay_s = self._settings.delay_ms / 1000 * self._settings.delay_reported
        if not isinstance(planned, Shot):
            sample = self.scene.breathing(planned)
            return sample and sample._replace(delay_s=delay_s)
        shot = self._linac.fire(planned)
        frame = shot and self.scene.take(shot)
        if isinstance(frame, Frame):
            frame.exposure = frame.exposure._replace(delay_s=delay_s)
        return frame

    def _frame_slots(self, started_s: float, source: Beam) -> Iterator[_Slot]:
        for shot in panel_shots(self._settings.arcs, self._settings.preset, source):
            arrives_s, delivered = shot.time_s, True
            for fault in self.scene.faults_at(shot.time_s, source):
                if fault.kind == "frames-stopped":
                    delivered = False
                elif fault.kind in ("frames-lagging", "frames-late"):
                    late_s = fault.late_s if fault.kind == "frames-late" else LAG_S_PER_S * (shot.time_s - fault.at_s)
                    arrives_s = min(arrives_s + late_s, fault.ends_s)  # the backlog is thrown away when the fault ends
                    delivered &= arrives_s < fault.ends_s
            yield _Slot(started_s + self._host_s(arrives_s), shot if delivered else None)

    def _sample_slots(self, started_s: float) -> Iterator[_Slot]:
        if signal := self._settings.breathing_signal:
            for time_s in sample_times_s(self._settings.arcs, signal.rate_hz):
                yield _Slot(started_s + self._host_s(time_s), time_s)

    def _host_s(self, scene_s: float) -> float:
        return (scene_s + self._settings.delay_ms / 1000) / self._settings.speed


def _with_next(slots: Iterable[_Slot]) -> Iterator[tuple[_Slot, _Slot]]:
    """Only a newer measurement of the same kind overtakes one."""
    return pairwise(chain(slots, [_Slot(math.inf, None)]))
