"""Whether a fresh lock is on the markers that were being followed. Clips and bone line up with a plan now and then."""

from enum import Enum, auto

import numpy as np

from kvtrack.geometry import Floats
from kvtrack.markers.lock_on import enough_of
from kvtrack.markers.mean_shift.search import MarkerSearch
from kvtrack.markers.mean_shift.step import Step

SAME_PLACE_MM = 2.5
NEARBY_MM = 8.0

FAINT_SHARES = 0.4, 0.6
"""Of the intensity and the significance that the markers last had. A blade's edge is as dark, but matches worse."""


class Identity(Enum):
    SAME = auto()
    """What has been learned and confirmed still holds."""
    UNKNOWN = auto()
    """Marker-like, but it must be confirmed from the start."""
    DOUBTFUL = auto()
    """Not worth giving up a confirmed track for."""


def coincide(fresh: Step, running: Step) -> bool:
    together = np.hypot(*(fresh.pixels - running.pixels).T) < SAME_PLACE_MM * fresh.pixels_per_mm
    return bool(together.sum() > fresh.seen.sum() / 2)


def identify(fresh: Step, running: Step, known: dict[int, MarkerSearch], expected: Floats, paused: bool) -> Identity:
    """`known` holds the markers as they last looked, and `expected` their pixels at the last 3D estimate."""
    seen, wanted, scale = fresh.seen, len(fresh.searches), fresh.pixels_per_mm
    if coincide(fresh, running):
        return Identity.SAME
    shares = [
        (fresh.chosen["intensity"][k] / search.intensity, fresh.chosen["significance"][k] / search.significance)
        for k, search in known.items()
        if seen[k] and search.significance
    ]
    faint = not shares or (np.median(shares, 0) < FAINT_SHARES).any()
    if paused and not _lies_as_learned(fresh, running):
        return Identity.DOUBTFUL if faint else Identity.UNKNOWN
    near = np.hypot(*(fresh.pixels - expected)[seen].mean(0)) < NEARBY_MM * scale
    if near and not running.holds and (not faint or fresh.plain.sum() == wanted > 1):
        return Identity.SAME
    if faint or fresh.plain.sum() < min(2, wanted):
        return Identity.DOUBTFUL
    if fresh.plain.sum() >= min(3, max(2, wanted)):
        return Identity.SAME
    return Identity.DOUBTFUL if running.holds else Identity.UNKNOWN


def _lies_as_learned(fresh: Step, running: Step) -> bool:
    """After a pause it may be the next patient who lies there, with the old plan still loaded."""
    offsets = (fresh.pixels - running.layout)[fresh.seen]
    agreeing = np.hypot(*(offsets - np.median(offsets, 0)).T) < SAME_PLACE_MM * fresh.pixels_per_mm
    return bool(agreeing.sum() >= enough_of(len(fresh.searches)))
