"""DICOM RT Image, single or multi-frame, with or without a preamble."""

import itertools
import math
import re
from collections.abc import Iterator
from datetime import UTC
from typing import BinaryIO

from pydicom import Dataset
from pydicom.valuerep import DT

from kvtrack.frame import Beam, Couch
from kvtrack.geometry import turn_deg
from kvtrack_drivers.dicom import is_unreadable, number, numbers, parsing, patient_identity
from kvtrack_drivers.files import MAX_FRAMES, Malformed
from kvtrack_drivers.images.conventions import VENDORS, Conventions, source_angle_deg
from kvtrack_drivers.images.dicom_pixels import StoredPixels
from kvtrack_drivers.images.header import Header, plausible_angle

_OTHER_KINDS = {
    "CT": "a CT slice; kvtrack needs the projections from which slices are reconstructed",
    "RTIMAGE": "an RT Image whose name does not end in .dcm; rename it",
    "MR": "an MR slice",
    "RTPLAN": "an RT Plan (see `kvtrack plan import`)",
    "RTSTRUCT": "an RT Structure Set (see `kvtrack plan import`)",
    "RTDOSE": "an RT Dose",
}
_UPRIGHT = [1.0, 0.0, 0.0, 0.0, -1.0, 0.0]
_MAX_RECEPTOR_ANGLE_DEG = 0.2
_COUCH_ANGLES = ("TableTopPitchAngle", "TableTopRollAngle", "PatientSupportAngle", "TableTopEccentricAngle")
# Taken as 0, or as absent, each of these would put the markers in the wrong place.
_MUST_BE_READABLE = ("KVP", "GantryAngle", "XRayImageReceptorAngle", "RTImageOrientation", *_COUCH_ANGLES)
# Outside this, KVP is a treatment beam's energy, in kV or in MV.
_TUBE_KVP = (30.0, 2500.0)
_SAYS_MV, _SAYS_KV = (re.compile(rf"(?i)(?<![a-z])({words})(?![a-z])") for words in ("mv|iview(gt)?", "kv|xvi"))


def describe(file: BinaryIO, name: str, site: Conventions) -> list[Header]:
    """Nothing for another kind of DICOM object, such as a plan exported beside the images."""
    with parsing(file) as image:
        modality = image.get("Modality")
        if not modality:
            raise Malformed("damaged, cut short or not DICOM")
        if modality != "RTIMAGE":
            return []
        count = int(number(image, "NumberOfFrames") or 1)
        if not 0 < count <= MAX_FRAMES:
            raise Malformed(f"claims {count} frames")
        headers = list(_stored_frames(StoredPixels(file, image, count), image, count, site))
        source, doubt = _source(image, site)
        for header, angle_deg in zip(headers, _gantry_angles(image, count), strict=True):
            header.source, header.series = source, str(image.get("SeriesInstanceUID"))
            header.identity = patient_identity(image)
            header.couch = _couch(image)
            _set_geometry(header, image, site)
            _set_angle(header, angle_deg, site)
            header.unusable = doubt or header.unusable
        _set_times(headers, image)
        return headers


def what_it_is(file: BinaryIO) -> str:
    """For a file that gave no frames."""
    with parsing(file) as dataset:
        return _OTHER_KINDS.get(str(dataset.get("Modality")), "a DICOM object of another kind")


def _stored_frames(stored: StoredPixels, image: Dataset, count: int, site: Conventions) -> Iterator[Header]:
    sign = number(image, "PixelIntensityRelationshipSign")
    markers_are = site.markers_are or {1.0: "dark", -1.0: "bright"}.get(sign or 0.0)
    for k in range(count):
        read_pixels, full_scale = stored.reader(k, markers_are == "bright"), site.full_scale or stored.most
        header = Header(stored.columns, stored.rows, full_scale, read_pixels, mirror=site.mirror or "none")
        header.need("markers_are", markers_are, "PixelIntensityRelationshipSign is absent")
        yield header


def _source(image: Dataset, site: Conventions) -> tuple[Beam, str]:
    """The beam that made the image, and why the image cannot be trusted, if it cannot."""
    parts = [image, *(image.get("ExposureSequence") or [])]
    doubts = [f"its {key} is not a number" for part in parts for key in _MUST_BE_READABLE if is_unreadable(part, key)]
    low_kvp, high_kvp = _TUBE_KVP
    is_mv = {not low_kvp <= kvp < high_kvp for part in parts if (kvp := number(part, "KVP"))}
    if len(is_mv) > 1:
        doubts.append("it holds both kV and MV exposures")
    if not is_mv:
        words = " ".join(str(image.get(keyword) or "") for keyword in ("RTImageLabel", "ManufacturerModelName"))
        is_mv = {says is _SAYS_MV for says in (_SAYS_MV, _SAYS_KV) if says.search(words)}
    source: Beam = site.source if len(is_mv) != 1 else "mv" if True in is_mv else "kv"
    return source, next(iter(doubts), "")


def _set_angle(header: Header, angle_deg: float | None, site: Conventions) -> None:
    machine = header.need("machine", site.machine, "DICOM does not say where the kV source is mounted")
    if header.source == "mv":
        header.angle_deg = angle_deg
        return
    meaning = header.need("angle_is", site.angle_is, "GantryAngle may be the MV gantry's or the kV source's")
    if angle_deg is not None and machine and meaning:
        header.angle_deg = source_angle_deg(angle_deg, meaning, VENDORS[machine], "kv")


def _gantry_angles(image: Dataset, count: int) -> list[float | None]:
    """One angle for a whole multi-frame image says nothing of where the gantry was for each frame."""
    by_frame = {
        number(exposure, "ReferencedFrameNumber") or (1.0 if count == 1 else None): number(exposure, "GantryAngle")
        for exposure in image.get("ExposureSequence") or []
    }
    if count == 1 and by_frame.get(1.0) is None:
        by_frame[1.0] = number(image, "GantryAngle")
    return [plausible_angle(by_frame.get(k + 1.0)) for k in range(count)]


def _set_geometry(header: Header, image: Dataset, site: Conventions) -> None:
    spacing_mm = numbers(image, "ImagePlanePixelSpacing")
    header.sad_mm = header.need("sad_mm", site.sad_mm or number(image, "RadiationMachineSAD"), "the image has none")
    header.sdd_mm = header.need("sdd_mm", site.sdd_mm or number(image, "RTImageSID"), "the image has none")
    header.pitch_mm = header.need("pitch_mm", site.pitch_mm or next(iter(spacing_mm), None), "the image has none")
    if spacing_mm and not math.isclose(spacing_mm[0], spacing_mm[-1], rel_tol=1e-4):
        header.unusable = "its pixels are not square"
    receptor_deg = turn_deg(0.0, number(image, "XRayImageReceptorAngle") or 0.0)
    orientation = [round(cosine, 2) for cosine in numbers(image, "RTImageOrientation") or _UPRIGHT]
    tilted = orientation != _UPRIGHT or image.get("RTImagePlane") == "NON_NORMAL"
    if abs(receptor_deg) > _MAX_RECEPTOR_ANGLE_DEG or tilted:
        header.unusable = "the receptor is turned or tilted (XRayImageReceptorAngle, RTImagePlane, RTImageOrientation)"

    first_mm, receptor_mm = numbers(image, "RTImagePosition"), numbers(image, "XRayImageReceptorTranslation")
    if site.panel_offset_mm or len(first_mm) != 2 or len(receptor_mm) != 3:
        header.use_site_offset(site, "RTImagePosition or XRayImageReceptorTranslation is absent")
    elif header.pitch_mm:
        header.set_stored_offset(
            receptor_mm[0] + first_mm[0] + header.pitch_mm * (header.columns - 1) / 2,
            receptor_mm[1] + first_mm[1] - header.pitch_mm * (header.rows - 1) / 2,
        )


def _set_times(headers: list[Header], image: Dataset) -> None:
    stamps = (
        str(image.get("AcquisitionDateTime") or ""),
        f"{image.get('AcquisitionDate') or ''}{image.get('AcquisitionTime') or ''}",
        f"{image.get('ContentDate') or ''}{image.get('ContentTime') or ''}",
    )
    stamp = next((stamp for stamp in stamps if len(stamp) >= 14 and stamp[:14].isdecimal()), "")
    start = DT(stamp) if stamp else None
    start_s = start.replace(tzinfo=UTC).timestamp() if start else None
    for header in headers:
        header.dated = start is not None
    if len(headers) == 1:
        instance = number(image, "InstanceNumber")
        headers[0].number = None if instance is None else int(instance)
        headers[0].whole_second = start_s
        # Some imagers pad whole seconds with zeros.
        headers[0].time_s = start_s if start and start.microsecond else None
        return
    steps_ms = numbers(image, "FrameTimeVector")
    if not steps_ms and (step_ms := number(image, "FrameTime")):
        steps_ms = [0.0] + [step_ms] * (len(headers) - 1)
    for k, header in enumerate(headers):
        header.number = k + 1
    for header, elapsed_ms in zip(headers, itertools.accumulate(steps_ms), strict=False):
        header.time_s = (start_s or 0.0) + elapsed_ms / 1000.0


def _couch(image: Dataset) -> Couch | None:
    x_mm, y_mm, z_mm = (number(image, f"TableTop{axis}Position") for axis in ("Lateral", "Longitudinal", "Vertical"))
    position_mm = None if x_mm is None or y_mm is None or z_mm is None else (x_mm, y_mm, z_mm)
    angles_deg = [number(image, keyword) for keyword in _COUCH_ANGLES]
    if position_mm is None and all(angle_deg is None for angle_deg in angles_deg):
        return None
    pitch_deg, roll_deg, support_deg, eccentric_deg = (turn_deg(0.0, angle_deg or 0.0) for angle_deg in angles_deg)
    return Couch(position_mm, (pitch_deg, roll_deg, turn_deg(0.0, support_deg + eccentric_deg)))
