import struct

import pytest
from pydantic import ValidationError

from formats.samples import PATIENT_ID, angles, frame, noise, site, write
from kvtrack.errors import InputError
from kvtrack_drivers.scans.scan import open_scan
from kvtrack_drivers.scans.scan_writer import hnd_bytes

OBI = site("varian-obi", panel_lng_sign=None)


def info(**changes):
    fields = {
        "CalibratedSAD": 1000.5,
        "CalibratedSID": 1535,
        "CalibratedDetectorOffsetX": 1.6,
        "CalibratedDetectorOffsetY": 0,
        "DetectorPosLat": -147.2,
        "FanType": "FullFan",
    }
    inner = "".join(f"<{name}>{value}</{name}>" for name, value in (fields | changes).items())
    return f"<ProjectionInfo><Geometry>{inner}</Geometry></ProjectionInfo>"


def scan_of(folder, frames, settings=OBI, **changes):
    files = {f"Scan0/Proj_{k:05}.hnd": hnd_bytes(image) for k, image in frames.items()}
    return open_scan(write(folder, files | {"ProjectionInfo.xml": info(**changes)}) / "Scan0", settings)


def times(scan):
    return [round(each.exposure.time_s - scan[0].exposure.time_s, 3) for each in scan]


@pytest.mark.parametrize(("fan", "column"), [("FullFan", 63.5 - 0.5), ("HalfFan", 63.5 + 45.5)])
def test_the_lateral_position_counts_only_in_half_fan(tmp_path, fan, column):
    image = scan_of(tmp_path, {0: frame()}, FanType=fan)[0]
    assert image.panel.isocentre_column == pytest.approx(column)
    assert image.exposure.view == (30, 1000.5, 1535)


def test_time_is_counted_so_that_a_missing_file_or_a_pause_leaves_a_gap(tmp_path):
    frames = {0: frame(0), 1: frame(1), 4: frame(4), 5: frame(5, time_s=40.0), 6: frame(6, time_s=40.1)}
    assert times(scan_of(tmp_path, frames)) == [0, 0.1, 0.4, 40, 40.1]


def test_frames_over_a_second_apart_need_no_rate(tmp_path):
    frames = {k: frame(k, time_s=3.0 * k) for k in range(3)}
    assert times(scan_of(tmp_path, frames, site("varian-obi", frame_rate_hz=None))) == [0, 3, 6]


@pytest.mark.parametrize(
    ("settings", "changes", "cause"),
    [
        (None, {}, "`mirror`.*`frame_rate_hz`"),
        (site("varian-obi", frame_rate_hz=2), {}, "do not fit the site's frame_rate_hz"),
        (OBI, {"CalibratedDetectorOffsetY": 2}, "panel_lng_sign"),
        (OBI, {"CalibratedDetectorOffsetX": "n/a"}, "panel_offset_mm"),
        (OBI, {"FanType": "Quarter"}, "panel_offset_mm"),
        (OBI, {"CalibratedSAD": 100}, "source-axis distance is 100 mm"),
        (OBI, {"CalibratedSID": 1800}, "not the one in ProjectionInfo"),
    ],
)
def test_what_is_unknown_or_contradictory_is_refused(tmp_path, settings, changes, cause):
    with pytest.raises(InputError, match=cause):
        scan_of(tmp_path, {k: frame(k) for k in range(12)}, settings, **changes)


def test_a_site_file_for_obi_must_give_the_row_direction():
    with pytest.raises(ValidationError, match="mirror"):
        site("varian-obi", mirror=None)


def test_an_unset_angle_is_missing_and_the_patient_is_not_read(tmp_path):
    content = bytearray(hnd_bytes(frame(1)))
    struct.pack_into("<d", content, 432, 99999999.0)
    struct.pack_into("16s", content, 60, PATIENT_ID.encode())
    scan = scan_of(write(tmp_path, {"Scan0/Proj_00001.hnd": content}), {0: frame()})
    assert angles(scan) == [30, None] and PATIENT_ID not in repr(list(scan))


def test_hnc_with_no_xml_takes_centimetres_from_its_header(tmp_path):
    write(tmp_path, {"Proj_0.hnc": hnd_bytes(frame())[:512] + noise(3).astype("<u2").tobytes()})
    image = open_scan(tmp_path, site("varian-obi", panel_offset_mm=[0, 0], mirror="columns"))[0]
    assert image.exposure.view == pytest.approx((30, 1000, 1536))
    assert (image.pixels == noise(3)[:, ::-1]).all()
