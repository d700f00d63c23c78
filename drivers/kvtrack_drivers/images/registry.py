"""The frame formats, and how each is told from a file's name."""

from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from kvtrack_drivers.images import his, hnd, plain, varian_compression, xim
from kvtrack_drivers.images.conventions import Conventions, Machine
from kvtrack_drivers.images.header import Header

Describe = Callable[[BinaryIO, str, Conventions], list[Header]]
"""The frames in one file, given its name; none for an empty frame."""


class Format(NamedTuple):
    title: str
    suffixes: tuple[str, ...]
    machine: Machine | None
    """The only machine that writes it, if there is just one."""
    load_reader: Callable[[], Describe]
    """Imports a library only for the format in use."""
    pair: Callable[[list[Header], str, Conventions], None] | None = None
    """Adds what a companion file in or near the frames' folder says."""
    listed_numbers: Callable[[str, Conventions], list[int]] | None = None
    """The frames that such a file names."""

    def claims(self, name: str) -> bool:
        # Hidden files are other programs' temporary copies and resource forks.
        return name.lower().endswith(self.suffixes) and not name.startswith(".")


def _rt_image_reader() -> Describe:
    from kvtrack_drivers.images import rt_image

    return rt_image.describe


def _tiff_reader() -> Describe:
    from kvtrack_drivers.images import grabber_tiff

    return grabber_tiff.describe


FORMATS = {
    "varian-truebeam": Format("TrueBeam .xim", (".xim",), "varian-truebeam", lambda: xim.describe),
    "elekta-xvi": Format("XVI .his", (".his",), "elekta-xvi", lambda: his.describe, his.pair, his.listed_numbers),
    "varian-obi": Format("OBI .hnd", (".hnd", ".hnc"), "varian-obi", lambda: hnd.describe, hnd.pair),
    "dicom": Format("DICOM RT Image", (".dcm", ".dicom", ".ima"), None, _rt_image_reader),
    "tiff": Format("frame-grabber TIFF", (".tif", ".tiff"), None, _tiff_reader),
}


def warm_up_readers() -> None:
    plain.warm_up()
    varian_compression.warm_up()


def site_format(site: Conventions) -> Format | None:
    return FORMATS.get(site.machine or "" if site.files == "native" else site.files)
