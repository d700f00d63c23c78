"""Where the target rests: its breathing mean or its plateau, never one frame."""

from collections import deque
from typing import Literal, NamedTuple

import numpy as np

from kvtrack.geometry import Floats, Vector, View, to_beam_axes

PLATEAU_S = 3.0
"""Longer than the pause at the end of a breath."""
PLATEAU_SPREAD_MM = 0.6
LEAST_BREATHING_S = 8.0
MOST_BREATHING_S = 20.0
LONGEST_GAP_S = 1.5
KEPT_FRAMES = 600
HOLD_SEARCH_STEP_S = 0.5


class Resting(NamedTuple):
    position_mm: Vector
    basis: Literal["plateau", "breathing mean"]
    spread_mm: float
    """The standard deviation of what was averaged."""
    across_mm: float
    """The mean of the position's part across the beam, which the images measure directly."""
    across_axis: tuple[float, float]
    """The mean of that direction, as room (X, Z)."""


class RecentPositions:
    def __init__(self, breath_hold: bool) -> None:
        self._breath_hold = breath_hold
        self._frames: deque[tuple[float, ...]] = deque(maxlen=KEPT_FRAMES)

    def add(self, time_s: float, kv_angle_deg: float, position_mm: Vector) -> None:
        self._frames.append((time_s, kv_angle_deg, *position_mm))

    def clear(self) -> None:
        self._frames.clear()

    def resting(self) -> Resting | None:
        """From the latest unbroken run of frames; None while that is too short to tell."""
        frames = np.array(list(self._frames)).reshape(-1, 5)
        gaps = np.flatnonzero(np.diff(frames[:, 0]) > LONGEST_GAP_S)
        frames = frames[gaps[-1] + 1 :] if len(gaps) else frames
        if not len(frames):
            return None
        first_s, last_s = frames[0, 0], frames[-1, 0]
        # Between breath holds the latest plateau counts, not the breathing that followed it.
        earliest_end_s = first_s + PLATEAU_S if self._breath_hold else max(first_s + PLATEAU_S, last_s)
        for end_s in np.arange(last_s, earliest_end_s - 1e-6, -HOLD_SEARCH_STEP_S):
            plateau = _average(frames[(frames[:, 0] >= end_s - PLATEAU_S) & (frames[:, 0] <= end_s)], "plateau")
            if plateau.spread_mm < PLATEAU_SPREAD_MM:
                return plateau
        if self._breath_hold or last_s - first_s < LEAST_BREATHING_S:
            return None
        return _average(frames[frames[:, 0] >= last_s - MOST_BREATHING_S], "breathing mean")


def _average(frames: Floats, basis: Literal["plateau", "breathing mean"]) -> Resting:
    _, angle_deg, x, y, z = frames.T
    views = View(angle_deg, 0.0, 0.0)
    across, _ = to_beam_axes(x, z, views)
    along_x, _ = to_beam_axes(1.0, 0.0, views)
    along_z, _ = to_beam_axes(0.0, 1.0, views)
    # A tapered window, so that the part of a breath at either end does not pull the mean.
    weights = np.hanning(len(frames) + 2)[1:-1]
    means = np.average([x, y, z, across, along_x, along_z], axis=1, weights=weights).tolist()
    spread_mm = float(np.sqrt(x.var() + y.var() + z.var()))
    return Resting((means[0], means[1], means[2]), basis, spread_mm, means[3], (means[4], means[5]))
