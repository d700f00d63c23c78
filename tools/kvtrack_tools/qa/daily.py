"""The daily check: a still phantom is moved out of the gate and back, to rehearse a beam hold."""

import json
import math
from pathlib import Path

import numpy as np

from kvtrack.errors import InputError
from kvtrack.geometry import Floats
from kvtrack.safety.result import Hold
from kvtrack_drivers.tables.table import read_lines
from kvtrack_tools.qa.criteria import Criteria
from kvtrack_tools.qa.findings import Check, Curves, Findings, check
from kvtrack_tools.qa.measures import DIRECTIONS, agreement, coverage, own_delay
from kvtrack_tools.qa.readings import why_misplaced
from kvtrack_tools.reports.recorded_timeline import RecordedTimeline
from kvtrack_tools.reports.timeline import Mask, Rows
from kvtrack_tools.reports.timelines import on_the_hosts_clock, open_timeline

TRAVEL_S = 2.0
"""Frames this near to the middle of a move are not compared."""
LEAST_FRAMES = 20
DEPARTED_MM = 2.0


def daily_test(run: Path, moved: str, shift_mm: float, controller_log: Path | None, criteria: Criteria) -> Findings:
    timeline = open_timeline(run)
    tracked, signs = timeline.tracked, timeline.signs
    at_s, measured_mm = timeline.rows["at_s"], timeline.rows["position_mm"] * signs
    move_mm = shift_mm * np.array(DIRECTIONS[moved], np.float64)
    if timeline.beyond_gate_mm(move_mm * signs).max() <= 0:
        raise InputError("--shift-mm", f"{shift_mm:g} mm {moved} is inside this record's gate, so it holds nothing")
    left_s, back_s = _moves_s(at_s[tracked], measured_mm[tracked])
    unseen_s = TRAVEL_S + (timeline.kv_interval_s or 0.0)  # a move shows only at the next frame
    before, after = at_s < left_s - unseen_s, at_s > back_s + TRAVEL_S
    away = (at_s > left_s + TRAVEL_S) & (at_s < back_s - unseen_s)
    findings = Findings("daily", [timeline], facts={"Axes": "the patient's: + is left, superior, anterior"})
    cause = why_misplaced([measured_mm[before & tracked], measured_mm[away & tracked]], np.outer([0, 1], move_mm))
    true_mm = np.outer(away, move_mm)
    places = {"At the isocentre": before, f"{shift_mm:g} mm {moved}": away, "Back at the isocentre": after}
    for title, among in places.items():
        findings.sections[title] = agreement(timeline, among, true_mm * signs, criteria, signs, LEAST_FRAMES, cause)
    if not math.isfinite(left_s):  # the hold's own check says so, and more frames would not help
        for title in list(findings.sections)[-2:]:
            findings.sections[title] = [one._replace(advice="") for one in findings.sections[title]]
    findings.sections["Rehearsed hold"] = _hold_checks(timeline.rows, before & tracked, away & tracked, after & tracked)
    if delay := own_delay(timeline, criteria):
        findings.sections["Delay"] = delay
    findings.sections["Evidence"] = coverage([timeline])
    if controller_log:
        findings.facts["Controller's log"] = controller_log.name
        record = on_the_hosts_clock(timeline, "--controller-log")
        findings.sections["Controller"] = _controller_checks(controller_log, record, (left_s, back_s), criteria)
    findings.notes.append("A record shows that the hold was sent. Only someone watching can say that the beam stopped.")
    findings.notes.append("A constant delay in the imager does not show here. The latency test measures that.")
    true_mm = np.where((before | away | after)[:, None], true_mm, np.nan)[tracked]
    findings.curves = Curves(at_s[tracked], measured_mm[tracked], true_mm)
    return findings


def _moves_s(at_s: Floats, measured_mm: Floats) -> tuple[float, float]:
    """When the phantom left and came back. Whichever way it seems to go, so that a wrong direction is shown as such."""
    if not len(at_s):
        return math.inf, math.inf
    distance_mm = np.linalg.norm(measured_mm - np.median(measured_mm[:LEAST_FRAMES], axis=0), axis=1)
    away_s = at_s[distance_mm > max(np.percentile(distance_mm, 95) / 2, DEPARTED_MM)]
    return (away_s[0], away_s[-1]) if len(away_s) else (math.inf, math.inf)


def _hold_checks(frames: Rows, before: Mask, away: Mask, after: Mask) -> list[Check]:
    permitted = frames["hold"] == Hold.NONE
    return [
        check(
            "Frames permitted before the move",
            permitted[before].sum(),
            ("at least", 1, ""),
            "A hold proves nothing unless the beam was permitted. Wait for the permit, or resume, before the move.",
        ),
        check(
            "Frames held for being outside the gate",
            (frames["hold"][away] == Hold.OUTSIDE_GATE).sum(),
            ("at least", 1, ""),
            "No hold was rehearsed. Move the phantom out of the gate for ten seconds, or past any grace time.",
        ),
        check(
            "Frames permitted while moved, grace aside",
            (permitted & ~frames["in_grace"])[away].sum(),
            ("at most", 0, ""),
        ),
        check(
            "Frames permitted after the return",
            permitted[after].sum(),
            ("at least", 1, ""),
            "Move the phantom back, resume, and go on imaging.",
        ),
    ]


def _controller_checks(
    path: Path, timeline: RecordedTimeline, away_s: tuple[float, float], criteria: Criteria
) -> list[Check]:
    """From the frame that ended the last permit before the return, to the controller's last change to held."""
    decided_s, permits = _read_controller_log(path)
    decided_s -= timeline.started.timestamp()
    rows, (left_s, back_s) = timeline.rows, away_s
    permit_ends = np.flatnonzero(timeline.permitted[:-1] & (rows["at_s"][:-1] < back_s - TRAVEL_S)) + 1
    controller_ends = np.flatnonzero(permits & (decided_s >= 0) & (decided_s < back_s - TRAVEL_S)) + 1
    reaction_ms = math.nan
    if math.isfinite(left_s) and len(permit_ends) and len(controller_ends) and controller_ends[-1] < len(decided_s):
        row = rows[permit_ends[-1]]
        reaction_ms = 1000 * (decided_s[controller_ends[-1]] - (row["arrived_s"] if row["source"] else row["at_s"]))
    advice = "The log must be of this run and on this host's clock, and show a permit, the hold and a permit again."
    again = permits & (decided_s > back_s - TRAVEL_S) & (decided_s < timeline.duration_s)
    return [
        check(
            "From the frame's arrival to the controller's hold",
            reaction_ms,
            ("within ±", criteria.latency_ms, "ms"),
            advice,
        ),
        check("Permits after the return", again.sum(), ("at least", 1, ""), advice),
    ]


def _read_controller_log(path: Path) -> tuple[Floats, Mask]:
    """Unix times, and whether the beam was permitted from each."""
    times_s, permits = [], []
    for number, line in enumerate(read_lines(path), 1):
        if line.strip():
            try:
                fields = json.loads(line)
                times_s.append(float(fields["at"]))
                permits.append({"permitted": True, "held": False}[fields["beam"]])
            except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
                raise InputError(path, "not a line as `kvtrack controller` prints it", f"line {number}") from None
    return np.array(times_s, np.float64), np.array(permits, bool)
