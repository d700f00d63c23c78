import pytest
from typer.testing import CliRunner

from formats.samples import PATIENT_ID, dicom_file, frame, mv_frame, rt_image_file, write, xim_file
from kvtrack.errors import InputError
from kvtrack_drivers.scans.scan_writer import write_scan
from kvtrack_tools.cli import build_app


def inspect(*words):
    output = CliRunner().invoke(build_app("inspect"), ["inspect", *map(str, words)], catch_exceptions=False).output
    assert PATIENT_ID not in output and "Vasquez" not in output
    return " ".join(output.split())


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_scan_with_a_damaged_frame(tmp_path):
    folder = tmp_path / f"patient_{PATIENT_ID}"
    write_scan(folder, "elekta-xvi", [frame(k, 10.0 - 5 * k, offset_mm=(-115, 0)) for k in range(5)])
    next(folder.rglob("00003*")).write_bytes(b"x")
    write(tmp_path, {"inspect.png": "mine"})
    output = inspect(folder)
    assert "Format XVI .his Frames 5, of which 4 can be tracked" in output
    assert "at 10 Hz; kV source from 10.0° to 350.0°, turning 20° anticlockwise" in output
    assert "Source to panel 1536.0 mm Panel's middle u -115.0 mm, v 0.0 mm from the isocentre (half fan)" in output
    assert "Not usable 00003.2.25.1.his: cut short" in output
    assert (tmp_path / "inspect.png").read_text() == "mine"
    assert (tmp_path / "inspect-2.png").read_bytes().startswith(b"\x89PNG")


def test_mv_frames_and_gaps_are_shown(tmp_path):
    taken = [frame(0), mv_frame(1), *(frame(k) for k in (2, 3, 4, 54))]
    write_scan(tmp_path / "scan", "varian-truebeam", taken)
    output = inspect("scan")
    assert "kV panel 5 frames" in output and "MV panel 1 frame Acquisition 1 1 frame; MV source at 121.0°" in output
    assert "Source to panel 1600.0 mm" in output and "No kV frames from 0.4 s to 5.4 s" in output


@pytest.mark.parametrize("name", ["CT.1.dcm", "IM0001"])
def test_a_ct_slice_is_recognised(tmp_path, name):
    write(tmp_path, {f"ct/{name}": dicom_file(Modality="CT")})
    for path in ("ct", f"ct/{name}"):
        with pytest.raises(InputError, match="a CT slice; kvtrack needs the projections"):
            inspect(path)


def test_a_single_file_that_needs_settings_is_still_shown(tmp_path):
    write(tmp_path, {"a.xim": xim_file(ImageFlipped=1), "b.dcm": rt_image_file()})
    assert "Needs setting mirror_when_flipped" in inspect("a.xim")
    write(
        tmp_path,
        {"site.yaml": "imager: {driver: folder, machine: varian-obi, path: ., files: dicom, angle_is: mv-gantry}"},
    )
    assert "kV source at 280.0°" in inspect("b.dcm", "--site", "site.yaml")
    with pytest.raises(InputError, match="already exists"):
        inspect("a.xim", "--picture", "b.dcm")
    inspect("a.xim", "--picture", "new/a.png")
    assert (tmp_path / "new/a.png").read_bytes().startswith(b"\x89PNG")
