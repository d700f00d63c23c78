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
from kvtrack_tools.commissioning.ball_scan import BallSightings
from kvtrack_tools.commissioning.flex_fit import fit_flex
from kvtrack_tools.commissioning.shift_proof import prove_shift
from kvtrack_tools.site import read_folder_settings

SHIFT_MM = (5.0, -15.0, 10.0)
PANEL = centred_panel(160, 160, 0.6)
CLOCKWISE = np.arange(0.0, 361.0, 8.0)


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
    assert write_site(folder).not_commissioned_because() == ""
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
    return BallSightings(views, uv_mm, np.full(len(views), "clockwise"), len(views), 0, couch_mm)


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
    seen_mm = np.transpose(project(*SHIFT_MM, View(CLOCKWISE, 1000.0, 1500.0)))
    assert not failed(prove_shift(sightings(seen_mm), SHIFT_MM, None, flips=False).checks)
    proof = prove_shift(sightings(seen_mm * signs, stored_deg), SHIFT_MM, None, flips=False)
    assert failed(proof.checks) and advice in proof.advice


def test_a_reversed_couch_read_out_or_an_untried_setting_fails_the_shift():
    ball = sightings(np.transpose(project(*SHIFT_MM, View(CLOCKWISE, 1000.0, 1500.0))), couch_mm=(5, -15, -10))
    checks = prove_shift(ball, SHIFT_MM, (0, 0, 0), flips=True).checks
    assert failed(checks) == ["Error of the couch read-out (mm)", "Frames with ImageFlipped set (%)"]
