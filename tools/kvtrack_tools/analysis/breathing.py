"""Puts a breathing signal from a file of its own among the frames, on their clock."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kvtrack.errors import InputError, Source
from kvtrack.frame import Breathing, Exposure, Frame, Sightings
from kvtrack_drivers.tables.breathing_file import Signal, read_breathing
from kvtrack_drivers.tables.sightings_file import TableRow

KEPT_AROUND_S = 60.0
"""Samples further than this from the frames belong to something else."""
HOW_TO_ALIGN = "give --breathing-start-s, the time of its first sample in seconds after the first frame"


class ExternalSignal(NamedTuple):
    signal: Signal
    source: Source
    start_s: float | None
    """The time of the first sample, counted from the first frame. None if both are on one clock."""

    @classmethod
    def read(cls, path: Path | None, start_s: float | None) -> "ExternalSignal | None":
        if path is None:
            if start_s is not None:
                raise InputError("--breathing-start-s", "needs --breathing")
            return None
        if start_s is None and path.suffix.lower() == ".vxp":
            raise InputError(path, f"its clock has no fixed origin; {HOW_TO_ALIGN}")
        return cls(read_breathing(path), path, start_s)

    def remark(self) -> str:
        flagged = self.signal.flagged
        return f"; the sensor marked {flagged} of its samples as irregular or lost" if flagged else ""

    def among(self, measurements: Sequence[Frame | TableRow]) -> Iterator[Frame | TableRow]:
        """Both, in time order."""
        first, last = _first_exposure(iter(measurements)), _first_exposure(reversed(measurements))
        if first is None or last is None:
            raise InputError(self.source, "there are no frames to put it among")
        waiting, before = deque(self._samples(first.time_s, last.time_s)), first
        for one in measurements:
            if isinstance(one, Breathing) or getattr(one, "breathing", None) is not None:
                raise InputError(self.source, "the measurements already hold a breathing signal")
            if isinstance(one, Frame | Sightings):
                if one.exposure.acquisition != before.acquisition and one.exposure.time_s < before.time_s:
                    raise InputError(self.source, "the frames' clock starts afresh midway, so it cannot be aligned")
                before = one.exposure
                while waiting and waiting[0].time_s <= before.time_s:
                    yield waiting.popleft()
            yield one
        yield from waiting

    def _samples(self, first_s: float, last_s: float) -> Iterator[Breathing]:
        time_s, value, _, blank_s = self.signal
        if self.start_s is not None:
            if not math.isfinite(self.start_s):
                raise InputError("--breathing-start-s", "not a number")
            time_s = time_s - time_s[0] + blank_s + first_s + self.start_s
        if not (time_s[0] <= max(first_s, last_s) and time_s[-1] >= first_s):
            runs = f"it runs from {time_s[0] - first_s:z.1f} to {time_s[-1] - first_s:z.1f} s after the first frame"
            raise InputError(self.source, f"{runs}, so it meets no frame; {HOW_TO_ALIGN}")
        kept = (time_s >= first_s - KEPT_AROUND_S) & (time_s <= last_s + KEPT_AROUND_S)
        return map(Breathing, np.round(time_s[kept], 4).tolist(), value[kept].tolist())


def _first_exposure(measurements: Iterator[Frame | TableRow]) -> Exposure | None:
    exposures = (one.exposure for one in measurements if isinstance(one, Frame | Sightings))
    return next((exposure for exposure in exposures if math.isfinite(exposure.time_s)), None)
