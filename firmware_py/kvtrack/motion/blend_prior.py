"""What `blend` assumes before it has seen a patient: the terms of its model, and how its members differ."""

from typing import NamedTuple

import numpy as np

from kvtrack.geometry import Floats
from kvtrack.kernel_state import Record, zeroed
from kvtrack.motion.filter_bank import BANK, MEMBERS


class Term(NamedTuple):
    variance: float
    """Of LR plus AP, in mm² for an offset and without unit for a gain on SI."""
    lifetime_s: float
    roundness: float
    """0 if the term varies only along the member's own direction, 1 if along any."""
    scaled_share: float = 0.0
    drifts: bool = False
    restless: bool = False


OFFSET, RESIDUAL, WANDER, BREATHING, CREEPING, FIRST_BAND = range(6)
"""The first three terms have the signal 1; the rest are gains on the signals of `si_signals`."""
TERMS = (
    Term(190.0, 1e6, 0.35, scaled_share=0.2, drifts=True, restless=True),  # a random walk, in effect
    Term(1.15, 0.15, 0.0, scaled_share=1.0, restless=True),
    Term(0.065, 24.0, 0.04, scaled_share=0.2, drifts=True, restless=True),
    Term(0.165, np.inf, 0.04),
    Term(0.9, np.inf, 0.35),
    Term(0.03, np.inf, 0.04),
    Term(0.03, np.inf, 0.04),
    Term(0.0033, 10.0, 0.04, scaled_share=0.2),
)
SETUP_MM = 7.0
CREEPING_AP_GAIN = 0.7
"""A filling rectum pushes the prostate forwards and upwards together. The other sign is within its spread."""
THINNESS = 0.004
"""A member's variance across its direction, as a share of that along it."""
LR_SIZE = 0.8
ROUND_LR_SHARE = 0.35
DRIFTING_FACTOR, DRIFTING_LOG_PRIOR = 24.0, -0.9
"""Every second member expects this much more drift."""

_DRIFTING = np.arange(MEMBERS) % 2
LOG_PRIOR = DRIFTING_LOG_PRIOR * _DRIFTING


def _member_shapes() -> Floats:
    """(3, members): covariances of trace 1, each long in its own horizontal direction."""
    angle = np.arange(MEMBERS) * np.pi / MEMBERS
    cos, sin = np.cos(angle), np.sin(angle)
    lr, ap = (cos**2 + THINNESS * sin**2) * LR_SIZE**2, sin**2 + THINNESS * cos**2
    return np.array([lr, (1 - THINNESS) * cos * sin * LR_SIZE, ap] / (lr + ap))


def first_bank(ap_per_si: float) -> Record:
    """`ap_per_si` is 1 if anterior and superior have the same sign in room axes, else −1."""
    bank = zeroed(BANK)
    long, round_ = _member_shapes(), np.array([[ROUND_LR_SHARE], [0.0], [1 - ROUND_LR_SHARE]])
    for k, term in enumerate(TERMS):
        variance = term.variance * DRIFTING_FACTOR ** (_DRIFTING * term.drifts)
        bank.stationary[k] = np.tile(variance * (long + term.roundness * (round_ - long)), 2)
        bank.lifetime_s[k], bank.scaled_share[k], bank.restless[k] = term.lifetime_s, term.scaled_share, term.restless
        start = (SETUP_MM**2, 0.0, SETUP_MM**2) if k == OFFSET else bank.stationary[k]
        lr, ap = 2 * k, 2 * k + 1
        bank.covariance[lr, lr], bank.covariance[ap, lr], bank.covariance[ap, ap] = start
    bank.belief[2 * CREEPING + 1] = CREEPING_AP_GAIN * ap_per_si
    bank.scale, bank.signals = 1.0, 1.0
    return bank
