"""A breathing signal over UDP, and the `breathing` section of a site file. docs/protocol.md specifies the datagram."""

import math
import re
import threading
from typing import Annotated, Literal

from pydantic import Field

from kvtrack.frame import Breathing
from kvtrack.ports import Arrival, Deliver
from kvtrack.settings import Number
from kvtrack_drivers.udp_listener import Listener, ListenerSettings

MAX_MAGNITUDE = 1e12
LEAST_SPACING_S = 0.015
"""A faster sensor is thinned, since each sample costs a packet and a line of the record."""
_NUMBER = rb"([+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?)"
_SAMPLE = re.compile(rb"\s*(?:%b\s+)?%b\s*" % (_NUMBER, _NUMBER))


class BreathingSettings(ListenerSettings):
    driver: Literal["udp"] = "udp"
    delay_ms: Annotated[Number, Field(ge=0, le=1000)] | None = None
    """From the breath to its datagram's arrival, as the site has measured it."""

    def build(self) -> "BreathingFeed":
        return BreathingFeed(Listener(self, "breathing"), (self.delay_ms or 0.0) / 1000)

    def not_commissioned_because(self) -> str:
        return "the breathing signal has no `delay_ms`, from the breath to its arrival" if self.delay_ms is None else ""


class BreathingFeed:
    def __init__(self, listener: Listener, delay_s: float) -> None:
        self._listener, self._delay_s = listener, delay_s

    def warm_up(self) -> None:
        pass

    def run(self, deliver: Deliver, stop: threading.Event) -> None:
        delivered_s = -math.inf
        for datagram, arrived_s in self._listener.datagrams(stop):
            if arrived_s - delivered_s >= LEAST_SPACING_S and (sample := parse(datagram, arrived_s)):
                delivered_s = arrived_s
                deliver(Arrival(Breathing(*sample, self._delay_s), arrived_s))


def parse(datagram: bytes, arrived_s: float) -> tuple[float, float] | None:
    """The time and the value. A sample with no time of its own is timed by its arrival."""
    if not (match := _SAMPLE.fullmatch(datagram)):
        return None
    time_s, value = float(match[1] or arrived_s), float(match[2])
    return (time_s, value) if max(abs(time_s), abs(value)) < MAX_MAGNITUDE else None
