"""What the four methods of Montanaro et al. share: a window of recent rays, and the shape of a method."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from kvtrack.geometry import Floats, Vector
from kvtrack.jit import kernel
from kvtrack.motion.ray import Ray, point_on


class Rays(NamedTuple):
    """A ring, in no order. Ray i holds the points  origin_mm[:, i] + depth × direction[:, i],  in room axes."""

    time_s: Floats
    origin_mm: Floats
    direction: Floats


class PublishedMethod(ABC):
    def __init__(self, window_frames: int) -> None:
        self._rays = Rays(np.zeros(window_frames), np.zeros((3, window_frames)), np.zeros((3, window_frames)))
        self._window_frames = window_frames
        self._filled = 0
        self._newest = -1

    def locate(self, ray: Ray) -> Vector:
        self._newest = (self._newest + 1) % self._window_frames
        self._filled = min(self._filled + 1, self._window_frames)
        return self._locate(ray, _store(self._rays, self._newest, ray))

    @abstractmethod
    def _locate(self, ray: Ray, guess_mm: Vector) -> Vector:
        """The position for `ray`, which is already the window's newest. `guess_mm` is its point at the last depth."""

    def refit(self) -> None:  # noqa: B027 (A-PDF has no model to refit)
        """Brings the model up to date, after the send."""

    def shift(self, shift_mm: Vector) -> None:
        self._rays.origin_mm[:] += np.array(shift_mm)[:, None]


@kernel
def _store(rays: Rays, slot: int, ray: Ray) -> Vector:
    origin, further = point_on(ray, 0.0), point_on(ray, 1.0)
    rays.time_s[slot] = ray.time_s
    for axis in range(3):
        rays.origin_mm[axis, slot] = origin[axis]
        rays.direction[axis, slot] = further[axis] - origin[axis]
    return point_on(ray, ray.depth_mm)


@kernel
def point_at(rays: Rays, slot: int, depth_mm: float) -> Vector:
    (x, y, z), (dx, dy, dz) = column(rays.origin_mm, slot), column(rays.direction, slot)
    return x + depth_mm * dx, y + depth_mm * dy, z + depth_mm * dz


@kernel
def column(array: Floats, slot: int) -> Vector:
    return array[0, slot], array[1, slot], array[2, slot]
