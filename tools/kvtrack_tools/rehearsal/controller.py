"""A reference linac controller: the receiving end of docs/protocol.md, as an example for integrators.

The rule is that a permit must be earned by every packet and lapses by itself. This one only reports its decision.
"""

import contextlib
import math
import os
import select
import socket
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kvtrack.safety.faults import fault_names
from kvtrack.safety.result import Hold, State
from kvtrack_drivers.outputs import native
from kvtrack_drivers.outputs.native import Packet
from kvtrack_drivers.outputs.serial_port import REOPEN_EVERY_S, open_port

TIMEOUT_S = 0.5
MAX_AGE_S = 0.25
"""From the exposure, or the breath, to the packet's arrival here."""
MAX_IMAGE_AGE_S = 30.0
"""With triggered kV. No plan lets the tracker coast for longer."""
CLOCK_DRIFT = 2e-4
POLL_S = 0.01

Received = Iterator[list[Packet | None]]
"""What came in each short wait: packets, None for each damaged one, or nothing."""


class Decision(NamedTuple):
    held_because: str
    """Empty while the beam is permitted."""
    packet: Packet | None = None


class Controller:
    """The decision itself, with no I/O."""

    def __init__(
        self,
        accept_phantom: bool,
        timeout_s: float = TIMEOUT_S,
        max_age_s: float = MAX_AGE_S,
        max_image_age_s: float = MAX_IMAGE_AGE_S,
    ) -> None:
        self._max_age_s, self._max_image_age_s = max_age_s, max_image_age_s
        self._timeout_s, self._accept_phantom = timeout_s, accept_phantom
        self._last: Packet | None = None
        self._heard_s = -math.inf
        self._least_transit_s = math.inf
        self._decision = Decision("silence")

    def decision(self, now_s: float) -> Decision:
        return Decision("silence") if now_s - self._heard_s > self._timeout_s else self._decision

    def receive(self, packet: Packet | None, now_s: float) -> None:
        self._decision = Decision(self._objection(packet, now_s), packet)
        self._heard_s = now_s

    def _objection(self, packet: Packet | None, now_s: float) -> str:
        if packet is None:
            return "damaged packet"
        last, transit_s = self._last, now_s - packet.sent_s
        if last is None or packet.run_id != last.run_id:
            # Also keeps the beam held if two trackers take turns.
            self._last, self._least_transit_s = packet, transit_s
            return "new run"
        if not 0 < (packet.sequence - last.sequence) % 2**32 < 2**31:
            return "old or repeated packet"
        self._last = packet
        # The two clocks differ by an unknown offset, so delay is measured against the quickest packet so far.
        self._least_transit_s = min(transit_s, self._least_transit_s + CLOCK_DRIFT * (packet.sent_s - last.sent_s))
        if packet.hold is not Hold.NONE or packet.state is not State.TRACKING or packet.faults:
            return " ".join(fault_names(packet.faults)) or packet.hold.name.lower()
        if packet.age_ms is None or packet.age_ms / 1000 + transit_s - self._least_transit_s > self._max_age_s:
            return "stale packet"
        if (packet.image_age_ms or 0.0) / 1000 > self._max_image_age_s:
            return "image too old"
        if (packet.mode != "commissioned" or packet.simulated) and not self._accept_phantom:
            return "phantom mode, which needs --phantom"
        return ""


def udp_receiver(host: str, port: int) -> socket.socket:
    receiver = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
    receiver.bind((host, port))
    receiver.settimeout(POLL_S)
    return receiver


def over_udp(receiver: socket.socket) -> Received:
    while True:
        try:
            yield [native.decode(receiver.recv(2 * native.LONGEST))]
        except TimeoutError:
            yield []
        except ValueError:
            yield [None]


def over_serial(device: str, baud: int) -> Received:
    open_port(device, baud).close()  # a port that was never there is bad input; one that goes away is waited for
    while True:
        with contextlib.suppress(OSError), open_port(device, baud) as port:
            stream = native.StreamReader()
            while True:
                if not select.select([port], [], [], POLL_S)[0]:
                    yield []
                elif data := os.read(port.fileno(), 4096):
                    yield stream.feed(data)
                else:
                    break
        for _ in range(round(REOPEN_EVERY_S / POLL_S)):
            time.sleep(POLL_S)
            yield []


def control(controller: Controller, received: Received, report: Callable[[Decision], None]) -> None:
    """Reports the decision after every packet, and when silence changes it."""
    reported = None
    for packets in received:
        now_s = time.monotonic()
        for packet in packets:
            controller.receive(packet, now_s)
            report(reported := controller.decision(now_s))
        if controller.decision(now_s) != reported:
            report(reported := controller.decision(now_s))
