import math
import struct

import numpy as np
import pytest

from formats.samples import angles, noise, site, write, xim_file
from kvtrack.errors import InputError
from kvtrack.geometry import project, to_pixel
from kvtrack.safety.faults import Fault
from kvtrack_drivers.scans.scan import open_scan

UNSET = 3.4028234663852886e38


def read(folder, content, **keys):
    """Beside a good frame, so that a bad one is lost rather than the scan refused."""
    write(folder, {"1.xim": xim_file(), "2.xim": content})
    return open_scan(folder, site("varian-truebeam", **{"panel_lng_sign": None} | keys))[1]


def test_centimetres_and_varians_angle_scale(tmp_path):
    stored = {"GantryRtn": 314.97, "KVSourceRtn": 404.97, "KVDetectorVrt": -80.0, "KVDetectorLat": -16.0}
    image = read(tmp_path, xim_file(1, PixelWidth=0.04, PixelHeight=0.04, **stored))
    assert image.exposure.view == pytest.approx((135.03, 1000, 1800))
    assert image.panel == pytest.approx((0.4, 7.5 + 400, 5.5))


def test_the_couch_moves_the_patient_down_with_vrt(tmp_path):
    stored = {"CouchLat": 100.5, "CouchLng": 90.0, "CouchVrt": 111.0, "CouchRtn": 180.0, "CouchPit": UNSET}
    assert read(tmp_path, xim_file(1, CouchRol=359.0, **stored)).exposure.couch[:2] == ((1005, 900, -1110), (0, -1, 0))


@pytest.mark.parametrize("changes", [{"KVSourceRtn": 0.0}, {"KVSourceRtn": UNSET}, {"GantryRtn": None}])
def test_either_angle_is_enough(tmp_path, changes):
    assert angles([read(tmp_path, xim_file(1, **changes))]) == [31]


@pytest.mark.parametrize(
    ("changes", "fault", "cause"),
    [
        ({"GantryRtn": UNSET, "KVSourceRtn": 0.0}, Fault.MISSING_ANGLE, "no angle"),
        ({"GantryRtn": math.nan, "KVSourceRtn": None}, Fault.MISSING_ANGLE, "no angle"),
        ({"KVSourceRtn": 12.0}, Fault.MISSING_ANGLE, "disagree"),
        ({"KVSourceVrt": UNSET}, Fault.UNREADABLE_FRAME, "source-axis distance is not set"),
        ({"KVSourceVrt": 1000.0}, Fault.UNREADABLE_FRAME, "1e+04 mm, outside"),
        ({"KVDetectorVrt": 0.0}, Fault.UNREADABLE_FRAME, "source-detector distance"),
        ({"KVDetectorLat": UNSET}, Fault.UNREADABLE_FRAME, "position is not set"),
        ({"PixelWidth": 0.00388, "PixelHeight": 0.00388}, Fault.UNREADABLE_FRAME, "pixel pitch"),
        ({"PixelWidth": 0.04}, Fault.UNREADABLE_FRAME, "differ"),
        ({"KVDetectorRtn": 10.0}, Fault.UNREADABLE_FRAME, "turned or tilted (KVDetectorRtn is 10.0°)"),
        ({"KVDetectorPitch": 358.0}, Fault.UNREADABLE_FRAME, "turned or tilted (KVDetectorPitch is -2.0°)"),
        ({"CouchRtn": math.nan}, Fault.UNREADABLE_FRAME, "CouchRtn is not an angle"),
        ({"ImageSourceType": 3}, Fault.UNREADABLE_FRAME, "neither 1 (MV) nor 2 (kV)"),
        ({"StartTime": 2**31 - 1}, Fault.UNREADABLE_FRAME, "no time"),
    ],
)
def test_unset_or_absurd_geometry_loses_the_frame(tmp_path, changes, fault, cause):
    lost = read(tmp_path, xim_file(1, **changes))
    assert lost.fault == fault and cause in lost.cause


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"ImageFlipped": 1}, "mirror_when_flipped"),
        ({"KVDetectorLng": 0.5}, "panel_lng_sign"),
        ({"KVSourceLat": 0.2}, "source_lat_mm_per_unit"),
        ({"KVSourceLng": 0.2}, "source_lng_mm_per_unit"),
    ],
)
def test_an_unconfirmed_sign_is_asked_for(tmp_path, changes, key):
    with pytest.raises(InputError, match=key):
        read(tmp_path, xim_file(1, **changes))


def test_site_signs_are_applied(tmp_path):
    image = read(
        tmp_path, xim_file(1, ImageFlipped=1, KVDetectorLng=0.4), mirror_when_flipped="rows", panel_lng_sign=-1
    )
    assert (image.pixels == noise(1, (12, 16))[::-1]).all() and image.pixels.flags.c_contiguous
    assert image.panel.isocentre_row == pytest.approx(5.5 - 4 / 0.8)


def test_a_source_offset_is_applied_exactly_once(tmp_path):
    stored = {"GantryRtn": 90.0, "KVSourceRtn": 180.0, "KVSourceLat": 0.2, "KVSourceLng": 0.1}
    image = read(tmp_path, xim_file(1, **stored), source_lat_mm_per_unit=10, source_lng_mm_per_unit=-10)
    source, point = np.array([2.0, -1.0, 1000.0]), np.array([15.0, -10.0, 30.0])
    u_mm, v_mm, _ = source + (point - source) * 1536 / (1000 - point[2])
    expected = (7.5 + u_mm / 0.8, 5.5 - v_mm / 0.8)
    assert to_pixel(*project(*point, image.exposure.view), image.panel) == pytest.approx(expected, abs=0.07)


@pytest.mark.parametrize("dtype", ["<u2", "<i4"])
def test_uncompressed_pixels_and_text_properties(tmp_path, dtype):
    pixels, compressed = noise(4, (12, 16)).astype(dtype), xim_file(1)
    first = compressed.index(b"AcquisitionId") - 4
    (count,) = struct.unpack_from("<i", compressed, first - 4)
    header = struct.pack("<8s7i", b"VMS.XI", 2, 16, 12, 16, pixels.itemsize, 0, pixels.nbytes)
    histogram, text = struct.pack("<3i", 2, 7, 7), struct.pack("<i5s2i3s", 5, b"Notes", 2, 3, b"abc")
    content = header + pixels.tobytes() + histogram + struct.pack("<i", count + 1) + text + compressed[first:]
    assert (read(tmp_path, content).pixels == pixels).all()
