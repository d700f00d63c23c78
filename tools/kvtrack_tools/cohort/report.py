"""Writes a cohort's CSV files and its page."""

import math
from pathlib import Path

from matplotlib.figure import Figure

from kvtrack.tables import AXES, AXIS_ENDS
from kvtrack_tools.analysis.table_files import write_table
from kvtrack_tools.cohort.fraction import DISTANCES_MM
from kvtrack_tools.cohort.tables import SHARED_TABLES, Cohort
from kvtrack_tools.reports.page import AXIS_COLOURS, figure_uri, new_figure, write_page

REPORT_NAME = "report.html"
FILE_NAMES = (REPORT_NAME, *(f"{name}.csv" for name in SHARED_TABLES))
MOST_NAMED = 40


def write_cohort(folder: Path, cohort: Cohort, skip_s: float) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in SHARED_TABLES:
        write_table(folder / f"{name}.csv", getattr(cohort, name))
    write_page(
        folder / REPORT_NAME,
        "cohort.html",
        cohort=cohort,
        skip_s=skip_s,
        axes=AXES,
        distances_mm=DISTANCES_MM,
        means_picture=figure_uri(_means_figure(cohort)),
        duty_picture=figure_uri(_duty_figure(cohort)),
        number=_number,
    )


def summary(cohort: Cohort) -> str:
    """For the terminal."""
    left_out = f"; {cohort.untracked} more had nothing tracked" if cohort.untracked else ""
    lines = [f"Patients: {len(cohort.patients)}. Fractions: {len(cohort.fractions)}{left_out}."]
    if len(cohort.patients) < 2:
        return f"{lines[0]} A margin needs at least two patients."
    lines.append("Margin, mm".ljust(16) + "".join(f"{axis.upper():>6}" for axis in AXES))
    for gating, rows in cohort.margins.groupby("gating", sort=False):
        lines.append(f"{gating} gating".ljust(16) + "".join(f"{_number(mm, 1):>6}" for mm in rows["margin_mm"]))
    return "\n".join(lines)


def _number(value: float, digits: int = 2) -> str:
    return "–" if math.isnan(value) else f"{value:z.{digits}f}"


def _means_figure(cohort: Cohort) -> Figure:
    figure, patients = new_figure(height_in=5.5), cohort.patients
    numbers = {name: number for number, name in enumerate(patients["patient"], 1)}
    for axes, (label, colour) in zip(figure.subplots(3, sharex=True), AXIS_COLOURS.items(), strict=True):
        column = f"{label.lower()}_mean_mm"
        axes.axhline(0, color="#999", linewidth=0.8)
        axes.plot(cohort.fractions["patient"].map(numbers), cohort.fractions[column], ".", color=colour, alpha=0.5)
        axes.plot(list(numbers.values()), patients[column], "k_", markersize=12)
        axes.set_ylabel(f"{label}, mm\n(+ {AXIS_ENDS[label][0]})")
    if len(numbers) <= MOST_NAMED:
        axes.set_xticks(list(numbers.values()), list(numbers), rotation=90 * (len(numbers) > MOST_NAMED / 2))
    axes.set(xlabel="Patient", xlim=(0.5, len(numbers) + 0.5))
    return figure


def _duty_figure(cohort: Cohort) -> Figure:
    figure, table = new_figure(height_in=3.4), cohort.duty_cycle
    duty, margin = figure.subplots(1, 2, sharex=True)
    duty.plot(table["tolerance_mm"], 100 * table["duty_cycle"], "k.-", label="Mean over fractions")
    duty.plot(table["tolerance_mm"], 100 * table["duty_cycle_p10"], "k.:", label="Nine fractions in ten exceed")
    duty.set(ylabel="Duty cycle, %", ylim=(0, 103))
    for label, colour in AXIS_COLOURS.items():
        margin.plot(table["tolerance_mm"], table[f"{label.lower()}_margin_mm"], ".-", color=colour, label=label)
    margin.set(ylabel="Margin, mm", ylim=(0, None))
    for axes in (duty, margin):
        axes.set(xlabel="Gate, ± mm on each axis", xlim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend(frameon=False, loc="lower right")
    return figure
