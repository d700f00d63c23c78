"""One frame's knowledge of the target: a line through the source, on which the markers' centroid lies."""

from typing import NamedTuple

from kvtrack.geometry import Vector, View, to_room_axes
from kvtrack.jit import kernel


class Ray(NamedTuple):
    """In beam axes (across the beam, SI, towards the source), as displacements from the planned centroid."""

    time_s: float
    seen_from: View
    across_mm: float
    si_mm: float
    depth_mm: float
    """Where along the ray `across_mm` and `si_mm` are taken: the depth that was expected."""
    across_slope: float
    si_slope: float
    """Their change for each millimetre of depth."""
    variance_mm2: float
    """Of each of the two, at a given depth."""
    spacing_depth_mm: float
    spacing_variance_mm2: float
    """The depth that the markers' magnification suggests, and its variance; huge unless they lie far apart."""


@kernel
def point_on(ray: Ray, depth_mm: float) -> Vector:
    """The ray's point at `depth_mm`, in room axes."""
    further = depth_mm - ray.depth_mm
    x, z = to_room_axes(ray.across_mm + further * ray.across_slope, depth_mm, ray.seen_from)
    return x, ray.si_mm + further * ray.si_slope, z
