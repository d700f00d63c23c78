from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

command = typer.Typer(no_args_is_help=True, help="Make a patient's plan file.")

Shape = StrEnum("Shape", ["cylinder", "sphere", "coil"])
PlannedAt = StrEnum("PlannedAt", {"mean": "mean", "exhale": "exhale", "breath_hold": "breath-hold"})
Position = StrEnum("Position", {"HFS": "HFS", "FFS": "FFS", "HFP": "HFP", "FFP": "FFP"})


@command.command("import")
def import_plan(
    sources: Annotated[
        list[Path], typer.Argument(help="An RT Plan and its RT Structure Set, their folder, or a KIM centroid file.")
    ],
    out: Annotated[Path, typer.Option(help="The plan file to write. It must not exist yet.")],
    diameter_mm: Annotated[float, typer.Option(help="The markers' diameter, from their packet.")],
    length_mm: Annotated[float | None, typer.Option(help="The length of a cylinder or coil.")] = None,
    shape: Annotated[Shape, typer.Option(case_sensitive=False)] = Shape.cylinder,
    roi: Annotated[
        list[str] | None, typer.Option(help="An ROI that holds markers; repeat it. Default: by ROI type and name.")
    ] = None,
    beam: Annotated[
        list[str] | None, typer.Option(help="A beam's name or number, to import for only some beams; repeat it.")
    ] = None,
    patient_position: Annotated[
        Position | None, typer.Option(case_sensitive=False, help="Needed if the source does not say.")
    ] = None,
    label: Annotated[str, typer.Option(help="Shown to the operator; never logged or sent.")] = "",
    planned_at: Annotated[
        PlannedAt, typer.Option(case_sensitive=False, help="The part of the breathing that the CT shows.")
    ] = PlannedAt.mean,
    kv_interval_s: Annotated[
        float | None, typer.Option(help="For triggered imaging: the longest time between kV frames, up to 15.")
    ] = None,
    couch_deg: Annotated[
        list[float] | None, typer.Option(help="For a centroid file: a beam's couch angle; repeat it. Default: 0.")
    ] = None,
) -> None:
    """Write a plan from DICOM RT files or a KIM centroid file."""
    from kvtrack_tools.commissioning.plan_import import Request, import_plan

    marker = {"shape": shape.value, "diameter_mm": diameter_mm} | (
        {} if length_mm is None else {"length_mm": length_mm}
    )
    position = patient_position.value if patient_position else None
    request = Request(marker, roi or [], beam or [], position, label, planned_at.value, kv_interval_s, couch_deg or [])
    print(import_plan(sources, out, request))
