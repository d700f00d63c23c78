"""The `markers` section of a site file. Imports no Numba."""

from typing import Literal

from pydantic import Field

from kvtrack.markers.mean_shift.settings import MeanShiftSettings
from kvtrack.settings import Settings


class MarkerSettings(Settings):
    tracker: Literal["joint", "mean-shift"] = "joint"
    mean_shift: MeanShiftSettings = Field(default_factory=MeanShiftSettings)
