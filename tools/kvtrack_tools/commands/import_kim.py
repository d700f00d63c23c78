import shlex
from pathlib import Path
from typing import Annotated

import typer

from kvtrack_tools import options


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN_FOLDER", help="Holds MarkerLocationsGA_CouchShift_0.txt.")],
    centroid: Annotated[Path, typer.Option(metavar="FILE", help="KIM's centroid file: the planned seeds.")],
    machine: Annotated[str, typer.Option(metavar="NAME", help="elekta-xvi, varian-obi or varian-truebeam.")],
    out: options.Out,
    patient_position: Annotated[str, typer.Option(metavar="HFS|FFS|HFP|FFP", help="How the patient lay.")] = "HFS",
    diameter_mm: Annotated[float, typer.Option(help="The markers' diameter, for the plan.")] = 1.0,
    length_mm: Annotated[float, typer.Option(help="The markers' length, for the plan.")] = 3.0,
    overwrite: options.Overwrite = False,
) -> None:
    """Turn the logs of a KIM run into sightings.csv and plan.yaml, with KIM's own answer in kim.csv."""
    from kvtrack_tools.analysis.kim_import import ANSWER, PLAN, SIGHTINGS, import_kim, write_import
    from kvtrack_tools.analysis.table_files import check_free

    check_free((out / name for name in (SIGHTINGS, PLAN, ANSWER)), overwrite)
    imported = import_kim(
        run, centroid, machine, patient_position=patient_position, diameter_mm=diameter_mm, length_mm=length_mm
    )
    write_import(out, imported)
    frames, shifts = len(imported.sightings), imported.sightings["acquisition"].max()
    print(f"{out}: {frames} frames, {len(imported.plan.markers)} markers, couch shifts: {shifts}.", *imported.notes)
    words = ["kvtrack", "infer", out / SIGHTINGS, "--plan", out / PLAN, "--out", out]
    print(f"To see what kvtrack makes of them:\n  {shlex.join(map(str, words))}")
