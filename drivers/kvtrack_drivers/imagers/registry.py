"""Finds the driver that a site file's `imager` or `portal` names: one of ours, or a site's own by an entry point."""

from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from kvtrack.errors import InputError
from kvtrack.settings import validate
from kvtrack_drivers.imagers.settings import ImagerSettings
from kvtrack_drivers.images.conventions import SECTIONS

ENTRY_POINT_GROUP = "kvtrack.imagers"
_OURS = {
    "folder": "kvtrack_drivers.imagers.folder_settings:FolderSettings",
    "simulated": "kvtrack_drivers.imagers.simulated_settings:SimulatedSettings",
}


def imager_settings(section: dict[str, Any], site_file: Path) -> ImagerSettings:
    key = SECTIONS["mv" if section.get("source") == "mv" else "kv"]
    driver = str(section.get("driver"))
    if driver in _OURS:
        entry = EntryPoint(driver, _OURS[driver], ENTRY_POINT_GROUP)
    else:
        installed = {entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
        if driver not in installed:
            raise InputError(site_file, f"expected one of {', '.join([*_OURS, *installed])}", f"{key} > driver")
        entry = installed[driver]
    model: type[ImagerSettings] = entry.load()
    return validate(model, section, site_file, key)
