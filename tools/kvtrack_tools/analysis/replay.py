"""Runs a record's events through the core again, and compares what comes out with what was recorded."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kvtrack.events import Seen
from kvtrack.frame import Sightings
from kvtrack.pipeline import Pipeline
from kvtrack.record import Entry, Record, result_fields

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
    pipeline, outcome = Pipeline(record.settings, record.plan), Replay()
    searching = True
    for entry in record.entries():
        differences: list[Difference] = []
        if isinstance(entry.event, Seen):
            frame = record.frame(entry) if searching else None
            searching = frame is not None  # a tracker that missed one frame is no longer in the recorded state
            if frame:
                outcome.frames_searched += 1
                found = pipeline.find(frame, entry.event.arrived_s)
                differences += _sighting_differences(entry, entry.event.sightings, found)
        recorded, replayed = result_fields(entry.result), result_fields(pipeline.update(entry.event))
        differences += [
            Difference(entry.at_s, name, value, replayed[name])
            for name, value in recorded.items()
            if value != replayed[name]
        ]
        outcome.events += 1
        outcome.differing_events += bool(differences)
        outcome.first_differences += differences[: SHOWN_DIFFERENCES - len(outcome.first_differences)]
    return outcome


def _sighting_differences(entry: Entry, recorded: Sightings, found: Sightings) -> Iterator[Difference]:
    if not np.array_equal(recorded.uv_mm, found.uv_mm, equal_nan=True):
        yield Difference(entry.at_s, "uv_mm", recorded.uv_mm.tolist(), found.uv_mm.tolist())
    if (recorded.faults, recorded.confirmed) != (found.faults, found.confirmed):
        told = [(sightings.faults.name, sightings.confirmed) for sightings in (recorded, found)]
        yield Difference(entry.at_s, "image faults, confirmed", *told)
