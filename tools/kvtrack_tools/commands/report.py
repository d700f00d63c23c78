from pathlib import Path
from typing import Annotated

import typer

from kvtrack.errors import without_patient_id
from kvtrack_tools import options


def command(
    record: options.RecordFolder,
    out: options.Out = Path(),
    csv: Annotated[
        bool, typer.Option("--csv", help="Also write the frames, holds, shifts, actions and motion as tables.")
    ] = False,
) -> None:
    """Write one printable page on a fraction: motion, holds, couch shifts, latency and settings."""
    from kvtrack_tools.reports.fraction import write_report
    from kvtrack_tools.reports.fraction_timeline import Timeline

    for path in write_report(Timeline(record), out, csv):
        print(without_patient_id(path))
