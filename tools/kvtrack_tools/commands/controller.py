from typing import Annotated

import typer

from kvtrack.errors import InputError

_SHOWN = ("sequence", "source", "frame_time_s", "position_mm", "error95_mm", "in_grace", "image_age_ms", "image_wanted")


def command(
    port: Annotated[int, typer.Option(min=1, max=65535, help="UDP port to listen on.")] = 1400,
    host: Annotated[str, typer.Option(help="Address to listen on.")] = "127.0.0.1",
    serial: Annotated[str | None, typer.Option(metavar="DEVICE", help="Read this serial port instead.")] = None,
    baud: Annotated[int, typer.Option(min=19200)] = 115200,
    timeout_ms: Annotated[int, typer.Option(min=50, max=1000, help="Silence that holds the beam.")] = 500,
    max_age_ms: Annotated[int, typer.Option(min=1, max=2000, help="From the measurement to its packet here.")] = 250,
    max_image_age_ms: Annotated[int, typer.Option(min=1, max=30_000, help="With triggered kV.")] = 30_000,
    phantom: Annotated[
        bool, typer.Option("--phantom", help="Accept permits in phantom mode or from a simulator.")
    ] = False,
    every_packet: Annotated[bool, typer.Option("--every-packet", help="Print more than the changes.")] = False,
) -> None:
    """Play the linac controller: print, as JSON lines, when the beam is permitted and why it is held."""
    import json
    import time

    from kvtrack_tools.rehearsal.controller import Controller, Decision, control, over_serial, over_udp, udp_receiver

    shown: str | None = None

    def report(decision: Decision) -> None:
        nonlocal shown
        if every_packet or decision.held_because != shown:
            shown = decision.held_because
            fields = {"at": round(time.time(), 3), "beam": "held" if shown else "permitted", "because": shown}
            packet = decision.packet
            details = _SHOWN if packet else ()
            print(json.dumps(fields | {name: getattr(packet, name) for name in details}), flush=True)

    try:
        received = over_serial(serial, baud) if serial else over_udp(udp_receiver(host, port))
        control(Controller(phantom, timeout_ms / 1000, max_age_ms / 1000, max_image_age_ms / 1000), received, report)
    except OSError as error:
        raise InputError(serial or f"{host}:{port}", error.strerror or "cannot be opened") from None
