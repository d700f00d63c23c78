"""KIM's centroid file: seeds and the isocentre in DICOM axes and centimetres.

Its first lines are the patient's number and name, which are never shown or kept.
"""

import re
from itertools import combinations
from pathlib import Path

import numpy as np

from kvtrack.errors import InputError
from kvtrack.geometry import Floats
from kvtrack.plan import MAX_MARKERS
from kvtrack_drivers.plans.planned_markers import SAME_MARKER_MM, PlannedMarkers
from kvtrack_drivers.tables.table import Table, mostly_numbers, read_lines

_MAX_LINE_LENGTH = 500
_NUMBER = r'\s*=\s*([+-]?(?:\d+(?:[.,]\d+)?|\.\d+)(?:e[+-]?\d\d?)?)(?:\s*cm)?[\s,;"]*'
_LABELLED = re.compile(rf"(?i)(.*?)\bx{_NUMBER}y{_NUMBER}z{_NUMBER}", re.ASCII)
_LOOKS_LABELLED = re.compile(r"(?i)\b[xyz]\s*=")


def read_centroids(path: Path) -> PlannedMarkers:
    lines = read_lines(path)
    points_cm = _labelled(path, lines) if any(map(_LOOKS_LABELLED.search, lines)) else _bare(path)
    if len(points_cm) < 2:
        raise InputError(path, "needs at least one seed and the isocentre")
    if len(points_cm) - 1 > MAX_MARKERS:
        raise InputError(path, f"has more than {MAX_MARKERS} seeds")
    for (j, first_cm), (k, second_cm) in combinations(enumerate(points_cm[:-1], 1), 2):
        if 10.0 * np.linalg.norm(first_cm - second_cm) < SAME_MARKER_MM:
            raise InputError(path, f"seeds {j} and {k} seem to be one marker; remove one, or a row that is unused")
    names = [f"seed {k} of the file" for k in range(1, len(points_cm))]
    return PlannedMarkers(names, 10.0 * points_cm[:-1], 10.0 * points_cm[-1], None, [])


def _labelled(path: Path, lines: list[str]) -> Floats:
    """The seeds in the file's order, then the isocentre."""
    seeds: list[list[float]] = []
    isocentres: list[list[float]] = []
    for number, line in enumerate(lines, 1):
        is_heading = not (seeds or isocentres or _LOOKS_LABELLED.search(line))
        if is_heading or not line.strip(' \t,;"') or line.lstrip().startswith("#"):
            continue
        match = _LABELLED.fullmatch(line) if len(line) <= _MAX_LINE_LENGTH else None
        if match is None:
            raise InputError(path, "expected a name and X=, Y=, Z= in centimetres", f"line {number}")
        label = match[1].lower()
        if re.search(r"\bmm\b", label):
            raise InputError(path, "says mm, but a centroid file is in centimetres", f"line {number}")
        (isocentres if "iso" in label else seeds).append(
            [float(value.replace(",", ".")) for value in match.groups()[1:]]
        )
    if len(isocentres) != 1:
        raise InputError(path, f"has {len(isocentres)} ISOCENTER lines; it needs one")
    return np.array(seeds + isocentres)


def _bare(path: Path) -> Floats:
    table = Table(path, mostly_numbers, "DICOM data, and no line with X=, Y=, Z= or with three numbers")
    return table.full_rows(("x", "y", "z"))
