"""The rows of sightings.csv and positions.csv, for the offline commands and the record alike."""

import csv
import io
import math
import re
from collections.abc import Iterable

from kvtrack.frame import Breathing, Couch, Exposure, LostFrame, Sightings
from kvtrack.geometry import to_pixel
from kvtrack.safety.faults import fault_names
from kvtrack.safety.result import Hold, Result

AXIS_ENDS = {"LR": ("left", "right"), "SI": ("superior", "inferior"), "AP": ("anterior", "posterior")}
"""In the patient's own directions: the positive end, then the negative."""
AXIS_LABELS = tuple(AXIS_ENDS)
AXES = tuple(label.lower() for label in AXIS_LABELS)
COUCH_COLUMNS = (*(f"couch_{axis}_mm" for axis in AXES), "couch_pitch_deg", "couch_roll_deg", "couch_deg")
POSITION_COLUMNS = (
    *("time_s", "kv_angle_deg", "state", "fault", "beam_hold"),
    *(f"{axis}_mm" for axis in AXES),
    "error95_mm",
    *(f"about_{axis}_deg" for axis in AXES),
    *(f"predicted_{axis}_mm" for axis in AXES),
    *("hold_cause", "source", "mv_angle_deg", "breathing"),
    *(f"{axis}95_mm" for axis in AXES),
    *("image_age_s", "image_wanted", "in_grace", "markers_seen", "acquisition", *COUCH_COLUMNS),
)
_MARKER_COLUMNS = ("u{}_mm", "v{}_mm", "score{}", "column{}", "row{}")
_FRAME_COLUMNS = (
    *("file", "source", "mv_angle_deg", "breathing", "acquisition", *COUCH_COLUMNS),
    *("couch_axes", "fault", "confirmed", "afresh"),
)
_UNKNOWN = (None, None, None)
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[ \"]*[=+\-@\t\r])")


def sighting_columns(marker_count: int) -> list[str]:
    markers = range(1, marker_count + 1)
    per_marker = [name.format(k) for k in markers for name in _MARKER_COLUMNS]
    sigmas = [f"sigma{k}_mm" for k in markers]
    return ["time_s", "kv_angle_deg", "sad_mm", "sdd_mm", *per_marker, *_FRAME_COLUMNS, *sigmas]


def sighting_row(seen: Sightings | Breathing | LostFrame, marker_count: int) -> list[str]:
    """Everything that the core reads of a measurement, so that the table gives the same positions again."""
    if isinstance(seen, Sightings):
        return _frame_row(seen)
    if isinstance(seen, Breathing):
        cells = {"time_s": _cell(seen.time_s), "source": "breathing", "breathing": _signal(seen.value)}
    else:
        cells = {"file": as_text(seen.name), "source": seen.source, "fault": " ".join(fault_names(seen.fault))}
    return [cells.get(name, "") for name in sighting_columns(marker_count)]


def _frame_row(sightings: Sightings) -> list[str]:
    exposure, panel, couch = sightings.exposure, sightings.panel, sightings.exposure.couch
    kv_angle, mv_angle = _angles(exposure)
    values: list[float | None] = [*exposure.view[1:]]
    for (u, v), score in zip(sightings.uv_mm.tolist(), sightings.scores.tolist(), strict=True):
        values += [u, v, score, *(to_pixel(u, v, panel) if panel else (None, None))]
    return [
        *(_cell(exposure.time_s), kv_angle, *map(_cell, values)),
        *(as_text(exposure.name), exposure.source, mv_angle, _signal(sightings.breathing), str(exposure.acquisition)),
        *_couch(couch),
        "" if couch is None else "room" if couch.in_room_axes else "couch",
        *(" ".join(fault_names(sightings.faults)), _flag(sightings.confirmed), _flag(sightings.afresh)),
        *map(_cell, [None] * len(sightings.scores) if sightings.sigma_mm is None else sightings.sigma_mm.tolist()),
    ]


def position_row(result: Result) -> list[str]:
    exposure, belief, sightings, held = result.exposure, result.belief, result.sightings, result.hold is not Hold.NONE
    values = (
        *(belief.position_mm or _UNKNOWN),
        belief.error95_mm,
        *(belief.rotation_deg or _UNKNOWN),
        *(belief.predicted_mm or _UNKNOWN),
    )
    kv_angle, mv_angle = _angles(exposure)
    return [
        *(_cell(exposure.time_s if exposure else result.time_s), kv_angle, result.state.name.lower()),
        *(" ".join(fault_names(result.faults)) if result.faults else "", _flag(held), *map(_cell, values)),
        *(result.hold.name.lower() if held else "", result.source, mv_angle, _signal(result.breathing)),
        *map(_cell, belief.interval95_mm or _UNKNOWN),
        *(_cell(result.image_age_s), _flag(result.image_wanted), _flag(result.in_grace)),
        str(sum(u == u for u in sightings.uv_mm[:, 0].tolist())) if sightings else "",
        str(exposure.acquisition) if exposure else "",
        *_couch(exposure.couch if exposure else None),
    ]


def as_text(text: str) -> str:
    """Users' text as a cell in which no spreadsheet finds a formula, even one that splits it at semicolons."""
    return _FORMULA.sub(r"\1'", text)


def csv_bytes(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="replace")


def _angles(exposure: Exposure | None) -> tuple[str, str]:
    angle = _cell(exposure.view.angle_deg) if exposure else ""
    return ("", angle) if exposure and exposure.source == "mv" else (angle, "")


def _couch(couch: Couch | None) -> Iterable[str]:
    return map(_cell, (*(couch.position_mm or _UNKNOWN), *couch.rotation_deg)) if couch else ("",) * len(COUCH_COLUMNS)


def _cell(value: float | None) -> str:
    return "" if value is None or math.isnan(value) else f"{value:.4f}"


def _signal(value: float | None) -> str:
    """Its unit may be any size."""
    return "" if value is None else f"{value:.9g}"


def _flag(value: bool) -> str:
    return "1" if value else "0"
