"""Calibration's second step: a known couch shift must come out with the right size and sign on every axis."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from kvtrack.errors import InputError
from kvtrack.geometry import Floats, Vector, View, project
from kvtrack_drivers.calibration.calibration_file import Check
from kvtrack_drivers.images.conventions import MAX_ANGLE_DELAY_MS
from kvtrack_tools.commissioning.ball_scan import BallSightings
from kvtrack_tools.commissioning.flex_fit import found_check, rms_mm
from kvtrack_tools.scans.angles import arc_deg

MIN_MOVE_MM, MIN_DIFFERENCE_MM, MAX_SHIFT_MM = 4.0, 2.0, 22.0
MIN_ARC_DEG = 170.0
MAX_ERROR_MM = 0.5
MAX_RESIDUAL_MM = 0.3
MAX_READ_OUT_ERROR_MM = 1.0
MIN_SIDE_RATIO = 1.1
_OUTLIER_MM = 0.3
_FITS_MM = 1.5


class Reading(NamedTuple):
    """One way in which the frames might have been misread."""

    u_sign: int = 1
    v_sign: int = 1
    angle_sign: int = 1
    turn_deg: int = 0


_AS_READ = Reading()


class ShiftProof(NamedTuple):
    stated_mm: Vector
    measured_mm: Floats
    residuals_mm: Floats
    """(frames, 2) at the isocentre."""
    checks: list[Check]
    advice: str


def check_shift_is_telling(shift_mm: Vector) -> None:
    """With a small or a repeated move, a reversed or swapped axis would pass."""
    sizes_mm = np.sort(np.abs(shift_mm))
    if not (sizes_mm[0] >= MIN_MOVE_MM and np.diff(sizes_mm).min() >= MIN_DIFFERENCE_MM):
        needs = f"at least {MIN_MOVE_MM:g} mm along each axis, with sizes at least {MIN_DIFFERENCE_MM:g} mm apart"
        raise InputError("--moved-mm", f"move {needs}, such as 5 15 10")
    if np.linalg.norm(sizes_mm) > MAX_SHIFT_MM:
        raise InputError("--moved-mm", f"move no more than {MAX_SHIFT_MM:g} mm in all, such as 5 15 10")


def prove_shift(ball: BallSightings, stated_mm: Vector, couch_before_mm: Vector | None, flips: bool) -> ShiftProof:
    """`flips` says that the site has a setting for flipped frames, which only such frames can prove."""
    measured_mm, residuals_mm = _triangulate(ball, _AS_READ)
    # Reversed columns and a source on the opposite side cancel, but for the magnification.
    _, opposite_mm = _triangulate(ball, Reading(u_sign=-1, turn_deg=180))
    side_ratio = min(rms_mm(opposite_mm) / max(rms_mm(residuals_mm), 1e-3), 99.0)
    checks = [
        found_check(ball),
        Check.of("Arc covered (°)", arc_deg(ball.angles_deg), MIN_ARC_DEG, at_least=True),
        *(
            Check.of(f"Error along {axis} (mm)", abs(error_mm), MAX_ERROR_MM)
            for axis, error_mm in zip("XYZ", measured_mm - stated_mm, strict=True)
        ),
        Check.of("RMS residual (mm)", rms_mm(residuals_mm), MAX_RESIDUAL_MM),
        Check.of("Residual with the source opposite, as a ratio", side_ratio, MIN_SIDE_RATIO, at_least=True),
    ]
    advice = "" if all(check.passed for check in checks) else _advice(ball, stated_mm, measured_mm, checks)
    if ball.couch_mm and couch_before_mm:
        error_mm = np.abs(np.subtract(ball.couch_mm, couch_before_mm) - stated_mm).max()
        checks.append(Check.of("Error of the couch read-out (mm)", error_mm, MAX_READ_OUT_ERROR_MM))
        if not checks[-1].passed:
            advice = (
                advice or "The couch read-out in the frames did not change by the stated shift. Move the couch itself."
            )
    if flips:
        checks.append(Check.of("Frames with ImageFlipped set (%)", 100 * ball.flipped_frames / ball.frames, 50.0, True))
        if not checks[-1].passed:
            advice = advice or "To prove `mirror_when_flipped`, scan in the mode that sets ImageFlipped, or remove it."
    return ShiftProof(stated_mm, measured_mm, residuals_mm, checks, advice)


def residuals_of(ball: BallSightings, reading: Reading = _AS_READ, delay_s: float = 0.0) -> Callable[[Floats], Floats]:
    """For a ball at a point: seen less projected, (frames, 2) at the isocentre."""
    angles_deg, sad_mm, sdd_mm = np.transpose(ball.views)
    views = View(reading.angle_sign * (angles_deg + delay_s * ball.speeds_deg_s) + reading.turn_deg, sad_mm, sdd_mm)
    seen_mm = ball.uv_mm * (reading.u_sign, reading.v_sign)
    return lambda at: (seen_mm - np.transpose(project(at[0], at[1], at[2], views))) * (sad_mm / sdd_mm)[:, None]


def _triangulate(ball: BallSightings, reading: Reading) -> tuple[Floats, Floats]:
    residuals_mm = residuals_of(ball, reading)
    fit = least_squares(
        lambda point_mm: residuals_mm(point_mm).ravel(), np.zeros(3), loss="soft_l1", f_scale=_OUTLIER_MM
    )
    return fit.x, residuals_mm(fit.x)


def _advice(ball: BallSightings, stated_mm: Vector, measured_mm: Floats, checks: list[Check]) -> str:
    """Names what would explain the scan. Nothing is changed: the couch may have been misread too."""
    _, arc, *geometry = checks
    if not arc.passed:
        return "Scan the ball over at least half a turn."
    if all(check.passed for check in geometry):
        return ball.why_missed
    explanations = filter(None, (_misreading(ball, stated_mm), _swap(stated_mm, measured_mm)))
    return (
        " Or else: ".join(explanations)
        or _late_angle(ball, stated_mm)
        or ball.size_advice
        or "No reversed axis or turned angle explains this. Check the shift that was made, and the ball's mount."
    )


def _swap(stated_mm: Vector, measured_mm: Floats) -> str:
    """The stated moves differ in size, so their sizes tell which axis each came out on."""
    order = np.argsort(np.abs(stated_mm))[np.argsort(np.argsort(np.abs(measured_mm)))]
    if np.abs(np.abs(measured_mm) - np.abs(stated_mm)[order]).max() > 2 * MAX_ERROR_MM:
        return ""
    swapped = [axis for k, axis in enumerate("XYZ") if order[k] != k]
    reversed_axes = [axis for axis, product in zip("XYZ", measured_mm * stated_mm, strict=True) if product < 0]
    if not swapped and not reversed_axes:
        return ""
    change = f"{' and '.join(swapped)} swapped" if swapped else f"{' and '.join(reversed_axes)} reversed"
    moves = " ".join(f"{move_mm:g}" for move_mm in np.copysign(np.take(stated_mm, order), measured_mm))
    return f"The ball moved by {moves}, which is --moved-mm with {change}. Give X (lateral), Y (longitudinal), Z (up)."


def _late_angle(ball: BallSightings, stated_mm: Vector) -> str:
    def misfit_mm(delay_ms: int) -> float:
        return rms_mm(residuals_of(ball, delay_s=delay_ms / 1000)(np.array(stated_mm)))

    delay_ms = min(range(-MAX_ANGLE_DELAY_MS, MAX_ANGLE_DELAY_MS + 1, 50), key=misfit_mm)
    if misfit_mm(delay_ms) > min(MAX_RESIDUAL_MM, misfit_mm(0) / 2):
        return ""
    late = f"about {abs(delay_ms)} ms {'late' if delay_ms > 0 else 'early'}"
    return f"The scan fits if the frames' angles are {late}. Measure that with `kvtrack calibrate delay`."


def _misreading(ball: BallSightings, stated_mm: Vector) -> str:
    readings = itertools.starmap(Reading, itertools.product((1, -1), (1, -1), (1, -1), (0, 90, 180, 270)))
    misfit_mm, best = min((rms_mm(residuals_of(ball, reading)(np.array(stated_mm))), reading) for reading in readings)
    changes = [
        change
        for change, applies in (
            ("the columns reversed (`mirror`)", best.u_sign < 0),
            ("the rows reversed (`mirror`)", best.v_sign < 0),
            ("the angle counted the other way", best.angle_sign < 0),
            (f"{best.turn_deg}° added to the angle (`angle_is`)", best.turn_deg),
        )
        if applies
    ]
    if misfit_mm > _FITS_MM or not changes:
        return ""
    return f"The scan fits the stated shift with {' and '.join(changes)}. Check the shift's signs, then those settings."
