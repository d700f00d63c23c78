"""Sees that each frame is answered exactly once, and in time.

The worker sends a result that is ready within the budget, which saves waking the loop first. The loop owns the timers
and sends every other hold, so a stuck kernel delays nothing. One lock, never held across a kernel, orders the two.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import structlog

from kvtrack.errors import without_patient_id
from kvtrack.events import Interrupted
from kvtrack.frame import Estimate, Exposure, Frame, LostFrame
from kvtrack.ports import Arrival
from kvtrack.safety.faults import NO_FAULT, Fault, fault_names
from kvtrack.safety.result import Hold, Result, state_when_lost
from kvtrack.service.cadence import Cadence
from kvtrack.service.fraction import Fraction, Step
from kvtrack.service.real_time import collect_garbage
from kvtrack.service.recorder import Recorder
from kvtrack.service.transmitter import Transmitter
from kvtrack.service.worker import Worker

HOLD_EVERY_S = 0.1
UNAVAILABLE_STANDS_S = 1.5
"""A driver repeats that its imager is unavailable more often than this."""
_COUCH_FAULTS = Fault.COUCH_UNCONFIRMED | Fault.COUCH_MISMATCH

log = structlog.get_logger()


@dataclass(slots=True)
class _Pending:
    """A frame that awaits its answer."""

    frame: Frame
    arrived_s: float
    fraction: Fraction
    deadline: asyncio.TimerHandle | None = None
    overruled: Fault = NO_FAULT
    """What has gone wrong since the worker took it."""
    answered: bool = False
    age_s: float = 0.0


class FrameLoop:
    def __init__(self, transmitter: Transmitter, recorder: Recorder, worker: Worker, budget_s: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._transmitter, self._recorder, self._worker, self._budget_s = transmitter, recorder, worker, budget_s
        self.fraction: Fraction | None = None
        self.after_send: list[Callable[[], None]] = []
        self._sending = threading.RLock()
        self._in_hand: _Pending | None = None
        self._waiting: _Pending | None = None
        self._untold = NO_FAULT
        self._cadence = Cadence(budget_s)
        self._unavailable_until_s = -math.inf
        self._last_cause = ""
        self._stopped = False
        self._timer: asyncio.Handle = self._loop.call_soon(self._tick)

    def arrive(self, arrival: Arrival) -> None:
        frame, arrived_s = arrival
        if isinstance(frame, Frame) and not math.isfinite(sum(frame.exposure.view, frame.exposure.time_s)):
            frame = LostFrame(Fault.MISSING_ANGLE, "the driver gave a time or geometry that is not a number")
        if isinstance(frame, LostFrame):
            self._lose(frame, arrived_s)
            return
        self._cadence.note(arrived_s, frame.exposure.time_s)
        self._last_cause, self._unavailable_until_s = "", -math.inf
        if self.fraction is None:
            self.hold(NO_FAULT, frame.exposure, arrived_s)
        else:
            self._accept(_Pending(frame, arrived_s, self.fraction))

    def interrupt(self, fault: Fault, exposure: Exposure | None = None, arrived_s: float | None = None) -> None:
        """Sends a hold now, and sees that no frame taken before it can still permit the beam."""
        self.hold(fault, exposure, arrived_s)
        # A fault that is already on its way to a stuck worker is not queued again.
        if self.fraction and fault not in self._untold:
            self._untold |= fault
            self._worker.submit(partial(self.fraction.consume, Interrupted(fault)), partial(self._told, self.fraction))

    def hold(self, faults: Fault, exposure: Exposure | None = None, arrived_s: float | None = None) -> None:
        now_s, fraction = time.monotonic(), self.fraction
        faults |= fraction.result.faults & _COUCH_FAULTS if fraction else Fault.NO_PLAN
        standing = self._io_faults(now_s)
        if now_s < self._unavailable_until_s:
            standing |= Fault.IMAGER_UNAVAILABLE
        if self._cadence.silent:
            standing |= Fault.FRAMES_STOPPED
        estimate = fraction.result.estimate if fraction else Estimate()
        result = Result(exposure, state_when_lost(estimate), faults | standing, Hold.FAULT, estimate)
        with self._sending:
            if self._stopped:
                return
            if self._in_hand and not self._in_hand.answered:
                self._in_hand.overruled |= faults
            self._transmitter.send(result, arrived_s)
        self._tidy_up()

    def stop(self, fault: Fault) -> None:
        """Sends the last hold."""
        with self._sending:
            self.hold(fault)
            self._stopped = True
        self._timer.cancel()

    def _accept(self, pending: _Pending) -> None:
        pending.deadline = self._loop.call_at(pending.arrived_s + self._budget_s, self._miss, pending)
        pending.fraction.active_s = pending.arrived_s
        if self._in_hand is None:
            self._start(pending)
        else:
            if self._waiting:  # the newest frame wins
                self._miss(self._waiting)
            self._waiting = pending

    def _start(self, pending: _Pending) -> None:
        self._in_hand, self._untold = pending, NO_FAULT
        self._worker.submit(partial(self._process, pending), self._finish)

    def _process(self, pending: _Pending) -> Step:
        """On the worker."""
        step = pending.fraction.see(pending.frame, pending.arrived_s, self._io_faults(pending.arrived_s))
        with self._sending:
            now_s = time.monotonic()
            pending.age_s = now_s - pending.arrived_s
            if pending.age_s <= self._budget_s and not (pending.answered or self._stopped):
                if io_faults := self._io_faults(now_s):
                    pending.overruled |= io_faults & ~step.result.faults
                if pending.fraction is not self.fraction:
                    pending.overruled |= Fault.NO_PLAN
                result = step.result.held_for(pending.overruled) if pending.overruled else step.result
                self._transmitter.send(result, pending.arrived_s)
                pending.answered = True
        return step

    def _finish(self, step: Step) -> None:
        pending = self._in_hand
        assert pending is not None and pending.deadline is not None
        pending.deadline.cancel()
        self._miss(pending)  # if it was late, and the loop itself was kept from its timer
        fraction = pending.fraction
        self._worker.submit(fraction.refit, partial(self._told, fraction))
        fraction.note(step, pending.frame, pending.overruled, pending.age_s)
        self._in_hand, waiting, self._waiting = None, self._waiting, None
        if waiting and not waiting.answered:
            self._start(waiting)
        else:
            self._tidy_up()

    def _miss(self, pending: _Pending) -> None:
        with self._sending:
            if pending.answered:
                return
            pending.answered = True
            pending.overruled |= Fault.MISSED_DEADLINE
        self.interrupt(Fault.MISSED_DEADLINE, pending.frame.exposure, pending.arrived_s)

    def _told(self, fraction: Fraction, step: Step) -> None:
        fraction.note(step)
        if isinstance(step.event, Interrupted):
            self._untold &= ~step.event.fault
            if step.event.fault is Fault.INTERNAL_ERROR and not fraction.ended:
                self.hold(Fault.INTERNAL_ERROR)

    def _lose(self, lost: LostFrame, arrived_s: float) -> None:
        if lost.cause != self._last_cause:
            self._last_cause = lost.cause
            log.warning("frame lost", faults=fault_names(lost.fault), cause=without_patient_id(lost.cause))
        if lost.fault is not Fault.IMAGER_UNAVAILABLE:
            self._cadence.note(arrived_s)
            self.interrupt(lost.fault, None, arrived_s)
            return
        if arrived_s > self._unavailable_until_s:
            self.interrupt(lost.fault)
        self._unavailable_until_s = arrived_s + UNAVAILABLE_STANDS_S

    def _tick(self) -> None:
        """One timer that looks for itself, rather than one set for each frame, which would delay that frame."""
        now_s = time.monotonic()
        silent_from_s = self._cadence.silent_from_s()
        if now_s < silent_from_s:
            self._timer = self._loop.call_at(min(silent_from_s, now_s + HOLD_EVERY_S), self._tick)
            return
        self._timer = self._loop.call_at(now_s + HOLD_EVERY_S, self._tick)
        if self._cadence.silent:
            self.hold(Fault.FRAMES_STOPPED)
        else:
            self._cadence.fall_silent()
            self.interrupt(Fault.FRAMES_STOPPED)

    def _io_faults(self, now_s: float) -> Fault:
        faults = Fault.OUTPUT_FAILED if now_s < self._transmitter.failed_until_s else NO_FAULT
        if self._recorder.failing(now_s) or (self.fraction and self.fraction.journal.dropping):
            faults |= Fault.RECORDER_FAILED
        return faults

    def _tidy_up(self) -> None:
        for listener in self.after_send:
            listener()
        if self._in_hand is None:
            collect_garbage()
