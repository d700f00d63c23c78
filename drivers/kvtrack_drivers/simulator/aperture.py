"""The treatment field: jaws, and pairs of leaves that sweep a gap to and fro. Lengths are those at the isocentre."""

import math
from typing import NamedTuple

import numpy as np

from kvtrack.geometry import Floats, Panel, View, from_pixel, magnification
from kvtrack.jit import kernel
from kvtrack.plan import Plan
from kvtrack_drivers.simulator.body_shadow import Image
from kvtrack_drivers.simulator.settings import Portal

LEAF_MM = 5.0
PENUMBRA_MM = 2.5
"""An edge fades over this far to each side: at most half a leaf, so that only two leaves shade any point."""
LEAF_LEAKAGE, JAW_LEAKAGE = 0.015, 0.003
JAWS_PAST_MARKERS_MM = 18.0
RAGGEDNESS_MM = 3.0
"""How far a leaf's tip strays from its neighbours'."""
CLEAR_MM, CLEAR_SHARE = 1.5, 0.9
"""A marker shows clearly if so much of the beam passes this far to each side of it."""


class Aperture(NamedTuple):
    """In the collimator's axes: the leaves travel along the first."""

    cos: float
    sin: float
    jaws_mm: float
    """Half of the square's side."""
    tips_mm: Floats
    """(pairs, 2): where each gap begins and ends. The middle pair's edge lies on the beam's axis."""


class Collimator:
    def __init__(self, settings: Portal, plan: Plan, rng: np.random.Generator) -> None:
        self._settings = settings
        self._jaws_mm = float(np.linalg.norm(plan.positions_mm, axis=1).max()) + JAWS_PAST_MARKERS_MM
        self._phases = rng.uniform(0, math.tau, (2 * math.ceil(self._jaws_mm / LEAF_MM) + 4, 2))

    def aperture(self, time_s: float, open_field: bool) -> Aperture:
        settings, angle = self._settings, math.radians(self._settings.collimator_deg)
        phase = math.tau * time_s / settings.sweep_s
        half_gap_mm = math.inf if open_field else settings.gap_mm / 2
        # The gap runs aslant, and its middle stays as far inside the jaws as the markers do.
        aslant = 0.15 * np.arange(len(self._phases))[:, None]
        middle_mm = (self._jaws_mm - JAWS_PAST_MARKERS_MM) * np.sin(phase + aslant)
        tips_mm = middle_mm + np.array([-half_gap_mm, half_gap_mm]) + RAGGEDNESS_MM * np.sin(2.3 * phase + self._phases)
        return Aperture(math.cos(angle), math.sin(angle), self._jaws_mm, tips_mm.clip(-1e3, 1e3))


def shows_clearly(aperture: Aperture, view: View, u_mm: float, v_mm: float) -> bool:
    """Whether a marker at this place on the panel lies clear of the leaves and the jaws."""
    x, y = u_mm / magnification(0.0, view), v_mm / magnification(0.0, view)
    around = (-CLEAR_MM, CLEAR_MM)
    return math.isfinite(x) and all(_passed(aperture, x + i, y + j) > CLEAR_SHARE for i in around for j in around)


@kernel
def collimate(beam: Image, panel: Panel, view: View, aperture: Aperture) -> None:
    scale = 1 / magnification(0.0, view)
    for r in range(beam.shape[0]):
        for c in range(beam.shape[1]):
            u, v = from_pixel(float(c), float(r), panel)
            beam[r, c] *= _passed(aperture, u * scale, v * scale)


@kernel
def _passed(aperture: Aperture, x: float, y: float) -> float:
    along, across = x * aperture.cos + y * aperture.sin, y * aperture.cos - x * aperture.sin
    if max(abs(along), abs(across)) >= aperture.jaws_mm + PENUMBRA_MM:
        return JAW_LEAKAGE * LEAF_LEAKAGE
    tips, boundary = aperture.tips_mm, math.floor(across / LEAF_MM + 0.5)
    pair, upper = boundary + len(tips) // 2, _edge(across - boundary * LEAF_MM)
    gap = upper * _edge(along - tips[pair, 0]) * _edge(tips[pair, 1] - along)
    gap += (1 - upper) * _edge(along - tips[pair - 1, 0]) * _edge(tips[pair - 1, 1] - along)
    jaws = _edge(aperture.jaws_mm - abs(along)) * _edge(aperture.jaws_mm - abs(across))
    return float((JAW_LEAKAGE + (1 - JAW_LEAKAGE) * jaws) * (LEAF_LEAKAGE + (1 - LEAF_LEAKAGE) * gap))


@kernel
def _edge(inside_mm: float) -> float:
    """From 0 to 1, with no kink that could pass for a marker."""
    t = min(max(0.5 + inside_mm / (2 * PENUMBRA_MM), 0.0), 1.0)
    return t * t * t * (10 + t * (6 * t - 15))
