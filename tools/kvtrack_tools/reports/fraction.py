"""The page and tables of `kvtrack report`."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from kvtrack.couch import to_readout
from kvtrack_tools.control.status_text import in_words
from kvtrack_tools.reports import fraction_figures
from kvtrack_tools.reports.fraction_picture import fraction_picture
from kvtrack_tools.reports.fraction_tables import TABLES, write_table
from kvtrack_tools.reports.new_files import new_private_file
from kvtrack_tools.reports.page import write_page
from kvtrack_tools.reports.timeline import Timeline

MOST_LISTED = 500


def write_report(timeline: Timeline, out: Path, with_tables: bool) -> list[Path]:
    page = new_private_file(out / f"{timeline.name}.html")
    write_page(page, "fraction.html", **_values(timeline))
    written = [page]
    for name in TABLES if with_tables else ():
        written.append(new_private_file(out / f"{page.stem}.{name}.csv"))
        write_table(written[-1], name, timeline)
    return written


def _values(timeline: Timeline) -> dict[str, Any]:
    holds, header = fraction_figures.holds(timeline), timeline.parts[0].header if timeline.parts else None
    seconds: Counter[fraction_figures.Cause] = Counter()
    for held in holds:
        seconds.update(held.causes_s)
    begun = Counter(next(iter(held.causes_s)) for held in holds)
    settings = timeline.settings.model_dump(mode="json") | {"gate": timeline.gate.model_dump(mode="json")}
    if timeline.settings.markers.tracker != "mean-shift":
        del settings["markers"]["mean_shift"]
    if timeline.margin_mm is None:
        del settings["gate"]["margin_mm"]
    started = timeline.started
    return {
        "timeline": timeline,
        "header": header,
        "imaging": fraction_figures.imaging(timeline),
        "triggered": fraction_figures.triggered(timeline).sum(),
        "tracked_s": fraction_figures.tracked_s(timeline),
        "permitted_s": timeline.lasts_s[timeline.permitted].sum(),
        "picture": fraction_picture(timeline) if timeline.tracked.any() else None,
        "motion": {
            "While tracked": fraction_figures.motion(timeline, timeline.tracked),
            "While the beam was permitted": fraction_figures.motion(timeline, timeline.permitted),
        },
        "outside": fraction_figures.outside_gate(timeline),
        "holds": holds,
        "causes": [(cause, begun[cause], stood_s) for cause, stood_s in seconds.most_common()],
        "total_shift_mm": np.reshape([shift.shift_mm for shift in timeline.shifts], (-1, 3)).sum(axis=0).tolist(),
        "latency": fraction_figures.latency_ms(timeline),
        "settings": list(_flattened(settings | (header.site if header else {}))),
        "settings_changed": any(part.record.settings != timeline.settings for part in timeline.parts),
        "most_listed": MOST_LISTED,
        "clock": lambda at_s: started and f"{started + timedelta(seconds=at_s):%H:%M:%S}",
        "in_words": lambda room_mm: in_words(room_mm, timeline.patient_position),
        "readouts": [
            to_readout(one.shift_mm, header.run.vendor, one.rtn_deg) if header else () for one in timeline.shifts
        ],
    }


def _flattened(settings: dict[str, Any], under: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{under}{key}.")
        elif isinstance(value, float):
            yield under + key, f"{value:g}"
        else:
            yield under + key, "none" if value is None else str(value).replace("'", "")
