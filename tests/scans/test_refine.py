import numpy as np
import pytest

from kvtrack.geometry import View
from kvtrack.safety.result import State
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_drivers.simulator.settings import SceneSettings, three_seeds
from kvtrack_tools.analysis.offline import offline_settings, run_offline
from kvtrack_tools.scans.best_tracks import best_tracks
from kvtrack_tools.scans.mean_positions import project_all
from kvtrack_tools.scans.trajectory import whole_scan_results

PLANNED_MM = np.array([[-6.0, 1, 0], [6, -1, 0], [0, 15, 5], [3, -15, -8]])


def tracked(kvtrack, scan, out, *words):
    """Which frames are trusted, the 3D errors, and the sightings' errors."""
    kvtrack("track", scan.frames, "--plan", scan.plan, "--out", out, *words)
    positions, sightings = (
        np.genfromtxt(out / name, delimiter=",", names=True, dtype=None) for name in ("positions.csv", "sightings.csv")
    )
    moved_mm = np.column_stack([positions[f"{axis}_mm"] for axis in ("lr", "si", "ap")])
    uv_mm = np.array([[sightings[f"{axis}{k}_mm"] for axis in "uv"] for k in (1, 2, 3)]).transpose(2, 0, 1)
    errors = np.linalg.norm(moved_mm - scan.moved_mm, axis=1), np.linalg.norm(uv_mm - scan.uv_mm, axis=2)
    return positions["state"] == "tracking", *errors


@pytest.mark.parametrize("tracker", ["joint", "mean-shift"])
def test_refining_tracks_from_the_first_frame_and_loses_no_sighting(kvtrack, scan, tmp_path, tracker):
    trusted, _, misses = tracked(kvtrack, scan, tmp_path, "--tracker", tracker)
    refined_trusted, refined_errors, refined_misses = tracked(kvtrack, scan, tmp_path, "--tracker", tracker, "--refine")
    assert not trusted[:30].any()
    assert np.flatnonzero(~refined_trusted).tolist() == [80, 81, 82]
    assert np.sum(refined_misses < 1) >= np.sum(misses < 1) > 450
    assert np.sqrt(np.mean(refined_errors[refined_trusted] ** 2)) < 0.3
    assert refined_errors[refined_trusted].max() < 1.5


def test_another_patients_plan_is_not_trusted_after_refining(kvtrack, scan, tmp_path):
    entry = "  - {{position_mm: {}, shape: cylinder, diameter_mm: 1, length_mm: 3}}\n"
    places = [-11, 13, -6], [12, 1, 2], [-1, -14, 17]
    (tmp_path / "plan.yaml").write_text("markers:\n" + "".join(map(entry.format, places)))
    assert " 0 tracked" in kvtrack(
        "track", scan.frames, "--plan", tmp_path / "plan.yaml", "--out", tmp_path, "--refine"
    )


def test_the_whole_scan_gives_better_depth_than_the_live_result():
    settings, plan, times_s, ratios = offline_settings(None), three_seeds(), np.arange(200) / 5, []
    for seed in range(6):
        scene = Scene(
            SceneSettings(seed=seed, columns=16, rows=16, motion="breathing", setup_error_mm=(3, 4, -2)), plan
        )
        seen = [scene.sightings(time_s, (60 * seed + 6 * time_s) % 360) for time_s in times_s]
        live = [step.result for step in run_offline(settings, plan, seen)]
        frames = [k for k, result in enumerate(live) if result.state is State.TRACKING]
        live_mm, refined_mm = (
            np.linalg.norm([results[k].belief.position_mm - scene.displacement_mm(times_s[k]) for k in frames])
            for results in (live, whole_scan_results(settings, plan, seen))
        )
        ratios.append(refined_mm / live_mm)
    assert max(ratios) < 1
    assert np.mean(ratios) < 0.75


def breathing_sightings():
    views = [View(float(angle), 1000.0, 1500.0) for angle in range(180)]
    noise = np.random.default_rng(0).normal(0, 0.1, (180, 4, 2))
    return views, project_all(PLANNED_MM, views) + noise + np.sin(np.arange(180) / 4)[:, None, None] * [3, 12]


def test_identities_swapped_at_a_crossing_are_put_right():
    views, true_mm = breathing_sightings()
    hypotheses = np.stack([true_mm, true_mm[:, [1, 0, 2, 3]]], 2)
    hypotheses[92:100] = hypotheses[92:100, :, ::-1]
    expected = np.zeros((180, 4), int)
    expected[92:100, :2] = 1
    np.testing.assert_array_equal(best_tracks(hypotheses, views, PLANNED_MM), expected)


def test_a_gap_is_filled_and_a_stray_is_left_out():
    views, true_mm = breathing_sightings()
    hypotheses = np.stack([true_mm, np.nan * true_mm], 2)
    hypotheses[20:25, 2] = hypotheses[20:25, 2, ::-1]
    hypotheses[60, 3, 0] += 7
    expected = np.zeros((180, 4), int)
    expected[20:25, 2], expected[60, 3] = 1, -1
    np.testing.assert_array_equal(best_tracks(hypotheses, views, PLANNED_MM), expected)


def test_the_whole_scan_gives_depth_on_both_sides_of_a_jump():
    jump = {"kind": "jump", "at_s": 40.1, "offset_mm": (4, -14, 6)}
    scene = Scene(SceneSettings(columns=16, rows=16, motion="breathing", faults=[jump]))
    times_s = np.arange(400) / 5
    seen = [scene.sightings(time_s, 4 * time_s) for time_s in times_s]
    results = whole_scan_results(offline_settings(None), scene.plan, seen)
    errors_mm = [r.belief.position_mm - scene.displacement_mm(t) for r, t in zip(results, times_s, strict=True)]
    assert np.linalg.norm(errors_mm, axis=1).max() < 2  # the jump has 4 mm along the beam
