"""The `markers` section of a site file. Imports no Numba."""

from typing import Literal

from kvtrack.settings import Settings


class MarkerSettings(Settings):
    tracker: Literal["joint", "mean-shift"] = "joint"
