"""One offline run, from the user's choices to its results. The commands and the Python interface both call this."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from kvtrack.config import CoreSettings
from kvtrack.errors import InputError, Source
from kvtrack.frame import Frame, LostFrame, Sightings, Tick
from kvtrack.motion.estimator import Estimator, MotionEstimator
from kvtrack.motion.methods import DepthMethod, OwnMethod
from kvtrack.motion.parameters import FITTED, MotionParameters
from kvtrack.plan import PatientPosition, Plan
from kvtrack.record import Record, StoredSettings
from kvtrack.safety.result import Result
from kvtrack.settings import validate
from kvtrack_drivers.scans.gaps import Gap
from kvtrack_drivers.tables.sightings_file import TableRow
from kvtrack_tools.analysis.arguments import as_path
from kvtrack_tools.analysis.breathing import ExternalSignal
from kvtrack_tools.analysis.offline import (
    OfflinePipeline,
    offline_settings,
    run_offline,
    write_positions,
    write_sightings,
)
from kvtrack_tools.analysis.recorded import Lazy, record_at, stored_frames
from kvtrack_tools.reports.run_file import write_run_file

Method = str | DepthMethod | Callable[[], DepthMethod]
"""A method's name, an object for one fraction, or a class or function that makes one."""
AnyPlan = Plan | Mapping[str, Any] | str | Path
"""A plan, the keys of a plan file, or its path."""


class Choices(NamedTuple):
    settings: CoreSettings
    plan: Plan | None
    new_method: Callable[[], DepthMethod] | None = None
    """The user's own, in place of the one that the settings name."""
    parameters: MotionParameters = FITTED

    def estimator(self, marker_count: int) -> Callable[[], Estimator]:
        planned_mm = self.plan.positions_mm if self.plan else None
        lying: PatientPosition = self.plan.patient_position if self.plan else "HFS"
        motion, new_method = self.settings.motion, self.new_method
        return lambda: MotionEstimator(
            planned_mm, marker_count, motion, lying, new_method() if new_method else None, self.parameters
        )

    def pipeline(self, marker_count: int = 1) -> OfflinePipeline:
        """A plan overrules `marker_count`."""
        marker_count = len(self.plan.markers) if self.plan else marker_count
        return OfflinePipeline(self.settings, self.plan, marker_count, self.estimator(marker_count))


def choose(
    plan: AnyPlan | None = None,
    site: str | Path | None = None,
    tracker: str | None = None,
    method: Method | None = None,
    predict_ms: float | None = None,
    record: Record | None = None,
) -> Choices:
    """The options stand over the site file, and that over the record's own settings and plan."""
    name = method if isinstance(method, str) else None if method is None else "blend"
    settings: CoreSettings = offline_settings(
        None if site is None else as_path(site, "site"), tracker, name, predict_ms
    )
    if record:
        chosen = settings.model_dump(exclude_unset=True)
        sections = {key: keys | chosen.get(key, {}) for key, keys in record.settings.model_dump().items()}
        settings, plan = (
            validate(StoredSettings, sections, site or record.folder),
            record.plan if plan is None else plan,
        )
    own = None if method is None or isinstance(method, str) else method_maker(method)
    return Choices(settings, None if plan is None else _checked_plan(plan, settings), own)


def _checked_plan(plan: AnyPlan, settings: CoreSettings) -> Plan:
    if isinstance(plan, Mapping):
        plan = validate(Plan, dict(plan), "plan")
    if isinstance(plan, Plan):
        return settings.check_plan(plan, "plan")
    return settings.load_plan(as_path(plan, "plan", "a Plan, a dictionary of its keys or the path of its file"))


def method_maker(method: Any) -> Callable[[], DepthMethod]:
    """A deep copy of what this returns holds a copy of the user's object."""
    return partial(OwnMethod, method)


class Run(NamedTuple):
    choices: Choices
    seen: Sequence[TableRow | Tick]
    results: list[Result]
    """One for each of `seen`."""

    def write(self, positions: Path, sightings: Path | None = None) -> None:
        settings, plan = self.choices.settings, self.choices.plan
        positions.parent.mkdir(parents=True, exist_ok=True)
        if sightings:
            write_sightings(sightings, self.seen, marker_count(self.seen, plan))
        write_positions(positions, self.results)
        write_run_file(positions, settings, plan)


def marker_count(seen: Iterable[object], plan: Plan | None) -> int:
    return next((len(one.uv_mm) for one in seen if isinstance(one, Sightings)), len(plan.markers) if plan else 1)


def infer_rows(rows: Sequence[TableRow], source: Source, choices: Choices, signal: ExternalSignal | None) -> Run:
    count = marker_count(rows, choices.plan)
    if choices.plan and count != len(choices.plan.markers):
        raise InputError(source, f"has {count} markers, but the plan has {len(choices.plan.markers)}")
    inputs = signal.among(rows) if signal else rows
    steps = list(run_offline(choices.settings, choices.plan, inputs, choices.estimator(count)))
    return Run(choices, [step.sightings for step in steps], [step.result for step in steps])


class Frames(NamedTuple):
    frames: Sequence[Frame | TableRow]
    """A record's come with its breathing samples."""
    frame_count: int
    gaps: Sequence[Gap] = ()


def open_frames(folder: Path, site: Path | None) -> Frames:
    """A vendor's scan, or the frames that a record kept."""
    from kvtrack_tools.site import open_site_scan

    if record := record_at(folder):
        return Frames(*stored_frames(record))
    scan = open_site_scan(folder, site)
    return Frames(Lazy(range(len(scan)), scan.__getitem__), len(scan), scan.gaps)


def track_frames(
    frames: Sequence[Frame | TableRow],
    choices: Choices,
    signal: ExternalSignal | None,
    refine: bool,
    watch: Callable[[int, Frame | None, Result], None] = lambda *_: None,
) -> Run:
    """`watch` is shown each result while its frame is still in memory."""
    settings, plan = choices.settings, choices.plan
    if plan is None:
        raise InputError("plan", "is needed to track frames")
    unused_method = _copies_of(choices.new_method) if refine and choices.new_method else None
    seen, results = [], []
    inputs = signal.among(frames) if signal else frames
    for index, step in enumerate(run_offline(settings, plan, inputs, choices.estimator(len(plan.markers)))):
        seen.append(step.sightings)
        results.append(step.result)
        watch(index, step.frame, step.result)
    if not refine:
        return Run(choices, seen, results)
    return _refined(frames, Run(choices, seen, results), plan, signal is not None, unused_method)


def _copies_of(new_method: Callable[[], DepthMethod]) -> Callable[[], DepthMethod]:
    """Each pass over the scan gets the user's object as it is now, before it has learned from any."""
    try:
        unused = deepcopy(new_method)
    except Exception as error:
        raise InputError("method", "refine needs copies of it, and it cannot be copied; give its class") from error
    return lambda: deepcopy(unused)()


def _refined(
    frames: Sequence[Frame | TableRow],
    live: Run,
    plan: Plan,
    signal_added: bool,
    new_method: Callable[[], DepthMethod] | None,
) -> Run:
    from kvtrack_tools.scans.refine import refine_sightings
    from kvtrack_tools.scans.trajectory import whole_scan_results

    settings, seen = live.choices.settings, list(live.seen)
    added = ("coast", "breathing") if signal_added else ("coast",)
    rows = (row for row, result in enumerate(live.results) if result.source not in added)
    indices = {row: index for index, row in enumerate(rows) if live.results[row].source != "breathing"}
    scan: Any = Lazy(list(indices.values()), frames.__getitem__)
    forwards = [one for row in indices if isinstance(one := seen[row], Sightings | LostFrame)]
    better = refine_sightings(scan, plan, settings.markers, forwards, [live.results[row] for row in indices])
    for row, sightings in zip(indices, better, strict=True):
        seen[row] = sightings
    return Run(live.choices, seen, whole_scan_results(settings, plan, seen, new_method))
