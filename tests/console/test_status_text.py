"""What `kvtrack ctl status` makes of the service's status."""

from console.statuses import update
from kvtrack_tools.console.wording import tracker_words
from kvtrack_tools.control.status_text import status_text

FRACTION = {
    "scores": [0.9, None, 0.8],
    "unseen": [2],
    "mv": None,
    "kv_interval_s": None,
    "breathing": None,
    "couch_angles": {},
    "dropping_frames": False,
    "excluded": [3],
    "left_out": [],
    "couch_readout": None,
    "awaiting_resume": False,
}


def text(**changes):
    status = update(lying="FFS", **changes)
    status["fraction"] |= FRACTION
    status["fraction"]["suggested_shift"]["basis"] = "plateau"
    return status_text(status)


def test_the_target_is_in_the_patients_directions():
    assert "1.0 mm right, 2.0 mm inferior, 0.5 mm posterior, to within 1.2 mm" in text()
    assert "1: 0.90, 2: unseen, 3: excluded\n" in text()


def test_nothing_old_passes_for_present_once_frames_stop():
    stopped = text(
        beam="held", state="lost", faults=["frames_stopped"], advice=[{"cause": "None.", "action": "Start."}]
    )
    assert "HELD" in stopped
    assert "Target" not in stopped
    assert "3: excluded (when last imaged)" in stopped


def test_the_patients_directions_turn_with_the_couch():
    assert "2.0 mm right, 1.0 mm superior, 0.5 mm posterior, to within" in text(couch_deg=90.0)


def test_no_marker_is_blamed_while_the_couch_entry_is_in_doubt():
    status = update(beam="held", state="lost", faults=["too_few_markers"], couch_entry_in_doubt=True)
    status["fraction"] |= FRACTION | {"left_out": [2], "suggested_shift": None, "arc_needed_deg": 30.0}
    assert "exclude a marker" not in status_text(status)
    assert "turn the gantry" not in status_text(status)
    assert tracker_words(status) == "Check the couch"
