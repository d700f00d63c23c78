"""Markers and surgical clips, as the rods and balls that cast their shadows."""

from typing import NamedTuple

import numpy as np

from kvtrack.geometry import Floats
from kvtrack.plan import Marker

# Attenuation for each mm. A coil is partly air.
GOLD = 2.5
COIL = 1.5
TITANIUM = 0.35

COIL_PIECES = 5
COIL_BEND_RAD = 0.7
CLIP_RADIUS_MM = 0.4
CLIP_LENGTH_MM = 6.0
CLIP_DISTANCE_MM = (22.0, 50.0)


class Rods(NamedTuple):
    """One row a cylinder; a ball where the half length is 0."""

    centres_mm: Floats
    axes: Floats
    radii_mm: Floats
    half_lengths_mm: Floats
    attenuation: Floats


class _Rod(NamedTuple):
    offset_mm: Floats
    axis: Floats
    radius_mm: float
    half_length_mm: float
    attenuation: float


class Metal(NamedTuple):
    rods: Rods
    """Each centre is measured from that of its owner."""
    owners: list[int]
    """Which of the markers, and then of the clips, each rod is part of."""
    clip_offsets_mm: Floats
    """From the markers' centroid."""


def build_metal(markers: list[Marker], clips: int, rng: np.random.Generator) -> Metal:
    items = [_marker_rods(marker, rng) for marker in markers]
    items += [[_Rod(np.zeros(3), _direction(rng), CLIP_RADIUS_MM, CLIP_LENGTH_MM / 2, TITANIUM)] for _ in range(clips)]
    columns = zip(*(rod for item in items for rod in item), strict=True)
    return Metal(
        Rods(*(np.array(column, np.float64) for column in columns)),
        [owner for owner, item in enumerate(items) for _ in item],
        np.array([_direction(rng) * rng.uniform(*CLIP_DISTANCE_MM) for _ in range(clips)]).reshape(-1, 3),
    )


def _marker_rods(marker: Marker, rng: np.random.Generator) -> list[_Rod]:
    axis, radius_mm, length_mm = _direction(rng), marker.diameter_mm / 2, marker.length_mm or 0.0
    if marker.shape != "coil":
        return [_Rod(np.zeros(3), axis, radius_mm, length_mm / 2, GOLD)]
    across = np.cross(axis, _direction(rng))
    across /= np.linalg.norm(across)
    bend = np.linspace(-0.5, 0.5, COIL_PIECES)[:, None] * COIL_BEND_RAD
    tangents = np.cos(bend) * axis + np.sin(bend) * across
    piece_mm = length_mm / COIL_PIECES
    centres = piece_mm * (np.cumsum(tangents, axis=0) - tangents / 2)
    centres -= centres.mean(axis=0)
    return [_Rod(at, along, radius_mm, piece_mm / 2, COIL) for at, along in zip(centres, tangents, strict=True)]


def _direction(rng: np.random.Generator) -> Floats:
    vector = rng.normal(size=3)
    return vector / float(np.linalg.norm(vector))
