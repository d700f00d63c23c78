from pathlib import Path
from typing import Annotated

import typer

from kvtrack.errors import InputError
from kvtrack_tools import options


def command(
    frames: Annotated[Path, typer.Argument(metavar="FRAMES", help="A folder of vendor frames.")],
    markers: Annotated[int | None, typer.Option(metavar="N", help="How many markers to find.")] = None,
    pixel: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN,ROW", help="A marker's place in the first frame; once for each, in plan order."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="PLAN.yaml", help="The plan to write.")] = Path("plan.yaml"),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file if it exists.")] = False,
    site: options.Site = None,
) -> None:
    """Find the markers in a scan that has no plan, and write one."""
    from kvtrack.plan import MAX_MARKERS
    from kvtrack_tools.scans.locate import locate, plan_text
    from kvtrack_tools.site import open_site_scan

    pixels = [_pixel(text) for text in pixel or []]
    count = len(pixels) if markers is None else markers
    if not 1 <= count <= MAX_MARKERS:
        raise InputError("--markers", f"give the number of markers, from 1 to {MAX_MARKERS}, or a --pixel for each")
    if pixels and len(pixels) != count:
        raise InputError("--pixel", f"given {len(pixels)} times for {count} markers")
    if out.is_dir():
        out /= "plan.yaml"
    if out.exists() and not overwrite:
        raise InputError(out, "already exists; choose another name with --out, or add --overwrite")
    found = locate(open_site_scan(frames, site).only("kv"), frames, count, pixels)
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("w" if overwrite else "x", encoding="utf-8") as file:
        file.write(plan_text(found))
    for number, (marker, darkness, share_seen) in enumerate(found, 1):
        place = ", ".join(f"{mm:6.1f}" for mm in marker.position_mm)
        size = " × ".join(f"{mm:.1f}" for mm in (marker.diameter_mm, marker.length_mm) if mm)
        print(
            f"{number:2}  ({place}) mm  {size} mm {marker.shape}, contrast {darkness:.2f}, in {share_seen:.0%} of views"
        )
    print(f"{out}: plan written")


def _pixel(text: str) -> tuple[float, float]:
    try:
        column, row = map(float, text.split(","))
    except ValueError:
        raise InputError("--pixel", "expected a column and a row, as in 251,240.5") from None
    return column, row
