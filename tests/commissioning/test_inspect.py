import pytest
from typer.testing import CliRunner

from formats.samples import PATIENT_ID, frame, rt_image_file, write, xim_file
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
