"""What a simulated treatment delivers and when, in the scene's own time. It obeys the tracker, and never waits."""

import heapq
import math
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

from kvtrack.frame import Beam, Breathing, Frame, LostFrame
from kvtrack.plan import Plan
from kvtrack_drivers.simulator.arcs import Linac, Shot, panel_shots, sample_times_s
from kvtrack_drivers.simulator.treatment_settings import TreatmentSettings

LAG_S_PER_S = 0.5

Planned = Shot | float | None
"""A frame, the time of a breathing sample, or None where a fault leaves nothing to deliver."""


class Slot(NamedTuple):
    arrives_s: float
    overtaken_s: float
    """When the next measurement of the same kind arrives."""
    planned: Planned


class Playback:
    def __init__(self, settings: TreatmentSettings, plan: Plan | None = None) -> None:
        self.scene = settings.scene(plan)
        self.linac = Linac(settings.arcs)
        self._settings, self._delay_s = settings, settings.delay_ms / 1000

    def slots(self) -> Iterator[Slot]:
        """In the order of arrival."""
        streams = [self._frames("kv"), self._frames("mv")]
        if signal := self._settings.breathing_signal:
            streams.append((time_s, time_s) for time_s in sample_times_s(self._settings.arcs, signal.rate_hz))
        return heapq.merge(*map(self._as_slots, streams), key=lambda slot: slot.arrives_s)

    def measure(self, planned: Planned) -> Frame | LostFrame | Breathing | None:
        """What the slot delivers, given the verdicts that `linac` has followed so far."""
        if planned is None:
            return None
        declared_s = self._delay_s if self._settings.delay_reported else 0.0
        if not isinstance(planned, Shot):
            sample = self.scene.breathing(planned)
            return sample and sample._replace(delay_s=declared_s)
        shot = self.linac.fire(planned)
        frame = self.scene.take(shot) if shot else None
        if isinstance(frame, Frame):
            frame.exposure = frame.exposure._replace(delay_s=declared_s)
        return frame

    def _frames(self, source: Beam) -> Iterator[tuple[float, Planned]]:
        for shot in panel_shots(self._settings.arcs, self._settings.preset, source):
            leaves_s, delivered = shot.time_s, True
            for fault in self.scene.faults_at(shot.time_s, source):
                if fault.kind == "frames-stopped":
                    delivered = False
                elif fault.kind in ("frames-lagging", "frames-late"):
                    late_s = fault.late_s if fault.kind == "frames-late" else LAG_S_PER_S * (shot.time_s - fault.at_s)
                    leaves_s = min(leaves_s + late_s, fault.ends_s)  # the backlog is thrown away when the fault ends
                    delivered &= leaves_s < fault.ends_s
            yield leaves_s, shot if delivered else None

    def _as_slots(self, stream: Iterable[tuple[float, Planned]]) -> Iterator[Slot]:
        for (leaves_s, planned), (next_s, _) in pairwise(chain(stream, [(math.inf, None)])):
            yield Slot(leaves_s + self._delay_s, next_s + self._delay_s, planned)
