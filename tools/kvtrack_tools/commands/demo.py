from pathlib import Path
from typing import Annotated

import typer


def command(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Each run gets its own folder here.")] = Path("kvtrack-demo"),
    console: Annotated[bool, typer.Option("--console", help="Also serve the live console.")] = False,
    seconds: Annotated[
        float | None, typer.Option(min=12, max=3600, help="How long to run: 30, or 180 with --console.")
    ] = None,
) -> None:
    """Run the real service on a simulated patient, then print its error and latency and save a plot."""
    import tempfile
    from datetime import datetime

    from kvtrack_tools.rehearsal.demo import demo

    out.mkdir(parents=True, exist_ok=True)
    folder = out / Path(tempfile.mkdtemp(prefix=f"{datetime.now():%Y-%m-%d_%H%M%S}_", dir=out)).name
    demo(folder, seconds or (180 if console else 30), console)
