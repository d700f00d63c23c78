"""The paper's statistics: errors (section 3.2) and the properties of motion that might explain them (section 2.4)."""

import math
from collections.abc import Sequence
from itertools import permutations

import numpy as np
from scipy import stats

from kvtrack import tables
from kvtrack.geometry import Floats
from kvtrack_tools.study.attempt import Attempt
from kvtrack_tools.study.published import ErrorSummary

AXES = {axis: column for column, axis in enumerate(tables.AXES)}
BPI_TERMS = 5
STILL_MM = 1e-6
FEWEST_TO_RANK = 3
MOST_TO_PERMUTE = 8


def summarise(attempts: Sequence[Attempt]) -> ErrorSummary:
    """Pooled over all frames, so that a long fraction counts for more."""
    errors_mm = np.concatenate([attempt.errors_mm for attempt in attempts])
    distances_mm = np.linalg.norm(errors_mm, axis=1)
    (lr, si, ap), (lr_sd, si_sd, ap_sd) = errors_mm.mean(axis=0).tolist(), errors_mm.std(axis=0).tolist()
    rms_mm, p95_mm = math.sqrt(np.mean(distances_mm**2)), float(np.percentile(distances_mm, 95))
    return ErrorSummary(lr, lr_sd, ap, ap_sd, si, si_sd, rms_mm, p95_mm)


def motion_parameters(truth_mm: Floats) -> dict[tuple[str, str], float]:
    """By parameter and axis. NaN where an axis that stands still leaves one undefined."""
    along = {axis: truth_mm[:, column] for axis, column in AXES.items()}
    return (
        {("range_mm", axis): float(np.ptp(np.percentile(along[axis], [5, 95]))) for axis in AXES}
        | {("correlation", axis): _correlation(along[axis], along["si"]) for axis in ("lr", "ap")}
        | {("bpi", axis): periodicity_index(along[axis]) for axis in ("lr", "ap")}
    )


def periodicity_index(position_mm: Floats) -> float:
    """The five largest Fourier energies over the sum of all, without the constant term."""
    if np.ptp(position_mm) < STILL_MM:
        return math.nan
    energies = np.sort(np.abs(np.fft.rfft(position_mm)[1:]) ** 2)
    return float(energies[-BPI_TERMS:].sum() / energies.sum())


def _correlation(first_mm: Floats, second_mm: Floats) -> float:
    if min(np.ptp(first_mm), np.ptp(second_mm)) < STILL_MM:
        return math.nan
    return abs(float(np.corrcoef(first_mm, second_mm)[0, 1]))


def spearman(parameters: Sequence[float], errors_mm: Sequence[float]) -> tuple[float, float]:
    """ρ and its two-sided p over the fractions whose parameter is defined; NaN if those cannot be ranked."""
    pairs = np.array([parameters, errors_mm])[:, ~np.isnan(parameters)]
    if pairs.shape[1] < FEWEST_TO_RANK or not np.ptp(pairs, axis=1).all():
        return math.nan, math.nan
    rho, p = map(float, stats.spearmanr(*pairs))
    if pairs.shape[1] <= MOST_TO_PERMUTE:
        # The t approximation gives p = 0 for any few fractions that happen to be in order.
        first, second = stats.rankdata(pairs, axis=1)
        strengths = np.abs(np.array(list(permutations(first - first.mean()))) @ second)
        p = float(np.mean(strengths >= strengths[0]))
    return rho, p


def percentiles(values: Sequence[float]) -> tuple[float, float, float]:
    """The 5th, 50th and 95th of those that are defined."""
    defined = [value for value in values if not math.isnan(value)]
    low, middle, high = np.percentile(defined or [math.nan], [5, 50, 95]).tolist()
    return low, middle, high
