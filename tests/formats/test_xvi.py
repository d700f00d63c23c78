import struct

import pytest

from formats.samples import angles, frame, frames_xml, noise, site, write, xml_entry
from kvtrack.errors import InputError
from kvtrack.safety.faults import Fault
from kvtrack_drivers.images.frames_xml import FramesXml
from kvtrack_drivers.scans.scan import open_scan
from kvtrack_drivers.scans.scan_writer import his_bytes


def scan_of(folder, numbers, xml, settings=None):
    files = {f"{k:05}.1.2.3.his": his_bytes(frame(k)) for k in numbers}
    return open_scan(write(folder, files | {"_Frames.xml": xml}), settings)


def test_the_angle_is_the_mv_gantrys_and_the_centre_is_the_isocentres(tmp_path):
    xml = frames_xml(xml_entry(1, -180, UCentre=115.2, VCentre=-3.2), xml_entry(2, 180), xml_entry(3, "-90,5"))
    scan = scan_of(tmp_path, [1, 2, 3], xml)
    assert angles(scan) == [270, 270, 359.5]
    assert scan[0].panel == pytest.approx((3.2, 63.5 + 36, 47.5 - 1))
    assert scan[1].exposure.time_s == 0.364


def test_the_site_can_overrule_the_angle_and_the_centre(tmp_path):
    settings = site("elekta-xvi", angle_is="kv-source", panel_offset_mm=[-6.4, 0])
    scan = scan_of(tmp_path, [1], frames_xml(xml_entry(1, -10, UCentre=50)), settings)
    assert angles(scan) == [350] and scan[0].panel.isocentre_column == pytest.approx(65.5)


def test_frames_are_paired_by_number_and_never_by_position(tmp_path):
    entries = [xml_entry(5, 50), xml_entry(1, 10), xml_entry(2, 20), xml_entry(3, 30, Exposed=False), xml_entry(6, 60)]
    scan = scan_of(tmp_path, [2, 3, 4, 5, 7], frames_xml(*entries))
    assert angles(scan) == [110, None, 140, None]
    assert scan[1].fault == scan[3].fault == Fault.MISSING_ANGLE


def test_pauses_and_listed_files_that_are_missing_are_gaps_at_their_true_times(tmp_path):
    entries = [xml_entry(k, k, DeltaMs=200 * k + 15_000 * (k > 9), Exposed=k != 8) for k in range(1, 15)]
    scan = scan_of(tmp_path, [2, 3, 6, 7, 9, 10, 11, 12], frames_xml(*entries))
    assert [gap.text() for gap in scan.gaps] == [
        "No kV frames before the first frame: _Frames.xml lists Seq 1, but its file is missing",
        "No kV frames from 0.6 s to 1.2 s: _Frames.xml lists 2 frames (Seq 4 to 5), but their files are missing",
        "No kV frames from 1.8 s to 17.0 s",
        "No kV frames after the last frame: _Frames.xml lists 2 frames (Seq 13 to 14), but their files are missing",
    ]
    assert scan[-1].exposure.time_s == 17.4 and not open_scan(tmp_path / "00002.1.2.3.his").gaps


@pytest.mark.parametrize("second", [xml_entry(2, "NaN"), xml_entry(2, ""), xml_entry(2, 5) + xml_entry(2, 6)])
def test_an_angle_in_doubt_is_missing(tmp_path, second):
    assert angles(scan_of(tmp_path, [1, 2], frames_xml(xml_entry(1, 0), second))) == [90, None]


def test_tags_that_an_anonymiser_damaged(tmp_path):
    xml = frames_xml(xml_entry(1, 10, UCentre=3.2)).replace(b"Angle", b"ngle").replace(b"Centre", b"entre")
    scan = scan_of(tmp_path, [1], xml)
    assert angles(scan) == [100] and scan[0].panel.isocentre_column == pytest.approx(64.5)
    with pytest.raises(InputError, match="position is not set"):
        scan_of(tmp_path, [1], xml.replace(b"Uentre", b"entre").replace(b"Ventre", b"entre"))


def test_a_multi_frame_file(tmp_path):
    content = bytearray(his_bytes(frame(1)) + his_bytes(frame(2))[100:])
    struct.pack_into("<H", content, 20, 2)
    scan = open_scan(
        write(tmp_path, {"CINE.HIS": content, "_frames.xml": frames_xml(xml_entry(1, 1), xml_entry(2, 2))})
    )
    assert angles(scan) == [91, 92] and (scan[1].pixels == noise(2)).all()


def test_scans_with_no_usable_xml_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"no _Frames\.xml beside it"):
        open_scan(write(tmp_path, {"00001.1.2.3.his": his_bytes(frame())}))
    for xml, cause in (
        (b'<!DOCTYPE a [<!ENTITY b "c">]><a/>', "document type"),
        (b"<a>" * 99, "nested"),
        (b"<a><>", "XML"),
    ):
        with pytest.raises(InputError, match=cause):
            scan_of(tmp_path, [1], xml)


def test_two_acquisitions_cannot_share_one_xml(tmp_path):
    with pytest.raises(InputError, match="frame 1 is also in"):
        scan_of(write(tmp_path, {"00001.9.9.his": his_bytes(frame())}), [1], frames_xml(xml_entry(1, 0)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_xml_that_grows_by_any_amount_gives_only_whole_entries(tmp_path, encoding):
    text = frames_xml(*(xml_entry(k, k + 0.125) for k in (1, 2, 3))).decode()
    content, listing = text.encode(encoding), FramesXml(tmp_path / "_Frames.xml")
    for end in [*range(0, len(content), 7), len(content)]:
        (tmp_path / "_Frames.xml").write_bytes(content[:end])
        listing.refresh()
        whole = content[:end].decode(encoding, "ignore").count("</Frame>")
        assert [entry.gantry_deg for entry in listing.entries.values()] == [1.125, 2.125, 3.125][:whole]


def test_an_xml_that_is_rewritten_is_followed(tmp_path):
    listing = FramesXml(tmp_path / "_Frames.xml")
    for gantry_degs in ([1], [1, 2], [1, 2, 3], [7, 8, 9, 10], [4]):
        write(tmp_path, {"_Frames.xml": frames_xml(*(xml_entry(k, deg) for k, deg in enumerate(gantry_degs, 1)))})
        listing.refresh()
        assert [entry.gantry_deg for entry in listing.entries.values()] == gantry_degs
