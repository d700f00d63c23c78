import re
import shutil

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

from formats.samples import site
from kvtrack.errors import InputError
from kvtrack.frame import Couch, Exposure, Frame
from kvtrack.geometry import View, centred_panel, project, to_pixel
from kvtrack_drivers.scans.scan import open_scan
from kvtrack_drivers.scans.scan_writer import write_scan
from kvtrack_tools.cli import build_app
from kvtrack_tools.commissioning.angle_delay_fit import fit_angle_delay
from kvtrack_tools.commissioning.ball_scan import BallSightings
from kvtrack_tools.commissioning.ball_size import size_advice
from kvtrack_tools.commissioning.flex_fit import fit_flex, flex_advice
from kvtrack_tools.commissioning.portal_delay import mv_later_ms
from kvtrack_tools.commissioning.shift_proof import prove_shift
from kvtrack_tools.site import read_folder_settings

SHIFT_MM = (5.0, -15.0, 10.0)
PANEL = centred_panel(160, 160, 0.6)
CLOCKWISE = np.arange(0.0, 361.0, 8.0)
BOTH_WAYS = np.concatenate([CLOCKWISE, CLOCKWISE[::-1]])


def ball_uv_mm(angle_deg, direction, ball_mm=(0.0, 0.0, 0.0)):
    """With a flex that depends on the direction."""
    angle = np.radians(angle_deg)
    flex_mm = (0.3 * direction + np.sin(angle) + 0.2 * np.cos(2 * angle), 0.5 - 0.8 * np.cos(angle))
    return np.add(project(*ball_mm, View(angle_deg, 1000.0, 1500.0)), flex_mm)


def ball_frames(direction, ball_mm=(0.0, 0.0, 0.0)):
    rng, (rows, columns) = np.random.default_rng(1), np.indices((160, 160))
    for k, angle_deg in enumerate(direction * CLOCKWISE % 360):
        column, row = to_pixel(*ball_uv_mm(angle_deg, direction, ball_mm), PANEL)
        chord = np.sqrt((1 - ((columns - column) ** 2 + (rows - row) ** 2) / 5**2).clip(0))
        exposure = Exposure(1.4 * k, View(float(angle_deg), 1000.0, 1500.0), couch=Couch(ball_mm))
        yield Frame(exposure, PANEL, rng.poisson(5000 * np.exp(-2 * chord)).astype(np.int32), 65535)


def calibrate(folder, step, *words):
    options = ["--site", folder / "site.yaml", "--ball-mm", 4, "--out", folder / "cal"]
    words = ["calibrate", step, *map(str, [*words, *options])]
    return CliRunner().invoke(build_app("calibrate"), words, catch_exceptions=False)


def write_site(folder, **keys):
    imager = {
        "driver": "folder",
        "machine": "varian-truebeam",
        "path": "/srv/kv",
        "calibration": "cal/calibration.yaml",
    }
    (folder / "site.yaml").write_text(yaml.safe_dump({"imager": imager | keys}))
    return read_folder_settings(folder / "site.yaml")


@pytest.fixture(scope="module")
def after_flex(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibration")
    for name, frames in (("cw", ball_frames(1)), ("acw", ball_frames(-1)), ("shifted", ball_frames(1, SHIFT_MM))):
        write_scan(folder / name, "varian-truebeam", frames)
    write_site(folder)
    assert calibrate(folder, "flex", folder / "cw", folder / "acw").exit_code == 0
    return folder


@pytest.fixture
def folder(after_flex, tmp_path):
    return shutil.copytree(after_flex, tmp_path / "site")


@pytest.mark.parametrize(("name", "direction"), [("cw", 1), ("acw", -1)])
def test_the_flex_moves_the_isocentres_pixel_onto_the_ball(folder, name, direction):
    for image in list(open_scan(folder / name, write_site(folder)))[1:]:
        ball = to_pixel(*ball_uv_mm(image.exposure.view.angle_deg, direction), PANEL)
        assert image.panel[1:] == pytest.approx(ball, abs=0.1)


def test_both_steps_commission_exactly_these_settings(folder):
    assert "no `calibration`" in site("varian-truebeam").not_commissioned_because()
    assert "shift` has not been run" in write_site(folder).not_commissioned_because()
    result = calibrate(folder, "shift", folder / "shifted", "--moved-mm", *SHIFT_MM)
    assert result.exit_code == 0 and "Passed" in (folder / "cal" / "shift.html").read_text()
    assert "no `delay_ms`" in write_site(folder, angle_delay_ms=0).not_commissioned_because()
    assert "no `angle_delay_ms`" in write_site(folder, delay_ms=0).not_commissioned_because()
    assert write_site(folder, delay_ms=120, angle_delay_ms=0, breathing_channel=0).not_commissioned_because() == ""
    with pytest.raises(InputError, match="made for the other panel"):
        write_site(folder).model_copy(update={"source": "mv"}).build()
    assert write_site(folder, path="/srv/other").not_commissioned_because().endswith("calibrated: path")
    mirrored = write_site(folder, mirror="rows")
    assert mirrored.not_commissioned_because().endswith("calibrated: mirror")
    with pytest.raises(InputError, match=r"other imager settings \(mirror\)"):
        mirrored.build()


def test_a_wrong_sign_fails_and_is_named(folder):
    result = calibrate(folder, "shift", folder / "shifted", "--moved-mm", 5, 15, 10)
    assert result.exit_code == 1 and "FAIL  Error along Y" in result.output and "rows reversed" in result.output
    assert "did not pass" in write_site(folder).not_commissioned_because()


def test_what_cannot_prove_anything_or_would_replace_a_calibration_is_refused(folder):
    for moved_mm in ((10, 10, 5), (0, 5, 10), (10, 20, 30), ("nan", 5, 10)):
        with pytest.raises(InputError, match="--moved-mm"):
            calibrate(folder, "shift", folder / "shifted", "--moved-mm", *moved_mm)
    with pytest.raises(InputError, match="already exists"):
        calibrate(folder, "flex", folder / "cw")


def sightings(uv_mm, angles_deg=CLOCKWISE, couch_mm=None):
    views = [View(angle_deg % 360, 1000.0, 1500.0) for angle_deg in angles_deg]
    uv_mm = uv_mm + np.random.default_rng(2).normal(0, 0.1, np.shape(uv_mm))
    speeds_deg_s = 6.0 * np.sign(np.gradient(angles_deg))
    directions = np.where(speeds_deg_s > 0, "clockwise", "anticlockwise")
    return BallSightings(views, uv_mm, directions, len(views), 0, couch_mm, speeds_deg_s)


def failed(checks):
    return [check.name for check in checks if not check.passed]


def test_one_direction_or_a_misplaced_ball_does_not_pass():
    fit = fit_flex(sightings([ball_uv_mm(angle_deg, 1) for angle_deg in CLOCKWISE]))
    assert list(fit.flex) == ["clockwise"] and failed(fit.checks) == ["Largest gap in the angles, anticlockwise (°)"]
    fit = fit_flex(sightings([ball_uv_mm(angle_deg, 1, (4.0, 0.0, 0.0)) for angle_deg in CLOCKWISE]))
    assert not fit.flex and "Largest flex, clockwise (mm)" in failed(fit.checks)


@pytest.mark.parametrize(
    ("signs", "stored_deg", "advice"),
    [
        ((1, 1), CLOCKWISE - 90, "90° added"),
        ((1, 1), -CLOCKWISE, "counted the other way"),
        ((-1, 1), CLOCKWISE, "columns reversed"),
        ((-1, 1), CLOCKWISE + 180, "columns reversed (`mirror`) and 180° added"),
        ((1.1, 1.1), CLOCKWISE, "No reversed axis"),
    ],
)
def test_every_misreading_fails_the_shift(signs, stored_deg, advice):
    uv_mm = seen_mm(SHIFT_MM, CLOCKWISE)
    assert not failed(prove_shift(sightings(uv_mm), SHIFT_MM, None, flips=False).checks)
    proof = prove_shift(sightings(uv_mm * signs, stored_deg), SHIFT_MM, None, flips=False)
    assert failed(proof.checks) and advice in proof.advice


def seen_mm(ball_mm, angles_deg):
    return np.transpose(project(*ball_mm, View(angles_deg, 1000.0, 1500.0)))


@pytest.mark.parametrize(
    ("uv_mm", "advice"),
    [
        (seen_mm((4.0, -1.0, 2.0), BOTH_WAYS), "X +4.0, Y -1.0, Z +2.0 mm from the isocentre. Centre it"),
        (np.full((92, 2), (6.0, 0.0)), "+4.0 mm off along u at every angle"),
        (np.outer(np.cos(np.radians(BOTH_WAYS)), (0, 6)), "really sags"),
        (np.outer(np.cos(np.radians(9 * BOTH_WAYS)), (0, 1)), "mount is rigid"),
    ],
)
def test_too_much_flex_is_explained(uv_mm, advice):
    ball = sightings(uv_mm, BOTH_WAYS)
    assert advice in flex_advice(ball, fit_flex(ball))


@pytest.mark.parametrize(
    ("stated_mm", "stored_deg", "advice"),
    [
        ((5, 10, -15), CLOCKWISE, "moved by 5 -15 10, which is --moved-mm with Y and Z swapped"),
        ((-15, 5, 10), CLOCKWISE, "with X and Y swapped"),
        ((5, -15, -10), CLOCKWISE, "with Z reversed"),
        (SHIFT_MM, CLOCKWISE - 6, "ms late. Measure that with `kvtrack calibrate delay`"),
    ],
)
def test_swapped_axes_and_a_late_angle_are_named(stated_mm, stored_deg, advice):
    assert advice in prove_shift(sightings(seen_mm(SHIFT_MM, CLOCKWISE), stored_deg), stated_mm, None, False).advice


@pytest.mark.parametrize("stated_mm", [1.5, 9])
def test_a_wrong_ball_size_is_named(folder, stated_mm):
    scan = open_scan(folder / "cw")
    assert re.search(r"about (3\.[89]|4\.[012]) mm across.*--ball-mm", size_advice(scan, stated_mm))
    assert size_advice(scan, 4) == ""


@pytest.mark.parametrize("delay_s", [0.0, 0.7, -0.2])
def test_the_angles_delay_needs_both_directions_and_not_the_balls_place(delay_s):
    stored_deg = BOTH_WAYS - 6 * delay_s * np.repeat([1, -1], len(CLOCKWISE))
    ball = sightings(seen_mm(SHIFT_MM, BOTH_WAYS), BOTH_WAYS)
    fit = fit_angle_delay(ball._replace(views=[View(angle_deg, 1000.0, 1500.0) for angle_deg in stored_deg]))
    assert not failed(fit.checks) and fit.delay_ms == pytest.approx(1000 * delay_s, abs=20)
    assert "each direction" in fit_angle_delay(sightings(seen_mm(SHIFT_MM, CLOCKWISE))).advice
    assert "sideways" in fit_angle_delay(sightings(seen_mm((0.0, 9.0, 0.0), BOTH_WAYS), BOTH_WAYS)).advice


def test_the_portals_delay_comes_from_when_each_panel_shows_the_same_gantry_angle():
    rng = np.random.default_rng(3)
    seen = [(t + 0.1 + rng.normal(0, 0.02), "kv", (250 + 4 * t) % 360) for t in np.arange(0, 30, 0.1)]
    seen += [(t + 0.35 + rng.normal(0, 0.02), "mv", (340 + 4 * t) % 360) for t in np.arange(3, 30, 0.25)]
    assert mv_later_ms(sorted(seen), "varian") == pytest.approx(250, abs=10)
    with pytest.raises(InputError, match="no usable MV frame"):
        mv_later_ms(seen[:100], "varian")


def test_a_reversed_couch_read_out_or_an_untried_setting_fails_the_shift():
    ball = sightings(np.transpose(project(*SHIFT_MM, View(CLOCKWISE, 1000.0, 1500.0))), couch_mm=(5, -15, -10))
    checks = prove_shift(ball, SHIFT_MM, (0, 0, 0), flips=True).checks
    assert failed(checks) == ["Error of the couch read-out (mm)", "Frames with ImageFlipped set (%)"]
