"""Tables of numbers as people and spreadsheets save them. What can be read two ways is refused, never guessed."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kvtrack.errors import InputError
from kvtrack.geometry import Floats
from kvtrack_drivers.files import Malformed, read_all, reading

MAX_MIB = 64
MAX_ROWS = 1_000_000
MAX_COLUMNS = 256
_MAX_TITLE_LINES = 100
# In this order, because a comma may be a decimal mark and a space may be padding.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_BLANKS = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "–", "—"}
_NOT_A_NUMBER = "not a plain number such as -12.5"
_PLAIN = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{group} '’])\d{{3}}(\1\d{{3}})*([{mark}]\d*)?", re.ASCII)
    for mark, group in ((".", ","), (",", "."))
}
# But not a spreadsheet's #N/A, #DIV/0! or ####, which stand where a number should be.
_COMMENT = re.compile(r"\s*(#(?![A-Z/0]{3}|###)|```)")
_TYPOGRAPHY = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None})


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_lines(path: Path) -> list[str]:
    with reading(path) as file:
        text = read_all(file, MAX_MIB).decode("utf-8-sig", errors="replace")
        if "\0" in text:
            raise Malformed("not UTF-8 text; save it as UTF-8")
        if max(text.count("\n"), text.count("\r")) > MAX_ROWS:
            raise Malformed(f"more than {MAX_ROWS:,} lines")
    return re.split(r"\r*\n|\r", text if text.isascii() else text.translate(_TYPOGRAPHY))


def is_number(cell: str) -> bool:
    return _number(cell, ".") is not None or _number(cell, ",") is not None


def mostly_numbers(cells: list[str]) -> bool:
    """Starts a table with no header. A first row with a typing error is then refused, not skipped as a title."""
    count = sum(map(is_number, cells))
    return count >= 2 and 2 * count > sum(map(bool, cells))


def _number(cell: str, decimal_mark: str) -> float | None:
    if _GROUPED[decimal_mark].fullmatch(cell):
        cell = re.sub(rf"[^-\d{decimal_mark}]", "", cell)
    if decimal_mark == ",":
        cell = "" if "." in cell else cell.replace(",", ".")
    return float(cell) if _PLAIN.fullmatch(cell) else None


class Table:
    """A file's rows from the first one that `starts` the table. Titles, comments and empty rows are left out."""

    def __init__(self, path: Path, starts: Callable[[list[str]], bool], expected: str) -> None:
        self.path = path
        lines = read_lines(path)
        for first, line in enumerate(lines[:_MAX_TITLE_LINES]):
            for separator in _SEPARATORS:
                # NumPy writes a header as a comment; a row of numbers that is commented out stays out.
                for row in self._split([line.lstrip("# ")], separator, first):
                    if starts(row.cells) and not (_COMMENT.match(line) and mostly_numbers(row.cells)):
                        self.unfinished_line = len(lines) if lines[-1].strip() else None
                        self.titles = lines[:first]
                        self.rows = [row, *self._split(lines[first + 1 :], separator, first + 1)]
                        return
        raise InputError(path, f"found no {expected}")

    def _split(self, lines: Iterable[str], separator: str, lines_before: int) -> Iterator[Row]:
        for number, line in enumerate(lines, lines_before + 1):
            if _COMMENT.match(line):
                continue
            if separator == " ":
                line = " ".join(line.split())
            try:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            except csv.Error:
                raise InputError(self.path, "a cell is too long", f"line {number}") from None
            cells = [cell.strip() for cell in cells]
            if any(cells[MAX_COLUMNS:]):
                raise InputError(self.path, f"more than {MAX_COLUMNS} columns", f"line {number}")
            if any(cells):
                yield Row(number, cells[:MAX_COLUMNS])

    def refuse(self, row: Row, cause: str, column: str = "") -> InputError:
        return InputError(self.path, cause, f"line {row.line}, {column}" if column else f"line {row.line}")

    def numbers(self, rows: list[Row], columns: dict[str, int]) -> Floats:
        """(rows, columns), with NaN for an empty cell. One decimal mark holds for the whole table."""
        cells = [row.cells[k] if k < len(row.cells) else "" for row in rows for k in columns.values()]
        mark = self._decimal_mark(cells)
        values = np.full(len(cells), np.nan)
        for k, cell in enumerate(cells):
            value = float(cell) if mark == "." and _PLAIN.fullmatch(cell) else _number(cell, mark or ".")
            cause = ""
            if mark is None and "," in cell and value is not None:
                cause = f"{cell} may hold a decimal comma or a thousands separator; write it without either"
            elif value is not None and math.isfinite(value):
                values[k] = value
            elif cell.lower() not in _BLANKS:
                # The cell is not quoted: it could be a patient's name.
                cause = "its decimal mark differs from the rest of the table" if is_number(cell) else _NOT_A_NUMBER
            if cause:
                row, column = divmod(k, len(columns))
                raise self.refuse(rows[row], cause, list(columns)[column])
        return values.reshape(len(rows), len(columns))

    @property
    def width(self) -> int:
        return sum(map(bool, self.rows[0].cells))

    def full_rows(self, names: tuple[str, ...]) -> Floats:
        """A table with no header, in which every row holds exactly these numbers."""
        for row in self.rows:
            if (count := sum(map(bool, row.cells))) != len(names):
                raise self.refuse(row, f"expected {len(names)} numbers ({', '.join(names)}), but found {count}")
        filled = [k for k, cell in enumerate(self.rows[0].cells) if cell]
        values = self.numbers(self.rows, dict(zip(names, filled, strict=True)))
        for k, column in np.argwhere(np.isnan(values))[:1]:
            raise self.refuse(self.rows[k], "empty", names[column])
        return values

    def check_rising(self, time_s: Floats) -> None:
        """`time_s` has a value for each row."""
        for k in np.flatnonzero(np.diff(time_s) < 1e-6)[:1]:
            raise self.refuse(self.rows[k + 1], "not later than the row before", "time")

    @staticmethod
    def _decimal_mark(cells: list[str]) -> str | None:
        """Settled by the first cell that can be read only one way; None if none can, and a comma makes it matter."""
        in_doubt = False
        for cell in cells:
            with_point, with_comma = _number(cell, "."), _number(cell, ",")
            if (with_point is None) != (with_comma is None):
                return "," if with_point is None else "."
            in_doubt |= with_point is not None and "," in cell
        return None if in_doubt else "."
