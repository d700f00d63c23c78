"""The fast kernels against slow, plain versions."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage

from kvtrack.geometry import to_pixel
from kvtrack.kernel_state import many
from kvtrack.markers.blobs import Blob, Template, match
from kvtrack.markers.flatten import BORDER, Region, flatten, flattened, maps_for, region_around
from kvtrack.markers.joint.layout import PLAN_ERROR_MM, allow_rotation, fill_table, forget_marker, gate, learn_layout
from kvtrack.markers.joint.state import new_layout, new_tracks
from markers.watching import BALL, SEED, TRIANGLE, plan_of, scene_of

RIGHT = (0.8, 0.0, -0.6)


@pytest.mark.parametrize("binning", [1, 2, 3])
def test_flattening_is_the_local_mean_of_the_log_less_the_log(binning):
    frame = scene_of(plan_of(TRIANGLE)).render(0.0, 30.0)
    cells = frame.pixels[90:, 70:][: 50 * binning, : 40 * binning].reshape(50, binning, 40, binning).sum((1, 3))
    plain = ndimage.uniform_filter(np.log(cells), 9) - np.log(cells)
    inside = np.s_[BORDER:-BORDER, BORDER:-BORDER]
    np.testing.assert_allclose(flattened(frame, Region(70, 90, 40, 50, binning))[inside], plain[inside], atol=0.003)


def test_the_strongest_blobs_are_the_markers():
    scene = scene_of(plan_of(TRIANGLE, SEED), motion="static")
    frame = scene.render(0.0, 0.0)
    region = region_around(frame.pixels, frame.panel[1:], (60.0, 60.0), 1)
    maps, blobs = maps_for(region), many(Blob, 3)
    flatten(frame.pixels, region, maps)
    match(maps, region, Template(3.0, 0.0, any_direction=True), blobs)
    truth = np.column_stack(to_pixel(*scene.sightings(0.0, 0.0).uv_mm.T, frame.panel))
    np.testing.assert_allclose(np.column_stack([blobs["column"], blobs["row"]])[blobs["row"].argsort()], truth, atol=1)


def filter_with_sightings(errors_mm):
    """Four markers, at one pixel to the mm, that are seen this far right and up of where they are expected."""
    tracks, layout = new_tracks(plan_of([*TRIANGLE, (6, 9, 14)])), new_layout(4)
    for k in range(4):
        forget_marker(layout, k, PLAN_ERROR_MM)
    allow_rotation(layout.covariance, tracks, 0.03**2)
    tracks["scale"], tracks["variance"], tracks["found"] = 1.0, 0.04, True
    tracks["column"], tracks["row"] = errors_mm[:, 0], -errors_mm[:, 1]
    return layout, tracks


def test_the_swept_table_gives_the_plain_kalman_update_without_the_outlier():
    errors_mm = np.array([[1.3, 0.4], [0.8, -0.2], [9.0, 5.0], [1.0, 0.9]])
    layout, tracks = filter_with_sightings(errors_mm)
    fill_table(layout, tracks, RIGHT, 5.0)
    kept, before = [0, 1, 2, 3, 6, 7], layout.covariance.copy()
    innovations, cross = errors_mm.ravel()[kept], layout.cross[kept].copy()
    joint = layout.table[:8, :8].copy()
    spread = joint[np.ix_(kept, kept)] + 0.04 * np.eye(6)
    gain = np.linalg.solve(spread, cross).T

    gate(layout, tracks, RIGHT, 5.0)
    learn_layout(layout, tracks)

    assert tracks["found"].tolist() == [True, True, False, True]
    prior = joint[np.ix_([4, 5], kept)] @ np.linalg.solve(spread, innovations)
    np.testing.assert_allclose([tracks["prior_column"][2], -tracks["prior_row"][2]], prior)
    np.testing.assert_allclose(layout.mean, gain @ innovations, atol=1e-10)
    np.testing.assert_allclose(layout.covariance, before - gain @ cross, atol=1e-10)


def test_both_trackers_run_uncompiled_and_find_the_same(tmp_path):
    """Which is how a kernel is stepped through in a debugger."""
    plan = plan_of(TRIANGLE[:2], BALL)
    scene = scene_of(plan, columns=96, rows=128)
    frames = [scene.render(0.2 * k, 2.0 * k) for k in range(2)]
    (tmp_path / "input").write_bytes(pickle.dumps((plan, frames)))
    script = """
import pickle, sys
from kvtrack.markers.finder import MarkerFinder, MarkerSettings
plan, frames = pickle.load(open(sys.argv[1], "rb"))
for tracker in ("joint", "mean-shift"):
    finder = MarkerFinder(plan, MarkerSettings(tracker=tracker))
    print(*[finder.find(frame, None) for frame in frames][-1].uv_mm.ravel())
"""
    command = [sys.executable, "-c", script, tmp_path / "input"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert done.returncode == 0, done.stderr
    truth = scene.sightings(0.2, 2.0).uv_mm.ravel()
    np.testing.assert_allclose(np.loadtxt(done.stdout.splitlines()), [truth, truth], atol=0.4)
