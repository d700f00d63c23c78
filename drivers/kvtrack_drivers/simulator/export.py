"""A simulated scan as files: the vendor's frames, and the plan, site file and truth that go with them."""

import math
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, get_args

import yaml

from kvtrack.errors import InputError
from kvtrack.frame import Beam
from kvtrack.geometry import to_pixel
from kvtrack.plan import MAX_KV_INTERVAL_S, Imaging, Plan
from kvtrack.tables import csv_bytes
from kvtrack_drivers.scans.scan_writer import CONVENTIONS, EPOCH_S, PORTAL_CONVENTIONS, write_scan
from kvtrack_drivers.simulator.arcs import Shot, frame_count, length_s, sample_times_s, shots
from kvtrack_drivers.simulator.detector import rendered_part
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_drivers.simulator.settings import Arc
from kvtrack_drivers.simulator.treatment_settings import TreatmentSettings

MAX_FRAMES, MAX_SAMPLES = 100_000, 1_000_000
FRAMES, PLAN, SITE, SCENE, TRUTH = "frames", "plan.yaml", "site.yaml", "scene.yaml", "truth.csv"
BREATHING = "breathing.csv"
_BYTES_PER_PIXEL = 2.25
_ONLY_LIVE = ("missing-angle", "unreadable", "time-backwards", "frames-lagging", "frames-late")
_POSE_COLUMNS = ("lr_mm", "si_mm", "ap_mm", "about_lr_deg", "about_si_deg", "about_ap_deg")


def export_scan(
    folder: Path, settings: TreatmentSettings, plan: Plan, progress: Callable[[list[Shot]], Iterable[Shot]] = iter
) -> int:
    """Returns the number of frames. Whatever can be refused is refused before anything is written."""
    _check_writable(folder, settings)
    plan = as_treated(plan, settings)
    scene = settings.scene(plan)
    taken = [shot for shot in shots(settings.arcs, settings.preset) if not stopped(scene, shot)]
    if not taken:
        raise InputError("scene", "frames-stopped leaves no frame to write", "faults")
    folder.mkdir(parents=True, exist_ok=True)
    write_scan(folder / FRAMES, settings.preset.files_as, (scene.render(**shot._asdict()) for shot in progress(taken)))
    per_marker = [f"{name}{k + 1}" for k in range(len(plan.markers)) for name in ("column", "row")]
    columns = ["time_s", "kv_angle_deg", *_POSE_COLUMNS, *per_marker, "acquisition", "fault"]
    columns += ["source", "mv_angle_deg"]
    (folder / TRUTH).write_bytes(csv_bytes([columns, *(_truth_row(scene, shot) for shot in taken)]))
    if signal := settings.breathing_signal:
        samples = filter(None, map(scene.breathing, sample_times_s(settings.arcs, signal.rate_hz)))
        rows = ([f"{EPOCH_S + sample.time_s:.4f}", f"{sample.value:.6g}"] for sample in samples)
        (folder / BREATHING).write_bytes(csv_bytes([["time_s", "breathing"], *rows]))
    _write_yaml(folder / PLAN, plan.model_dump(mode="json", exclude_defaults=True))
    _write_yaml(folder / SITE, _site(settings, any(shot.source == "mv" for shot in taken)))
    _write_yaml(folder / SCENE, settings.model_dump(mode="json", exclude_none=True) | {"plan": PLAN})
    return len(taken)


def _check_writable(folder: Path, settings: TreatmentSettings) -> None:
    machine = settings.preset
    for name in (FRAMES, PLAN, SITE, SCENE, TRUTH, BREATHING):
        if (folder / name).exists():
            raise InputError(folder / name, "already exists; choose another folder")
    for fault in settings.faults:
        if fault.kind in _ONLY_LIVE:
            raise InputError("scene", f"{fault.kind} cannot be written to files; the live driver plays it", "faults")
    if machine.files_as == "elekta-xvi" and (settings.columns or settings.rows):
        raise InputError("scene", "XVI files always hold the whole panel", "columns and rows")
    if machine.files_as == "varian-obi" and len({_rate_hz(arc, settings) for arc in settings.arcs}) > 1:
        raise InputError("scene", "OBI files hold no fine times, so all arcs need one rate_hz", "arcs")
    if any(arc.on_demand or arc.stops_on_hold for arc in settings.arcs):
        raise InputError("scene", "on_demand and stops_on_hold need a tracker; the live driver plays them", "arcs")
    counts = {source: sum(frame_count(arc, machine, source) for arc in settings.arcs) for source in get_args(Beam)}
    if machine.files_as != "varian-truebeam" and (counts["mv"] or settings.breathing_signal):
        cause = "MV frames and a breathing signal are written only for varian-truebeam, whose files share one clock"
        raise InputError("scene", cause, "machine")
    if (count := sum(counts.values())) > MAX_FRAMES:
        raise InputError("scene", f"{count} frames, but at most {MAX_FRAMES} are written", "arcs")
    if (signal := settings.breathing_signal) and length_s(settings.arcs) * signal.rate_hz > MAX_SAMPLES:
        raise InputError("scene", f"at most {MAX_SAMPLES} breathing samples are written", "breathing_signal")
    needed = _BYTES_PER_PIXEL * sum(n * math.prod(rendered_part(settings, source)[0]) for source, n in counts.items())
    free = shutil.disk_usage(next(path for path in (folder, *folder.absolute().parents) if path.exists())).free
    if needed > free:
        raise InputError(folder, f"{count} frames need about {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free")


def as_treated(plan: Plan, settings: TreatmentSettings) -> Plan:
    """A plan that leaves it open declares the triggered imaging that the arcs use."""
    interval_s = max(arc.kv_interval_s or 0.0 for arc in settings.arcs)
    if plan.imaging.kv_interval_s or not interval_s:
        return plan
    return plan.model_copy(update={"imaging": Imaging(kv_interval_s=min(interval_s, MAX_KV_INTERVAL_S))})


def _rate_hz(arc: Arc, settings: TreatmentSettings) -> float:
    return 1 / arc.kv_interval_s if arc.kv_interval_s else arc.rate_hz or settings.preset.usual_rate_hz


def stopped(scene: Scene, shot: Shot) -> bool:
    return any(fault.kind == "frames-stopped" for fault in scene.faults_at(shot.time_s, shot.source))


def _truth_row(scene: Scene, shot: Shot) -> list[str]:
    posture, panel = scene.posture(shot.time_s), scene.true_panel(shot.kv_angle_deg, shot.clockwise, shot.source)
    seen = scene.sightings(shot.time_s, shot.kv_angle_deg, source=shot.source, open_field=shot.open_field)
    pixels = [at for u, v in seen.uv_mm for at in to_pixel(u, v, panel)]
    numbers = (shot.time_s, shot.kv_angle_deg, *posture.displacement_mm, *posture.rotation_deg, *pixels)
    cells = ["" if math.isnan(number) else f"{number:z.4f}" for number in numbers]
    faults = " ".join(fault.kind for fault in scene.faults_at(shot.time_s))
    mv_angle = f"{seen.exposure.view.angle_deg:.4f}" if shot.source == "mv" else ""
    return [*cells, str(shot.acquisition), faults, shot.source, mv_angle]


def _site(settings: TreatmentSettings, with_portal: bool) -> dict[str, Any]:
    machine = settings.preset.files_as
    folder: dict[str, object] = {"driver": "folder", "machine": machine, "path": FRAMES}
    sections = {"imager": folder | CONVENTIONS[machine]}
    if machine == "varian-obi":
        sections["imager"]["frame_rate_hz"] = _rate_hz(settings.arcs[0], settings)
    if with_portal:
        sections["portal"] = folder | PORTAL_CONVENTIONS[machine]
    return sections | {"plan": PLAN}


def _write_yaml(path: Path, content: dict[str, Any]) -> None:
    path.write_text(yaml.safe_dump(content, sort_keys=False, default_flow_style=None, width=120), encoding="utf-8")
