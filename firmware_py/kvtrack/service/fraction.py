"""One patient's fraction: its pipeline, which only the worker touches, and what the loop keeps of it."""

import math
import time
from typing import NamedTuple

import structlog

from kvtrack.belief import Belief
from kvtrack.events import Event, Interrupted, Sampled, Seen
from kvtrack.frame import Beam, Breathing, Couch, Frame, Sightings, Tick
from kvtrack.geometry import Floats, Vector, rotation_matrix
from kvtrack.pipeline import Pipeline
from kvtrack.plan import Plan
from kvtrack.record import Entry, Timing
from kvtrack.safety.advice import Advice
from kvtrack.safety.fault_table import COUCH_IN_DOUBT
from kvtrack.safety.faults import NO_FAULT, Fault, fault_names
from kvtrack.safety.result import Hold, Result, State, state_when_lost
from kvtrack.service.journal import Journal
from kvtrack.service.logs import describe
from kvtrack.service.mailbox import Pending
from kvtrack.service.setup import Setup

NO_PLAN = Result(None, State.SEARCHING, Fault.NO_PLAN, Hold.FAULT, Belief())
SUMMARY_EVERY_S = 0.25
"""Between kV frames. Advice costs more than a breathing sample does."""
_COUCH_FAULTS = COUCH_IN_DOUBT | Fault.COUCH_ROTATED

log = structlog.get_logger()


class Step(NamedTuple):
    """An event as the pipeline consumed it."""

    event: Event
    result: Result
    shift_mm: Vector | None
    took_s: float = 0.0


class Summary(NamedTuple):
    """What status needs of the pipeline, copied out by the worker between steps."""

    awaiting_resume: bool
    grace_left_s: float
    advice: Advice

    @classmethod
    def of(cls, pipeline: Pipeline) -> "Summary":
        return cls(pipeline.awaiting_resume, pipeline.grace_left_s, pipeline.advice())


class Image(NamedTuple):
    frame: Frame
    sightings: Sightings
    arrived_s: float


class Fraction:
    def __init__(self, plan: Plan, pipeline: Pipeline, journal: Journal, setup: Setup) -> None:
        self.plan, self._pipeline, self.journal, self.setup = plan, pipeline, journal, setup
        self.summary = Summary.of(pipeline)
        """Replaced whole by the worker, so the loop never sees it half made."""
        self._summarised_s = -math.inf
        self.result = pipeline.result
        self.images: dict[Beam, Image] = {}
        """The latest from each panel."""
        self.breathing: tuple[float, float] | None = None
        """The signal's latest value, and when that arrived."""
        self.imaged_s: float | None = None
        """When the newest frame that showed the markers was taken."""
        self.couch: Couch | None = None
        """The latest that a frame carried."""
        self.frames_too_slow = False
        self.active_s = journal.began_s
        self.ended = False

    # As the worker's jobs.

    def measure(self, measurement: Frame | Breathing | Tick, arrived_s: float, io_faults: Fault) -> Step:
        began_s = time.perf_counter()
        try:
            result = self._pipeline.step(measurement, arrived_s, io_faults)
        except Exception as error:
            return self._recover(error)
        took_s = time.perf_counter() - began_s
        if not isinstance(measurement, Frame):
            return Step(Sampled(measurement, arrived_s, io_faults), result, None, took_s)
        assert result.sightings is not None
        return Step(Seen(result.sightings, arrived_s, io_faults), result, self._pipeline.take_shift(), took_s)

    def review(self, after: Pending | None = None) -> Step | None:
        """What can wait until after the send. Gives a step only if it fails."""
        try:
            self._pipeline.refit()
            if after is None or after.source == "kv" or after.arrived_s > self._summarised_s + SUMMARY_EVERY_S:
                self.summary, self._summarised_s = Summary.of(self._pipeline), self.journal.clock()
        except Exception as error:
            return self._recover(error)
        return None

    def consume(self, event: Event) -> Step:
        try:
            step = Step(event, self._pipeline.update(event), self._pipeline.take_shift())
        except Exception as error:
            return self._recover(error)
        return self.review() or step

    def _recover(self, error: Exception) -> Step:
        log.error("a stage failed", **describe(error))
        event = Interrupted(Fault.INTERNAL_ERROR)
        return Step(event, self._pipeline.update(event), self._pipeline.take_shift())

    # On the loop.

    @property
    def couch_in_frames(self) -> bool:
        return bool(self.couch and self.couch.position_mm)

    @property
    def mv_faults(self) -> Fault:
        """Why the latest MV frame could not be used."""
        return self.images["mv"].sightings.faults if "mv" in self.images else NO_FAULT

    @property
    def couch_angle_deg(self) -> float:
        return self.couch.rotation_deg[2] if self.couch else self.setup.angles.rtn_deg

    @property
    def planned_mm(self) -> Floats:
        """The plan's markers, turned with the couch."""
        return self.plan.positions_mm @ rotation_matrix((0.0, 0.0, self.result.belief.couch_deg)).T

    def held(self, now_s: float) -> Result:
        """The start of a hold that the service sends by itself."""
        belief, faults = self.result.belief, self.result.faults & _COUCH_FAULTS
        age_s = 0.0 if self.imaged_s is None else now_s - self.imaged_s
        state, wanted = state_when_lost(belief), self.result.image_wanted
        return Result(None, state, faults, Hold.FAULT, belief, image_age_s=age_s, image_wanted=wanted)

    def note(self, step: Step, at_s: float, restored: bool = False) -> None:
        self._keep(Entry(at_s, step.event, step.result, shift_mm=step.shift_mm, restored=restored))

    def note_measured(self, step: Step, pending: Pending) -> None:
        arrived_s, result = pending.arrived_s, step.result
        frame = pending.measurement if isinstance(pending.measurement, Frame) and result.sightings else None
        if result.breathing is not None and math.isfinite(result.breathing):
            self.breathing = result.breathing, arrived_s
        if frame and result.sightings:
            if frame.exposure.source == "mv":
                self._log_mv_change(result.sightings.faults)
            self.images[frame.exposure.source] = Image(frame, result.sightings, arrived_s)
            self.couch = frame.exposure.couch or self.couch
            if result.belief.position_mm and math.isfinite(result.image_age_s):
                self.imaged_s = arrived_s - pending.delay_s - result.image_age_s
        if pending.source == "kv":
            self.active_s, self.frames_too_slow = arrived_s, Fault.FRAMES_TOO_SLOW in result.faults
        if step.shift_mm:
            self.setup = self.setup.shifted(step.shift_mm, self.couch_angle_deg)
        at_s = self.journal.clock() if pending.answered_s is None else pending.answered_s
        timing = Timing(1000 * (at_s - arrived_s), 1000 * step.took_s)
        entry = Entry(at_s, step.event, result, pending.overruled, timing, step.shift_mm)
        self._keep(entry._replace(withheld=pending.answered_s is None), frame)

    def _log_mv_change(self, faults: Fault) -> None:
        """These faults hold nothing, so no verdict names them."""
        if faults and faults != self.mv_faults:
            log.warning("MV frames unusable", faults=fault_names(faults))
        elif self.mv_faults and not faults:
            log.info("MV frames usable again")

    def _keep(self, entry: Entry, frame: Frame | None = None) -> None:
        if not self.ended:
            self.result = entry.result
            self.journal.add(entry._replace(at_s=entry.at_s - self.journal.began_s), frame)

    def end(self, reason: str) -> None:
        self.ended = True
        self.journal.end(reason)
        log.info("fraction ended", record=self.journal.name, reason=reason)
