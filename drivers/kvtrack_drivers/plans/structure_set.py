"""Markers in a DICOM RT Structure Set: points, or small contours, one or several to an ROI."""

import re
from typing import NamedTuple

import numpy as np
from pydicom import Dataset
from scipy.sparse.csgraph import connected_components

from kvtrack.geometry import Floats
from kvtrack_drivers.dicom import number, numbers, patient_identity
from kvtrack_drivers.files import Malformed, natural_order
from kvtrack_drivers.identity import without_identity

_MAX_CONTOURS = 400
# Contours on neighbouring slices belong to one marker if their outlines come this close.
_MAX_SLICE_STEP_MM, _TOUCHING_MM = 5.1, 2.0
_MARKER_NAME = re.compile(r"(?i)fid|seed|marker|gold|coil|^(m|fm|gm|gs)[ _-]?\d+$")
_OTHER_NAME = re.compile(
    r"(?i)iso|ref|skin|tattoo|laser|origin|prv|ptv|itv|margin|artefact|artifact|\d ?mm|(?<![a-z])(bb|ct)"
)


class Roi(NamedTuple):
    name: str
    """As it may be shown."""
    stored_name: str
    frame_of_reference: str
    typed_as_marker: bool
    contours: list[Dataset]

    @property
    def seems_a_marker(self) -> bool:
        name = self.stored_name
        return (self.typed_as_marker or bool(_MARKER_NAME.search(name))) and not _OTHER_NAME.search(name)


def read_rois(structures: Dataset) -> list[Roi]:
    """In the order of their names. The three sequences are matched by ROI number, never by position."""
    contours: dict[float | None, list[Dataset]] = {}
    for item in structures.ROIContourSequence:
        contours.setdefault(number(item, "ReferencedROINumber"), []).extend(item.get("ContourSequence") or [])
    typed = {
        number(item, "ReferencedROINumber")
        for item in structures.get("RTROIObservationsSequence") or []
        if item.get("RTROIInterpretedType") == "MARKER"
    }
    rois = {}
    for item in structures.StructureSetROISequence:
        key = number(item, "ROINumber")
        if key is None or key in rois:
            raise Malformed("an ROI has no number of its own", "StructureSetROISequence")
        name = str(item.get("ROIName") or f"ROI {key:g}").strip()
        frame = str(item.get("ReferencedFrameOfReferenceUID") or "")
        rois[key] = Roi(without_patient(name, structures), name, frame, key in typed, contours.get(key, []))
    return sorted(rois.values(), key=lambda roi: natural_order(roi.stored_name))


def without_patient(name: str, dataset: Dataset) -> str:
    """An ROI's or a beam's name as it may be shown."""
    return without_identity(name.strip(), patient_identity(dataset))


def marker_centres(roi: Roi, largest_mm: float) -> list[Floats] | None:
    """The centre of each separate piece, from the feet to the head; None if one is too large to be a marker."""
    if len(roi.contours) > _MAX_CONTOURS:
        return None
    outlines = [_outline(contour, roi.name) for contour in roi.contours]
    if not outlines:
        return []
    centres = []
    for piece in _pieces(outlines, [contour.get("ContourGeometricType") != "POINT" for contour in roi.contours]):
        if np.ptp(np.concatenate(piece), axis=0).max() > largest_mm:
            return None
        areas, middles = zip(*map(_area_and_centre, piece), strict=True)
        centres.append(np.average(middles, axis=0, weights=areas if sum(areas) else None))
    return sorted(centres, key=lambda centre: centre[::-1].tolist())


def _outline(contour: Dataset, roi_name: str) -> Floats:
    values = numbers(contour, "ContourData")
    if not values or len(values) % 3 or number(contour, "NumberOfContourPoints") not in (None, len(values) // 3):
        raise Malformed("a contour's points are incomplete", f"ROI {roi_name}")
    return np.reshape(values, (-1, 3))


def _pieces(outlines: list[Floats], drawn: list[bool]) -> list[list[Floats]]:
    """Groups outlines that touch across neighbouring slices. A POINT is always a marker of its own.

    A contour that was `drawn` on a slice may have shrunk to one point at the marker's tip.
    """
    low, high = (np.array([bound(outline, axis=0) for outline in outlines]) for bound in (np.min, np.max))
    gap_mm = np.maximum(low[:, None] - high[None], low[None] - high[:, None])
    steps_mm = gap_mm[..., 2][gap_mm[..., 2] > 0.1]
    slice_mm = min(1.5 * steps_mm.min(initial=np.inf), _MAX_SLICE_STEP_MM)
    is_contour = np.array(drawn)
    touching = (gap_mm <= (_TOUCHING_MM, _TOUCHING_MM, slice_mm)).all(axis=2) & is_contour & is_contour[:, None]
    count, labels = connected_components(touching, directed=False)
    return [[outlines[k] for k in np.flatnonzero(labels == piece)] for piece in range(count)]


def _area_and_centre(outline: Floats) -> tuple[float, Floats]:
    """Of the polygon, as a fan of triangles: the mean of its corners would lean to where they are dense."""
    corners = outline - outline[0]
    normals = np.cross(corners[:-1], corners[1:])
    total = normals.sum(axis=0)
    if not total @ total > 1e-12:
        return 0.0, outline.mean(axis=0)
    shares = normals @ total / (total @ total)
    return float(np.linalg.norm(total)) / 2, outline[0] + shares @ (corners[:-1] + corners[1:]) / 3
