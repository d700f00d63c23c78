"""A UDP port at which another program sends us short datagrams."""

import contextlib
import errno
import socket
import threading
import time
import weakref
from collections.abc import Iterator
from ipaddress import IPv4Address
from typing import Annotated, Self

from pydantic import Field, model_validator

from kvtrack.errors import InputError
from kvtrack.ports import NotReadyError
from kvtrack.settings import Settings, Whole

MAX_DATAGRAM_BYTES = 80
_STOP_CHECK_S = 0.2


class ListenerSettings(Settings):
    port: Annotated[Whole, Field(ge=1, le=65535)]
    host: IPv4Address = IPv4Address("127.0.0.1")
    """The address of this computer to listen on."""
    sender: IPv4Address | None = None
    """The only address whose datagrams count."""

    @model_validator(mode="after")
    def _knows_its_sender(self) -> Self:
        if not self.host.is_loopback and self.sender is None:
            raise ValueError("a feed that listens beyond this computer needs `sender`")
        return self


class Listener:
    def __init__(self, settings: ListenerSettings, section: str) -> None:
        """`section` names it in errors."""
        self._sender = str(settings.sender or "")
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        weakref.finalize(self, self._socket.close)
        try:
            self._socket.bind((str(settings.host), settings.port))
        except OSError as error:
            if error.errno == errno.EADDRNOTAVAIL:
                raise NotReadyError(f"{section}: {settings.host} is not yet an address of this computer") from None
            raise InputError(f"{settings.host}:{settings.port}", str(error.strerror), section) from None

    def datagrams(self, stop: threading.Event) -> Iterator[tuple[bytes, float]]:
        """Each with the time of its arrival. What came earlier is dropped, or it would pass for fresh."""
        self._socket.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while not stop.is_set():
                self._socket.recv(1)
        self._socket.settimeout(_STOP_CHECK_S)
        while not stop.is_set():
            try:
                datagram, (sender, _) = self._socket.recvfrom(MAX_DATAGRAM_BYTES + 1)
            except TimeoutError:
                continue
            if self._sender in ("", sender) and len(datagram) <= MAX_DATAGRAM_BYTES:
                yield datagram, time.monotonic()
