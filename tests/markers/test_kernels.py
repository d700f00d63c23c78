"""The fast kernels against slow, plain versions."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage

from kvtrack.geometry import View, to_pixel
from kvtrack.kernel_state import many
from kvtrack.markers.blobs import Blob, Template, match
from kvtrack.markers.flatten import BORDER, Region, flatten, flattened, maps_for, region_around
from kvtrack.markers.joint.gate import fill_table, gate
from kvtrack.markers.joint.state import new_tracks
from kvtrack.markers.lock_on import as_planned
from markers.watching import BALL, SEED, TRIANGLE, plan_of, scene_of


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
    match(maps, region, Template(3.0, 0.0, any_direction=True), np.inf, blobs)
    truth = np.column_stack(to_pixel(*scene.sightings(0.0, 0.0).uv_mm.T, frame.panel))
    np.testing.assert_allclose(np.column_stack([blobs["column"], blobs["row"]])[blobs["row"].argsort()], truth, atol=1)


def test_the_swept_table_gives_the_plain_conditional_mean_without_the_outlier():
    """Four markers, at one pixel to the mm, that are seen this far right and up of where they are expected."""
    errors_mm, plan = np.array([[1.3, 0.4], [0.8, -0.2], [9.0, 5.0], [1.0, 0.9]]), plan_of([*TRIANGLE, (6, 9, 14)])
    tracks, table = new_tracks(plan, "kv"), np.zeros((9, 9))
    tracks["scale"], tracks["variance"], tracks["found"] = 1.0, 0.04, True
    tracks["column"], tracks["row"] = errors_mm[:, 0], -errors_mm[:, 1]
    places_mm2, seen = as_planned(plan.positions_mm).places_mm2, np.kron(np.eye(4), [(0.8, 0, -0.6), (0, 1, 0)])
    joint = seen @ places_mm2 @ seen.T + np.kron(np.ones((4, 4)), 9 * np.eye(2)) + 0.12**2 * np.eye(8)

    fill_table(table, tracks, places_mm2, View(np.degrees(np.arctan2(0.6, 0.8)), 1000.0, 1500.0), 0.0, 3.0)
    np.testing.assert_allclose(table[:8, :8], joint)
    gate(table, tracks)

    assert tracks["found"].tolist() == [True, True, False, True]
    kept = [0, 1, 2, 3, 6, 7]
    weighted = np.linalg.solve(joint[np.ix_(kept, kept)] + 0.04 * np.eye(6), errors_mm.ravel()[kept])
    np.testing.assert_allclose([tracks["prior_column"][2], -tracks["prior_row"][2]], joint[4:6, kept] @ weighted)


def test_both_trackers_run_uncompiled_and_find_the_same(tmp_path):
    """Which is how a kernel is stepped through in a debugger."""
    plan = plan_of(TRIANGLE[:2], BALL)
    scene = scene_of(plan, columns=96, rows=128)
    frames = [scene.render(0.0, 0.0), scene.render(0.1, 1.0, source="mv"), scene.render(0.2, 2.0)]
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
