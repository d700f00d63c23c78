import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvtrack.geometry import View, back_project, centred_panel, from_pixel, project, to_beam_axes, to_pixel, turn_deg

millimetres = st.floats(-150, 150)


def test_projection_matches_the_iec_worked_example():
    assert project(10.0, 20.0, 30.0, View(30.0, 1000.0, 1500.0)) == pytest.approx((-9.8137, 30.9591), abs=1e-4)


@settings(derandomize=True, max_examples=50)
@given(millimetres, millimetres, millimetres, st.floats(-360, 360))
def test_a_point_lies_on_the_ray_through_its_projection(x, y, z, angle_deg):
    view = View(angle_deg, 1000.0, 1536.0)
    _, depth = to_beam_axes(x, z, view)
    assert back_project(*project(x, y, z, view), depth, view) == pytest.approx((x, y, z), abs=1e-9)


def test_columns_grow_with_u_and_rows_with_minus_v():
    panel = centred_panel(512, 512, 0.8)
    assert to_pixel(8.0, 8.0, panel) == pytest.approx((265.5, 245.5))
    assert from_pixel(265.5, 245.5, panel) == pytest.approx((8.0, 8.0))


def test_a_half_fan_panel_has_the_isocentre_near_its_edge():
    assert to_pixel(0.0, 0.0, centred_panel(1024, 768, 0.388, offset_u_mm=148)) == pytest.approx(
        (130.06, 383.5), abs=0.01
    )


def test_turns_take_the_short_way_round():
    assert (turn_deg(359.0, 1.0), turn_deg(-179.0, 179.0)) == (2.0, -2.0)
