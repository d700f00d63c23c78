"""Each marker's mean 3D position, fitted to its sightings (Marchant et al., II.C).

The paper minimises the misfit of its equation 1 by Levenberg-Marquardt. Multiplied out, that equation is linear,

    across + depth · u / SDD = u · SAD / SDD          Y + depth · v / SDD = v · SAD / SDD

so the fit is kept as running normal equations, at the same cost in every frame. The markers are fitted together,
because what they do in common is motion and says little about their layout.
"""

import numpy as np
from numpy.typing import NDArray

from kvtrack.geometry import Floats, View, to_beam_axes

SET_UP_MM = 10.0
PLAN_ERROR_MM = 0.7
# Both are wider than in any one frame, since successive frames err alike.
COMMON_MOTION_MM = 10.0
OWN_MOTION_MM = 0.7

_UNIT_X, _UNIT_Y, _UNIT_Z = np.eye(3)


def ray_equations(uv_mm: Floats, view: View) -> tuple[Floats, Floats]:
    """For sightings (n, 2), the A (n, 2, 3) and b (n, 2) such that A · point = b all along each ray, in mm."""
    across, depth = to_beam_axes(_UNIT_X, _UNIT_Z, view)
    slopes = uv_mm / view.sdd_mm
    return np.array([across, _UNIT_Y]) + slopes[:, :, None] * depth, slopes * view.sad_mm


def _inverse_covariance(count: int, own_mm: float, common_mm: float) -> Floats:
    """Of `count` errors that have one part each and one part in common."""
    return (np.eye(count) - common_mm**2 / (own_mm**2 + count * common_mm**2)) / own_mm**2


class GantryModel:
    def __init__(self, planned_mm: Floats, plan_error_mm: float = PLAN_ERROR_MM) -> None:
        self.mean_mm = planned_mm.copy()
        """(markers, 3); the plan's layout until `solve` is called."""
        self.positions = np.zeros(len(planned_mm), int)
        """How many sightings of each marker have been added."""
        self._normal = np.kron(_inverse_covariance(len(planned_mm), plan_error_mm, SET_UP_MM), np.eye(3))
        self._right = self._normal @ planned_mm.ravel()

    def add(self, uv_mm: Floats, used: NDArray[np.bool_], view: View) -> None:
        """One frame's sightings (markers, 2), of which only the `used` count."""
        markers, size = np.flatnonzero(used), len(self._right)
        rows, targets = ray_equations(uv_mm[markers], view)
        design = np.zeros((2, len(markers), len(used), 3))
        design[:, np.arange(len(markers)), markers] = rows.transpose(1, 0, 2)
        weights = _inverse_covariance(len(markers), OWN_MOTION_MM, COMMON_MOTION_MM)
        weighted = (weights @ design.reshape(2, -1, size)).reshape(-1, size).T
        self._normal += weighted @ design.reshape(-1, size)
        self._right += weighted @ targets.T.ravel()
        self.positions += used

    def solve(self) -> None:
        self.mean_mm = np.linalg.solve(self._normal, self._right).reshape(-1, 3)

    def shift(self, shift_mm: Floats) -> None:
        """Moves everything that has been learned with the couch."""
        self.mean_mm = self.mean_mm + shift_mm
        self._right += self._normal @ np.tile(shift_mm, len(self.mean_mm))
