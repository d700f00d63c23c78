"""The study's results as rows, which become both the CSV files and the report's tables."""

import math
from typing import Any, NamedTuple

import numpy as np

from kvtrack.motion.settings import PUBLISHED_WINDOW_FRAMES
from kvtrack_tools.study import published
from kvtrack_tools.study.attempt import Attempt
from kvtrack_tools.study.fraction import TREATMENT_RATE_HZ
from kvtrack_tools.study.measures import AXES, motion_parameters, percentiles, spearman, summarise
from kvtrack_tools.study.runner import Study

Row = dict[str, Any]

RANKED = list(published.MOTION[published.CALYPSO])
"""Each (parameter, axis) of Tables 3 and 4."""


class Tables(NamedTuple):
    """Each is written as NAME.csv. Rows from the paper have its data set as their group."""

    fractions: list[Row]
    windows: list[Row]
    errors: list[Row]
    spearman: list[Row]
    motion: list[Row]


def tabulate(study: Study) -> Tables:
    fractions = _fractions(study)
    return Tables(fractions, _windows(study), *(table(study, fractions) for table in (_errors, _spearman, _motion)))


def where(rows: list[Row], **wanted: Any) -> list[Row]:
    return [row for row in rows if all(row[key] == value for key, value in wanted.items())]


def _fractions(study: Study) -> list[Row]:
    rows = []
    for index, fraction in enumerate(study.fractions):
        parameters = motion_parameters(fraction.treatment.truth_mm)
        best = min(study.attempts, key=lambda method: summarise([study.attempts[method][index]]).rms_mm)
        for method, attempts in study.attempts.items():
            mean_absolute_mm = np.abs(attempts[index].errors_mm).mean(axis=0)
            rows.append(
                {"group": fraction.group, "trace": fraction.name, "method": method, "cbct_lost": fraction.cbct_lost}
                | _error_cells([attempts[index]])
                | {"best": int(method == best)}
                | {f"{axis}_mean_absolute_mm": float(mean_absolute_mm[column]) for axis, column in AXES.items()}
                | {f"{axis}_{parameter}": value for (parameter, axis), value in parameters.items()}
            )
    return rows


def _error_cells(attempts: list[Attempt]) -> Row:
    inside = np.concatenate([attempt.distances_mm <= attempt.error95_mm for attempt in attempts])
    refused = np.concatenate([attempt.refused for attempt in attempts])
    shares = {"frames": len(inside), "inside_error95": float(inside.mean()), "refused": float(refused.mean())}
    return summarise(attempts)._asdict() | shares


def _windows(study: Study) -> list[Row]:
    return [
        {
            "method": method,
            "window_frames": window,
            "window_s": window / TREATMENT_RATE_HZ,
            "rms_mm": rms_mm,
            "chosen": int(window == used),
            "chosen_in_paper": int(window == PUBLISHED_WINDOW_FRAMES[method]),
        }
        for method, used in study.windows_frames.items()
        for window, rms_mm in study.sweep.get(method, {used: math.nan}).items()
    ]


def _errors(study: Study, fractions: list[Row]) -> list[Row]:
    rows = []
    for group in study.groups:
        for method in study.attempts:
            attempts = study.attempts_in(group, method)
            won = len(where(fractions, group=group, method=method, best=1))
            key = {"group": group, "method": method, "fractions": len(attempts)}
            rows.append(key | _error_cells(attempts) | {"best_in": won})
    for group, summaries in published.ERRORS.items():
        for method, summary in summaries.items():
            rows.append({"group": group, "method": method, "fractions": published.FRACTIONS[group]} | summary._asdict())
    return rows


def _spearman(study: Study, fractions: list[Row]) -> list[Row]:
    rows: list[Row] = []
    for group in study.groups:
        for method in study.attempts:
            own = where(fractions, group=group, method=method)
            for parameter, axis in RANKED:
                values = [row[f"{axis}_{parameter}"] for row in own]
                rho, p = spearman(values, [row[f"{axis}_mean_absolute_mm"] for row in own])
                key = {"group": group, "parameter": parameter, "axis": axis, "method": method}
                rows.append(key | {"rho": rho, "p": p, "stars": "**" if p < 0.001 else "*" if p < 0.05 else ""})
    for group, table in published.SPEARMAN.items():
        for (parameter, axis), cells in table.items():
            for method, cell in zip(published.PUBLISHED_METHODS, cells, strict=True):
                key = {"group": group, "parameter": parameter, "axis": axis, "method": method}
                rows.append(key | {"rho": float(cell.rstrip("*")), "stars": "*" * cell.count("*")})
    return rows


def _motion(study: Study, fractions: list[Row]) -> list[Row]:
    spreads = {}
    for group in study.groups:
        own = where(fractions, group=group, method=next(iter(study.attempts)))
        spreads[group] = {(name, axis): percentiles([row[f"{axis}_{name}"] for row in own]) for name, axis in RANKED}
    return [
        {"group": group, "parameter": parameter, "axis": axis, "p5": low, "p50": middle, "p95": high}
        for group, table in (spreads | published.MOTION).items()
        for (parameter, axis), (low, middle, high) in table.items()
    ]
