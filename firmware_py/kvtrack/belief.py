"""What is believed about the target. Every verdict, search window and piece of advice is worked out from this."""

from dataclasses import dataclass
from typing import NamedTuple

from kvtrack.geometry import Floats, Vector
from kvtrack.safety.faults import NO_FAULT, Fault

SIGMAS_95 = 1.96
RESOLVED_MM = 1.2
"""The baseline is known once its standard deviation is under this in every direction."""


@dataclass(slots=True)
class Belief:
    """Where the target is: the displacement of the planned markers' centroid, in room axes."""

    position_mm: Vector | None = None
    """After a faulty frame, the last good one; but a doubted step that is likely real is shown, with its fault."""
    error95_mm: float | None = None
    rotation_deg: Vector | None = None
    predicted_mm: Vector | None = None
    interval95_mm: Vector | None = None
    """Half the width of the 95% interval along each of the room's axes, turned with the couch."""
    couch_deg: float = 0.0
    """The planned couch angle that the position is measured at."""
    learned: bool = False
    """The markers are the plan's and the baseline is resolved, so the intervals can be relied on."""
    faults: Fault = NO_FAULT
    """Why the position must not be used."""
    left_out: tuple[int, ...] = ()
    """The markers, from 0, that are not being used because they have migrated or the others keep outvoting them.
    With too few markers, those that were not found."""
    image_age_s: float = 0.0
    coast95_mm: float = 0.0
    """How wide an interval will have grown by the next frame, if frames are sparse and there is no breathing signal."""
    baseline_mm2: float = 0.0
    """The variance of the baseline in the direction that is least known: what another view can remove."""
    swing_mm2: float = 0.0
    """The variance of the motion about the baseline that SI does not explain: what limits each view."""


class Expected(NamedTuple):
    """What the next frame should show, in room axes. The arrays are the estimator's, and last until its next call."""

    position_mm: Vector
    covariance_mm2: Floats
    places_mm: Floats
    """(markers, 3) from the isocentre."""
    places_mm2: Floats
    """(3 × markers, 3 × markers): their covariance about the centroid."""
    planned_mm: Floats
    """(markers, 3) as planned, turned with the couch."""
    couch: Floats
    """(3, 3): that turn."""
    verified: bool
    """The layout is known to be the plan's."""
