import io

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid

from formats.samples import (
    DICOM_SITE,
    PATIENT_ID,
    TIFF_SITE,
    angles,
    dataset,
    dicom_file,
    noise,
    rt_image_file,
    site,
    tiff_file,
    write,
)
from kvtrack.errors import InputError
from kvtrack_drivers.scans.scan import open_scan

DICOM, TIFF = site("varian-truebeam", **DICOM_SITE), site("varian-obi", **TIFF_SITE)


@pytest.mark.parametrize("preamble", [True, False])
def test_an_rt_images_geometry(tmp_path, preamble):
    content = rt_image_file(preamble=preamble, XRayImageReceptorTranslation=[-150, 2, -500], PatientSupportAngle=350)
    scan = open_scan(
        write(tmp_path, {f"RI.{PATIENT_ID}.kV.dcm": content, "RP.dcm": dicom_file(Modality="RTPLAN")}), DICOM
    )
    (image,) = scan
    assert image.exposure.view == (280, 1000, 1500)
    assert image.panel == pytest.approx((0.5, 7.5 + 300, 5.5 + 4))
    assert image.exposure.couch.rotation_deg[2] == -10
    assert image.exposure.name == "RI.***.kV.dcm"
    assert (image.pixels == noise(shape=(12, 16))).all()


@pytest.mark.parametrize(
    ("machine", "meaning", "expected"),
    [("elekta-xvi", "mv-gantry", 100), ("varian-obi", "kv-source", 10), ("varian-obi", "kv-panel", 190)],
)
def test_the_site_says_whose_angle_it_is(tmp_path, machine, meaning, expected):
    settings = site(machine, files="dicom", angle_is=meaning)
    assert angles(open_scan(write(tmp_path, {"a.dcm": rt_image_file()}), settings)) == [expected]


def test_an_inverted_image_comes_out_with_dark_markers(tmp_path):
    write(tmp_path, {"a.dcm": rt_image_file(PixelIntensityRelationshipSign=-1)})
    assert (open_scan(tmp_path, DICOM)[0].pixels == 65535 - noise(shape=(12, 16))).all()


def test_each_frame_of_a_multi_frame_image_needs_its_own_angle(tmp_path):
    pixels = noise(shape=(3, 12, 16))
    exposures = [dataset(ReferencedFrameNumber=3, GantryAngle=93), dataset(ReferencedFrameNumber=1, GantryAngle=91)]
    write(tmp_path, {"a.dcm": rt_image_file(pixels, NumberOfFrames=3, FrameTime=125, ExposureSequence=exposures)})
    scan = open_scan(tmp_path, DICOM)
    assert angles(scan) == [1, None, 3] and (scan[2].pixels == pixels[2]).all()
    assert scan[2].exposure.time_s - scan[0].exposure.time_s == 0.25


@pytest.mark.parametrize("signed", [0, 1])
def test_bits_above_those_stored_are_dropped(tmp_path, signed):
    pixels = noise(shape=(12, 16), top=2048)
    write(tmp_path, {"a.dcm": rt_image_file(pixels | 0x9000, BitsStored=12, PixelRepresentation=signed)})
    assert (open_scan(tmp_path, DICOM)[0].pixels == pixels).all()


ENCODERS = {
    uid.JPEGLosslessSV1: lambda pixels: imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=16),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda pixels: imagecodecs.jpeg2k_encode(pixels, codecformat="J2K", reversible=True),
}


@pytest.mark.parametrize(
    "syntax",
    [*ENCODERS, uid.RLELossless, uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian],
    ids=lambda syntax: syntax.keyword,
)
def test_compressed_images_give_the_same_pixels_and_a_cut_one_gives_none(tmp_path, syntax):
    pixels, exposures = noise(shape=(2, 48, 64)), [dataset(ReferencedFrameNumber=k, GantryAngle=k) for k in (1, 2)]
    grey = {"SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2"}
    plain = rt_image_file(pixels, NumberOfFrames=2, FrameTime=125, ExposureSequence=exposures, **grey)
    image, file = pydicom.dcmread(io.BytesIO(plain)), io.BytesIO()
    if syntax == uid.RLELossless:
        image.compress(syntax)
    elif syntax in ENCODERS:
        image.PixelData = pydicom.encaps.encapsulate([bytes(ENCODERS[syntax](each)) for each in pixels.astype("u2")])
        image["PixelData"].VR = "OB"
    elif not syntax.is_little_endian:
        image.PixelData = pixels.astype(">u2").tobytes()
    image = pydicom.Dataset({element.tag: element for element in image})
    image.file_meta = pydicom.FileMetaDataset()
    image.file_meta.TransferSyntaxUID = syntax
    pydicom.dcmwrite(file, image, enforce_file_format=True)
    scan = open_scan(write(tmp_path, {"a.dcm": file.getvalue()}), DICOM)
    assert np.array_equal([each.pixels for each in scan], pixels)
    with pytest.raises(InputError, match="cut short"):
        open_scan(write(tmp_path, {"a.dcm": file.getvalue()[:-40]}), DICOM)


@pytest.mark.parametrize("compression", ["tiff_lzw", "tiff_adobe_deflate", "packbits"])
def test_a_compressed_tiff(tmp_path, compression):
    pixels = noise(shape=(12, 16))
    Image.fromarray(pixels.astype("u2")).save(tmp_path / "Ch1_1_1_0.tiff", compression=compression)
    assert (open_scan(tmp_path, TIFF)[0].pixels == pixels).all()


def test_images_are_taken_in_time_order(tmp_path):
    stamps = {"a.dcm": "101501", "b.dcm": "101500.5", "c.dcm": "101501.5"}
    write(tmp_path, {name: rt_image_file(AcquisitionTime=stamp) for name, stamp in stamps.items()})
    assert [image.exposure.name for image in open_scan(tmp_path, DICOM)] == ["b.dcm", "a.dcm", "c.dcm"]


@pytest.mark.parametrize(
    ("content", "settings", "cause"),
    [
        (rt_image_file(), None, "`machine`.*`angle_is`"),
        (rt_image_file(PixelIntensityRelationshipSign=None), DICOM, "markers_are"),
        (rt_image_file(XRayImageReceptorTranslation=None), DICOM, "panel_offset_mm"),
        (rt_image_file(RTImageSID=""), DICOM, "sdd_mm"),
        (rt_image_file(RTImageSID=1577).replace(b"1577.0", b"far   "), DICOM, "sdd_mm"),
        (rt_image_file(RTImageSID=150), DICOM, "150 mm, outside"),
        (rt_image_file(GantryAngle=None), DICOM, "no angle"),
        (rt_image_file(XRayImageReceptorAngle=90), DICOM, "turned or tilted"),
        (rt_image_file(RTImagePlane="NON_NORMAL"), DICOM, "turned or tilted"),
        *(
            (rt_image_file(**{angle: 45.5}).replace(b"45.5", b"45,5"), DICOM, f"{angle} is not a number")
            for angle in ("XRayImageReceptorAngle", "PatientSupportAngle")
        ),
        (rt_image_file(BitsStored=12, HighBit=15), DICOM, "HighBit do not agree"),
        (dicom_file(Modality="CT"), None, "holds no frames, but a CT slice"),
        (rt_image_file(ImagePlanePixelSpacing=[0.5, 0.6]), DICOM, "not square"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_rt_image_in_doubt_is_refused(tmp_path, content, settings, cause):
    with pytest.raises(InputError, match=cause):
        open_scan(write(tmp_path, {"a.dcm": content}), settings)


def test_tiffs_are_ordered_by_run_and_frame_number(tmp_path):
    names = ["Ch1_2_0_-170.5.tiff", "Ch1_1_10_181.25.tiff", "Ch1_1_9_180.TIF", "Ch1_1_11.tiff", "Ch2_1_9_5.tiff"]
    scan = open_scan(write(tmp_path, dict.fromkeys(names, tiff_file())), TIFF)
    assert angles(scan) == [0, 1.25, 9.5, None]
    assert scan[1].exposure.time_s - scan[0].exposure.time_s == pytest.approx(0.1)
    assert (scan[0].exposure.acquisition, scan[2].exposure.acquisition) == (0, 1)


def test_a_tiffs_extra_rows_must_be_accounted_for(tmp_path):
    pixels = noise(shape=(14, 16))
    write(tmp_path, {"Ch1_1_1_0.tiff": tiff_file(pixels)})
    with pytest.raises(InputError, match="image_rows"):
        open_scan(tmp_path, TIFF)
    image = open_scan(tmp_path, TIFF.model_copy(update={"image_rows": 12, "markers_are": "bright"}))[0]
    assert np.array_equal(image.pixels, 65535 - pixels[:12]) and image.panel.isocentre_row == 5.5


def test_whole_seconds_padded_with_zeros_are_not_a_fine_time(tmp_path):
    stamps = ["101500.000000"] * 3 + ["101501.000000"]
    write(tmp_path, {f"{k}.dcm": rt_image_file(AcquisitionTime=at, InstanceNumber=k) for k, at in enumerate(stamps)})
    scan = open_scan(tmp_path, site("varian-truebeam", frame_rate_hz=4, **DICOM_SITE))
    assert [image.exposure.time_s - scan[0].exposure.time_s for image in scan] == [0, 0.25, 0.5, 0.75]


def test_files_named_after_their_patient_are_masked_even_if_damaged(tmp_path):
    write(tmp_path, {f"{PATIENT_ID}_VASQUEZ_{k}.dcm": rt_image_file()[:end] for k, end in enumerate((300, None))})
    lost, image = open_scan(tmp_path, DICOM)
    assert (lost.name, image.exposure.name) == ("***_***_0.dcm", "***_***_1.dcm")
    assert lost.cause.startswith(lost.name)
