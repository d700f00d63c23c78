from pathlib import Path
from typing import Annotated

import typer

from kvtrack_tools import options


def command(
    run: Annotated[
        Path,
        typer.Argument(metavar="RUN", help="A fraction's record, or offline results: a positions.csv or its folder."),
    ],
    out: options.Out = Path(),
    csv: Annotated[
        bool, typer.Option("--csv", help="Also write the frames, holds, shifts, actions and motion as tables.")
    ] = False,
) -> None:
    """Write one printable page on a fraction: motion, holds, couch shifts, latency and settings."""
    from kvtrack_tools.reports.fraction import write_report
    from kvtrack_tools.reports.timelines import open_timeline

    for path in write_report(open_timeline(run), out, csv):
        print(path)
