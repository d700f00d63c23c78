"""Tells a record from offline results."""

from pathlib import Path

from kvtrack.errors import InputError
from kvtrack.record import JOURNAL
from kvtrack_tools.reports.offline_timeline import OfflineTimeline
from kvtrack_tools.reports.recorded_timeline import RecordedTimeline
from kvtrack_tools.reports.run_file import POSITIONS
from kvtrack_tools.reports.timeline import Timeline


def open_timeline(path: Path) -> Timeline:
    """`path` is a record, a table of positions, or a folder that holds one such table."""
    if path.name == JOURNAL or (path / JOURNAL).is_file():
        return RecordedTimeline(path)
    if path.is_file():
        is_a_records = path.name == POSITIONS and path.with_name(JOURNAL).is_file()
        return RecordedTimeline(path.parent) if is_a_records else OfflineTimeline(path)
    tables = [path / POSITIONS] if (path / POSITIONS).is_file() else list(path.glob(f"*.{POSITIONS}"))
    if len(tables) > 1:
        raise InputError(path, f"holds {len(tables)} tables of positions; give one of the files")
    if not tables:
        check_inferred(path)
        raise InputError(path, f"not a fraction's record or offline results: it has no {JOURNAL} and no {POSITIONS}")
    return OfflineTimeline(tables[0])


def check_inferred(folder: Path) -> None:
    """For a folder with no positions, such as `import-kim` leaves."""
    if (folder / "sightings.csv").is_file():
        plan = "plan.yaml" if (folder / "plan.yaml").is_file() else "PLAN.yaml"
        command = f"kvtrack infer sightings.csv --plan {plan} --out ."
        raise InputError(folder, f"holds sightings but no positions yet; in that folder, first run `{command}`")


def on_the_hosts_clock(timeline: Timeline, needed_by: str) -> RecordedTimeline:
    if not isinstance(timeline, RecordedTimeline):
        raise InputError(timeline.path, f"offline results hold no host's clock, so {needed_by} needs a record")
    return timeline
