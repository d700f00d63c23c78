"""Sends packets over a serial port without ever waiting for it.

pyserial only opens the port: its own writes either queue without bound or spin. DTR and RTS are held low and mean
nothing, since a control line cannot tell a permit from a crashed sender.
"""

import contextlib
import errno
import os
import termios
import threading
import time

import serial

from kvtrack.ports import Message
from kvtrack_drivers.outputs import native

BITS_PER_BYTE = 10
LONGEST_DELAY_S = 0.1
"""A packet that could not be wholly on the wire by then is not sent."""
DRAIN_SLACK_S = 0.02
REOPEN_EVERY_S = 0.5


def open_port(device: str, baud: int) -> serial.Serial:
    """8 data bits, no parity, one stop bit, no flow control. Raises `OSError`."""
    port = serial.Serial(baudrate=baud, timeout=0)
    port.port, port.dtr, port.rts = device, False, False
    try:
        port.open()
    except (termios.error, ValueError) as error:
        raise OSError(errno.EIO, "the port refuses its settings") from error
    return port


class SerialSink:
    def __init__(self, device: str, baud: int) -> None:
        self.name = f"serial {device}"
        self._device, self._baud = device, baud
        self._wire_s = native.SIZE * BITS_PER_BYTE / baud
        self._free_at_s = 0.0
        self._closed = threading.Event()
        self._port: serial.Serial | None = None
        try:
            self._port = open_port(device, baud)
        except OSError:
            self._reopen(None)

    def send(self, message: Message) -> None:
        port, now_s = self._port, time.monotonic()
        if port is None:
            raise OSError(errno.ENODEV, "the port cannot be opened")
        done_at_s = max(now_s, self._free_at_s) + self._wire_s
        if done_at_s - now_s > LONGEST_DELAY_S:
            raise OSError(errno.EAGAIN, "the port is too slow for this frame rate")
        try:
            stalled = now_s > self._free_at_s + DRAIN_SLACK_S and port.out_waiting > 0
            if stalled:
                port.reset_output_buffer()  # or stale packets would go out when it recovers
            else:
                stalled = os.write(port.fileno(), native.encode(message)) < native.SIZE
        except BlockingIOError:
            stalled = True
        except (OSError, termios.error):
            self._port = None
            self._reopen(port)
            raise OSError(errno.EIO, "the port was unplugged") from None
        if stalled:
            raise OSError(errno.EAGAIN, "the port has stalled")
        self._free_at_s = done_at_s

    def close(self) -> None:
        self._closed.set()
        port, self._port = self._port, None
        if port:
            port.close()

    def _reopen(self, broken: serial.Serial | None) -> None:
        """On a thread, since both closing and opening a port can take seconds."""

        def keep_trying() -> None:
            if broken:
                with contextlib.suppress(OSError):
                    broken.close()
            while self._port is None and not self._closed.wait(REOPEN_EVERY_S):
                with contextlib.suppress(OSError):
                    self._port = open_port(self._device, self._baud)

        threading.Thread(target=keep_trying, name="serial", daemon=True).start()
