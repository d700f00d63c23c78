"""Frames from a folder, a record or NumPy arrays."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from kvtrack.errors import InputError
from kvtrack.frame import Beam, Exposure, Frame
from kvtrack.geometry import Floats, Panel, View
from kvtrack_drivers.files import MAX_SIDE_PIXELS, MIN_SIDE_PIXELS
from kvtrack_drivers.tables.sightings_file import TableRow
from kvtrack_tools.analysis.arguments import as_path
from kvtrack_tools.analysis.recorded import Lazy
from kvtrack_tools.analysis.runs import open_frames

USUAL_FULL_SCALE = 65535
MAX_COUNT = 2**31 - 1
_RANGES = {
    "time_s": (-1e15, 1e15),
    "angle_deg": (-36000, 36000),
    "sad_mm": (500, 2000),
    "sdd_mm": (600, 3000),
    "pitch_mm": (0.05, 2),
    "isocentre_column": (-1e4, 1e4),
    "isocentre_row": (-1e4, 1e4),
}


def open_scan(folder: str | Path, site: str | Path | None = None) -> Sequence[Frame | TableRow]:
    """The frames of a vendor's scan, or those that a record kept, in time order. Each is read when it is asked for.

    A frame that cannot be read is a `LostFrame`. A record's breathing samples come between its frames. `site` is a site
    file, whose signs, units and flex apply.
    """
    return open_frames(as_path(folder, "folder"), None if site is None else as_path(site, "site")).frames


def frames_from(
    pixels: ArrayLike,
    *,
    time_s: ArrayLike,
    angle_deg: ArrayLike,
    pitch_mm: ArrayLike,
    sdd_mm: ArrayLike,
    sad_mm: ArrayLike = 1000.0,
    isocentre_column: ArrayLike | None = None,
    isocentre_row: ArrayLike | None = None,
    full_scale: float | None = None,
    source: Beam = "kv",
) -> Sequence[Frame]:
    """Frames from an array of (frames, rows, columns), or from one image. Each number is one for all or one a frame.

    Pixels are proportional to the beam, so markers are dark, and row 0 is the end nearest the gantry. `angle_deg` is
    the source's. The isocentre projects to the middle of the image unless its pixel is given. `full_scale` is the value
    at which the panel saturates; by default no pixel counts as saturated, unless it is 65535 in a 16-bit array.
    """
    try:
        stack = np.asarray(pixels)
    except ValueError:
        raise InputError("pixels", "every image must have the same rows and columns") from None
    stack = stack[None] if stack.ndim == 2 else stack
    if stack.ndim != 3 or not len(stack) or stack.dtype.kind not in "iuf":
        raise InputError("pixels", "expected an array of numbers, as (frames, rows, columns)")
    if not all(MIN_SIDE_PIXELS <= side <= MAX_SIDE_PIXELS for side in stack.shape[1:]):
        raise InputError("pixels", f"each side must be {MIN_SIDE_PIXELS} to {MAX_SIDE_PIXELS}")
    brightest = float(stack.max())
    if not (np.isfinite(brightest) and stack.min() >= 0):
        raise InputError("pixels", "must be finite and not negative")
    if full_scale is None:
        full_scale = USUAL_FULL_SCALE if stack.dtype == np.uint16 else 2 * brightest or 1.0
    if not 0 < full_scale < np.inf or source not in ("kv", "mv"):
        raise InputError("full_scale or source", "expected a number above 0, and kv or mv")
    # Whole counts are kept as they are. Others are spread over the usual range.
    gain = 1.0 if stack.dtype.kind != "f" and full_scale <= MAX_COUNT else USUAL_FULL_SCALE / full_scale
    rows, columns = stack.shape[1:]
    column = (columns - 1) / 2 if isocentre_column is None else isocentre_column
    row = (rows - 1) / 2 if isocentre_row is None else isocentre_row
    given = zip(_RANGES, (time_s, angle_deg, sad_mm, sdd_mm, pitch_mm, column, row), strict=True)
    geometry = np.column_stack([_for_each_frame(name, values, len(stack)) for name, values in given])
    if (geometry[:, 3] <= geometry[:, 2]).any():
        raise InputError("sdd_mm", "must be more than sad_mm")
    saturates_at = round(gain * full_scale)

    def frame(index: int) -> Frame:
        at_s, *numbers = geometry[index].tolist()
        counts = np.rint(gain * stack[index].astype(np.float64)).clip(0, saturates_at).astype(np.int32, order="C")
        return Frame(Exposure(at_s, View(*numbers[:3]), source=source), Panel(*numbers[3:]), counts, saturates_at)

    return Lazy(range(len(stack)), frame)


def _for_each_frame(name: str, values: ArrayLike, count: int) -> Floats:
    low, high = _RANGES[name]
    try:
        if np.asarray(values).dtype.kind in "mM":
            raise InputError(name, "expected plain numbers, not dates or durations")
        each = np.broadcast_to(np.asarray(values, np.float64), count)
    except (TypeError, ValueError):
        raise InputError(name, f"expected one number, or one for each of the {count} frames") from None
    if not ((each >= low) & (each <= high)).all():
        raise InputError(name, f"must lie from {low:g} to {high:g}")
    return each
