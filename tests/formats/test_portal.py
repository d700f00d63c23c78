"""MV frames: their own geometry and settings, and their place among the kV frames."""

import math

import numpy as np
import pytest

from formats.samples import DICOM_SITE, angles, dataset, frame, mv_frame, portal, rt_image_file, site, write, xim_file
from kvtrack.errors import InputError
from kvtrack.frame import Couch
from kvtrack_drivers.scans.scan import open_scan
from kvtrack_drivers.scans.scan_writer import write_scan, xim_bytes, xim_properties


def sources(scan):
    return [each.exposure.source for each in scan]


def test_an_mv_xim_has_the_gantrys_angle_and_its_own_arm_whatever_the_kv_arm_does(tmp_path):
    arm = {"MVSourceVrt": 100.0, "MVDetectorVrt": -60.0, "MVDetectorLat": 0.8, "MVDetectorLng": 0.0}
    retracted = {"KVDetectorPitch": 158.7, "KVSourceLng": 90.0, "KVDetectorLng": 122.5}
    (image,) = open_scan(write(tmp_path, {"a.xim": xim_file(ImageSourceType=1, GantryRtn=150.0, **arm | retracted)}))
    assert (image.exposure.source, image.exposure.view) == ("mv", (30, 1000, 1600))
    assert image.panel.isocentre_column == pytest.approx(7.5 - 10)


def test_set_up_pairs_that_each_have_an_id_are_one_acquisition_in_time_order(tmp_path):
    couch = Couch((1.0, 2.0, 3.0), (-1.5, 2.0, -45.0))
    taken = [(mv_frame if k % 2 else frame)(k, time_s=k, acquisition=k, couch=couch) for k in range(6)]
    taken[2].breathing = -0.25
    write(tmp_path, {f"{9 - k}.xim": xim_bytes(each, xim_properties(each)) for k, each in enumerate(taken)})
    scan = open_scan(tmp_path, site("varian-truebeam", breathing_channel=0))
    assert sources(scan) == ["kv", "mv"] * 3 and sources(scan.only("mv")) == ["mv"] * 3
    assert {each.exposure.acquisition for each in scan} == {0}
    assert all(each.exposure.couch == couch for each in scan)
    assert [each.breathing for each in scan] == [None, None, -0.25, None, None, None]
    assert open_scan(tmp_path)[2].breathing is None


def test_each_panel_gets_only_its_own_settings(tmp_path):
    write_scan(tmp_path, "varian-truebeam", [frame(0), mv_frame(1)])
    kv, mv = open_scan(tmp_path, site("varian-truebeam", mirror="rows"))
    assert (kv.pixels == frame(0).pixels[::-1]).all() and (mv.pixels == mv_frame(1).pixels).all()
    kv, mv = open_scan(tmp_path, site("varian-truebeam"), portal("varian-truebeam", mirror="columns"))
    assert (kv.pixels == frame(0).pixels).all() and (mv.pixels == mv_frame(1).pixels[:, ::-1]).all()


@pytest.mark.parametrize(
    ("elements", "source", "angle_deg"),
    [
        ({"ExposureSequence": [dataset(KVP=120)]}, "kv", 280),
        ({"ExposureSequence": [dataset(KVP=2500)]}, "mv", 10),
        ({"KVP": 6}, "mv", 10),
        ({"ManufacturerModelName": "iViewGT"}, "mv", 10),
        ({"RTImageLabel": "MV_0_1"}, "mv", 10),
        ({"RTImageLabel": "MV pair", "KVP": 100}, "kv", 280),
    ],
)
def test_a_dicom_images_beam(tmp_path, elements, source, angle_deg):
    scan = open_scan(write(tmp_path, {"a.dcm": rt_image_file(**elements)}), site("varian-obi", **DICOM_SITE))
    assert (sources(scan), angles(scan)) == ([source], [angle_deg])


def test_the_portals_files_may_be_of_another_format(tmp_path):
    stamp = {"AcquisitionDate": "20231114", "AcquisitionTime": "221320.15"}
    write(tmp_path, {"1.xim": xim_file(1), "2.xim": xim_file(2), "a.dcm": rt_image_file(KVP=6000, **stamp)})
    scan = open_scan(tmp_path, site("varian-truebeam"), portal("varian-truebeam", files="dicom"))
    assert sources(scan) == ["kv", "mv", "kv"]


def elekta_arc(gantry_deg, acquisition=0, mv_from=13):
    """kV at 5 Hz, and later MV between them. `gantry_deg` is a function of time."""
    for k in range(60):
        exposure = {"time_s": k / 10, "acquisition": acquisition, "shape": (4, 128)}
        if k % 2 == 0:
            yield frame(k, (gantry_deg(k / 10) + 90) % 360, **exposure)
        elif k >= mv_from:
            yield mv_frame(k, gantry_deg(k / 10) % 360, **exposure)


def open_elekta(folder, **keys):
    return open_scan(folder, site("elekta-xvi"), portal("elekta-xvi", **keys))


@pytest.mark.parametrize("way", [1, -1])
def test_iviews_clock_is_set_by_the_turning_gantry(tmp_path, way):
    taken = [
        *elekta_arc(lambda t: 350 + 6 * t, mv_from=99),
        *elekta_arc(lambda t: way * (3 * t - 10 + math.sin(t)), acquisition=1),
    ]
    write_scan(tmp_path, "elekta-xvi", taken)
    for before, after in zip(taken, open_elekta(tmp_path), strict=True):
        assert after.exposure.time_s == pytest.approx(before.exposure.time_s, abs=0.01)
        assert after.exposure.view == pytest.approx(before.exposure.view, abs=1e-4)
        assert after.exposure[2::3] == before.exposure[2::3]  # acquisition and source


@pytest.mark.parametrize(
    ("taken", "cause"),
    [
        (lambda: elekta_arc(lambda t: 40.0), "turns less than 5°"),
        (lambda: [*elekta_arc(lambda t: 3 * t), *elekta_arc(lambda t: 3 * t, 1, mv_from=99)], "more than once"),
    ],
)
def test_two_clocks_that_the_gantry_cannot_relate_are_refused(tmp_path, taken, cause):
    write_scan(tmp_path, "elekta-xvi", taken())
    with pytest.raises(InputError, match=f"{cause}.*clock_ahead_s"):
        open_elekta(tmp_path)


def test_the_site_can_relate_the_clocks_and_must_say_how_iview_lies(tmp_path):
    taken = list(elekta_arc(lambda t: 40.0))
    write_scan(tmp_path, "elekta-xvi", taken)
    assert sources(open_elekta(tmp_path, clock_ahead_s=-1.3)) == sources(taken)
    with pytest.raises(InputError, match=r"under `portal`.*`mirror`"):
        open_scan(tmp_path)


def test_a_late_angle_is_brought_up_to_the_exposure(tmp_path):
    true_deg = 357.1 + 0.6 * np.arange(12)
    write_scan(tmp_path, "varian-truebeam", [frame(k, (true_deg[k] - 3) % 360, shape=(4, 4)) for k in range(12)])
    assert angles(open_scan(tmp_path, site("varian-truebeam", angle_delay_ms=500)))[1:] == pytest.approx(
        true_deg[1:] % 360, abs=0.002
    )


@pytest.mark.parametrize(
    ("machine", "portal_path", "clashes"),
    [
        ("varian-truebeam", "/kv", False),
        ("elekta-xvi", "/kv", True),
        ("elekta-xvi", "/kv/mv", True),
        ("elekta-xvi", "/kv/iView", False),
        ("elekta-xvi", "/mv", False),
    ],
)
def test_two_panels_share_a_folder_only_if_their_files_can_be_told_apart(machine, portal_path, clashes):
    assert bool(site(machine, "/kv").clashes_with(portal(machine, portal_path))) == clashes
