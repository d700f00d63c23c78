"""Sends packets over a serial port without ever waiting for it.

pyserial only opens the port: its own writes either queue without bound or spin. DTR and RTS are held low and mean
nothing, since a control line cannot tell a permit from a crashed sender.
"""

import contextlib
import errno
import fcntl
import os
import termios
import threading
import time
from collections import deque

import serial

from kvtrack.ports import Message
from kvtrack_drivers.outputs import native

BITS_PER_BYTE = 10
LONGEST_DELAY_S = 0.1
"""A packet that could not be wholly on the wire by then is not sent."""
DRAIN_SLACK_S = 0.02
REOPEN_EVERY_S = 0.5


def open_port(device: str, baud: int) -> serial.Serial:
    """8 data bits, no parity, one stop bit, no flow control, and locked against other programs. Raises `OSError`."""
    port = serial.Serial(baudrate=baud, timeout=0, exclusive=True)
    port.port, port.dtr, port.rts = device, False, False
    try:
        port.open()
    except (termios.error, ValueError) as error:
        raise OSError(errno.EIO, "the port refuses its settings") from error
    return port


def _claim_port(device: str, baud: int) -> serial.Serial:
    """pyserial's lock stops only programs that ask for it. This one stops all but root's."""
    port = open_port(device, baud)
    fcntl.ioctl(port.fileno(), termios.TIOCEXCL)
    return port


def _release_port(port: serial.Serial) -> None:
    with contextlib.suppress(OSError), port:
        fcntl.ioctl(port.fileno(), termios.TIOCNXCL)


class SerialSink:
    def __init__(self, device: str, baud: int) -> None:
        self.name = f"serial {device}"
        self._device, self._baud = device, baud
        self._on_the_way: deque[tuple[float, int]] = deque()
        """When each packet should have left the port, and its size."""
        self._closed = threading.Event()
        self._port: serial.Serial | None = None
        try:
            self._port = _claim_port(device, baud)
        except OSError:
            self._reopen(None)

    def send(self, message: Message) -> None:
        port, now_s, packet, on_the_way = self._port, time.monotonic(), native.encode(message), self._on_the_way
        if port is None:
            raise OSError(errno.ENODEV, "the port cannot be opened, or another program has it")
        while on_the_way and on_the_way[0][0] + DRAIN_SLACK_S < now_s:
            on_the_way.popleft()
        done_at_s = max(now_s, on_the_way[-1][0] if on_the_way else 0.0) + len(packet) * BITS_PER_BYTE / self._baud
        if done_at_s - now_s > LONGEST_DELAY_S:
            raise OSError(errno.EAGAIN, "the port is too slow for this many packets")
        try:
            stalled = port.out_waiting > sum(size for _, size in on_the_way)
            if stalled:
                port.reset_output_buffer()  # or stale packets would go out when it recovers
                on_the_way.clear()
            else:
                stalled = os.write(port.fileno(), packet) < len(packet)
        except BlockingIOError:
            stalled = True
        except (OSError, termios.error):
            self._port = None
            self._reopen(port)
            raise OSError(errno.EIO, "the port was unplugged") from None
        if stalled:
            raise OSError(errno.EAGAIN, "the port has stalled")
        on_the_way.append((done_at_s, len(packet)))

    def close(self) -> None:
        self._closed.set()
        port, self._port = self._port, None
        if port:
            _release_port(port)

    def _reopen(self, broken: serial.Serial | None) -> None:
        """On a thread, since both closing and opening a port can take seconds."""

        def keep_trying() -> None:
            if broken:
                _release_port(broken)
            while self._port is None and not self._closed.wait(REOPEN_EVERY_S):
                with contextlib.suppress(OSError):
                    self._port = _claim_port(self._device, self._baud)

        threading.Thread(target=keep_trying, name="serial", daemon=True).start()
