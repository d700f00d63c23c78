"""Small pictures of the target, kept while a scan is tracked so that no frame is read twice."""

import base64
import io
import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from kvtrack.frame import Frame, Sightings
from kvtrack.geometry import Floats, project, to_pixel
from kvtrack.safety.faults import NO_FAULT
from kvtrack.safety.result import Result

EVEN_PICTURES = 160
FAULT_PICTURES = 40
MOST_SIDE = 240
MARGIN_MM = 24.0
JPEG_QUALITY = 85


class Picture(NamedTuple):
    uri: str
    corner: tuple[int, int]
    """(column, row) of the first pixel shown."""
    side: int
    """In the frame's pixels."""
    pixels_per_mm: float

    def marks(self, sightings: Sightings) -> list[dict[str, Any]]:
        """Each sighting's marker (from 0), and its place as a share of the picture's side."""
        assert sightings.panel is not None
        pixels = np.column_stack(to_pixel(sightings.uv_mm[:, 0], sightings.uv_mm[:, 1], sightings.panel))
        shares = ((pixels - self.corner + 0.5) / self.side).round(4).tolist()
        return [{"marker": k, "x": x, "y": y} for k, (x, y) in enumerate(shares) if math.isfinite(x + y)]


class Pictures:
    """Of frames spread evenly over the scan, and of those in which a fault begins."""

    def __init__(self, planned_mm: Floats, frame_count: int) -> None:
        self._centre_mm = planned_mm.mean(0)
        self._reach_mm = float(np.linalg.norm(planned_mm - self._centre_mm, axis=1).max()) + MARGIN_MM
        self._stride = math.ceil(frame_count / EVEN_PICTURES)
        self._spare, self._faults = FAULT_PICTURES, NO_FAULT
        self._offered: Counter[str] = Counter()
        self.by_frame: dict[int, Picture] = {}
        """From 0, counting the frames of both panels."""

    def offer(self, _: int, frame: Frame | None, result: Result) -> None:
        """Each result in turn, with its frame if it has a readable one."""
        if result.source not in ("kv", "mv"):
            return
        begins, self._faults = result.faults & ~self._faults, result.faults
        index, due = self._offered.total(), self._offered[result.source] % self._stride == 0
        self._offered[result.source] += 1
        if frame is not None and (due or (begins and self._spare)):
            self._spare -= not due
            self.by_frame[index] = self._take(frame, result)

    def _take(self, frame: Frame, result: Result) -> Picture:
        """The picture stays on the planned place, so that motion shows, unless the target is about to leave it."""
        moved = np.array(result.belief.position_mm or (0.0, 0.0, 0.0))
        x, y, z = self._centre_mm + moved - moved.clip(-MARGIN_MM / 2, MARGIN_MM / 2)
        column, row = to_pixel(*project(x, y, z, frame.exposure.view), frame.panel)
        rows, columns = frame.pixels.shape
        side = min(round(2 * self._reach_mm * frame.pixels_per_mm), max(rows, columns))
        left, top = (int(max(0, min(at - side / 2, size - side))) for at, size in ((column, columns), (row, rows)))
        counts = Image.fromarray(frame.pixels[top : top + side, left : left + side].astype(np.float32))
        shade = np.log(np.asarray(counts.reduce(math.ceil(side / MOST_SIDE))).clip(1))
        return Picture(_jpeg_uri(shade), (left, top), side, frame.pixels_per_mm)


def _jpeg_uri(shade: Floats) -> str:
    """Square: where the panel ends first, the rest is black."""
    ordered = np.sort(shade, axis=None)
    low, high = ordered[len(ordered) // 2000], ordered[-1 - len(ordered) // 200]
    grey = ((shade - low) * (255 / max(high - low, 0.05))).clip(0, 255).astype(np.uint8)
    file = io.BytesIO()
    Image.fromarray(grey).crop((0, 0, max(grey.shape), max(grey.shape))).save(file, "JPEG", quality=JPEG_QUALITY)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
