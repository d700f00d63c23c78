import json

import numpy as np
import pytest

from kvtrack.errors import InputError
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack_tools.qa.criteria import NAMED
from kvtrack_tools.qa.daily import daily_test
from kvtrack_tools.qa.measures import DIRECTIONS
from kvtrack_tools.qa.static import one_position_test, static_test
from reports.recording import Recording

DEFAULT = NAMED["default"]


def failed(findings):
    assert findings.passed == (not findings.failures)
    return {(title, check.name) for title, checks in findings.sections.items() for check in checks if not check.passed}


def still(folder, at_mm, seconds=22, **plan):
    return Recording(folder, **plan).arc(seconds, lambda _: at_mm).end()


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("static")
    return {place: still(folder, 5 * np.array(direction)) for place, direction in DIRECTIONS.items()}


def test_static_passes(records):
    assert static_test(records, 5, DEFAULT).passed


@pytest.mark.parametrize("pair", [("left", "right"), ("superior", "inferior"), ("anterior", "posterior")])
def test_static_fails_a_flipped_axis(records, pair):
    findings = static_test(records | {pair[0]: records[pair[1]], pair[1]: records[pair[0]]}, 5, DEFAULT)
    assert failed(findings) == {(f"5 mm {place}", "Mean difference") for place in pair}
    assert "reads reversed" in findings.failures[0].advice


def test_static_names_swapped_axes(records):
    swapped = {"left": "anterior", "right": "posterior", "anterior": "left", "posterior": "right"}
    findings = static_test(records | {place: records[other] for place, other in swapped.items()}, 5, DEFAULT)
    assert {check.advice.partition(".")[0] for check in findings.failures} == {"LR and AP are swapped"}


def test_one_position_shows_every_axis(tmp_path):
    record = still(tmp_path, (5, -3, 7), patient_position="FFS")
    assert one_position_test(record, (-5, 3, 7), DEFAULT).passed
    assert one_position_test(record, (-5, 3, -7), DEFAULT).failures[0].advice.startswith("AP reads reversed")
    with pytest.raises(InputError, match="swapped axis could pass"):
        one_position_test(record, (5, 5, 7), DEFAULT)


def test_static_fails_a_2_mm_offset(records, tmp_path):
    (failure,) = static_test(records | {"left": still(tmp_path, (5, 0, 2))}, 5, DEFAULT).failures
    assert failure.values == pytest.approx((0, 0, 2), abs=0.3)
    assert "the same offset" in failure.advice


def test_static_goes_by_the_patients_directions(tmp_path):
    findings = static_test({"left": still(tmp_path, (-5, 0, 0), patient_position="FFS")}, 5, DEFAULT)
    assert failed(findings) == {("Evidence", "Positions measured")}


@pytest.mark.parametrize(
    ("arc", "name"),
    [
        ({"seconds": 0}, "Frames compared"),
        ({"seconds": 10, "deg_per_s": 10}, "Frames compared"),
        ({"seconds": 29, "deg_per_s": 2}, "Gantry arc"),
        ({"seconds": 40, "faults": lambda time_s: Fault.LOW_SCORE if time_s > 25 else NO_FAULT}, "Frames tracked"),
    ],
)
def test_static_fails_on_too_little_evidence(records, tmp_path, arc, name):
    findings = static_test(records | {"isocentre": Recording(tmp_path).arc(**arc).end()}, 5, DEFAULT)
    assert any(check.name.startswith(name) for check in findings.failures)


def test_static_refuses_one_record_for_two_positions(records):
    with pytest.raises(InputError, match="--right: the same record as --left"):
        static_test(records | {"right": records["left"]}, 5, DEFAULT)


def rehearsal(folder, move_mm=(0, 5, 0), offset_mm=(0, 0, 0), back_s=35, **plan):
    def position_mm(time_s):
        return np.multiply(move_mm, np.interp(time_s, [19, 21, back_s - 1, back_s + 1], [0, 1, 1, 0])) + offset_mm

    recording = Recording(folder, **plan).arc(50, position_mm)
    recording.end()
    return recording


@pytest.mark.parametrize("gate", [None, {"grace_s": 5, "outer_limit_mm": 8}])
def test_daily_passes(tmp_path, gate):
    assert daily_test(rehearsal(tmp_path, gate=gate).folder, "superior", 5, None, DEFAULT).passed


@pytest.mark.parametrize(
    ("run", "failure"),
    [
        ({"move_mm": (0, -5, 0)}, ("5 mm superior", "Mean difference")),
        ({"offset_mm": (2, 0, 0)}, ("At the isocentre", "Mean difference")),
        ({"move_mm": (0, 0, 0)}, ("Rehearsed hold", "Frames held for being outside the gate")),
        ({"back_s": 99}, ("Rehearsed hold", "Frames permitted after the return")),
        ({"gate": {"max_error95_mm": 0.01}}, ("Rehearsed hold", "Frames permitted before the move")),
        (
            {"gate": {"grace_s": 60, "outer_limit_mm": 8, "max_error95_mm": 20}},
            ("Rehearsed hold", "Frames held for being outside the gate"),
        ),
    ],
)
def test_daily_fails(tmp_path, run, failure):
    assert failure in failed(daily_test(rehearsal(tmp_path, **run).folder, "superior", 5, None, DEFAULT))


@pytest.mark.parametrize(
    ("changes_s", "passes"),
    [
        ([0, 8, 20.45, 35], True),
        ([0, 8, 21.5, 35], False),  # held late
        ([0, 8, 20.45, 25, 26, 35], False),  # let go in between
        ([0, 8], False),  # never held
        ([0], False),  # never permitted
        ([-100, -92, -80, -65], False),  # of another run
    ],
)
def test_daily_judges_the_controller_by_its_log(tmp_path, changes_s, passes):
    recording, log = rehearsal(tmp_path), tmp_path / "controller.jsonl"
    began_s = recording.started.timestamp()
    lines = [{"at": began_s + at_s, "beam": ("held", "permitted")[k % 2]} for k, at_s in enumerate(changes_s)]
    log.write_text("\n".join(map(json.dumps, lines)))
    assert daily_test(recording.folder, "superior", 5, log, DEFAULT).passed == passes
