"""Puts a breathing signal from a file of its own among the frames, on their clock."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kvtrack.errors import InputError, Source
from kvtrack.frame import Breathing, Exposure, Frame, Sightings
from kvtrack.geometry import Floats
from kvtrack.safety.result import Result, State
from kvtrack_drivers.tables.breathing_file import Signal, read_breathing
from kvtrack_drivers.tables.sightings_file import TableRow

KEPT_AROUND_S = 60.0
"""Samples further than this from the frames belong to something else."""
LEARNED_LAG_S = 0.5
LEAST_FRAMES, LEAST_SPAN_S = 20, 30.0
POOR_FIT, GOOD_FIT = 0.5, 0.8
"""Shares of the variance of SI that the signal explains."""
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

    def remark(self, results: Sequence[Result]) -> str:
        """What to add to the summary of a run."""
        flagged = self.signal.flagged
        told = f"; the sensor marked {flagged} of its samples as irregular or lost" if flagged else ""
        if (start_s := self._better_start_s(results)) is not None:
            told += (
                "\nThe breathing signal does not follow the target, but it would with "
                f"--breathing-start-s {start_s:z.1f}. Check when its recording began."
            )
        return told

    def _better_start_s(self, results: Sequence[Result]) -> float | None:
        """Every kV frame shows SI directly, so that is a fair test of where the signal has been put."""
        frames = [one for one in results if one.source in ("kv", "mv") and one.exposure]
        tracked = [one for one in frames if one.source == "kv" and one.state is State.TRACKING]
        if len(tracked) < LEAST_FRAMES:
            return None
        at_s, si_mm = np.array([(one.time_s, one.belief.position_mm[1]) for one in tracked if one.belief.position_mm]).T
        if np.ptp(at_s) < LEAST_SPAN_S:
            return None
        first_s = next(one.exposure.time_s for one in frames if one.exposure and math.isfinite(one.exposure.time_s))
        time_s, shifts_s = self._times_s(first_s), np.arange(-KEPT_AROUND_S, KEPT_AROUND_S, 0.1)
        fits = np.array([_explained(si_mm, np.interp(at_s - by_s, time_s, self.signal.value)) for by_s in shifts_s])
        if fits[np.abs(shifts_s) <= LEARNED_LAG_S].max() > POOR_FIT or fits.max() < GOOD_FIT:
            return None
        return float(time_s[0] - self.signal.blank_s - first_s + shifts_s[fits.argmax()])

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

    def _times_s(self, first_s: float) -> Floats:
        """Of the samples, on the clock of the first frame."""
        time_s = self.signal.time_s
        if self.start_s is None:
            return time_s
        if not math.isfinite(self.start_s):
            raise InputError("--breathing-start-s", "not a number")
        return np.asarray(time_s - time_s[0] + self.signal.blank_s + first_s + self.start_s)

    def _samples(self, first_s: float, last_s: float) -> Iterator[Breathing]:
        time_s, value = self._times_s(first_s), self.signal.value
        if not (time_s[0] <= max(first_s, last_s) and time_s[-1] >= first_s):
            runs = f"it runs from {time_s[0] - first_s:z.1f} to {time_s[-1] - first_s:z.1f} s after the first frame"
            raise InputError(self.source, f"{runs}, so it meets no frame; {HOW_TO_ALIGN}")
        kept = (time_s >= first_s - KEPT_AROUND_S) & (time_s <= last_s + KEPT_AROUND_S)
        return map(Breathing, np.round(time_s[kept], 4).tolist(), value[kept].tolist())


def _explained(si_mm: Floats, signal: Floats) -> float:
    """The square of their correlation; 0 if either is constant."""
    return float(np.corrcoef(si_mm, signal)[0, 1] ** 2) if np.ptp(si_mm) and np.ptp(signal) else 0.0


def _first_exposure(measurements: Iterator[Frame | TableRow]) -> Exposure | None:
    exposures = (one.exposure for one in measurements if isinstance(one, Frame | Sightings))
    return next((exposure for exposure in exposures if math.isfinite(exposure.time_s)), None)
