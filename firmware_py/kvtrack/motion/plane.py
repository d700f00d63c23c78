"""Vectors and covariances in the horizontal plane, where one view sees one direction and not the other."""

from kvtrack.geometry import Vector
from kvtrack.jit import kernel

Direction = tuple[float, float]
"""Its LR and AP parts."""
Covariance = Vector
"""LR², LR × AP and AP²."""


@kernel
def part_along(vector: Direction, direction: Direction) -> float:
    return vector[0] * direction[0] + vector[1] * direction[1]


@kernel
def variance_along(covariance: Covariance, direction: Direction) -> float:
    x, z = direction
    return covariance[0] * x * x + 2 * covariance[1] * x * z + covariance[2] * z * z


@kernel
def from_beam(across_mm2: float, depth_mm2: float, across: Direction) -> Covariance:
    """From the variances across the beam and along it."""
    x, z = across
    return (
        across_mm2 * x * x + depth_mm2 * z * z,
        (across_mm2 - depth_mm2) * x * z,
        across_mm2 * z * z + depth_mm2 * x * x,
    )
