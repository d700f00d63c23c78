"""Gives each source a thread, and runs it again whenever it fails."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace

import structlog

from kvtrack.errors import InputError
from kvtrack.frame import LostFrame
from kvtrack.ports import Arrival, Clock, Deliver, Source, Sources
from kvtrack.safety.faults import Fault
from kvtrack.service.logs import describe

RETRY_S = 1.0
CLOSE_WAIT_S = 1.0
"""How long the drivers have to release their hardware when the service stops."""

log = structlog.get_logger()


class SourceThreads:
    def __init__(self, sources: Sources, deliver: Deliver, give_up: Callable[[InputError], None], clock: Clock) -> None:
        """`give_up` is called, on the imager's thread, if that can never work. The other sources are optional."""
        self._imager, self._deliver, self._give_up, self._clock = sources.imager, deliver, give_up, clock
        self._stopping = threading.Event()
        # Daemons, because a thread stuck on a dead share must not keep the process from ending.
        self._threads = [
            threading.Thread(target=self._run, args=(name, source), name=name, daemon=True)
            for name, source in sources._asdict().items()
            if source
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Blocks."""
        self._stopping.set()
        until_s = time.monotonic() + CLOSE_WAIT_S
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join(max(0.0, until_s - time.monotonic()))

    def _run(self, name: str, source: Source) -> None:
        needed = source is self._imager
        deliver, logged = self._deliver if needed else self._deliver_optional, None
        while not self._stopping.is_set():
            try:
                source.run(deliver, self._stopping)
            except Exception as error:  # a site's own driver may raise anything
                if needed and isinstance(error, InputError):
                    self._give_up(error)
                    return
                if logged != (logged := describe(error)):
                    log.error(f"{name} failed", **logged)
            if needed and not self._stopping.is_set():
                deliver(Arrival(LostFrame(Fault.IMAGER_UNAVAILABLE, "the driver stopped"), self._clock()))
            self._stopping.wait(RETRY_S)

    def _deliver_optional(self, arrival: Arrival) -> None:
        """Its trouble is never the kV imager's, whatever its driver says."""
        if isinstance(arrival.frame, LostFrame):
            arrival = arrival._replace(frame=replace(arrival.frame, source="mv"))
        self._deliver(arrival)
