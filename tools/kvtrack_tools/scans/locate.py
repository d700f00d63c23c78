"""Finds the markers of a scan that has no plan."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from scipy.optimize import linear_sum_assignment

from kvtrack.errors import InputError
from kvtrack.frame import Frame
from kvtrack.geometry import Floats, View, from_pixel, magnification
from kvtrack.plan import Marker
from kvtrack_drivers.scans.scan import Scan
from kvtrack_tools.scans.layout import Indices, Layout, SpotCloud
from kvtrack_tools.scans.spots import SPOT, Spots, find_spots

Pixel = tuple[float, float]

MOST_FRAMES = 72
LEAST_ARC_DEG = 30.0
LEAST_SHARE_SEEN = 0.35
LEAST_RELATIVE_SUPPORT = 0.25
LEAST_USUAL_HEIGHT = 3.4
"""Over the noise. Specks of noise, which some shift always lines up, stay under 3."""
OTHER_OBJECTS = 6
"""How many more objects than were pointed at are located, so that the pointed ones are among them."""
POINTING_MM = 4.0
ROUND_BELOW = 1.5
"""The ratio of length to width."""
SPHERE_SHADOW = 0.76
"""A sphere's measured size over its diameter."""
# What the panel's blur takes from a rod's measured length and adds to its width.
SHORTENING_MM, WIDENING_MM = 0.5, 0.2
MOST_SIZE_MM = {"diameter_mm": 10.0, "length_mm": 30.0}
PLAN_HEADING = (
    "# Found in a scan by `kvtrack locate`. Positions are means over that scan, not the planning CT's, so",
    "# displacements from this plan leave out the set-up error. Shapes and sizes are estimates.",
)


class Located(NamedTuple):
    marker: Marker
    """At its mean position over the scan."""
    darkness: float
    share_seen: float


def locate(scan: Scan, folder: Path, count: int, pixels: Sequence[Pixel] = ()) -> list[Located]:
    """`count` markers from superior to inferior, or those at `pixels` of the first frame, in that order."""
    wanted = count + OTHER_OBJECTS if pixels else count
    pointed = _pointed_spots(scan, folder, pixels) if pixels else np.zeros(0, SPOT)
    views, spots = _sample(scan, folder, 2 * wanted + 20)
    spots[0] = np.concatenate([pointed, spots[0]])
    cloud = SpotCloud(views, spots)
    layout = cloud.best_layout(wanted)
    points_mm = layout.points_mm[_convincing(layout, cloud.spots)]
    if len(points_mm) < count:
        raise InputError(folder, f"only {len(points_mm)} of {count} markers could be followed through the scan")
    if pixels:
        points_mm = _pointed_at(cloud, points_mm, pointed["uv_mm"] / magnification(0.0, views[0]), folder)
    else:
        points_mm = points_mm[np.argsort(-points_mm[:, 1])]
    layout = cloud.polish(points_mm)
    return [_describe(point, cloud.spots, met) for point, met in zip(layout.points_mm, layout.spots, strict=True)]


def _sample(scan: Scan, folder: Path, most_spots: int) -> tuple[list[View], list[Spots]]:
    views, spots = [], []
    for k in np.unique(np.linspace(0, len(scan) - 1, MOST_FRAMES).astype(int)):
        if isinstance(frame := scan[int(k)], Frame):
            views.append(frame.exposure.view)
            spots.append(find_spots(frame, most_spots))
    angles = np.radians([view.angle_deg for view in views])
    # Opposite views look along the same line, so they say nothing of depth either.
    if np.abs(np.sin(angles[:, None] - angles)).max(initial=0) < np.sin(np.radians(LEAST_ARC_DEG)):
        raise InputError(folder, f"depth cannot be found without readable views at least {LEAST_ARC_DEG:g}° apart")
    if not any(map(len, spots)):
        raise InputError(folder, "nothing like a marker is in the frames")
    return views, spots


def _pointed_spots(scan: Scan, folder: Path, pixels: Sequence[Pixel]) -> Spots:
    frame, spots = scan[0], np.zeros(len(pixels), SPOT)
    if not isinstance(frame, Frame):
        raise InputError(folder, f"--pixel refers to the first frame, which cannot be used: {frame.cause}")
    rows, columns = frame.pixels.shape
    for k, (column, row) in enumerate(pixels):
        if not (0 <= column < columns and 0 <= row < rows):
            raise InputError(folder, f"lies outside the first frame's {columns} × {rows} pixels", f"--pixel {k + 1}")
        spots[k] = from_pixel(column, row, frame.panel), 1.0, np.inf, np.nan, np.nan
    return spots


def _convincing(layout: Layout, spots: Spots) -> list[int]:
    least_support = LEAST_RELATIVE_SUPPORT * layout.support.max(initial=0)
    return [
        k
        for k, met in enumerate(layout.spots)
        if layout.support[k] >= least_support
        and np.mean(met >= 0) >= LEAST_SHARE_SEEN
        and np.median(spots["height"][met[met >= 0]]) >= LEAST_USUAL_HEIGHT
    ]


def _pointed_at(cloud: SpotCloud, points_mm: Floats, pointed: Floats, folder: Path) -> Floats:
    places = cloud.projected(points_mm)[:, 0] + cloud.shifts(points_mm)[0]
    distances = np.linalg.norm(pointed[:, None] - places, axis=2)
    order: Indices = linear_sum_assignment(np.minimum(distances, 2 * POINTING_MM) ** 2)[1]
    for k, point in enumerate(order):
        if distances[k, point] > POINTING_MM:
            raise InputError(folder, "no marker there could be followed through the scan", f"--pixel {k + 1}")
    return points_mm[order]


def _describe(point_mm: Floats, spots: Spots, met: Indices) -> Located:
    """A rod shows its whole length only side on, so the length is a high percentile."""
    seen = spots[met[met >= 0]]
    length_mm, width_mm = float(np.nanpercentile(seen["length_mm"], 85)), float(np.nanmedian(seen["width_mm"]))
    if length_mm < ROUND_BELOW * width_mm:
        shape, sizes = "sphere", {"diameter_mm": (length_mm + width_mm) / 2 / SPHERE_SHADOW}
    else:
        shape, sizes = "cylinder", {"diameter_mm": width_mm - WIDENING_MM, "length_mm": length_mm + SHORTENING_MM}
    entry = {name: round(min(size, MOST_SIZE_MM[name]), 1) for name, size in sizes.items()}
    marker = Marker.model_validate({"position_mm": point_mm.round(1).tolist(), "shape": shape} | entry)
    return Located(marker, float(np.median(seen["darkness"])), len(seen) / len(met))


def plan_text(found: Sequence[Located]) -> str:
    entries = [one.marker.model_dump(mode="json", exclude_none=True) for one in found]
    lines = [
        f"  - {yaml.safe_dump(entry, default_flow_style=True, sort_keys=False, width=200).strip()}" for entry in entries
    ]
    return "\n".join([*PLAN_HEADING, "markers:", *lines, ""])
