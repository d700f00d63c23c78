"""Finds when a trace was played, from the positions alone, and says how sure that is.

The misfit at a start time τ is the least, over a constant offset c for each stretch between couch shifts, of the mean
of rᵀ W r, with

    r = measured(t) − reading(trace(t − τ)) − c

and W all but blind along the beam. So the clock is pulled neither by a position error, nor by a couch shift that was
entered wrongly, nor by the inferred depth, which may trail a move.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.signal import correlate

from kvtrack.geometry import Floats
from kvtrack_drivers.tables.trace_file import Trace
from kvtrack_tools.qa.findings import Check, check
from kvtrack_tools.qa.readings import AS_GOOD, AS_IT_IS, FITS_MM2, Reading, best_reading
from kvtrack_tools.qa.views import NOISE_MM2, Views
from kvtrack_tools.reports.timeline import Rows

STEP_S = 0.02
OFFSET_WEIGHT = 0.005
"""Between readings that fit alike, as a step out does and the step back reversed, the smaller offset decides."""
MOST_STRETCHES = 6
RIDGE = 2.0
LOOP_S = 30.0
"""Equal fits further apart than this are laps of a looped trace, and harmless if the truth is the same in each."""
MOST_DOUBT_MM = 0.5
MOVES_MM = 0.5
"""The SD from which an axis shows its direction."""
DOUBT_SAMPLES = 64
WRONG_SCALES = (0.05, 0.1, 0.2, 0.35, 0.5, 2.0)
"""A tracker that shows only part of each move could otherwise be matched to a quieter stretch of the trace."""
NOT_FOLLOWED = (
    "The positions are not seen to follow the motion: it was too slight, the file is not of this run, or tracking is "
    "at fault. Check the file, or repeat the run with motion of a few millimetres after tracking has begun."
)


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
    misfit_mm2: float

    @property
    def follows(self) -> bool:
        """The positions are seen to follow this trace, at about its size."""
        return self.still_misfit >= AS_GOOD and self.rescaled_misfit >= 1 / AS_GOOD

    @property
    def explains_nothing(self) -> bool:
        return self.still_misfit < (RIDGE if self.misfit_mm2 > FITS_MM2 else AS_GOOD)


class Misfit:
    """For every start time on a grid at once, by cross-correlation."""

    def __init__(
        self,
        time_s: Floats,
        frames: Rows,
        trace: Trace,
        between_s: tuple[float, float] | None = None,
        shifts_s: Sequence[float] = (),
    ) -> None:
        """`frames` give the measured positions and the angles that they were seen from."""
        self.time_s, self._trace = time_s, trace
        earliest_s, latest_s = between_s or (time_s.min() - trace.duration_s, time_s.max())
        self.starts_s = latest_s - STEP_S * np.arange(round((latest_s - earliest_s) / STEP_S) + 1)
        self._cells = np.rint((time_s - time_s.min()) / STEP_S).astype(int)
        played_s = time_s.min() - latest_s + STEP_S * np.arange(len(self.starts_s) + self._cells.max())
        true_mm = trace.at(played_s)[:, :3].T
        self._views, self._measured_mm = Views(frames), frames["position_mm"]
        weights, self._weighted_mm = self._views.weights, self._views.weigh(self._measured_mm)
        stretch = np.searchsorted(shifts_s[: MOST_STRETCHES - 1], frames["at_s"], "right")
        self._stretches = [stretch == number for number in np.unique(stretch)]
        self._to_offset = [np.linalg.inv(weights[among].sum(axis=0) / len(frames)) for among in self._stretches]

        # Keyed by measured axes i and j, then true axes a and b. The beam never has a part along SI.
        pairs, axes = [(0, 0), (1, 1), (2, 2), (0, 2)], range(3)
        self._true_true = {
            (i, j, a, b): self._mean(true_mm[a] * true_mm[b], weights[:, i, j])
            for (i, j), a, b in itertools.product(pairs, axes, axes)
            if (i == j) == (a == b)
        }
        self._true_measured = [[self._mean(true_mm[a], self._weighted_mm[:, i]) for a in axes] for i in axes]
        self._true = [
            {(i, j, a): self._mean(true_mm[a], weights[:, i, j] * among) for i, j in pairs for a in axes}
            for among in self._stretches
        ]

    def _mean(self, along_trace: Floats, for_frames: Floats) -> Floats:
        on_cells = np.bincount(self._cells, for_frames) / len(self._cells)
        return np.asarray(correlate(along_trace, on_cells, "valid", "fft"))

    def on_grid(self, reading: Reading, gains: Sequence[float] = (1, 1, 1), offset_weight: float = 0.0) -> Floats:
        """With the reading's axes multiplied by `gains`."""
        source, gain = reading.sources, np.multiply(reading.signs, gains)
        squares = 2 * gain[0] * gain[2] * self._true_true[0, 2, source[0], source[2]]
        for i, a in enumerate(source):
            squares += gain[i] * (gain[i] * self._true_true[i, i, a, a] - 2 * self._true_measured[i][a])
        squares += np.vdot(self._weighted_mm, self._measured_mm) / len(self.time_s) + NOISE_MM2
        for among, true, to_offset in zip(self._stretches, self._true, self._to_offset, strict=True):
            weighted_mm = np.array([-gain[i] * true[i, i, a] for i, a in enumerate(source)])
            weighted_mm[0] -= gain[2] * true[0, 2, source[2]]
            weighted_mm[2] -= gain[0] * true[0, 2, source[0]]
            weighted_mm += self._weighted_mm[among].sum(axis=0)[:, None] / len(among)
            offset_mm = to_offset @ weighted_mm
            squares += np.sum(offset_mm * (offset_weight * offset_mm - weighted_mm), axis=0)
            offset_weight = 0.0  # later offsets may be the couch's
        return np.asarray(squares)

    def truth_mm(self, start_s: float, reading: Reading) -> Floats:
        return reading.of(self._trace.at(self.time_s - start_s))

    def against(self, true_mm: Floats) -> float:
        residual_mm = self._measured_mm - true_mm
        weighted_mm = self._views.weigh(residual_mm) / len(residual_mm)
        sums_mm = (weighted_mm[among].sum(axis=0) for among in self._stretches)
        explained = sum(mm @ to_offset @ mm for mm, to_offset in zip(sums_mm, self._to_offset, strict=True))
        return float(np.vdot(weighted_mm, residual_mm) - explained + NOISE_MM2)


def read_axes(misfits: Sequence[Misfit]) -> Reading:
    """How the positions show the trace's axes, whenever it was started. Each misfit has a start of its own."""
    frames = [len(misfit.time_s) for misfit in misfits]

    def least(reading: Reading) -> float:
        each = [misfit.on_grid(reading, offset_weight=OFFSET_WEIGHT).min() for misfit in misfits]
        return float(np.average(each, weights=frames))

    reading = best_reading(least)
    still = np.average([misfit.against(np.zeros(3)) for misfit in misfits], weights=frames)
    return reading if still > RIDGE * least(reading) else AS_IT_IS


def align(misfit: Misfit, reading: Reading) -> Alignment:
    starts_s, as_read = misfit.starts_s, misfit.on_grid(reading)
    best = as_read.argmin()

    def truth_mm(start_s: float) -> Floats:
        return misfit.truth_mm(start_s, reading)

    bounds = starts_s[best] - STEP_S, starts_s[best] + STEP_S
    start_s = float(minimize_scalar(lambda at_s: misfit.against(truth_mm(at_s)), bounds=bounds).x)
    fitted_mm = truth_mm(start_s)
    as_good = np.flatnonzero(as_read <= AS_GOOD * as_read[best])
    near = np.abs(starts_s[as_good] - start_s) < LOOP_S
    valleys = np.cumsum(as_read > RIDGE * as_read[best])[as_good[near]]
    sampled = np.unique(as_good[np.linspace(0, len(as_good) - 1, DOUBT_SAMPLES).astype(int)])
    doubt_mm = max(np.abs(np.mean(truth_mm(starts_s.item(k)) - fitted_mm, axis=0)).max() for k in sampled)
    every_way = itertools.product((1, -1), repeat=3)
    least = {signs: misfit.on_grid(reading, signs).min() / as_read[best] for signs in every_way}
    reversed_misfit = np.array([min(least[signs] for signs in least if signs[axis] < 0) for axis in range(3)])
    rescaled = min(misfit.on_grid(reading, (scale,) * 3).min() for scale in WRONG_SCALES) / as_read[best]
    still = float(misfit.against(np.zeros(3)) / as_read[best])
    rivals, looped = len(set(valleys)) - 1, not near.all()
    return Alignment(
        start_s, rivals, doubt_mm, looped, reversed_misfit, rescaled, still, fitted_mm.std(axis=0), as_read[best]
    )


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
            NOT_FOLLOWED,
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
            "This run cannot tell a reversed axis from a shift in time. Check that this is the file of this run, and "
            "play motion that is neither slight nor symmetrical.",
        ),
    ]
