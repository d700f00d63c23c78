"""Finds when a trace was played, from the positions alone, and says how sure that is.

The misfit at a start time τ is the least, over a constant offset c, of the mean of rᵀ W r, with

    r = measured(t) − trace(t − τ) − c        W = I − (1 − w) d dᵀ

and d along the kV beam. So neither a position error nor the inferred depth, which may trail a move, pulls the clock.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.signal import correlate

from kvtrack.geometry import Floats, View, to_room_axes
from kvtrack_drivers.tables.trace_file import Trace
from kvtrack_tools.qa.findings import Check, check
from kvtrack_tools.reports.fraction_timeline import Rows

STEP_S = 0.02
DEPTH_WEIGHT = 0.02
NOISE_MM2 = 0.02
"""Added to every misfit, so that differences finer than a platform's own accuracy decide nothing."""
AS_GOOD = 1.25
"""A misfit within this factor of the least fits about as well."""
RIDGE = 2.0
LOOP_S = 30.0
"""Equal fits further apart than this are laps of a looped trace, and harmless if the truth is the same in each."""
MOST_DOUBT_MM = 0.5
MOVES_MM = 0.5
"""The SD from which an axis shows its direction."""
DOUBT_SAMPLES = 64
WRONG_SCALES = (0.05, 0.1, 0.2, 0.35, 0.5, 2.0)
"""A tracker that shows only part of each move could otherwise be matched to a quieter stretch of the trace."""


class Alignment(NamedTuple):
    start_s: float
    """The time at which the trace began."""
    rivals: int
    """Separate start times nearby that fit about as well."""
    doubt_mm: float
    """How far the mean of the truth moves among all that fit about as well: the offset that they could hide."""
    looped: bool
    """Some of those lie far off."""
    reversed_misfit: Floats
    """For each axis, the least misfit with it reversed, alone or with others, over the least as it is."""
    rescaled_misfit: float
    """The least misfit with the whole motion at a wrong scale, over the least as it is."""
    still_misfit: float
    """The misfit of a phantom that stands still, over the least: above 1 as far as the positions follow the trace."""
    motion_mm: Floats
    """The SD of the truth on each axis."""


class _Misfit:
    """For every start time on a grid at once, by cross-correlation."""

    def __init__(self, time_s: Floats, frames: Rows, trace: Trace, between_s: tuple[float, float] | None) -> None:
        earliest_s, latest_s = between_s or (time_s.min() - trace.duration_s, time_s.max())
        self.starts_s = latest_s - STEP_S * np.arange(round((latest_s - earliest_s) / STEP_S) + 1)
        cells = np.rint((time_s - time_s.min()) / STEP_S).astype(int)
        true_mm = trace.at(time_s.min() - latest_s + STEP_S * np.arange(len(self.starts_s) + cells.max()))[:, :3].T

        def mean(along_trace: Floats, for_frames: Floats) -> Floats:
            return np.asarray(correlate(along_trace, np.bincount(cells, for_frames) / len(cells), "valid", "fft"))

        x, z = to_room_axes(0.0, 1.0, View(frames["kv_angle_deg"], 0.0, 0.0))  # type: ignore[arg-type]
        beam = np.column_stack([x, np.zeros(len(frames)), z])
        self._weights = weights = np.eye(3) - (1 - DEPTH_WEIGHT) * beam[:, :, None] * beam[:, None, :]
        self._to_offset = np.linalg.inv(weights.mean(axis=0))
        self._measured_mm = frames["position_mm"]
        self._weighted_mm = np.einsum("nij,nj->ni", weights, self._measured_mm)
        axes = range(3)
        self._true = np.array([[mean(true_mm[j], weights[:, i, j]) for j in axes] for i in axes])
        self._true_true = np.array([[mean(true_mm[i] * true_mm[j], weights[:, i, j]) for j in axes] for i in axes])
        self._true_measured = np.array([mean(true_mm[i], self._weighted_mm[:, i]) for i in axes])

    def on_grid(self, gains: tuple[float, ...]) -> Floats:
        """With the trace's axes multiplied by `gains`."""
        squares = np.einsum("i,ijt,j->t", gains, self._true_true, gains) - 2 * (gains @ self._true_measured)
        squares += np.vdot(self._weighted_mm, self._measured_mm) / len(self._weights)
        return self._less_offset(squares, self._weighted_mm.mean(axis=0) - (gains @ self._true).T)

    def against(self, true_mm: Floats) -> Floats:
        residual_mm = self._measured_mm - true_mm
        weighted_mm = np.einsum("nij,nj->ni", self._weights, residual_mm)
        return self._less_offset(np.mean(np.sum(weighted_mm * residual_mm, axis=1)), weighted_mm.mean(axis=0))

    def _less_offset(self, squares: Floats, weighted_mean_mm: Floats) -> Floats:
        return np.asarray(squares - np.sum(weighted_mean_mm @ self._to_offset * weighted_mean_mm, axis=-1) + NOISE_MM2)


def align(time_s: Floats, frames: Rows, trace: Trace, between_s: tuple[float, float] | None = None) -> Alignment:
    """`frames` give the measured positions and the angles that they were seen from."""
    misfit = _Misfit(time_s, frames, trace, between_s)
    starts_s, as_it_is = misfit.starts_s, misfit.on_grid((1, 1, 1))
    best = as_it_is.argmin()

    def truth_mm(start_s: float) -> Floats:
        return trace.at(time_s - start_s)[:, :3]

    bounds = starts_s[best] - STEP_S, starts_s[best] + STEP_S
    start_s = float(minimize_scalar(lambda at_s: misfit.against(truth_mm(at_s)), bounds=bounds).x)
    fitted_mm = truth_mm(start_s)
    as_good = np.flatnonzero(as_it_is <= AS_GOOD * as_it_is[best])
    near = np.abs(starts_s[as_good] - start_s) < LOOP_S
    valleys = np.cumsum(as_it_is > RIDGE * as_it_is[best])[as_good[near]]
    sampled = np.unique(as_good[np.linspace(0, len(as_good) - 1, DOUBT_SAMPLES).astype(int)])
    doubt_mm = max(np.abs(np.mean(truth_mm(starts_s.item(k)) - fitted_mm, axis=0)).max() for k in sampled)
    least = {signs: misfit.on_grid(signs).min() / as_it_is[best] for signs in itertools.product((1, -1), repeat=3)}
    reversed_misfit = np.array([min(least[signs] for signs in least if signs[axis] < 0) for axis in range(3)])
    rescaled = min(misfit.on_grid((scale,) * 3).min() for scale in WRONG_SCALES) / as_it_is[best]
    still = float(misfit.against(np.zeros(3)) / as_it_is[best])
    rivals, looped = len(set(valleys)) - 1, not near.all()
    return Alignment(start_s, rivals, doubt_mm, looped, reversed_misfit, rescaled, still, fitted_mm.std(axis=0))


def lag_evidence(alignment: Alignment, to_make_unique: str) -> list[Check]:
    """What a delay needs beyond `alignment_checks`. Positions can be compared without knowing which cycle is which."""
    return [
        check(
            "SD of the true motion on its largest axis",
            alignment.motion_mm.max(),
            ("at least", MOVES_MM, "mm"),
            "The phantom moved too little while it was tracked for a delay to be measured.",
        ),
        check(
            "Other alignments that fit as well",
            alignment.rivals,
            ("at most", 0, ""),
            f"The motion repeats itself, so whole cycles of delay would not show. {to_make_unique}",
        ),
    ]


def alignment_checks(alignment: Alignment) -> list[Check]:
    """An axis that hardly moves is judged only if it fits clearly better reversed."""
    axes = zip(alignment.reversed_misfit, alignment.motion_mm, strict=True)
    return [
        check(
            "Misfit of a still phantom, over that of the motion",
            alignment.still_misfit,
            ("at least", AS_GOOD, "×"),
            "The positions are not seen to follow the motion: it was too slight, the file is not of this run, or "
            "tracking is at fault. Repeat the run with motion of a few millimetres after tracking has begun.",
        ),
        check(
            "Misfit at another scale, over the misfit as it is",
            alignment.rescaled_misfit,
            ("at least", 1 / AS_GOOD, "×"),
            "The positions show the motion much too small or too large. Check the platform's amplitude, the trace's "
            "units and the imager's calibration.",
        ),
        check(
            "Offset that the alignment could hide",
            alignment.doubt_mm,
            ("under", MOST_DOUBT_MM, "mm"),
            "Different parts of the motion fit about equally. Check that this is the file of this run, and that the "
            "motion is more than a steady drift.",
        ),
        check(
            "Misfit with the axis reversed, over the misfit as it is",
            [ratio if motion_mm >= MOVES_MM or ratio < 1 / AS_GOOD else None for ratio, motion_mm in axes],
            ("at least", AS_GOOD, "×"),
            "Well under 1, the axis is reversed. Near 1, this motion cannot tell a reversed axis from a shift in time.",
        ),
    ]
