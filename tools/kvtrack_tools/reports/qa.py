"""A QA test's findings, as a page and as text."""

from datetime import datetime
from pathlib import Path

import numpy as np

from kvtrack.errors import printable
from kvtrack_drivers.identity import without_identity
from kvtrack_tools.qa.criteria import Criteria
from kvtrack_tools.qa.findings import Curves, Findings
from kvtrack_tools.reports.fraction_picture import mark_holds_and_shifts
from kvtrack_tools.reports.new_files import new_private_file
from kvtrack_tools.reports.page import AXIS_COLOURS, figure_uri, new_figure, write_page

GAP_S = 1.5


def write_qa_report(findings: Findings, criteria: Criteria, wanted: Path) -> Path:
    curves = findings.curves
    picture = _picture(findings, curves) if curves and len(curves.x) else None
    path = new_private_file(wanted)
    made = f"{datetime.now():%Y-%m-%d %H:%M}"
    facts = {name: printable(words) for name, words in findings.facts.items()}  # a file's name may not be UTF-8
    write_page(
        path,
        "qa.html",
        findings=findings,
        facts=facts,
        criteria=criteria,
        advice=_advice(findings),
        notes=_notes(findings),
        picture=picture,
        made=made,
        masked=lambda path: without_identity(Path(path).name),
    )
    return path


def summary(findings: Findings, criteria: Criteria) -> str:
    lines = [f"{name}: {words}" for name, words in findings.facts.items()]
    for title, checks in findings.sections.items():
        lines.append(title)
        for check in checks:
            figures = ", ".join(map(check.shown, check.values))
            lines.append(f"  {check.verdict}  {check.name}: {figures} ({check.tolerance})")
    verdict = f"{'PASS' if findings.passed else 'FAIL'}: {findings.test} test, {criteria.name} criteria"
    lines += [
        "",
        *_notes(findings),
        *(f"Advice: {words}" for words in _advice(findings)),
        verdict + ", SIMULATED input" * findings.simulated,
    ]
    return "\n".join(map(printable, lines))


def _notes(findings: Findings) -> list[str]:
    notes = list(findings.notes)
    if not all(timeline.parts for timeline in findings.timelines):
        notes.append("These are offline results: they test the images and the analysis, but not the live service.")
    if not all(timeline.software for timeline in findings.timelines):
        notes.append("No run.json lies beside the positions, so a 3 mm gate and head first supine are assumed.")
    return notes


def _advice(findings: Findings) -> list[str]:
    return list(dict.fromkeys(check.advice for check in findings.failures if check.advice))


def _picture(findings: Findings, curves: Curves) -> str:
    shown = [(k, *axis) for k, axis in enumerate(AXIS_COLOURS.items()) if np.isfinite(curves.measured_mm[:, k]).any()]
    figure = new_figure(9, 1.5 + 1.4 * len(shown))
    all_axes = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
    gaps = np.flatnonzero(np.diff(curves.x) > GAP_S) + 1
    for axes, (k, name, colour) in zip(all_axes, shown, strict=True):
        true_mm = np.insert(curves.true_mm[:, k], gaps, np.nan)
        axes.plot(
            np.insert(curves.x, gaps, np.nan), true_mm, color="0.2", linewidth=1, label=curves.true_label, zorder=3
        )
        axes.plot(curves.x, curves.measured_mm[:, k], ".", color=colour, markersize=4, label="tracked")
        axes.set_ylabel(f"{name} (mm)")
        low, high = axes.get_ylim()
        axes.set_ylim(min(low, -2), max(high, 2))
        if findings.test in ("interruption", "daily"):
            mark_holds_and_shifts(axes, findings.timelines[0])
    all_axes[-1].set_xlabel(curves.x_label)
    figure.align_ylabels()
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=4, frameon=False)
    return figure_uri(figure)
