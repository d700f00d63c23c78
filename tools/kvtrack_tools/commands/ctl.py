from pathlib import Path
from typing import Annotated, Any

import typer

from kvtrack.errors import InputError
from kvtrack_tools.options import INSTALLED_SITE, RunningSite

command = typer.Typer(help="Operate a running service through a day of patients.", no_args_is_help=True)


def _ask(site: Path, request: dict[str, Any]) -> dict[str, Any]:
    from kvtrack_tools.control.control_client import call, socket_path, wait_until_attentive

    path = socket_path(site)
    if request["command"] != "status":
        wait_until_attentive(path)
    reply = call(path, request)
    if "refused" in reply:
        raise InputError(f"{request['command']} refused", reply["refused"])
    return reply


def _do(site: Path, name: str, **arguments: Any) -> None:
    print(_ask(site, {"command": name, **arguments})["done"])


@command.command()
def status(
    site: RunningSite = INSTALLED_SITE,
    as_json: Annotated[bool, typer.Option("--json", help="For programs; vectors are in room axes.")] = False,
) -> None:
    """Say whether the beam is permitted, why not, and what to do."""
    import json

    from kvtrack_tools.control.status_text import status_text

    reply = _ask(site, {"command": "status"})
    print(json.dumps(reply, indent=2) if as_json else status_text(reply))


@command.command()
def load_plan(
    plan: Annotated[Path | None, typer.Argument(metavar="PLAN.yaml")] = None,
    interrupted: Annotated[
        bool, typer.Option("--interrupted", help="Continue the fraction that a crash or a restart cut short.")
    ] = False,
    site: RunningSite = INSTALLED_SITE,
) -> None:
    """Begin a fraction, ending any that is open."""
    from kvtrack.plan import Plan
    from kvtrack.settings import load

    if interrupted == (plan is not None):
        raise InputError("load-plan", "give either a plan or --interrupted")
    if plan:
        _do(site, "load-plan", plan=load(Plan, plan).model_dump(mode="json"))
    else:
        _do(site, "continue")


@command.command()
def couch(
    vrt: Annotated[float | None, typer.Option(metavar="CM", help="Vertical.")] = None,
    lng: Annotated[float | None, typer.Option(metavar="CM", help="Longitudinal.")] = None,
    lat: Annotated[float | None, typer.Option(metavar="CM", help="Lateral.")] = None,
    pitch: Annotated[float | None, typer.Option(metavar="DEG", help="Of a six-axis couch.")] = None,
    roll: Annotated[float | None, typer.Option(metavar="DEG", help="Of a six-axis couch.")] = None,
    rtn: Annotated[float | None, typer.Option("--rtn", "--yaw", metavar="DEG", help="The IEC couch angle.")] = None,
    by: Annotated[bool, typer.Option("--by", help="The values are the change, not the position.")] = False,
    start: Annotated[bool, typer.Option("--start", help="This is the starting position; nothing moved.")] = False,
    site: RunningSite = INSTALLED_SITE,
) -> None:
    """Enter the couch position as the linac shows it: once at set-up, then after each move."""
    from kvtrack.requests import MoveCouch
    from kvtrack.settings import validate

    lengths = {"vrt_cm": vrt, "lng_cm": lng, "lat_cm": lat}
    entry = lengths | {"pitch_deg": pitch, "roll_deg": roll, "rtn_deg": rtn, "relative": by, "start": start}
    validate(MoveCouch, {"command": "couch", **entry}, "couch")
    _do(site, "couch", **entry)


@command.command()
def exclude_marker(
    marker: Annotated[int, typer.Argument(help="Its place in the plan, from 1.")], site: RunningSite = INSTALLED_SITE
) -> None:
    """Leave out a marker that is lost or has migrated, for the rest of the fraction."""
    _do(site, "exclude-marker", marker=marker)


@command.command()
def resume(site: RunningSite = INSTALLED_SITE) -> None:
    """Let the beam be permitted again after an excursion, a couch shift or a restart."""
    _do(site, "resume")


@command.command()
def end(site: RunningSite = INSTALLED_SITE) -> None:
    """End the fraction, close its record and forget the patient."""
    _do(site, "end")
