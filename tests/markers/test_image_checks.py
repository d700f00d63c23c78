import numpy as np
import pytest

from kvtrack.frame import Exposure, Frame
from kvtrack.geometry import View, centred_panel
from kvtrack.markers.defects import Defects
from kvtrack.markers.finder import MarkerFinder
from kvtrack.markers.settings import MarkerSettings
from kvtrack.safety.faults import Fault
from kvtrack_drivers.simulator.settings import Injection
from markers.watching import TRIANGLE, Watcher, plan_of, scene_of


def frame_of(pixels, time_s=0.0):
    rows, columns = pixels.shape
    exposure = Exposure(time_s, View(10 * time_s, 1000.0, 1500.0))
    return Frame(exposure, centred_panel(columns, rows, 0.8), pixels.astype(np.int32), 65535)


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        ("blank", Fault.BLANK_IMAGE),
        ("saturated", Fault.SATURATED_IMAGE),
        *((kind, Fault.FROZEN_IMAGE) for kind in ("frozen", "resent", "resent-noisy")),
    ],
)
def test_an_unusable_frame_is_named_and_gives_no_sightings(kind, fault):
    watcher = Watcher(scene_of(plan_of(TRIANGLE)))
    assert watcher.watch(5).usable.all()
    watcher.scene.faults = [Injection(kind=kind)]
    seen = watcher.watch(10)
    assert set(seen.faults[1:]) == {fault}
    assert np.isnan(seen.error_mm).all()
    watcher.scene.faults = []
    assert watcher.watch(12).error_mm[-3:].max() < 0.3


def test_a_drop_in_exposure_is_distrusted_until_the_ghosts_have_faded():
    watcher = Watcher(scene_of(plan_of(TRIANGLE), exposure=4.0, lag=0.05))
    watcher.watch(5)
    watcher.scene.faults = [Injection(kind="exposure-drop")]
    seen = watcher.watch(10)
    assert seen.faults[0] == Fault.EXPOSURE_DROP
    assert seen.usable[4:].all()
    assert np.nanmax(seen.error_mm) < 0.4


def test_faulty_pixels_and_lines_are_zeroed_and_a_small_marker_is_not():
    pixels = np.random.default_rng(0).poisson(800, (120, 140))
    pixels[30] = pixels[30] * 0.7
    pixels[:, 100] = 5000
    pixels[60, 20], pixels[70, 40] = 100, 65535
    pixels[100:103, 110:112] *= 25
    pixels[89:92, 59:62] = [[650, 500, 650], [500, 150, 500], [650, 500, 650]]
    frame, defects = frame_of(pixels), Defects()
    defects.survey(frame)
    defects.blank_out(frame)
    expected = np.zeros(pixels.shape, bool)
    expected[30] = expected[:, 100] = expected[60, 20] = expected[70, 40] = expected[100:103, 110:112] = True
    np.testing.assert_array_equal(frame.pixels == 0, expected)


@pytest.mark.parametrize("at_s", [0, 2])
def test_a_hot_patch_beside_a_lone_marker_does_not_hide_it(at_s):
    faults = [Injection(kind="hot-patch", at_s=at_s)]
    seen = Watcher(scene_of(plan_of([(0, 0, 0)]), machine="varian-obi", faults=faults)).watch(40)
    assert seen.usable[-10:].all()
    assert np.nanmax(seen.error_mm) < 0.5


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (12, 12), (40, 5), (300, 300)])
@pytest.mark.parametrize("places", [TRIANGLE, [(250, -250, 250)]])
def test_noise_of_any_size_gives_no_sightings(shape, places):
    finder, rng = MarkerFinder(plan_of(places), MarkerSettings()), np.random.default_rng(1)
    for k in range(20):
        sightings = finder.find(frame_of(rng.poisson(300, shape), 0.2 * k), None)
        assert sightings.faults
        assert np.isnan(sightings.uv_mm).all()
