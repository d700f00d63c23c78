"""A planning system's export: finds the RT Plan and its Structure Set, checks that they match, and picks markers."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from kvtrack.errors import InputError
from kvtrack.geometry import Floats
from kvtrack.plan import MAX_MARKERS
from kvtrack_drivers.dicom import looks_like_dicom, parsing
from kvtrack_drivers.files import Malformed, reading
from kvtrack_drivers.plans.planned_markers import SAME_MARKER_MM, PlannedMarkers
from kvtrack_drivers.plans.rt_plan import read_setup
from kvtrack_drivers.plans.structure_set import Roi, marker_centres, read_rois

MAX_FILES = 5000
# On a CT a marker blooms, and its contour is drawn generously.
_BLOOM_MM = 10.0
_LONGEST_SEED_MM = 5.0


class Choice(NamedTuple):
    rois: list[str]
    beams: list[str]
    marker_size_mm: float


class _Marker(NamedTuple):
    name: str
    roi: Roi
    centre_mm: Floats


class _Object(NamedTuple):
    path: Path
    modality: str
    uid: str
    patient_id: str
    frame_of_reference: str
    structure_set_uids: list[str]


def read_export(paths: list[Path], choice: Choice) -> PlannedMarkers:
    plan, structures = _plan_and_structures(paths)
    with reading(plan.path) as file, parsing(file) as dataset:
        setup = read_setup(dataset, choice.beams)
    with reading(structures.path) as file, parsing(file) as dataset:
        rois = read_rois(dataset)
        markers, notes = _markers(rois, choice)
        frames = {marker.roi.frame_of_reference for marker in markers}
        same_frame = plan.frame_of_reference in frames if plan.frame_of_reference else _refers_to(plan, structures)
        if len(frames) > 1 or "" in frames or not same_frame:
            raise Malformed("its markers and the RT Plan are not in one frame of reference")
    names, points_mm = [marker.name for marker in markers], np.array([marker.centre_mm for marker in markers])
    return PlannedMarkers(names, points_mm, setup.isocentre_mm, setup.patient_position, notes, setup.couch_angles_deg)


def _files(paths: list[Path]) -> list[Path]:
    return [file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path])]


def _refers_to(plan: _Object, structures: _Object) -> bool:
    return structures.uid in plan.structure_set_uids


def _plan_and_structures(paths: list[Path]) -> tuple[_Object, _Object]:
    files = _files(paths)
    if len(files) > MAX_FILES:
        raise InputError(paths[0], f"more than {MAX_FILES:,} files")
    objects = [_identify(file) for file in dict.fromkeys(files) if not file.is_dir() and looks_like_dicom(file)]
    plans = [found for found in objects if found.modality == "RTPLAN"]
    if len(plans) != 1:
        raise InputError(paths[0], f"found {len(plans)} RT Plans; give one RT Plan and its RT Structure Set")
    plan, sets = plans[0], [found for found in objects if found.modality == "RTSTRUCT"]
    if sets and plan.structure_set_uids:
        named = [found for found in sets if _refers_to(plan, found)]
        if not named:
            raise InputError(sets[0].path, "not the RT Structure Set that the RT Plan names; export the two together")
        sets = named
    if len(sets) != 1:
        raise InputError(paths[0], f"found {len(sets)} RT Structure Sets; give the RT Plan's one")
    if sets[0].patient_id != plan.patient_id:
        raise InputError("the RT Structure Set", "belongs to another patient than the RT Plan")
    return plan, sets[0]


def _identify(path: Path) -> _Object:
    with reading(path) as file, parsing(file) as dataset:
        modality, uid, patient_id, frame = (
            str(dataset.get(keyword) or "")
            for keyword in ("Modality", "SOPInstanceUID", "PatientID", "FrameOfReferenceUID")
        )
        references = dataset.get("ReferencedStructureSetSequence") or []
        return _Object(
            path, modality, uid, patient_id, frame, [str(item.ReferencedSOPInstanceUID) for item in references]
        )


def _markers(rois: list[Roi], choice: Choice) -> tuple[list[_Marker], list[str]]:
    largest_mm = choice.marker_size_mm + _BLOOM_MM
    # Two pieces of one ROI that are no farther apart than a seed is long may be its two ends.
    one_marker_mm = min(max(choice.marker_size_mm, SAME_MARKER_MM), _LONGEST_SEED_MM)
    chosen = [_named(rois, name) for name in choice.rois] or [roi for roi in rois if roi.seems_a_marker]
    markers: list[_Marker] = []
    notes = []
    for roi in chosen:
        centres = marker_centres(roi, largest_mm)
        if centres is None:
            raise Malformed(f"over {largest_mm:g} mm across, so not a marker; choose with --roi", f"ROI {roi.name}")
        if not centres and choice.rois:
            raise Malformed("has no contours", f"ROI {roi.name}")
        if not centres:
            notes.append(f"Left out {roi.name}: it has no contours.")
        for k, centre in enumerate(centres, 1):
            name = roi.name if len(centres) == 1 else f"{roi.name}, piece {k}"
            for other in markers:
                if np.linalg.norm(centre - other.centre_mm) < (one_marker_mm if other.roi is roi else SAME_MARKER_MM):
                    raise Malformed(f"{other.name} and {name} seem to be one marker; choose with --roi")
            markers.append(_Marker(name, roi, centre))
            if len(markers) > MAX_MARKERS:
                raise Malformed(f"more than {MAX_MARKERS} markers; choose with --roi")
    if not markers:
        raise Malformed(f"found no markers; choose with --roi from: {', '.join(roi.name for roi in rois)}")
    if others := [roi.name for roi in rois if all(roi is not taken for taken in chosen)]:
        notes.append(f"Other ROIs, not taken: {', '.join(others)}.")
    return markers, notes


def _named(rois: list[Roi], name: str) -> Roi:
    found = [roi for roi in rois if name.strip().casefold() in (roi.stored_name.casefold(), roi.name.casefold())]
    if len(found) != 1:
        raise Malformed(f"each --roi must name exactly one of: {', '.join(roi.name for roi in rois)}")
    return found[0]
