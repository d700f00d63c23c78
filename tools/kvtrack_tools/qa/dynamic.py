"""The dynamic and interruption tests: tracked positions against the trace that the platform played."""

import itertools
from datetime import time
from pathlib import Path

import numpy as np

from kvtrack.safety.result import Hold
from kvtrack_tools.qa.causes import along_axes
from kvtrack_tools.qa.couch_moves import reversed_signs
from kvtrack_tools.qa.criteria import Criteria
from kvtrack_tools.qa.findings import Check, Findings, check
from kvtrack_tools.qa.measures import why_held
from kvtrack_tools.qa.played_trace import PlayedTrace
from kvtrack_tools.qa.readings import allowing
from kvtrack_tools.reports.timelines import open_timeline

LEAST_SHIFT_MM = 2.0


def dynamic_test(
    run: Path, trace_file: Path, started: time | None, criteria: Criteria, restarted: bool = False
) -> Findings:
    played = PlayedTrace(open_timeline(run), trace_file, started, restarted, criteria)
    return played.findings("dynamic", {allowing("Against the trace", played.reading): played.agreement()})


def interruption_test(
    run: Path, trace_file: Path, started: time | None, criteria: Criteria, restarted: bool = False
) -> Findings:
    played = PlayedTrace(open_timeline(run), trace_file, started, restarted, criteria)
    edges_s = itertools.pairwise([-np.inf, *(move.at_s for move in played.moves), np.inf])
    sections = {}
    for number, (from_s, until_s) in enumerate(edges_s):
        title = f"After couch shift {number}" if number else "Before any couch shift"
        title += " as the images show it" if number and played.moves[number - 1].mistake else ""
        sections[allowing(title, played.reading)] = played.agreement(from_s, until_s)
    findings = played.findings("interruption", sections | {"Holds": _hold_checks(played, criteria)})
    for number, move in enumerate(played.moves, 1):
        source = "typed" if move.typed else "from the frames"
        findings.facts[f"Couch shift {number}"] = f"{along_axes(move.entered_mm)} at {move.at_s:.1f} s, {source}"
    return findings


def _hold_checks(played: PlayedTrace, criteria: Criteria) -> list[Check]:
    timeline, moves = played.timeline, played.moves
    rows, permitted = timeline.rows, timeline.permitted & timeline.tracked
    outside = (rows["hold"] == Hold.OUTSIDE_GATE) & np.logical_or.accumulate(permitted)
    beyond_mm = timeline.beyond_gate_mm(played.true_mm[permitted & played.playing & ~rows["in_grace"]])
    furthest = check(
        "Furthest truly beyond the gate with the beam permitted",
        beyond_mm.max(initial=0),
        ("under", criteria.mean_mm + criteria.sd_mm, "mm"),
        played.why_permitted_outside(),
    )
    checks = [
        check(
            "Frames held for leaving the gate, after a permit",
            outside.sum(),
            ("at least", 1, ""),
            "No interruption was rehearsed. Have the beam permitted first, with a trace that then leaves the gate.",
        ),
        check(
            "Largest couch shift",
            max((np.abs(move.entered_mm).max() for move in moves), default=0.0),
            ("at least", LEAST_SHIFT_MM, "mm"),
            "Shift the couch during the hold. Enter it with `kvtrack ctl couch`, unless the frames carry it.",
        ),
        *played.or_restarted([furthest]),
    ]
    if moves:
        again = (permitted & (rows["at_s"] > moves[-1].until_s)).sum()
        resumed = check("Frames permitted after the last shift", again, ("at least", 1, ""), _why_still_held(played))
        checks.insert(2, resumed.excused() if played.misentered else resumed)
    return checks


def _why_still_held(played: PlayedTrace) -> str:
    timeline, move = played.timeline, played.moves[-1]
    after = timeline.rows["at_s"] > move.until_s
    if not (after & timeline.is_frame).any():
        return "Start kV after the shift, resume, and go on imaging."
    if (after & timeline.tracked).any():
        at_mm = np.median(timeline.rows["position_mm"][after & timeline.tracked], axis=0)
        outside, if_reversed = (timeline.beyond_gate_mm(mm) > 0 for mm in (at_mm, at_mm - 2 * move.entered_mm))
        if wrong := np.flatnonzero(outside & ~if_reversed).tolist():
            return (
                f"{reversed_signs(wrong).capitalize()}: the couch moved as stated, but took the phantom further out, "
                f"to {along_axes(at_mm)}. Compare the shift that was made with the one that status suggested."
            )
        after &= timeline.tracked
    return f"The beam was not permitted after the shift. {why_held(timeline, after)}"
