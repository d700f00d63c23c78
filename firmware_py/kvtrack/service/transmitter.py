"""Sends each result to every output, and keeps what was last sent."""

import math
import time
from collections.abc import Sequence

import structlog

from kvtrack.belief import Belief
from kvtrack.errors import without_patient_id
from kvtrack.ports import Message, PositionSink, Run
from kvtrack.safety.faults import Fault, fault_names
from kvtrack.safety.result import Hold, Result, State

FAILURE_STANDS_S = 1.0
"""An output counts as failed for this long after its last failed send."""

log = structlog.get_logger()


class Transmitter:
    def __init__(self, run: Run, sinks: Sequence[PositionSink]) -> None:
        self.run = run
        self._sinks = sinks
        self._began_s = time.monotonic()
        self._failed_until_s = dict.fromkeys(sinks, -math.inf)
        self.failed_until_s = -math.inf
        self.last = Message(run, 0, 0.0, 0.0, Result(None, State.SEARCHING, Fault.NO_PLAN, Hold.FAULT, Belief()))

    def send(self, result: Result, arrived_s: float | None = None) -> None:
        now_s, before = time.monotonic(), self.last
        age_s = 0.0 if arrived_s is None else now_s - arrived_s
        self.last = message = Message(self.run, before.sequence + 1, now_s - self._began_s, age_s, result)
        for sink in self._sinks:
            try:
                sink.send(message)
            except OSError as error:
                self._note_failure(sink, error, now_s)
        if (result.state, result.hold, result.faults) != (
            before.result.state,
            before.result.hold,
            before.result.faults,
        ):
            beam = "permitted" if result.hold is Hold.NONE else "held"
            state, hold = result.state.name.lower(), result.hold.name.lower()
            log.info(f"beam {beam}", state=state, hold=hold, faults=fault_names(result.faults))

    def _note_failure(self, sink: PositionSink, error: OSError, now_s: float) -> None:
        if now_s > self._failed_until_s[sink]:
            log.warning("output failed", output=sink.name, cause=without_patient_id(error.strerror or str(error)))
        self.failed_until_s = self._failed_until_s[sink] = now_s + FAILURE_STANDS_S

    def close(self) -> None:
        for sink in self._sinks:
            sink.close()
