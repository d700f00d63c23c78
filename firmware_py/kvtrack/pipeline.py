"""The core that live tracking, the offline commands and replay share: one fraction, with no I/O and no timer."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from kvtrack.belief import Belief
from kvtrack.clock import Clock
from kvtrack.config import CoreSettings
from kvtrack.couch_follower import MOST_CORRECTION_DEG, CouchFollower, CouchMove
from kvtrack.errors import InputError
from kvtrack.events import CouchShifted, Event, Interrupted, MarkerExcluded, Relocked, Restarted, Resumed, Sampled, Seen
from kvtrack.frame import Breathing, Exposure, Frame, Measurement, Sightings, Tick
from kvtrack.geometry import Vector, turn_deg
from kvtrack.motion.estimator import Estimator, MotionEstimator
from kvtrack.plan import PatientPosition, Plan
from kvtrack.safety.advice import Advice, Adviser
from kvtrack.safety.fault_table import COUCH_IN_DOUBT
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.safety.gate import Gate
from kvtrack.safety.result import Hold, Result, State
from kvtrack.safety.supervisor import Supervisor

if TYPE_CHECKING:
    from kvtrack.markers.finder import MarkerFinder


class Pipeline:
    def __init__(
        self,
        settings: CoreSettings,
        plan: Plan | None,
        marker_count: int | None = None,
        estimator: Callable[[], Estimator] | None = None,
    ) -> None:
        """With no plan it takes no frames, and `marker_count` says how many markers the sightings hold.

        `estimator` makes one, in place of the settings' own. It is called again after a software error.
        """
        self._settings, self._plan = settings, plan
        self.marker_count = count = len(plan.markers) if plan else marker_count or 1
        lying: PatientPosition = plan.patient_position if plan else "HFS"
        planned_mm, interval_s = (plan.positions_mm, plan.imaging.kv_interval_s) if plan else (None, None)
        self._new_estimator = estimator or (lambda: MotionEstimator(planned_mm, count, settings.motion, lying))
        self._clock = Clock(settings.timing, interval_s)
        self._couch = CouchFollower(plan.couch_angles_deg if plan else (0.0,))
        self._supervisor = Supervisor(Gate(settings.gate_for(plan), lying), interval_s)
        self._adviser = Adviser(plan.planned_at if plan else "mean", lying)
        self.excluded: list[int] = []
        self._untaken_shift_mm: Vector | None = None
        self.result = Result(None, State.SEARCHING, NO_FAULT, Hold.NOT_TRACKING, Belief())
        self._start_stages()

    def step(self, measurement: Measurement, arrived_s: float | None = None, io_faults: Fault = NO_FAULT) -> Result:
        """The verdict on one measurement. `arrived_s` is on the host's clock; None offline."""
        self.refit()
        self._check(measurement)
        time_s, faults = self._clock.stamp(measurement, arrived_s)
        if not faults and isinstance(measurement, Frame | Sightings):
            self._move_couch(self._couch.read(measurement.exposure.couch, measurement.exposure.source))
        if isinstance(measurement, Frame):
            measurement = self._find(measurement, time_s, faults)
        belief = self._believe(measurement, time_s, faults)
        self._note_what_was_learned(measurement, belief)
        self.result = self._judge(measurement, time_s, belief, faults, io_faults)
        self._adviser.note(time_s, self.result)
        return self.result

    def _check(self, measurement: Measurement) -> None:
        """Kernels check no index."""
        if isinstance(measurement, Frame) and self._plan is None:
            raise InputError("the frame", "cannot be searched without a plan")
        if isinstance(measurement, Sightings):
            count, sigma_mm = self.marker_count, measurement.sigma_mm
            shapes = measurement.uv_mm.shape, measurement.scores.shape, (count,) if sigma_mm is None else sigma_mm.shape
            if shapes != ((count, 2), (count,), (count,)):
                raise InputError("the sightings", f"need one place and one score for each of the {count} markers")

    def _find(self, frame: Frame, time_s: float, faults: Fault) -> Sightings:
        if faults:  # a wrong time or angle would mislead the tracker
            return Sightings.none_in(frame, self.marker_count)
        stamped = Frame(Exposure(time_s, *frame.exposure[1:]), frame.panel, frame.pixels, frame.full_scale)
        sightings = self.finder.find(stamped, self._estimator.predict(time_s))
        sightings.exposure, sightings.breathing = frame.exposure, frame.breathing
        return sightings

    def _believe(self, measurement: Sightings | Breathing | Tick, time_s: float, faults: Fault) -> Belief:
        unusable = faults or (self._couch.off_plan and isinstance(measurement, Sightings))
        belief, self._refit_due = self._estimator.update(Tick(time_s) if unusable else measurement, time_s), True
        if not _is_finite(belief):
            self._start_stages()
            return replace(self.result.belief, learned=False, faults=Fault.INTERNAL_ERROR)
        if belief.position_mm is None and self.result.belief.position_mm:  # the stages were started again
            return replace(belief, position_mm=self.result.belief.position_mm, error95_mm=self.result.belief.error95_mm)
        return belief

    def _note_what_was_learned(self, seen: Sightings | Breathing | Tick, belief: Belief) -> None:
        if not (belief.faults and belief.faults & COUCH_IN_DOUBT):
            self._learned_in_doubt = False
        elif isinstance(seen, Sightings) and seen.exposure.source == "kv" and not seen.faults:
            self._learned_in_doubt = True

    def _judge(
        self, seen: Sightings | Breathing | Tick, time_s: float, belief: Belief, stamp_faults: Fault, standing: Fault
    ) -> Result:
        """Only kV frames are relied on: an MV frame or a breathing sample that cannot be used is passed over."""
        if self._couch.off_plan:  # no view can confirm a move to there
            belief, standing = replace(belief, faults=NO_FAULT), standing | Fault.COUCH_ROTATED
        if isinstance(seen, Sightings) and seen.exposure.source == "kv":
            faults = _union(stamp_faults or _union(seen.faults, belief.faults), standing)
            result = self._supervisor.frame(time_s, belief, faults, self._clock.pace(time_s, True))
        else:
            faults = _union(_union(belief.faults, standing), self._clock.pace(time_s, False))
            result = self._supervisor.between(time_s, belief, faults, self._clock.since_kv_s(time_s))
        return result.answering(seen)

    def refit(self) -> None:
        """Runs once after each step: when called, or else before the next event, so results never depend on which."""
        if self._refit_due:
            self._refit_due = False
            self._estimator.refit()
            if self._finder:
                self._finder.refit()

    def update(self, event: Event) -> Result:
        """The result after anything that a record can hold. Only a measurement can permit the beam."""
        self.refit()
        match event:
            case Seen(sightings, arrived_s, io_faults):
                self.step(sightings, arrived_s, io_faults)
            case Sampled(sample, arrived_s, io_faults):
                self.step(sample, arrived_s, io_faults)
            case Interrupted(fault):
                if fault is Fault.INTERNAL_ERROR:  # the exception may have left a stage half updated
                    self._start_stages()
                self.result = self._supervisor.interrupt(self.result.belief, fault)
            case CouchShifted(shift_mm, turned_deg):
                self._move_couch(self._couch.typed(shift_mm, turned_deg))
            case MarkerExcluded(marker):
                self.excluded.append(marker)
                self._estimator.exclude(marker)
                if self._finder:
                    self._finder.exclude(marker)
                self.result = self._supervisor.await_frame(self.result.belief)
            case Relocked(pixels):
                self.finder.relock(pixels)
                self._adviser.forget()
                self.result = self._supervisor.await_frame(self.result.belief)
            case Restarted():
                self._supervisor.gate.require_resume()
            case Resumed():
                self._supervisor.gate.resume()
        return self.result

    def _move_couch(self, move: CouchMove | None) -> None:
        if move is None:
            return
        belief = self._estimator.move_couch(move)
        self._adviser.forget()
        if self._finder:
            self._finder.shift(move.shift_mm)
            turned = abs(turn_deg(move.before_deg[2], move.after_deg[2])) > MOST_CORRECTION_DEG
            if move.typed and turned and self._learned_in_doubt:  # perhaps at a wrong angle, which this corrects
                self._finder.relock({})
        if move.typed or any(move.shift_mm) or belief.faults:  # the first frame's angle is no move
            self._untaken_shift_mm = move.shift_mm
            self._supervisor.gate.require_resume()
        if belief.faults:
            self.result = self._supervisor.interrupt(belief, belief.faults)

    def _start_stages(self) -> None:
        self._estimator, self._refit_due = self._new_estimator(), False
        self._estimator.move_couch(self._couch.last_move)
        for marker in self.excluded:
            self._estimator.exclude(marker)
        self._finder: MarkerFinder | None = None
        self._learned_in_doubt = False
        """The tracker has learned the markers' looks from frames since a couch move that is still unconfirmed."""
        self._adviser.forget()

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
        self._estimator.warm_up()

    def take_shift(self) -> Vector | None:
        """The couch shift that the last event brought, typed or read from its frame."""
        shift_mm, self._untaken_shift_mm = self._untaken_shift_mm, None
        return shift_mm

    def advice(self) -> Advice:
        return self._adviser.advise(self.result, self._supervisor.gate)

    @property
    def awaiting_resume(self) -> bool:
        return self._supervisor.gate.awaiting_resume

    @property
    def grace_left_s(self) -> float:
        return self._supervisor.gate.grace_left_s


def _union(some: Fault, others: Fault) -> Fault:
    """Mostly there are none, and `|` on flags takes as long as a small kernel."""
    return some | others if some and others else some or others


def _is_finite(belief: Belief) -> bool:
    vectors = (*(belief.position_mm or ()), *(belief.rotation_deg or ()), *(belief.predicted_mm or ()))
    return math.isfinite(sum(vectors, belief.error95_mm or 0.0))
