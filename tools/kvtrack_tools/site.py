"""A site file together with its drivers' own settings."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kvtrack.config import SiteConfig, SiteSections
from kvtrack.errors import InputError
from kvtrack.plan import Plan
from kvtrack.settings import load
from kvtrack_drivers.imagers.folder_settings import FolderSettings
from kvtrack_drivers.imagers.registry import imager_settings
from kvtrack_drivers.imagers.settings import ImagerSettings
from kvtrack_drivers.outputs.settings import OutputSettings, output_settings

if TYPE_CHECKING:
    from kvtrack_drivers.scans.scan import Scan


class Site(NamedTuple):
    config: SiteConfig
    imager: ImagerSettings
    outputs: list[OutputSettings]
    plan: Plan | None


def load_site(path: Path) -> Site:
    """Everything that the service needs, checked, with nothing opened or started."""
    config = load(SiteConfig, path)
    section = config.imager
    if section.get("driver") == "simulated" and config.plan:
        section = {"plan": config.plan} | section  # the simulated patient has the plan's markers unless told otherwise
    imager = imager_settings(section, path)
    if config.mode == "commissioned" and (reason := imager.not_commissioned_because()):
        raise InputError(path, reason, "mode")
    config.check_gate(config.gate, path)
    plan = config.load_plan(config.plan) if config.plan else None
    return Site(config, imager, output_settings(config.outputs, path), plan)


def read_folder_settings(site_file: Path) -> FolderSettings:
    """For commands that make no sense with another kind of imager."""
    if imager := _folder_imager(site_file):
        return imager
    raise InputError(site_file, "reading files needs an imager with `driver: folder`", "imager")


def open_site_scan(folder: Path, site_file: Path | None) -> "Scan":
    """A scan, read with the site's signs, units and flex where its imager is a watched folder."""
    from kvtrack_drivers.scans.scan import open_scan

    return open_scan(folder, _folder_imager(site_file) if site_file else None)


def _folder_imager(site_file: Path) -> FolderSettings | None:
    section = load(SiteSections, site_file).imager
    imager = imager_settings(section, site_file) if section else None
    return imager if isinstance(imager, FolderSettings) else None
