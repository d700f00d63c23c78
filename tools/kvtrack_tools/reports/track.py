"""The page that `kvtrack track` writes. It holds no path, file name or plan label, since any may name the patient."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from kvtrack.geometry import Floats, magnification
from kvtrack.plan import PATIENT_SIGNS
from kvtrack.safety.faults import fault_names
from kvtrack.safety.result import Hold
from kvtrack.tables import AXIS_ENDS
from kvtrack_tools.rehearsal.controller import TIMEOUT_S
from kvtrack_tools.reports import track_charts, track_troubles
from kvtrack_tools.reports.page import AXIS_COLOURS, BREATHING_COLOUR, write_page
from kvtrack_tools.reports.timeline import SOURCE_NAMES
from kvtrack_tools.reports.track_charts import Chart, Series
from kvtrack_tools.reports.track_pictures import Pictures
from kvtrack_tools.reports.track_troubles import Pause
from kvtrack_tools.reports.tracked_scan import PanelFrames
from kvtrack_tools.reports.tracked_scan import TrackedScan as TrackedScan
from kvtrack_tools.scans.mean_positions import fit_mean_positions, project_all

MARKER_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a4fb3", "#6b6b00")
TIME_LABEL = "time since the first frame, s"
BEAM_NAMES = {"kv": "kV", "mv": "MV"}
UNSEEN_ARC_DEG = 10


def write_track_report(path: Path, scan: TrackedScan, pictures: Pictures) -> None:
    colours = [MARKER_COLOURS[k % len(MARKER_COLOURS)] for k in range(len(scan.plan.markers))]
    kv, gaps = scan.kv, track_troubles.gaps(scan)
    mean_mm = fit_mean_positions(scan.plan.positions_mm, kv.uv_mm, kv.views) if kv.seen.any() else None
    panels = {name: one for name, one in (("kV", kv), ("MV", scan.mv)) if len(one.rows)}
    sources: Counter[str] = Counter(result.source for result in scan.results)
    write_page(
        path,
        "track.html",
        scan=scan,
        size=(track_charts.WIDTH, track_charts.HEIGHT),
        colours=colours,
        counts={name: sources[source] for source, name in SOURCE_NAMES.items() if sources[source] or source == "kv"},
        tracked=int(scan.tracked.sum()),
        permitted=sum(result.hold is Hold.NONE for result in scan.results),
        why_untracked="" if scan.tracked.any() else track_troubles.why_untracked(scan, mean_mm),
        trace=_trace(scan, gaps),
        panels={
            name: _markers(scan, name, one, mean_mm, colours) for name, one in panels.items() if mean_mm is not None
        },
        gaps=gaps,
        faults=track_troubles.faults(scan),
        lost=track_troubles.lost_frames(scan),
        marker_troubles=list(track_troubles.marker_troubles(scan)),
        most_listed=track_troubles.MOST_LISTED,
        pictures=_overlays(scan, pictures),
    )


def _trace(scan: TrackedScan, gaps: list[Pause]) -> dict[str, Any] | None:
    tracked = scan.tracked
    if not tracked.any():
        return None
    # A blank point where a gap has no rows of its own breaks each curve, and begins the grey.
    after = np.searchsorted(scan.time_s, [gap.from_s for gap in gaps], "right")
    breaks = after[np.diff(scan.time_s)[after - 1] > TIMEOUT_S]
    time_s = np.insert(scan.time_s, breaks, scan.time_s[breaks - 1])

    def series(values: Floats, colour: str, width: float = 1.2) -> Series:
        return Series(time_s, np.insert(np.where(tracked, values, np.nan), breaks, np.nan), colour, width=width)

    beliefs, unknown = [result.belief for result in scan.results], (np.nan,) * 3
    positions = np.array([one.position_mm or unknown for one in beliefs]) * PATIENT_SIGNS[scan.plan.patient_position]
    intervals = np.array([one.interval95_mm or unknown for one in beliefs])
    gate, charts, axes = scan.settings.gate_for(scan.plan), [], []
    for k, (axis, colour) in enumerate(AXIS_COLOURS.items()):
        (low, high), known = gate.tolerance_mm.ranges[k], positions[tracked, k]
        lines = [series(positions[:, k] + side * intervals[:, k], colour, 0.4) for side in (-1, 1)]
        label, margins = f"{axis}, mm (+ {AXIS_ENDS[axis][0]})", (low - gate.margin_mm, high + gate.margin_mm)
        charts.append(Chart(TIME_LABEL, label, [*lines, series(positions[:, k], colour)], (low, high), margins))
        axes.append({"name": axis, "figures": [known.mean(), known.std(), known.min(), known.max(), low, high]})
    radii = series(np.array([one.error95_mm for one in beliefs], float), "#333")
    limit = [gate.max_error95_mm] if gate.max_error95_mm else []
    charts.append(Chart(TIME_LABEL, "95% error radius, mm", [radii], limit, from_zero=True))
    if (sampled := np.isfinite(scan.breathing)).any():
        at_s, signal = scan.time_s[sampled], scan.breathing[sampled]
        silences = np.flatnonzero(np.diff(at_s) > TIMEOUT_S) + 1
        breathing = Series(np.insert(at_s, silences, np.nan), np.insert(signal, silences, np.nan), BREATHING_COLOUR)
        charts.append(Chart(TIME_LABEL, "breathing signal", [breathing, series(np.full(len(tracked), np.nan), "")]))
    return {"charts": [chart.shade(time_s, np.insert(~tracked, breaks, True)) for chart in charts], "axes": axes}


def _markers(scan: TrackedScan, beam: str, frames: PanelFrames, mean_mm: Floats, colours: list[str]) -> dict[str, Any]:
    _, views, uv_mm, scores = frames
    model = project_all(mean_mm, views)
    angles = np.unwrap([view.angle_deg for view in views], period=360)
    order, charts = np.argsort(angles), []
    steps_deg = np.diff(angles[order])
    unseen = np.flatnonzero(steps_deg > max(UNSEEN_ARC_DEG, 2 * np.median(steps_deg) if len(steps_deg) else 0)) + 1
    along, curves = (np.insert(one[order], unseen, np.nan, axis=0) for one in (angles, model))
    for axis, name in enumerate("uv"):
        lines = [Series(along, curves[:, k, axis], colour) for k, colour in enumerate(colours)]
        dots = [Series(angles, uv_mm[:, k, axis], colour, dots=True) for k, colour in enumerate(colours)]
        charts.append(Chart(f"{beam} source angle, degrees", f"{name} on the panel, mm", lines + dots, turns=True))
    dots = [Series(scan.time_s[frames.rows], scores[:, k], colour, dots=True) for k, colour in enumerate(colours)]
    misfits = (uv_mm - model) / np.array([magnification(0.0, view) for view in views])[:, None, None]
    moved_mm = (mean_mm - scan.plan.positions_mm) * PATIENT_SIGNS[scan.plan.patient_position]
    rows = [_marker_row(moved_mm[k], misfits[:, k], scores[:, k]) for k in range(len(colours))]
    return {"charts": charts, "scores": Chart(TIME_LABEL, "score", dots, (0, 1)), "rows": rows}


def _marker_row(moved_mm: Floats, misfits_mm: Floats, scores: Floats) -> dict[str, Any]:
    seen = np.isfinite(misfits_mm[:, 0])
    figures = [*moved_mm, *np.sqrt(np.mean(misfits_mm[seen] ** 2, 0)), np.median(scores[seen])] if seen.any() else []
    return {"seen": int(seen.sum()), "figures": figures}


def _overlays(scan: TrackedScan, pictures: Pictures) -> list[dict[str, Any]]:
    overlays, longest_mm = [], max(marker.length_mm or marker.diameter_mm for marker in scan.plan.markers)
    rows = list(scan.frames)
    for number, picture in pictures.by_frame.items():
        sightings, result = scan.sightings[rows[number]], scan.results[rows[number]]
        words = [
            f"Frame {number + 1}",
            f"{BEAM_NAMES[sightings.exposure.source]} source at {sightings.exposure.view.angle_deg:.1f}°",
            result.state.name.lower(),
            *fault_names(result.faults),
            "beam permitted" if result.hold is Hold.NONE else "beam held",
        ]
        radius = round((longest_mm / 2 + 1.5) * picture.pixels_per_mm / picture.side, 4)
        overlays.append(
            {"uri": picture.uri, "caption": " · ".join(words), "marks": picture.marks(sightings), "radius": radius}
        )
    return overlays
