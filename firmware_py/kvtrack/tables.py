"""The rows of sightings.csv and positions.csv, for the offline commands and the record alike."""

import csv
import io
import math
from collections.abc import Iterable

from kvtrack.frame import LostFrame, Sightings
from kvtrack.geometry import to_pixel
from kvtrack.safety.faults import fault_names
from kvtrack.safety.result import Hold, Result

AXIS_ENDS = {"LR": ("left", "right"), "SI": ("superior", "inferior"), "AP": ("anterior", "posterior")}
"""In the patient's own directions: the positive end, then the negative."""
AXIS_LABELS = tuple(AXIS_ENDS)
AXES = tuple(label.lower() for label in AXIS_LABELS)
POSITION_COLUMNS = (
    *("time_s", "kv_angle_deg", "state", "fault", "beam_hold"),
    *(f"{axis}_mm" for axis in AXES),
    "error95_mm",
    *(f"about_{axis}_deg" for axis in AXES),
    *(f"predicted_{axis}_mm" for axis in AXES),
    "hold_cause",
)
_MARKER_COLUMNS = ("u{}_mm", "v{}_mm", "score{}", "column{}", "row{}")
_UNKNOWN = (None, None, None)


def sighting_columns(marker_count: int) -> list[str]:
    per_marker = [name.format(k) for k in range(1, marker_count + 1) for name in _MARKER_COLUMNS]
    return ["time_s", "kv_angle_deg", "sad_mm", "sdd_mm", *per_marker, "file"]


def sighting_row(sightings: Sightings | LostFrame, marker_count: int) -> list[str]:
    if isinstance(sightings, LostFrame):
        return [""] * (4 + len(_MARKER_COLUMNS) * marker_count) + [as_text(sightings.name)]
    exposure, panel = sightings.exposure, sightings.panel
    values: list[float | None] = [exposure.time_s, *exposure.view]
    for (u, v), score in zip(sightings.uv_mm.tolist(), sightings.scores.tolist(), strict=True):
        values += [u, v, score, *(to_pixel(u, v, panel) if panel else (None, None))]
    return [*_cells(values), as_text(exposure.name)]


def position_row(result: Result) -> list[str]:
    exposure, belief = result.exposure, result.belief
    values = (
        *(belief.position_mm or _UNKNOWN),
        belief.error95_mm,
        *(belief.rotation_deg or _UNKNOWN),
        *(belief.predicted_mm or _UNKNOWN),
    )
    held = result.hold is not Hold.NONE
    return [
        *_cells((exposure.time_s, exposure.view.angle_deg) if exposure else (None, None)),
        result.state.name.lower(),
        " ".join(fault_names(result.faults)),
        "1" if held else "0",
        *_cells(values),
        result.hold.name.lower() if held else "",
    ]


def as_text(text: str) -> str:
    """Users' text as a cell that no spreadsheet takes for a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def csv_bytes(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="replace")


def _cells(values: Iterable[float | None]) -> list[str]:
    return ["" if value is None or math.isnan(value) else f"{value:.4f}" for value in values]
