"""Plays a simulated scene at the pace of real hardware: kV frames, MV frames and breathing samples."""

import time
from threading import Event

from kvtrack.ports import Arrival, Deliver
from kvtrack.safety.result import Result
from kvtrack_drivers.simulator.playback import Playback
from kvtrack_drivers.simulator.treatment_settings import TreatmentSettings

# A frame is rendered just before it is due, when the tracker has long finished with the one before.
RENDER_AHEAD_S = 0.03


class SimulatedImager:
    simulated = True

    def __init__(self, settings: TreatmentSettings) -> None:
        self._settings, self._playback = settings, Playback(settings)
        self.scene = self._playback.scene
        self.vendor = self.scene.vendor
        self.started_s: float | None = None
        """`time.monotonic()` at the scene's time 0, which is when frames were first asked for."""

    def warm_up(self) -> None:
        spare = self._settings.scene()
        spare.render(0.0, 0.0)
        if any(arc.portal_hz or arc.setup_pair for arc in self._settings.arcs):
            spare.render(0.0, 0.0, source="mv")

    def follow(self, result: Result) -> None:
        self._playback.linac.follow(result)

    def run(self, deliver: Deliver, stop: Event) -> None:
        asked_s, speed = time.monotonic(), self._settings.speed
        if self.started_s is None:
            self.started_s = asked_s + RENDER_AHEAD_S
        for slot in self._playback.slots():
            due_s = self.started_s + slot.arrives_s / speed
            if due_s < asked_s or time.monotonic() >= self.started_s + slot.overtaken_s / speed:
                continue
            if stop.wait(due_s - RENDER_AHEAD_S - time.monotonic()):
                return
            waited_s = max(0.0, time.monotonic() - due_s)  # a real frame would have been there already
            if measurement := self._playback.measure(slot.planned):
                stop.wait(due_s - time.monotonic())
                deliver(Arrival(measurement, time.monotonic() - waited_s))
        stop.wait()  # an imager that has finished is silent, not gone
