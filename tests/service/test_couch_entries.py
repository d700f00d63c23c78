"""What a typed couch entry means."""

import pytest
from pydantic import ValidationError

from kvtrack import couch
from kvtrack.frame import Couch
from kvtrack.requests import MoveCouch, Refusal
from kvtrack.service.setup import Setup, enter_couch

AT_SET_UP = {"vrt_cm": 10.2, "lng_cm": 98.5, "lat_cm": 0.3}


def enter(setup=None, imaged=False, in_frames=None, **typed):
    return enter_couch(setup or Setup(), MoveCouch(command="couch", **typed), "varian", imaged, in_frames)


@pytest.mark.parametrize(
    "entry",
    [{"vrt_cm": 0.2, "lng_cm": -0.4, "lat_cm": 999.9}, {"imaged": True, **AT_SET_UP}],
    ids=["a suggested shift", "a position after imaging"],
)
def test_a_first_position_that_could_mean_a_shift_must_say_which_it_is(entry):
    with pytest.raises(Refusal, match="a start or a shift"):
        enter(**entry)
    assert enter(**entry, start=True)[1:3] == ("start", None)


def test_a_six_axis_correction_is_the_change_from_the_start():
    start = enter(**AT_SET_UP, pitch_deg=0.5)
    assert start.move is None
    move = enter(start.setup, vrt_cm=10.0, lng_cm=98.5, lat_cm=0.3, pitch_deg=359.5, roll_deg=1, rtn_deg=358).move
    assert (move.shift_mm, move.turn_deg) == (pytest.approx((0, 0, 2)), pytest.approx((-1, 1, -2)))


def test_the_table_tops_axes_turn_with_the_couch():
    turned = enter(rtn_deg=90).setup
    assert enter(turned, lng_cm=1, relative=True).move.shift_mm == pytest.approx((-10, 0, 0))
    assert couch.to_readout((-10, 0, 0), "varian", 90) == pytest.approx((0, 1, 0))


def test_an_angle_that_the_frames_carry_is_not_applied_twice():
    entry = enter(in_frames=Couch(None, (0, 0, 90)), lng_cm=1, rtn_deg=90, relative=True)
    assert (entry.move.shift_mm, entry.move.turn_deg) == (pytest.approx((-10, 0, 0)), (0, 0, 0))
    assert "taken from the frames" in entry.words


def test_the_same_change_from_a_second_tab_is_refused():
    change = {"lng_cm": 0.4, "relative": True, "couch_entries": 0}
    with pytest.raises(Refusal, match="another couch entry"):
        enter(enter(**change).setup, **change)


@pytest.mark.parametrize(
    ("typed", "because"),
    [
        ({}, "no value"),
        ({"lng_cm": 1}, "needs VRT, LNG and LAT"),
        ({"lng_cm": 1, "relative": True, "start": True}, "either"),
        ({"pitch_deg": 15}, "pitch or roll"),
        ({"lng_cm": 15, "relative": True}, "centimetres"),
    ],
)
def test_nonsense_is_refused(typed, because):
    with pytest.raises((Refusal, ValidationError), match=because):
        enter(**typed)
