"""The readers and writers against itk-rtk and pylinac, pixel for pixel: `pytest -m oracle`.

Real .xim, .hnd and .his files under the folder that KVTRACK_REAL_FRAMES names are compared too.
"""

import os
from pathlib import Path

import numpy as np
import pytest

from formats.samples import frame, site
from kvtrack_drivers.files import reading
from kvtrack_drivers.images.conventions import Conventions
from kvtrack_drivers.scans.scan import open_scan
from kvtrack_drivers.scans.scan_index import index_scan
from kvtrack_drivers.scans.scan_writer import write_scan

pytestmark = [pytest.mark.oracle, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

SUFFIXES = {"elekta-xvi": ".his", "varian-obi": ".hnd", "varian-truebeam": ".xim"}
REAL_FOLDER = os.environ.get("KVTRACK_REAL_FRAMES")
REAL_FILES = (
    sorted(path for path in Path(REAL_FOLDER).rglob("*") if path.suffix in SUFFIXES.values()) if REAL_FOLDER else []
)


def compare(path):
    import itk
    from pylinac.core.image import XIM

    header = index_scan(path, Conventions()).frames[0].header
    with reading(path) as file:
        ours = header.read_pixels(file)
    reader = itk.ImageFileReader[itk.Image[itk.UI, 2]].New(FileName=str(path))
    reader.SetImageIO(getattr(itk.RTK, f"{path.suffix[1:].title()}ImageIO").New())
    reader.Update()
    assert np.array_equal(itk.array_from_image(reader.GetOutput()), 65535 - ours if path.suffix == ".his" else ours)
    assert header.pitch_mm == pytest.approx(reader.GetOutput().GetSpacing()[0])
    if path.suffix == ".xim":
        theirs = XIM(path)
        assert np.array_equal(theirs.array, ours)
        assert header.angle_deg == pytest.approx((90 - theirs.properties["GantryRtn"]) % 360)


@pytest.mark.parametrize("machine", SUFFIXES)
def test_written_frames(tmp_path, machine):
    image = frame(shape=(256, 256))
    image.pixels[:100] //= 1000
    image.pixels[100:200] //= 10
    image.pixels[7, 7] = 60_000 if machine == "elekta-xvi" else 900_000
    write_scan(tmp_path, machine, [image])
    compare(next(tmp_path.rglob(f"*{SUFFIXES[machine]}")))


@pytest.mark.parametrize("path", REAL_FILES, ids=lambda path: path.name)
def test_real_frames(path):
    compare(path)


def test_frames_xml(tmp_path):
    import itk

    write_scan(tmp_path, "elekta-xvi", [frame(k, 200.0 + 70 * k, offset_mm=(-115.0, k)) for k in range(4)])
    reader = itk.RTK.ElektaXVI5GeometryXMLFileReader.New()
    reader.SetFilename(str(next(tmp_path.rglob("_Frames.xml"))))
    reader.GenerateOutputInformation()
    theirs, ours = reader.GetGeometry(), list(open_scan(tmp_path, site("elekta-xvi")))
    # RTK takes GantryAngle as the source's.
    source_degs = (np.degrees(theirs.GetGantryAngles()) + 90) % 360
    assert [image.exposure.view.angle_deg for image in ours] == pytest.approx(source_degs)
    columns = 63.5 - np.array(theirs.GetProjectionOffsetsX()) / 3.2
    assert [image.panel.isocentre_column for image in ours] == pytest.approx(columns)
