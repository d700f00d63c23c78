"""A DICOM image's pixels, plain or compressed. pydicom decodes them, and drops the bits above BitsStored."""

from collections.abc import Callable
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels import as_pixel_options, get_decoder  # type: ignore[attr-defined]

from kvtrack.frame import Counts
from kvtrack_drivers.dicom import UNDEFINED_LENGTH, parsing
from kvtrack_drivers.files import Cursor, Malformed, check_image_size

_PIXEL_DATA, _ITEM, _END_OF_ITEMS = (0x7FE0, 0x0010), (0xFFFE, 0xE000), (0xFFFE, 0xE0DD)

# pydicom has no decoder of its own for these, and asks a plug-in's module for this name and `is_available`.
DECODER_DEPENDENCIES = dict.fromkeys(
    (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit, uid.JPEGLSLossless, uid.JPEGLSNearLossless),
    ("imagecodecs",),
)


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_jpeg(stored: bytes, runner: Any) -> bytes:
    """Into an array of the size that the DICOM header gives, so that the stream cannot claim another."""
    decode = (
        imagecodecs.jpegls_decode if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes else imagecodecs.jpeg8_decode
    )
    pixels = np.empty((runner.rows, runner.columns), np.uint8 if runner.bits_stored <= 8 else "<u2")
    decode(stored, out=pixels)
    return pixels.astype(f"<u{runner.bits_allocated // 8}").tobytes()


class StoredPixels:
    """Checked to be whole, grey and of a sane size. Made inside `parsing`, which leaves the file at the pixels."""

    def __init__(self, file: BinaryIO, image: Dataset, count: int) -> None:
        self.columns, self.rows, bits = int(image.Columns), int(image.Rows), int(image.BitsAllocated)
        check_image_size(self.columns, self.rows)
        grey = image.get("SamplesPerPixel", 1) == 1 and image.get("PhotometricInterpretation") != "PALETTE COLOR"
        if bits not in (8, 16) or not grey:
            raise Malformed("only 8-bit and 16-bit grey images are read")
        bits_stored, signed = int(image.get("BitsStored") or bits), image.get("PixelRepresentation") == 1
        if not 8 <= bits_stored <= bits or image.get("HighBit") not in (None, bits_stored - 1):
            raise Malformed("its BitsAllocated, BitsStored and HighBit do not agree")
        self.most = 2 ** (bits_stored - signed) - 1
        self._syntax = _transfer_syntax(image)
        self._options: dict[str, Any] = as_pixel_options(image) | {
            "samples_per_pixel": 1,
            "photometric_interpretation": "MONOCHROME2",
            "bits_stored": bits_stored,
            "pixel_representation": int(signed),
            "number_of_frames": count,
            "pixel_keyword": "PixelData",
            "pixel_vr": "OW" if bits == 16 else "OB",
        }
        stream = _stream(file, image)
        self._offset = self._locate(Cursor(stream, stream.tell()), count * self.columns * self.rows * bits // 8)

    def reader(self, index: int, bright_markers: bool) -> Callable[[BinaryIO], Counts]:
        def read(file: BinaryIO) -> Counts:
            if self._syntax.is_deflated:
                with parsing(file) as image:
                    file = _stream(file, image)
            file.seek(self._offset)
            try:
                stored, _ = get_decoder(self._syntax).as_array(file, index=index, **self._options)
                pixels: Counts = stored.reshape(self.rows, self.columns).astype(np.int32)
            except Exception:  # decoders may raise anything on a damaged stream
                raise Malformed(f"its pixels ({self._syntax.name}) are damaged, or cannot be decoded") from None
            return self.most - pixels if bright_markers else pixels

        return read

    def _locate(self, cursor: Cursor, plain_bytes: int) -> int:
        """Where the pixels start. A decoder might fill in what is missing from a file that is still being written."""
        order = "<" if self._syntax.is_little_endian else ">"
        group, element, kind = cursor.unpack(f"{order}2H4s", "pixels")
        explicit = kind in (b"OW\0\0", b"OB\0\0")
        length = cursor.unpack(f"{order}I", "pixels")[0] if explicit else int.from_bytes(kind, "little")
        if (group, element) != _PIXEL_DATA or (length == UNDEFINED_LENGTH) != self._syntax.is_encapsulated:
            raise Malformed("its pixels are not stored as its transfer syntax says")
        start = cursor.offset
        if not self._syntax.is_encapsulated:
            if length < plain_bytes:
                raise Malformed("holds fewer pixels than its Rows, Columns and NumberOfFrames claim")
            return cursor.skip(plain_bytes, "pixels")
        while (item := cursor.unpack("<2HI", "pixels"))[:2] == _ITEM:
            cursor.skip(item[2], "pixels")
        if item[:2] != _END_OF_ITEMS:
            raise Malformed("damaged in the pixels", f"byte {cursor.offset - 8}")
        return start


def _transfer_syntax(image: Dataset) -> uid.UID:
    syntax = uid.UID(image.file_meta.get("TransferSyntaxUID") or uid.ImplicitVRLittleEndian)
    try:
        decodable = get_decoder(syntax).is_available
    except NotImplementedError:
        decodable = False
    if not decodable:
        raise Malformed("its kind of compression cannot be decoded; export it uncompressed")
    return syntax


def _stream(file: BinaryIO, image: Any) -> BinaryIO:
    """A deflated file is parsed from an inflated copy."""
    return image.buffer if _transfer_syntax(image).is_deflated else file


for _syntax in DECODER_DEPENDENCIES:
    get_decoder(_syntax).add_plugin("imagecodecs", (__name__, decode_jpeg.__name__))
