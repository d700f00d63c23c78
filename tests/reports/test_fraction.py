import csv
import re
import stat
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from kvtrack.couch import Readout
from kvtrack.errors import InputError
from kvtrack.events import CouchShifted, Interrupted, MarkerExcluded, Restarted, Resumed
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.service.setup import Setup
from kvtrack.service.unfinished import Unfinished
from kvtrack_tools.cli import build_app
from kvtrack_tools.reports import fraction, fraction_figures
from kvtrack_tools.reports.timelines import open_timeline
from reports.recording import Recording


def report(record, out, *more):
    result = CliRunner().invoke(
        build_app("report"), ["report", str(record), "--out", str(out), *more], catch_exceptions=False
    )
    assert result.exit_code == 0
    page, *tables = (out / name.rpartition("/")[2] for name in result.stdout.split())
    return page.read_text(), {
        path.suffixes[0][1:]: list(csv.DictReader(path.read_text().splitlines())) for path in tables
    }


def held_by(timeline):
    return [
        (round(held.start_s, 1), [cause.name for cause in held.causes_s]) for held in fraction_figures.holds(timeline)
    ]


@pytest.fixture(scope="module")
def eventful(tmp_path_factory):
    """Feet first, so room +Y is inferior. Blank from 12 to 13 s; 5 mm out from 20 s until the couch corrects it."""
    recording = Recording(tmp_path_factory.mktemp("records"), patient_position="FFS", label="<b>A & B</b>")
    recording.arc(
        30,
        lambda time_s: (1, np.interp(time_s, [19, 21], [1, 5]), 0),
        faults=lambda time_s: Fault.BLANK_IMAGE if 12 <= time_s < 13 else NO_FAULT,
    ).pause(5)
    recording.note_readout(Readout(1.0, 2.0, 3.0), "moved")
    recording.do(CouchShifted((0.0, -4.0, 0.0)))
    recording.pause(5).arc(20, lambda _: (1, 1, 0)).do(MarkerExcluded(1))
    return recording.end()


def test_each_hold_has_its_time_and_causes(eventful):
    timeline = open_timeline(eventful)
    first, blank, excursion = fraction_figures.holds(timeline)
    assert held_by(timeline)[:2] == [(0, ["frames_stopped", "not_tracking"]), (12, ["blank_image"])]
    assert 1 < blank.duration_s < 1.5
    assert excursion.start_s == pytest.approx(20.1, abs=0.2)
    assert {"outside_gate", "frames_stopped", "couch_unconfirmed"} < {cause.name for cause in excursion.causes_s}
    held_s = first.duration_s + blank.duration_s + excursion.duration_s
    assert held_s + timeline.lasts_s[timeline.permitted].sum() == pytest.approx(60)


def test_motion_and_the_gate_are_in_the_patients_directions(eventful):
    timeline = open_timeline(eventful)
    left, superior, *_ = fraction_figures.motion(timeline, timeline.tracked).values()
    assert (left.mean, superior.lowest, superior.highest) == pytest.approx((-1, -5, -1), abs=0.25)
    _, superior, *_ = fraction_figures.motion(timeline, timeline.permitted).values()
    assert superior.lowest > -3
    outside = fraction_figures.outside_gate(timeline)
    assert (outside["SI"].seconds, outside["SI"].furthest_mm) == pytest.approx((10, 2), abs=0.3)
    assert outside["LR"].seconds == outside["Any axis"].permitted_s == 0


def test_grace_shows_as_time_outside_with_the_beam_permitted(tmp_path):
    gate = {"tolerance_mm": {"lr": 3, "si": [-2, 9], "ap": 3}, "grace_s": 3, "outer_limit_mm": 10}
    record = (
        Recording(tmp_path, gate=gate).arc(25, lambda time_s: (0, np.interp(time_s, [14.5, 15.3], [-1, -3]), 0)).end()
    )
    outside = fraction_figures.outside_gate(open_timeline(record))["SI"]
    assert (outside.seconds, outside.permitted_s) == pytest.approx((10, 3), abs=0.4)


def test_the_page_and_tables(eventful, tmp_path):
    page, tables = report(eventful, tmp_path, "--csv")
    for words in (
        "PHANTOM MODE",
        "&lt;b&gt;A &amp; B",
        "4.0 mm superior",
        "Marker 2 excluded",
        "LNG 2.00",
        "budget_ms",
    ):
        assert words in page
    assert "SIMULATED" not in page
    assert "INCOMPLETE" not in page
    assert re.findall(r'(?:src|href)="(\w+)', page) == ["data"]
    assert len(tables["frames"]) == 250
    blank, outside = tables["frames"][62], tables["frames"][140]
    assert (blank["hold_cause"], blank["superior_mm"], blank["latency_ms"]) == ("blank_image", "", "2.000")
    assert float(outside["superior_mm"]) == pytest.approx(-5, abs=0.2)
    assert [row["first_cause"] for row in tables["holds"]] == ["frames_stopped", "blank_image", "outside_gate"]
    assert [(row["time_s"], row["superior_mm"]) for row in tables["shifts"]] == [("35.000", "4.000")]
    assert tables["actions"][-1]["action"] == "Fraction closed: ended by the operator"


def test_no_frames_simulated_and_nothing_replaced_or_shown_to_others(tmp_path):
    record = Recording(tmp_path / "records", simulated=True).end()
    for _ in range(2):
        page, tables = report(record, tmp_path / "out", "--csv")
    assert "no frames" in page
    assert "SIMULATED INPUT" in page
    assert (tables["frames"], tables["holds"][0]["simulated"]) == ([], "1")
    assert [path.stat().st_mode & stat.S_IRWXO for path in (tmp_path / "out").iterdir()] == [0] * 12


def test_a_crash_and_its_linked_record(tmp_path):
    first = Recording(tmp_path / "records")
    first.do(CouchShifted((2.0, 0.0, 0.0)))
    journal = first.arc(15).crash() / "journal.jsonl"
    journal.write_bytes(journal.read_bytes()[:-30])
    assert "the record has no end" in report(first.folder, tmp_path)[0]

    link = Unfinished(first.folder.name, first.plan, Setup(shifted_mm=(2.0, 0.0, 0.0)), 0)
    second = Recording(tmp_path / "records", continues=link, later_s=40)
    second.do(Restarted())
    second.arc(15).end()
    for record in (first.folder, second.folder):
        timeline = open_timeline(record)
        assert timeline.is_frame.sum() == 74 + 75
        assert timeline.duration_s == pytest.approx(15 + (second.started - first.started).total_seconds())
        assert held_by(timeline)[1] == (14.6, ["service_silent", "frames_stopped", "not_tracking", "awaiting_resume"])
    assert "INCOMPLETE" not in report(second.folder, tmp_path)[0]

    journal.unlink()
    page, _ = report(second.folder, tmp_path)
    assert "which is not beside it" in page
    assert "moved 2.0 mm left" in page


def test_only_what_went_out_counts_as_a_permit(tmp_path):
    recording = Recording(tmp_path).arc(12)
    recording.now_s = 20.0  # the service was stalled
    recording.do(Resumed())
    recording.do(Interrupted(Fault.MISSED_DEADLINE))
    timeline = open_timeline(recording.end())
    assert held_by(timeline)[1] == (12.3, ["service_silent", "missed_deadline"])
    assert timeline.missed_deadlines == 1


def test_a_hold_just_after_the_controllers_time_is_no_silence(tmp_path):
    recording = Recording(tmp_path).arc(12)
    recording.now_s += 0.304  # 502 ms after the last permit
    assert held_by(open_timeline(recording.pause(3).end()))[1:] == [(12.3, ["frames_stopped"])]


def test_couch_entries_have_their_own_time_and_a_correction_is_no_move(tmp_path):
    recording = Recording(tmp_path / "records").arc(2).pause(38)
    recording.note_readout(Readout(1.0, 2.0, 3.0), "start")
    recording.now_s += 5
    recording.note_readout(Readout(1.0, 2.5, 3.0), "corrected")
    _, tables = report(recording.end(), tmp_path, "--csv")
    first, second, _ = tables["actions"]
    assert (first["time_s"], second["time_s"], tables["shifts"]) == ("40.000", "45.000", [])
    assert second["action"].endswith("corrected to VRT 1.00, LNG 2.50, LAT 3.00 cm; the couch did not move")


def test_what_a_restart_restored_is_not_the_operators(tmp_path):
    first = Recording(tmp_path / "records")
    first.arc(1).do(MarkerExcluded(1))
    second = Recording(tmp_path / "records", continues=Unfinished(first.crash().name, first.plan, Setup(), 0))
    second.do(Restarted())
    second.do(MarkerExcluded(1), restored=True)
    page, _ = report(second.end(), tmp_path)
    operators, _, services = page.partition("Done by the service")
    assert operators.lower().count("marker 2 excluded") == 1
    assert "Restored: marker 2 excluded" in services
    assert "continued after a restart" in services


def test_a_shift_on_a_turned_couch_is_given_along_the_table_tops_axes(tmp_path):
    recording = Recording(tmp_path / "records", couch_angles_deg=[0, 90])
    recording.do(CouchShifted((0.0, 0.0, 0.0), (0.0, 0.0, 90.0)))
    recording.do(CouchShifted((0.0, 4.0, 0.0)))
    page, _ = report(recording.end(), tmp_path)
    assert "rotation +90.0 degrees" in page
    assert re.findall(r'number">([+-]\d\.\d\d)<', page) == ["+0.00", "+0.00", "+0.40"]


def test_a_format_1_record_is_reported_without_a_margin(tmp_path):
    page, tables = report(Path(__file__).parents[1] / "stored/0.1/record", tmp_path, "--csv")
    assert "margin_mm" not in page
    assert "Marker 3 excluded" in page
    assert {row["source"] for row in tables["frames"]} == {"kv"}


def test_a_long_list_is_cut_on_the_page_and_whole_in_the_table(eventful, tmp_path, monkeypatch):
    monkeypatch.setattr(fraction, "MOST_LISTED", 2)
    page, tables = report(eventful, tmp_path, "--csv")
    assert "the first 2 of 3" in page
    assert len(tables["holds"]) == 3


@pytest.mark.parametrize(
    ("old", "new"),
    [('"started":"', '"started":"x'), ('"at_s":0.402', '"at_s":NaN'), ('"latency_ms":2.0', '"latency_ms":"x"')],
)
def test_a_damaged_record_is_refused(tmp_path, old, new):
    journal = Recording(tmp_path).arc(1).end() / "journal.jsonl"
    journal.write_text(journal.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=r"journal\.jsonl"):
        open_timeline(journal.parent)
