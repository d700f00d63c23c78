"""A smoothing pass over the service's own motion model, so that each frame's depth also draws on the frames after it.

It is Rauch, Tung and Striebel's recursion, on the one Gaussian that the bank of filters is collapsed to at each frame.
"""

from typing import NamedTuple

import numpy as np

from kvtrack.belief import Belief
from kvtrack.couch_follower import CouchMove
from kvtrack.frame import Breathing, Sightings, Tick
from kvtrack.geometry import Floats, View, to_room_axes
from kvtrack.motion.estimator import MotionEstimator


class _Filtered(NamedTuple):
    """The model just after one frame."""

    update: int
    time_s: float
    mean: Floats
    covariance: Floats
    stationary: Floats
    entered_mm2: Floats
    """The covariance that sudden shifts added to the offset since the frame before."""
    to_depth: Floats
    beam: Floats


class SmoothingEstimator(MotionEstimator):
    """Keeps what the smoothing pass needs. Give it to a `Pipeline`, and ask for `corrections` afterwards."""

    _runs: list[list[_Filtered]] | None = None
    """A couch move ends a run of frames."""
    _updates = 0

    def update(self, measurement: Sightings | Breathing | Tick, time_s: float) -> Belief:
        frames, belief = self.target.frames, super().update(measurement, time_s)
        if isinstance(measurement, Sightings) and self.target.frames > frames:
            self._runs = self._runs or [[]]
            self._runs[-1].append(self._filtered(measurement.exposure.view))
        self._updates += 1
        return belief

    def move_couch(self, move: CouchMove) -> Belief:
        self._runs = [*(self._runs or []), []]
        return super().move_couch(move)

    def _filtered(self, view: View) -> _Filtered:
        target, (x, z) = self.target, to_room_axes(0.0, 1.0, view)
        bank, (xx, xz, zz) = target.blend.bank, target.blend.entered_mm2
        si = target.regressors
        regressors = np.r_[1.0, 1.0, 1.0, si.breathing_mm, si.creep_mm, si.si_mm - si.means_mm]
        own, both = bank.mixture_stationary.T
        return _Filtered(
            self._updates,
            target.frame_s,
            bank.mixture_mean.copy(),
            bank.mixture_covariance.copy(),
            np.diag(own) + np.diag(both[1:], 1) + np.diag(both[1:], -1),
            np.array([[xx, xz], [xz, zz]]),
            np.outer(regressors, (x, z)).ravel(),
            np.array([x, 0.0, z]),
        )

    def corrections(self) -> dict[int, Floats]:
        """For each update that took in a frame, counted from 0: what to add to its position."""
        found, lifetime_s = {}, self.target.blend.bank.lifetime_s
        for run in filter(None, self._runs or []):
            smoothed = run[-1].mean
            for now, after in zip(run[-2::-1], run[::-1], strict=False):
                kept = np.exp((now.time_s - after.time_s) / lifetime_s)
                both = np.outer(kept, kept)
                predicted = both * now.covariance + (1 - both) * after.stationary
                predicted[:2, :2] += after.entered_mm2
                change = now.covariance @ (kept * np.linalg.solve(predicted, smoothed - kept * now.mean))
                smoothed, found[now.update] = now.mean + change, now.beam * (now.to_depth @ change)
        return found
