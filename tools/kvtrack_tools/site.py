"""A site file together with its drivers' own settings."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from kvtrack.config import SiteConfig, SiteSections
from kvtrack.errors import InputError
from kvtrack.frame import Beam
from kvtrack.plan import Plan
from kvtrack.settings import load, validate
from kvtrack_drivers.breathing_feed import BreathingSettings
from kvtrack_drivers.imagers.folder_settings import FolderSettings
from kvtrack_drivers.imagers.registry import imager_settings
from kvtrack_drivers.imagers.settings import ImagerSettings
from kvtrack_drivers.outputs.settings import OutputSettings, output_settings

if TYPE_CHECKING:
    from kvtrack_drivers.scans.scan import Scan

_SECTIONS = {"kv": "imager", "mv": "portal"}


class Site(NamedTuple):
    config: SiteConfig
    imager: ImagerSettings
    portal: ImagerSettings | None
    breathing: BreathingSettings | None
    outputs: list[OutputSettings]
    plan: Plan | None


def load_site(path: Path) -> Site:
    """Everything that the service needs, checked, with nothing opened or started."""
    config = load(SiteConfig, path)
    imager = _panel(config.imager, "kv", config, path)
    portal = None if config.portal is None else _panel(config.portal, "mv", config, path)
    breathing = None if config.breathing is None else validate(BreathingSettings, config.breathing, path, "breathing")
    if portal and (reason := imager.clashes_with(portal)):
        raise InputError(path, reason, "portal")
    if config.mode == "commissioned":
        sources: list[ImagerSettings | BreathingSettings | None] = [imager, portal, breathing]
        for source in sources:
            if source and (reason := source.not_commissioned_because()):
                raise InputError(path, reason, "mode")
    config.check_gate(config.gate, path)
    plan = config.load_plan(config.plan) if config.plan else None
    return Site(config, imager, portal, breathing, output_settings(config.outputs, path), plan)


def folder_panels(site_file: Path) -> tuple[FolderSettings | None, FolderSettings | None]:
    """The kV imager's settings and the portal's, where each is a watched folder."""
    config = load(SiteSections, site_file)

    def folder(section: dict[str, Any] | None, beam: Beam) -> FolderSettings | None:
        panel = _panel(section, beam, config, site_file) if section else None
        return panel if isinstance(panel, FolderSettings) else None

    return folder(config.imager, "kv"), folder(config.portal, "mv")


def read_folder_settings(site_file: Path, source: Beam = "kv") -> FolderSettings:
    """For commands that make no sense with another kind of imager."""
    if panel := folder_panels(site_file)[source == "mv"]:
        return panel
    raise InputError(site_file, "reading files needs one with `driver: folder`", _SECTIONS[source])


def open_site_scan(folder: Path, site_file: Path | None) -> "Scan":
    """A scan, read with the site's signs, units and flex where its imagers are watched folders."""
    from kvtrack_drivers.scans.scan import open_scan

    return open_scan(folder, *(folder_panels(site_file) if site_file else (None, None)))


def _panel(section: dict[str, Any], beam: Beam, config: SiteSections, path: Path) -> ImagerSettings:
    if section.get("source", beam) != beam:
        raise InputError(
            path, "`imager` is always the kV panel, and `portal` the MV panel", f"{_SECTIONS[beam]} > source"
        )
    if section.get("driver") == "simulated" and config.plan:
        section = {"plan": config.plan} | section  # the simulated patient has the plan's markers unless told otherwise
    return imager_settings(section | {"source": beam}, path)
