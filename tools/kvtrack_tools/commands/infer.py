from pathlib import Path
from typing import Annotated

import typer

from kvtrack.errors import InputError, without_patient_id
from kvtrack_tools import options


def command(
    sightings: Annotated[list[Path], typer.Argument(metavar="SIGHTINGS.csv...", help="Each starts afresh.")],
    out: options.Out,
    method: options.Method = None,
    plan: Annotated[Path | None, typer.Option(metavar="PLAN.yaml", help="Gives displacements and rotation.")] = None,
    predict_ms: options.PredictMs = None,
    site: options.Site = None,
) -> None:
    """Infer 3D positions from 2D marker sightings, and write NAME.positions.csv for each file."""
    from kvtrack.frame import Sightings
    from kvtrack_drivers.tables.sightings_file import read_sightings
    from kvtrack_tools.analysis.offline import offline_settings, run_offline, summary, write_positions

    settings = offline_settings(site, method=method, predict_ms=predict_ms)
    planned = settings.load_plan(plan) if plan else None
    for source, target in _targets(sightings, out).items():
        frames = read_sightings(source)
        count = next((len(frame.uv_mm) for frame in frames if isinstance(frame, Sightings)), None)
        if planned and count not in (None, len(planned.markers)):
            raise InputError(source, f"has {count} markers, but the plan has {len(planned.markers)}")
        results = [step.result for step in run_offline(settings, planned, frames)]
        out.mkdir(parents=True, exist_ok=True)
        write_positions(target, results)
        print(f"{without_patient_id(target)}: {summary(results)}")


def _targets(sources: list[Path], out: Path) -> dict[Path, Path]:
    """Each input's output file, provided that none would overwrite another or an input."""
    taken = {source.resolve() for source in sources}
    targets = {}
    for source in dict.fromkeys(sources):
        target = out / f"{source.name.split('.')[0]}.positions.csv"
        if target.resolve() in taken:
            raise InputError(source, f"its results would overwrite {target.name}; rename it or run it by itself")
        taken.add(target.resolve())
        targets[source] = target
    return targets
