import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from kvtrack.geometry import View, back_project, from_pixel, project, to_pixel
from kvtrack.plan import Marker, Plan
from kvtrack_drivers.simulator.anatomy import Body
from kvtrack_drivers.simulator.body_shadow import cast_body
from kvtrack_drivers.simulator.detector import AIR_COUNTS, DARK_COUNTS
from kvtrack_drivers.simulator.metal import GOLD
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_drivers.simulator.settings import SceneSettings

SHAPES = {
    "sphere": {"diameter_mm": 2.0},
    "cylinder": {"diameter_mm": 1.0, "length_mm": 3.0},
    "coil": {"diameter_mm": 0.75, "length_mm": 10.0},
}


def lone_marker(shape="sphere", at=(12.0, -7.0, 9.0), **settings):
    plan = Plan(markers=[Marker(position_mm=at, shape=shape, **SHAPES[shape])])
    return Scene(SceneSettings(**{"body": "air", "motion": "static", "lag": 0.0} | settings), plan)


def shadow(frame):
    """The absorbed share of the beam in each pixel, with the noise cut off."""
    absorbed = 1 - (frame.pixels - DARK_COUNTS) / AIR_COUNTS
    return np.where(absorbed > 0.04, absorbed, 0)


def shadow_centre(frame):
    weights = shadow(frame)
    rows, columns = np.indices(weights.shape)
    return np.average(columns, weights=weights), np.average(rows, weights=weights)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "imager",
    [
        {"machine": "elekta-xvi"},
        {"machine": "elekta-xvi-1024", "fan": "half"},
        {"machine": "varian-obi", "sdd_mm": 1800},
        {"machine": "varian-truebeam", "fan": "half", "columns": 300, "rows": 200},
    ],
)
def test_a_marker_appears_where_the_geometry_puts_it(shape, imager):
    scene = lone_marker(shape, setup_error_mm=(2, -3, 1), **imager)
    for angle in (0, 77, 200):
        frame = scene.render(angle, angle)
        expected = project(14.0, -10.0, 10.0, frame.exposure.view)
        assert scene.sightings(angle, angle).uv_mm[0] == pytest.approx(expected)
        assert from_pixel(*shadow_centre(frame), frame.panel) == pytest.approx(
            expected, abs=0.3 if shape == "coil" else 0.05
        )


@pytest.mark.parametrize("seed", range(3))
def test_a_cylinders_shadow_matches_rays_marched_through_it(seed):
    scene = lone_marker("cylinder", at=(60.0, 40.0, -20.0), machine="varian-obi", seed=seed)
    frame, rods = scene.render(0, 30), scene.posture(0).rods
    view, (centre,), (axis,) = frame.exposure.view, rods.centres_mm, rods.axes
    u, v = project(*centre, view)
    steps = np.arange(-3, 3, 0.05)
    du, dv, depth = np.meshgrid(steps, steps, steps + centre @ (0.5, 0, np.sqrt(0.75)), indexing="ij")
    points = np.stack(back_project(u + du, v + dv, depth, view), axis=-1) - centre
    along = points @ axis
    inside = (abs(along) < 1.5) & ((points**2).sum(-1) - along**2 < 0.25)
    absorbed_mm2 = (1 - np.exp(-GOLD * 0.05 * inside.sum(-1))).sum() * 0.05**2
    assert shadow(frame).sum() * frame.panel.pitch_mm**2 == pytest.approx(absorbed_mm2, rel=0.06)


def test_an_ellipsoids_shadow_matches_rays_marched_through_it():
    axes = Rotation.from_euler("xyz", (20, 50, -30), degrees=True).as_matrix() * (20, 8, 12)
    centre, view, grid = np.array([[10.0, -5, 8]]), View(40.0, 1000.0, 1500.0), lone_marker().true_panel(0)
    depths = np.zeros((512, 512), np.float32)
    cast_body(depths, grid, view, Body(centre, (axes @ axes.T)[None], np.ones(1), np.zeros(1), 0), centre)
    rows, columns, depth = np.meshgrid(np.arange(210, 320, 3), np.arange(210, 320, 3), np.arange(-20, 45, 0.1))
    points = np.stack(back_project(*from_pixel(columns, rows, grid), depth, view), axis=-1) - centre
    chords = 0.1 * (np.linalg.norm(points @ np.linalg.inv(axes).T, axis=-1) < 1).sum(-1)
    assert chords.max() > 15
    assert np.abs(chords + depths[rows[..., 0], columns[..., 0]]).mean() < 0.05


def test_half_fan_puts_the_isocentre_near_the_panels_edge():
    assert lone_marker(machine="varian-obi", fan="half").render(0, 0).panel.isocentre_column == pytest.approx(
        130.06, abs=0.01
    )
    assert lone_marker(fan="half").render(0, 0).panel.isocentre_column == 255.5 + 115 / 0.8


def test_a_crop_shows_the_middle_of_the_whole_frame():
    whole, crop = (
        Scene(SceneSettings(exposure=10, **size)).render(3, 20) for size in ({}, {"columns": 96, "rows": 64})
    )
    assert crop.panel[1:] == (47.5, 31.5)
    assert crop.pixels / whole.pixels[224:288, 208:304] == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("reported", [False, True])
def test_flex_moves_the_image_by_angle_and_direction(reported):
    scene = lone_marker(at=(0.0, 0.0, 0.0), flex_mm=1.0, flex_reported=reported)
    places = {}
    for angle, clockwise in ((0, True), (90, True), (180, True), (180, False)):
        frame = scene.render(0, angle, clockwise=clockwise)
        places[angle, clockwise] = shadow_centre(frame)
        assert places[angle, clockwise] == pytest.approx(to_pixel(0, 0, scene.true_panel(angle, clockwise)), abs=0.05)
        assert frame.panel[1:] == pytest.approx(places[angle, clockwise] if reported else (255.5, 255.5), abs=0.05)
    assert np.ptp(list(places.values()), axis=0).min() > 0.5
    assert places[180, True][0] - places[180, False][0] == pytest.approx(0.3 / 0.8, abs=0.05)


def test_a_frame_depends_on_the_seed_and_not_on_what_came_long_before():
    settings = SceneSettings(body="abdomen", motion="breathing", clips=3, columns=64, rows=64)
    used = Scene(settings)
    used.render(500, 10)
    fresh = Scene(settings).render(7, 42).pixels
    assert np.array_equal(used.render(7, 42).pixels, fresh)
    assert np.mean(Scene(settings.model_copy(update={"seed": 1})).render(7, 42).pixels == fresh) < 0.05


def test_noise_is_fresh_in_each_frame_and_grows_with_the_root_of_the_exposure():
    def noise(exposure):
        scene = lone_marker(body="phantom", exposure=exposure, columns=100, rows=100)
        return scene.render(0, 0).pixels - scene.render(0.2, 0).pixels

    assert noise(4).std() / noise(1).std() == pytest.approx(2, rel=0.03)
    assert abs(np.corrcoef(noise(1)[:-1].ravel(), noise(1)[1:].ravel())[0, 1]) < 0.04


def test_scatter_takes_contrast_from_a_marker():
    def darkest_over_background(scatter):
        pixels = (
            lone_marker(at=(0.0, 0.0, 0.0), body="phantom", scatter=scatter, columns=32, rows=32).render(0, 0).pixels
        )
        return pixels.min() / np.median(pixels)

    assert darkest_over_background(0) < 0.1
    assert darkest_over_background(1) == pytest.approx(0.53, abs=0.04)


def test_the_mv_beam_adds_bands_along_rows():
    scene = lone_marker(body="phantom", mv_scatter=1, columns=128, rows=128)
    added = scene.render(0, 0, mv_on=True).pixels - scene.render(0, 0).pixels
    assert added.mean() == pytest.approx(1026, rel=0.03)
    assert added.mean(axis=1).std() > 20 * added.mean(axis=0).std()


def test_lag_leaves_a_ghost_where_the_marker_was():
    scene = lone_marker(lag=0.2)
    before = shadow(scene.render(0, 0))
    darkest = np.unravel_index(before.argmax(), before.shape)
    assert shadow(scene.render(0.2, 180))[darkest] == pytest.approx(0.2 * before.max(), abs=0.02)


def test_dead_pixels_and_lines_stay_in_place():
    scene = lone_marker(dead_pixels=10, dead_lines=2)
    dead = scene.render(0, 0).pixels == 0
    assert (dead.all(axis=0).sum(), dead.all(axis=1).sum(), dead.sum()) == (1, 1, 1023 + 10)
    assert np.array_equal(scene.render(9, 50).pixels == 0, dead)


def test_the_diaphragm_moves_down_on_inhaling():
    scene = Scene(SceneSettings(body="abdomen", motion="sinusoid", lag=0, columns=32, rows=256))

    def dome_row(time_s):
        profile = np.log(np.median(scene.render(time_s, 0).pixels, axis=1))
        return np.argmax(profile[:-4] - profile[4:])

    assert (dome_row(3) - dome_row(1)) * 0.8 / 1.536 == pytest.approx(1.3 * 20, abs=2)
