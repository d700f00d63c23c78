"""Calibration's first step: the flex, from a ball at the isocentre."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from kvtrack.geometry import Floats
from kvtrack_drivers.calibration.calibration_file import Check
from kvtrack_drivers.calibration.flex import DIRECTIONS, TERMS, Direction, Flex, FlexCurve, flex_terms
from kvtrack_tools.commissioning.ball_scan import BallSightings
from kvtrack_tools.scans.angles import arc_deg

MIN_FOUND_PERCENT = 80.0
# The curve's shortest wave is 120° long.
MAX_GAP_DEG = 30.0
MAX_FLEX_MM = 3.0
MAX_RESIDUAL_MM = 0.2
# A sighting farther than this from the curve counts for less in the fit.
_OUTLIER_MM = 0.2


class CurveFit(NamedTuple):
    angles_deg: Floats
    seen_mm: Floats
    fitted_mm: Floats
    """Both (frames, 2), at the isocentre."""


class FlexFit(NamedTuple):
    flex: Flex
    """Only the directions that passed."""
    fits: dict[Direction, CurveFit]
    checks: list[Check]


def fit_flex(ball: BallSightings) -> FlexFit:
    result = FlexFit({}, {}, [found_check(ball)])
    for direction in DIRECTIONS:
        turning = ball.directions == direction
        angles_deg, seen_mm = ball.angles_deg[turning], ball.at_isocentre_mm[turning]
        gap = Check.of(f"Largest gap in the angles, {direction} (°)", 360.0 - arc_deg(angles_deg), MAX_GAP_DEG)
        result.checks.append(gap)
        if not gap.passed:
            continue
        terms = np.array([flex_terms(angle_deg) for angle_deg in angles_deg])
        u_mm, v_mm = (_robust_fit(terms, axis_mm).round(4) for axis_mm in seen_mm.T)
        fitted_mm = np.column_stack([terms @ u_mm, terms @ v_mm])
        result.fits[direction] = CurveFit(angles_deg, seen_mm, fitted_mm)
        checks = [
            Check.of(f"Largest flex, {direction} (mm)", np.linalg.norm(fitted_mm, axis=1).max(), MAX_FLEX_MM),
            Check.of(f"RMS residual, {direction} (mm)", rms_mm(seen_mm - fitted_mm), MAX_RESIDUAL_MM),
        ]
        result.checks.extend(checks)
        if all(check.passed for check in checks):
            result.flex[direction] = FlexCurve(u_mm=u_mm.tolist(), v_mm=v_mm.tolist())
    return result


def flex_advice(ball: BallSightings, fit: FlexFit) -> str:
    """The likeliest cause of a failed check."""
    if all(check.passed for check in fit.checks):
        return ""
    if ball.size_advice or not found_check(ball).passed:
        return ball.why_missed
    if len(fit.fits) < len(DIRECTIONS):
        return "The flex needs a full turn in each direction: give both scans together."
    angles_deg = np.concatenate([curve.angles_deg for curve in fit.fits.values()])
    fitted_mm = np.concatenate([curve.fitted_mm for curve in fit.fits.values()])
    if np.linalg.norm(fitted_mm, axis=1).max() <= MAX_FLEX_MM:
        return "The ball does not follow a smooth curve. Check that its mount is rigid and that nothing touches it."
    # A ball at (X, Y, Z) is seen at u = X cos θ − Z sin θ and v = Y, and an offset of the panel adds a constant.
    terms = np.array([flex_terms(angle_deg)[:3] for angle_deg in angles_deg])
    (panel_u_mm, y_mm), (x_mm, _), (minus_z_mm, _) = np.linalg.lstsq(terms, fitted_mm)[0]
    if abs(panel_u_mm) > MAX_FLEX_MM / 2 and abs(panel_u_mm) > np.linalg.norm([x_mm, y_mm, minus_z_mm]):
        return (
            f"The ball is {panel_u_mm:+.1f} mm off along u at every angle, which no place of the ball explains. "
            "Check the panel's offset: `panel_offset_mm`, `mirror`, or the imager's own calibration."
        )
    if np.linalg.norm([x_mm, y_mm, minus_z_mm]) > MAX_FLEX_MM / 2:
        return (
            f"The ball seems to be at X {x_mm:+.1f}, Y {y_mm:+.1f}, Z {-minus_z_mm:+.1f} mm from the isocentre. "
            "Centre it and scan again. If it is centred, check `panel_lng_sign`, and then have the arms serviced."
        )
    return "The ball is centred, so the source or the panel really sags this much. Have the arms serviced."


def found_check(ball: BallSightings) -> Check:
    return Check.of("Frames with the ball found (%)", 100 * len(ball.views) / ball.frames, MIN_FOUND_PERCENT, True)


def rms_mm(residuals_mm: Floats) -> float:
    """Of the residuals' lengths, without the longest 2%: a rod or a couch rail may hide the ball for a moment."""
    squares = np.sort(np.sum(residuals_mm**2, axis=1))
    return float(np.sqrt(squares[: len(squares) - len(squares) // 50].mean()))


def _robust_fit(terms: Floats, seen_mm: Floats) -> Floats:
    fit = least_squares(lambda c: terms @ c - seen_mm, np.zeros(TERMS), loss="soft_l1", f_scale=_OUTLIER_MM)
    return np.asarray(fit.x)
