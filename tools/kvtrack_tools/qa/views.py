"""A frame shows two directions directly. The third, along its beam, is inferred and may trail a move."""

import numpy as np

from kvtrack.geometry import Floats, View, to_room_axes
from kvtrack_tools.reports.timeline import Rows

DEPTH_WEIGHT = 0.002
NOISE_MM2 = 0.02
"""Added to every misfit, so that differences finer than a platform's own accuracy decide nothing."""


def along_the_beam(rows: Rows) -> Floats:
    """(rows, 3) unit vectors; zero for a row that is not a frame."""
    x, z = to_room_axes(0.0, 1.0, View(rows["angle_deg"], 0.0, 0.0))  # type: ignore[arg-type]
    return np.asarray(np.nan_to_num(np.column_stack([x, np.zeros(len(rows)), z])))


class Views:
    """Weighs each row's residual r as rᵀ W r, with W = I − (1 − DEPTH_WEIGHT) d dᵀ and d along its beam."""

    def __init__(self, rows: Rows) -> None:
        beam = along_the_beam(rows)
        self.weights: Floats = np.eye(3) - (1 - DEPTH_WEIGHT) * beam[:, :, None] * beam[:, None, :]

    def weigh(self, residual_mm: Floats) -> Floats:
        return np.asarray(np.einsum("nij,nj->ni", self.weights, residual_mm))

    def misfit_mm2(self, residual_mm: Floats) -> float:
        return float(np.vdot(self.weigh(residual_mm), residual_mm) / len(residual_mm) + NOISE_MM2)

    def offset_mm(self, residual_mm: Floats) -> Floats:
        """The constant that leaves the least misfit."""
        return np.asarray(np.linalg.solve(self.weights.sum(axis=0), self.weigh(residual_mm).sum(axis=0)))
