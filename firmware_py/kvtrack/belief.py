"""What is believed about the target. Every verdict, search window and piece of advice is worked out from this."""

from dataclasses import dataclass

from kvtrack.geometry import Vector
from kvtrack.safety.faults import NO_FAULT, Fault


@dataclass(slots=True)
class Belief:
    """Where the target is: the displacement of the planned markers' centroid, in room axes."""

    position_mm: Vector | None = None
    """After a faulty frame, the last good one; but a doubted step that is likely real is shown, with its fault."""
    error95_mm: float | None = None
    rotation_deg: Vector | None = None
    predicted_mm: Vector | None = None
    arc_needed_deg: float = 0.0
    """How much more gantry rotation is needed before depth can be vouched for."""
    learned: bool = False
    """Enough has been seen for `error95_mm` to be relied on."""
    faults: Fault = NO_FAULT
    """Why this frame's sightings were not used."""
    left_out: tuple[int, ...] = ()
    """The markers, from 0, that are not being used because they have migrated or the others keep outvoting them."""
    interval95_mm: Vector | None = None
    """Half the width of each axis's 95% interval."""
