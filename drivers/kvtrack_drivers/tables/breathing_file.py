"""An external breathing signal: a table of time and amplitude, or a Varian RPM .vxp file.

A .vxp file's header holds the patient's ID and the date. Only its column layout is read: a signal's unit is free.
"""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kvtrack.errors import InputError
from kvtrack.geometry import Floats
from kvtrack_drivers.tables.table import Row, Table, is_number, mostly_numbers

MAX_VALUE = 1e15
LONGEST_STEP_S, SHORTEST_STEP_S = 1.0, 1e-3
_VXP_LAYOUT = re.compile(r"(?i)\W*data_layout\s*=(.*)")
_TIME = re.compile(r"(?:t|time|timestamp)(s|sec|seconds|ms|msec|milliseconds)?")
_SIGNAL = re.compile(r"(?:breathing|amplitude|signal|resp).*")


class Signal(NamedTuple):
    time_s: Floats
    """Rising, on the sensor's clock."""
    value: Floats
    flagged: int = 0
    """How many of the samples the sensor itself marked as irregular or lost."""
    blank_s: float = 0.0
    """From the file's first row to the first that holds a value."""


def read_breathing(path: Path) -> Signal:
    table = Table(
        path, lambda cells: mostly_numbers(cells) or bool(_header_columns(cells)), "row with a time and an amplitude"
    )
    layout = "".join(match[1] for title in table.titles if (match := _VXP_LAYOUT.match(title)))
    columns, per_s = _vxp_columns(table, layout) if layout or path.suffix.lower() == ".vxp" else _named_columns(table)
    rows = _whole_rows(table)
    time, value, *flag = table.numbers(rows, columns).T
    for k in np.flatnonzero(np.isnan(time) | (np.fmax(abs(time), abs(value)) > MAX_VALUE))[:1]:
        raise table.refuse(rows[k], "the time is empty, or a number is too large")
    table.check_rising(time / per_s)
    known = ~np.isnan(value)
    if known.sum() < 2:
        raise InputError(path, "a breathing signal needs at least two samples")
    step_s = np.median(np.diff(time)) / per_s
    if not SHORTEST_STEP_S / 2 < step_s <= LONGEST_STEP_S:
        raise InputError(path, f"its samples are {step_s:g} s apart; name the time column time_s or time_ms, as it is")
    flagged = int(np.sum(flag[0][known] < 0)) if flag else 0
    return Signal(time[known] / per_s, value[known], flagged, (time[known][0] - time[0]) / per_s)


def _whole_rows(table: Table) -> list[Row]:
    """A recording that was stopped may end within a line."""
    first, last = table.rows[0], table.rows[-1]
    if last.line == table.unfinished_line and len(last.cells) < len(first.cells):
        table.rows.pop()
    for row in table.rows:
        if any(row.cells[len(first.cells) :]):
            raise table.refuse(row, "more cells than the first line has; is a decimal comma splitting numbers?")
    if _header_columns(first.cells):  # joined files repeat it, and a row of units may follow it
        rows = [row for row in table.rows if row.cells != first.cells]
        table.rows = rows[1:] if rows and not re.search(r"\d", "".join(rows[0].cells)) else rows
    return table.rows


def _vxp_columns(table: Table, told: str) -> tuple[dict[str, int], float]:
    layout = re.findall(r"[a-z]+", told.lower())
    if not {"timestamp", "amplitude"} <= set(layout):
        raise InputError(table.path, "its header has no Data_layout that names timestamp and amplitude")
    return {name: layout.index(name) for name in ("timestamp", "amplitude", "validflag") if name in layout}, 1000.0


def _header_columns(cells: list[str]) -> tuple[dict[str, int], float] | None:
    """The places of the time and the signal, and the time's units in a second, if these cells name them."""
    keys = [re.sub(r"[^a-z]", "", cell.lower()) for cell in cells]
    times = [(k, match[1] or "s") for k, key in enumerate(keys) if (match := _TIME.fullmatch(key))]
    others = [k for k, key in enumerate(keys) if key and not _TIME.fullmatch(key)]
    signals = others if len(others) == 1 else [k for k in others if _SIGNAL.fullmatch(keys[k])]
    if len(times) != 1 or len(signals) != 1 or "=" in "".join(cells) or any(map(is_number, cells)):
        return None
    return {"time": times[0][0], "breathing": signals[0]}, 1000.0 if times[0][1][0] == "m" else 1.0


def _named_columns(table: Table) -> tuple[dict[str, int], float]:
    """Two columns need no header: they are seconds and the amplitude."""
    if named := _header_columns(table.rows[0].cells):
        return named
    if table.width != 2:
        raise table.refuse(table.rows[0], "expected two columns, or a header row that names time_s and breathing")
    time, signal = (k for k, cell in enumerate(table.rows[0].cells) if cell)
    return {"time": time, "breathing": signal}, 1.0
