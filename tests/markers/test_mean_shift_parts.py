import math
from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError
from scipy.optimize import least_squares

from kvtrack.geometry import View, project
from kvtrack.kernel_state import dtype_of
from kvtrack.markers.mean_shift.gantry_model import GantryModel
from kvtrack.markers.mean_shift.modes import (
    Mode,
    Outline,
    clutter_share,
    draw_starts,
    nudge_outline,
    outline_from_moments,
    seek_modes,
)
from kvtrack.markers.mean_shift.score import Prediction, Weights, best_mode
from kvtrack.markers.mean_shift.search import MarkerSearch
from kvtrack.markers.mean_shift.settings import MeanShiftSettings, ScoreWeights
from kvtrack.markers.mean_shift.step import are_close
from kvtrack.markers.tracker import practice_frame
from kvtrack.plan import Marker

ROD = Outline(7.0, 1.5, 0.6)


def rod(column, row, outline=ROD):
    rows, columns = np.mgrid[:48, :48]
    turned = ((columns - column) + 1j * (rows - row)) * np.exp(-1j * outline.angle_rad)
    beyond = np.maximum(np.abs(turned.real) - outline.half_length + outline.half_width, 0)
    return (100 * np.exp(-1.5 * (beyond**2 + turned.imag**2) / outline.half_width**2)).astype(np.float32)


def modes_from(patch, starts, scale):
    modes = np.zeros(len(starts), dtype_of(Mode))
    return modes[: seek_modes(patch, np.array(starts, float), ROD, scale, 100.0, modes)]


def test_mean_shift_climbs_to_a_rods_centre():
    (mode,) = modes_from(rod(23.3, 24.6), [(26, 24), (20, 24)], 2.0)
    assert (mode["column"], mode["row"]) == pytest.approx((23.3, 24.6), abs=0.05)
    assert (mode["similarity"], mode["intensity"]) == pytest.approx((1, 100), rel=0.01)


def test_the_small_kernel_resolves_rods_that_the_large_one_merges():
    patch, starts = rod(23, 22) + rod(21.3, 24.5), [(24, 21), (20, 26)]
    assert len(modes_from(patch, starts, 4.0)) == 1
    assert len(modes_from(patch, starts, 0.6)) == 2


@pytest.mark.parametrize("shape", [(48, 48), (0, 0)])
def test_an_empty_patch_has_no_similarity(shape):
    assert modes_from(np.zeros(shape, np.float32), [(20, 20)], 0.6)["significance"].tolist() == [0]


def test_starts_are_drawn_by_intensity_from_within_the_window():
    patch = np.full((48, 48), -5, np.float32)
    patch[20, 22], patch[25, 27], patch[24, 35] = 30, 10, 1000
    starts = np.full((101, 2), 24.0)
    draw_starts(patch, 6.5, (np.arange(100) + 0.5) / 100, starts)
    assert starts.tolist() == [[24, 24]] + [[22, 20]] * 75 + [[27, 25]] * 25


def test_clutter_is_the_share_of_pixels_like_the_marker():
    patch = np.random.default_rng(0).normal(50, 30, (48, 48)).astype(np.float32)
    expected = np.mean(np.abs(patch[14:35, 10:31] - 100) < 20)
    assert clutter_share(patch, 20.0, 24.0, 10.5, 100.0, 20.0) == pytest.approx(expected)


def test_a_wide_clutter_window_is_searched_whole():
    pixels = np.full((128, 128), 2000, np.int32)
    pixels[63:65, 63:65] = 900
    frame = replace(practice_frame(), pixels=pixels)
    marker = Marker(position_mm=(0, 0, 0), shape="sphere", diameter_mm=1)
    search = MarkerSearch(marker, MeanShiftSettings(clutter_window_mm=25, clutter_share=0.005), frame, np.zeros(2))
    assert search.is_clear(search.follow(frame, np.full(2, 63.5))[0])
    pixels[44:84, [44, 83]] = 650  # two wires 10 mm away, as intense once flattened
    assert not search.is_clear(search.follow(frame, np.full(2, 63.5))[0])


def test_both_outline_updates_find_a_turned_and_longer_rod():
    patch = rod(24, 24, Outline(8.5, 1.5, 0.8))
    by_moments = by_nudges = ROD
    for _ in range(8):
        by_moments = outline_from_moments(patch, 24.0, 24.0, by_moments, 100.0, 10.0)
        by_nudges = nudge_outline(patch, 24.0, 24.0, by_nudges, 10.0)
    for outline in by_moments, by_nudges:
        assert outline.angle_rad == pytest.approx(0.8, abs=0.03)
        assert outline.half_length == pytest.approx(8.5, abs=0.8)


@pytest.mark.parametrize("part", range(4))
def test_each_part_of_the_score_alone_picks_its_own_favourite(part):
    modes = np.array([(3, 3, 0.9, 0, 0), (0, 4, 0.5, 0, 0), (4, 0, 0.5, 0, 0), (-9, -9, 0.5, 0, 0)], dtype_of(Mode))
    others = np.array([[2.0, 2.0], [np.nan, np.nan]])
    index, _ = best_mode(modes, Prediction(0.0, 0.0, 2.0, 0.7, 12.0), others, Weights(*np.eye(4)[part].tolist()))
    assert index == part


def test_the_score_is_equation_3():
    modes, others = np.array([(2, 0.7, 0.8, 0, 0)], dtype_of(Mode)), np.array([[8.0, 0.7]])
    _, score = best_mode(modes, Prediction(0.0, 0.0, 2.0, 0.7, 12.0), others, Weights(0.4, 0.25, 0.25, 0.1))
    assert score == pytest.approx(0.4 * 0.8 + 0.5 * math.exp(-0.5) + 0.1 * 0.5)


def test_weights_that_cannot_choose_are_refused():
    with pytest.raises(ValidationError, match="must be above 0"):
        ScoreWeights(similarity=0, u=0, v=0)


def test_long_markers_are_close_when_their_ends_are():
    centres, halves = np.array([[0.0, 0], [22, 0], [0, 40]]), np.array([[9.0, 0]] * 3)
    assert are_close(centres, halves, 12.0, 5.0).tolist() == [True, True, False]


def test_the_gantry_model_is_the_levenberg_marquardt_fit_and_moves_with_the_couch():
    views, true_mm = [View(angle, 1000.0, 1536.0) for angle in np.arange(0, 360, 0.25)], (20.0, -12.0, 31.0)
    seen = np.array([project(*true_mm, view) for view in views]) + np.random.default_rng(1).normal(0, 1, (1440, 2))
    model = GantryModel(np.array([[15.0, -8.0, 26.0]]))
    for view, uv_mm in zip(views, seen, strict=True):
        model.add(uv_mm[None], np.ones(1, bool), view)
    model.shift(np.array([0.0, 5.0, 0.0]))
    model.solve()
    all_views = View(*np.transpose(views))
    fit = least_squares(lambda point: (np.transpose(project(*point, all_views)) - seen).ravel(), [0, 0, 0], method="lm")
    assert model.mean_mm[0] - [0, 5, 0] == pytest.approx(fit.x, abs=0.03)
