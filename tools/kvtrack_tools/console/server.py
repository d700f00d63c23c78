"""The console's web server: a process of its own, so that no browser can slow the tracker."""

import asyncio
import contextlib
import ipaddress
import signal
import socket
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import web

from kvtrack.errors import InputError
from kvtrack.strict_yaml import MAX_FILE_BYTES
from kvtrack_tools.console.access import Access, add_headers
from kvtrack_tools.console.api import Api, refuse_in_words
from kvtrack_tools.console.board import Board
from kvtrack_tools.console.link import follow_service

STATIC = Path(__file__).with_name("static")
STOP_WAIT_S = 0.5


async def serve(socket_path: Path, host: str, port: int) -> None:
    """Prints the page's address, then serves until SIGTERM or SIGINT."""
    board = Board()
    following = asyncio.create_task(follow_service(socket_path, board))
    for stopping in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(stopping, following.cancel)
    async with _listening(Api(socket_path, board), host, port) as url:
        print(url, flush=True)
        with contextlib.suppress(asyncio.CancelledError):
            await following


@contextlib.asynccontextmanager
async def _listening(api: Api, host: str, port: int) -> AsyncIterator[str]:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        cause = getattr(error, "strerror", "not a host name").partition(" (")[0]
        raise InputError(f"{host}:{port}", f"cannot listen here ({cause}); choose another --host or --port") from None
    bound, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(bound)
    if not address.is_loopback:
        print("kvtrack: the plan's label and the address's secret will cross the network unencrypted", file=sys.stderr)
    name = socket.gethostname() if address.is_unspecified else host
    access = Access(name)
    runner = web.AppRunner(_application(api, access), access_log=None, shutdown_timeout=STOP_WAIT_S)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        # A browser never sends what follows the #, so the secret is in no request line.
        yield f"http://{f'[{name}]' if ':' in name else name}:{port}/#{access.secret}"
    finally:
        await runner.cleanup()


def _application(api: Api, access: Access) -> web.Application:
    async def page(_: web.Request) -> web.FileResponse:
        return web.FileResponse(STATIC / "index.html")

    # One byte more, so that a file of exactly the limit is read.
    application = web.Application(middlewares=[access.check, refuse_in_words], client_max_size=MAX_FILE_BYTES + 1)
    application.on_response_prepare.append(add_headers)
    application.add_routes(
        [
            web.get("/", page),
            web.static("/static", STATIC),
            web.post("/api/watch", api.watch),
            web.post("/api/read-plan", api.read_plan),
            web.post("/api/command", api.command),
        ]
    )
    return application
