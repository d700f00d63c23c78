"""Small frames and files for the readers' tests."""

import io

import numpy as np
import pydicom
import tifffile
from pydicom import Dataset

from kvtrack.frame import Exposure, Frame
from kvtrack.geometry import View, centred_panel
from kvtrack_drivers.imagers.folder_settings import FolderSettings
from kvtrack_drivers.scans import scan_writer

PATIENT_ID, PATIENT_NAME = "Q7741093", "Vasquez^Orla"
MACHINES = ["elekta-xvi", "varian-obi", "varian-truebeam"]
DICOM_SITE = {"files": "dicom", "angle_is": "mv-gantry"}
TIFF_SITE = {
    "files": "tiff",
    "angle_is": "kv-panel",
    "mirror": "none",
    "markers_are": "dark",
    "sad_mm": 1000,
    "sdd_mm": 1500,
    "pitch_mm": 0.388,
    "panel_offset_mm": [0, 0],
    "frame_rate_hz": 10,
}


def noise(seed=0, shape=(96, 128), top=60000):
    return np.random.default_rng(seed).integers(1, top, shape, dtype=np.int32)


def frame(k=0, angle_deg=None, offset_mm=(0.0, 0.0), shape=(96, 128), **exposure):
    """Frame k of a 10 Hz scan on XVI's geometry, which every writer can hold."""
    view = View(30.0 + k if angle_deg is None else angle_deg, 1000.0, 1536.0)
    panel = centred_panel(shape[1], shape[0], 409.6 / shape[1] if shape[1] >= 128 else 0.8, *offset_mm)
    return Frame(Exposure(**{"time_s": k / 10, "view": view} | exposure), panel, noise(k, shape), 65535)


def mv_frame(k=0, angle_deg=None, shape=(64, 128), **exposure):
    """On iView's geometry, which every writer of MV frames can hold."""
    view = View(120.0 + k if angle_deg is None else angle_deg, 1000.0, 1600.0)
    return frame(k, shape=shape, view=view, source="mv", **exposure)


def portal(machine, path=".", **keys):
    conventions = scan_writer.PORTAL_CONVENTIONS[machine]
    return FolderSettings(**{"machine": machine, "path": path, "source": "mv"} | conventions | keys)


def site(machine, path=".", **keys):
    """The settings that read `write_scan`'s files."""
    rate = {"frame_rate_hz": 10} if machine == "varian-obi" else {}
    return FolderSettings(**{"machine": machine, "path": path} | scan_writer.CONVENTIONS[machine] | rate | keys)


def xim_file(k=0, shape=(12, 16), **changes):
    """A property that is changed to None is left out."""
    image = frame(k, shape=shape)
    properties = scan_writer.xim_properties(image) | changes
    return scan_writer.xim_bytes(image, {name: value for name, value in properties.items() if value is not None})


def xml_entry(seq, gantry_deg, **changes):
    fields = {"Seq": seq, "DeltaMs": 182 * seq, "GantryAngle": gantry_deg, "Exposed": True, "UCentre": 0, "VCentre": 0}
    return "<Frame>" + "".join(f"<{name}>{value}</{name}>" for name, value in (fields | changes).items()) + "</Frame>"


def frames_xml(*entries, closed=True):
    opening = f"<ProjectionSet><Patient><ID>{PATIENT_ID}</ID></Patient><Frames>"
    return (opening + "\n".join(entries) + ("</Frames></ProjectionSet>" if closed else "")).encode()


def dataset(**elements):
    result = Dataset()
    result.update({keyword: value for keyword, value in elements.items() if value is not None})
    return result


def dicom_file(preamble=True, **elements):
    content = dataset(
        **{"PatientID": PATIENT_ID, "PatientName": PATIENT_NAME, "SOPClassUID": "1.2.3", "SOPInstanceUID": "1.2.3.4"}
        | elements
    )
    file = io.BytesIO()
    if preamble:
        content.file_meta = pydicom.FileMetaDataset()
        content.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    pydicom.dcmwrite(file, content, implicit_vr=not preamble, little_endian=True, enforce_file_format=preamble)
    return file.getvalue()


def rt_image_file(pixels=None, **changes):
    pixels = noise(shape=(12, 16)) if pixels is None else pixels
    elements = {
        "Modality": "RTIMAGE",
        "AcquisitionDate": "20240102",
        "AcquisitionTime": "101500.25",
        "Rows": pixels.shape[-2],
        "Columns": pixels.shape[-1],
        "BitsAllocated": 16,
        "BitsStored": 16,
        "PixelRepresentation": 0,
        "PixelIntensityRelationshipSign": 1,
        "RadiationMachineSAD": 1000,
        "RTImageSID": 1500,
        "ImagePlanePixelSpacing": [0.5, 0.5],
        "RTImagePosition": [-3.75, 2.75],
        "XRayImageReceptorTranslation": [0, 0, -500],
        "GantryAngle": 10,
        "PixelData": pixels.astype("<u2").tobytes(),
    }
    return dicom_file(**elements | changes)


def tiff_file(pixels=None):
    file = io.BytesIO()
    tifffile.imwrite(file, (noise(shape=(12, 16)) if pixels is None else pixels).astype(np.uint16))
    return file.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def angles(scan):
    """None for a lost frame."""
    return [round(each.exposure.view.angle_deg, 3) if isinstance(each, Frame) else None for each in scan]
