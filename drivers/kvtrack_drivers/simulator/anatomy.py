"""Procedural bodies, as sums of ellipsoids in room axes with the target at the origin."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kvtrack.geometry import Floats, Vector
from kvtrack_drivers.simulator.settings import BodyName

# Attenuation for each mm of a hardened 120 kV beam. All but tissue's are added to the tissue that they lie in.
TISSUE = 0.016
LUNG = -0.012
BONE = 0.010
GAS = -0.014

ENDLESS_MM = 3000.0
VERTEBRA_SPACING_MM = 27.0
DIAPHRAGM_GAIN = 1.3  # it moves further than the target does


class Body(NamedTuple):
    """One row an ellipsoid. The trunk, if any, comes first after the lungs and their domes."""

    centres_mm: Floats
    shapes_mm2: Floats
    """(n, 3, 3): A Aᵀ, where the columns of A are the semi-axes."""
    attenuation: Floats
    follows: Floats
    """The share of the target's own motion that each takes part in."""
    lung_parts: int
    """The first so many are lungs and the domes that fill them from below: together they only ever take away."""


class _Part(NamedTuple):
    centre_mm: Floats
    shape_mm2: Floats
    attenuation: float
    follows: float = 0.0


def build_body(name: BodyName, rng: np.random.Generator) -> Body:
    lungs: list[_Part] = []
    parts: list[_Part] = []
    if name in ("abdomen", "thorax"):
        # The target lies in the right lung or under it, in the liver.
        middle = np.array([55.0, 0.0, 0.0]) + rng.uniform(-10, 10, 3)
        dome_mm = (25.0 if name == "abdomen" else -45.0) + rng.uniform(-8, 8)
        lungs = _lungs(middle, dome_mm)
        parts = [_blob(middle, (165, ENDLESS_MM, 112), TISSUE), *_spine(middle, -7, 8), *_ribs(middle, dome_mm)]
        parts += _gas(middle + np.array([35, dome_mm - 110, 25]), rng, follows=0.5)
    elif name == "pelvis":
        middle = rng.uniform(-6, 6, 3)
        parts = [_blob(middle, (172, ENDLESS_MM, 108), TISSUE), *_spine(middle, 4, 8), *_pelvic_bones(middle)]
        parts += _gas(middle + np.array([0, 50, -30]), rng, follows=0.0)
    elif name == "phantom":
        parts = [_blob(np.zeros(3), (100, 160, 100), TISSUE, follows=1.0)]
    every = lungs + parts
    return Body(
        np.array([part.centre_mm for part in every]).reshape(-1, 3),
        np.array([part.shape_mm2 for part in every]).reshape(-1, 3, 3),
        np.array([part.attenuation for part in every]),
        np.array([part.follows for part in every]),
        len(lungs),
    )


def _blob(centre_mm: Floats, semi_axes_mm: Vector, attenuation: float, follows: float = 0.0) -> _Part:
    return _Part(centre_mm, np.diag(np.square(semi_axes_mm, dtype=float)), attenuation, follows)


def _bone(points_mm: Floats, radius_mm: float) -> list[_Part]:
    """A bent rod through the points. Each piece reaches the middle of the next, so that the joints hardly show."""
    parts = []
    for start, end in pairwise(points_mm):
        along = end - start
        shape = radius_mm**2 * np.eye(3) + np.outer(along, along)
        parts.append(_Part((start + end) / 2, shape, 0.75 * BONE))
    return parts


def _lungs(middle: Floats, dome_mm: float) -> list[_Part]:
    parts = []
    for side, top_mm in ((-1, dome_mm), (1, dome_mm - 18)):
        x, z = middle[0] + side * 76, middle[2]
        parts.append(_blob(np.array([x, dome_mm + 45, z]), (62, 170, 84), LUNG))
        parts.append(_blob(np.array([x, top_mm - 130, z]), (88, 130, 118), -LUNG, DIAPHRAGM_GAIN))
    return parts


def _spine(middle: Floats, lowest: int, highest: int) -> list[_Part]:
    parts = []
    for level in range(lowest, highest):
        centre = middle + np.array([0, level * VERTEBRA_SPACING_MM, -55])
        parts.append(_blob(centre, (21, 13, 17), BONE))
        parts.append(_blob(centre + np.array([0, -8, -32]), (5, 7, 15), 1.5 * BONE))
        parts.append(_blob(centre + np.array([0, 3, -22]), (32, 5, 5), 1.5 * BONE))
    return parts


def _ribs(middle: Floats, dome_mm: float) -> list[_Part]:
    turn = np.radians(np.linspace(12, 150, 8))
    parts = []
    for level in range(math.floor((dome_mm - 70) / VERTEBRA_SPACING_MM), 8):
        height = level * VERTEBRA_SPACING_MM - 22 * turn
        for side in (-1, 1):
            parts += _bone(middle + np.stack([side * 146 * np.sin(turn), height, -95 * np.cos(turn)], axis=1), 5.5)
    return parts


def _pelvic_bones(middle: Floats) -> list[_Part]:
    parts = [_blob(middle + np.array([0, 70, -68]), (42, 48, 13), BONE)]  # sacrum
    for side in (-1, 1):
        mirror = np.array([side, 1.0, 1.0])
        parts.append(_blob(middle + mirror * (88, 18, 2), (23, 23, 23), 0.6 * BONE))  # femoral head
        parts.append(_blob(middle + mirror * (95, 105, -15), (30, 55, 42), 0.4 * BONE))  # ilium
        for radius_mm, points in (
            (13, [(98, 8, 0), (122, -20, -5), (120, -75, -2), (112, -150, 0)]),  # femur
            (8, [(5, -8, 48), (32, 4, 42), (62, 24, 22), (64, 62, -10)]),  # pubis and pelvic brim
            (8, [(5, -18, 44), (28, -44, 15), (56, -48, -22), (68, -8, -18)]),  # ischium
        ):
            parts += _bone(middle + mirror * np.array(points), radius_mm)
    return parts


def _gas(around_mm: Floats, rng: np.random.Generator, follows: float) -> list[_Part]:
    sizes = rng.uniform(5, 15, (5, 3))
    return [_blob(around_mm + rng.normal(0, 22, 3), (x, y, z), GAS, follows) for x, y, z in sizes]
