"""What the service does for systemd: say when it is ready, and feed the watchdog."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable


def notify(state: str) -> None:
    """Does nothing when not run by a service manager."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, contextlib.suppress(OSError):
            manager.setblocking(False)
            manager.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)


async def feed_watchdog(busy_s: Callable[[], float]) -> None:
    """Stops feeding while the worker is stuck, so that systemd restarts the service."""
    if interval_s := int(os.environ.get("WATCHDOG_USEC", 0)) / 2e6:
        while True:
            if busy_s() < interval_s:
                notify("WATCHDOG=1")
            await asyncio.sleep(interval_s)
