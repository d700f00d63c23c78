"""How much of a turn a set of gantry angles covers."""

import numpy as np

from kvtrack.geometry import Floats


def arc_deg(angles_deg: Floats) -> float:
    """The shortest arc that holds every angle."""
    ordered = np.sort(angles_deg % 360)
    return float(360 - np.diff(ordered, append=ordered[0] + 360).max()) if len(ordered) else 0.0
