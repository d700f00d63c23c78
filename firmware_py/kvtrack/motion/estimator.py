"""Sightings in, 3D estimates out: markers → one ray → is it believable? → depth along it → prediction."""

import math
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from kvtrack.frame import Estimate, Exposure, Sightings
from kvtrack.geometry import Floats, Vector, View
from kvtrack.motion.arc import Arc
from kvtrack.motion.blend import Blend
from kvtrack.motion.jumps import JumpCheck
from kvtrack.motion.layout import QUORUM, Fit, Layout
from kvtrack.motion.prediction import Predictor
from kvtrack.motion.ray import point_on
from kvtrack.motion.settings import PUBLISHED_WINDOW_FRAMES, MotionSettings
from kvtrack.plan import PATIENT_SIGNS, PatientPosition
from kvtrack.safety.faults import NO_FAULT, Fault

if TYPE_CHECKING:
    from kvtrack.motion.published.window import PublishedMethod

LEARNING_ARC_DEG = 45.0
DISAGREEMENT_S = 2.0
"""Once most frames of about this long have contradicted the markers' shape, it is learned and verified afresh."""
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


def _published_method(settings: MotionSettings) -> "PublishedMethod | None":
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
        self._settings, self._has_plan = settings, planned_mm is not None
        self._layout = Layout(planned_mm, marker_count)
        self._jumps = JumpCheck()
        _, superior, anterior = PATIENT_SIGNS[patient_position]
        self._blend = Blend(superior * anterior)
        self._published = _published_method(settings)
        self._predictor = Predictor(settings.predict_ms / 1000) if settings.predict_ms else None
        self._arc = Arc(LEARNING_ARC_DEG)
        self._expected_mm, self._depth95_mm = (0.0, 0.0, 0.0), UNKNOWN_DEPTH_MM
        self._last = Estimate(arc_needed_deg=LEARNING_ARC_DEG)
        self._disagreement, self._fitted_s = 0.0, -math.inf
        self._refit_due = False

    def update(self, sightings: Sightings) -> Estimate:
        self.refit()
        if sightings.faults:
            return self._last
        learning = self._arc.needed_deg > 0
        fit = self._layout.fit(sightings, self._expected_mm, self._depth95_mm / 2, verified=not learning)
        active = self._layout.active_count
        if fit is None or fit.seen < min(QUORUM, (active + 1) // 2):
            return self._refuse(Fault.TOO_FEW_MARKERS)
        if not self._markers_agree(fit, learning):
            return self._refuse(Fault.SPACING_OFF_PLAN if self._has_plan else Fault.IMPLAUSIBLE_JUMP)
        jump_mm = self._jumps.judge(fit, self._depth95_mm)
        if jump_mm is None:
            return self._doubt(fit)
        faults = NO_FAULT
        if learning:
            if fit.seen < min(QUORUM, active):
                faults = Fault.TOO_FEW_MARKERS
            elif fit.ray.variance_mm2 < KNOWN_CENTROID_MM2:
                self._arc.add(fit.ray.seen_from.kv_angle_deg)
        self._last = self._estimate(fit, jump_mm)
        self._refit_due = True
        return self._refuse(faults) if faults else self._last

    def refit(self) -> None:
        """What can wait until the position has been sent."""
        if self._refit_due:
            self._refit_due = False
            self._layout.learn()
            if self._published:
                self._published.refit()
            if self._predictor:
                self._predictor.refit()

    def shift(self, shift_mm: Vector) -> None:
        """An announced couch move: all that was learned moves with the patient."""
        self.refit()
        if self._last.position_mm is None:
            return
        for part in (self._layout, self._blend, self._published, self._predictor):
            if part:
                part.shift(shift_mm)
        self._expected_mm = _moved(self._expected_mm, shift_mm)
        predicted_mm = self._last.predicted_mm and _moved(self._last.predicted_mm, shift_mm)
        self._last = replace(
            self._last, position_mm=_moved(self._last.position_mm, shift_mm), predicted_mm=predicted_mm
        )

    def exclude(self, marker: int) -> None:
        self._layout.exclude(marker)

    def warm_up(self) -> None:
        """Compiles every kernel, on a spare estimator."""
        planned_mm, view = 20 * np.eye(4, 3), View(0.0, 1000.0, 1000.0)
        spare = MotionEstimator(planned_mm, 4, self._settings)
        spare.update(Sightings(Exposure(0.0, view), planned_mm[:, :2].copy(), np.ones(4)))
        spare.refit()

    def _markers_agree(self, fit: Fit, learning: bool) -> bool:
        agree = fit.as_planned >= min(fit.seen, QUORUM if learning else 2) and 2 * fit.as_planned > fit.seen
        step_s, self._fitted_s = min(fit.ray.time_s - self._fitted_s, DISAGREEMENT_S / 3), fit.ray.time_s
        self._disagreement += step_s / DISAGREEMENT_S * ((not agree) - self._disagreement)
        if self._disagreement > 0.5:
            self._disagreement = 0.0
            self._layout.restart()
            self._arc = Arc(LEARNING_ARC_DEG)
            self._last = replace(self._last, arc_needed_deg=LEARNING_ARC_DEG, learned=False)
        return agree

    def _estimate(self, fit: Fit, jump_mm: float) -> Estimate:
        ray = fit.ray
        position_mm, depth95_mm = self._expected_mm, self._depth95_mm = self._blend.locate(ray, jump_mm)
        if self._published:
            position_mm = self._published.locate(ray)
            depth95_mm = _widened_mm(depth95_mm, math.dist(position_mm, self._expected_mm))
        predicted_mm = None
        if self._predictor:
            if jump_mm:
                self._predictor.break_off()
            predicted_mm = self._predictor.predict(ray.time_s, position_mm)
        error95_mm = math.sqrt(depth95_mm * depth95_mm + ACROSS_95 * ray.variance_mm2)
        needed_deg = self._arc.needed_deg
        return Estimate(
            position_mm, error95_mm, self._layout.rotation_deg(fit), predicted_mm, needed_deg, not needed_deg
        )

    def _doubt(self, fit: Fit) -> Estimate:
        """Untrusted and not learned from, but the best guess if the step is likely real."""
        estimate = self._refuse(Fault.IMPLAUSIBLE_JUMP)
        if self._jumps.likely_real:
            estimate.position_mm = point_on(fit.ray, fit.ray.depth_mm)
            estimate.error95_mm = self._depth95_mm + math.hypot(fit.moved_across_mm, fit.moved_si_mm)
        return estimate

    def _refuse(self, fault: Fault) -> Estimate:
        return replace(self._last, faults=fault)


def _moved(position_mm: Vector, shift_mm: Vector) -> Vector:
    return position_mm[0] + shift_mm[0], position_mm[1] + shift_mm[1], position_mm[2] + shift_mm[2]


def _widened_mm(radius_mm: float, aside_mm: float) -> float:
    """The 95% radius about a point `aside_mm` from the middle of a distribution whose own is `radius_mm`."""
    return max(math.hypot(radius_mm, aside_mm), ONE_SIDED * radius_mm + aside_mm)
