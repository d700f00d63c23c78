"""A run of KIM, the clinical peer, as kvtrack's own sightings and plan, with KIM's answer beside them."""

from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import yaml
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from kvtrack.errors import InputError
from kvtrack.geometry import Floats
from kvtrack.plan import PATIENT_SIGNS, Marker, Plan
from kvtrack.ports import Vendor
from kvtrack.settings import validate
from kvtrack.tables import AXES
from kvtrack.whole_file import write_whole
from kvtrack_drivers.images.conventions import VENDORS
from kvtrack_drivers.plans.centroid_file import read_centroids
from kvtrack_drivers.tables.kim_log import SAD_MM, KimRun, read_kim_run
from kvtrack_tools.analysis.table_files import write_table

SIGHTINGS, PLAN, ANSWER = "sightings.csv", "plan.yaml", "kim.csv"
NOTED_MISFIT_MM, MAX_MISFIT_MM = 3.0, 10.0


class ImportedRun(NamedTuple):
    sightings: pd.DataFrame
    plan: Plan
    kim: pd.DataFrame
    """KIM's own position for each row of the sightings, as a displacement from the plan."""
    notes: list[str]


def import_kim(
    folder: str | Path,
    centroid: str | Path,
    machine: str,
    *,
    patient_position: str = "HFS",
    diameter_mm: float = 1.0,
    length_mm: float = 3.0,
) -> ImportedRun:
    """Read the logs of a KIM run, and the centroid file that holds its planned markers.

    `machine` is elekta-xvi, varian-obi or varian-truebeam. KIM's files do not say how the patient lay or how large the
    markers are. Their size matters only for tracking frames.
    """
    lying = next((known for known in PATIENT_SIGNS if known == patient_position.upper()), None)
    if lying is None:
        raise InputError("patient position", f"expected one of {', '.join(PATIENT_SIGNS)}")
    size: dict[str, Any] = {"shape": "cylinder", "diameter_mm": diameter_mm, "length_mm": length_mm}
    validate(Marker, {"position_mm": (0, 0, 0), **size}, "the markers' size")
    run = read_kim_run(Path(folder), vendor_of(machine))
    seeds_mm = np.array(read_centroids(Path(centroid)).room_positions_mm(lying))
    planned_mm, notes = _in_the_logs_order(seeds_mm, run, Path(centroid))
    markers = [{"position_mm": position, **size} for position in (planned_mm.round(2) + 0.0).tolist()]
    plan = validate(Plan, {"patient_position": lying, "markers": markers}, centroid, under="the imported plan")
    answer = pd.DataFrame({"time_s": run.time_s, "kv_angle_deg": run.kv_angle_deg})
    answer[[f"{axis}_mm" for axis in AXES]] = (run.markers_mm - plan.positions_mm).mean(axis=1)
    return ImportedRun(pd.DataFrame(sightings_columns(run)), plan, answer, [*run.notes, *notes])


def vendor_of(machine: str) -> Vendor:
    for name, vendor in VENDORS.items():
        if machine.lower() in (name, vendor):
            return vendor
    raise InputError("machine", f"expected one of {', '.join(VENDORS)}")


def sightings_columns(run: KimRun) -> dict[str, ArrayLike]:
    columns: dict[str, ArrayLike] = {"time_s": run.time_s, "kv_angle_deg": run.kv_angle_deg}
    columns |= {"sad_mm": np.full_like(run.time_s, SAD_MM), "sdd_mm": np.full_like(run.time_s, run.sdd_mm)}
    for k, ((u, v), scores) in enumerate(zip(run.uv_mm.transpose(1, 2, 0), run.scores.T, strict=True), 1):
        columns |= {f"u{k}_mm": u, f"v{k}_mm": v, f"score{k}": scores}
    if run.couch_mm is not None:
        columns |= {f"couch_{axis}_mm": mm for axis, mm in zip(AXES, run.couch_mm.T, strict=True)}
    return columns | {"acquisition": run.shifts}


def _in_the_logs_order(seeds_mm: Floats, run: KimRun, centroid: Path) -> tuple[Floats, list[str]]:
    """The file lists its seeds in any order, and may list some that were not tracked."""
    whole = run.markers_mm[np.isfinite(run.markers_mm).all(axis=(1, 2))]
    count = run.markers_mm.shape[1]
    if count > len(seeds_mm):
        raise InputError(centroid, f"has {len(seeds_mm)} seeds, but the run tracked {count} markers")
    if not len(whole):
        raise InputError(centroid, "cannot be matched to the run, in which no frame has all the markers")
    tracked_mm = np.median(whole, axis=0)

    def matched(marker_mm: Floats, seed_mm: Floats) -> Floats:
        apart_mm = (tracked_mm - marker_mm)[:, None] - (seeds_mm - seed_mm)
        return np.asarray(seeds_mm[linear_sum_assignment((apart_mm**2).sum(axis=2))[1]])

    def misfit_mm(planned_mm: Floats) -> tuple[float, float]:
        """Of the shape, and then of the place, which is all that a lone marker has."""
        moved_mm = tracked_mm - planned_mm
        return np.linalg.norm(moved_mm - moved_mm.mean(axis=0), axis=1).max(), np.abs(moved_mm).max()

    planned_mm = min((matched(*pair) for pair in product(tracked_mm, seeds_mm)), key=misfit_mm)
    worst_mm, _ = misfit_mm(planned_mm)
    if worst_mm > MAX_MISFIT_MM:
        cause = f"its seeds lie up to {worst_mm:.0f} mm from the run's markers; check the file and the patient position"
        raise InputError(centroid, cause)
    notes = [f"The run tracked {count} of the {len(seeds_mm)} seeds, so the plan has only those."] * (
        count < len(seeds_mm)
    )
    if worst_mm > NOTED_MISFIT_MM:
        notes.append(f"The markers' layout is up to {worst_mm:.1f} mm from the centroid file's. Is it this run's file?")
    return planned_mm, notes


def write_import(out: Path, imported: ImportedRun) -> None:
    out.mkdir(parents=True, exist_ok=True)
    content = imported.plan.model_dump(mode="json", exclude_unset=True)
    write_whole(out / PLAN, yaml.safe_dump(content, sort_keys=False, default_flow_style=None))
    write_table(out / SIGHTINGS, imported.sightings)
    write_table(out / ANSWER, imported.kim)
