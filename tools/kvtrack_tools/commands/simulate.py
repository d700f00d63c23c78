import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kvtrack.errors import InputError
from kvtrack_tools import options

if TYPE_CHECKING:
    from kvtrack.plan import Plan
    from kvtrack_drivers.imagers.simulated_settings import SimulatedSettings


def command(
    out: options.Out,
    scene: Annotated[
        str,
        typer.Argument(
            metavar="SCENE",
            help="prostate, liver, lung, breath-hold, portal, triggered, breathing-signal, ball, or a YAML file.",
        ),
    ] = "prostate",
    machine: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="elekta-xvi (default), elekta-xvi-1024, varian-obi or varian-truebeam."),
    ] = None,
    fan: Annotated[str | None, typer.Option(metavar="full|half", help="Whether the panel is offset.")] = None,
    plan: Annotated[Path | None, typer.Option(metavar="PLAN.yaml", help="Implant these markers.")] = None,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", help="Move as in a robot or HexaMotion file.")] = None,
    setup_error_mm: Annotated[
        tuple[float, float, float] | None, typer.Option(metavar="LR SI AP", help="How far from plan the patient lies.")
    ] = None,
    flex_mm: Annotated[float | None, typer.Option(help="Sag of the imager that the frames do not report.")] = None,
    duration_s: Annotated[float | None, typer.Option(help="Of each arc.")] = None,
    start_deg: Annotated[float | None, typer.Option(help="The kV source's first angle.")] = None,
    speed_deg_s: Annotated[float | None, typer.Option(help="Makes it one arc. Negative is anticlockwise.")] = None,
    rate_hz: Annotated[float | None, typer.Option(help="kV frames a second, in continuous imaging.")] = None,
    kv_interval_s: Annotated[float | None, typer.Option(help="Trigger the last arc's kV frames so often.")] = None,
    portal_hz: Annotated[
        float | None, typer.Option(help="MV frames a second while treating, or else in every arc.")
    ] = None,
    breathing: Annotated[bool, typer.Option("--breathing", help="Also write an external breathing signal.")] = False,
    fault: Annotated[
        list[str] | None, typer.Option(metavar="KIND:AT_S:DURATION_S", help="Such as blank:20:1.5. Repeat for more.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Another patient, other breaths and other noise.")] = None,
) -> None:
    """Write a simulated scan in XVI, OBI or TrueBeam form, with its plan and its truth."""
    from rich.console import Console
    from rich.progress import track

    from kvtrack.plan import Plan
    from kvtrack.settings import load, validate
    from kvtrack_drivers.simulator import export

    base, planned = load_scene(scene)
    keys = base.model_dump() | _given(
        machine=machine, fan=fan, setup_error_mm=setup_error_mm, flex_mm=flex_mm, seed=seed
    )
    keys["motion"] = {"kind": "trace", "path": trace.absolute()} if trace else keys["motion"]
    keys["faults"] += map(_parse_fault, fault or [])
    arcs = keys["arcs"] if speed_deg_s is None else keys["arcs"][:1]
    keys["arcs"] = [arc | _given(duration_s=duration_s, speed_deg_s=speed_deg_s) for arc in arcs]
    for arc in [arc for arc in keys["arcs"] if arc["mv_on"] or arc["portal_hz"]] or keys["arcs"]:
        arc |= _given(portal_hz=portal_hz)
    if kv_interval_s is not None:
        keys["arcs"][-1] |= {"kv_interval_s": kv_interval_s, "rate_hz": None}
    for arc in keys["arcs"]:
        if arc["kv_interval_s"] is None and not arc["setup_pair"]:
            arc |= _given(rate_hz=rate_hz)
    if breathing and keys["breathing_signal"] is None:
        keys["breathing_signal"] = {}
    keys["arcs"][0] |= _given(start_deg=start_deg)
    settings = validate(type(base), keys, "options")
    planned = load(Plan, plan) if plan else planned
    count = export.export_scan(out, settings, planned, lambda due: track(due, "Writing", console=Console(stderr=True)))
    words = ["kvtrack", "track", out / export.FRAMES, "--plan", out / export.PLAN, "--site", out / export.SITE]
    if settings.breathing_signal:
        words += ["--breathing", out / export.BREATHING]
    print(f"{out}: {count} simulated frames, with their truth in {export.TRUTH}. To track them:")
    print("  " + shlex.join(str(word) for word in [*words, "--out", out / "tracked"]))


def load_scene(name: str) -> tuple["SimulatedSettings", "Plan"]:
    from kvtrack.settings import load
    from kvtrack_drivers.imagers.simulated_settings import SimulatedSettings
    from kvtrack_drivers.simulator.examples import EXAMPLES
    from kvtrack_drivers.simulator.settings import Arc

    if example := EXAMPLES.get(name.lower()):
        return SimulatedSettings(**example.keys), example.plan
    if not Path(name).is_file():
        raise InputError(Path(name) if "/" in name else name, f"neither a file nor one of {', '.join(EXAMPLES)}")
    settings = load(SimulatedSettings, Path(name))
    if "arcs" not in settings.model_fields_set:
        settings = settings.model_copy(update={"arcs": [Arc()]})  # not the live driver's hour of frames
    return settings, settings.true_plan()


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _parse_fault(text: str) -> dict[str, Any]:
    try:
        kind, at_s, duration_s = text.split(":")
        return {"kind": kind, "at_s": float(at_s), "duration_s": float(duration_s)}
    except ValueError:
        raise InputError("--fault", "expected KIND:AT_S:DURATION_S, such as blank:20:1.5") from None
