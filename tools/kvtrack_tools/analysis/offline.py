"""Runs the service's own per-frame code over frames or sightings from files."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from kvtrack.config import CoreSettings, SiteSections
from kvtrack.events import Interrupted, Seen
from kvtrack.frame import Frame, LostFrame, Sightings
from kvtrack.pipeline import Pipeline
from kvtrack.plan import Plan
from kvtrack.safety.gate_settings import GateSettings
from kvtrack.safety.result import Hold, Result, State
from kvtrack.settings import load, validate
from kvtrack.tables import POSITION_COLUMNS, csv_bytes, position_row, sighting_columns, sighting_row


class Step(NamedTuple):
    """One frame, what was seen in it and what was concluded."""

    frame: Frame | None
    sightings: Sightings | LostFrame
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


def run_offline(
    settings: CoreSettings, plan: Plan | None, inputs: Iterable[Frame | LostFrame | Sightings]
) -> Iterator[Step]:
    """One step for each input, depending on no later one."""
    settings = settings.model_copy(update={"gate": offline_gate(settings, plan)})
    plan = plan and plan.model_copy(update={"gate": None})
    pipeline = Pipeline(settings, plan) if plan else None
    for given in inputs:
        if pipeline is None:
            assert isinstance(given, Sightings), "frames need a plan"
            pipeline = Pipeline(settings, None, len(given.uv_mm))
        if isinstance(given, LostFrame):
            yield Step(None, given, pipeline.update(Interrupted(given.fault)))
        elif isinstance(given, Frame):
            sightings = pipeline.find(given)
            yield Step(given, sightings, pipeline.update(Seen(sightings)))
        else:
            yield Step(None, given, pipeline.update(Seen(given)))


def write_sightings(path: Path, frames: Iterable[Sightings | LostFrame], marker_count: int) -> None:
    rows = (sighting_row(sightings, marker_count) for sightings in frames)
    path.write_bytes(csv_bytes([sighting_columns(marker_count), *rows]))


def write_positions(path: Path, results: Iterable[Result]) -> None:
    path.write_bytes(csv_bytes([POSITION_COLUMNS, *map(position_row, results)]))


def summary(results: list[Result]) -> str:
    tracked = sum(result.state is State.TRACKING for result in results)
    permitted = sum(result.hold is Hold.NONE for result in results)
    return f"{len(results)} frames, {tracked} tracked, beam permitted in {permitted}"
