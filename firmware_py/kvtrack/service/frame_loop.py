"""The loop's part in each frame: hand it to the worker, and see that a result or a hold goes out in time."""

import asyncio
import gc
import math
import statistics
import time
from collections import deque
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
from kvtrack.service.fraction import Fraction, Step
from kvtrack.service.recorder import Recorder
from kvtrack.service.transmitter import Transmitter
from kvtrack.service.worker import Worker

SILENCE_PERIODS = 2.5
LONGEST_WAIT_S = 0.5
HOLD_EVERY_S = 0.1
UNAVAILABLE_STANDS_S = 1.5
"""A driver repeats that its imager is unavailable more often than this."""
COLLECT_AFTER_OBJECTS = 2000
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


class FrameLoop:
    def __init__(self, transmitter: Transmitter, recorder: Recorder, worker: Worker, budget_s: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._transmitter, self._recorder, self._worker, self._budget_s = transmitter, recorder, worker, budget_s
        self.fraction: Fraction | None = None
        self.after_send: Callable[[], None] = lambda: None
        self._in_hand: _Pending | None = None
        self._waiting: _Pending | None = None
        self._untold = NO_FAULT
        self._periods_s: deque[float] = deque(maxlen=5)
        self._last_exposure: Exposure | None = None
        self._unavailable_until_s = -math.inf
        self._last_cause = ""
        self._silent = True
        self._stopped = False
        self._timer: asyncio.Handle = self._loop.call_soon(self._in_silence)

    def arrive(self, arrival: Arrival) -> None:
        frame, arrived_s = arrival
        if isinstance(frame, LostFrame):
            self._lose(frame, arrived_s)
            return
        self._expect_next(frame.exposure, arrived_s)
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
        if self._stopped:
            return
        now_s, fraction = time.monotonic(), self.fraction
        faults |= fraction.result.faults & _COUCH_FAULTS if fraction else Fault.NO_PLAN
        if self._in_hand:
            self._in_hand.overruled |= faults
        if now_s < self._unavailable_until_s:
            faults |= Fault.IMAGER_UNAVAILABLE
        if self._silent:
            faults |= Fault.FRAMES_STOPPED
        estimate = fraction.result.estimate if fraction else Estimate()
        faults |= self._io_faults(now_s)
        self._transmitter.send(Result(exposure, state_when_lost(estimate), faults, Hold.FAULT, estimate), arrived_s)
        self._tidy_up()

    def stop(self, fault: Fault) -> None:
        """Sends the last hold."""
        self.hold(fault)
        self._stopped = True
        self._timer.cancel()

    def _accept(self, pending: _Pending) -> None:
        if self._in_hand is None:
            self._start(pending)
        else:
            if self._waiting:  # the newest frame wins
                self._miss(self._waiting)
            self._waiting = pending
        pending.deadline = self._loop.call_at(pending.arrived_s + self._budget_s, self._miss, pending)
        pending.fraction.active_s = pending.arrived_s

    def _start(self, pending: _Pending) -> None:
        see = partial(pending.fraction.see, pending.frame, pending.arrived_s, self._io_faults(pending.arrived_s))
        self._worker.submit(see, self._finish)
        self._in_hand, self._untold = pending, NO_FAULT

    def _finish(self, step: Step) -> None:
        pending = self._in_hand
        assert pending is not None
        now_s, fraction = time.monotonic(), pending.fraction
        if now_s - pending.arrived_s > self._budget_s:  # the loop itself may have been kept from its timer
            self._miss(pending)
        elif not pending.answered and not self._stopped:
            if io_faults := self._io_faults(now_s):
                pending.overruled |= io_faults & ~step.result.faults
            if fraction.ended:
                pending.overruled |= Fault.NO_PLAN
            result = step.result.held_for(pending.overruled) if pending.overruled else step.result
            self._transmitter.send(result, pending.arrived_s)
            pending.answered = True
            if pending.deadline:
                pending.deadline.cancel()
        self._worker.submit(fraction.refit, partial(self._told, fraction))
        fraction.note(step, pending.frame, pending.overruled, now_s - pending.arrived_s)
        self._in_hand, waiting, self._waiting = None, self._waiting, None
        if waiting and not waiting.answered:
            self._start(waiting)
        else:
            self._tidy_up()

    def _miss(self, pending: _Pending) -> None:
        if not pending.answered:
            pending.answered = True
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
            self._expect_next(None, arrived_s)
            self.interrupt(lost.fault, None, arrived_s)
            return
        if arrived_s > self._unavailable_until_s:
            self.interrupt(lost.fault)
        self._unavailable_until_s = arrived_s + UNAVAILABLE_STANDS_S

    def _expect_next(self, exposure: Exposure | None, arrived_s: float) -> None:
        """Silence begins 2.5 frame periods from now. The period is learned afresh for each run of frames."""
        last, self._last_exposure = self._last_exposure, exposure
        if self._silent:
            self._periods_s.clear()
        elif last and exposure and exposure.time_s > last.time_s:
            self._periods_s.append(exposure.time_s - last.time_s)
        if exposure:
            self._last_cause, self._unavailable_until_s = "", -math.inf
        wait_s = SILENCE_PERIODS * statistics.median_high(self._periods_s) if self._periods_s else LONGEST_WAIT_S
        self._silent = False
        self._timer.cancel()
        self._timer = self._loop.call_at(arrived_s + min(max(wait_s, self._budget_s), LONGEST_WAIT_S), self._in_silence)

    def _in_silence(self) -> None:
        self._timer = self._loop.call_later(HOLD_EVERY_S, self._in_silence)
        if self._silent:
            self.hold(Fault.FRAMES_STOPPED)
        else:
            self._silent = True
            self.interrupt(Fault.FRAMES_STOPPED)

    def _io_faults(self, now_s: float) -> Fault:
        faults = Fault.OUTPUT_FAILED if now_s < self._transmitter.failed_until_s else NO_FAULT
        if self._recorder.failing(now_s) or (self.fraction and self.fraction.journal.dropping):
            faults |= Fault.RECORDER_FAILED
        return faults

    def _tidy_up(self) -> None:
        """Just after a send the next frame is furthest off, so this is when garbage is collected."""
        self.after_send()
        if self._in_hand is None and not gc.isenabled() and gc.get_count()[0] > COLLECT_AFTER_OBJECTS:
            gc.collect()
