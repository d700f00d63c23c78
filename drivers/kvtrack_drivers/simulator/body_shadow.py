"""The body's shadow. It is smooth, so it is worked out on a coarse grid and interpolated."""

import math

import numpy as np
from numpy.typing import NDArray

from kvtrack.geometry import Floats, Panel, View, magnification, project, to_beam_axes, to_pixel
from kvtrack.jit import kernel
from kvtrack_drivers.simulator.anatomy import Body

Image = NDArray[np.float32]


@kernel
def cast_body(depths: Image, grid: Panel, view: View, body: Body, centres_mm: Floats) -> float:
    """Fills `depths` with minus the attenuation along each node's ray, and returns that through the trunk's middle."""
    flat = depths.reshape(-1)
    for node in range(flat.size):
        flat[node] = 0.0
    through_trunk = 0.0
    for part in range(len(centres_mm)):
        if part == body.lung_parts:
            for node in range(flat.size):
                flat[node] = max(flat[node], np.float32(0.0))
        middle = _cast_ellipsoid(depths, grid, view, centres_mm[part], body.shapes_mm2[part], body.attenuation[part])
        if part == body.lung_parts:
            through_trunk = middle
    return through_trunk


@kernel
def _cast_ellipsoid(depths: Image, grid: Panel, view: View, centre: Floats, shape: Floats, attenuation: float) -> float:
    """Rays are taken as parallel within one ellipsoid. With S its shape and E the 2×2 part of S across the beam,

    chord(p) = 2 √(det S / det E) · √(1 − pᵀ E⁻¹ p)
    """
    x_across, x_depth = to_beam_axes(shape[0, 0], shape[0, 2], view)
    z_across, z_depth = to_beam_axes(shape[2, 0], shape[2, 2], view)
    uu, ud = to_beam_axes(x_across, z_across, view)
    dd = to_beam_axes(x_depth, z_depth, view)[1]
    uv, vd = to_beam_axes(shape[1, 0], shape[1, 2], view)
    vv = shape[1, 1]
    area = uu * vv - uv * uv
    peak = 2 * attenuation * math.sqrt(dd - (ud * ud * vv - 2 * ud * vd * uv + vd * vd * uu) / area)

    u, v = project(centre[0], centre[1], centre[2], view)
    column, row = to_pixel(u, v, grid)
    scale = magnification(to_beam_axes(centre[0], centre[2], view)[1], view) / grid.pitch_mm
    half_height, half_width = scale * math.sqrt(vv), scale * math.sqrt(area / vv)
    narrowing, strength = np.float32(1 / half_width**2), np.float32(peak)
    for r in range(max(math.ceil(row - half_height), 0), min(math.ceil(row + half_height), depths.shape[0])):
        room = max(1 - ((r - row) / half_height) ** 2, 0.0)
        middle, reach = column - (r - row) * uv / vv, half_width * math.sqrt(room)
        first = max(math.ceil(middle - reach), 0)
        line = depths[r, first : max(math.ceil(middle + reach), 0)]
        start, top = np.float32(first - middle), np.float32(room)
        for c in range(line.size):
            away = start + np.float32(c)
            line[c] -= strength * np.sqrt(max(top - narrowing * away * away, np.float32(0.0)))
    return peak


@kernel
def enlarge(coarse: Image, step: int, wide: Image, fine: Image) -> None:
    """Bilinear: node (i, j) falls on pixel (i step, j step). `wide` is scratch, a row of pixels for each of nodes."""
    share = np.float32(1 / step)
    for r in range(coarse.shape[0]):
        nodes = coarse[r]
        for within in range(step):
            line, weight = wide[r, within::step], np.float32(within) * share
            for c in range(line.size):
                line[c] = nodes[c] + weight * (nodes[c + 1] - nodes[c])
    for r in range(fine.shape[0]):
        above, below, line, weight = wide[r // step], wide[r // step + 1], fine[r], np.float32(r % step) * share
        for c in range(line.size):
            line[c] = above[c] + weight * (below[c] - above[c])
