"""However a file is damaged, the result is a frame with sane geometry, a lost frame or an `InputError`."""

import math
import struct
from contextlib import suppress

import numpy as np
import pytest

from formats.samples import (
    DICOM_SITE,
    PATIENT_ID,
    TIFF_SITE,
    frame,
    frames_xml,
    rt_image_file,
    site,
    tiff_file,
    write,
    xim_file,
    xml_entry,
)
from kvtrack.errors import InputError
from kvtrack.frame import Frame
from kvtrack.plan import Plan
from kvtrack.settings import load
from kvtrack_drivers.plans.centroid_file import read_centroids
from kvtrack_drivers.scans.scan import open_scan
from kvtrack_drivers.scans.scan_writer import his_bytes, hnd_bytes
from kvtrack_drivers.tables.sightings_file import read_sightings
from kvtrack_drivers.tables.trace_file import read_trace

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # pytest undoes the readers' own filter

SMALL = frame(shape=(6, 8))
XML = frames_xml(xml_entry(1, 5))
SAMPLES = {
    "1.xim": (xim_file(shape=(6, 8)), site("varian-truebeam")),
    "1.his": (his_bytes(SMALL), site("elekta-xvi", pitch_mm=0.8)),
    "1.hnd": (hnd_bytes(SMALL), site("varian-obi", panel_offset_mm=[0, 0])),
    "1.dcm": (rt_image_file(SMALL.pixels), site("varian-obi", **DICOM_SITE)),
    "Ch1_1_1_5.tiff": (tiff_file(SMALL.pixels), site("varian-obi", **TIFF_SITE)),
}
TEXTS = [
    (
        read_sightings,
        b"time_s,kv_angle_deg,sad_mm,sdd_mm,u1_mm,v1_mm,acquisition\n0.1,5,1000,1500,1.5,-2,1\n0.2,6,1000,1500,,,1\n",
    ),
    (read_trace, b"0 1 2 3 0 0 0\n0.2 1.5 2 3 0 0 1\n0.4 1 2 3 0 0 0\n"),
    (read_centroids, b"1\nA, B\nSEED A, X= -1.20, Y= 0.50, Z= 2.00\nISOCENTER (cm), X= 0.00, Y= 0.00, Z= 0.00\n"),
    (
        lambda path: load(Plan, path),
        b"label: x\nmarkers:\n- {position_mm: [1, 2.5, -3], shape: sphere, diameter_mm: 2}\n",
    ),
]
NASTY = [
    b"\0\0\0\0",
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\0\0\0\x80",
    b"\xf0\x7f",
    b"e999",
    b"9" * 400,
    *(bytes([c]) for c in b'\n",;-&*!:<['),
]


def mutations(content, count):
    rng = np.random.default_rng(len(content))
    for _ in range(count):
        damaged = bytearray(content)
        for at in rng.integers(0, len(content), rng.integers(1, 4)):
            patch = NASTY[rng.integers(len(NASTY))] if rng.random() < 0.6 else rng.bytes(1)
            damaged[at : at + (len(patch) if rng.random() < 0.8 else 1)] = patch
        yield bytes(damaged)


def frames_in(folder, files, settings):
    try:
        return [each for each in open_scan(write(folder, files), settings) if isinstance(each, Frame)]
    except InputError as error:
        assert PATIENT_ID not in str(error)
        return []


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_cut_at_any_byte_is_never_a_frame(tmp_path, name):
    content, settings = SAMPLES[name]
    assert len(frames_in(tmp_path, {name: content, "_Frames.xml": XML}, settings)) == 1
    assert [end for end in range(len(content)) if frames_in(tmp_path, {name: content[:end]}, settings)] == []


@pytest.mark.parametrize("name", [*SAMPLES, "_Frames.xml"])
def test_fuzzed_frames(tmp_path, name):
    content, settings = SAMPLES.get(name, (XML, SAMPLES["1.his"][1]))
    write(tmp_path, {"_Frames.xml": XML} if name in SAMPLES else {"1.his": SAMPLES["1.his"][0]})
    survivors = [each for damaged in mutations(content, 300) for each in frames_in(tmp_path, {name: damaged}, settings)]
    assert 0 < len(survivors) < 300
    for each in survivors:
        assert all(map(math.isfinite, (each.exposure.time_s, *each.exposure.view, *each.panel)))
        assert 0 <= each.exposure.view.angle_deg <= 360 and each.exposure.view.sdd_mm > each.exposure.view.sad_mm


@pytest.mark.parametrize(("read", "content"), TEXTS, ids=["sightings", "trace", "centroids", "plan"])
def test_fuzzed_texts(tmp_path, read, content):
    accepted = 0
    for damaged in mutations(content, 400):
        with suppress(InputError):
            read(write(tmp_path, {"file": damaged}) / "file")
            accepted += 1
    assert 0 < accepted < 400


@pytest.mark.parametrize(
    ("name", "offset", "claim"),
    [
        ("1.xim", 12, struct.pack("<2i", 2**30, 2**30)),
        ("1.xim", 12, struct.pack("<2i", 4096, 4096)),
        ("1.xim", 32, struct.pack("<i", 2**31 - 1)),
        ("1.his", 16, struct.pack("<3H", 65535, 65535, 65535)),
        ("1.his", 20, struct.pack("<H", 65535)),
        ("1.hnd", 120, struct.pack("<2I", 2**32 - 1, 2**32 - 1)),
        ("1.hnd", 120, struct.pack("<2I", 4096, 4096)),
    ],
)
def test_a_header_that_claims_a_huge_image_is_refused(tmp_path, name, offset, claim):
    content, settings = SAMPLES[name]
    write(tmp_path, {name: content[:offset] + claim + content[offset + len(claim) :], "_Frames.xml": XML})
    with pytest.raises(InputError, match=r"claims|do not suit|cut short"):
        open_scan(tmp_path, settings)
