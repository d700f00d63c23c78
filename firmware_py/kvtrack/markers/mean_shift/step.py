"""One frame's prediction and update (Marchant et al., figure 1), from the last frame's positions to this one's."""

import math
from statistics import median
from typing import cast

import numpy as np
from numpy.typing import NDArray

from kvtrack.frame import Frame
from kvtrack.geometry import Floats
from kvtrack.kernel_state import many
from kvtrack.markers.mean_shift.modes import Mode, Modes
from kvtrack.markers.mean_shift.score import Prediction, Weights, best_mode
from kvtrack.markers.mean_shift.search import CLEAR_SIGNIFICANCE, MarkerSearch
from kvtrack.markers.mean_shift.settings import MeanShiftSettings

Flags = NDArray[np.bool_]

SCORING_ROUNDS = 2
RELOCK_ADVANTAGE = 1.3
"""How much more evidence a fresh lock needs than a running track with as many markers, to replace it."""
LEAST_INTENSITY = 5.0
LEAST_SHARE_OF_BRIGHTEST = 0.3
TOUCHING_MM = 4.0
"""Long markers are also close when their bodies are: the enlarged kernel would feel the neighbour."""


class Step:
    """Learns nothing, so that the tracker can try two starting points and keep the better."""

    def __init__(self, frame: Frame, layout: Floats, settings: MeanShiftSettings) -> None:
        """`layout` (markers, 2) is each marker's pixel but for the motion that they share."""
        self._frame, self._settings = frame, settings
        self.pixels_per_mm = frame.pixels_per_mm
        self.layout = layout
        self.searches: dict[int, MarkerSearch] = {}
        self.pixels = np.full_like(layout, np.nan)
        self.scores = np.full(len(layout), np.nan)
        self.reliable = np.zeros(len(layout), bool)
        """Seen clearly, with no other marker and little clutter nearby."""
        self.chosen = many(Mode, len(layout))
        self.hypotheses: dict[int, Modes] = {}

    @property
    def seen(self) -> Flags:
        return np.isfinite(self.pixels[:, 0])

    @property
    def evidence(self) -> float:
        """The root sum of squares of the sightings' significances."""
        return math.hypot(*self.chosen["significance"][self.seen])

    @property
    def holds(self) -> bool:
        """Failure detection for the frame as a whole."""
        return self.evidence >= self._settings.min_evidence and bool(self.seen.sum() >= min(2, len(self.searches)))

    @property
    def plain(self) -> Flags:
        """Sightings that need no prediction to vouch for them: well above the noise, and not faint beside the rest."""
        intensities = np.where(self.seen, self.chosen["intensity"], 0)
        bright = intensities > LEAST_SHARE_OF_BRIGHTEST * intensities.max()
        return np.asarray(bright & (self.chosen["significance"] >= CLEAR_SIGNIFICANCE))

    def beats(self, running: "Step") -> bool:
        if not (self.holds and running.holds):
            return self.holds
        gained = self.seen.sum() - running.seen.sum()
        return bool(gained >= 0 and self.evidence > running.evidence * (1 if gained else RELOCK_ADVANTAGE))

    def run(
        self, searches: dict[int, MarkerSearch], previous: Floats, were_reliable: Flags, random: np.random.Generator
    ) -> None:
        """Looks for the markers in `searches`. `previous` (markers, 2) is their last offset from the layout."""
        self.searches, markers = searches, list(searches)
        carried = self.layout + previous
        for marker in markers:
            if were_reliable[marker]:
                self._follow(marker, carried[marker])
        self._drop_strays()
        usual = _middle(previous[markers])
        sampled = [marker for marker in markers if not self.reliable[marker]]
        for marker in sampled:
            start = self.layout[marker] + (_middle(self._offsets(marker)) if self.reliable.any() else usual)
            self.hypotheses[marker] = self._credible(marker, self.searches[marker].sample(self._frame, start, random))
        for marker in sampled * SCORING_ROUNDS + markers:
            self._choose(marker, usual)
        self._drop_strays()
        self._judge_reliability(carried)

    def _follow(self, marker: int, start: Floats) -> None:
        modes = self._credible(marker, self.searches[marker].follow(self._frame, start))
        if len(modes) and self.searches[marker].is_clear(modes[0]):
            self.hypotheses[marker], self.reliable[marker] = modes, True
            self.pixels[marker] = modes[0].column, modes[0].row

    def _credible(self, marker: int, modes: Modes) -> Modes:
        usual = self.searches[marker].intensity
        least = max(LEAST_INTENSITY, 0 if math.isinf(usual) else self._settings.min_intensity_share * usual)
        credible = (modes["significance"] >= self._settings.min_significance) & (modes["intensity"] >= least)
        return cast(Modes, np.asarray(modes)[credible])

    def _offsets(self, marker: int) -> Floats:
        """From the layout, of the other reliable markers; failing those, of the others that have been placed."""
        others = np.arange(len(self.pixels)) != marker
        others &= self.reliable if (self.reliable & others).any() else self.seen
        offsets: Floats = (self.pixels - self.layout)[others]
        return offsets

    def _choose(self, marker: int, usual: Floats) -> None:
        settings, offsets, modes = self._settings, self._offsets(marker), self.hypotheses[marker]
        column, row = self.layout[marker] + (_middle(offsets) if len(offsets) else usual)
        sigma_v_mm = (math.inf, settings.sigma_v_one_mm, settings.sigma_v_several_mm)[min(len(offsets), 2)]
        lengths = (mm * self.pixels_per_mm for mm in (settings.sigma_u_mm, sigma_v_mm, settings.close_mm))
        self.pixels[marker] = np.nan
        weights = settings.weights
        index, score = best_mode(
            modes,
            Prediction(column, row, *lengths),
            self.pixels,
            Weights(weights.similarity, weights.u, weights.v, weights.distance),
        )
        if index >= 0:
            self.chosen[marker], self.scores[marker] = modes[index], score
            self.pixels[marker] = modes[index].column, modes[index].row

    def _drop_strays(self) -> None:
        """Leaves out, worst first, the markers that are not where the rest put them. Of two that disagree, both."""
        limit = self._settings.max_misfit_mm * self.pixels_per_mm
        while len(seen := np.flatnonzero(self.seen)) > 1:
            offsets = self.pixels[seen] - self.layout[seen]
            misfits = np.hypot(*(offsets - _middle(offsets)).T) * (2 if len(seen) == 2 else 1)
            if misfits.max() <= limit:
                return
            strays = seen if len(seen) == 2 else seen[misfits.argmax()]
            self.pixels[strays], self.scores[strays], self.reliable[strays] = np.nan, np.nan, False

    def _judge_reliability(self, carried: Floats) -> None:
        markers = list(self.searches)
        places = np.where(self.seen[:, None], self.pixels, carried)[markers]
        halves = np.array([search.half_pixels for search in self.searches.values()])
        close = are_close(
            places, halves, self._settings.close_mm * self.pixels_per_mm, TOUCHING_MM * self.pixels_per_mm
        )
        for marker, crowded in zip(markers, close, strict=True):
            clear = self.reliable[marker] or (self.seen[marker] and self.searches[marker].is_clear(self.chosen[marker]))
            self.reliable[marker] = clear and not crowded


def are_close(centres: Floats, halves: Floats, centre_limit: float, body_limit: float) -> Flags:
    """For each marker, whether another's centre is near its centre, or another's body near its body."""
    points = (centres + np.linspace(-1, 1, 5)[:, None, None] * halves) @ np.array([1, 1j])
    gaps = np.abs(points[:, None, :, None] - points[None, :, None, :])
    near = (gaps[2, 2] < centre_limit) | (gaps.min((0, 1)) < body_limit)
    return np.asarray(near.sum(1) > 1)


def _middle(offsets: Floats) -> Floats:
    """The median: the paper's mean, made safe against one marker that has gone astray."""
    return np.array([median(axis) for axis in offsets.T.tolist()])
