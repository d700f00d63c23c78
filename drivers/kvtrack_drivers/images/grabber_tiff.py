"""A frame grabber's TIFF, named Ch1_<run>_<frame>_<angle>.tiff. The site file gives everything else."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import tifffile

from kvtrack.frame import Counts
from kvtrack_drivers.files import Cursor, Malformed, check_image_size
from kvtrack_drivers.images.conventions import VENDORS, Conventions, source_angle_deg
from kvtrack_drivers.images.header import Header, plausible_angle

logging.getLogger("tifffile").disabled = True

_NAME = re.compile(r"_(?P<run>\d{1,9})_(?P<frame>\d{1,9})_(?P<angle>[+-]?\d{1,3}([.,]\d+)?)$", re.ASCII)
_OTHER_CHANNEL = re.compile(r"(?i)ch[02-9]_")


def describe(file: BinaryIO, name: str, site: Conventions) -> list[Header]:
    if _OTHER_CHANNEL.match(name):
        return []
    with _first_page(file) as page:
        (stored_rows, columns), most = page.shape, int(np.iinfo(page.dtype).max)
    rows = site.image_rows or stored_rows
    if rows > stored_rows:
        raise Malformed(f"has {stored_rows} rows, fewer than the site's image_rows")
    read_pixels = partial(_read_pixels, rows, most if site.markers_are == "bright" else None)
    header = Header(columns, rows, site.full_scale or most, read_pixels)
    if stored_rows not in (columns, columns * 3 // 4):
        header.need("image_rows", site.image_rows, "the last rows may not be picture")
    because = "a TIFF does not say"
    header.need("markers_are", site.markers_are, because)
    header.mirror = header.need("mirror", site.mirror, because) or "none"
    header.sad_mm = header.need("sad_mm", site.sad_mm, because)
    header.sdd_mm = header.need("sdd_mm", site.sdd_mm, because)
    header.pitch_mm = header.need("pitch_mm", site.pitch_mm, because)
    header.use_site_offset(site, because)
    machine, meaning = header.need("machine", site.machine, because), header.need("angle_is", site.angle_is, because)
    header.why_no_angle = "its name does not end in _<run>_<frame>_<angle>"
    if parts := _NAME.search(name.rpartition(".")[0]):
        header.series, header.number = int(parts["run"]), int(parts["frame"])
        angle_deg = plausible_angle(float(parts["angle"].replace(",", ".")))
        if angle_deg is not None and machine and meaning:
            header.angle_deg = source_angle_deg(angle_deg, meaning, VENDORS[machine], "kv")
    return [header]


@contextmanager
def _first_page(file: BinaryIO) -> Iterator[Any]:
    """Checked to be a whole grey image of a sane size. tifffile may raise anything on a damaged file."""
    cursor = Cursor(file)
    file.seek(0)
    try:
        with tifffile.TiffFile(file, name="frame.tiff", _multifile=False) as tiff:
            page = tiff.pages.first
            if len(page.shape) != 2 or page.dtype not in (np.uint8, np.uint16):
                raise Malformed("only 8-bit and 16-bit grey images are read")
            check_image_size(page.shape[1], page.shape[0])
            if page.is_tiled:
                check_image_size(page.tilewidth, page.tilelength)
            if not all(page.dataoffsets) or not all(page.databytecounts):
                raise Malformed("cut short in the pixels")
            cursor.skip(max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))), "pixels")
            yield page
    except Malformed:
        raise
    except Exception:
        raise Malformed("damaged, cut short, or not a TIFF that can be decoded") from None


def _read_pixels(rows: int, brightest: int | None, file: BinaryIO) -> Counts:
    with _first_page(file) as page:
        pixels: Counts = page.asarray(maxworkers=1)[:rows].astype(np.int32)
    return pixels if brightest is None else brightest - pixels
