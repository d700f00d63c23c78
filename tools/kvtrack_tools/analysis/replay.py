"""Runs a record's events through the core again, as they were or with other choices."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from kvtrack.errors import InputError
from kvtrack.events import Seen
from kvtrack.frame import Sightings
from kvtrack.pipeline import Pipeline
from kvtrack.record import Entry, Record, result_fields
from kvtrack_tools.analysis.recorded import NO_FRAMES
from kvtrack_tools.analysis.runs import Choices

SHOWN_DIFFERENCES = 20


class Difference(NamedTuple):
    at_s: float
    name: str
    recorded: object
    replayed: object


@dataclass
class Replay:
    events: int = 0
    frames_searched: int = 0
    """Stored frames whose markers were found again."""
    differing_events: int = 0
    first_differences: list[Difference] = field(default_factory=list)


def replay(record: Record) -> Replay:
    """Checks that the record's own settings give the record's own results."""
    outcome, pipeline = Replay(), Pipeline(record.settings, record.plan)
    for entry, again, searched in _again(record, pipeline, search=True, past_a_gap=False):
        recorded, replayed = result_fields(entry.result), result_fields(again.result)
        differences = [
            Difference(entry.at_s, name, value, replayed[name])
            for name, value in recorded.items()
            if value != replayed[name]
        ]
        if searched and isinstance(entry.event, Seen) and isinstance(again.event, Seen):
            differences[:0] = _sighting_differences(entry, entry.event.sightings, again.event.sightings)
        outcome.events += 1
        outcome.frames_searched += searched
        outcome.differing_events += bool(differences)
        outcome.first_differences += differences[: SHOWN_DIFFERENCES - len(outcome.first_differences)]
    return outcome


class WhatIf(NamedTuple):
    recorded: list[Entry]
    replayed: list[Entry]
    frames_searched: int
    frames_missing: int
    """Frames that should have been searched, but were not stored. Their recorded sightings stood in."""


def what_if(record: Record, choices: Choices) -> WhatIf:
    """The operator's commands stay as they were. Nobody could resume a new hold, so the gate does so by itself."""
    settings, plan = choices.settings, choices.plan or record.plan
    new_tracker = settings.markers != record.settings.markers
    stored = any(entry.pixels for entry in record.entries())
    if new_tracker and not stored:
        raise InputError(record.folder, f"another tracker needs frames, and {NO_FRAMES}")
    if len(plan.markers) != len(record.plan.markers):
        counts = f"has {len(plan.markers)} markers, but the record has {len(record.plan.markers)}"
        raise InputError("the plan", f"{counts}; `kvtrack track` takes a record's frames with any plan")
    search = stored and (new_tracker or plan.markers != record.plan.markers)
    steps = list(_again(record, choices.pipeline(), search, past_a_gap=True))
    frames = [searched for entry, _, searched in steps if isinstance(entry.event, Seen)]
    missing = frames.count(False) if search else 0
    return WhatIf([step[0] for step in steps], [step[1] for step in steps], sum(frames), missing)


def _again(record: Record, pipeline: Pipeline, search: bool, past_a_gap: bool) -> Iterator[tuple[Entry, Entry, bool]]:
    """Each entry as recorded and as replayed, and whether its frame was searched.

    A tracker that has missed a frame is no longer in the recorded state, so only `past_a_gap` does it search on.
    """
    for entry in record.entries():
        event, frame = entry.event, None
        if search and isinstance(event, Seen):
            frame = record.frame(entry)
            search = past_a_gap or frame is not None
        if frame and isinstance(event, Seen):
            result = pipeline.step(frame, event.arrived_s, event.io_faults)
            event = replace(event, sightings=result.sightings or event.sightings)
        else:
            result = pipeline.update(event)
        yield entry, entry._replace(event=event, result=result), frame is not None


def _sighting_differences(entry: Entry, recorded: Sightings, found: Sightings) -> Iterator[Difference]:
    if not np.array_equal(recorded.uv_mm, found.uv_mm, equal_nan=True):
        yield Difference(entry.at_s, "uv_mm", recorded.uv_mm.tolist(), found.uv_mm.tolist())
    if (recorded.faults, recorded.confirmed) != (found.faults, found.confirmed):
        told = [(sightings.faults.name, sightings.confirmed) for sightings in (recorded, found)]
        yield Difference(entry.at_s, "image faults, confirmed", *told)
