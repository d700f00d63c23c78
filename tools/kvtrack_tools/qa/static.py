"""The static test: a still phantom at the isocentre, and moved each way along each axis."""

from pathlib import Path

import numpy as np

from kvtrack.errors import InputError
from kvtrack.tables import AXIS_LABELS
from kvtrack_tools.qa.criteria import Criteria
from kvtrack_tools.qa.findings import Curves, Findings, check, mean_or_nan
from kvtrack_tools.qa.measures import DIRECTIONS, agreement, coverage
from kvtrack_tools.reports.fraction_timeline import Timeline


def static_test(records: dict[str, Path], shift_mm: float, criteria: Criteria) -> Findings:
    """`records` are by the keys of DIRECTIONS, which are the patient's own."""
    timelines = {place: Timeline(records[place]) for place in DIRECTIONS if place in records}
    _check_belong_together(timelines)
    findings = Findings(
        "static", list(timelines.values()), facts={"Axes": "the patient's: + is left, superior, anterior"}
    )
    missing = ", ".join(f"--{place}" for place in DIRECTIONS if place not in records)
    findings.sections["Evidence"] = [
        check("Positions measured", len(timelines), ("at least", len(DIRECTIONS), ""), f"Not given: {missing}."),
        *coverage(findings.timelines, ", worst position"),
    ]
    curves = []
    for place, timeline in timelines.items():
        true_mm = shift_mm * np.array(DIRECTIONS[place], np.float64)
        measured_mm = timeline.rows["position_mm"][timeline.tracked] * timeline.signs
        mean, *others = agreement(measured_mm - true_mm, criteria)
        if mean_or_nan(measured_mm) @ true_mm < -(shift_mm**2) / 2:
            axis = AXIS_LABELS[np.abs(true_mm).argmax()]
            mean = mean._replace(advice=f"{axis} reads reversed. Check the moves made, then the site file's signs.")
        findings.sections["At the isocentre" if place == "isocentre" else f"{shift_mm:g} mm {place}"] = [mean, *others]
        curves.append((measured_mm, np.broadcast_to(true_mm, measured_mm.shape)))
    measured_mm, true_mm = map(np.concatenate, zip(*curves, strict=True))
    label = "Tracked frames: " + ", ".join(timelines)
    findings.curves = Curves(np.arange(len(true_mm), dtype=np.float64), measured_mm, true_mm, label)
    return findings


def _check_belong_together(timelines: dict[str, Timeline]) -> None:
    first_place, first = next(iter(timelines.items()))
    places: dict[str, str] = {}
    for place, timeline in timelines.items():
        if (other := places.setdefault(timeline.name, place)) != place:
            raise InputError(f"--{place}", f"the same record as --{other}; each position needs its own")
        if (timeline.plan.markers, timeline.plan.patient_position) != (first.plan.markers, first.plan.patient_position):
            raise InputError(f"--{place}", f"recorded with another plan than --{first_place}")
