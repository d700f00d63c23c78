"""Tracking, inference and replay from Python. Each function runs what the command of its name runs."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from kvtrack.errors import InputError
from kvtrack.frame import Breathing, Frame, LostFrame
from kvtrack.plan import MAX_MARKERS, Plan
from kvtrack.record import Entry, Record
from kvtrack.settings import load
from kvtrack_drivers.tables.sightings_file import TableRow
from kvtrack_tools.analysis.arguments import as_path, one_or_many
from kvtrack_tools.analysis.changes import Change, changes, with_gate
from kvtrack_tools.analysis.offline import OfflinePipeline
from kvtrack_tools.analysis.recorded import Lazy, as_measured, record_at
from kvtrack_tools.analysis.replay import what_if
from kvtrack_tools.analysis.runs import AnyPlan, Method, choose, infer_rows, open_frames, track_frames
from kvtrack_tools.interface.tables import Table, external_signal, measurements, positions_table, sightings_table

AnyPath = str | Path
_TO_MAKE_FRAMES = "kvtrack.frames_from gives an array of pixels its geometry"


class Tracked(NamedTuple):
    sightings: pd.DataFrame
    positions: pd.DataFrame


class Recorded(NamedTuple):
    sightings: pd.DataFrame
    positions: pd.DataFrame
    plan: Plan


class Replayed(NamedTuple):
    sightings: pd.DataFrame
    positions: pd.DataFrame
    changes: pd.DataFrame
    """Each stretch in which the beam would have been on instead of off, or off instead of on."""


def read_plan(path: AnyPath) -> Plan:
    """A plan file, checked."""
    return load(Plan, as_path(path, "plan"))


def infer(
    sightings: Table,
    plan: AnyPlan | None = None,
    method: Method | None = None,
    *,
    predict_ms: float | None = None,
    site: AnyPath | None = None,
    breathing: Table | None = None,
    breathing_start_s: float | None = None,
) -> pd.DataFrame:
    """3D positions and the gate's verdicts from a table of 2D sightings, with the columns of positions.csv.

    `method` is a name or a `DepthMethod` of your own; by default the site file's, or `blend`. `breathing` is an
    external signal with the columns time_s and breathing. Its times are on the frames' clock, unless
    `breathing_start_s` says how long after the first frame its first sample was taken.
    """
    choices, signal = choose(plan, site, None, method, predict_ms), external_signal(breathing, breathing_start_s)
    source = sightings if isinstance(sightings, str | Path) else "sightings"
    return positions_table(infer_rows(measurements(sightings), source, choices, signal).results)


def track(
    frames: AnyPath | Iterable[Frame | TableRow],
    plan: AnyPlan | None = None,
    *,
    tracker: str | None = None,
    method: Method | None = None,
    predict_ms: float | None = None,
    site: AnyPath | None = None,
    breathing: Table | None = None,
    breathing_start_s: float | None = None,
    refine: bool = False,
) -> Tracked:
    """Find the markers in each frame and infer the target's position. Returns the sightings and the positions.

    `frames` is a scan's folder, a record that kept its frames, or frames from `open_scan`, `frames_from` or `simulate`.
    Only a record needs no `plan`. `refine` uses the whole scan for each frame, which the service cannot do. The other
    options are those of `infer`.
    """
    record = record_at(Path(frames)) if isinstance(frames, str | Path) else None
    choices = choose(plan, site, tracker, method, predict_ms, record)
    if choices.plan is None:
        raise InputError("plan", "is needed, unless the frames are a record's")
    if isinstance(frames, str | Path):
        scan = open_frames(Path(frames), Path(site) if site else None).frames
    else:
        given = frames if isinstance(frames, Lazy) else one_or_many(frames)
        if not given:
            raise InputError("frames", "there are none")
        scan = Lazy(range(len(given)), lambda index: _own_copy(given[index]))
    run = track_frames(scan, choices, external_signal(breathing, breathing_start_s), refine)
    return Tracked(sightings_table(run.seen, len(choices.plan.markers)), positions_table(run.results))


def _own_copy(one: Frame | TableRow) -> Frame | TableRow:
    """The finder blanks out dead pixels in place."""
    if isinstance(one, Frame):
        return replace(one, pixels=one.pixels.astype("int32", order="C"))
    if isinstance(one, Breathing | LostFrame):
        return one
    raise InputError("frames", f"expected a folder or frames, but found {type(one).__name__}; {_TO_MAKE_FRAMES}")


def start_pipeline(
    plan: AnyPlan | None = None,
    *,
    marker_count: int = 1,
    tracker: str | None = None,
    method: Method | None = None,
    predict_ms: float | None = None,
    site: AnyPath | None = None,
) -> OfflinePipeline:
    """The service's own core for one fraction. Its `step` takes one measurement and returns a `Result`.

    A measurement is a `Frame`, `Sightings`, a `Breathing` sample, or a `Tick` that asks for a verdict between frames.
    The gate resumes by itself. Without a plan it takes no frames, and its sightings hold `marker_count` markers.
    """
    if marker_count not in range(1, MAX_MARKERS + 1):
        raise InputError("marker_count", f"expected 1 to {MAX_MARKERS}")
    return choose(plan, site, tracker, method, predict_ms).pipeline(marker_count)


def read_record(path: AnyPath) -> Recorded:
    """What the service saw and sent in one fraction. All times are put on the kV imager's clock."""
    record = Record(as_path(path, "record"))
    return Recorded(*_tables(list(record.entries()), record.plan), record.plan)


def replay(
    path: AnyPath,
    *,
    method: Method | None = None,
    tracker: str | None = None,
    gate: float | dict[str, Any] | AnyPath | None = None,
    plan: AnyPlan | None = None,
    predict_ms: float | None = None,
    site: AnyPath | None = None,
) -> Replayed:
    """A recorded fraction computed again with other choices. Its rows match those of `read_record`.

    `gate` is a tolerance in millimetres, or keys of a gate, such as `{"margin_mm": 1}`. The gate resumes by itself.
    """
    record = Record(as_path(path, "record"))
    outcome = what_if(record, with_gate(choose(plan, site, tracker, method, predict_ms, record), gate))
    return Replayed(*_tables(outcome.replayed, record.plan), pd.DataFrame(changes(outcome), columns=Change._fields))


def _tables(entries: list[Entry], plan: Plan) -> Tracked:
    seen, results = as_measured(entries)
    return Tracked(sightings_table(seen, len(plan.markers)), positions_table(results))
