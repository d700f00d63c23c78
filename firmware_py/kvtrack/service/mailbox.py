"""Where the sources leave what they have measured. The newest of each kind wins, so nothing ever queues."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass

from kvtrack.frame import Breathing, Frame, LostFrame, Source, Tick
from kvtrack.ports import Arrival
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.service.worker import post


@dataclass(slots=True)
class Pending:
    """A measurement on its way through the service."""

    measurement: Frame | Breathing | Tick
    source: Source
    arrived_s: float
    delay_s: float = 0.0
    overruled: Fault = NO_FAULT
    """What has gone wrong since the worker was given it."""
    answered_s: float | None = None


class Mailbox:
    """A source only sets a key and the loop only pops one, each in a single step, so there is no lock."""

    def __init__(self, on_mail: Callable[[], None]) -> None:
        self._loop, self._on_mail = asyncio.get_running_loop(), on_mail
        self.waiting: dict[Source, Pending] = {}
        self.lost: dict[Source, tuple[LostFrame, float]] = {}
        """Apart, so that a good frame cannot hide the loss of the one before."""
        self._announced = False

    def deliver(self, arrival: Arrival) -> None:
        """On the source's thread, so that a driver's nonsense raises there."""
        item, arrived_s = arrival.frame, float(arrival.arrived_s)
        if isinstance(item, LostFrame):
            self.lost[item.source] = item, arrived_s
        elif isinstance(item, Breathing):
            if math.isfinite(sum(item)):
                self.waiting["breathing"] = Pending(item, "breathing", arrived_s, item.delay_s)
        elif math.isfinite(sum((exposure := item.exposure).view, exposure.time_s + exposure.delay_s)):
            self.waiting[exposure.source] = Pending(item, exposure.source, arrived_s, exposure.delay_s)
        else:
            cause = "the driver gave a time or geometry that is not a number"
            self.lost[exposure.source] = LostFrame(Fault.MISSING_ANGLE, cause, source=exposure.source), arrived_s
        if not self._announced:
            self._announced = True
            post(self._loop, self._announce)

    def _announce(self) -> None:
        self._announced = False
        self._on_mail()
