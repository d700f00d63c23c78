"""The static test: a still phantom at the isocentre and moved each way along each axis, or moved once along all."""

from pathlib import Path

import numpy as np

from kvtrack.errors import InputError
from kvtrack.geometry import Floats, Vector
from kvtrack_tools.qa.causes import along_axes
from kvtrack_tools.qa.criteria import Criteria
from kvtrack_tools.qa.findings import Check, Curves, Findings, check
from kvtrack_tools.qa.measures import DIRECTIONS, agreement, coverage
from kvtrack_tools.qa.readings import why_misplaced
from kvtrack_tools.reports.timeline import Timeline
from kvtrack_tools.reports.timelines import open_timeline

MOVE_MM = (2.0, 20.0)


def static_test(runs: dict[str, Path], shift_mm: float, criteria: Criteria) -> Findings:
    """`runs` are by the keys of DIRECTIONS, which are the patient's own."""
    timelines = {place: open_timeline(runs[place]) for place in DIRECTIONS if place in runs}
    _check_belong_together(timelines)
    missing = ", ".join(f"--{place}" for place in DIRECTIONS if place not in runs)
    evidence = [
        check("Positions measured", len(timelines), ("at least", len(DIRECTIONS), ""), f"Not given: {missing}."),
        *coverage(list(timelines.values()), ", worst position"),
    ]
    places = {
        "At the isocentre" if place == "isocentre" else f"{shift_mm:g} mm {place}": (
            timeline,
            shift_mm * np.array(DIRECTIONS[place], np.float64),
        )
        for place, timeline in timelines.items()
    }
    return _judge(places, evidence, criteria, "Tracked positions: " + ", ".join(timelines))


def one_position_test(run: Path, moved_mm: Vector, criteria: Criteria) -> Findings:
    """`moved_mm` is towards the patient's left, superior and anterior."""
    sizes_mm = np.sort(np.abs(moved_mm))
    if not (MOVE_MM[0] <= sizes_mm[0] and sizes_mm[-1] <= MOVE_MM[1] and np.diff(sizes_mm).min() >= criteria.mean_mm):
        needs = f"{MOVE_MM[0]:g} to {MOVE_MM[1]:g} mm along each axis, with sizes {criteria.mean_mm:g} mm or more apart"
        raise InputError("--moved-mm", f"move {needs}, or a reversed or swapped axis could pass")
    timeline, true_mm = open_timeline(run), np.array(moved_mm)
    places = {f"At {along_axes(true_mm)}": (timeline, true_mm)}
    findings = _judge(places, coverage([timeline]), criteria, "Tracked positions")
    findings.test = "one-position static"
    findings.notes.append("One position cannot tell an error of origin from one of scale. Seven positions can.")
    return findings


def _judge(
    places: dict[str, tuple[Timeline, Floats]], evidence: list[Check], criteria: Criteria, label: str
) -> Findings:
    timelines, stated_mm = [one for one, _ in places.values()], np.array([mm for _, mm in places.values()])
    measured_mm = [timeline.rows["position_mm"][timeline.tracked] * timeline.signs for timeline in timelines]
    cause = why_misplaced(measured_mm, stated_mm)
    findings = Findings("static", timelines, facts={"Axes": "the patient's: + is left, superior, anterior"})
    findings.sections["Evidence"] = evidence
    for title, (timeline, true_mm) in places.items():
        every_row, signs = np.ones(len(timeline.rows), bool), timeline.signs
        findings.sections[title] = agreement(timeline, every_row, true_mm * signs, criteria, signs, known_cause=cause)
    true_mm = np.repeat(stated_mm, list(map(len, measured_mm)), axis=0)
    findings.curves = Curves(np.arange(len(true_mm), dtype=np.float64), np.concatenate(measured_mm), true_mm, label)
    return findings


def _check_belong_together(timelines: dict[str, Timeline]) -> None:
    first_place, first = next(iter(timelines.items()))
    places: dict[object, str] = {}
    for place, timeline in timelines.items():
        if (other := places.setdefault(timeline.name if timeline.parts else timeline.path.resolve(), place)) != place:
            raise InputError(f"--{place}", f"the same record as --{other}; each position needs its own")
        markers = [one.plan and one.plan.markers for one in (timeline, first)]
        if markers[0] != markers[1] or timeline.patient_position != first.patient_position:
            raise InputError(f"--{place}", f"recorded with another plan than --{first_place}")
