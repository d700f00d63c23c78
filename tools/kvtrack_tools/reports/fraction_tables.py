"""A fraction as CSV tables, in the patient's own directions."""

import math
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path

from kvtrack.safety.result import Hold, State
from kvtrack.tables import as_text, csv_bytes
from kvtrack.whole_file import write_whole
from kvtrack_tools.reports import fraction_figures
from kvtrack_tools.reports.timeline import Timeline

Table = Iterator[list[str | float]]

_DIRECTIONS = ["left_mm", "superior_mm", "anterior_mm"]
_ROTATIONS = ["about_left_deg", "about_superior_deg", "about_anterior_deg"]


def _frames(timeline: Timeline) -> Table:
    yield [
        *("time_s", "clock", "kv_angle_deg", "state", "beam_hold", "hold_cause", "in_grace"),
        *(*_DIRECTIONS, "error95_mm", *_ROTATIONS, "latency_ms"),
        *("source", "mv_angle_deg", "markers_seen", "breathing", "left95_mm", "superior95_mm", "anterior95_mm"),
    ]
    frames = timeline.rows[timeline.rows["source"] != ""]
    for field in (
        "position_mm",
        "rotation_deg",
        "error95_mm",
        "interval95_mm",
    ):  # what was not vouched for was not sent
        frames[field][frames["state"] != State.TRACKING] = math.nan
    for field in ("position_mm", "rotation_deg"):
        frames[field] *= timeline.signs
    for row in frames:
        hold = int(row["hold"])
        cause = " ".join(cause.name for cause in fraction_figures.causes(hold, int(row["faults"])))
        kv_deg, mv_deg = (row["angle_deg"] if row["source"] == source else math.nan for source in ("kv", "mv"))
        seen = "" if math.isnan(row["markers_seen"]) else f"{row['markers_seen']:.0f}"
        yield [
            *_when(timeline, row["at_s"]),
            *(kv_deg, State(row["state"]).name.lower(), f"{hold != Hold.NONE:d}", cause),
            f"{bool(row['in_grace']):d}",
            *(*row["position_mm"], row["error95_mm"], *row["rotation_deg"], row["latency_ms"]),
            *(str(row["source"]), mv_deg, seen, row["breathing"], *row["interval95_mm"]),
        ]


def _holds(timeline: Timeline) -> Table:
    yield ["time_s", "clock", "duration_s", "first_cause", "all_causes"]
    for held in fraction_figures.holds(timeline):
        names = [cause.name for cause in held.causes_s]
        yield [*_when(timeline, held.start_s), held.duration_s, names[0], " ".join(names)]


def _shifts(timeline: Timeline) -> Table:
    yield ["time_s", "clock", *_DIRECTIONS, "source"]
    for at_s, shift_mm, typed, _ in timeline.shifts:
        yield [*_when(timeline, at_s), *(timeline.signs * shift_mm), "typed" if typed else "frames"]


def _actions(timeline: Timeline) -> Table:
    yield ["time_s", "clock", "action", "by"]
    for at_s, words, by_operator in timeline.actions:
        yield [*_when(timeline, at_s), words, "operator" if by_operator else "service"]


def _motion(timeline: Timeline) -> Table:
    yield ["frames", "quantity", *fraction_figures.Spread._fields]
    for frames, among in (("tracked", timeline.tracked), ("permitted", timeline.permitted)):
        for quantity, spread in fraction_figures.motion(timeline, among).items():
            yield [frames, quantity.replace("−", "-").replace("°", "deg"), *spread]


TABLES: dict[str, Callable[[Timeline], Table]] = {
    "frames": _frames,
    "holds": _holds,
    "shifts": _shifts,
    "actions": _actions,
    "motion": _motion,
}


def write_table(path: Path, name: str, timeline: Timeline) -> None:
    """Every row says whether it is simulated, so that pooled tables cannot pass for patients' data."""
    rows = TABLES[name](timeline)
    simulated = f"{timeline.simulated:d}" if timeline.parts else ""  # offline results do not tell
    header = csv_bytes([[*map(_cell, next(rows)), "simulated"]])
    write_whole(path, header + csv_bytes([*map(_cell, row), simulated] for row in rows))


def _when(timeline: Timeline, at_s: float) -> tuple[float, str]:
    started = timeline.started
    return at_s, (started + timedelta(seconds=at_s)).isoformat(timespec="milliseconds") if started else ""


def _cell(value: str | float) -> str:
    if isinstance(value, str):
        return as_text(value)
    return "" if math.isnan(value) else f"{value:z.3f}"
