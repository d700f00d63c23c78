"""The control socket: a Unix socket that only the service's owner and group can reach."""

import asyncio
import contextlib
import json
import os
import socket
import stat
from pathlib import Path
from typing import Any

from kvtrack.errors import InputError
from kvtrack.frame import Beam
from kvtrack.requests import MAX_REQUEST_BYTES, Refusal, Request, socket_address
from kvtrack.service.commands import Commands
from kvtrack.service.status import picture, status
from kvtrack.service.transmitter import Transmitter
from kvtrack.settings import validate

MAX_CLIENTS = 16
REQUEST_WAIT_S = 5.0
_PICTURE_KEYS = {"kv": "picture", "mv": "mv_picture"}


def claim_socket(path: Path) -> socket.socket:
    """Listens at `path`, unless another service does. One that crashed leaves a dead socket, which is replaced."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        with socket_address(path) as address:
            with socket.socket(socket.AF_UNIX) as caller:
                caller.setblocking(False)
                try:
                    caller.connect(address)
                    raise InputError(path, "another kvtrack service is already running here")
                except (FileNotFoundError, ConnectionRefusedError):
                    pass
            if os.path.lexists(path) and stat.S_ISSOCK(path.lstat().st_mode):
                path.unlink()
            listener.bind(address)
        path.chmod(0o660)  # before listening, so that nobody else can connect in between
        listener.listen()
    except OSError as error:
        raise InputError(path, f"cannot be the control socket ({error.strerror}); set control_socket") from None
    return listener


class ControlServer:
    def __init__(self, commands: Commands, transmitter: Transmitter) -> None:
        self._commands, self._transmitter = commands, transmitter
        self._clients = 0
        self._watchers: set[asyncio.StreamWriter] = set()
        self._pictured_s: dict[Beam, float] = {}

    async def serve(self, listener: socket.socket) -> asyncio.Server:
        return await asyncio.start_unix_server(self._attend, sock=listener, limit=MAX_REQUEST_BYTES)

    def publish(self) -> None:
        """Tells each watcher that has taken the last update; a slow one misses some and delays nothing."""
        fraction = self._commands.fraction
        images = fraction.images if fraction else {}
        fresh = {beam: image for beam, image in images.items() if image.arrived_s != self._pictured_s.get(beam)}
        self._pictured_s |= {beam: image.arrived_s for beam, image in fresh.items()}
        ready = [watcher for watcher in self._watchers if not watcher.transport.get_write_buffer_size()]
        if not ready:
            return
        update = status(self._commands, self._transmitter.last)
        if fraction:
            for beam, (frame, sightings, _) in fresh.items():
                update[_PICTURE_KEYS[beam]] = picture(frame, sightings, fraction.planned_mm)
        line = _line(update)
        for watcher in ready:
            if not watcher.is_closing():
                watcher.write(line)

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._clients += 1
        # A caller that hangs up, or a service that stops, just ends the call.
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            try:
                writer.write(_line(await self._answer(reader, writer)))
            except (Refusal, InputError) as refusal:
                writer.write(_line({"refused": str(refusal)}))
            finally:
                self._clients -= 1
                self._watchers.discard(writer)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> dict[str, Any]:
        if self._clients > MAX_CLIENTS:
            raise Refusal(f"more than {MAX_CLIENTS} callers at once")
        try:
            content = json.loads(await asyncio.wait_for(reader.readline(), REQUEST_WAIT_S))
        except (ValueError, RecursionError, TimeoutError):
            raise Refusal(f"expected one line of JSON, of at most {MAX_REQUEST_BYTES // 1024} KiB") from None
        request = validate(Request, content, "the request").root
        if request.command == "watch":
            self._watchers.add(writer)
            await reader.read(1)
        if request.command in ("status", "watch"):
            return status(self._commands, self._transmitter.last)
        return {"done": await self._commands.do(request), "record": self._commands.record}


def _line(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields).encode() + b"\n"
