"""The latency test: how far the positions, as they were sent, lag a reference log on the host's clock."""

from pathlib import Path

import numpy as np

from kvtrack.errors import InputError
from kvtrack.geometry import Floats
from kvtrack.tables import AXIS_LABELS
from kvtrack_drivers.tables.table import Table, mostly_numbers
from kvtrack_drivers.tables.trace_file import Trace
from kvtrack_tools.qa.alignment import Misfit, align, alignment_checks, lag_evidence, read_axes
from kvtrack_tools.qa.criteria import Criteria
from kvtrack_tools.qa.findings import Check, Curves, Findings, check
from kvtrack_tools.qa.measures import LEAST_FRAMES, spread_checks, tracked_share
from kvtrack_tools.qa.readings import allowing, direction_check
from kvtrack_tools.reports.recorded_timeline import RecordedTimeline
from kvtrack_tools.reports.timeline import SOURCE_NAMES, Rows
from kvtrack_tools.reports.timelines import on_the_hosts_clock, open_timeline

LAGS_S = (-2.0, 10.0)
"""The lags that are searched."""
MAX_HOURS = 4
MAX_TRAVEL_MM = 1000
LEAST_CYCLES = 5
LEAST_SD_MM = 2.0
LONGEST_GAP_S = 0.5
TO_MAKE_UNIQUE = "Stop the platform while kV and the log run on for ten seconds."


def latency_test(run: Path, reference_file: Path, reference_delay_ms: float, criteria: Criteria) -> Findings:
    timeline = on_the_hosts_clock(open_timeline(run), "the latency test")
    logged_s, logged_mm = _read_reference(reference_file, timeline)
    logged_s -= reference_delay_ms / 1000
    rows = timeline.rows[timeline.tracked & (timeline.rows["markers_seen"] != 0)]
    # Only rows that the log covers at every lag, or its own ends would pass for the platform starting and stopping.
    rows = rows[(rows["at_s"] - LAGS_S[1] >= logged_s[0]) & (rows["at_s"] - LAGS_S[0] <= logged_s[-1])]
    # Each source has a delay of its own. A coasted position has none to measure.
    by_source = {name: rows[rows["source"] == source] for source, name in SOURCE_NAMES.items() if source != "coast"}
    (main_name, rows), *others = sorted(by_source.items(), key=lambda named: -len(named[1]))
    findings = Findings("latency", [timeline], facts={"Reference": reference_file.name})
    findings.notes.append("The linac's own time to act on a message comes on top.")
    advice = f"Start the log {LAGS_S[1]:g} s before the target is tracked, and stop it last. Use continuous kV."
    evidence = [
        tracked_share([timeline]),
        check("Frames within the log", len(rows), ("at least", LEAST_FRAMES, ""), advice),
    ]
    if len(rows) < LEAST_FRAMES:
        findings.sections["Evidence"] = evidence
        return findings

    sent_s, sent_mm = rows["at_s"], rows["position_mm"]
    axis = int(sent_mm.std(axis=0).argmax())
    along, reference = np.eye(3)[axis], _along_one_axis(logged_s, logged_mm, axis)

    def misfit(of: Rows) -> Misfit:
        of = of.copy()
        of["position_mm"] *= along
        return Misfit(of["at_s"], of, reference, (logged_s[0] + LAGS_S[0], logged_s[0] + LAGS_S[1]))

    reading = read_axes([main := misfit(rows)])
    alignment = align(main, reading)
    lag_ms = 1000 * (alignment.start_s - logged_s[0])
    true_mm = main.truth_mm(alignment.start_s, reading)[:, axis]
    zero_mm = np.mean(sent_mm[:, axis] - true_mm)  # a reference has a zero of its own
    _, sd = spread_checks((sent_mm[:, axis] - true_mm)[:, None], criteria, " at that lag")
    unlike = "The positions do not follow the log. Check that it is of this run, and in millimetres."
    others = [(name, own) for name, own in others if len(own) >= LEAST_FRAMES]
    lags = latency_checks(f"Phase lag of {main_name}" if others else "Phase lag", lag_ms, criteria)
    for name, own in others:
        own_lag_ms = 1000 * (align(misfit(own), reading).start_s - logged_s[0])
        lags += latency_checks(f"Phase lag of {name}", own_lag_ms, criteria)
    findings.sections = {
        "Directions": [direction_check(reading, "the log's direction", (along > 0).tolist())],
        allowing("Latency", reading): [*lags, sd._replace(advice=unlike)],
        "Evidence": evidence + _motion_checks(true_mm, logged_s, sent_s),
        "Clock alignment": lag_evidence(alignment, TO_MAKE_UNIQUE)[1:] + alignment_checks(alignment),
    }
    waiting_ms = 500 * np.median(np.diff(sent_s))
    findings.facts |= {
        "Axis": AXIS_LABELS[axis],
        "Reference's own delay": f"{reference_delay_ms:g} ms, included in the lag",
        "Mean age of a position in use": f"{lag_ms + waiting_ms:.0f} ms: the lag and half a frame period",
    }
    shown, now_mm = np.where(along, 1, np.nan), main.truth_mm(logged_s[0], reading) + zero_mm
    findings.curves = Curves(sent_s, sent_mm * shown, now_mm * shown, true_label=allowing("phantom", reading))
    return findings


def _along_one_axis(logged_s: Floats, logged_mm: Floats, axis: int) -> Trace:
    """The log's motion along `axis`; or along its own largest, if it has three and hardly moves along that one."""
    motion_mm, column = logged_mm.std(axis=0), 0
    if len(motion_mm) == 3:
        axis = column = axis if motion_mm[axis] > motion_mm.max() / 2 else int(motion_mm.argmax())
    return Trace(logged_s - logged_s[0], np.outer(logged_mm[:, column], np.eye(6)[axis]))


def latency_checks(name: str, lag_ms: float, criteria: Criteria) -> list[Check]:
    late = "Positions are late. `kvtrack report` gives kvtrack's own share; the rest is the imager's and the network's."
    early = "Positions cannot come before the motion. The reference is late or on another clock."
    return [
        check(name, lag_ms, ("under", criteria.latency_ms, "ms"), late),
        check(f"{name}, as a test of the clocks", lag_ms, ("at least", 0, "ms"), early),
    ]


def _motion_checks(true_mm: Floats, logged_s: Floats, sent_s: Floats) -> list[Check]:
    swing = (true_mm - true_mm.mean()) / (true_mm.std() or 1)
    half_cycles = int(np.count_nonzero(np.diff(swing[np.abs(swing) > 0.5] > 0)))
    used = (logged_s[1:] > sent_s[0] - LAGS_S[1]) & (logged_s[:-1] < sent_s[-1])
    advice = "Play a sinusoid of about ±10 mm and 4 s for a minute, and log it in millimetres."
    return [
        check("Cycles compared", half_cycles // 2, ("at least", LEAST_CYCLES, ""), advice),
        check("SD of the reference", true_mm.std(), ("at least", LEAST_SD_MM, "mm"), advice),
        check(
            "Longest gap in the log",
            1000 * np.diff(logged_s)[used].max(),
            ("under", 1000 * LONGEST_GAP_S, "ms"),
            "Log the reference ten or more times a second, with times to the millisecond.",
        ),
    ]


def check_length(source: Path, duration_s: float) -> None:
    if duration_s > 3600 * MAX_HOURS:
        raise InputError(source, f"lasts more than {MAX_HOURS} hours; times must be in seconds")


def _read_reference(path: Path, timeline: RecordedTimeline) -> tuple[Floats, Floats]:
    """Times since the record began, and one or three positions for each."""
    table = Table(path, mostly_numbers, "row of a time and a position, or of a time and LR, SI and AP")
    values = table.full_rows(("time", "position") if table.width == 2 else ("time", "lr", "si", "ap"))
    time_s, logged_mm = values[:, 0], values[:, 1:]
    if len(time_s) < 2:
        raise InputError(path, "a log needs at least two rows")
    if (logged_mm.max(axis=0) - MAX_TRAVEL_MM > logged_mm.min(axis=0)).any():
        raise InputError(path, f"positions span more than {MAX_TRAVEL_MM} mm; they must be in millimetres")
    table.check_rising(time_s)
    check_length(path, time_s[-1] - time_s[0])
    for began_s in (timeline.started.timestamp(), timeline.parts[0].header.began_s):
        if time_s[0] < began_s + timeline.duration_s and time_s[-1] > began_s:
            return time_s - began_s, logged_mm - logged_mm[0]
    span = f"{timeline.started.timestamp():.0f} to {timeline.started.timestamp() + timeline.duration_s:.0f}"
    raise InputError(
        path, f"does not overlap the record ({span} in Unix time); use the host's Unix or monotonic seconds"
    )
