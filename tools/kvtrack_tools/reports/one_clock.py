"""Offline results have only the imager's clock, which may start afresh with each acquisition."""

import numpy as np

from kvtrack.geometry import Floats

STEP_BACK_S = 1.0
"""Frames of two panels may be this far out of order. A longer step back is a new clock."""
SHOWN_PAUSE_S = 2.0


def one_clock(stamped_s: Floats) -> tuple[Floats, list[float]]:
    """Seconds since the first row, never falling, and the times at which a pause of unknown length ends.

    A row with no time takes that of the row before.
    """
    known = np.isfinite(stamped_s)
    steps_s = np.diff(stamped_s[known], prepend=stamped_s[known][:1])
    afresh = steps_s < -STEP_BACK_S
    time_s = np.zeros(len(stamped_s))
    time_s[known] = np.where(afresh, SHOWN_PAUSE_S, steps_s).cumsum()
    time_s = np.maximum.accumulate(time_s)
    return time_s, time_s[known][afresh].tolist()
