"""Hands measurements to the worker one at a time, sends what comes back, and holds the beam when nothing does in time.

All of this runs on the loop, so a stuck kernel delays no hold, and a stuck loop sends no permit.
"""

import asyncio
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import structlog

from kvtrack.clock import SILENCE_PERIODS, TICK_S
from kvtrack.events import Interrupted
from kvtrack.frame import Frame, LostFrame, Source
from kvtrack.safety.faults import NO_FAULT, Fault, fault_names
from kvtrack.safety.result import Hold, Result
from kvtrack.service.cadence import Cadence
from kvtrack.service.fraction import NO_PLAN, Fraction, Step
from kvtrack.service.mailbox import Mailbox, Pending
from kvtrack.service.real_time import collect_garbage
from kvtrack.service.recorder import Recorder
from kvtrack.service.transmitter import Transmitter
from kvtrack.service.worker import Worker

HOLD_EVERY_S = 0.1
COASTING_STALLS_S = SILENCE_PERIODS * TICK_S
"""Between triggered frames, this long without a packet is a missed deadline."""
UNAVAILABLE_STANDS_S = 1.5
"""A driver repeats that its imager is unavailable more often than this."""

log = structlog.get_logger()


class FrameLoop:
    def __init__(self, transmitter: Transmitter, recorder: Recorder, worker: Worker, budget_s: float) -> None:
        self._loop, self.clock = asyncio.get_running_loop(), transmitter.clock
        self._transmitter, self._recorder, self._worker, self._budget_s = transmitter, recorder, worker, budget_s
        self.mailbox = Mailbox(self.advance)
        self.fraction: Fraction | None = None
        self.in_hand: Pending | None = None
        self.due_s = -math.inf
        """When something must be done even if nothing arrives."""
        self.listeners: list[Callable[[], None]] = []
        """Called after each hold, and once each measurement is done with."""
        self._cadence = Cadence(budget_s)
        self._unavailable_until_s = -math.inf
        self._mv_takes_s = 0.0
        self._interrupted = NO_FAULT
        self._lost_because: dict[Source, str] = {}
        self._stopped = False
        self._timer: asyncio.Handle = self._loop.call_soon(self.advance)

    def track(self, fraction: Fraction | None) -> None:
        self.fraction = fraction
        interval_s = fraction.plan.imaging.kv_interval_s if fraction else None
        self._transmitter.triggered = interval_s is not None
        self._cadence = Cadence(self._budget_s, interval_s)
        self.hold(NO_FAULT)
        self.advance()

    def stop(self, fault: Fault) -> None:
        """Sends the last hold."""
        self.hold(fault)
        self._stopped = True

    def advance(self) -> None:
        """Does whatever is due. Runs when something arrives, when the worker is free, and at `due_s`."""
        self._timer.cancel()
        if self._stopped:
            return
        while self.mailbox.lost:
            self._lose(*self.mailbox.lost.popitem()[1])
        if self.in_hand is None and (pending := self._take_next()):
            self._start(pending)
        while (due := min(self._holds_due(), key=lambda due: due[0]))[0] <= self.clock():
            due[1]()
        self.due_s = due[0] if self.in_hand else min(due[0], self._next_start_s())
        self._timer = self._loop.call_later(self.due_s - self.clock(), self.advance)

    # Measurements.

    def _take_next(self) -> Pending | None:
        waiting, now_s = self.mailbox.waiting, self.clock()
        if pending := waiting.pop("kv", None) or waiting.pop("breathing", None):
            return pending
        if self._cadence.tick_due_s <= now_s < self._cadence.silent_from_s:
            return Pending(self._cadence.tick(now_s), "coast", now_s)
        return waiting.pop("mv", None) if now_s >= self._mv_from_s() else None

    def _mv_from_s(self) -> float:
        """A step cannot be interrupted, so an MV frame lets a kV frame that is about to come go first."""
        expected_s = self._cadence.expected_s
        return expected_s + self._mv_takes_s if self.clock() > expected_s - self._mv_takes_s else -math.inf

    def _next_start_s(self) -> float:
        if self.mailbox.waiting.keys() - {"mv"}:
            return -math.inf
        return min(self._cadence.tick_due_s, self._mv_from_s() if self.mailbox.waiting else math.inf)

    def _start(self, pending: Pending) -> None:
        measurement, fraction = pending.measurement, self.fraction
        if fraction:  # first, so that the worker wakes while the rest is done
            self.in_hand, self._interrupted = pending, NO_FAULT
            job = partial(fraction.measure, measurement, pending.arrived_s, self._io_faults())
            self._worker.submit(job, partial(self._answer, fraction, pending))
        self._lost_because.pop(pending.source, None)
        if pending.source == "breathing":
            self._cadence.put_off_tick("breathing", pending.arrived_s)
        elif pending.source == "kv" and isinstance(measurement, Frame):
            # After a stall, the imager is not to blame for the wait.
            late = self.clock() > pending.arrived_s + self._budget_s
            self._cadence.note_frame(self.clock() if late else pending.arrived_s, measurement.exposure.time_s)
            self._unavailable_until_s = -math.inf
            if fraction is None:
                self.hold(NO_FAULT, pending)

    def _answer(self, fraction: Fraction, pending: Pending, step: Step) -> None:
        late = self.clock() > pending.arrived_s + self._budget_s
        if late and pending.source == "kv" and pending.answered_s is None:  # the loop was kept from its timer
            self._miss(pending)
        if pending.answered_s is None:
            if standing := self._standing_faults():
                pending.overruled |= standing & ~step.result.faults
            result = step.result.held_for(pending.overruled) if pending.overruled else step.result
            if fraction is self.fraction and (result.hold is not Hold.NONE or not late):
                self._send(result, pending)
        if pending.source == "mv":
            self._mv_takes_s = min(step.took_s, self._budget_s / 2)
        fraction.note_measured(step, pending)
        self._worker.submit(partial(fraction.review, pending), partial(self._finish, fraction))

    def _finish(self, fraction: Fraction, failure: Step | None) -> None:
        if failure:
            self._note(fraction, self.clock(), failure)
        self.in_hand = None
        self.advance()
        self._tidy_up()

    def _lose(self, lost: LostFrame, arrived_s: float) -> None:
        if lost.cause != self._lost_because.get(lost.source):
            self._lost_because[lost.source] = lost.cause
            log.warning("frame lost", source=lost.source, faults=fault_names(lost.fault), cause=lost.cause)
        if lost.source != "kv":
            return
        if lost.fault is not Fault.IMAGER_UNAVAILABLE:
            self._cadence.note_frame(arrived_s)
            self._interrupt(lost.fault)
            return
        if arrived_s > self._unavailable_until_s:
            self._interrupt(lost.fault)
        self._unavailable_until_s = arrived_s + UNAVAILABLE_STANDS_S

    # Holds.

    def hold(self, faults: Fault, answers: Pending | None = None) -> None:
        """Sends a hold now, and sees that the measurement in hand cannot permit the beam."""
        for pending in filter(None, (self.in_hand, answers)):
            if pending.answered_s is None:
                pending.overruled |= faults
        result = self.fraction.held(self.clock()) if self.fraction else NO_PLAN
        if answers and isinstance(answers.measurement, Frame):
            result = replace(result, exposure=answers.measurement.exposure)
        self._send(result.held_for(faults | self._standing_faults()), answers)
        self._tidy_up()

    def _holds_due(self) -> list[tuple[float, Callable[[], None]]]:
        """Each hold that would go out if nothing else happened, and when."""
        cadence, sent_s = self._cadence, self._transmitter.sent_s
        frames = (self.in_hand, self.mailbox.waiting.get("kv"))
        unanswered = [frame for frame in frames if frame and frame.source == "kv" and frame.answered_s is None]
        due: list[tuple[float, Callable[[], None]]]
        due = [(frame.arrived_s + self._budget_s, partial(self._miss, frame)) for frame in unanswered]
        if unanswered and unanswered[0] is self.in_hand:
            return due
        if cadence.silent:
            return [*due, (sent_s + HOLD_EVERY_S, partial(self.hold, NO_FAULT))]
        if cadence.kv_interval_s:
            stalled = Fault.MISSED_DEADLINE in self._interrupted and self._stuck()
            due.append((sent_s + (HOLD_EVERY_S if stalled else max(COASTING_STALLS_S, self._budget_s)), self._miss))
        return [*due, (cadence.silent_from_s, self._fall_silent)]

    def _miss(self, frame: Pending | None = None) -> None:
        self._interrupt(Fault.MISSED_DEADLINE, frame)

    def _fall_silent(self) -> None:
        self._cadence.fall_silent()
        self._interrupt(self._why_silent())

    def _interrupt(self, fault: Fault, answers: Pending | None = None) -> None:
        """Holds, and tells the core. A stuck worker is told each thing once, or the news would pile up."""
        if self.fraction and not (self._stuck() and fault in self._interrupted):
            self._interrupted |= fault
            job = partial(self.fraction.consume, Interrupted(fault))
            self._worker.submit(job, partial(self._note, self.fraction, self.clock()))
        self.hold(fault, answers)

    def _note(self, fraction: Fraction, at_s: float, step: Step) -> None:
        fraction.note(step, at_s)
        if step.event == Interrupted(Fault.INTERNAL_ERROR) and fraction is self.fraction:
            self.hold(Fault.INTERNAL_ERROR)

    def _standing_faults(self) -> Fault:
        faults = self._io_faults()
        if self.clock() < self._unavailable_until_s:
            faults |= Fault.IMAGER_UNAVAILABLE
        return faults | self._why_silent() if self._cadence.silent else faults

    def _why_silent(self) -> Fault:
        if self.fraction and self._stuck():
            return Fault.MISSED_DEADLINE
        if self.fraction and self.fraction.frames_too_slow and self._cadence.may_go_on(self.clock()):
            return Fault.FRAMES_TOO_SLOW
        return Fault.FRAMES_STOPPED

    def _stuck(self) -> bool:
        return self._worker.busy_s() > self._budget_s

    def _io_faults(self) -> Fault:
        faults = Fault.OUTPUT_FAILED if self._transmitter.failing else NO_FAULT
        if self._recorder.failing or (self.fraction and self.fraction.journal.dropping):
            faults |= Fault.RECORDER_FAILED
        return faults

    def _send(self, result: Result, answers: Pending | None) -> None:
        if not self._stopped:
            self._transmitter.send(result, answers)
            if answers:
                answers.answered_s = self._transmitter.sent_s

    def _tidy_up(self) -> None:
        for listener in self.listeners:
            listener()
        if self.in_hand is None:
            collect_garbage()
