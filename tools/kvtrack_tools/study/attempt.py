"""One method's attempt to recover a fraction's motion from its projections."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtrack.belief import Belief
from kvtrack.frame import Exposure
from kvtrack.geometry import Floats
from kvtrack.motion.estimator import MotionEstimator
from kvtrack.motion.methods import DepthMethod, depth_method
from kvtrack.motion.parameters import FITTED, MotionParameters
from kvtrack.motion.ray import Ray
from kvtrack.motion.settings import MethodName, MotionSettings
from kvtrack_tools.study.fraction import Fraction
from kvtrack_tools.study.published import WINDOWS_FRAMES

SET_UP_MM = (0.0, 0.0, 0.0)
"""All that anyone knows while there is no estimate."""


class Attempt(NamedTuple):
    """One row for each treatment frame."""

    errors_mm: Floats
    error95_mm: Floats
    refused: NDArray[np.bool_]
    """The estimator distrusted the frame. Its error is that of the position shown, usually the one before."""

    @property
    def distances_mm(self) -> Floats:
        return np.asarray(np.linalg.norm(self.errors_mm, axis=1))


def beliefs(
    fraction: Fraction,
    settings: MotionSettings,
    method: DepthMethod | None = None,
    parameters: MotionParameters = FITTED,
) -> list[Belief]:
    """One for each treatment frame. `method` stands in for the one that the settings name."""
    count = fraction.cbct.uv_mm.shape[1]
    estimator = MotionEstimator(fraction.planned_mm, count, settings, method=method, parameters=parameters)
    return [belief for _, belief in _feed(estimator, fraction)][len(fraction.cbct.time_s) :]


def attempt(
    fraction: Fraction,
    settings: MotionSettings,
    method: DepthMethod | None = None,
    parameters: MotionParameters = FITTED,
) -> Attempt:
    estimates = beliefs(fraction, settings, method, parameters)
    return Attempt(
        np.array([estimate.position_mm or SET_UP_MM for estimate in estimates]) - fraction.treatment.truth_mm,
        np.array([estimate.error95_mm for estimate in estimates], np.float64),
        np.array([bool(estimate.faults) for estimate in estimates]),
    )


def squared_errors_mm2(fraction: Fraction, method: MethodName) -> list[float]:
    """For each window of the sweep, the sum over the treatment that `attempt` would give.

    Which frames are refused, and the rays of the rest, depend on no method, so the estimator runs only once.
    """
    estimator, treated = MotionEstimator(None, 1, MotionSettings()), slice(len(fraction.cbct.time_s), None)
    rays: list[Ray] = []
    shown_mm, latest_ray, located_mm = [], [], None
    for exposure, estimate in _feed(estimator, fraction):
        if not estimate.faults:
            rays.append(estimator.ray(exposure))
            located_mm = estimate.position_mm
        shown_mm.append(estimate.position_mm or SET_UP_MM)
        # A refused frame repeats the method's last position, unless the estimator shows it as a likely step.
        latest_ray.append(len(rays) - 1 if estimate.position_mm == located_mm else -1)
    latest, otherwise_mm = np.array(latest_ray[treated]), np.array(shown_mm[treated])
    sums_mm2 = []
    for window in WINDOWS_FRAMES:
        own_mm = _positions_mm(rays, MotionSettings(method=method, window_frames=window))
        positions_mm = np.where(latest[:, None] >= 0, own_mm[latest], otherwise_mm)
        sums_mm2.append(float(np.sum((positions_mm - fraction.treatment.truth_mm) ** 2)))
    return sums_mm2


def _positions_mm(rays: list[Ray], settings: MotionSettings) -> Floats:
    method, positions_mm = depth_method(settings), []
    assert method, "blend has no window"
    for ray in rays:
        positions_mm.append(method.locate(ray))
        method.refit()
    return np.array(positions_mm)


def _feed(estimator: MotionEstimator, fraction: Fraction) -> Iterator[tuple[Exposure, Belief]]:
    """The CBCT and then the treatment, frame by frame, through the estimator that the service runs."""
    for sightings in chain(fraction.cbct.sightings(), fraction.treatment.sightings()):
        yield sightings.exposure, estimator.update(sightings, sightings.exposure.time_s)
        estimator.refit()
