"""A patient's plan: where the markers should be, what they look like, and the gate."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from kvtrack.geometry import Floats, Vector
from kvtrack.safety.gate_settings import GateSettings
from kvtrack.settings import Number, Settings

MAX_MARKERS = 16
MAX_KV_INTERVAL_S = 15
MAX_COUCH_ANGLES = 64

PatientPosition = Literal["HFS", "FFS", "HFP", "FFP"]
PlannedAt = Literal["mean", "exhale", "breath-hold"]

PATIENT_SIGNS: dict[PatientPosition, Vector] = {
    "HFS": (1.0, 1.0, 1.0),
    "FFS": (-1.0, -1.0, 1.0),
    "HFP": (-1.0, 1.0, -1.0),
    "FFP": (1.0, -1.0, -1.0),
}
"""Room X, Y, Z times these are the patient's left, superior and anterior, and back. Rotations take the same signs."""

Coordinate = Annotated[Number, Field(ge=-250, le=250)]
CouchAngle = Annotated[Number, Field(ge=-360, le=360)]


class Marker(Settings):
    position_mm: tuple[Coordinate, Coordinate, Coordinate]
    """In room axes, from the isocentre."""
    shape: Literal["cylinder", "sphere", "coil"]
    diameter_mm: Annotated[Number, Field(ge=0.2, le=10)]
    length_mm: Annotated[Number, Field(ge=0.5, le=30)] | None = None

    @model_validator(mode="after")
    def _length_suits_shape(self) -> Self:
        if (self.shape == "sphere") != (self.length_mm is None):
            raise ValueError("a sphere has no length_mm" if self.length_mm else f"a {self.shape} needs length_mm")
        return self


class Imaging(Settings):
    kv_interval_s: Annotated[Number, Field(gt=0, le=MAX_KV_INTERVAL_S)] | None = None
    """The longest time between kV frames. Without it, imaging is continuous."""


class Plan(Settings):
    markers: Annotated[list[Marker], Field(min_length=1, max_length=MAX_MARKERS)]
    label: Annotated[str, Field(max_length=200)] = ""
    """Shown to the operator and kept in the record. It may name the patient, so it is never logged or sent."""
    patient_position: PatientPosition = "HFS"
    planned_at: PlannedAt = "mean"
    """Which part of the breathing the positions stand for. Couch shifts are suggested and confirmed by that part."""
    gate: GateSettings | None = None
    """Replaces the site's gate whole."""
    imaging: Imaging = Field(default_factory=Imaging)
    couch_angles_deg: Annotated[tuple[CouchAngle, ...], Field(min_length=1, max_length=MAX_COUCH_ANGLES)] = (0.0,)
    """Of the plan's beams, in IEC 61217. The markers' positions are those with the couch at 0."""

    @property
    def positions_mm(self) -> Floats:
        """(markers, 3)"""
        return np.array([marker.position_mm for marker in self.markers], np.float64)
