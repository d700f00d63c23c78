import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from kvtrack.config import CoreSettings
from kvtrack.events import MarkerExcluded, Relocked
from kvtrack.geometry import to_pixel
from kvtrack.pipeline import Pipeline
from kvtrack.plan import Plan
from kvtrack.safety.faults import Fault
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_drivers.simulator.settings import SceneSettings

APART = [(-11, 13, 5), (12, 1, -8), (-1, -14, 3)]
CROSSING = [(-9, 1, 3), (10, -1, -3), (2, 14, 9), (-3, -15, -8)]
RATE_HZ = 5.5


def plan_of(places, **marker):
    marker = marker or {"shape": "cylinder", "diameter_mm": 1, "length_mm": 5}
    return Plan(markers=[{"position_mm": place, **marker} for place in places])


def scene_of(plan, **settings):
    usual = {"columns": 200, "rows": 200, "body": "abdomen", "motion": "breathing", "setup_error_mm": (4, -5, 3)}
    return Scene(SceneSettings(**usual | settings), plan)


def core_of(plan):
    return Pipeline(CoreSettings(markers={"tracker": "mean-shift"}), plan)


def follow(core, scene, frames):
    """The sightings, and their errors (frames, markers) in mm at the isocentre, at a degree a frame.

    They count as confirmed once the estimator has verified the layout too.
    """
    found, errors = [], []
    for k in frames:
        result = core.step(scene.render(k / RATE_HZ, float(k)))
        found.append(replace(result.sightings, confirmed=result.belief.learned and result.sightings.confirmed))
        errors.append(np.linalg.norm(found[-1].uv_mm - scene.sightings(k / RATE_HZ, float(k)).uv_mm, axis=1) / 1.536)
    return found, np.array(errors)


@pytest.mark.parametrize(
    ("plan", "settings"),
    [
        (plan_of(APART), {}),
        (plan_of(APART), {"machine": "varian-truebeam", "columns": 400, "rows": 400, "rotation_deg": (6, -5, 4)}),
        (plan_of(APART[:1], shape="sphere", diameter_mm=2), {}),
        (plan_of(CROSSING), {}),
    ],
    ids=["rods", "turned-on-fine-pixels", "one-sphere", "crossing"],
)
def test_breathing_markers_are_followed_and_confirmed(plan, settings):
    found, errors = follow(core_of(plan), scene_of(plan, **settings), range(140))
    assert np.mean(errors < 1) > 0.97
    assert np.nanmedian(errors) < 0.25
    assert errors[-1].max() < 0.5
    assert [found[5].confirmed, found[-1].confirmed] == [False, True]


def test_the_same_frames_give_the_same_numbers_with_or_without_warming_up():
    plan = plan_of(CROSSING)
    warmed = core_of(plan)
    warmed.warm_up()
    first, second = (follow(core, scene_of(plan), range(85, 110))[1] for core in (core_of(plan), warmed))
    np.testing.assert_array_equal(first, second)


def test_warming_up_compiles_every_kernel():
    check = """
from numba.core.dispatcher import Dispatcher
from kvtrack.markers.mean_shift import modes, score, settings, tracker
from kvtrack_drivers.simulator.settings import three_seeds
tracker.MeanShiftTracker(three_seeds(), settings.MeanShiftSettings()).warm_up()
kernels = [item for item in (vars(modes) | vars(score)).items() if isinstance(item[1], Dispatcher)]
print({len(kernel.signatures) for name, kernel in kernels if not name.startswith("_")})
"""
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, text=True).stdout == "{1}\n"


def test_a_marker_that_goes_is_left_out_and_found_again():
    plan = plan_of(APART)
    scene = scene_of(plan, faults=[{"kind": "marker-gone", "at_s": 60.5 / RATE_HZ, "duration_s": 20 / RATE_HZ}])
    found, errors = follow(core_of(plan), scene, range(90))
    assert np.isnan([sightings.uv_mm[0, 0] for sightings in found[61:81]]).all()
    assert not any(sightings.faults for sightings in found)
    assert errors[:, 1:].max() < 1
    assert errors[82:].max() < 1


@pytest.mark.parametrize("kind", ["all-markers-gone", "blade"])
def test_nothing_else_is_taken_for_hidden_markers(kind):
    plan = plan_of(APART)
    scene = scene_of(plan, clips=4, faults=[{"kind": kind, "at_s": 60.5 / RATE_HZ, "duration_s": 20 / RATE_HZ}])
    found, errors = follow(core_of(plan), scene, range(90))
    assert all(sightings.faults for sightings in found[61:81])
    assert found[80].faults is Fault.LOW_SCORE or kind == "blade"
    assert found[-1].confirmed
    assert errors[-5:].max() < 1


def test_a_lone_marker_is_not_replaced_by_something_fainter():
    plan = plan_of(APART[:1])
    core = core_of(plan)
    assert follow(core, scene_of(plan), range(60))[0][-1].confirmed
    wire = plan_of([(-9, 16, 5)], shape="cylinder", diameter_mm=0.2, length_mm=5)
    found, _ = follow(core, scene_of(wire), range(60, 80))
    assert [sightings.faults for sightings in found] == [Fault.LOW_SCORE] * 20


def test_a_jump_is_followed_at_once():
    plan = plan_of(APART)
    scene = scene_of(plan, faults=[{"kind": "jump", "at_s": 60.5 / RATE_HZ, "offset_mm": (4, 14, -6)}])
    found, errors = follow(core_of(plan), scene, range(70))
    assert errors[62:].max() < 1
    assert found[-1].confirmed


def test_another_patients_plan_is_never_confirmed():
    stranger = plan_of([(-11, 13, -6), (12, 1, 2), (-1, -14, 17)])
    found, _ = follow(core_of(stranger), scene_of(plan_of(APART)), range(-30, 150))
    assert not any(sightings.confirmed for sightings in found)


def test_an_excluded_marker_does_not_help_to_confirm_the_rest():
    core, scene = core_of(plan_of([*APART[:2], (-1, -14, 9)])), scene_of(plan_of(APART))
    found, _ = follow(core, scene, range(-35, 35))
    core.update(MarkerExcluded(0))
    found += follow(core, scene, range(35, 45))[0]
    assert not any(sightings.confirmed or sightings.faults for sightings in found)


@pytest.mark.parametrize(("places", "confirmed"), [(APART, True), ([*APART[:2], (6, -9, 3)], False)])
def test_after_a_pause_only_the_same_patient_stays_confirmed(places, confirmed):
    core = core_of(plan_of(APART))
    assert follow(core, scene_of(plan_of(APART)), range(60))[0][-1].confirmed
    found, _ = follow(core, scene_of(plan_of(places)), range(720, 730))
    assert [sightings.confirmed and not sightings.faults for sightings in found] == [confirmed] * 10


def test_clicks_reach_beyond_lock_on_and_an_excluded_marker_is_not_reported():
    plan = plan_of(APART)
    scene, core = scene_of(plan, setup_error_mm=(0, 40, 0), rows=260), core_of(plan)
    u, v = scene.sightings(0.0, 0.0).uv_mm[0]
    core.update(MarkerExcluded(1))
    core.update(Relocked({0: to_pixel(u, v, scene.true_panel(0.0))}))
    _, errors = follow(core, scene, range(10))
    assert np.isnan(errors[:, 1]).all()
    assert errors[:, [0, 2]].max() < 1
