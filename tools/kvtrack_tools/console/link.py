"""The console's one standing connection to the service, however many pages are open."""

import asyncio
import contextlib
import json
import math
from pathlib import Path

from kvtrack.requests import socket_address
from kvtrack_tools.console.board import Board

RETRY_S = 0.25
MAX_UPDATE_BYTES = 1 << 20


async def follow_service(path: Path, board: Board) -> None:
    """Keeps the board up to date until cancelled, through any number of restarts."""
    while True:
        try:
            board.trouble = await _watch(path, board)
        except (FileNotFoundError, ConnectionError):
            board.trouble = "The kvtrack service is not running."
        except PermissionError:
            board.trouble = "The console's user is neither the service's owner nor in its group."
        except OSError as error:
            board.trouble = f"The service cannot be reached ({error.strerror})."
        except (ValueError, KeyError, TypeError):
            board.trouble = "The service's updates cannot be read; it may be another version."
        await asyncio.sleep(RETRY_S)


async def _watch(path: Path, board: Board) -> str:
    """Returns why the updates ended."""
    with socket_address(path) as address:
        reader, writer = await asyncio.open_unix_connection(address, limit=MAX_UPDATE_BYTES)
    with contextlib.closing(writer):
        writer.write(b'{"command": "watch"}\n')
        run_began_s = math.inf
        while (line := await reader.readline()).endswith(b"\n"):
            status = json.loads(line)
            if "refused" in status:
                return f"The service refused the console: {status['refused']}."
            # An update is as old as its frame, however long it then waited in the service or in the socket.
            run_began_s = min(run_began_s, status["clock_s"] - status["sent_s"])
            board.post(status, run_began_s + status["sent_s"] - (status["latency_ms"] or 0.0) / 1000)
    return "The kvtrack service has stopped."
