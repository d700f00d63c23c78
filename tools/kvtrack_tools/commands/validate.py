from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kvtrack.errors import InputError
from kvtrack_tools import options

if TYPE_CHECKING:
    from kvtrack.motion.parameters import MotionParameters

Part = StrEnum("Part", ["accuracy", "kim", "prediction", "rotation", "techniques", "slides", "scenes"])


def command(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FOLDER...",
            help="Checkouts of 6-DoF-Robotic-Motion-Phantom and KIM-QA-Analysis, or parts of them. "
            "With none, seeded simulated scenes are run.",
        ),
    ] = None,
    part: Annotated[list[Part] | None, typer.Option(case_sensitive=False, help="Only this; repeat for more.")] = None,
    scenes: Annotated[int, typer.Option(min=1, max=1000, help="How many usual scenes, and how many hard ones.")] = 20,
    everything: Annotated[
        bool, typer.Option("--all", help="Use every trace and run that is found, not only the documented ones.")
    ] = False,
    parameters: Annotated[
        Path | None, typer.Option(metavar="FILE.yaml", help="Other fitted numbers for the default method.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Write the documented figures, updated with these.")
    ] = None,
    jobs: options.Jobs = None,
) -> None:
    """Compute the documented accuracy figures again, and print each beside the documented one."""
    from kvtrack_tools.validation import figures, traces
    from kvtrack_tools.validation.inputs import find_data
    from kvtrack_tools.validation.kim_runs import kim_runs
    from kvtrack_tools.validation.scenes import scenes as random_scenes
    from kvtrack_tools.validation.slides import slides
    from kvtrack_tools.validation.techniques import techniques

    documented, bench = figures.read_documented(), traces.Bench(_read_parameters(parameters), jobs)
    data = find_data(folders or [], documented.inputs, everything)
    on_traces = {
        Part.accuracy: traces.accuracy,
        Part.prediction: traces.prediction,
        Part.rotation: traces.rotation,
        Part.techniques: techniques,
        Part.slides: slides,
    }
    rows: list[figures.Row] = []
    for wanted in dict.fromkeys(part or [one for one in Part if (one is Part.scenes) != bool(folders)]):
        if wanted is Part.scenes:
            rows += random_scenes(scenes, bench)
        elif wanted is Part.kim:
            rows += kim_runs(data, bench)
        elif data.motions:
            rows += on_traces[wanted](data.motions, bench)
    if not any(row.basis for row in rows):
        cause = "no motion trace of 90 s or more, and no dynamic KIM run with its robot trace, gives these figures"
        raise InputError(folders[0] if folders else "validate", cause if folders else "these parts need a FOLDER")
    if folders:
        signals = sum(bool(motion.fraction.signal) for motion in data.motions)
        print(f"Found {len(data.motions)} traces, {signals} breathing signals and {len(data.kim_logs)} KIM runs.\n")
    print(figures.compare(rows, documented))
    if save:
        figures.save_documented(save, documented, data.names, rows)


def _read_parameters(path: Path | None) -> "MotionParameters":
    from dataclasses import asdict, replace

    from pydantic import create_model

    from kvtrack.motion.parameters import FITTED
    from kvtrack.settings import Number, Settings, load

    if path is None:
        return FITTED
    fields: dict[str, Any] = {name: (Number, value) for name, value in asdict(FITTED).items()}
    return replace(FITTED, **load(create_model("Parameters", __base__=Settings, **fields), path).model_dump())
