import base64
import csv
import html
import io
import json
import re
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import Image

from kvtrack.belief import Belief
from kvtrack.frame import Exposure, LostFrame, Sightings
from kvtrack.geometry import View, project
from kvtrack.markers.tracker import practice_frame
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.safety.result import Hold, Result, State
from kvtrack_drivers.scans.gaps import Gap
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


def reported(tmp_path, times_s, change=lambda sightings: sightings, deg_per_s=5, gaps=()):
    """The words of the page on exact sightings of three still seeds."""
    settings, plan, frames = offline_settings(None), three_seeds(), []
    for time_s in times_s:
        view = View(deg_per_s * time_s, 1000.0, 1500.0)
        uv_mm = np.column_stack(project(*plan.positions_mm.T, view))
        frames.append(change(Sightings(Exposure(time_s, view), uv_mm, np.ones(3))))
    results = [step.result for step in run_offline(settings, plan, frames)]
    scan = TrackedScan(settings, plan, frames, results, False, gaps)
    write_track_report(tmp_path / "r.html", scan, Pictures(plan.positions_mm, 1))
    return html.unescape((tmp_path / "r.html").read_text(encoding="utf-8"))


def test_a_gap_is_listed_breaks_the_curves_and_keeps_later_times(tmp_path):
    def blank_at_40_s(sightings):
        return replace(sightings, faults=Fault.BLANK_IMAGE) if sightings.exposure.time_s == 40 else sightings

    text = reported(tmp_path, np.r_[0:100, 175:225] / 5, blank_at_40_s)
    assert "The kV frames stopped for 15.2 s after frame 100, at 19.8 s." in text
    assert "(40.0\N{NO-BREAK SPACE}s)" in text
    (curve,) = re.findall(r'class="series" d="([^"]+)" stroke="#333"', text)
    starts = [float(x) * 44.8 / 900 for x in re.findall(r"M([\d.]+)", curve)]
    assert any(34 < start < 38 for start in starts)


def test_files_that_are_listed_but_missing_are_named(tmp_path):
    text = reported(tmp_path, [7.0, 7.2, 7.6], gaps=[Gap("kv", 0, 7.2, 7.6, (3,))])
    assert "from 0.2 s to 0.6 s: _Frames.xml lists Seq 3, but its file is missing" in text


def test_frames_that_cannot_be_read_are_counted_with_their_cause(tmp_path):
    def missing(sightings):
        return (
            LostFrame(Fault.UNREADABLE_FRAME, "the file is cut short") if sightings.exposure.time_s > 4.5 else sightings
        )

    assert "2 frames could not be used: the file is cut short." in reported(tmp_path, np.arange(25) / 5, missing)


def test_a_marker_that_goes_missing_is_named(tmp_path):
    def gone(sightings):
        if sightings.exposure.time_s >= 20:
            sightings.uv_mm[1] = sightings.scores[1] = np.nan
        return sightings

    text = reported(tmp_path, np.arange(151) / 5, gone)
    assert re.findall(r"Marker \d was [^,]*", text) == ["Marker 2 was not found from 20 to 30 s (frames 101–151)"]


def test_a_marker_that_is_seen_but_has_migrated_is_named(tmp_path):
    def migrated(sightings):
        sightings.uv_mm[2, 1] += 7 * (sightings.exposure.time_s >= 20)
        return sightings

    assert re.findall(r"Marker \d was found but not used", reported(tmp_path, np.arange(200) / 5, migrated)) == [
        "Marker 3 was found but not used"
    ]


def unconfirmed(sightings, scale=1.0):
    faults = Fault.BLANK_IMAGE if sightings.exposure.time_s == 1 else NO_FAULT
    return replace(sightings, uv_mm=scale * sightings.uv_mm, confirmed=False, faults=faults)


@pytest.mark.parametrize(
    ("change", "deg_per_s", "words"),
    [
        (partial(unconfirmed, scale=0.9), 6, "What was found is not the plan's layout: markers 1 and 3 lie 26.0 mm"),
        (unconfirmed, 6, "In 119° of arc, what was found was never confirmed"),
        (unconfirmed, 0.5, "The markers were seen over 10° of arc"),
        (partial(replace, faults=Fault.LOW_SCORE), 6, "100 of 100 frames had the fault low_score"),
    ],
)
def test_the_page_says_why_nothing_was_tracked(tmp_path, change, deg_per_s, words):
    banner = re.search(r"No frame was tracked[^<]*", reported(tmp_path, np.arange(100) / 5, change, deg_per_s))[0]
    assert words in banner
    assert "blank_image" not in banner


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
