"""One patient's fraction: its pipeline, which only the worker drives, and its journal, which only the loop does."""

import time
from typing import NamedTuple

import structlog

from kvtrack.couch import Readout
from kvtrack.events import Event, Interrupted, Seen
from kvtrack.frame import Frame, Sightings
from kvtrack.geometry import Vector
from kvtrack.pipeline import Pipeline
from kvtrack.plan import Plan
from kvtrack.record import Entry, Timing
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.safety.result import Result
from kvtrack.service.journal import Journal
from kvtrack.service.logs import describe

log = structlog.get_logger()


class Step(NamedTuple):
    """An event as the pipeline consumed it."""

    event: Event
    result: Result
    shift_mm: Vector | None
    find_s: float = 0.0
    update_s: float = 0.0


class Fraction:
    def __init__(self, plan: Plan, pipeline: Pipeline, journal: Journal) -> None:
        self.plan, self.pipeline, self.journal = plan, pipeline, journal
        self.readout: Readout | None = None
        """The couch position that the operator last typed."""
        self.shifts_mm: list[Vector] = []
        self.result = pipeline.result
        self.latest: tuple[Frame, Sightings] | None = None
        self.active_s = time.monotonic()
        self.ended = False

    # As the worker's jobs.

    def see(self, frame: Frame, arrived_s: float, io_faults: Fault) -> Step:
        began_s = time.perf_counter()
        try:
            event = Seen(self.pipeline.find(frame, arrived_s), arrived_s, io_faults)
            found_s = time.perf_counter()
            result = self.pipeline.update(event)
        except Exception as error:
            return self._recover(error)
        return Step(event, result, self.pipeline.take_shift(), found_s - began_s, time.perf_counter() - found_s)

    def consume(self, event: Event) -> Step:
        try:
            return Step(event, self.pipeline.update(event), self.pipeline.take_shift())
        except Exception as error:
            return self._recover(error)

    def refit(self) -> Step | None:
        try:
            self.pipeline.refit()
        except Exception as error:
            return self._recover(error)
        return None

    def _recover(self, error: Exception) -> Step:
        log.error("a stage failed", **describe(error))
        event = Interrupted(Fault.INTERNAL_ERROR)
        return Step(event, self.pipeline.update(event), self.pipeline.take_shift())

    # On the loop.

    def note(self, step: Step, frame: Frame | None = None, overruled: Fault = NO_FAULT, age_s: float = 0.0) -> None:
        if self.ended:
            return
        self.result = step.result
        if step.shift_mm:
            self.shifts_mm.append(step.shift_mm)
        if frame and isinstance(step.event, Seen):
            self.latest = frame, step.event.sightings
            timing = Timing(1000 * age_s, 1000 * step.find_s, 1000 * step.update_s)
        else:
            frame = timing = None
        at_s = time.monotonic() - self.journal.began_s
        self.journal.add(Entry(at_s, step.event, step.result, overruled, timing, step.shift_mm), frame)

    def end(self, reason: str) -> None:
        self.ended = True
        self.journal.end(reason)
        log.info("fraction ended", record=self.journal.name, reason=reason)
