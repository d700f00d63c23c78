"""Measurements and results as pandas tables, with the columns and the rounding of the files."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kvtrack.errors import InputError
from kvtrack.frame import Tick
from kvtrack.safety.result import Result
from kvtrack.tables import POSITION_COLUMNS, csv_bytes, position_row, sighting_columns, sighting_row
from kvtrack_drivers.tables.breathing_file import Signal
from kvtrack_drivers.tables.sightings_file import TableRow, measurements_from, read_sightings
from kvtrack_tools.analysis.breathing import ExternalSignal

Table = pd.DataFrame | str | Path
"""In memory, or the path of a file."""
_WORDS = ("state", "fault", "hold_cause", "source", "file", "couch_axes")


def positions_table(results: Iterable[Result]) -> pd.DataFrame:
    """A row for each result, with the columns of positions.csv."""
    return _parsed(POSITION_COLUMNS, map(position_row, results))


def sightings_table(seen: Iterable[TableRow | Tick], marker_count: int) -> pd.DataFrame:
    rows = (sighting_row(one, marker_count) for one in seen if not isinstance(one, Tick))
    return _parsed(sighting_columns(marker_count), rows)


def _parsed(columns: Sequence[str], rows: Iterable[Iterable[str]]) -> pd.DataFrame:
    """An empty cell is NaN among numbers, and an empty text among words."""
    words = {name: str for name in columns if name in _WORDS}
    empty = {name: [""] for name in columns if name not in words}
    return pd.read_csv(io.BytesIO(csv_bytes([columns, *rows])), dtype=words, keep_default_na=False, na_values=empty)


def measurements(sightings: Table) -> list[TableRow]:
    """The rows of a table of sightings, each as `Pipeline.step` takes it. A frame that was lost is a `LostFrame`."""
    if isinstance(sightings, str | Path):
        return read_sightings(Path(sightings))
    return measurements_from(_columns(sightings, "sightings"), "sightings")


def external_signal(breathing: Table | None, start_s: float | None) -> ExternalSignal | None:
    if breathing is None or isinstance(breathing, str | Path):
        return ExternalSignal.read(None if breathing is None else Path(breathing), start_s)
    columns = _columns(breathing, "breathing")
    try:
        time_s, value = np.array([columns["time_s"], columns["breathing"]], np.float64)
    except (KeyError, TypeError, ValueError):
        raise InputError("breathing", "expected the columns time_s and breathing, holding numbers") from None
    known = np.isfinite(value)
    if known.sum() < 2 or not (np.diff(time_s) > 0).all():
        raise InputError("breathing", "needs at least two samples, with times that rise")
    return ExternalSignal(Signal(time_s[known], value[known], 0, time_s[known][0] - time_s[0]), "breathing", start_s)


def _columns(table: pd.DataFrame, name: str) -> dict[str, ArrayLike]:
    try:
        table = pd.DataFrame(table)
    except (TypeError, ValueError):
        raise InputError(name, "expected a table with named columns, or the path of a file") from None
    if table.index.name == "time_s" and "time_s" not in table:
        table = table.reset_index()
    if table.columns.has_duplicates:
        raise InputError(name, f"more than one column is named {table.columns[table.columns.duplicated()][0]}")
    return {str(key): column.to_numpy(object, na_value=np.nan) for key, column in table.items()}
