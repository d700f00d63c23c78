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
    refine: Annotated[
        bool, typer.Option("--refine", help="Use the whole scan for each frame, which the service cannot do.")
    ] = False,
) -> None:
    """Track the markers through a scan, and write sightings.csv, positions.csv and report.html."""
    from kvtrack_tools.analysis.offline import offline_settings, run_offline, summary, write_positions, write_sightings
    from kvtrack_tools.reports.track import TrackedScan, write_track_report
    from kvtrack_tools.reports.track_pictures import Pictures
    from kvtrack_tools.site import open_site_scan

    settings = offline_settings(site, tracker, method, predict_ms)
    planned = settings.load_plan(plan)
    scan = open_site_scan(frames, site)
    out.mkdir(parents=True, exist_ok=True)
    seen, results, pictures = [], [], Pictures(planned.positions_mm, len(scan))
    for index, step in enumerate(run_offline(settings, planned, scan)):
        seen.append(step.sightings)
        results.append(step.result)
        pictures.offer(index, step.frame, step.result)
    if refine:
        from kvtrack_tools.scans.refine import refine_sightings
        from kvtrack_tools.scans.trajectory import whole_scan_results

        seen = refine_sightings(scan, planned, settings.markers, seen, results)
        results = whole_scan_results(settings, planned, seen)
    write_sightings(out / "sightings.csv", seen, len(planned.markers))
    write_positions(out / "positions.csv", results)
    write_track_report(out / "report.html", TrackedScan(settings, planned, seen, results, refine), pictures)
    print(f"{without_patient_id(out)}: {summary(results)}")
