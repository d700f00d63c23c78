"""The latency test: how far the positions, as they were sent, lag a reference log on the host's clock."""

from pathlib import Path

import numpy as np

from kvtrack.errors import InputError
from kvtrack.geometry import Floats
from kvtrack.tables import AXIS_LABELS
from kvtrack_drivers.tables.table import Table, mostly_numbers
from kvtrack_drivers.tables.trace_file import Trace
from kvtrack_tools.qa.alignment import align, alignment_checks, lag_evidence
from kvtrack_tools.qa.criteria import Criteria
from kvtrack_tools.qa.findings import Check, Curves, Findings, check
from kvtrack_tools.qa.measures import LEAST_FRAMES, agreement, coverage
from kvtrack_tools.reports.fraction_timeline import Timeline

LAGS_S = (-2.0, 10.0)
"""The lags that are searched."""
MAX_HOURS = 4
MAX_TRAVEL_MM = 1000
LEAST_CYCLES = 5
LEAST_SD_MM = 2.0
LONGEST_GAP_S = 0.5
TO_MAKE_UNIQUE = "Stop the platform while kV and the log run on for ten seconds."


def latency_test(record: Path, reference_file: Path, reference_delay_ms: float, criteria: Criteria) -> Findings:
    timeline = Timeline(record)
    frames = timeline.rows[timeline.tracked]
    logged_s, logged_mm = _read_reference(reference_file, timeline)
    logged_s -= reference_delay_ms / 1000
    # Only frames that the log covers at every lag, or its own ends would pass for the platform starting and stopping.
    frames = frames[(frames["at_s"] - LAGS_S[1] >= logged_s[0]) & (frames["at_s"] - LAGS_S[0] <= logged_s[-1])]
    sent_s, sent_mm = frames["at_s"], frames["position_mm"]
    findings = Findings("latency", [timeline], facts={"Reference": reference_file.name})
    findings.notes.append("The linac's own time to act on a message comes on top.")
    tracked, _ = coverage([timeline])
    advice = f"Start the log {LAGS_S[1]:g} s before the target is tracked, and stop it last."
    findings.sections["Evidence"] = [
        tracked,
        check("Frames within the log", len(frames), ("at least", LEAST_FRAMES, ""), advice),
    ]
    if len(frames) < LEAST_FRAMES:
        return findings

    axis = int(sent_mm.std(axis=0).argmax())
    along = np.eye(6)[axis]
    reference = Trace(logged_s - logged_s[0], np.outer(logged_mm[:, min(axis, logged_mm.shape[1] - 1)], along))
    frames["position_mm"] *= along[:3]
    alignment = align(sent_s, frames, reference, (logged_s[0] + LAGS_S[0], logged_s[0] + LAGS_S[1]))
    lag_ms = 1000 * (alignment.start_s - logged_s[0])
    true_mm = reference.at(sent_s - alignment.start_s)[:, axis]
    zero_mm = np.mean(sent_mm[:, axis] - true_mm)  # a reference has a zero of its own
    _, sd, _ = agreement((sent_mm[:, axis] - true_mm)[:, None], criteria)
    findings.sections = {
        "Latency": [
            *latency_checks("Phase lag", lag_ms, criteria),
            sd._replace(name="SD of the difference at that lag"),
        ],
        "Evidence": findings.sections["Evidence"] + _motion_checks(true_mm, logged_s, sent_s),
        "Clock alignment": lag_evidence(alignment, TO_MAKE_UNIQUE)[1:] + alignment_checks(alignment),
    }
    waiting_ms = 500 * np.median(np.diff(sent_s))
    findings.facts |= {
        "Axis": AXIS_LABELS[axis],
        "Reference's own delay": f"{reference_delay_ms:g} ms, included in the lag",
        "Mean age of a position in use": f"{lag_ms + waiting_ms:.0f} ms: the lag and half a frame period",
    }
    shown = np.where(along[:3], 1, np.nan)
    findings.curves = Curves(sent_s, sent_mm * shown, (reference.at(sent_s - logged_s[0])[:, :3] + zero_mm) * shown)
    return findings


def latency_checks(name: str, lag_ms: float, criteria: Criteria) -> list[Check]:
    early = "Positions cannot come before the motion. The reference is late, reversed or on another clock."
    return [
        check(name, lag_ms, ("under", criteria.latency_ms, "ms")),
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


def _read_reference(path: Path, timeline: Timeline) -> tuple[Floats, Floats]:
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
