"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="Folder for the results; made if missing.")]
Site = Annotated[
    Path | None,
    typer.Option(
        "--site", metavar="SITE.yaml", help="Site file whose imager, markers, motion and gate settings apply."
    ),
]
Method = Annotated[
    str | None, typer.Option("--method", metavar="NAME", help="blend (default), g-pdf, kalman, idc, a-pdf or your own.")
]
Tracker = Annotated[str | None, typer.Option("--tracker", metavar="NAME", help="joint (default) or mean-shift.")]
PredictMs = Annotated[
    float | None, typer.Option("--predict-ms", metavar="N", help="Also predict the position this far ahead, 0 to 1000.")
]
Config = Annotated[Path, typer.Argument(metavar="SITE.yaml", help="The site file.")]
RecordFolder = Annotated[Path, typer.Argument(metavar="RECORD", help="A fraction's folder under record.directory.")]
RunningSite = Annotated[
    Path,
    typer.Option("--site", metavar="SITE.yaml", envvar="KVTRACK_SITE", help="The running service's site file."),
]
INSTALLED_SITE = Path("/etc/kvtrack/site.yaml")
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in the folder.")]
Jobs = Annotated[int | None, typer.Option(min=1, max=1024, help="Processes. By default one for each core.")]
Breathing = Annotated[
    Path | None,
    typer.Option("--breathing", metavar="FILE", help="An external breathing signal: a CSV file or an RPM .vxp file."),
]
BreathingStart = Annotated[
    float | None,
    typer.Option(
        "--breathing-start-s",
        metavar="S",
        help="When the signal's first sample was taken, in seconds after the first frame; negative if before it. "
        "By default its times are on the frames' clock.",
    ),
]
