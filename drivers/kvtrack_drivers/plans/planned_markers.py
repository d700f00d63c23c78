"""Markers as a planning system gives them, and their way into room axes."""

from typing import NamedTuple

from kvtrack.geometry import Floats, Vector
from kvtrack.plan import PATIENT_SIGNS, PatientPosition

SAME_MARKER_MM = 2.0


class PlannedMarkers(NamedTuple):
    """In DICOM's patient axes (left, posterior, superior), in millimetres."""

    names: list[str]
    points_mm: Floats
    isocentre_mm: Floats
    patient_position: PatientPosition | None
    notes: list[str]
    """What was left out, for the user to check."""
    couch_angles_deg: tuple[float, ...] = (0.0,)

    def room_positions_mm(self, position: PatientPosition) -> list[Vector]:
        """From the isocentre, with the couch at 0°."""
        x_sign, y_sign, z_sign = PATIENT_SIGNS[position]
        return [
            (x_sign * left, y_sign * superior, -z_sign * posterior)
            for left, posterior, superior in (self.points_mm - self.isocentre_mm).tolist()
        ]
