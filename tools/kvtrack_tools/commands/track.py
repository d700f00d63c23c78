from pathlib import Path
from typing import Annotated

import typer

from kvtrack.errors import without_patient_id
from kvtrack_tools import options


def command(
    frames: Annotated[Path, typer.Argument(metavar="FRAMES", help="A folder of vendor frames.")],
    plan: Annotated[Path, typer.Option(metavar="PLAN.yaml", help="The markers and the gate.")],
    out: options.Out,
    tracker: options.Tracker = None,
    method: options.Method = None,
    predict_ms: options.PredictMs = None,
    site: options.Site = None,
) -> None:
    """Track the markers through a scan, and write sightings.csv and positions.csv."""
    from kvtrack_tools.offline import offline_settings, run_offline, summary, write_positions, write_sightings
    from kvtrack_tools.site import open_site_scan

    settings = offline_settings(site, tracker, method, predict_ms)
    planned = settings.load_plan(plan)
    scan = open_site_scan(frames, site)
    out.mkdir(parents=True, exist_ok=True)
    seen, results = [], []
    for step in run_offline(settings, planned, scan):
        seen.append(step.sightings)
        results.append(step.result)
    write_sightings(out / "sightings.csv", seen, len(planned.markers))
    write_positions(out / "positions.csv", results)
    print(f"{without_patient_id(out)}: {summary(results)}")
