"""A table of measurements: each frame's time, geometry and markers, and the samples of a breathing signal."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kvtrack.errors import InputError, Source
from kvtrack.frame import Beam, Breathing, Couch, Exposure, LostFrame, Sightings
from kvtrack.geometry import Floats, View
from kvtrack.plan import MAX_MARKERS
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.tables import COUCH_COLUMNS
from kvtrack_drivers.tables.table import Row, Table

TableRow = Sightings | Breathing | LostFrame
Refuse = Callable[[int | None, str, str], InputError]
"""Makes the error for a row (None for the header), a cause and a column."""

LEAST_CORRELATION = 0.2
"""A sighting from elsewhere with a lower score matched nothing. Our own trackers have applied their own thresholds."""
_FRAME_COLUMNS = ("time_s", "kv_angle_deg", "sad_mm", "sdd_mm")
_OPTIONAL = ("mv_angle_deg", "breathing", "acquisition", *COUCH_COLUMNS, "confirmed", "afresh")
_WORDS = ("source", "file", "fault", "couch_axes")
_MARKER_COLUMN = re.compile(r"[uv](\d{1,3})(?:mm|cm|px)?|score(\d{1,3})")
_RANGES = {
    r".*_deg": (-36000, 36000),
    "sad_mm": (500, 2000),
    "sdd_mm": (600, 3000),
    r"[uv]\d+_mm": (-1000, 1000),
    r"score\d+": (-1.001, 1.001),
    r"sigma\d+_mm": (0, 1000),
    r"couch_.._mm": (-20000, 20000),
    r"time_s|breathing|acquisition": (-1e15, 1e15),
}


def read_sightings(path: Path) -> list[TableRow]:
    """One for each row. A frame with no angle has the fault MISSING_ANGLE, and NaN for what it lacks."""
    table = Table(path, _is_header, f"header row with {', '.join(_FRAME_COLUMNS)}")
    header, *rows = table.rows
    # Joined files repeat their header.
    rows = [row for row in rows if row.cells != header.cells and not _is_units(row.cells)]
    _check_shape(table, rows, width=1 + max(k for k, cell in enumerate(header.cells) if _key(cell)))

    def refuse(row: int | None, cause: str, column: str) -> InputError:
        return table.refuse(header if row is None else rows[row], cause, column)

    places = _find_columns(header.cells, refuse)
    numeric = {name: place for name, place in places.items() if name not in _WORDS}
    numbers = dict(zip(numeric, table.numbers(rows, numeric).T, strict=True))
    words = {name: ["".join(row.cells[k : k + 1]) for row in rows] for name, k in places.items() if name in _WORDS}
    return _measurements(numbers, words, refuse)


def measurements_from(columns: Mapping[str, ArrayLike], source: Source) -> list[TableRow]:
    """The same from columns in memory, in which NaN is an empty cell. `source` names them in errors."""

    def refuse(row: int | None, cause: str, column: str) -> InputError:
        return InputError(source, cause, ", ".join(filter(None, ["" if row is None else f"row {row + 1}", column])))

    given, numbers, words = list(columns), {}, {}
    for name, place in _find_columns([str(name) for name in given], refuse).items():
        if name in _WORDS:
            words[name] = [cell if isinstance(cell, str) else "" for cell in np.asarray(columns[given[place]], object)]
            continue
        try:
            numbers[name] = np.asarray(columns[given[place]], np.float64)
        except (TypeError, ValueError):
            raise refuse(None, "holds something that is not a number", name) from None
    if len({*map(len, numbers.values()), *map(len, words.values())}) > 1 or not len(numbers["time_s"]):
        raise refuse(None, "needs at least one row, and as many in every column", "")
    return _measurements(numbers, words, refuse)


def _key(name: str) -> str:
    """`Time (s)`, `TIME_S` and `time s` are the same column."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _is_header(cells: list[str]) -> bool:
    return len({_key(name) for name in _FRAME_COLUMNS} & {_key(cell) for cell in cells}) >= 2


def _is_units(cells: list[str]) -> bool:
    return "mm" in "".join(cells) and all(_key(cell) in ("", "s", "deg", "degrees", "mm") for cell in cells)


def _check_shape(table: Table, rows: list[Row], width: int) -> None:
    if not rows:
        raise table.refuse(table.rows[0], "no rows follow the header")
    for row in rows:
        if any(row.cells[width:]):
            raise table.refuse(row, "more cells than the header has names; is a decimal comma splitting numbers?")
    if rows[-1].line == table.unfinished_line and len(rows[-1].cells) < width:
        raise table.refuse(rows[-1], "the file is cut short")


def _find_columns(header: Sequence[str], refuse: Refuse) -> dict[str, int]:
    keys = [_key(cell) for cell in header]
    count = max((int(match[1] or match[2]) for key in keys if (match := _MARKER_COLUMN.fullmatch(key))), default=1)
    if count > MAX_MARKERS:
        raise refuse(None, f"more than {MAX_MARKERS} markers", "")
    markers = range(1, max(count, 1) + 1)
    required = [*_FRAME_COLUMNS, *(f"{axis}{k}_mm" for k in markers for axis in "uv")]
    names = [*required, *(name for k in markers for name in (f"score{k}", f"sigma{k}_mm")), *_OPTIONAL, *_WORDS]
    for name in names:
        if (found := keys.count(_key(name))) > 1 or (not found and name in required):
            raise refuse(None, f"{'more than one column' if found else 'no column'} is named {name}", "")
    return {name: keys.index(_key(name)) for name in names if _key(name) in keys}


def _measurements(numbers: dict[str, Floats], words: dict[str, list[str]], refuse: Refuse) -> list[TableRow]:
    rows, markers = len(numbers["time_s"]), range(1, 1 + sum(name[0] == "u" for name in numbers))

    def columns(*names: str) -> Floats:
        return np.column_stack([numbers.get(name, np.full(rows, np.nan)) for name in names])

    sources, names, fault_cells, couch_axes = (words.get(name, [""] * rows) for name in _WORDS)
    kinds = np.array([source.lower() or "kv" for source in sources])
    uv_mm = columns(*(f"{axis}{k}_mm" for k in markers for axis in "uv")).reshape(rows, -1, 2)
    scores, sigma_mm = (columns(*(name.format(k) for k in markers)) for name in ("score{}", "sigma{}_mm"))
    frames, couches = columns(*_FRAME_COLUMNS), columns(*COUCH_COLUMNS)
    frames[:, 1] = np.where(kinds == "mv", columns("mv_angle_deg")[:, 0], frames[:, 1])
    extras = columns("breathing", "acquisition", "confirmed", "afresh")
    _check_ranges(numbers, refuse)
    _check_complete(kinds, frames, uv_mm, extras[:, 0], couches, refuse)
    uv_mm[(scores < LEAST_CORRELATION) & np.isnan(extras[:, 2:3])] = np.nan
    scores[np.isnan(uv_mm[..., 0])] = np.nan
    has_couch, has_sigma = np.isfinite(couches).sum(1), np.isfinite(sigma_mm).sum(1)

    found: list[TableRow] = []
    acquisition = 0
    for k, (kind, (time_s, *view), (signal, number, confirmed, afresh)) in enumerate(
        zip(kinds.tolist(), frames.tolist(), extras.tolist(), strict=True)
    ):
        faults = _faults(fault_cells[k], k, refuse) or (Fault.MISSING_ANGLE if math.isnan(view[0]) else NO_FAULT)
        acquisition = acquisition if math.isnan(number) else int(number)
        if kind == "breathing":
            found.append(Breathing(time_s, signal))
        elif math.isnan(time_s) and fault_cells[k]:
            found.append(LostFrame(faults, "lost when it was tracked", names[k], kind))
        else:
            couch = _couch(couches[k], couch_axes[k]) if has_couch[k] else None
            exposure = Exposure(time_s, View(*view), acquisition, couch, names[k], cast(Beam, kind))
            seen = Sightings(exposure, uv_mm[k].copy(), scores[k].copy(), faults, confirmed != 0, afresh=afresh > 0)
            seen.sigma_mm = sigma_mm[k].copy() if has_sigma[k] else None
            seen.breathing = None if math.isnan(signal) else signal
            found.append(seen)
    return found


def _couch(values: Floats, axes: str) -> Couch:
    x, y, z, pitch, roll, yaw = np.nan_to_num(values).tolist()
    return Couch(None if np.isnan(values[0]) else (x, y, z), (pitch, roll, yaw), axes.lower() != "couch")


def _faults(cell: str, row: int, refuse: Refuse) -> Fault:
    try:
        return Fault(sum({Fault[name] for name in cell.upper().split()})) if cell else NO_FAULT
    except KeyError:
        raise refuse(row, "not the name of a fault", "fault") from None


def _check_ranges(numbers: dict[str, Floats], refuse: Refuse) -> None:
    for pattern, (low, high) in _RANGES.items():
        for name, column in numbers.items():
            for k in np.flatnonzero((column < low) | (column > high))[: bool(re.fullmatch(pattern, name))]:
                raise refuse(k, f"{column[k]:g} is outside {low:.0f} to {high:.0f}", name)


def _check_complete(
    kinds: NDArray[Any], frames: Floats, uv_mm: Floats, signal: Floats, couches: Floats, refuse: Refuse
) -> None:
    sample = kinds == "breathing"
    for k in np.flatnonzero(~np.isin(kinds, ("kv", "mv", "breathing")))[:1]:
        raise refuse(k, "expected kv, mv or breathing", "source")
    for k in np.flatnonzero(sample & np.isnan(frames[:, 0] + signal))[:1]:
        raise refuse(k, "empty", "breathing" if np.isnan(signal[k]) else "time_s")
    for k, column in np.argwhere(np.isnan(frames) & (~sample & ~np.isnan(frames[:, 1]))[:, None])[:1]:
        raise refuse(k, "empty", _FRAME_COLUMNS[column])
    for k in np.flatnonzero(frames[:, 3] <= frames[:, 2])[:1]:
        raise refuse(k, "must be more than sad_mm", "sdd_mm")
    for k, marker in np.argwhere(np.isnan(uv_mm[..., 0]) != np.isnan(uv_mm[..., 1]))[:1]:
        raise refuse(k, f"only one of u{marker + 1}_mm and v{marker + 1}_mm is given", "")
    for k in np.flatnonzero(np.isnan(couches[:, :3]).sum(1) % 3)[:1]:
        raise refuse(k, f"give all of {', '.join(COUCH_COLUMNS[:3])}, or none", "")
