"""Fits the parameters one at a time, by factors, to a loss that counts both the error and the honesty of error95."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace

import numpy as np

from kvtrack.motion.parameters import Horizontal, MotionParameters, Superior
from kvtrack_tools.fit.cases import Case, errors_mm

HORIZONTAL, SUPERIOR = ([field.name for field in fields(part)] for part in (Horizontal, Superior))
FACTORS = (2.0, 1.5)
"""One sweep over the parameters with each."""
MOST_STEPS, LEAST_GAIN = 3, 1e-3
"""A step must gain this much, or the fit would follow the accidents of a few traces."""
NEGLIGIBLE_MM, COVERAGE, RADIUS_WEIGHT_PER_MM = 0.8, 0.96, 1.2
SCRAMBLE = 2.0
LARGEST = {"activity": 1.0, "lasting_share": 1.0, "scale_rate": 0.5}

ABLATIONS: dict[str, dict[str, float]] = {
    "wander": {"wander_mm2": 1e-9},
    "drifting filters": {"drifting_factor": 1.0},
    "prostate's habit": {"creep_ap_gain": 0.0},
    "doubt of that habit": {"creep_ap_gain2": 1e-9},
    "hysteresis": {"band_gain2": 1e-9},
    "varying gain": {"varying_gain2": 1e-9},
    "less LR than AP": {"lr_share": 1.0},
    "lasting evidence": {"lasting_share": 0.0},
    "slow terms that scale": {"scaled_share": 0.0},
    "activity": {"activity": 0.0},
    "rough SI residual": {"si_rough_share": 1e-9},
    "signal's lag": {"signal_band_mm2": 1e-9},
    "signal's curvature": {"signal_square_mm2": 1e-9},
    "signal's varying gain": {"signal_varying_mm2": 1e-9},
}
"""Each term of the model, and the values that take it out."""


def loss(parameters: MotionParameters, cases: Iterable[Case]) -> float:
    """The log of each fraction's RMS error, so that no one patient rules, and the quantile loss of its radius."""
    losses = []
    for case in cases:
        error_mm, radius_mm = errors_mm(case, parameters)
        quantile_mm = np.mean((COVERAGE - (error_mm < radius_mm)) * (error_mm - radius_mm))
        losses.append(math.log(NEGLIGIBLE_MM + np.sqrt(np.mean(error_mm**2))) + RADIUS_WEIGHT_PER_MM * quantile_mm)
    return float(np.mean(losses))


def search(start: MotionParameters, names: Sequence[str], cases: list[Case]) -> MotionParameters:
    best, least = start, loss(start, cases)
    for factor in FACTORS:
        for name in names:
            before = best
            for step in (factor, 1 / factor):
                for _ in range(MOST_STEPS):
                    trial = _scaled(best, name, step)
                    if not (tried := loss(trial, cases)) < least - LEAST_GAIN:
                        break
                    best, least = trial, tried
                if best is not before:
                    break
    return best


def scrambled(parameters: MotionParameters, seed: int) -> MotionParameters:
    """A start that has lost most of what the shipped values remember of the patient who is to be left out."""
    random = np.random.default_rng(seed)
    for name in (*HORIZONTAL, *SUPERIOR):
        parameters = _scaled(parameters, name, SCRAMBLE ** random.uniform(-1, 1))
    return parameters


def _scaled(parameters: MotionParameters, name: str, factor: float) -> MotionParameters:
    value = min(getattr(parameters, name) * factor, LARGEST.get(name, math.inf))
    return replace(parameters, **{name: float(f"{value:.2g}")})
