"""The page that `kvtrack track` writes. It holds no path, file name or plan label, since any may name the patient."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvtrack.config import CoreSettings
from kvtrack.frame import LostFrame, Sightings
from kvtrack.geometry import Floats, magnification
from kvtrack.plan import PATIENT_SIGNS, Plan
from kvtrack.safety.fault_table import FAULT_TABLE
from kvtrack.safety.faults import Fault, fault_names
from kvtrack.safety.frame_clock import PAUSE_S
from kvtrack.safety.result import Hold, Result, State
from kvtrack.tables import AXIS_ENDS
from kvtrack_tools.reports import track_charts
from kvtrack_tools.reports.page import AXIS_COLOURS, write_page
from kvtrack_tools.reports.track_charts import Chart, Series, runs
from kvtrack_tools.reports.track_pictures import Pictures
from kvtrack_tools.scans.mean_positions import fit_mean_positions, project_all

MARKER_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a4fb3", "#6b6b00")
MOST_EPISODES_LISTED = 12
TIME_LABEL = "imaging time, s"


@dataclass
class TrackedScan:
    settings: CoreSettings
    plan: Plan
    seen: Sequence[Sightings | LostFrame]
    results: Sequence[Result]
    refined: bool


def write_track_report(path: Path, scan: TrackedScan, pictures: Pictures) -> None:
    time_s = _imaging_time(scan.seen)
    tracked = np.array([result.state is State.TRACKING for result in scan.results], bool)
    colours = [MARKER_COLOURS[k % len(MARKER_COLOURS)] for k in range(len(scan.plan.markers))]
    write_page(
        path,
        "track.html",
        scan=scan,
        size=(track_charts.WIDTH, track_charts.HEIGHT),
        colours=colours,
        duration_s=time_s[-1],
        tracked=int(tracked.sum()),
        permitted=sum(result.hold is Hold.NONE for result in scan.results),
        trace=_trace(scan, time_s, tracked),
        markers=_markers(scan, time_s, colours),
        faults=_faults(scan.results, time_s),
        pictures=_overlays(scan, pictures),
    )


def _imaging_time(seen: Sequence[Sightings | LostFrame]) -> Floats:
    """From the first frame, with each pause cut to PAUSE_S. A lost frame has the time of the one before."""
    known = np.array([isinstance(one, Sightings) for one in seen], bool)
    times, steps = [one.exposure.time_s for one in seen if isinstance(one, Sightings)], np.zeros(len(seen))
    steps[known] = np.minimum(np.abs(np.diff(times, prepend=times[:1])), PAUSE_S)
    return steps.cumsum()


def _trace(scan: TrackedScan, time_s: Floats, tracked: NDArray[np.bool_]) -> dict[str, Any] | None:
    if not tracked.any():
        return None
    estimates = [result.belief for result in scan.results]
    positions = np.array([one.position_mm or (np.nan,) * 3 for one in estimates])
    positions = np.where(tracked[:, None], positions * PATIENT_SIGNS[scan.plan.patient_position], np.nan)
    gate, charts, axes = scan.settings.gate_for(scan.plan), [], []
    for (axis, colour), values, limits in zip(AXIS_COLOURS.items(), positions.T, gate.tolerance_mm.ranges, strict=True):
        charts.append(
            Chart(TIME_LABEL, f"{axis}, mm (+ {AXIS_ENDS[axis][0]})", [Series(time_s, values, colour)], limits)
        )
        known = values[tracked]
        axes.append({"name": axis, "figures": [known.mean(), known.std(), known.min(), known.max(), *limits]})
    radii = Series(time_s, np.where(tracked, np.array([one.error95_mm for one in estimates], float), np.nan), "#333")
    charts.append(Chart(TIME_LABEL, "95% error radius, mm", [radii], (0, gate.max_error95_mm or gate.margin_mm)))
    return {"charts": [chart.shade(time_s, ~tracked) for chart in charts], "axes": axes}


def _markers(scan: TrackedScan, time_s: Floats, colours: list[str]) -> dict[str, Any] | None:
    frames = {k: one for k, one in enumerate(scan.seen) if isinstance(one, Sightings)}
    uv_mm, scores = np.array([one.uv_mm for one in frames.values()]), np.array([one.scores for one in frames.values()])
    if not np.isfinite(uv_mm).any():
        return None
    views, planned_mm = [one.exposure.view for one in frames.values()], scan.plan.positions_mm
    mean_mm = fit_mean_positions(planned_mm, uv_mm, views)
    model = project_all(mean_mm, views)
    angles = np.unwrap([view.angle_deg for view in views], period=360)
    order, charts = np.argsort(angles), []
    for axis, name in enumerate("uv"):
        lines = [Series(angles[order], model[order, k, axis], colour) for k, colour in enumerate(colours)]
        dots = [Series(angles, uv_mm[:, k, axis], colour, dots=True) for k, colour in enumerate(colours)]
        charts.append(Chart("kV source angle, degrees", f"{name} on the panel, mm", lines + dots, turns=True))
    dots = [Series(time_s[list(frames)], scores[:, k], colour, dots=True) for k, colour in enumerate(colours)]
    misfits = (uv_mm - model) / np.array([magnification(0.0, view) for view in views])[:, None, None]
    moved_mm = (mean_mm - planned_mm) * PATIENT_SIGNS[scan.plan.patient_position]
    rows = [_marker_row(moved_mm[k], misfits[:, k], scores[:, k]) for k in range(len(colours))]
    return {"charts": charts, "scores": Chart(TIME_LABEL, "score", dots, (0, 1)), "rows": rows}


def _marker_row(moved_mm: Floats, misfits_mm: Floats, scores: Floats) -> dict[str, Any]:
    seen = np.isfinite(misfits_mm[:, 0])
    figures = [*moved_mm, *np.sqrt(np.mean(misfits_mm[seen] ** 2, 0)), np.median(scores[seen])] if seen.any() else []
    return {"seen": int(seen.sum()), "figures": figures}


def _faults(results: Sequence[Result], time_s: Floats) -> list[dict[str, Any]]:
    bits, rows = np.array([int(result.faults) for result in results]), []
    for fault in Fault(int(np.bitwise_or.reduce(bits))):
        active = (bits & int(fault)) > 0
        episodes = runs(active)
        listed = [(start + 1, stop, time_s[start]) for start, stop in episodes[:MOST_EPISODES_LISTED]]
        rows.append(
            {
                "name": fault_names(fault)[0],
                "meaning": FAULT_TABLE[fault].meaning,
                "frames": int(active.sum()),
                "episodes": listed,
                "unlisted": len(episodes) - len(listed),
            }
        )
    return rows


def _overlays(scan: TrackedScan, pictures: Pictures) -> list[dict[str, Any]]:
    overlays, longest_mm = [], max(marker.length_mm or marker.diameter_mm for marker in scan.plan.markers)
    for k, picture in pictures.by_frame.items():
        sightings, result = scan.seen[k], scan.results[k]
        assert isinstance(sightings, Sightings)
        words = [
            f"Frame {k + 1}",
            f"kV source at {sightings.exposure.view.angle_deg:.1f}°",
            result.state.name.lower(),
            *fault_names(result.faults),
            "beam permitted" if result.hold is Hold.NONE else "beam held",
        ]
        radius = round((longest_mm / 2 + 1.5) * picture.pixels_per_mm / picture.side, 4)
        overlays.append(
            {"uri": picture.uri, "caption": " · ".join(words), "marks": picture.marks(sightings), "radius": radius}
        )
    return overlays
