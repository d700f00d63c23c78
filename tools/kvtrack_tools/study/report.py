"""Writes a study's CSV files and its report."""

import math
from pathlib import Path
from typing import Any, NamedTuple

from kvtrack.motion.settings import PUBLISHED_WINDOW_FRAMES
from kvtrack.tables import as_text, csv_bytes
from kvtrack.whole_file import write_whole
from kvtrack_tools.reports.page import figure_uri, write_page
from kvtrack_tools.study import published
from kvtrack_tools.study.figures import box_figure, sweep_figure, trajectory_figure
from kvtrack_tools.study.fraction import TREATMENT_RATE_HZ
from kvtrack_tools.study.measures import summarise
from kvtrack_tools.study.runner import Study
from kvtrack_tools.study.tables import RANKED, Row, Tables, where

REPORT_NAME = "report.html"
FILE_NAMES = (REPORT_NAME, *(f"{name}.csv" for name in Tables._fields))
PARAMETER_LABELS = {"range_mm": "Motion range (mm)", "correlation": "Correlation with SI", "bpi": "BPI"}


class Example(NamedTuple):
    title: str
    trace: str
    picture: str


def write_results(folder: Path, study: Study, tables: Tables) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in tables._asdict().items():
        columns = list(rows[0]) if rows else []
        cells = [[_cell(row.get(column)) for column in columns] for row in rows]
        write_whole(folder / f"{name}.csv", csv_bytes([columns, *cells]))
    write_page(
        folder / REPORT_NAME,
        "study.html",
        study=study,
        tables=tables,
        groups=[*study.groups, *published.FRACTIONS],
        methods={method: published.label(method) for method in study.attempts},
        ranked=[(name, axis, f"{PARAMETER_LABELS[name]}, {axis.upper()}") for name, axis in RANKED],
        paper_windows=PUBLISHED_WINDOW_FRAMES,
        rate_hz=TREATMENT_RATE_HZ,
        cbct_lost=sum(fraction.cbct_lost for fraction in study.fractions) / len(study.fractions),
        sweep_picture=figure_uri(sweep_figure(study)) if study.sweep else None,
        box_picture=figure_uri(box_figure(study)),
        examples=_examples(study),
        surrogates=any(fraction.signal for fraction in study.fractions),
        where=where,
        number=_number,
    )


def summary(study: Study, tables: Tables) -> str:
    """RMS error by group and method, for the terminal."""
    corner = "RMS 3D error, mm"
    width = max(len(group) for group in [corner, *study.groups])
    wide = max(8, *(len(method) + 2 for method in study.attempts))
    lines = [corner.ljust(width) + "".join(f"{published.label(method):>{wide}}" for method in study.attempts)]
    for group in study.groups:
        cells = (f"{row['rms_mm']:{wide}.2f}" for row in where(tables.errors, group=group))
        lines.append(group.ljust(width) + "".join(cells))
    return "\n".join(lines)


def _examples(study: Study) -> list[Example]:
    """The median fraction of each group and the worst of all, by the sum of the methods' RMS errors."""
    total_mm = [sum(summarise([one]).rms_mm for one in made) for made in zip(*study.attempts.values(), strict=True)]
    by_error = sorted(range(len(total_mm)), key=total_mm.__getitem__)
    chosen = []
    for group in study.groups:
        members = [index for index in by_error if study.fractions[index].group == group]
        chosen.append((f"Figure 3. The median fraction of {group}", members[(len(members) - 1) // 2], False))
    chosen.append(("Figure 5. The worst fraction, around its largest error", by_error[-1], True))
    return [
        Example(title, study.fractions[index].name, figure_uri(trajectory_figure(study, index, around_worst)))
        for title, index, around_worst in chosen
    ]


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return as_text(value)
    if value is None or math.isnan(value):
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _number(row: Row, column: str, scale: float = 1.0, digits: int = 2) -> str:
    value = row.get(column, math.nan) * scale
    return "–" if math.isnan(value) else f"{value:z.{digits}f}"
