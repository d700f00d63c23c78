"""Where the target rests: a plateau, or the part of its breathing that was planned; never one frame."""

from collections import deque
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtrack.geometry import Floats, Vector, to_couch_axes
from kvtrack.plan import PlannedAt

PLATEAU_S = 3.0
PLATEAU_SPREAD_MM = 0.6
LEAST_BREATHING_S = 8.0
MOST_BREATHING_S = 20.0
LEAST_CROSSINGS = 3
LONGEST_GAP_S = 1.5
KEPT_FRAMES, LEAST_STEP_S = 600, 0.03
EXHALE_SHARE = 0.3
"""The most superior share of the breathing that counts as exhale."""

Basis = Literal["plateau", "breathing mean", "exhale level", "breath hold"]


class Resting(NamedTuple):
    position_mm: Vector
    basis: Basis


class RecentPositions:
    def __init__(self, planned_at: PlannedAt, superior_sign: float) -> None:
        self._planned_at, self._superior_sign = planned_at, superior_sign
        self._frames: deque[tuple[float, ...]] = deque(maxlen=KEPT_FRAMES)

    def add(self, time_s: float, position_mm: Vector, couch_deg: float = 0.0) -> None:
        if not self._frames or time_s > self._frames[-1][0] + LEAST_STEP_S:
            self._frames.append((time_s, self._superior_sign * to_couch_axes(position_mm, couch_deg)[1], *position_mm))

    def clear(self) -> None:
        self._frames.clear()

    def resting(self) -> Resting | None:
        """From the latest unbroken run of frames; None while that is too short to tell."""
        frames = np.array(list(self._frames)).reshape(-1, 5)
        gaps = np.flatnonzero(np.diff(frames[:, 0]) > LONGEST_GAP_S)
        frames = frames[gaps[-1] + 1 :] if len(gaps) else frames
        if not len(frames):
            return None
        time_s = frames[:, 0]
        starts, still = _plateaus(time_s, frames[:, 2:])
        if self._planned_at == "breath-hold":  # the latest hold counts, not the breathing that followed it
            ends = np.flatnonzero(still)
            return _average(frames[starts[ends[-1]] : ends[-1] + 1], "breath hold") if len(ends) else None
        breaths = frames[time_s >= time_s[-1] - MOST_BREATHING_S]
        if time_s[-1] - time_s[0] < LEAST_BREATHING_S or not _goes_to_and_fro(breaths[:, 2:]):
            return _average(frames[starts[-1] :], "plateau") if still[-1] else None
        if self._planned_at == "mean":
            return _average(breaths, "breathing mean")
        superior_mm = breaths[:, 1]
        return _average(breaths[superior_mm >= np.quantile(superior_mm, 1 - EXHALE_SHARE)], "exhale level")


def _goes_to_and_fro(positions_mm: Floats) -> bool:
    """Tells breathing, however long its pauses, from a step or one excursion, whose mean is nowhere the target was."""
    swing_mm = positions_mm[:, positions_mm.var(axis=0).argmax()]
    swing_mm = swing_mm - swing_mm.mean()
    sides = np.sign(swing_mm[np.abs(swing_mm) > max(swing_mm.std(), PLATEAU_SPREAD_MM) / 2])
    return bool(np.count_nonzero(np.diff(sides)) >= LEAST_CROSSINGS)


def _plateaus(time_s: Floats, positions_mm: Floats) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """For the stretch that ends at each frame: its first frame, and whether the target was still throughout."""
    starts = np.searchsorted(time_s, time_s - PLATEAU_S)
    sums = np.cumsum(np.pad(np.hstack([positions_mm, positions_mm**2]), ((1, 0), (0, 0))), axis=0)
    means = (sums[1:] - sums[starts]) / (np.arange(len(time_s)) + 1 - starts)[:, None]
    variance = (means[:, 3:] - means[:, :3] ** 2).sum(axis=1)
    return starts, (variance < PLATEAU_SPREAD_MM**2) & (starts > 0)


def _average(frames: Floats, basis: Basis) -> Resting:
    # A tapered window, so that the part of a breath at either end does not pull the mean.
    x, y, z = np.average(frames[:, 2:], axis=0, weights=np.hanning(len(frames) + 2)[1:-1]).tolist()
    return Resting((x, y, z), basis)
