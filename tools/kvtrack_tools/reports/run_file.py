"""run.json: the settings and plan that made a table of offline positions, kept beside it for `report` and `qa`."""

import json
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel

from kvtrack.config import CoreSettings
from kvtrack.errors import InputError
from kvtrack.plan import Plan
from kvtrack.record import StoredSettings
from kvtrack.settings import validate
from kvtrack.whole_file import write_whole
from kvtrack_drivers.files import read_all, reading

POSITIONS = "positions.csv"
MAX_MIB = 1


class OfflineRun(BaseModel):
    software: str
    settings: StoredSettings
    plan: Plan | None


def _beside(positions: Path) -> Path:
    return positions.with_name(positions.name.removesuffix(POSITIONS) + "run.json")


def write_run_file(positions: Path, settings: CoreSettings, plan: Plan | None) -> None:
    """Results are shared, so the plan's label and the site's own sections are left out."""
    content = {
        "software": version("kvtrack"),
        "settings": settings.model_dump(mode="json", include=set(CoreSettings.model_fields)),
        "plan": plan and plan.model_dump(mode="json", exclude={"label"}),
    }
    write_whole(_beside(positions), json.dumps(content) + "\n")


def read_run_file(positions: Path) -> OfflineRun:
    """Without the file: the default settings, no plan and no software."""
    path = _beside(positions)
    if not path.is_file():
        return OfflineRun(software="", settings=StoredSettings(), plan=None)
    with reading(path) as file:
        text = read_all(file, MAX_MIB)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        raise InputError(path, "is damaged; run the command that wrote it again") from None
    return validate(OfflineRun, content, path)
