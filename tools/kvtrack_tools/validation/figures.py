"""Figures as measured now, beside those that the docs publish, which documented.json holds."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kvtrack.geometry import Floats
from kvtrack.whole_file import write_whole

DOCUMENTED = "documented.json"
SAME_SHARE = 0.02
"""Another processor or library rounds differently, and a filter can carry that a little way."""
OTHER_DATA, DIFFERS = "*", "!"


class Row(NamedTuple):
    table: str
    name: str
    basis: str
    """The fingerprint of the data that it was measured on."""
    cells: dict[str, str]
    """By column, rounded as they are published."""


class Documented(NamedTuple):
    inputs: dict[str, str]
    """The fingerprint of each public file that the figures rest on, and what it is called here."""
    rows: list[Row]


def fingerprint(content: bytes) -> str:
    """The same whatever the line endings."""
    return hashlib.sha256(b" ".join(content.split())).hexdigest()[:12]


def basis_of(fingerprints: Iterable[str]) -> str:
    return fingerprint(" ".join(sorted(set(fingerprints))).encode())


def rms(values: ArrayLike, weights: Floats | None = None) -> float:
    counts = np.size(values) if weights is None else weights.sum()
    return math.sqrt(np.average(np.square(values), weights=weights)) if counts else math.nan


def cell(value: float, digits: int = 2) -> str:
    return "–" if math.isnan(value) else f"{value:z.{digits}f}"


def percent(part: float, whole: float, digits: int = 1) -> str:
    return cell(100 * part / whole if whole else math.nan, digits)


def read_documented() -> Documented:
    content = json.loads(files(__package__).joinpath(DOCUMENTED).read_bytes())
    return Documented(content["inputs"], [Row(*row) for row in content["rows"]])


def save_documented(path: Path, old: Documented, inputs: Mapping[str, str], rows: list[Row]) -> None:
    """Tables that were not measured this time are kept."""
    tables = {row.table for row in rows}
    rows = [row for row in old.rows if row.table not in tables] + rows
    lines = ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    write_whole(path, f'{{"inputs": {json.dumps(old.inputs | dict(inputs), indent=0)},\n"rows": [\n{lines}\n]}}\n')


def markdown(rows: list[Row]) -> str:
    """Tables that also read well on a terminal."""
    lines = []
    for table in dict.fromkeys(row.table for row in rows):
        own = [row for row in rows if row.table == table]
        grid = [["", *own[0].cells], *([row.name, *row.cells.values()] for row in own)]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        grid.insert(1, ["-" * width for width in widths])
        lines += [table, "", *(f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in grid), ""]
    return "\n".join(lines)


def compare(rows: list[Row], documented: Documented) -> str:
    known, shown, marks = {row[:2]: row for row in documented.rows}, [], []
    for row in rows:
        cells = {column: _beside(row, column, known.get(row[:2])) for column in row.cells}
        marks += [mark for _, mark in cells.values() if mark is not None]
        shown.append(row._replace(cells={column: text for column, (text, _) in cells.items()}))
    lines = [markdown(shown)]
    lines.append(f"The documented figure is in brackets. Reproduced: {marks.count('')} of {len(marks)}.")
    if OTHER_DATA in marks:
        lines.append(f"{OTHER_DATA} Documented on other data than were used here, so not comparable.")
    if DIFFERS in marks:
        lines.append(f"{DIFFERS} Differs from the documented figure, on the same data.")
    return "\n".join(lines)


def _beside(row: Row, column: str, documented: Row | None) -> tuple[str, str | None]:
    measured = row.cells[column]
    if documented is None or column not in documented.cells:
        return measured, None
    published = documented.cells[column]
    mark = OTHER_DATA if row.basis != documented.basis else "" if _agree(measured, published) else DIFFERS
    return f"{measured} ({published}){mark}", mark


def _agree(measured: str, published: str) -> bool:
    if "–" in (measured, published):
        return measured == published
    last_digit = 10.0 ** -len(published.partition(".")[2]) if "." in published else 0.0
    # A share near 100% is judged by what is missing from it.
    size = min(abs(float(published)), abs(100 - float(published)))
    return abs(float(measured) - float(published)) <= 1.01 * last_digit + SAME_SHARE * size
