from pathlib import Path
from typing import Annotated

import typer

command = typer.Typer(no_args_is_help=True, help="Commission a panel with scans of a ball: its flex, signs and delays.")

Site = Annotated[Path, typer.Option(help="The site file whose imager took the scans.")]
Ball = Annotated[float, typer.Option(help="The ball's diameter.")]
Out = Annotated[Path, typer.Option(help="The folder for calibration.yaml and the reports; the same in each step.")]
Portal = Annotated[
    bool, typer.Option("--portal", help="Calibrate the MV panel of the site's `portal`, not the kV one.")
]


@command.command()
def flex(
    scans: Annotated[list[Path], typer.Argument(help="Scans of a ball at the isocentre: a full turn each way.")],
    site: Site,
    ball_mm: Ball,
    out: Out,
    portal: Portal = False,
) -> None:
    """Step 1: fit the flex by angle and direction. Exits with 1 if a check fails."""
    from kvtrack_tools.commissioning.calibration_steps import calibrate_flex

    _finish(*calibrate_flex(scans, site, "mv" if portal else "kv", ball_mm, out))


@command.command()
def shift(
    scan: Annotated[Path, typer.Argument(help="A scan of the same ball after a couch shift.")],
    moved_mm: Annotated[
        tuple[float, float, float],
        typer.Option(metavar="X Y Z", help="How the ball moved: to the right facing the gantry, towards it, and up."),
    ],
    site: Site,
    ball_mm: Ball,
    out: Out,
    portal: Portal = False,
) -> None:
    """Step 2: prove each axis and sign. Exits with 1 if a check fails."""
    from kvtrack_tools.commissioning.calibration_steps import calibrate_shift

    _finish(*calibrate_shift(scan, site, "mv" if portal else "kv", ball_mm, out, moved_mm))


@command.command()
def delay(
    scans: Annotated[list[Path], typer.Argument(help="Scans of the shifted ball: half a turn or more each way.")],
    site: Site,
    ball_mm: Ball,
    out: Out,
    portal: Portal = False,
) -> None:
    """Step 3: measure how late the frames' angles are, for angle_delay_ms. Exits with 1 if a check fails."""
    from kvtrack_tools.commissioning.calibration_steps import calibrate_delay

    _finish(*calibrate_delay(scans, site, "mv" if portal else "kv", ball_mm, out))


@command.command()
def portal_delay(
    site: Site, seconds: Annotated[int, typer.Option(min=1, max=3600, help="How long to watch.")] = 120
) -> None:
    """Watch both panels during one arc, and measure the portal's delay_ms from the imager's."""
    from kvtrack_tools.commissioning.calibration_steps import calibrate_portal_delay

    _finish(*calibrate_portal_delay(site, seconds))


def _finish(passed: bool, text: str) -> None:
    print(text)
    raise typer.Exit(0 if passed else 1)
