"""The ways in which axes can be reversed or swapped, and which of them explains a run."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kvtrack.geometry import Floats
from kvtrack.tables import AXIS_LABELS
from kvtrack_tools.qa.findings import Check, confirm

AS_GOOD = 1.25
"""A misfit within this factor of the least fits about as well."""
CLEARLY_BETTER = 1.5
FITS_MM2 = 1.0
"""With a larger misfit a reading explains nothing, though it be the best."""
SET_UP_MM2 = 0.3
"""A phantom is placed no better than this, so finer differences decide nothing."""


class Reading(NamedTuple):
    """Measured axis i shows true axis `sources[i]`, times `signs[i]`."""

    sources: tuple[int, ...] = (0, 1, 2)
    signs: tuple[int, ...] = (1, 1, 1)

    def of(self, true_mm: Floats) -> Floats:
        return np.asarray(true_mm[..., self.sources] * self.signs)

    @property
    def reversed(self) -> list[int]:
        return [axis for axis in range(3) if self.signs[axis] < 0]

    @property
    def swapped(self) -> list[int]:
        return [axis for axis in range(3) if self.sources[axis] != axis]

    def __str__(self) -> str:
        clauses = []
        if len(self.swapped) == 3:
            clauses += [f"{AXIS_LABELS[axis]} shows {AXIS_LABELS[source]}" for axis, source in enumerate(self.sources)]
        elif self.swapped:
            clauses.append(f"{listed([AXIS_LABELS[axis] for axis in self.swapped])} are swapped")
        if axes := self.reversed:
            clauses.append(f"{listed([AXIS_LABELS[axis] for axis in axes])} read{'s' * (len(axes) == 1)} reversed")
        return ", and ".join(clauses) if len(clauses) == 2 else listed(clauses)


AS_IT_IS = Reading()
READINGS = sorted(
    itertools.starmap(
        Reading, itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3))
    ),
    key=lambda reading: len(reading.reversed) + 1.25 * len(reading.swapped),
)
"""The simplest first."""


def best_reading(misfit_mm2: Callable[[Reading], float]) -> Reading:
    """The simplest of those that fit best; but the axes as they are, unless that is clearly better and fits well."""
    misfits = {reading: misfit_mm2(reading) for reading in READINGS}
    least = min(misfits.values())
    best = next((reading for reading in READINGS if misfits[reading] <= AS_GOOD * least), AS_IT_IS)
    return best if misfits[best] < min(misfits[AS_IT_IS] / CLEARLY_BETTER, FITS_MM2) else AS_IT_IS


def why_misplaced(measured_mm: Sequence[Floats], stated_mm: Floats) -> str | None:
    """Names the reading that explains the positions measured at each place of a still phantom, if one does."""
    pairs = [(mm.mean(axis=0), at_mm) for mm, at_mm in zip(measured_mm, stated_mm, strict=True) if len(mm)]
    if not pairs:
        return None
    means_mm, true_mm = np.transpose(pairs, (1, 0, 2))
    if len(pairs) > 1:  # so that an offset does not hide a reversed axis
        means_mm, true_mm = means_mm - means_mm.mean(axis=0), true_mm - true_mm.mean(axis=0)
    best = best_reading(lambda reading: float(np.mean((means_mm - reading.of(true_mm)) ** 2)) + SET_UP_MM2)
    return None if best == AS_IT_IS else direction_check(best, "the moves made").advice


def direction_check(reading: Reading, suspects: str, told: Sequence[bool] = (True,) * 3) -> Check:
    """`told` says of each axis whether the run could have shown it to be reversed."""
    right = [False if axis in reading.reversed + reading.swapped else told[axis] or None for axis in range(3)]
    then = "the site file's `mirror` and `angle_is`, which `kvtrack calibrate shift` proves"
    return confirm("The axis is neither reversed nor swapped", right, f"{reading}. Check {suspects}, then {then}.")


def allowing(title: str, reading: Reading) -> str:
    return title if reading == AS_IT_IS else f"{title}, allowing that {reading}"


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
