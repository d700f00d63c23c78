"""Sightings in, 3D estimates out."""

import numpy as np

from kvtrack.frame import Estimate, Exposure, Sightings
from kvtrack.geometry import Floats, Vector, View, back_project, to_beam_axes, turn_deg
from kvtrack.motion.settings import MotionSettings
from kvtrack.safety.faults import Fault

LEARNING_ARC_DEG = 45.0


class MotionEstimator:
    def __init__(self, planned_mm: Floats | None, marker_count: int, settings: MotionSettings) -> None:
        self._settings = settings
        self._planned = np.zeros((marker_count, 3)) if planned_mm is None else planned_mm
        self._used = np.ones(marker_count, bool)
        self._rays = np.zeros((0, 2, 3))
        self._mean, self._covariance = np.zeros(3), 100 * np.eye(3)
        self._first_deg: float | None = None
        self._arc_deg = 0.0
        self._last = Estimate(arc_needed_deg=LEARNING_ARC_DEG)

    def update(self, sightings: Sightings) -> Estimate:
        if sightings.faults:
            return self._last
        seen = self._used & ~np.isnan(sightings.uv_mm).any(1)
        if seen.sum() < min(2, self._used.sum()) or not seen.any():
            last = self._last
            return Estimate(last.position_mm, last.error95_mm, learned=last.learned, faults=Fault.TOO_FEW_MARKERS)
        view, (u, v), planned = sightings.exposure.view, sightings.uv_mm[seen].T, self._planned[seen]
        depth = to_beam_axes(planned[:, 0], planned[:, 2], view)[1]
        origin = (np.transpose(back_project(u, v, depth, view)) - planned).mean(0)
        direction = np.mean(back_project(u, v, depth + 1, view), 1) - planned.mean(0) - origin
        self._rays = np.concatenate([self._rays[-599:], [[origin, direction]]])
        points, variances = self._along_rays(self._rays[-1:])
        self._first_deg = view.kv_angle_deg if self._first_deg is None else self._first_deg
        self._arc_deg = max(self._arc_deg, abs(turn_deg(self._first_deg, view.kv_angle_deg)))
        needed = max(0.0, LEARNING_ARC_DEG - self._arc_deg)
        position = tuple(points[0].tolist())
        predicted = position if self._settings.predict_ms else None
        self._last = Estimate(position, 0.5 + 2 * float(variances[0]) ** 0.5, None, predicted, needed, needed == 0)
        return self._last

    def refit(self) -> None:
        directions = self._rays[:, 1]
        for _ in range(8 if len(directions) else 0):
            points, variances = self._along_rays(self._rays)
            centred = points - points.mean(0)
            scatter = centred.T @ centred + (directions.T * variances) @ directions
            self._covariance = (scatter + 4 * np.eye(3)) / (len(points) + 1) + 0.01 * np.eye(3)
            self._mean = points.mean(0)

    def shift(self, shift_mm: Vector) -> None:
        self._rays[:, 0] += shift_mm
        self._mean += shift_mm

    def exclude(self, marker: int) -> None:
        self._used[marker] = False

    def warm_up(self) -> None:
        spare = MotionEstimator(None, 1, self._settings)
        spare.update(Sightings(Exposure(0.0, View(0.0, 1000.0, 1500.0)), np.zeros((1, 2)), np.ones(1)))
        spare.refit()

    def _along_rays(self, rays: Floats) -> tuple[Floats, Floats]:
        pulled = rays[:, 1] @ np.linalg.inv(self._covariance)
        variances = 1 / (pulled * rays[:, 1]).sum(1)
        depths = variances * (pulled * (self._mean - rays[:, 0])).sum(1)
        return rays[:, 0] + depths[:, None] * rays[:, 1], variances
