"""Other ways from a ray to a position: the published methods, and a user's own."""

from importlib import import_module
from importlib.metadata import entry_points
from typing import Protocol

from kvtrack.geometry import Vector
from kvtrack.motion.ray import Ray
from kvtrack.motion.settings import ENTRY_POINTS, PUBLISHED_WINDOW_FRAMES, MotionSettings

_PUBLISHED = {
    "g-pdf": ("g_pdf", "GaussianPdf"),
    "kalman": ("kalman", "PhaseKalman"),
    "idc": ("idc", "InterdimensionalCorrelation"),
    "a-pdf": ("a_pdf", "ArbitraryPdf"),
}


class DepthMethod(Protocol):
    """One fraction's. `blend` runs beside it, and says how far off its positions may be."""

    def locate(self, ray: Ray) -> Vector:
        """The target's displacement from the plan in room axes, for each kV frame that is believed."""

    def refit(self) -> None:
        """Work that can wait until the position has been sent."""

    def shift(self, shift_mm: Vector) -> None:
        """The couch has moved the patient by this much."""


def depth_method(settings: MotionSettings) -> DepthMethod | None:
    """A new one; None for `blend`."""
    name = settings.method
    if name == "blend":
        return None
    if name in _PUBLISHED:
        module, kind = _PUBLISHED[name]
        window_frames = settings.window_frames or PUBLISHED_WINDOW_FRAMES[name]
        method: DepthMethod = getattr(import_module(f"kvtrack.motion.published.{module}"), kind)(window_frames)
    else:
        method = entry_points(group=ENTRY_POINTS)[name].load()()
    return method
