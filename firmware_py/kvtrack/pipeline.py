"""The core that live tracking, the offline commands and replay share: one fraction, with no I/O and no clock.

For each frame, `find` gives sightings, `update` gives the result, and `refit` does what can wait until after the send.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from kvtrack.belief import Belief
from kvtrack.config import CoreSettings
from kvtrack.events import CouchShifted, Event, Interrupted, MarkerExcluded, Relocked, Restarted, Resumed, Sampled, Seen
from kvtrack.frame import Couch, Exposure, Frame, Measurement, Sightings
from kvtrack.geometry import Vector
from kvtrack.motion.estimator import MotionEstimator
from kvtrack.plan import PATIENT_SIGNS, PatientPosition, Plan
from kvtrack.safety.couch_check import CouchCheck
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.safety.frame_clock import FrameClock
from kvtrack.safety.gate import Gate
from kvtrack.safety.resting import RecentPositions, Resting
from kvtrack.safety.result import Hold, Result, State
from kvtrack.safety.supervisor import Supervisor

if TYPE_CHECKING:
    from kvtrack.markers.finder import MarkerFinder

LEAST_ARC_ASKED_DEG = 1.0
"""So that status never says that no arc is needed while the state is learning."""
COUCH_JITTER_MM = 0.25
"""A read-out that changes by less has not moved."""
MAX_COUCH_ROTATION_DEG = 3.5
"""Six-axis couches correct a set-up by up to 3 degrees."""


class Pipeline:
    def __init__(self, settings: CoreSettings, plan: Plan | None, marker_count: int | None = None) -> None:
        """With no plan there is no `find`, and `marker_count` says how many markers the sightings hold."""
        self._settings, self._plan = settings, plan
        self.marker_count = len(plan.markers) if plan else marker_count or 1
        self._lying: PatientPosition = plan.patient_position if plan else "HFS"
        self._supervisor = Supervisor(Gate(settings.gate_for(plan), self._lying))
        self._clock = FrameClock(settings.timing)
        self._recent = RecentPositions(plan.planned_at if plan else "mean", PATIENT_SIGNS[self._lying][1])
        self._couch_mm: Vector | None = None
        self._couch_check: CouchCheck | None = None
        self.excluded: list[int] = []
        self._untaken_shift_mm: Vector | None = None
        self.result = Result(None, State.SEARCHING, NO_FAULT, Hold.NOT_TRACKING, Belief())
        self._start_stages()

    def _start_stages(self) -> None:
        planned_mm = self._plan.positions_mm if self._plan else None
        self._motion = MotionEstimator(planned_mm, self.marker_count, self._settings.motion, self._lying)
        for marker in self.excluded:
            self._motion.exclude(marker)
        self._finder: MarkerFinder | None = None
        self._estimate = Belief(self.result.belief.position_mm, self.result.belief.error95_mm)
        self._expected_mm: Vector | None = None
        self._recent = self._recent.emptied()
        self._refit_due = False

    @property
    def finder(self) -> "MarkerFinder":
        """Made on first use, so that sightings from a table never load the trackers."""
        if self._finder is None:
            from kvtrack.markers.finder import MarkerFinder

            assert self._plan is not None
            self._finder = MarkerFinder(self._plan, self._settings.markers)
            for marker in self.excluded:
                self._finder.exclude(marker)
        return self._finder

    def warm_up(self) -> None:
        self.finder.warm_up()
        self._motion.warm_up()

    def step(self, measurement: Measurement, arrived_s: float | None = None, io_faults: Fault = NO_FAULT) -> Result:
        """The verdict on one measurement. `arrived_s` is on the host's clock; None offline."""
        if isinstance(measurement, Frame):
            measurement = self.find(measurement, arrived_s)
        if isinstance(measurement, Sightings):
            return self.update(Seen(measurement, arrived_s, io_faults))
        return self.update(Sampled(measurement, arrived_s, io_faults))

    def find(self, frame: Frame, arrived_s: float | None = None) -> Sightings:
        self.refit()
        if self._clock.check(frame.exposure, arrived_s):  # a wrong time or angle would mislead the tracker
            return Sightings.none_in(frame, self.marker_count)
        self._follow_couch(frame.exposure.couch)
        return self.finder.find(frame, self._expected_mm)

    def update(self, event: Event) -> Result:
        """The result after `event`. Only a frame can permit the beam."""
        self.refit()
        match event:
            case Seen():
                self.result = result = self._see(event)
                exposure = event.sightings.exposure
                result.source, result.time_s, result.sightings = exposure.source, exposure.time_s, event.sightings
            case Sampled(sample):
                self._interrupt(Fault.FRAMES_STOPPED)
                self.result.source, self.result.time_s = "breathing" if len(sample) > 1 else "coast", sample.time_s
            case Interrupted(fault):
                self._interrupt(fault)
            case CouchShifted(shift_mm):
                self._shift(shift_mm)
            case MarkerExcluded(marker):
                self.excluded.append(marker)
                self._motion.exclude(marker)
                if self._finder:
                    self._finder.exclude(marker)
            case Relocked(pixels):
                self.finder.relock(pixels)
            case Restarted():
                self._supervisor.gate.require_resume()
            case Resumed():
                self._supervisor.gate.resume()
        return self.result

    def refit(self) -> None:
        """Runs once after each frame: when called, or else before the next event, so results never depend on which."""
        if self._refit_due:
            self._refit_due = False
            self._motion.refit()
            if self._finder:
                self._finder.refit()

    def _see(self, event: Seen) -> Result:
        sightings, exposure = event.sightings, event.sightings.exposure
        faults = self._clock.advance(exposure, event.arrived_s)
        if not faults:
            self._follow_couch(exposure.couch)
            faults = self._infer(sightings)
        estimate, time_s = self._estimate, self._clock.time_s
        if self._couch_check:
            if not faults and estimate.position_mm:
                self._couch_check.see(time_s, exposure.view.angle_deg, estimate.position_mm)
            faults |= self._couch_check.fault
            if self._couch_check.fault is Fault.COUCH_MISMATCH:  # even if resumed beforehand, someone must look
                self._supervisor.gate.require_resume()
            elif not self._couch_check.fault:
                self._couch_check = None
        if event.io_faults:
            faults |= event.io_faults
        result = self._supervisor.frame(exposure, time_s, estimate, faults)
        if result.state is State.TRACKING and estimate.position_mm:
            self._recent.add(time_s, exposure.view.angle_deg, estimate.position_mm)
        return result

    def _infer(self, sightings: Sightings) -> Fault:
        exposure, faults = sightings.exposure, sightings.faults
        if exposure.couch and max(map(abs, exposure.couch.rotation_deg)) > MAX_COUCH_ROTATION_DEG:
            faults |= Fault.COUCH_ROTATED
        for_motion = sightings
        if faults is not sightings.faults or exposure.time_s != self._clock.time_s:
            on_our_clock = Exposure(self._clock.time_s, *exposure[1:])
            for_motion = Sightings(
                on_our_clock, sightings.uv_mm, sightings.scores, faults, sightings.confirmed, sightings.panel
            )
        estimate = self._motion.update(for_motion)
        self._refit_due = True
        if not _is_finite(estimate):
            self._start_stages()
            return Fault.INTERNAL_ERROR
        if estimate.position_mm is None:  # after a restart of the stages the old one is still the best
            estimate = replace(estimate, position_mm=self._estimate.position_mm, learned=False)
        else:
            self._expected_mm = estimate.position_mm
        if not sightings.confirmed:
            arc_needed_deg = max(estimate.arc_needed_deg, sightings.arc_needed_deg)
            estimate = replace(estimate, learned=False, arc_needed_deg=arc_needed_deg)
        self._estimate = estimate
        return faults | estimate.faults if faults else estimate.faults

    def _interrupt(self, fault: Fault) -> None:
        if fault is Fault.INTERNAL_ERROR:  # the exception may have left a stage half updated
            self._start_stages()
        if self._couch_check:
            fault |= self._couch_check.fault
        self.result = self._supervisor.interrupt(self._estimate, fault)

    def _follow_couch(self, couch: Couch | None) -> None:
        if couch is None or couch.position_mm is None:
            return
        before, now = self._couch_mm or couch.position_mm, couch.position_mm
        if math.dist(before, now) > COUCH_JITTER_MM:
            self._shift((now[0] - before[0], now[1] - before[1], now[2] - before[2]))
            before = now
        self._couch_mm = before

    def _shift(self, shift_mm: Vector) -> None:
        self._untaken_shift_mm = shift_mm
        self._supervisor.gate.require_resume()
        if self._expected_mm is None:
            return  # nothing has been seen that the shift could make wrong
        x, y, z = self._expected_mm
        self._expected_mm = x + shift_mm[0], y + shift_mm[1], z + shift_mm[2]
        self._motion.shift(shift_mm)
        if self._finder:
            self._finder.shift(shift_mm)
        self._couch_check = self._couch_check or CouchCheck(self._recent)
        self._couch_check.add_shift(shift_mm)
        self._recent = self._recent.emptied()
        self._interrupt(Fault.COUCH_UNCONFIRMED)

    def take_shift(self) -> Vector | None:
        """The couch shift that the last event brought, typed or read from its frame."""
        shift_mm, self._untaken_shift_mm = self._untaken_shift_mm, None
        return shift_mm

    @property
    def couch_in_frames(self) -> bool:
        return self._couch_mm is not None

    @property
    def awaiting_resume(self) -> bool:
        return self._supervisor.gate.awaiting_resume

    @property
    def grace_left_s(self) -> float:
        return self._supervisor.gate.grace_left_s

    def resting(self) -> Resting | None:
        return self._recent.resting()

    def arc_needed_deg(self) -> float:
        check = self._couch_check
        least_deg = LEAST_ARC_ASKED_DEG if self.result.state is State.LEARNING else 0.0
        return max(least_deg, self._estimate.arc_needed_deg, check.arc_needed_deg() if check else 0.0)


def _is_finite(estimate: Belief) -> bool:
    vectors = (*(estimate.position_mm or ()), *(estimate.rotation_deg or ()), *(estimate.predicted_mm or ()))
    return math.isfinite(sum(vectors, estimate.error95_mm or 0.0))
