"""Small Kalman filters that run side by side, one in each lane of the innermost loops, which vectorise.

Every state is an Ornstein-Uhlenbeck process, so a step of Δt is

    x ← a ∘ x      P ← a aᵀ ∘ P + (1 − a aᵀ) ∘ Σ      with a = exp(−Δt / lifetime)

and the lanes differ only in Σ. Their weighted mixture is collapsed to one Gaussian, which all forecasts are made from.
"""

import math
from typing import Annotated

from kvtrack.geometry import Floats
from kvtrack.jit import kernel
from kvtrack.kernel_state import KernelState

LANES = 32


class Bank(KernelState):
    """A subclass says how many `states` each filter has."""

    lifetime_s: Annotated[Floats, "states"]
    stationary: Annotated[Floats, "states", 2, LANES]
    """Σ: each state's variance, and its covariance with the state before it."""
    activity: Annotated[Floats, "states", LANES]
    """The factor on Σ for the time being."""
    means: Annotated[Floats, "states", LANES]
    covariance: Annotated[Floats, "states", "states", LANES]
    """Only the lower triangle is kept."""
    weight: Annotated[Floats, LANES]

    row: Annotated[Floats, "states"]
    """h, of the measurement in hand."""
    spread: Annotated[Floats, "states", LANES]
    """P h"""
    innovation: Annotated[Floats, LANES]
    variance: Annotated[Floats, LANES]
    gain: Annotated[Floats, LANES]
    log_likelihood: Annotated[Floats, LANES]
    misfit: Annotated[Floats, LANES]
    """The innovation's square over its variance, with the tails cut down; 1 on average if the filter is right."""

    kept: Annotated[Floats, "states"]
    """a, for the step in hand."""
    mixture_mean: Annotated[Floats, "states"]
    mixture_covariance: Annotated[Floats, "states", "states"]
    mixture_stationary: Annotated[Floats, "states", 2]


@kernel
def set_step(bank: Bank, step_s: float) -> None:
    for i in range(len(bank.kept)):
        bank.kept[i] = math.exp(-step_s / bank.lifetime_s[i])


@kernel
def expect(bank: Bank, row: Floats) -> float:
    """The mixture's h x after the step."""
    total = 0.0
    for i in range(len(bank.kept)):
        total += row[i] * bank.kept[i] * bank.mixture_mean[i]
    return total


@kernel
def covary(bank: Bank, row: Floats, other: Floats) -> float:
    """The mixture's covariance of two such sums after the step."""
    total, kept = 0.0, bank.kept
    for i in range(len(kept)):
        inner = 0.0
        for j in range(len(kept)):
            inner += bank.mixture_covariance[i, j] * kept[j] * other[j]
        total += row[i] * (kept[i] * inner + (1 - kept[i] ** 2) * bank.mixture_stationary[i, 0] * other[i])
        if i:
            both = row[i] * other[i - 1] + row[i - 1] * other[i]
            total += (1 - kept[i] * kept[i - 1]) * bank.mixture_stationary[i, 1] * both
    return total


@kernel
def advance(bank: Bank) -> None:
    """Takes the step in every filter."""
    for i in range(len(bank.kept)):
        own = bank.kept[i]
        for lane in range(LANES):
            bank.means[i, lane] *= own
        for j in range(i + 1):
            both = own * bank.kept[j]
            if i - j < 2:
                for lane in range(LANES):
                    renewed = (1 - both) * bank.activity[i, lane] * bank.stationary[i, i - j, lane]
                    bank.covariance[i, j, lane] = both * bank.covariance[i, j, lane] + renewed
            elif both < 1:
                for lane in range(LANES):
                    bank.covariance[i, j, lane] *= both


@kernel
def observe(bank: Bank, measured: float, noise: float, tail_degrees: float) -> None:
    """The Kalman update for a measurement of h x, and each filter's Student likelihood."""
    _project(bank, measured, noise)
    for lane in range(LANES):
        squared = bank.innovation[lane] ** 2 / bank.variance[lane]
        bank.log_likelihood[lane] = log_student(squared, bank.variance[lane], tail_degrees)
        bank.misfit[lane] = (tail_degrees + 1) * squared / (tail_degrees + squared)
    for i in range(len(bank.kept)):
        for lane in range(LANES):
            bank.gain[lane] = bank.spread[i, lane] / bank.variance[lane]
            bank.means[i, lane] += bank.gain[lane] * bank.innovation[lane]
        for j in range(i + 1):
            for lane in range(LANES):
                bank.covariance[i, j, lane] -= bank.gain[lane] * bank.spread[j, lane]


@kernel
def log_student(squared: float, variance: float, degrees: float) -> float:
    """The log density of an innovation whose square is `squared` variances, scaled as a normal one's is."""
    return -0.5 * (math.log(2 * math.pi * variance) + (degrees + 1) * math.log(1 + squared / degrees))


@kernel
def _project(bank: Bank, measured: float, noise: float) -> None:
    for lane in range(LANES):
        bank.innovation[lane], bank.variance[lane] = measured, noise
    for i in range(len(bank.kept)):
        for lane in range(LANES):
            bank.spread[i, lane] = 0.0
        for j in range(len(bank.kept)):
            row, column, slope = max(i, j), min(i, j), bank.row[j]
            for lane in range(LANES):
                bank.spread[i, lane] += slope * bank.covariance[row, column, lane]
        slope = bank.row[i]
        for lane in range(LANES):
            bank.innovation[lane] -= slope * bank.means[i, lane]
            bank.variance[lane] += slope * bank.spread[i, lane]


@kernel
def normalise(weight: Floats) -> None:
    """From log weights to weights that sum to 1."""
    best, total = -math.inf, 0.0
    for k in range(len(weight)):
        best = max(best, weight[k])
    for k in range(len(weight)):
        weight[k] = math.exp(weight[k] - best)
        total += weight[k]
    for k in range(len(weight)):
        weight[k] /= total


@kernel
def collapse(bank: Bank, doubt: Floats, dissent: Floats) -> None:
    """The mixture's mean and covariance. Leaves a step of zero.

    `doubt` weighs the filters' own covariances, and `dissent` their distances from the mean.
    """
    for i in range(len(bank.kept)):
        mean = own = both = 0.0
        for lane in range(LANES):
            mean += bank.weight[lane] * bank.means[i, lane]
            own += bank.weight[lane] * bank.activity[i, lane] * bank.stationary[i, 0, lane]
            both += bank.weight[lane] * bank.activity[i, lane] * bank.stationary[i, 1, lane]
        bank.mixture_mean[i], bank.mixture_stationary[i, 0], bank.mixture_stationary[i, 1] = mean, own, both
        for lane in range(LANES):
            bank.spread[i, lane] = bank.means[i, lane] - mean
        for j in range(i + 1):
            total = 0.0
            for lane in range(LANES):
                total += doubt[lane] * bank.covariance[i, j, lane]
                total += dissent[lane] * bank.spread[i, lane] * bank.spread[j, lane]
            bank.mixture_covariance[i, j] = bank.mixture_covariance[j, i] = total
        bank.kept[i] = 1.0


def start(bank: Bank) -> None:
    """Gives every state its stationary covariance."""
    for i in range(len(bank.kept)):
        bank.covariance[i, i] = bank.stationary[i, 0]
        if i:
            bank.covariance[i, i - 1] = bank.stationary[i, 1]
    bank.activity[:], bank.weight[:] = 1.0, 1 / LANES
