from datetime import timedelta

import numpy as np
import pytest

from kvtrack.errors import InputError
from kvtrack.events import CouchShifted
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack_tools.qa.criteria import NAMED
from kvtrack_tools.qa.dynamic import dynamic_test, interruption_test
from kvtrack_tools.qa.latency import latency_test
from reports.recording import LATENCY_S, Recording

DEFAULT, LIVER = NAMED["default"], NAMED["liver"]
STARTED_S = -7.3
AWAY_MM = np.array([1.0, 5.0, 4.0])


def breathing(time_s):
    depth = (1 + 0.25 * np.sin(time_s / 2.9)) * np.sin(time_s * np.pi / 4 + np.sin(time_s / 7)) ** 4
    return depth * np.array([2.5, -10.0, 4.0])


def sinusoid(time_s):
    return np.array([0, 10 * np.sin(time_s * np.pi / 2), 0])


def stopping(time_s):
    return sinusoid(min(time_s, 40))


def excursion(time_s):
    return AWAY_MM * np.interp(time_s, [28, 33], [0, 1])


def write_trace(folder, motion, seconds=100):
    np.savetxt(folder / "trace.txt", [(at_s, *motion(at_s), 0, 0, 0) for at_s in np.arange(0, seconds, 0.1)], "%.4f")
    return folder / "trace.txt"


def played(folder, motion, signs=(1, 1, 1), offset_mm=(0, 0, 0), seconds=50, delay_s=0.0, order=(0, 1, 2), **arc):
    recording = Recording(folder)

    def position_mm(time_s):
        return motion(time_s - STARTED_S)[list(order)] * signs + offset_mm

    recording.arc(seconds, position_mm, delay_s=delay_s, **arc).end()
    return recording


def names(findings):
    assert not findings.passed
    return " | ".join(check.name for check in findings.failures)


def advice(findings):
    assert not findings.passed
    return list(dict.fromkeys(check.advice for check in findings.failures))


def marked(check):
    return [axis for axis, value in zip(("LR", "SI", "AP"), check.values, strict=True) if not check.holds(value)]


def test_dynamic_passes_and_finds_the_offset_across_acquisitions(tmp_path):
    def position_mm(time_s):
        return breathing(time_s - STARTED_S)

    record = Recording(tmp_path).arc(30, position_mm).pause(11.13).arc(30, position_mm).end()
    findings = dynamic_test(record, write_trace(tmp_path, breathing), None, DEFAULT)
    assert not findings.failures
    assert float(findings.facts["Fitted offset"].split()[3]) == pytest.approx(STARTED_S, abs=0.01)


@pytest.mark.parametrize(
    ("run", "words", "axes"),
    [
        ({"signs": (-1, 1, 1)}, "LR reads reversed", ["LR"]),
        ({"signs": (1, -1, 1)}, "SI reads reversed", ["SI"]),
        ({"signs": (1, 1, -1)}, "AP reads reversed", ["AP"]),
        ({"signs": (-1, -1, -1)}, "LR, SI and AP read reversed", ["LR", "SI", "AP"]),
        ({"order": (2, 1, 0)}, "LR and AP are swapped", ["LR", "AP"]),
        ({"order": (2, 1, 0), "signs": (1, 1, -1)}, "LR and AP are swapped, and AP reads reversed", ["LR", "AP"]),
    ],
)
def test_dynamic_names_a_reversed_or_swapped_axis_and_nothing_else(tmp_path, run, words, axes):
    findings = dynamic_test(played(tmp_path, breathing, **run).folder, write_trace(tmp_path, breathing), None, LIVER)
    (failure,) = findings.failures
    assert failure.advice.startswith(f"{words}. ")
    assert marked(failure) == axes
    assert f"Against the trace, allowing that {words}" in findings.sections
    assert float(findings.facts["Fitted offset"].split()[3]) == pytest.approx(STARTED_S, abs=0.02)


def test_another_runs_trace_is_not_taken_for_a_reversed_axis(tmp_path):
    trace = write_trace(tmp_path, lambda time_s: breathing(1.37 * time_s))
    findings = dynamic_test(played(tmp_path, breathing).folder, trace, None, DEFAULT)
    (words,) = advice(findings)
    assert "the file is not of this run" in words


def test_dynamic_fails_a_2_mm_offset(tmp_path):
    record = played(tmp_path, breathing, offset_mm=(0, 2, 0)).folder
    (failure,) = dynamic_test(record, write_trace(tmp_path, breathing), None, DEFAULT).failures
    assert failure.values == pytest.approx((0, 2, 0), abs=0.3)
    assert "the same offset, LR +0.0, SI +2.0, AP +0.0 mm" in failure.advice


@pytest.mark.parametrize(
    ("run", "words"),
    [
        ({"signs": (1.4, 1.4, 1.4)}, "at 1.40 times its size"),
        ({"flex_mm": lambda angle: (0, 3 * np.sin(np.radians(angle)))}, "follows the gantry angle"),
        ({"faults": lambda time_s: Fault.BLANK_IMAGE if time_s > 38 else NO_FAULT}, "held for `blank_image`"),
    ],
)
def test_dynamic_names_the_cause(tmp_path, run, words):
    findings = dynamic_test(played(tmp_path, breathing, **run).folder, write_trace(tmp_path, breathing), None, DEFAULT)
    assert words in advice(findings)[0]


@pytest.mark.parametrize(("delay_s", "passes"), [(0.2, True), (0.6, False), (4.2, False)])
def test_dynamic_shows_a_delay_when_the_start_is_known(tmp_path, delay_s, passes):
    recording = played(tmp_path, breathing, delay_s=delay_s)
    started = (recording.started + timedelta(seconds=STARTED_S)).time()
    findings = dynamic_test(recording.folder, write_trace(tmp_path, breathing), started, DEFAULT)
    assert findings.passed == passes
    assert findings.sections["Delay"][1].values[0] == pytest.approx(1000 * delay_s, abs=15)


def test_a_sinusoid_cannot_hide_a_flipped_axis_behind_half_a_cycle(tmp_path):
    record = played(tmp_path, sinusoid, (1, -1, 1)).folder
    findings = dynamic_test(record, write_trace(tmp_path, sinusoid), None, DEFAULT)
    assert all(check.passed for check in findings.sections["Against the trace"])
    assert "axis reversed" in names(findings)


def test_a_regular_breath_is_judged_though_its_delay_cannot_be(tmp_path):
    def regular(time_s):
        return np.sin(time_s * np.pi / 4) ** 4 * np.array([2.5, -10.0, 4.0])

    recording, trace = played(tmp_path, regular), write_trace(tmp_path, regular)
    assert dynamic_test(recording.folder, trace, None, DEFAULT).passed
    started = (recording.started + timedelta(seconds=STARTED_S)).time()
    assert "Other alignments" in names(dynamic_test(recording.folder, trace, started, DEFAULT))


def held_breath(time_s):
    return breathing(time_s) / 15


def test_a_held_breath_is_aligned_and_judged_though_its_delay_cannot_be(tmp_path):
    recording, trace = played(tmp_path, held_breath), write_trace(tmp_path, held_breath)
    findings = dynamic_test(recording.folder, trace, None, DEFAULT)
    assert not findings.failures
    assert float(findings.facts["Fitted offset"].split()[3]) == pytest.approx(STARTED_S, abs=0.05)
    assert "moved little" in " ".join(findings.notes)
    started = (recording.started + timedelta(seconds=STARTED_S)).time()
    assert "true motion" in names(dynamic_test(recording.folder, trace, started, DEFAULT))


@pytest.mark.parametrize(
    ("fault", "name"),
    [({"signs": (0, 0, 0)}, "still phantom"), ({"signs": (1, -1, 1)}, "reversed"), ({"offset_mm": (0, 2, 0)}, "Mean")],
)
def test_a_held_breath_does_not_hide_a_fault(tmp_path, fault, name):
    record = played(tmp_path, held_breath, **fault).folder
    assert name in names(dynamic_test(record, write_trace(tmp_path, held_breath), None, DEFAULT))


def test_positions_that_show_part_of_a_move_are_not_matched_to_a_quiet_stretch(tmp_path):
    def large_then_small(time_s):
        return AWAY_MM * np.interp(time_s, [28, 33, 70, 75, 130, 150], [0, 1, 1, 0, 0, 0.25])

    record = played(tmp_path, large_then_small, signs=(0.2, 0.2, 0.2)).folder
    findings = dynamic_test(record, write_trace(tmp_path, large_then_small, 200), None, DEFAULT)
    assert names(findings) == "Misfit at another scale, over the misfit as it is"


def test_a_drift_cannot_hide_an_offset_behind_a_shift_in_time(tmp_path):
    def drift(time_s):
        return np.array([0, 0.06 * time_s, 0])

    record = played(tmp_path, drift, offset_mm=(0, 2, 0)).folder
    assert "could hide" in names(dynamic_test(record, write_trace(tmp_path, drift, 200), None, DEFAULT))


def test_depth_that_trails_a_move_does_not_pull_the_clock(tmp_path):
    def against_expectation(time_s):
        return excursion(time_s) * (2, 1, -1)

    record, trace = played(tmp_path, against_expectation).folder, write_trace(tmp_path, against_expectation)
    offset = dynamic_test(record, trace, None, DEFAULT).facts["Fitted offset"]
    assert float(offset.split()[3]) == pytest.approx(STARTED_S, abs=0.1)


def test_laps_of_a_looped_trace_are_one_alignment(tmp_path):
    def looped(time_s):
        return breathing(time_s % 60) * np.interp(time_s % 60, [0, 2, 58, 60], [0, 1, 1, 0])

    findings = dynamic_test(played(tmp_path, looped).folder, write_trace(tmp_path, looped, 300), None, DEFAULT)
    assert not findings.failures
    assert "another lap" in findings.notes[0]


@pytest.mark.parametrize(
    ("motion", "record_s", "trace_s", "name"),
    [
        (breathing, 0, 100, "Frames compared"),
        (breathing, 8, 100, "Frames compared"),
        (breathing, 25, 100, "Time tracked"),
        (breathing, 50, 20, "within the trace"),
        (lambda _: np.zeros(3), 50, 100, "still phantom"),
    ],
)
def test_dynamic_fails_on_too_little_evidence(tmp_path, motion, record_s, trace_s, name):
    record, trace = played(tmp_path, motion, seconds=record_s).folder, write_trace(tmp_path, motion, trace_s)
    assert name in names(dynamic_test(record, trace, None, DEFAULT))


def interrupted(folder, typed_mm=-AWAY_MM, moved_mm=-AWAY_MM, signs=(1, 1, 1), put_right=False):
    recording = Recording(folder).arc(35, lambda time_s: excursion(time_s - STARTED_S) * signs).pause(10)
    recording.do(CouchShifted(tuple(typed_mm)))
    recording.pause(12).arc(1 if put_right else 30, lambda _: AWAY_MM * signs + moved_mm)
    if put_right:
        recording.do(CouchShifted(tuple(moved_mm - typed_mm)))
        recording.arc(35, lambda _: AWAY_MM + moved_mm)
    return interruption_test(recording.end(), write_trace(folder, excursion, 120), None, DEFAULT)


def test_interruption_passes(tmp_path):
    assert not interrupted(tmp_path).failures


WRONG_VRT_MM = AWAY_MM * (-1, -1, 1)


@pytest.mark.parametrize(
    ("run", "words", "axes"),
    [
        ({"typed_mm": WRONG_VRT_MM}, "The vertical couch sign is reversed. ", ["AP"]),
        ({"moved_mm": WRONG_VRT_MM}, "The vertical couch sign is reversed. ", ["AP"]),
        ({"typed_mm": AWAY_MM * (-1, 1, -1)}, "The longitudinal couch sign is reversed. ", ["SI"]),
        ({"typed_mm": -AWAY_MM[[2, 1, 0]]}, "The lateral and vertical couch axes are swapped. ", ["LR", "AP"]),
        ({"moved_mm": np.zeros(3)}, "The couch did not move. ", ["SI", "AP"]),
        ({"moved_mm": (0, 2.5, 0) - AWAY_MM}, "The couch did not move as stated. ", ["SI"]),
    ],
)
def test_interruption_names_a_wrong_shift_and_nothing_else(tmp_path, run, words, axes):
    findings = interrupted(tmp_path, **run)
    (failure,) = findings.failures
    assert failure.advice.startswith(words)
    assert marked(failure) == axes
    assert float(findings.facts["Fitted offset"].split()[3]) == pytest.approx(STARTED_S, abs=0.1)
    mismatch = (findings.timelines[0].rows["faults"] & Fault.COUCH_MISMATCH).any()
    assert ("couch_mismatch" in failure.advice) == mismatch
    assert mismatch or "longitudinal" not in words


def test_a_shift_made_as_typed_but_the_wrong_way_is_named(tmp_path):
    (words,) = advice(interrupted(tmp_path, WRONG_VRT_MM, WRONG_VRT_MM))
    assert words.startswith("The vertical couch sign is reversed: the couch moved as stated")


def test_a_mistyped_shift_that_was_put_right_passes(tmp_path):
    assert not interrupted(tmp_path, AWAY_MM * (-1, 1, -1), put_right=True).failures


def test_interruption_names_a_reversed_axis_and_nothing_else(tmp_path):
    shift_mm = AWAY_MM * (-1, 1, -1)
    (words,) = advice(interrupted(tmp_path, shift_mm, shift_mm, signs=(1, -1, 1)))
    assert words.startswith("SI reads reversed. ")


def test_an_excursion_along_the_beam_is_explained(tmp_path):
    def along_the_beam(time_s):
        return np.array([0, 1.5, -7]) * np.interp(time_s, [35, 37], [0, 1])

    record = played(tmp_path, along_the_beam, seconds=50, deg_per_s=3, from_deg=85).folder
    findings = dynamic_test(record, write_trace(tmp_path, along_the_beam), None, DEFAULT)
    assert marked(findings.failures[0]) == ["AP"]
    (words,) = advice(findings)
    assert words.startswith("The error lies along the kV beam")
    assert "with the kV source near 90° or 270°" in words


@pytest.mark.parametrize(("pause_s", "needs_the_option"), [(10, False), (300, True)])
def test_a_platform_that_was_restarted_at_the_shift_gets_a_second_start(tmp_path, pause_s, needs_the_option):
    """After the long pause, one start leaves a whole stretch outside the trace, though it was tracked."""

    def wandering(time_s):
        return np.abs(breathing(time_s)) / 5 + excursion(time_s)

    recording = Recording(tmp_path).arc(35, lambda time_s: wandering(time_s - STARTED_S)).pause(pause_s)
    recording.do(CouchShifted(tuple(-AWAY_MM)))
    record = recording.pause(5).arc(30, lambda time_s: wandering(time_s - pause_s - 0.6) - AWAY_MM).end()
    findings = interruption_test(record, write_trace(tmp_path, wandering), None, DEFAULT, restarted=True)
    assert not findings.failures
    assert float(findings.facts["Fitted offset, start 2"].split()[3]) == pytest.approx(pause_s + 0.6, abs=0.05)
    one_start = interruption_test(record, write_trace(tmp_path, wandering), None, DEFAULT)
    assert one_start.passed != needs_the_option
    for failure in one_start.failures:
        assert failure.advice.startswith("No one start lays the trace on the whole run")
        assert failure.advice.endswith("add --restarted.")


def test_frames_tracked_after_the_trace_ended_are_not_called_too_few(tmp_path):
    def wandering(time_s):
        return np.abs(breathing(time_s)) / 5 + excursion(time_s)

    recording = Recording(tmp_path).arc(50, lambda time_s: wandering(time_s - STARTED_S)).pause(60)
    recording.do(CouchShifted(tuple(-AWAY_MM)))
    record = recording.pause(5).arc(20).end()
    findings = interruption_test(record, write_trace(tmp_path, wandering), None, DEFAULT)
    (compared,) = [one for one in findings.failures if one.name == "Frames compared"]
    assert "tracked positions were left out, because they fall before or after the trace" in compared.advice


def test_interruption_fails_without_a_hold_or_a_shift(tmp_path):
    def small(time_s):
        return breathing(time_s) / 5

    findings = interruption_test(played(tmp_path, small).folder, write_trace(tmp_path, small), None, DEFAULT)
    assert "leaving the gate" in names(findings)
    assert "Largest couch shift" in names(findings)


def lagging(
    folder, motion=stopping, criteria=DEFAULT, logged_s=(-10, 60), monotonic=False, known_ms=0, columns=1, **run
):
    recording = played(folder, motion, **run)
    began_s = recording.journal.began_s if monotonic else recording.started.timestamp()
    form = "{:.3f};{:.2f}" if columns == 1 else "{:.3f};0;{:.2f};0"
    rows = [form.format(began_s + at_s, motion(at_s - STARTED_S)[1] + 40) for at_s in np.arange(*logged_s, 0.04)]
    (folder / "log.csv").write_text("Time (s);Position (mm)\n" + "\n".join(rows).replace(".", ","))
    return latency_test(recording.folder, folder / "log.csv", known_ms, criteria)


@pytest.mark.parametrize(
    ("delay_s", "more", "passes"),
    [
        (0.15, {}, True),
        (0.45, {"monotonic": True}, True),
        (0.55, {}, False),
        (0.55, {"criteria": LIVER}, True),
        (0.45, {"known_ms": 100}, False),
        (4.15, {}, False),  # a whole cycle more
        (-0.3, {}, False),
    ],
)
def test_latency_is_measured_and_an_added_delay_fails(tmp_path, delay_s, more, passes):
    findings = lagging(tmp_path, delay_s=delay_s, **more)
    lag_ms = findings.sections["Latency"][0].values[0]
    assert lag_ms == pytest.approx(1000 * (delay_s + LATENCY_S) + more.get("known_ms", 0), abs=3)
    assert findings.passed == passes


@pytest.mark.parametrize(
    ("run", "name"),
    [
        ({"motion": sinusoid, "delay_s": 4.15}, "Other alignments"),
        ({"motion": lambda time_s: stopping(time_s) / 10}, "SD of the reference"),
        ({"logged_s": (20, 60)}, "Cycles"),
        ({"logged_s": (-10, 12)}, "Frames within the log"),
    ],
)
def test_latency_fails_when_a_delay_could_hide(tmp_path, run, name):
    assert name in names(lagging(tmp_path, **run))


@pytest.mark.parametrize(
    ("run", "words"),
    [({"signs": (1, -1, 1)}, "SI reads reversed"), ({"order": (0, 2, 1), "columns": 3}, "SI and AP are swapped")],
)
def test_latency_names_a_wrong_axis_and_gives_the_true_lag(tmp_path, run, words):
    findings = lagging(tmp_path, delay_s=0.15, **run)
    assert findings.failures[0].advice.startswith(f"{words}. Check the log's direction")
    assert findings.sections[f"Latency, allowing that {words}"][0].values[0] == pytest.approx(152, abs=25)


def test_a_reference_in_micrometres_is_refused(tmp_path):
    with pytest.raises(InputError, match="millimetres"):
        lagging(tmp_path, lambda time_s: 1000 * stopping(time_s), signs=(0, 0.001, 0))


def test_a_reference_on_another_clock_is_refused(tmp_path):
    with pytest.raises(InputError, match="does not overlap"):
        lagging(tmp_path, logged_s=(3600, 3660))
