"""A breathing signal over UDP. docs/protocol.md specifies the datagram."""

import errno
import math
import re
import socket
import threading
import time
import weakref

from kvtrack.errors import InputError
from kvtrack.frame import Breathing
from kvtrack.ports import Arrival, Deliver, NotReadyError
from kvtrack_drivers.breathing.settings import BreathingSettings

MAX_DATAGRAM_BYTES = 80
MAX_MAGNITUDE = 1e12
MAX_RATE_HZ = 50
"""A faster sensor is thinned, since each sample costs a packet and a line of the record."""
_STOP_CHECK_S = 0.2
_NUMBER = rb"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)"
_SAMPLE = re.compile(rb"\s*(?:%b\s+)?%b\s*" % (_NUMBER, _NUMBER))


def parse(datagram: bytes, arrived_s: float) -> tuple[float, float] | None:
    """The time and the value. A sample with no time of its own is timed by its arrival."""
    if len(datagram) > MAX_DATAGRAM_BYTES or not (match := _SAMPLE.fullmatch(datagram)):
        return None
    time_s, value = float(match[1] or arrived_s), float(match[2])
    return (time_s, value) if max(abs(time_s), abs(value)) < MAX_MAGNITUDE else None


class BreathingFeed:
    def __init__(self, settings: BreathingSettings) -> None:
        self._sender, self._delay_s = str(settings.sender or ""), (settings.delay_ms or 0.0) / 1000
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        weakref.finalize(self, self._socket.close)
        try:
            self._socket.bind((str(settings.host), settings.port))
        except OSError as error:
            if error.errno == errno.EADDRNOTAVAIL:
                raise NotReadyError(f"breathing: {settings.host} is not yet an address of this computer") from None
            raise InputError(f"{settings.host}:{settings.port}", str(error.strerror), "breathing") from None

    def warm_up(self) -> None:
        pass

    def run(self, deliver: Deliver, stop: threading.Event) -> None:
        self._drop_waiting()
        self._socket.settimeout(_STOP_CHECK_S)
        delivered_s = -math.inf
        while not stop.is_set():
            try:
                datagram, (sender, _) = self._socket.recvfrom(MAX_DATAGRAM_BYTES + 1)
            except TimeoutError:
                continue
            now_s = time.monotonic()
            wanted = self._sender in ("", sender) and now_s - delivered_s >= 1 / MAX_RATE_HZ
            if wanted and (sample := parse(datagram, now_s)):
                delivered_s = now_s
                deliver(Arrival(Breathing(*sample, self._delay_s), now_s))

    def _drop_waiting(self) -> None:
        """What came while the service was starting would be taken for fresh."""
        self._socket.setblocking(False)
        try:
            while True:
                self._socket.recv(1)
        except BlockingIOError:
            pass
