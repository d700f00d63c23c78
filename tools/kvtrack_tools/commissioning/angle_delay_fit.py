"""Calibration's third step: how late the frames' angles are, from an off-centre ball seen turning both ways.

A late angle makes the ball seem turned about the gantry's axis, one way in a clockwise scan and the other way in an
anticlockwise one. So the two scans give the delay without knowing where the ball is.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from kvtrack.geometry import Floats
from kvtrack_drivers.calibration.calibration_file import Check
from kvtrack_drivers.calibration.flex import DIRECTIONS
from kvtrack_tools.commissioning.ball_scan import BallSightings
from kvtrack_tools.commissioning.flex_fit import found_check, rms_mm
from kvtrack_tools.commissioning.shift_proof import MAX_RESIDUAL_MM, MIN_ARC_DEG, residuals_of
from kvtrack_tools.scans.angles import arc_deg

MIN_OFF_AXIS_MM = 6.0
MAX_UNCERTAINTY_MS = 100.0
_OUTLIER_MM = 0.3


class AngleDelayFit(NamedTuple):
    delay_ms: float
    checks: list[Check]
    advice: str


def fit_angle_delay(ball: BallSightings) -> AngleDelayFit:
    def residuals_mm(point_and_delay: Floats) -> Floats:
        return residuals_of(ball, delay_s=point_and_delay[3])(point_and_delay[:3]).ravel()

    fit = least_squares(residuals_mm, np.zeros(4), loss="soft_l1", f_scale=_OUTLIER_MM)
    rms = rms_mm(fit.fun.reshape(-1, 2))
    variance_s2 = rms**2 / 2 * np.linalg.inv(fit.jac.T @ fit.jac + 1e-9 * np.eye(4))[3, 3]
    both_ways = "Give a scan in each direction, each of half a turn or more."
    judged = [
        (found_check(ball), ball.why_missed),
        *(
            (
                Check.of(
                    f"Arc covered, {way} (°)", arc_deg(ball.angles_deg[ball.directions == way]), MIN_ARC_DEG, True
                ),
                both_ways,
            )
            for way in DIRECTIONS
        ),
        (
            Check.of("Ball's distance from the gantry's axis (mm)", np.hypot(*fit.x[:3:2]), MIN_OFF_AXIS_MM, True),
            "Shift the couch sideways or up, so that a late angle shows.",
        ),
        (Check.of("RMS residual (mm)", rms, MAX_RESIDUAL_MM), "The ball must not move during or between the scans."),
        (
            Check.of("Uncertainty of the delay, 95% (ms)", min(1960 * np.sqrt(variance_s2), 1e6), MAX_UNCERTAINTY_MS),
            "Turn the gantry faster, or move the ball farther from its axis.",
        ),
    ]
    advice = next((advice for check, advice in judged if not check.passed), "")
    return AngleDelayFit(1000 * float(fit.x[3]), [check for check, _ in judged], advice)
