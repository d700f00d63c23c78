"""Sends each result to every output, and keeps what was last sent."""

import math
from collections.abc import Sequence

import structlog

from kvtrack.ports import KV_MINUS_MV_DEG, Clock, Follower, Message, PositionSink, Run
from kvtrack.safety.faults import fault_names
from kvtrack.safety.result import Hold, Result
from kvtrack.service.fraction import NO_PLAN
from kvtrack.service.logs import describe
from kvtrack.service.mailbox import Pending

FAILURE_STANDS_S = 1.0
"""An output counts as failed for this long after its last failed send."""

log = structlog.get_logger()


class Transmitter:
    def __init__(self, run: Run, sinks: Sequence[PositionSink], followers: Sequence[Follower], clock: Clock) -> None:
        self.run, self.clock = run, clock
        self._sinks, self._followers = sinks, followers
        self._began_s = clock()
        self._failed_until_s: dict[object, float] = dict.fromkeys([*sinks, *followers], -math.inf)
        self.triggered = False
        self.sent_s = -math.inf
        self.last = Message(run, 0, 0.0, 0.0, NO_PLAN)

    @property
    def failing(self) -> bool:
        return any(self.clock() < self._failed_until_s[sink] for sink in self._sinks)

    def send(self, result: Result, answers: Pending | None) -> None:
        now_s, before, exposure = self.clock(), self.last, result.exposure
        age_s, delay_s = (now_s - answers.arrived_s, answers.delay_s) if answers else (0.0, 0.0)
        angle_deg = before.kv_angle_deg
        if exposure:
            angle_deg = exposure.view.angle_deg + KV_MINUS_MV_DEG[self.run.vendor] * (exposure.source == "mv")
        self.sent_s = now_s
        self.last = Message(
            self.run, before.sequence + 1, now_s - self._began_s, age_s, result, delay_s, angle_deg, self.triggered
        )
        for sink in self._sinks:
            try:
                sink.send(self.last)
            except OSError as error:
                if self._newly_failed(sink):
                    log.warning("output failed", output=sink.name, cause=error.strerror or str(error))
        for follower in self._followers:
            try:
                follower.follow(result)
            except Exception as error:  # a site's own driver may raise anything
                if self._newly_failed(follower):
                    log.error("a source failed to follow", **describe(error))
        if (verdict := _verdict(result)) != _verdict(before.result):
            log.info("beam permitted" if result.hold is Hold.NONE else "beam held", **verdict)

    def _newly_failed(self, receiver: object) -> bool:
        until_s, self._failed_until_s[receiver] = self._failed_until_s[receiver], self.sent_s + FAILURE_STANDS_S
        return self.sent_s > until_s

    def close(self) -> None:
        for sink in self._sinks:
            sink.close()


def _verdict(result: Result) -> dict[str, object]:
    return {"state": result.state.name.lower(), "hold": result.hold.name.lower(), "faults": fault_names(result.faults)}
