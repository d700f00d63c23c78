import base64
import csv
import io
import json
import re
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from kvtrack.belief import Belief
from kvtrack.frame import LostFrame
from kvtrack.markers.tracker import practice_frame
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.safety.result import Hold, Result, State
from kvtrack_drivers.simulator.settings import three_seeds
from kvtrack_tools.analysis.offline import offline_settings, run_offline
from kvtrack_tools.reports.track import TrackedScan, write_track_report
from kvtrack_tools.reports.track_charts import Chart, Series
from kvtrack_tools.reports.track_pictures import EVEN_PICTURES, FAULT_PICTURES, Pictures


@pytest.fixture(scope="module")
def out(kvtrack, scan, tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    kvtrack("track", scan.frames, "--plan", scan.plan, "--out", out)
    return out


@pytest.fixture(scope="module")
def page(out):
    return (out / "report.html").read_text(encoding="utf-8")


def test_the_page_is_whole_and_names_nobody(page):
    text = re.sub(r"base64,[^\"]*", "", page)
    assert text.count('class="chart"') == 7
    assert not re.search(r"Jane|patient_|\.xim|https?:|\bnan\b", text, re.IGNORECASE)


def test_the_fault_table_agrees_with_the_positions(out, page):
    rows = csv.DictReader((out / "positions.csv").read_text().splitlines())
    counts = Counter(name for row in rows for name in re.findall(r"\w+", row["fault"]))
    assert counts.total() >= 3
    assert {name: int(frames) for name, frames in re.findall(r'<td>(\w+)</td><td class="number">(\d+)', page)} == counts
    assert re.search(r"<td>81\D", page)


def test_the_overlay_marks_lie_on_the_markers(page):
    picture = json.loads(re.search(r"const pictures = (.*), colours", page)[1])[40]
    grey = np.asarray(Image.open(io.BytesIO(base64.b64decode(picture["uri"].partition(",")[2]))), float)
    assert picture["caption"].startswith("Frame 41 · kV source at 40.0°")
    assert len(picture["marks"]) == 3
    for mark in picture["marks"]:
        row, column = int(mark["y"] * len(grey)), int(mark["x"] * len(grey))
        assert grey[row, column] < np.median(grey[row - 9 : row + 10, column - 9 : column + 10]) - 40


@pytest.mark.parametrize("frame", [practice_frame(), LostFrame(Fault.UNREADABLE_FRAME, "cut short")])
def test_a_scan_in_which_nothing_was_tracked_has_a_page(tmp_path, frame):
    settings, plan = offline_settings(None), three_seeds()
    (step,), pictures = run_offline(settings, plan, [frame]), Pictures(plan.positions_mm, 1)
    pictures.offer(0, step.frame, step.result)
    write_track_report(
        tmp_path / "r.html", TrackedScan(settings, plan, [step.sightings], [step.result], False), pictures
    )
    text = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "No frame was tracked" in text
    assert "No marker was found" in text


def test_a_long_scan_keeps_a_bounded_number_of_pictures():
    pictures, frame = Pictures(three_seeds().positions_mm, 20_000), practice_frame()
    for k in range(20_000):
        faults = Fault.LOW_SCORE if k % 7 == 1 else NO_FAULT
        pictures.offer(k, frame, Result(frame.exposure, State.LOST, faults, Hold.FAULT, Belief()))
    assert len(pictures.by_frame) == EVEN_PICTURES + FAULT_PICTURES


def test_a_long_trace_is_thinned_but_keeps_its_one_excursion():
    x = np.arange(200_000.0)
    y = np.sin(x / 50)
    y[123_457] = 10
    ((path, _, _),) = Chart("", "", [Series(x, y, "#000")]).paths
    heights = [float(height) for height in re.findall(r" ([\d.]+)", path)]
    assert len(heights) <= 1200
    assert min(heights) < 10 < sorted(heights)[1]
