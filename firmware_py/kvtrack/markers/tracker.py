"""What `MarkerFinder` asks of a tracker."""

from typing import Protocol

import numpy as np

from kvtrack.belief import Expected
from kvtrack.frame import Exposure, Frame, Sightings
from kvtrack.geometry import Vector, View, centred_panel

Clicks = dict[int, tuple[float, float]]
"""Marker (from 0) to (column, row), in the latest frame."""


class Tracker(Protocol):
    locks_dropped: int

    @property
    def confirmed(self) -> bool:
        """Whether it has no doubt of its own that it is following the plan's markers."""

    def find(self, frame: Frame, expected: Expected) -> Sightings:
        """Sees only frames that passed the image checks, on the fraction's clock. An MV frame never has a fault."""

    def refit(self) -> None:
        """Work that can wait until the result has been sent."""

    def shift(self, shift_mm: Vector) -> None:
        """The couch has moved the patient by this much, in room axes."""

    def exclude(self, marker: int) -> None:
        """Stops reporting a marker."""

    def relock(self, pixels: Clicks) -> None:
        """Forgets the lock and starts again from the operator's clicks, or from the plan if there are none."""

    def warm_up(self) -> None:
        """Compiles every kernel, and leaves no state."""


def practice_frame() -> Frame:
    """A small even frame of the same types as a real one, for compiling kernels."""
    pixels = np.full((64, 64), 1000, np.int32)
    return Frame(Exposure(0.0, View(0.0, 1000.0, 1500.0)), centred_panel(64, 64, 0.8), pixels, 65535)
