"""The isocentre, the couch angles and the patient's position in a DICOM RT Plan."""

from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from kvtrack.geometry import Floats, turn_deg
from kvtrack.plan import PATIENT_SIGNS, PatientPosition
from kvtrack_drivers.dicom import is_unreadable, number, numbers
from kvtrack_drivers.files import Malformed
from kvtrack_drivers.plans.structure_set import without_patient

_SAME_ISOCENTRE_MM = 0.1
_LEVEL_DEG = 0.05
_TABLE_TOP_ANGLES = ("TableTopEccentricAngle", "TableTopPitchAngle", "TableTopRollAngle")


class Setup(NamedTuple):
    isocentre_mm: Floats
    patient_position: PatientPosition | None
    couch_angles_deg: tuple[float, ...]


def read_setup(plan: Dataset, wanted_beams: list[str]) -> Setup:
    """What the wanted beams share; with none named, what all the treatment beams share."""
    beams = [(_name(beam, plan), beam) for beam in plan.get("BeamSequence") or []]
    if not beams:
        raise Malformed("has no beams, so no isocentre")
    chosen = [_find(beams, wanted) for wanted in wanted_beams]
    chosen = chosen or [(name, beam) for name, beam in beams if beam.get("TreatmentDeliveryType") != "SETUP"] or beams

    isocentres = {name: _isocentres(name, beam) for name, beam in chosen}
    points_mm = np.concatenate(list(isocentres.values()))
    if np.ptp(points_mm, axis=0).max() > _SAME_ISOCENTRE_MM:
        listed = "; ".join(f"{name} at ({', '.join(f'{x:.1f}' for x in at[0])})" for name, at in isocentres.items())
        raise Malformed(f"has several isocentres; choose one with --beam: {listed}")
    couch_angles_deg = tuple(sorted({_couch_angle_deg(name, beam) for name, beam in chosen}))
    positions = {_patient_position(plan, beam) for _, beam in chosen}
    if len(positions) > 1:
        raise Malformed("its beams have different patient positions; choose with --beam")
    return Setup(points_mm[0], positions.pop(), couch_angles_deg)


def _name(beam: Dataset, plan: Dataset) -> str:
    return f"beam {beam.get('BeamNumber')} ({without_patient(str(beam.get('BeamName') or 'no name'), plan)})"


def _find(beams: list[tuple[str, Dataset]], wanted: str) -> tuple[str, Dataset]:
    found = [
        (name, beam)
        for name, beam in beams
        if wanted.casefold() in (str(beam.get("BeamName")).casefold(), str(beam.get("BeamNumber")))
    ]
    if len(found) != 1:
        raise Malformed(f"--beam must name exactly one of: {', '.join(name for name, _ in beams)}")
    return found[0]


def _isocentres(name: str, beam: Dataset) -> Floats:
    points = [numbers(point, "IsocenterPosition") for point in beam.get("ControlPointSequence") or []]
    if not points or len(points[0]) != 3:
        raise Malformed("no IsocenterPosition", name)
    if any(is_unreadable(point, "IsocenterPosition") for point in beam.ControlPointSequence):
        raise Malformed("IsocenterPosition is not three numbers", name)
    return np.array([point for point in points if len(point) == 3])


def _couch_angle_deg(name: str, beam: Dataset) -> float:
    """From 0 up to 360, as planning systems show it. A plan can say nothing of any other turn of the table top."""
    points = beam.ControlPointSequence
    for keyword in ("PatientSupportAngle", *_TABLE_TOP_ANGLES):
        if any(is_unreadable(point, keyword) for point in points):
            raise Malformed(f"{keyword} is not a number", name)
    couch_deg = number(points[0], "PatientSupportAngle")
    if couch_deg is None:
        raise Malformed("no PatientSupportAngle", name)
    for point in points:
        later_deg = number(point, "PatientSupportAngle")
        if later_deg is not None and abs(turn_deg(couch_deg, later_deg)) > _LEVEL_DEG:
            raise Malformed("the couch turns during the beam, which cannot be tracked (see --beam)", name)
        for keyword in _TABLE_TOP_ANGLES:
            if abs(turn_deg(0.0, angle_deg := number(point, keyword) or 0.0)) > _LEVEL_DEG:
                raise Malformed(f"{keyword} is {angle_deg:g}°, and only 0° can be planned for (see --beam)", name)
    return round(couch_deg % 360.0, 1) % 360.0


def _patient_position(plan: Dataset, beam: Dataset) -> PatientPosition | None:
    wanted = number(beam, "ReferencedPatientSetupNumber")
    stated = {
        str(setup.get("PatientPosition") or "").strip().upper()
        for setup in plan.get("PatientSetupSequence") or []
        if wanted in (None, number(setup, "PatientSetupNumber"))
    } - {""}
    known = [position for position in PATIENT_SIGNS if position in stated]
    if len(stated) > 1 or len(known) < len(stated):
        raise Malformed(f"the patient's position must be one of {', '.join(PATIENT_SIGNS)}", "PatientSetupSequence")
    return known[0] if known else None
