"""A simulated scan as files: the vendor's frames, and the plan, site file and truth that go with them."""

import math
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import yaml

from kvtrack.errors import InputError
from kvtrack.geometry import to_pixel
from kvtrack.plan import Plan
from kvtrack.tables import csv_bytes
from kvtrack_drivers.imagers.simulated_settings import SimulatedSettings
from kvtrack_drivers.scans.scan_writer import CONVENTIONS, write_scan
from kvtrack_drivers.simulator.arcs import Shot, frame_count, shots
from kvtrack_drivers.simulator.scene import Scene

MAX_FRAMES = 100_000
FRAMES, PLAN, SITE, SCENE, TRUTH = "frames", "plan.yaml", "site.yaml", "scene.yaml", "truth.csv"
_BYTES_PER_PIXEL = 2.25
_ONLY_LIVE = ("missing-angle", "unreadable", "time-backwards", "frames-lagging")
_POSE_COLUMNS = ("lr_mm", "si_mm", "ap_mm", "about_lr_deg", "about_si_deg", "about_ap_deg")


def export_scan(
    folder: Path, settings: SimulatedSettings, plan: Plan, progress: Callable[[list[Shot]], Iterable[Shot]] = iter
) -> int:
    """Returns the number of frames. Whatever can be refused is refused before anything is written."""
    _check_writable(folder, settings)
    scene = Scene(settings, plan)
    taken = [shot for shot in shots(settings.arcs, settings.preset) if "frames-stopped" not in _kinds(scene, shot)]
    if not taken:
        raise InputError("scene", "frames-stopped leaves no frame to write", "faults")
    folder.mkdir(parents=True, exist_ok=True)
    write_scan(folder / FRAMES, settings.preset.files_as, (scene.render(**shot._asdict()) for shot in progress(taken)))
    per_marker = [f"{name}{k + 1}" for k in range(len(plan.markers)) for name in ("column", "row")]
    columns = ["time_s", "kv_angle_deg", *_POSE_COLUMNS, *per_marker, "acquisition", "fault"]
    (folder / TRUTH).write_bytes(csv_bytes([columns, *(_truth_row(scene, shot) for shot in taken)]))
    _write_yaml(folder / PLAN, plan.model_dump(mode="json", exclude_defaults=True))
    _write_yaml(folder / SITE, {"imager": _folder_imager(settings), "plan": PLAN})
    _write_yaml(folder / SCENE, settings.model_dump(mode="json", exclude_none=True) | {"plan": PLAN})
    return len(taken)


def _check_writable(folder: Path, settings: SimulatedSettings) -> None:
    machine = settings.preset
    for name in (FRAMES, PLAN, SITE, SCENE, TRUTH):
        if (folder / name).exists():
            raise InputError(folder / name, "already exists; choose another folder")
    for fault in settings.faults:
        if fault.kind in _ONLY_LIVE:
            raise InputError("scene", f"{fault.kind} cannot be written to files; the live driver plays it", "faults")
    if machine.files_as == "elekta-xvi" and (settings.columns or settings.rows):
        raise InputError("scene", "XVI files always hold the whole panel", "columns and rows")
    if machine.files_as == "varian-obi" and len({arc.rate_hz or machine.usual_rate_hz for arc in settings.arcs}) > 1:
        raise InputError("scene", "OBI files hold no fine times, so all arcs need one rate_hz", "arcs")
    count = sum(frame_count(arc, machine) for arc in settings.arcs)
    if count > MAX_FRAMES:
        raise InputError("scene", f"{count} frames, but at most {MAX_FRAMES} are written", "arcs")
    needed = count * (settings.columns or machine.columns) * (settings.rows or machine.rows) * _BYTES_PER_PIXEL
    free = shutil.disk_usage(next(path for path in (folder, *folder.absolute().parents) if path.exists())).free
    if needed > free:
        raise InputError(folder, f"{count} frames need about {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free")


def _kinds(scene: Scene, shot: Shot) -> list[str]:
    return [fault.kind for fault in scene.faults_at(shot.time_s)]


def _truth_row(scene: Scene, shot: Shot) -> list[str]:
    posture, panel = scene.posture(shot.time_s), scene.true_panel(shot.kv_angle_deg, shot.clockwise)
    pixels = [at for u, v in scene.sightings(shot.time_s, shot.kv_angle_deg).uv_mm for at in to_pixel(u, v, panel)]
    numbers = (shot.time_s, shot.kv_angle_deg, *posture.displacement_mm, *posture.rotation_deg, *pixels)
    cells = ["" if math.isnan(number) else f"{number:z.4f}" for number in numbers]
    return [*cells, str(shot.acquisition), " ".join(_kinds(scene, shot))]


def _folder_imager(settings: SimulatedSettings) -> dict[str, Any]:
    machine = settings.preset
    imager = {"driver": "folder", "machine": machine.files_as, "path": FRAMES, **CONVENTIONS[machine.files_as]}
    if machine.files_as == "varian-obi":
        imager["frame_rate_hz"] = settings.arcs[0].rate_hz or machine.usual_rate_hz
    return imager


def _write_yaml(path: Path, content: dict[str, Any]) -> None:
    path.write_text(yaml.safe_dump(content, sort_keys=False, default_flow_style=None, width=120), encoding="utf-8")
