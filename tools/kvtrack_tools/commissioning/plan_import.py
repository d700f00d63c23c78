"""From a planning system's files to a plan file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from kvtrack.errors import InputError
from kvtrack.leverage import has_leverage
from kvtrack.plan import PATIENT_SIGNS, Imaging, Marker, PatientPosition, Plan
from kvtrack.settings import validate
from kvtrack.whole_file import write_whole
from kvtrack_drivers.dicom import looks_like_dicom
from kvtrack_drivers.plans.centroid_file import read_centroids
from kvtrack_drivers.plans.dicom_export import Choice, read_export
from kvtrack_drivers.plans.planned_markers import PlannedMarkers


class Request(NamedTuple):
    marker: Mapping[str, Any]
    """A plan's marker, without its position."""
    rois: list[str]
    beams: list[str]
    patient_position: str | None
    label: str
    planned_at: str
    kv_interval_s: float | None
    couch_angles_deg: list[float]
    """For a source that has no beams."""


def import_plan(sources: list[Path], out: Path, request: Request) -> str:
    """Writes the plan, and returns what the user should check."""
    if out.exists():
        raise InputError(out, "already exists; choose another name or remove it")
    marker = validate(Marker, {"position_mm": (0, 0, 0), **request.marker}, "the marker options")
    imaging = validate(Imaging, {"kv_interval_s": request.kv_interval_s}, "--kv-interval-s")
    planned = _read(sources, request, max(marker.diameter_mm, marker.length_mm or 0.0))
    position = _patient_position(planned, request, sources[0])
    positions_mm = [[round(x, 2) + 0.0 for x in point] for point in planned.room_positions_mm(position)]
    content = {
        **({"label": request.label} if request.label else {}),
        "patient_position": position,
        "planned_at": request.planned_at,
        **({"imaging": imaging.model_dump()} if imaging.kv_interval_s else {}),
        "couch_angles_deg": list(planned.couch_angles_deg),
        "markers": [{"position_mm": point, **request.marker} for point in positions_mm],
    }
    plan = validate(Plan, content, sources[0], under="the imported plan")
    out.parent.mkdir(parents=True, exist_ok=True)
    write_whole(out, yaml.safe_dump(content, sort_keys=False, default_flow_style=None, allow_unicode=True))

    lines = [
        f"Patient position {position}. Millimetres from the isocentre, in room axes with the couch at 0°:",
        f"{'X':>12}{'Y':>9}{'Z':>9}",
    ]
    for k, (name, (x, y, z)) in enumerate(zip(planned.names, positions_mm, strict=True), 1):
        lines.append(f"{k:>3}{x:9.2f}{y:9.2f}{z:9.2f}  {name}")
    lines.append(f"Couch angles: {', '.join(f'{angle_deg:g}°' for angle_deg in plan.couch_angles_deg)}.")
    interval_s = imaging.kv_interval_s
    lines.append(f"kV imaging: at least every {interval_s:g} s." if interval_s else "kV imaging: continuous.")
    if len(plan.markers) > 2 and not has_leverage(plan.positions_mm):
        lines.append("The markers lie too nearly in a line to show a rotation, so the gate cannot limit one.")
    return "\n".join([*lines, *planned.notes, "Wrote the plan. Check it against the planning system."])


def _is_export(sources: list[Path]) -> bool:
    return len(sources) > 1 or sources[0].is_dir() or looks_like_dicom(sources[0])


def _read(sources: list[Path], request: Request, marker_size_mm: float) -> PlannedMarkers:
    if _is_export(sources):
        if request.couch_angles_deg:
            raise InputError("--couch-deg", "an RT Plan's beams give the couch angles; choose among them with --beam")
        return read_export(sources, Choice(request.rois, request.beams, marker_size_mm))
    if request.rois or request.beams:
        raise InputError(sources[0], "--roi and --beam are for DICOM, and this is not DICOM")
    return read_centroids(sources[0])._replace(couch_angles_deg=tuple(request.couch_angles_deg or [0.0]))


def _patient_position(planned: PlannedMarkers, request: Request, source: Path) -> PatientPosition:
    stated = [
        position for position in PATIENT_SIGNS if position in (planned.patient_position, request.patient_position)
    ]
    if not stated:
        raise InputError(source, "does not say how the patient lies; give --patient-position, such as HFS")
    if len(stated) > 1:
        raise InputError(source, f"the RT Plan says {planned.patient_position}, not {request.patient_position}")
    return stated[0]
