"""Runs the service's own per-frame code over frames or sightings from files."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from kvtrack.clock import SILENCE_INTERVALS, TICK_S
from kvtrack.config import CoreSettings, SiteSections
from kvtrack.errors import InputError
from kvtrack.events import Interrupted
from kvtrack.frame import Breathing, Frame, LostFrame, Measurement, Sightings, Tick
from kvtrack.motion.estimator import Estimator
from kvtrack.pipeline import Pipeline
from kvtrack.plan import Plan
from kvtrack.safety.faults import NO_FAULT, Fault, fault_names
from kvtrack.safety.gate_settings import GateSettings
from kvtrack.safety.result import Hold, Result, State
from kvtrack.settings import load, validate
from kvtrack.tables import POSITION_COLUMNS, csv_bytes, position_row, sighting_columns, sighting_row
from kvtrack.whole_file import write_whole
from kvtrack_drivers.tables.sightings_file import TableRow

_TICK_SLACK_S = 0.04
"""So that samples which come about as often as ticks leave no room for one."""
_OTHER_ROWS = {"mv": "MV frames", "breathing": "breathing samples", "coast": "coasted rows"}


class Step(NamedTuple):
    """One measurement, what was seen in it and what was concluded."""

    frame: Frame | None
    sightings: TableRow | Tick
    result: Result


def offline_settings(
    site: Path | None, tracker: str | None = None, method: str | None = None, predict_ms: float | None = None
) -> SiteSections:
    """The site file's settings, or the defaults, with the command line's choices on top."""
    settings = load(SiteSections, site) if site else SiteSections()
    choices = (("markers", "tracker", tracker), ("motion", "method", method), ("motion", "predict_ms", predict_ms))
    for name, key, value in choices:
        if value is not None:
            section = getattr(settings, name)
            changed = section.model_dump(exclude_unset=True) | {key: value}
            option = "--" + key.replace("_", "-")
            settings = settings.model_copy(update={name: validate(type(section), changed, option)})
    return settings


def offline_gate(settings: CoreSettings, plan: Plan | None) -> GateSettings:
    """With nobody to resume, the gate does so by itself."""
    return settings.gate_for(plan).model_copy(update={"resume": "automatic"})


class OfflinePipeline(Pipeline):
    """The core, for measurements that come from a user and not from a driver. Its gate resumes by itself."""

    def __init__(
        self,
        settings: CoreSettings,
        plan: Plan | None,
        marker_count: int | None,
        estimator: Callable[[], Estimator] | None,
    ) -> None:
        settings = settings.model_copy(update={"gate": offline_gate(settings, plan)})
        super().__init__(settings, plan and plan.model_copy(update={"gate": None}), marker_count, estimator)

    def step(
        self, measurement: Measurement | LostFrame, arrived_s: float | None = None, io_faults: Fault = NO_FAULT
    ) -> Result:
        """The verdict on one measurement, or a hold for a frame that was lost."""
        if isinstance(measurement, LostFrame):
            fault, source = measurement.fault, measurement.source
            last = self.update(Interrupted(fault)) if source == "kv" else self.result
            return Result(None, last.state, last.faults, last.hold, last.belief, source=source).held_for(fault)
        if not isinstance(measurement, Frame | Sightings | Breathing | Tick):
            raise InputError(
                "step",
                f"expected a Frame, Sightings, Breathing or Tick, not {type(measurement).__name__}; "
                "kvtrack.frames_from makes frames of pixels, and kvtrack.measurements makes sightings of a table",
            )
        return super().step(measurement, arrived_s, io_faults)


def run_offline(
    settings: CoreSettings,
    plan: Plan | None,
    inputs: Iterable[Frame | TableRow],
    estimator: Callable[[], Estimator] | None = None,
) -> Iterator[Step]:
    """One step for each input, and one for each tick of coasting between them. None depends on a later input."""
    if plan is None:
        inputs = list(inputs)
        assert not any(isinstance(given, Frame) for given in inputs), "frames need a plan"
    count = None if plan else next((len(given.uv_mm) for given in inputs if isinstance(given, Sightings)), None)
    pipeline = OfflinePipeline(settings, plan, count, estimator)
    for given in _with_ticks(inputs, plan.imaging.kv_interval_s if plan else None):
        if isinstance(given, Frame):
            result = pipeline.step(given)
            assert result.sightings
            yield Step(given, result.sightings, result)
        else:
            yield Step(None, given, pipeline.step(given))


def _with_ticks(inputs: Iterable[Frame | TableRow], kv_interval_s: float | None) -> Iterator[Frame | TableRow | Tick]:
    """As the service does: a tick whenever nothing else has come for that long, until the kV frames fall silent."""
    last_s = silent_s = -math.inf
    for given in inputs:
        if kv_interval_s and not isinstance(given, LostFrame):
            time_s = given.time_s if isinstance(given, Breathing) else given.exposure.time_s
            while last_s + TICK_S + _TICK_SLACK_S < time_s and last_s + TICK_S < silent_s:
                yield Tick(last_s := last_s + TICK_S)
            last_s = time_s if math.isfinite(time_s) else last_s
            if not isinstance(given, Breathing) and given.exposure.source == "kv":
                silent_s = last_s + SILENCE_INTERVALS * kv_interval_s
        yield given


def write_sightings(path: Path, seen: Iterable[TableRow | Tick], marker_count: int) -> None:
    rows = (sighting_row(one, marker_count) for one in seen if not isinstance(one, Tick))
    write_whole(path, csv_bytes([sighting_columns(marker_count), *rows]))


def write_positions(path: Path, results: Iterable[Result]) -> None:
    write_whole(path, csv_bytes([POSITION_COLUMNS, *map(position_row, results)]))


def summary(results: list[Result]) -> str:
    frames = [result for result in results if result.source == "kv"]
    tracked = sum(result.state is State.TRACKING for result in frames)
    permitted = sum(result.hold is Hold.NONE for result in frames)
    text = f"{len(frames)} frames, {tracked} tracked, beam permitted in {permitted}"
    faults = Counter(name for result in frames for name in fault_names(result.faults))
    if faults and not tracked:
        text += " (the commonest fault was {}, in {})".format(*faults.most_common(1)[0])
    others = Counter(result.source for result in results if result.source != "kv")
    return "; ".join([text, *(f"{count} {_OTHER_ROWS[source]}" for source, count in others.items())])
