"""The dynamic and interruption tests: tracked positions against the trace that the platform played."""

import itertools
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kvtrack.errors import InputError
from kvtrack.geometry import Floats
from kvtrack.safety.result import Hold
from kvtrack_drivers.tables.trace_file import Trace, read_trace
from kvtrack_tools.qa.alignment import MOVES_MM, align, alignment_checks, lag_evidence
from kvtrack_tools.qa.criteria import Criteria
from kvtrack_tools.qa.findings import Check, Curves, Findings, check
from kvtrack_tools.qa.latency import LAGS_S, check_length, latency_checks
from kvtrack_tools.qa.measures import agreement, coverage, own_delay, taken_s
from kvtrack_tools.reports.fraction_figures import tracked_s
from kvtrack_tools.reports.fraction_timeline import Mask, Rows, Shift, Timeline

LEAST_OVERLAP_S = 30.0
LEAST_OVERLAP_PERCENT = 50
LEAST_SHIFT_MM = 2.0
ONE_MOVE_S = 10.0
"""Shifts closer together are one move: frames report a travelling couch in steps, and axes may be typed in turn."""
TO_MAKE_UNIQUE = "Play a patient's trace, or start the platform from rest once the target is tracked."


class Comparison(NamedTuple):
    """For each tracked frame."""

    frames: Rows
    true_mm: Floats
    playing: Mask
    """The platform is known to follow the trace only while it lasts."""

    def difference_mm(self, among: Mask | bool = True) -> Floats:
        return np.asarray((self.frames["position_mm"] - self.true_mm)[self.playing & among])


def dynamic_test(record: Path, trace_file: Path, started: time | None, criteria: Criteria) -> Findings:
    findings = Findings("dynamic", [Timeline(record)])
    comparison = _compare(findings, trace_file, started, criteria)
    findings.sections = {"Against the trace": agreement(comparison.difference_mm(), criteria)} | findings.sections
    return findings


def interruption_test(record: Path, trace_file: Path, started: time | None, criteria: Criteria) -> Findings:
    timeline = Timeline(record)
    findings = Findings("interruption", [timeline])
    comparison = _compare(findings, trace_file, started, criteria)
    moves, at_s = _moves(timeline), comparison.frames["at_s"]
    edges_s = itertools.pairwise([-np.inf, *(move.at_s for move in moves), np.inf])
    stretches = {
        f"After couch shift {number}" if number else "Before any couch shift": agreement(
            comparison.difference_mm((at_s >= from_s) & (at_s < until_s)), criteria
        )
        for number, (from_s, until_s) in enumerate(edges_s)
    }
    for number, move in enumerate(moves, 1):
        along = "LR {:+z.1f}, SI {:+z.1f}, AP {:+z.1f} mm".format(*move.shift_mm)
        findings.facts[f"Couch shift {number}"] = (
            f"{along} at {move.at_s:.1f} s, {'typed' if move.typed else 'from the frames'}"
        )
    findings.sections = stretches | {"Holds": _hold_checks(timeline, comparison, moves, criteria)} | findings.sections
    return findings


def _compare(findings: Findings, trace_file: Path, started: time | None, criteria: Criteria) -> Comparison:
    """Aligns the clocks, and adds to `findings` all that bears on whether the comparison can be believed."""
    timeline, trace = findings.timelines[0], read_trace(trace_file)
    check_length(trace_file, trace.duration_s)
    check_length(timeline.parts[0].record.folder, timeline.duration_s)
    frames = timeline.rows[timeline.tracked]
    time_s, couch_mm = taken_s(frames), _couch_mm(timeline, frames["at_s"])
    findings.facts |= {"Trace": trace_file.name, "Axes": "the room's: LR is X, SI is Y, AP is Z"}
    findings.sections["Evidence"] = evidence = coverage([timeline])
    if not len(frames):
        return Comparison(frames, couch_mm, np.zeros(0, bool))
    stated_s = None if started is None else _since_start_s(timeline, started, trace)
    between_s = None if stated_s is None else (stated_s + LAGS_S[0], stated_s + LAGS_S[1])
    on_the_couch = frames.copy()
    on_the_couch["position_mm"] -= couch_mm
    alignment = align(time_s, on_the_couch, trace, between_s)
    played_s = time_s - alignment.start_s
    playing = (played_s >= 0) & (played_s <= trace.duration_s)
    true_mm = trace.at(played_s)[:, :3] + couch_mm
    evidence += _overlap_checks(timeline, playing)
    findings.sections["Clock alignment"] = alignment_checks(alignment)
    findings.sections["Delay"] = [own_delay(timeline, criteria)]
    clock = (timeline.started + timedelta(seconds=alignment.start_s)).time().isoformat("milliseconds")
    findings.facts["Fitted offset"] = f"the trace began {alignment.start_s:+.3f} s from the record's start, at {clock}"
    if alignment.looped or alignment.rivals:
        findings.notes.append("The trace repeats, so the fitted offset may be that of another lap or cycle.")
    if alignment.motion_mm.max() < MOVES_MM:
        findings.notes.append(
            f"The phantom moved little (SD {alignment.motion_mm.max():.2f} mm). This run says nothing of larger moves, "
            "and a quiet stretch of another trace could have fitted too."
        )
    if stated_s is None:
        findings.notes.append("The fitted offset absorbs any constant delay. The latency test measures that.")
    else:
        lag_s = alignment.start_s - stated_s + np.mean(frames["at_s"] - time_s)
        findings.sections["Delay"] += latency_checks("Lag behind the stated start", 1000 * lag_s, criteria)
        findings.sections["Delay"] += lag_evidence(alignment, TO_MAKE_UNIQUE)
    if None in findings.sections["Clock alignment"][-1].values:
        findings.notes.append(
            "An axis that is not judged moves too little to show its direction. The static test does."
        )
    findings.curves = Curves(time_s, frames["position_mm"], np.where(playing[:, None], true_mm, np.nan))
    return Comparison(frames, true_mm, playing)


def _since_start_s(timeline: Timeline, clock: time, trace: Trace) -> float:
    day_s = timedelta(days=1).total_seconds()
    stated = datetime.combine(timeline.started.date(), clock, clock.tzinfo or timeline.started.tzinfo)
    since_s = ((stated - timeline.started).total_seconds() + day_s / 2) % day_s - day_s / 2
    if not -trace.duration_s < since_s < timeline.duration_s:
        raise InputError("--started", f"the trace would not overlap the record, which began at {timeline.started:%X}")
    return since_s


def _overlap_checks(timeline: Timeline, playing: Mask) -> list[Check]:
    advice = "The trace covers too little of the run. Check that it is the one played, and image while it plays."
    among = np.zeros(len(timeline.rows), bool)
    among[timeline.tracked] = playing
    return [
        check(
            "Time tracked while the trace played",
            tracked_s(timeline, among),
            ("at least", LEAST_OVERLAP_S, "s"),
            advice,
        ),
        check(
            "Tracked frames within the trace", 100 * playing.mean(), ("at least", LEAST_OVERLAP_PERCENT, "%"), advice
        ),
    ]


def _shifts(timeline: Timeline) -> list[Shift]:
    """Those before the first tracked frame set the phantom up, so they are no part of its displacement."""
    first_s = timeline.rows["at_s"][timeline.tracked].min(initial=np.inf)
    return [shift for shift in timeline.shifts if shift.at_s > first_s]


def _couch_mm(timeline: Timeline, at_s: Floats) -> Floats:
    shifts = _shifts(timeline)
    totals_mm = np.cumsum([(0.0, 0.0, 0.0), *(shift.shift_mm for shift in shifts)], axis=0)
    return np.asarray(totals_mm[np.searchsorted([shift.at_s for shift in shifts], at_s, "right")])


def _moves(timeline: Timeline) -> list[Shift]:
    moves: list[Shift] = []
    last_s = -np.inf
    for shift in _shifts(timeline):
        if shift.at_s - last_s < ONE_MOVE_S:
            moves[-1] = moves[-1]._replace(shift_mm=tuple(np.add(moves[-1].shift_mm, shift.shift_mm)))
        else:
            moves.append(shift)
        last_s = shift.at_s
    return moves


def _hold_checks(timeline: Timeline, comparison: Comparison, moves: list[Shift], criteria: Criteria) -> list[Check]:
    frames = comparison.frames
    permitted = frames["hold"] == Hold.NONE
    after_a_permit = np.logical_or.accumulate(permitted)
    outside = (frames["hold"] == Hold.OUTSIDE_GATE) & after_a_permit
    beyond_mm = timeline.beyond_gate_mm(comparison.true_mm[permitted & comparison.playing & ~frames["in_grace"]])
    largest_mm = max((np.abs(move.shift_mm).max() for move in moves), default=0.0)
    return [
        check(
            "Frames held for leaving the gate, after a permit",
            outside.sum(),
            ("at least", 1, ""),
            "No interruption was rehearsed. Have the beam permitted first, with a trace that then leaves the gate.",
        ),
        check(
            "Largest couch shift",
            largest_mm,
            ("at least", LEAST_SHIFT_MM, "mm"),
            "Shift the couch during the hold. Enter it with `kvtrack ctl couch`, unless the frames carry it.",
        ),
        check(
            "Frames permitted after the last shift",
            (permitted & (frames["at_s"] > moves[-1].at_s)).sum() if moves else np.nan,
            ("at least", 1, ""),
            "Resume after the shift, and go on imaging.",
        ),
        check(
            "Furthest truly beyond the gate with the beam permitted",
            beyond_mm.max(initial=0),
            ("under", criteria.mean_mm + criteria.sd_mm, "mm"),
        ),
    ]
