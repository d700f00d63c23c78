from pathlib import Path
from typing import Annotated

import typer

from kvtrack.errors import InputError
from kvtrack_tools import options


def command(
    sightings: Annotated[list[Path], typer.Argument(metavar="SIGHTINGS.csv...", help="Each starts afresh.")],
    out: options.Out,
    method: options.Method = None,
    plan: Annotated[Path | None, typer.Option(metavar="PLAN.yaml", help="Gives displacements and rotation.")] = None,
    predict_ms: options.PredictMs = None,
    site: options.Site = None,
    breathing: options.Breathing = None,
    breathing_start_s: options.BreathingStart = None,
) -> None:
    """Infer 3D positions from 2D marker sightings, and write NAME.positions.csv for each file."""
    from kvtrack_drivers.tables.sightings_file import read_sightings
    from kvtrack_tools.analysis.breathing import ExternalSignal
    from kvtrack_tools.analysis.offline import summary
    from kvtrack_tools.analysis.runs import choose, infer_rows

    choices, targets = choose(plan, site, None, method, predict_ms), _targets(sightings, out)
    if breathing and len(targets) > 1:
        raise InputError("--breathing", "belongs to one fraction, so give one file of sightings")
    signal = ExternalSignal.read(breathing, breathing_start_s)
    for source, target in targets.items():
        run = infer_rows(read_sightings(source), source, choices, signal)
        run.write(target)
        print(f"{target}: {summary(run.results)}{signal.remark(run.results) if signal else ''}")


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
