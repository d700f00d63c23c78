"""Carries what has been learned along with the couch. This is rare, so it is plain NumPy."""

import numpy as np

from kvtrack.couch_follower import CouchMove
from kvtrack.geometry import Floats, rotation_matrix
from kvtrack.motion import blend, regressors, si_filter, target
from kvtrack.motion.layout.state import SETUP
from kvtrack.motion.parameters import MotionParameters
from kvtrack.motion.regressors import BREATHING, CREEP, OFFSET, RESIDUAL
from kvtrack.motion.step import Track
from kvtrack.motion.target import Target

LEAST_SEEN = 0.3
"""Once less than this share of a breath lies along the room's Y axis, the rest cannot be regressed on it."""
UNSEEN_FACTOR = 6.0
"""On the variance of breathing that can no longer be followed: the filters shrink what they do not see."""


def carry(state: Track, move: CouchMove) -> Floats:
    """Moves the target and turns the layout. Returns the change of the target's displacement from the plan."""
    layout, motion = state.layout, state.target
    target.forecast(motion, motion.frame_s)
    turn = rotation_matrix(move.after_deg) @ rotation_matrix(move.before_deg).T
    planned = rotation_matrix((0.0, 0.0, move.planned_deg))
    place_mm = turn @ (layout.couch @ layout.centre_mm + motion.position_mm) + move.shift_mm
    shift_mm: Floats = place_mm - planned @ layout.centre_mm - motion.position_mm
    layout.mean_place_mm[:] += planned.T @ (motion.position_mm + shift_mm) - layout.couch.T @ motion.position_mm
    correction = planned.T @ turn @ layout.couch
    about_rad = (correction - correction.T)[[2, 0, 1], [1, 2, 0]] / 2
    for values in (layout.prior, layout.as_verified):
        values[SETUP : SETUP + 3] += about_rad
    layout.covariance[SETUP : SETUP + 3, SETUP : SETUP + 3] += move.typed * 4 * np.diag(about_rad**2)

    motion.blend.bank.means[:2] += shift_mm[::2, None]
    motion.si.bank.means[si_filter.OFFSET] += shift_mm[1]
    motion.path.position_mm[:] += shift_mm
    regressors.shift(motion.regressors, shift_mm[1])
    si_filter.weigh(motion.si, motion.si.guided)
    blend.weigh(motion.blend)
    return shift_mm


def doubt(motion: Target, sigma_mm: float) -> None:
    """Makes the baseline this much less sure in both horizontal directions."""
    motion.blend.bank.covariance[:2, :2] += sigma_mm**2 * np.eye(2)[:, :, None]
    blend.weigh(motion.blend)


def turn_habit(motion: Target, turn_deg: float, parameters: MotionParameters, ap_per_si: float) -> None:
    """The model's axes are the room's, so after a turn it starts again from where and how the target was moving."""
    turn, lr_ap = rotation_matrix((0.0, 0.0, turn_deg)), np.ix_([0, 2], [0, 2])
    target.forecast(motion, motion.frame_s)
    gain_lr, gain_ap = target.gain_on_si(motion)
    path, signals, bank = turn @ (gain_lr, 1.0, gain_ap), motion.regressors, motion.blend.bank
    gain = path[::2] * path[1] / (path[1] ** 2 + (LEAST_SEEN * np.sin(np.radians(turn_deg))) ** 2)
    unexplained_mm2 = UNSEEN_FACTOR * signals.variance_mm2 * np.outer(*[path[::2] - gain * path[1]] * 2)
    known_mm2 = (turn @ motion.covariance_mm2 @ turn.T)[lr_ap] + motion.blend.baseline_mm2 * np.eye(2) + unexplained_mm2
    position_mm = motion.position_mm.copy()

    bank.covariance[:] = 0.0
    blend.start(motion.blend, parameters, ap_per_si * np.cos(np.radians(turn_deg)))
    signals.breathing_mm = signals.creep_mm = 0.0
    signals.means_mm[:], signals.variance_mm2 = signals.si_mm, signals.variance_mm2 * path[1] ** 2
    bank.means[2 * OFFSET : 2 * OFFSET + 2], bank.covariance[:2, :2] = position_mm[::2, None], known_mm2[:, :, None]
    bank.means[2 * BREATHING : 2 * CREEP] = gain[:, None]
    # The gantry may look along that motion, and would then never see a reason to expect it.
    bank.stationary[2 * RESIDUAL : 2 * RESIDUAL + 2, 0] += unexplained_mm2.diagonal()[:, None]
    bank.stationary[2 * RESIDUAL + 1, 1] += unexplained_mm2[0, 1]
    motion.blend.least_scale = max(motion.blend.least_scale, unexplained_mm2.trace() / (unexplained_mm2.trace() + 1))
    blend.weigh(motion.blend)
