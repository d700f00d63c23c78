from typing import Annotated

import typer

from kvtrack_tools.options import INSTALLED_SITE, RunningSite

NICENESS = 10


def command(
    site: RunningSite = INSTALLED_SITE,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8470,
    host: Annotated[
        str, typer.Option(help="Address to listen on. Beyond loopback nothing is encrypted.")
    ] = "127.0.0.1",
) -> None:
    """Serve the control-room display for a running service, and print its address."""
    import asyncio
    import os

    from kvtrack_tools.console.server import serve
    from kvtrack_tools.control.control_client import socket_path

    # A batch process that wakes waits its turn, so an update sent to the console never puts the service off its core.
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    os.nice(NICENESS)
    asyncio.run(serve(socket_path(site), host, port))
