"""Holds the beam after a couch move until the images bear it out.

A move that the machine reports is believed once the first frames agree with it across their beams. A typed one may be
wrong in any way, so the baseline is doubted by its size, and must be resolved again. So must a refuted one.
"""

import numpy as np

from kvtrack.geometry import Floats

ALLOWANCE_MM = 0.6
"""A standard deviation, for the couch's own error and the patient's settling."""
MISFIT_LIMIT = 8.0
"""Of χ²."""
AGREEING_FRAMES = 2
NEGLIGIBLE_MM = 0.5
"""Reversing a smaller shift does no more harm than the usual error in depth."""


class CouchCheck:
    """One move, or several made before the first was confirmed."""

    def __init__(self) -> None:
        self.size_mm = self.typed_mm = 0.0
        """How far the patient was moved, and how much of that was typed and horizontal."""
        self.announced: tuple[Floats, Floats] | None = None
        """Where the target should now be, and that place's covariance. Set at the first frame after the move."""
        self.mismatch = False
        self._misfit, self._frames = 0.0, 0

    def add(self, shift_mm: Floats, typed: bool) -> None:
        self.size_mm += float(np.linalg.norm(shift_mm))
        self.typed_mm += typed * float(np.hypot(shift_mm[0], shift_mm[2]))
        self.announced, self._frames = None, 0

    def refutes(self, position_mm: Floats, covariance_mm2: Floats) -> bool:
        """Takes the belief after a frame. True for the one that first shows a mismatch."""
        assert self.announced is not None
        miss_mm = position_mm - self.announced[0]
        variance = self.announced[1] + covariance_mm2 + ALLOWANCE_MM**2 * np.eye(3)
        self._frames += 1
        misfit = float(miss_mm @ np.linalg.solve(variance, miss_mm))
        self._misfit = misfit if self._frames == 1 else (2 * misfit + self._misfit) / 3
        refuted = self._misfit > MISFIT_LIMIT and not self.mismatch
        self.mismatch |= refuted
        return bool(refuted)

    @property
    def seen_enough(self) -> bool:
        return self._frames >= AGREEING_FRAMES
