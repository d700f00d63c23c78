"""Whether a layout of markers can show a rotation. It needs no Numba, so that a plan is checked quickly."""

import math

import numpy as np

from kvtrack.geometry import Floats

LEAST_LEVER_MM = 7.0


def has_leverage(places_mm: Floats) -> bool:
    """Whether markers at these places stand far enough off their longest axis to resolve a rotation about it."""
    if len(places_mm) < 3:
        return False
    extents = np.linalg.svd(places_mm - places_mm.mean(0), compute_uv=False)
    return math.hypot(*extents[1:]) >= LEAST_LEVER_MM
