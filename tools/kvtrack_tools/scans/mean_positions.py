"""The gantry model of a whole scan: where each marker would be seen if it never left its mean position."""

from collections.abc import Sequence

import numpy as np

from kvtrack.geometry import Floats, View, project
from kvtrack.markers.mean_shift.gantry_model import GantryModel

MOST_FRAMES = 400
"""Spread evenly, these fix a mean as well as any number."""


def fit_mean_positions(planned_mm: Floats, uv_mm: Floats, views: Sequence[View]) -> Floats:
    """(markers, 3) from sightings (frames, markers, 2) that are NaN where missing."""
    model, seen = GantryModel(planned_mm), np.isfinite(uv_mm[:, :, 0])
    frames = np.flatnonzero(seen.any(1))
    for k in frames[:: len(frames) // MOST_FRAMES + 1]:
        model.add(uv_mm[k], seen[k], views[k])
    model.solve()
    return model.mean_mm


def project_all(points_mm: Floats, views: Sequence[View]) -> Floats:
    """(frames, points, 2) on the panel."""
    x, y, z = points_mm.T
    return np.stack(project(x, y, z, View(*np.reshape(views, (-1, 3)).T[:, :, None])), -1)
