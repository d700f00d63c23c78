"""A planning system's export: finds the RT Plan and its Structure Set, checks that they match, and picks markers."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from kvtrack.errors import InputError
from kvtrack.geometry import Floats
from kvtrack.plan import MAX_MARKERS
from kvtrack_drivers.dicom import parsing
from kvtrack_drivers.files import Malformed, reading
from kvtrack_drivers.plans.planned_markers import SAME_MARKER_MM, PlannedMarkers
from kvtrack_drivers.plans.rt_plan import read_setup
from kvtrack_drivers.plans.structure_set import Roi, marker_centres, read_rois

MAX_FILES = 5000
# On a CT a marker blooms, and its contour is drawn generously.
_BLOOM_MM = 10.0


class Choice(NamedTuple):
    rois: list[str]
    beams: list[str]
    marker_size_mm: float


class _Object(NamedTuple):
    path: Path
    modality: str
    uid: str
    patient_id: str
    frame_of_reference: str
    structure_set_uids: list[str]


def looks_like_dicom(path: Path) -> bool:
    with reading(path) as file:
        start = file.read(132)
    # Without its preamble, a file starts with an element of group 2 or 8.
    return start[128:] == b"DICM" or start[:2] in (b"\x02\0", b"\x08\0")


def read_export(paths: list[Path], choice: Choice) -> PlannedMarkers:
    plan, structures = _plan_and_structures(paths)
    with reading(plan.path) as file, parsing(file) as dataset:
        setup = read_setup(dataset, choice.beams)
    with reading(structures.path) as file, parsing(file) as dataset:
        rois = read_rois(dataset)
        markers, notes = _markers(rois, choice)
        frames = {roi.frame_of_reference for roi, _ in markers.values()}
        same_frame = plan.frame_of_reference in frames if plan.frame_of_reference else _refers_to(plan, structures)
        if len(frames) > 1 or "" in frames or not same_frame:
            raise Malformed("its markers and the RT Plan are not in one frame of reference")
    points_mm = np.array([centre for _, centre in markers.values()])
    return PlannedMarkers(list(markers), points_mm, setup.isocentre_mm, setup.patient_position, notes)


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
    sets = [found for found in sets if _refers_to(plan, found)] or sets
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


def _markers(rois: list[Roi], choice: Choice) -> tuple[dict[str, tuple[Roi, Floats]], list[str]]:
    largest_mm = choice.marker_size_mm + _BLOOM_MM
    chosen = [_named(rois, name) for name in choice.rois] or [roi for roi in rois if roi.seems_a_marker]
    markers: dict[str, tuple[Roi, Floats]] = {}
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
            for other, (_, other_centre) in markers.items():
                if other == name or np.linalg.norm(centre - other_centre) < SAME_MARKER_MM:
                    raise Malformed(f"{other} and {name} seem to be one marker; choose with --roi")
            markers[name] = (roi, centre)
            if len(markers) > MAX_MARKERS:
                raise Malformed(f"more than {MAX_MARKERS} markers; choose with --roi")
    if not markers:
        raise Malformed(f"found no markers; choose with --roi from: {', '.join(roi.name for roi in rois)}")
    if others := [roi.name for roi in rois if all(roi is not taken for taken in chosen)]:
        notes.append(f"Other ROIs, not taken: {', '.join(others)}.")
    return markers, notes


def _named(rois: list[Roi], name: str) -> Roi:
    found = [roi for roi in rois if roi.name.casefold() == name.strip().casefold()]
    if len(found) != 1:
        raise Malformed(f"each --roi must name exactly one of: {', '.join(roi.name for roi in rois)}")
    return found[0]
