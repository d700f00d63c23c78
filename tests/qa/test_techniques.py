"""MV frames, triggered kV and a breathing signal, in records and in offline results."""

import numpy as np
import pytest

from kvtrack_tools.qa.daily import daily_test
from kvtrack_tools.qa.dynamic import dynamic_test
from kvtrack_tools.qa.latency import latency_test
from kvtrack_tools.qa.static import one_position_test
from kvtrack_tools.reports import fraction_figures
from qa.test_moving_phantom import DEFAULT, STARTED_S, advice, breathing, marked, stopping, write_trace
from reports.recording import Recording
from reports.test_fraction import report

TRIGGERED = {"imaging": {"kv_interval_s": 3}}


def since_start(motion):
    return lambda time_s: motion(time_s - STARTED_S)


def wandering(time_s):
    return np.array([0.5, 2.5, 2.0]) * np.interp(time_s, [15, 22, 35, 65], [0, 1, 1, 0])


def test_mv_frames_let_a_parked_gantry_pass(tmp_path):
    record = Recording(tmp_path).sparse(35, since_start(breathing), kv_s=0.2, mv=True, deg_per_s=0).end()
    findings = dynamic_test(record, write_trace(tmp_path, breathing), None, DEFAULT)
    assert not findings.failures
    assert float(findings.facts["Fitted offset"].split()[3]) == pytest.approx(STARTED_S, abs=0.03)
    counts = fraction_figures.imaging(findings.timelines[0])
    assert [(name, count.measurements) for name, count in counts.items()] == [("kV frames", 175), ("MV frames", 175)]


def test_mv_frames_that_show_nothing_do_not_pass_for_a_test_of_mv(tmp_path):
    record = Recording(tmp_path).sparse(20, lambda _: (5, -3, 7), kv_s=0.2, mv=True, closed=True).end()
    (words,) = advice(one_position_test(record, (5, -3, 7), DEFAULT))
    assert words.startswith("The MV frames added next to nothing")


@pytest.fixture(scope="module")
def triggered(tmp_path_factory):
    recording = Recording(tmp_path_factory.mktemp("triggered"), **TRIGGERED)
    return recording.arc(20, since_start(wandering)).sparse(25, since_start(wandering)).end()


def test_triggered_kv_is_judged_between_its_images(triggered, tmp_path):
    findings = dynamic_test(triggered, write_trace(tmp_path, wandering), None, DEFAULT)
    assert not findings.failures
    assert "SD of the difference, between images" in [check.name for check in findings.sections["Against the trace"]]


def test_a_move_that_falls_between_images_is_blamed_on_the_interval(triggered, tmp_path):
    def with_twitches(time_s):
        played_s = time_s + STARTED_S
        return wandering(time_s) + np.array([0, 4, 0]) * (played_s > 20 and 0.8 < (played_s - 20) % 3 < 2.2)

    findings = dynamic_test(triggered, write_trace(tmp_path, with_twitches), None, DEFAULT)
    assert marked(findings.failures[0]) == ["SI"]
    assert advice(findings)[0].startswith("The positions are right at each image, and wrong between images")


def test_the_report_counts_triggered_frames(triggered, tmp_path):
    page, tables = report(triggered, tmp_path, "--csv")
    assert "109, of which 8 were triggered" in page
    assert "no more than 2 mm beyond" in page
    assert sum(row["source"] == "coast" for row in tables["frames"]) == 241
    assert float(tables["frames"][-1]["superior95_mm"]) > 0


def test_a_plan_that_declares_triggered_kv_must_be_tested_with_it(tmp_path):
    record = Recording(tmp_path, **TRIGGERED).arc(22, lambda _: (5, -3, 7)).end()
    (words,) = advice(one_position_test(record, (5, -3, 7), DEFAULT))
    assert words.startswith("The plan declares triggered kV")


def test_daily_allows_for_the_wait_for_the_next_frame(tmp_path):
    def position_mm(time_s):
        return 0, np.interp(time_s, [24.2, 25, 39.2, 40], [0, 5, 5, 0]), 0

    record = Recording(tmp_path, **TRIGGERED).arc(15).sparse(45, position_mm).end()
    findings = daily_test(record, "superior", 5, None, DEFAULT)
    assert all(check.passed for check in findings.sections["Rehearsed hold"])
    for check in findings.failures:  # depth may trail a sudden move while the views are so few
        assert "SI" not in marked(check)
        assert check.advice.startswith("The error lies along the kV beam")


def test_a_breathing_signal_is_judged_and_drawn(tmp_path):
    recording, motion = Recording(tmp_path, **TRIGGERED), since_start(breathing)
    for seconds, kv_s in ((25, 0.2), (20, 3)):
        recording.sparse(seconds, motion, kv_s=kv_s, breathing=lambda time_s: -0.1 * motion(time_s)[1])
    findings = dynamic_test(recording.end(), write_trace(tmp_path, breathing), None, DEFAULT)
    assert not findings.failures
    page, tables = report(recording.folder, tmp_path / "out", "--csv")
    assert "Breathing samples" in page
    assert float(tables["frames"][1]["breathing"]) == pytest.approx(-0.1 * motion(0.1)[1], abs=1e-3)


def test_latency_is_given_for_each_panel(tmp_path):
    recording = Recording(tmp_path).sparse(45, lambda at_s: stopping(at_s - STARTED_S - 0.15), kv_s=0.2, mv=True)
    log = [(recording.started.timestamp() + at_s, stopping(at_s - STARTED_S)[1]) for at_s in np.arange(-10, 50, 0.05)]
    np.savetxt(tmp_path / "log.txt", log, "%.3f")
    lags = latency_test(recording.end(), tmp_path / "log.txt", 0, DEFAULT).sections["Latency"]
    assert {check.name: check.values[0] for check in lags[:4:2]} == pytest.approx(
        {"Phase lag of kV frames": 152, "Phase lag of MV frames": 152}, abs=25
    )
