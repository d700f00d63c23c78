"""What a fraction comes to: its holds, its motion and its time outside the gate."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from kvtrack.geometry import Floats
from kvtrack.safety.faults import Fault, fault_names
from kvtrack.safety.result import Hold, advice
from kvtrack.tables import AXIS_LABELS
from kvtrack_tools.rehearsal.controller import TIMEOUT_S
from kvtrack_tools.reports.timeline import SOURCE_NAMES, Mask, Timeline


class Cause(NamedTuple):
    name: str
    words: str


SILENCE = Cause("service_silent", "The service sent nothing: it had stopped or was stalled.")


class Held(NamedTuple):
    """From the loss of one permit to the next permit."""

    start_s: float
    duration_s: float
    causes_s: Counter[Cause]
    """How long each cause stood, in the order in which they arose. Faults may overlap."""


class Spread(NamedTuple):
    mean: float
    sd: float
    lowest: float
    p5: float
    p95: float
    highest: float


class Outside(NamedTuple):
    seconds: float
    percent_of_tracked: float
    permitted_s: float
    furthest_mm: float


class Count(NamedTuple):
    measurements: int
    tracked: int
    permitted: int
    with_a_marker: int | None
    """Of frames, if that is known."""


def imaging(timeline: Timeline) -> dict[str, Count]:
    """For kV frames, and each other kind of measurement that the fraction had."""
    counts = {}
    for source, name in SOURCE_NAMES.items():
        among = timeline.rows["source"] == source
        seen = timeline.rows["markers_seen"][among]
        if source == "kv" or among.any():
            figures = (int(np.sum(among & one)) for one in (among, timeline.tracked, timeline.permitted))
            counts[name] = Count._make([*figures, int(np.sum(seen > 0)) if np.isfinite(seen).any() else None])
    return counts


def triggered(timeline: Timeline) -> Mask:
    """The kV frames that stand alone in time, in a fraction whose plan declares such imaging."""
    found, frames = np.zeros(len(timeline.rows), bool), np.flatnonzero(timeline.rows["source"] == "kv")
    if timeline.kv_interval_s:
        gaps_s = np.diff(timeline.rows["at_s"][frames], prepend=-np.inf, append=np.inf)
        found[frames] = np.minimum(gaps_s[:-1], gaps_s[1:]) > min(TIMEOUT_S, timeline.kv_interval_s / 2)
    return found


def causes(hold: int, faults: int) -> list[Cause]:
    if hold == Hold.FAULT and not faults:
        return [SILENCE]
    names = fault_names(Fault(faults)) or [Hold(hold).name.lower()]
    return [Cause(name, words) for name, (words, _) in zip(names, advice(Hold(hold), Fault(faults)), strict=False)]


def holds(timeline: Timeline) -> list[Held]:
    rows = timeline.rows
    changes = np.flatnonzero(np.diff(rows["hold"], prepend=-1) | np.diff(rows["faults"], prepend=-1))
    stood_s = np.add.reduceat(timeline.lasts_s, changes)
    found: list[Held] = []
    was_held = False
    for (at_s, hold, faults), seconds in zip(rows[["at_s", "hold", "faults"]][changes].tolist(), stood_s, strict=True):
        if hold != Hold.NONE:
            held = found.pop() if was_held else Held(at_s, 0.0, Counter())
            held.causes_s.update(dict.fromkeys(causes(hold, faults), seconds))
            found.append(held._replace(duration_s=held.duration_s + seconds))
        was_held = hold != Hold.NONE
    return found


def tracked_s(timeline: Timeline, among: Mask | bool = True) -> float:
    """A position stands until the next message, but no longer than a controller would trust it."""
    return float(np.minimum(timeline.lasts_s, TIMEOUT_S)[timeline.tracked & among].sum())


def motion(timeline: Timeline, among: Mask) -> dict[str, Spread]:
    """In the patient's directions. Each position counts for the time that it stood. Empty if there is none."""
    rows = timeline.rows[timeline.tracked & among]
    stood_s = np.clip(timeline.lasts_s[timeline.tracked & among], 1e-6, TIMEOUT_S)
    position_mm, rotation_deg = rows["position_mm"] * timeline.signs, rows["rotation_deg"] * timeline.signs
    columns = {
        "Left + / right − (mm)": position_mm[:, 0],
        "Superior + / inferior − (mm)": position_mm[:, 1],
        "Anterior + / posterior − (mm)": position_mm[:, 2],
        "Distance from plan (mm)": np.linalg.norm(position_mm, axis=1),
        "Stated error95 (mm)": rows["error95_mm"],
        **{f"Rotation about {axis} (°)": rotation_deg[:, k] for k, axis in enumerate(AXIS_LABELS)},
    }
    return {name: _spread(values, stood_s) for name, values in columns.items() if np.isfinite(values).any()}


def _spread(values: Floats, stood_s: Floats) -> Spread:
    known, weights = values[np.isfinite(values)], stood_s[np.isfinite(values)]
    mean = np.average(known, weights=weights)
    sd = np.sqrt(np.average((known - mean) ** 2, weights=weights))
    return Spread(mean, sd, *np.percentile(known, [0, 5, 95, 100], weights=weights, method="inverted_cdf"))


def outside_gate(timeline: Timeline) -> dict[str, Outside]:
    """By the measured position, whichever the gate judges. Empty if nothing was tracked."""
    whole_s = tracked_s(timeline)
    if not whole_s:
        return {}
    beyond_mm = timeline.beyond_gate_mm(timeline.rows["position_mm"])
    columns = dict(zip(AXIS_LABELS, beyond_mm.T, strict=True)) | {"Any axis": beyond_mm.max(axis=1)}
    return {
        name: Outside(
            seconds := tracked_s(timeline, column > 0),
            100 * seconds / whole_s,
            tracked_s(timeline, (column > 0) & timeline.permitted),
            column[timeline.tracked].max(initial=0),
        )
        for name, column in columns.items()
    }


def latency_ms(timeline: Timeline) -> dict[str, Floats]:
    """The median, 95th and 99th percentile and the worst of each stage, for frames."""
    timed = timeline.rows[timeline.is_frame & np.isfinite(timeline.rows["latency_ms"])]
    stages = {"Arrival to send": "latency_ms", "Markers, position and gate": "step_ms"}
    return {name: np.percentile(timed[field], [50, 95, 99, 100]) for name, field in stages.items() if len(timed)}
