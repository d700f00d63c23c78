"""Sees that each frame is answered exactly once, and in time.

The imager's thread tracks each frame and sends a result that is ready within the budget, so no thread is woken on the
way. The loop owns the timer and sends every other hold, so a stuck kernel delays nothing. One lock, never held across a
kernel, orders the two.

The imager's thread cannot watch for the next frame while it is here. So it does only the work that has a deadline: if
that keeps it longer than the budget, the beam is held. Learning is left to the worker's thread.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import structlog

from kvtrack.belief import Belief
from kvtrack.errors import without_patient_id
from kvtrack.events import Interrupted
from kvtrack.frame import Breathing, Exposure, Frame, LostFrame
from kvtrack.ports import Arrival
from kvtrack.safety.faults import NO_FAULT, Fault, fault_names
from kvtrack.safety.result import Hold, Result, state_when_lost
from kvtrack.service.cadence import Cadence
from kvtrack.service.fraction import Fraction, Step
from kvtrack.service.real_time import collect_garbage
from kvtrack.service.recorder import Recorder
from kvtrack.service.transmitter import Transmitter
from kvtrack.service.worker import Worker, post

HOLD_EVERY_S = 0.1
LOOKS_PER_BUDGET, LEAST_LOOK_S = 2, 0.01
"""While frames flow the loop looks this often, so that a new frame's deadline seldom comes before the next look."""
UNAVAILABLE_STANDS_S = 1.5
"""A driver repeats that its imager is unavailable more often than this."""
_COUCH_FAULTS = Fault.COUCH_UNCONFIRMED | Fault.COUCH_MISMATCH

log = structlog.get_logger()


@dataclass(slots=True)
class _Pending:
    """A frame that awaits its answer."""

    frame: Frame
    arrived_s: float
    deadline_s: float
    fraction: Fraction
    overruled: Fault = NO_FAULT
    """What has gone wrong since it arrived."""
    answered: bool = False
    age_s: float = 0.0


class FrameLoop:
    def __init__(self, transmitter: Transmitter, recorder: Recorder, worker: Worker, budget_s: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._transmitter, self._recorder, self._worker, self._budget_s = transmitter, recorder, worker, budget_s
        self.fraction: Fraction | None = None
        self.after_send: list[Callable[[], None]] = []
        self._sending = threading.RLock()
        self._one_arrival = threading.Lock()
        """Taken for each arrival, and released by the loop once it is noted, so that a stuck loop stops the permits."""
        self._in_hand: _Pending | None = None
        self._cadence = Cadence(budget_s)
        self._unavailable_until_s = self._held_s = self._next_look_s = -math.inf
        self._last_cause = ""
        self._stopped = False
        self._timer: asyncio.Handle = self._loop.call_soon(self._look)

    # On the imager's thread.

    def arrive(self, arrival: Arrival) -> None:
        frame, arrived_s = arrival
        if isinstance(frame, Breathing):
            return
        if isinstance(frame, Frame) and not math.isfinite(sum(frame.exposure.view, frame.exposure.time_s)):
            frame = LostFrame(Fault.MISSING_ANGLE, "the driver gave a time or geometry that is not a number")
        deadline_s = arrived_s + self._budget_s  # before the lock, which a driver's nonsense must not leave taken
        self._one_arrival.acquire()
        fraction = self.fraction
        if fraction is None or not isinstance(frame, Frame):
            post(self._loop, self._pass_over, frame, arrived_s)
            self._worker.catch_up()  # or faults would pile up behind a stuck job
            return
        with self._sending:
            self._in_hand = pending = _Pending(frame, arrived_s, deadline_s, fraction)
            tracking = self._worker.enqueue(partial(self._track, pending), self._finish)
            if deadline_s < self._next_look_s:
                post(self._loop, self._look)
        self._worker.run_through(tracking)

    def _track(self, pending: _Pending) -> Step:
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

    # On the loop.

    def hold(self, faults: Fault, exposure: Exposure | None = None, arrived_s: float | None = None) -> None:
        """Sends a hold now, and sees that the frame in hand cannot permit the beam.

        The pipeline's job must be queued first, or a frame could slip in between the two.
        """
        now_s, fraction = time.monotonic(), self.fraction
        faults |= fraction.result.faults & _COUCH_FAULTS if fraction else Fault.NO_PLAN
        standing = self._io_faults(now_s)
        if now_s < self._unavailable_until_s:
            standing |= Fault.IMAGER_UNAVAILABLE
        if self._cadence.silent:
            standing |= self._why_silent()
        belief = fraction.result.belief if fraction else Belief()
        result = Result(exposure, state_when_lost(belief), faults | standing, Hold.FAULT, belief)
        with self._sending:
            if self._stopped:
                return
            if self._in_hand and not self._in_hand.answered:
                self._in_hand.overruled |= faults
            self._transmitter.send(result, arrived_s)
        self._held_s = now_s
        self._tidy_up()

    def stop(self, fault: Fault) -> None:
        """Sends the last hold."""
        with self._sending:
            self.hold(fault)
            self._stopped = True
        self._timer.cancel()

    def _interrupt(self, fault: Fault, exposure: Exposure | None = None, arrived_s: float | None = None) -> None:
        if self.fraction:
            self._worker.submit(partial(self.fraction.consume, Interrupted(fault)), partial(self._told, self.fraction))
        self.hold(fault, exposure, arrived_s)

    def _finish(self, step: Step) -> None:
        pending = self._in_hand
        assert pending is not None
        # After a stall, which kept newer frames away, the imager is not to blame for the wait.
        stalled_s = pending.age_s if pending.age_s > self._budget_s else 0.0
        self._note_frame(pending.frame, pending.arrived_s + stalled_s)
        self._miss(pending)  # if it was late, and the loop itself was kept from its timer
        fraction = pending.fraction
        self._worker.submit(fraction.refit, partial(self._told, fraction))
        fraction.active_s = pending.arrived_s
        fraction.note(step, pending.frame, pending.overruled, pending.age_s)
        self._in_hand = None
        self._one_arrival.release()
        self._set_timer()
        self._tidy_up()

    def _miss(self, pending: _Pending) -> None:
        with self._sending:
            if pending.answered:
                return
            pending.answered = True
            pending.overruled |= Fault.MISSED_DEADLINE
        self._interrupt(Fault.MISSED_DEADLINE, pending.frame.exposure, pending.arrived_s)

    def _told(self, fraction: Fraction, step: Step) -> None:
        fraction.note(step)
        if step.event == Interrupted(Fault.INTERNAL_ERROR) and not fraction.ended:
            self.hold(Fault.INTERNAL_ERROR)

    def _pass_over(self, frame: Frame | LostFrame, arrived_s: float) -> None:
        """Answers a frame that cannot be tracked, or has no plan to be tracked against."""
        if isinstance(frame, LostFrame):
            self._lose(frame, arrived_s)
        else:
            self._note_frame(frame, arrived_s)
            self.hold(Fault.NO_PLAN, frame.exposure, arrived_s)
        self._one_arrival.release()
        self._set_timer()

    def _note_frame(self, frame: Frame, arrived_s: float) -> None:
        self._cadence.note(arrived_s, frame.exposure.time_s)
        self._last_cause, self._unavailable_until_s = "", -math.inf

    def _lose(self, lost: LostFrame, arrived_s: float) -> None:
        if lost.cause != self._last_cause:
            self._last_cause = lost.cause
            log.warning("frame lost", faults=fault_names(lost.fault), cause=without_patient_id(lost.cause))
        if lost.fault is not Fault.IMAGER_UNAVAILABLE:
            self._cadence.note(arrived_s)
            self._interrupt(lost.fault, None, arrived_s)
            return
        if arrived_s > self._unavailable_until_s:
            self._interrupt(lost.fault)
        self._unavailable_until_s = arrived_s + UNAVAILABLE_STANDS_S

    def _look(self) -> None:
        """Looks for a missed deadline and for silence. Setting a timer for each frame would delay that frame."""
        pending = self._unanswered()
        if time.monotonic() >= self._hold_due_s(pending):
            if pending:
                self._miss(pending)
            elif self._cadence.silent:
                self.hold(self._why_silent())
            else:
                self._cadence.fall_silent()
                self._interrupt(self._why_silent())
        self._set_timer()

    def _set_timer(self) -> None:
        with self._sending:
            self._next_look_s = self._hold_due_s(self._unanswered())
            if not self._cadence.silent:
                soon_s = time.monotonic() + max(self._budget_s / LOOKS_PER_BUDGET, LEAST_LOOK_S)
                self._next_look_s = min(self._next_look_s, soon_s)
        self._timer.cancel()
        if not self._stopped:
            self._timer = self._loop.call_at(self._next_look_s, self._look)

    def _unanswered(self) -> _Pending | None:
        pending = self._in_hand
        return pending if pending and not pending.answered else None

    def _hold_due_s(self, unanswered: _Pending | None) -> float:
        if unanswered:
            return unanswered.deadline_s
        return self._held_s + HOLD_EVERY_S if self._cadence.silent else self._cadence.silent_from_s()

    def _why_silent(self) -> Fault:
        """A stuck kernel keeps the imager's thread from bringing frames."""
        stuck = self.fraction and self._worker.busy_s() > self._budget_s
        return Fault.MISSED_DEADLINE if stuck else Fault.FRAMES_STOPPED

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
