from pathlib import Path
from typing import Annotated

import typer

from kvtrack.errors import InputError
from kvtrack_tools import options


def command(
    frames: Annotated[
        Path, typer.Argument(metavar="FRAMES", help="A folder of vendor frames, or a record that kept its frames.")
    ],
    out: options.Out,
    plan: Annotated[
        Path | None, typer.Option(metavar="PLAN.yaml", help="The markers and the gate. A record has its own.")
    ] = None,
    tracker: options.Tracker = None,
    method: options.Method = None,
    predict_ms: options.PredictMs = None,
    site: options.Site = None,
    breathing: options.Breathing = None,
    breathing_start_s: options.BreathingStart = None,
    refine: Annotated[
        bool, typer.Option("--refine", help="Use the whole scan for each frame, which the service cannot do.")
    ] = False,
) -> None:
    """Track the markers through a scan, and write sightings.csv, positions.csv and report.html."""
    from kvtrack.record import JOURNAL
    from kvtrack_tools.analysis.breathing import ExternalSignal
    from kvtrack_tools.analysis.offline import summary
    from kvtrack_tools.analysis.recorded import record_at
    from kvtrack_tools.analysis.runs import choose, open_frames, track_frames
    from kvtrack_tools.reports.track import TrackedScan, write_track_report
    from kvtrack_tools.reports.track_pictures import Pictures

    if (out / JOURNAL).exists():
        raise InputError(out, "is a record, whose own tables must stay; choose another --out")
    choices = choose(plan, site, tracker, method, predict_ms, record_at(frames))
    if choices.plan is None:
        raise InputError("--plan", "is needed, unless the frames are a record's")
    signal = ExternalSignal.read(breathing, breathing_start_s)
    scan = open_frames(frames, site)
    out.mkdir(parents=True, exist_ok=True)
    pictures = Pictures(choices.plan.positions_mm, scan.frame_count)
    run = track_frames(scan.frames, choices, signal, refine, pictures.offer)
    run.write(out / "positions.csv", out / "sightings.csv")
    tracked = TrackedScan(choices.settings, choices.plan, run.seen, run.results, refine, scan.gaps)
    write_track_report(out / "report.html", tracked, pictures)
    print(f"{out}: {summary(run.results)}{signal.remark(run.results) if signal else ''}")
