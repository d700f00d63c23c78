from pathlib import Path
from typing import Annotated

import typer


def command(
    path: Annotated[Path, typer.Argument(help="A scan's folder, or one frame file.")],
    site: Annotated[Path | None, typer.Option(help="A site file, for the signs and units that the files lack.")] = None,
    picture: Annotated[
        Path | None, typer.Option(help="The PNG to write. Default: inspect.png, numbered if that exists.")
    ] = None,
) -> None:
    """Show what kvtrack understands of a scan: format, frames, angles, geometry and a picture."""
    from kvtrack_drivers.images.conventions import Conventions
    from kvtrack_drivers.scans.scan_index import index_scan
    from kvtrack_tools.commissioning.scan_picture import save_picture
    from kvtrack_tools.commissioning.scan_summary import Survey
    from kvtrack_tools.site import folder_panels, read_folder_settings

    imager, portal = (read_folder_settings(site), folder_panels(site)[1]) if site else (Conventions(), None)
    survey = Survey(index_scan(path, imager, portal))
    for name, value in survey.lines():
        print(f"{name:<20}{value}")
    print(f"{'Picture':<20}{save_picture(survey, picture)}")
