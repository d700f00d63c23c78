"""Sightings in, 3D estimates out. `step` locates the target; here are the learning arc, the faults and the options."""

import math
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from kvtrack.belief import Belief
from kvtrack.frame import Exposure, Sightings
from kvtrack.geometry import Floats, Vector, View
from kvtrack.kernel_state import handle, zeroed
from kvtrack.motion import blend, step
from kvtrack.motion.arc import Arc
from kvtrack.motion.layout import QUORUM, first_layout, has_leverage
from kvtrack.motion.prediction import Predictor
from kvtrack.motion.ray import Ray
from kvtrack.motion.scores import LEAST_CORRELATION
from kvtrack.motion.settings import PUBLISHED_WINDOW_FRAMES, MotionSettings
from kvtrack.plan import PATIENT_SIGNS, PatientPosition
from kvtrack.safety.faults import NO_FAULT, Fault

if TYPE_CHECKING:
    from kvtrack.motion.published.window import PublishedMethod

LEARNING_ARC_DEG = 45.0
KNOWN_CENTROID_MM2 = 1.0
ACROSS_95 = 6.0
"""The 95th percentile of χ² with two degrees of freedom."""
ONE_SIDED = 0.45
"""How much of blend's radius is needed beyond a position that is far from its own; calibrated."""
UNKNOWN_DEPTH_MM = 20.0

_PUBLISHED = {
    "g-pdf": ("g_pdf", "GaussianPdf"),
    "kalman": ("kalman", "PhaseKalman"),
    "idc": ("idc", "InterdimensionalCorrelation"),
    "a-pdf": ("a_pdf", "ArbitraryPdf"),
}


def published_method(settings: MotionSettings) -> "PublishedMethod | None":
    if settings.method == "blend":
        return None
    module, name = _PUBLISHED[settings.method]
    method: type[PublishedMethod] = getattr(import_module(f"kvtrack.motion.published.{module}"), name)
    return method(settings.window_frames or PUBLISHED_WINDOW_FRAMES[settings.method])


class MotionEstimator:
    """`blend` always runs. A published method, if chosen, gives the position, and `blend` says how far off that is."""

    def __init__(
        self,
        planned_mm: Floats | None,
        marker_count: int,
        settings: MotionSettings,
        patient_position: PatientPosition = "HFS",
    ) -> None:
        self._settings, self._planned_mm, self._marker_count = settings, planned_mm, marker_count
        self._state = state = zeroed(step.TRACK)
        self._handle, self._precision = handle(state), np.zeros((2 * marker_count, 2 * marker_count))
        _, superior, anterior = PATIENT_SIGNS[patient_position]
        state.blend, state.layout = blend.first_blend(superior * anterior), first_layout(planned_mm, marker_count)
        state.depth95_mm, state.fitted_s = UNKNOWN_DEPTH_MM, -math.inf
        state.markers.active[:marker_count] = 1.0
        self._ray = state.ray
        self._count_active()
        self._published = published_method(settings)
        self._predictor = Predictor(settings.predict_ms / 1000) if settings.predict_ms else None
        self._arc = Arc(LEARNING_ARC_DEG)
        self._last = Belief(arc_needed_deg=LEARNING_ARC_DEG)
        self._left_out: tuple[int, ...] = ()
        self._refit_due = False

    def update(self, sightings: Sightings) -> Belief:
        if self._refit_due:
            self.refit()
        if sightings.faults:
            return self._last
        time_s, view, learning = sightings.exposure.time_s, sightings.exposure.view, self._arc.needed_deg > 0
        least_score = LEAST_CORRELATION if sightings.panel is None else -math.inf
        outcome, position_mm, depth95_mm, across_mm2, rotation_deg, seen, jump_mm = step.locate(
            self._handle, self._precision, sightings.uv_mm, sightings.scores, least_score, time_s, view[:], learning
        )
        if outcome != step.LOCATED:
            return self._refuse(outcome, position_mm, depth95_mm)
        self._refit_due = True
        faults = self._learn_arc(view, seen, across_mm2) if learning else NO_FAULT
        if self._published:
            blended_mm, position_mm = position_mm, self._published.locate(self.ray(sightings.exposure))
            depth95_mm = _widened_mm(depth95_mm, math.dist(position_mm, blended_mm))
        predicted_mm = None
        if self._predictor:
            if jump_mm:
                self._predictor.break_off()
            predicted_mm = self._predictor.predict(time_s, position_mm)
        error95_mm, needed_deg = math.sqrt(depth95_mm * depth95_mm + ACROSS_95 * across_mm2), self._arc.needed_deg
        resolved_deg = None if math.isnan(rotation_deg[0]) else rotation_deg
        self._last = Belief(
            position_mm, error95_mm, resolved_deg, predicted_mm, needed_deg, not needed_deg, NO_FAULT, self._left_out
        )
        return self._last if faults is NO_FAULT else replace(self._last, faults=faults)

    def ray(self, exposure: Exposure) -> Ray:
        """Of the frame just located. It does not depend on the method."""
        return Ray(exposure.time_s, exposure.view, *self._ray.tolist())

    def refit(self) -> None:
        """What can wait until the position has been sent."""
        if self._refit_due:
            self._refit_due = False
            migrated, left_out_bits = step.learn(self._handle, self._precision)
            self._left_out = (
                tuple(k for k in range(self._marker_count) if left_out_bits >> k & 1) if left_out_bits else ()
            )
            if migrated >= 0:
                self.exclude(migrated)
                self._forget_layout()
            if self._published:
                self._published.refit()
            if self._predictor:
                self._predictor.refit()

    def shift(self, shift_mm: Vector) -> None:
        """An announced couch move: all that was learned moves with the patient."""
        self.refit()
        if self._last.position_mm is None:
            return
        self._state.expected_mm += shift_mm
        self._state.layout.mean_place_mm += shift_mm
        blend.shift(self._state.blend, shift_mm)
        for part in (self._published, self._predictor):
            if part:
                part.shift(shift_mm)
        predicted_mm = self._last.predicted_mm and _moved(self._last.predicted_mm, shift_mm)
        self._last = replace(
            self._last, position_mm=_moved(self._last.position_mm, shift_mm), predicted_mm=predicted_mm
        )

    def exclude(self, marker: int) -> None:
        self.refit()
        self._state.markers.active[marker] = 0.0
        self._count_active()

    def warm_up(self) -> None:
        """Compiles every kernel, on a spare estimator."""
        planned_mm, view = 20 * np.eye(4, 3), View(0.0, 1000.0, 1000.0)
        spare = MotionEstimator(planned_mm, 4, self._settings)
        spare.update(Sightings(Exposure(0.0, view), planned_mm[:, :2].copy(), np.ones(4)))
        spare.refit()

    def _count_active(self) -> None:
        markers = self._state.markers
        active = np.flatnonzero(markers.active)
        markers.active_count = self._active_count = len(active)
        markers.resolve_rotation = self._planned_mm is not None and has_leverage(self._planned_mm[active])

    def _forget_layout(self) -> None:
        self._state.layout = first_layout(self._planned_mm, self._marker_count)

    def _learn_arc(self, view: View, seen: int, across_mm2: float) -> Fault:
        if seen < min(QUORUM, self._active_count):
            return Fault.TOO_FEW_MARKERS
        if across_mm2 < KNOWN_CENTROID_MM2:
            self._arc.add(view.angle_deg)
        return NO_FAULT

    def _refuse(self, outcome: int, position_mm: Vector, radius_mm: float) -> Belief:
        if outcome == step.TOO_FEW:
            return replace(self._last, faults=Fault.TOO_FEW_MARKERS)
        if outcome == step.LIKELY_STEP:
            shown = replace(self._last, position_mm=position_mm, predicted_mm=position_mm if self._predictor else None)
            return replace(shown, error95_mm=radius_mm, faults=Fault.IMPLAUSIBLE_JUMP)
        if outcome == step.SHAPE_LOST:
            self._forget_layout()
            self._state.disagreement, self._arc = 0.0, Arc(LEARNING_ARC_DEG)
            self._last = replace(self._last, arc_needed_deg=LEARNING_ARC_DEG, learned=False)
        off_plan = outcome != step.DOUBTED and self._planned_mm is not None
        return replace(self._last, faults=Fault.SPACING_OFF_PLAN if off_plan else Fault.IMPLAUSIBLE_JUMP)


def _moved(position_mm: Vector, shift_mm: Vector) -> Vector:
    return position_mm[0] + shift_mm[0], position_mm[1] + shift_mm[1], position_mm[2] + shift_mm[2]


def _widened_mm(radius_mm: float, aside_mm: float) -> float:
    """The 95% radius about a point `aside_mm` from the middle of a distribution whose own is `radius_mm`."""
    return max(math.hypot(radius_mm, aside_mm), ONE_SIDED * radius_mm + aside_mm)
