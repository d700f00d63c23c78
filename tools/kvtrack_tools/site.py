"""A site file together with its drivers' own settings."""

from pathlib import Path
from typing import TYPE_CHECKING

from kvtrack.config import SiteSections
from kvtrack.settings import load
from kvtrack_drivers.imagers.folder_settings import FolderSettings
from kvtrack_drivers.imagers.registry import imager_settings

if TYPE_CHECKING:
    from kvtrack_drivers.formats.scan import Scan


def open_site_scan(folder: Path, site_file: Path | None) -> "Scan":
    """A scan, read with the site's signs, units and flex where its imager is a watched folder."""
    from kvtrack_drivers.formats.scan import open_scan

    section = load(SiteSections, site_file).imager if site_file else None
    imager = imager_settings(section, site_file) if section and site_file else None
    return open_scan(folder, imager if isinstance(imager, FolderSettings) else None)
