from enum import StrEnum
from typing import Annotated

import typer


class Part(StrEnum):
    FRAME = "frame"
    SOURCES = "sources"
    TAIL = "tail"
    FILES = "files"
    LOAD = "load"
    COMPILE = "compile"
    SERVICE = "service"
    CONSOLE = "console"
    OFFLINE = "offline"
    SOAK = "soak"


def command(
    parts: Annotated[list[Part] | None, typer.Argument(help="All of them by default.")] = None,
    load_frames: Annotated[int, typer.Option(min=100, max=80_000, help="Frames under load.")] = 10_000,
    soak_frames: Annotated[int, typer.Option(min=1000, max=10_000_000, help="How long the soak is.")] = 400_000,
) -> None:
    """Time this workstation against the targets, side by side with the peers. Exits with 1 if one is missed."""
    import tempfile
    from collections.abc import Callable, Iterator
    from functools import partial
    from pathlib import Path

    import structlog

    from kvtrack_tools.bench import files, load, offline, per_frame, process, soak
    from kvtrack_tools.bench.figure import Figure

    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    benchmarks: dict[Part, Callable[[Path], Iterator[Figure]]] = {
        Part.FRAME: per_frame.against_peers,
        Part.SOURCES: per_frame.sources,
        Part.TAIL: per_frame.tails,
        Part.FILES: files.file_to_datagram,
        Part.LOAD: partial(load.under_load, frames=load_frames),
        Part.COMPILE: process.cold_start,
        Part.SERVICE: process.service,
        Part.CONSOLE: process.console,
        Part.OFFLINE: offline.commands,
        Part.SOAK: partial(soak.soak, frames=soak_frames),
    }
    missed = skipped = 0
    for part in parts or Part:
        print(f"\n{part}", flush=True)
        with tempfile.TemporaryDirectory(prefix="kvtrack-bench-") as folder:
            for figure in benchmarks[part](Path(folder)):
                print(figure, flush=True)
                missed, skipped = missed + figure.missed, skipped + (figure.value is None)
    print(f"\n{missed} missed" + f", {skipped} not measured" * bool(skipped) + ".")
    raise typer.Exit(bool(missed))
