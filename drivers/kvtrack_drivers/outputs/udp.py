"""Sends each message as one UDP datagram."""

import socket
from collections.abc import Callable

from kvtrack.errors import InputError, printable
from kvtrack.ports import Message, NotReadyError


class UdpSink:
    def __init__(self, host: str, port: int, encode: Callable[[Message], bytes]) -> None:
        try:
            # Looked up once, here: a name server must never delay a frame. Receivers mostly listen on IPv4.
            choice = min(socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM), key=lambda choice: choice[0])
        except (OSError, UnicodeError) as error:
            if isinstance(error, OSError) and error.errno not in (socket.EAI_NONAME, socket.EAI_NODATA):
                cause = f"the host name cannot be looked up just now ({error.strerror})"
                raise NotReadyError(printable(f"output to {host}: {cause}")) from None
            raise InputError(f"output to {host}", "the host name is not known") from None
        self._encode, self._address = encode, choice[4]
        self.name = f"udp {choice[4][0]}:{port}"
        self._socket = socket.socket(choice[0], socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._connected = False

    def send(self, message: Message) -> None:
        if not self._connected:  # only a connected socket hears that nothing listens
            self._socket.connect(self._address)
            self._connected = True
        datagram = self._encode(message)
        try:
            self._socket.send(datagram)
        except ConnectionRefusedError:
            self._socket.send(datagram)  # the refusal was of the last one, and kept this one from going
            raise
        except OSError:
            self._connected = False  # the route or our own address may have changed
            raise

    def close(self) -> None:
        self._socket.close()
