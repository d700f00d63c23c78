"""Whole scans: the writers' round trip, and the messes of real folders."""

import os

import numpy as np
import pytest

from formats.samples import (
    DICOM_SITE,
    MACHINES,
    PATIENT_ID,
    angles,
    frame,
    rt_image_file,
    site,
    tiff_file,
    write,
    xim_file,
)
from kvtrack.errors import InputError
from kvtrack.frame import Couch
from kvtrack.safety.faults import Fault
from kvtrack_drivers.scans.scan import open_scan
from kvtrack_drivers.scans.scan_writer import write_scan


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("step_deg", [45.0, -45.0])
def test_both_directions_come_back_through_every_wrap(tmp_path, machine, step_deg):
    written = [frame(k, (k * step_deg + 0.25) % 360, offset_mm=(-148.0, 1.5)) for k in range(10)]
    write_scan(tmp_path, machine, iter(written))
    scan = open_scan(tmp_path, site(machine))
    assert scan.vendor == machine.split("-")[0]
    for before, after in zip(written, scan, strict=True):
        assert after.exposure.view == pytest.approx(before.exposure.view)
        assert after.exposure.time_s - scan[0].exposure.time_s == pytest.approx(before.exposure.time_s, abs=1e-5)
        assert after.panel == pytest.approx(before.panel)
        assert (after.pixels == before.pixels).all()
        assert after.pixels.dtype == np.int32 and after.pixels.flags.c_contiguous and after.pixels.flags.writeable


@pytest.mark.parametrize("machine", MACHINES)
def test_acquisitions_in_sub_folders_follow_each_other(tmp_path, machine):
    write_scan(tmp_path, machine, [frame(k, acquisition=k // 2, time_s=k / 10 + 5 * (k // 2)) for k in range(22)])
    scan = open_scan(tmp_path, site(machine))
    assert angles(scan) == [30 + k for k in range(22)]
    assert [each.exposure.acquisition for each in scan] == [k // 2 for k in range(22)]


@pytest.mark.parametrize("machine", MACHINES[1:])
def test_varian_frames_hold_the_couch_and_values_past_16_bits(tmp_path, machine):
    written = frame(couch=Couch((-4.0, 120.0, 33.0), (0.0, 0.0, -2.5)))
    written.pixels[5, 5] = 1_000_000
    write_scan(tmp_path, machine, [written])
    read = open_scan(tmp_path, site(machine))[0]
    assert read.pixels[5, 5] == 1_000_000
    assert read.exposure.couch.position_mm == pytest.approx((-4.0, 120.0, 33.0))
    assert read.exposure.couch.rotation_deg[2] == pytest.approx(-2.5)


def test_triggered_frames_after_continuous_ones_leave_no_gap_until_they_stop(tmp_path):
    times_s = [k / 10 for k in range(21)] + [5, 8, 11, 14, 29, 32, 35]
    write_scan(tmp_path, "varian-truebeam", [frame(time_s=time_s, shape=(4, 4)) for time_s in times_s])
    scan = open_scan(tmp_path)
    assert [gap.text(scan[0].exposure.time_s) for gap in scan.gaps] == ["No kV frames from 14.0 s to 29.0 s"]


def test_the_writer_replaces_nothing(tmp_path):
    write_scan(tmp_path, "varian-truebeam", [frame()])
    with pytest.raises(InputError, match="already exists"):
        write_scan(tmp_path, "varian-truebeam", [frame()])


def test_a_messy_folder_gives_its_frames_in_time_order(tmp_path):
    empty = xim_file()[:12] + bytes(40)
    files = {
        "a.xim": xim_file(3),
        "B.XIM": xim_file(0),
        "c.xim": xim_file(2)[:-9],
        "d.xim": xim_file(1),
        "e.xim": empty,
    }
    others = {"notes.txt": "x", "._a.xim": "x", "shot.tif": tiff_file(), "RI.dcm": rt_image_file(), "Scan.xml": "<a/>"}
    write(tmp_path / "Acquisitions" / "77", files | others)
    write(tmp_path / "Calibrations" / "AIR", {"Filter.xim": xim_file(9)})
    scan = open_scan(tmp_path)
    assert angles(scan) == [30, None, 31, 33]
    assert (scan[1].fault, scan[1].name) == (Fault.UNREADABLE_FRAME, "c.xim")
    assert "cut short" in scan[1].cause


def test_a_pipe_named_like_a_frame_does_not_hang(tmp_path):
    os.mkfifo(write(tmp_path, {"1.xim": xim_file()}) / "2.xim")
    assert angles(open_scan(tmp_path)) == [30, None]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"notes.txt": "x"}, "holds no frames"),
        ({"a.xim": xim_file(), "b.his": "x"}, "holds both TrueBeam .xim and XVI .his"),
        ({"a.xim": "not a frame, though long enough for a header"}, "a.xim, byte 0: not a .xim file"),
        ({"patient_1/a.xim": xim_file(), "patient_2/a.xim": xim_file(1)}, "more than one patient"),
    ],
)
def test_folders_that_are_not_one_scan_are_refused(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        open_scan(write(tmp_path, files))


def test_another_machines_settings_are_never_applied(tmp_path):
    with pytest.raises(InputError, match=r"ask for OBI \.hnd"):
        open_scan(write(tmp_path, {"a.xim": xim_file()}), site("varian-obi"))


def test_a_patients_id_in_the_path_stays_out_of_causes(tmp_path):
    folder = write(tmp_path / "patient_data" / f"patient_{PATIENT_ID}" / "IMAGES", {"1.xim": xim_file(), "2.xim": b""})
    assert open_scan(folder)[1].cause.startswith("2.xim, byte 0")
    with pytest.raises(InputError, match=f"patient_{PATIENT_ID}/IMAGES/2.xim"):
        open_scan(folder / "2.xim")


@pytest.mark.parametrize("mirror", ["rows", "columns", "both"])
@pytest.mark.parametrize("kind", ["elekta-xvi", "varian-obi", "dicom"])
def test_mirroring_keeps_the_isocentre_on_the_same_stored_pixel(tmp_path, kind, mirror):
    machine, keys = ("varian-obi", DICOM_SITE) if kind == "dicom" else (kind, {})
    if kind == "dicom":
        write(tmp_path, {"a.dcm": rt_image_file(XRayImageReceptorTranslation=[-2, 1, -500])})
    else:
        write_scan(tmp_path, machine, [frame(offset_mm=(-115.2, 6.4 if kind == "elekta-xvi" else 0.0))])

    def under_isocentre(mirror):
        image = open_scan(tmp_path, site(machine, mirror=mirror, **keys))[0]
        row, column = int(image.panel.isocentre_row), int(image.panel.isocentre_column)
        return sorted(image.pixels[row : row + 2, column : column + 2].flat)

    assert under_isocentre(mirror) == under_isocentre("none") != []
