"""The shadows of markers and clips, traced with several rays to a pixel."""

import math

from kvtrack.geometry import Panel, Vector, View, magnification, project, to_beam_axes, to_pixel
from kvtrack.jit import kernel
from kvtrack_drivers.simulator.body_shadow import Image
from kvtrack_drivers.simulator.metal import Rods

RAYS_PER_RADIUS = 4
_TINY = 1e-9


@kernel
def cast_metal(beam: Image, shade: Image, panel: Panel, view: View, rods: Rods) -> None:
    """Dims `beam` behind each rod that has a place. `shade` is scratch of the same size, all zero before and after.

    The rays lie symmetrically about the rod's centre, and each is shared between the four nearest pixels. That blurs
    as a scintillator does and leaves the shadow's centroid exactly on the centre's projection.
    """
    rows, columns = beam.shape
    for k in range(len(rods.radii_mm)):
        x, y, z = rods.centres_mm[k, 0], rods.centres_mm[k, 1], rods.centres_mm[k, 2]
        if math.isnan(x):
            continue
        u, v = project(x, y, z, view)
        column, row = to_pixel(u, v, panel)
        pixel_mm = panel.pitch_mm / magnification(to_beam_axes(x, z, view)[1], view)
        across, depth = to_beam_axes(rods.axes[k, 0], rods.axes[k, 2], view)
        # Off the central ray, a rod that points at the source leans outwards.
        axis = (across + depth * u / view.sdd_mm, rods.axes[k, 1] + depth * v / view.sdd_mm, depth)
        radius, half_length = rods.radii_mm[k], rods.half_lengths_mm[k]
        rays = max(math.ceil(RAYS_PER_RADIUS * pixel_mm / radius), 2)
        ray_mm = pixel_mm / rays
        wide = math.ceil((radius + half_length * abs(axis[0])) / ray_mm)
        tall = math.ceil((radius + half_length * abs(axis[1])) / ray_mm)
        for i in range(-tall, tall + 1):
            for j in range(-wide, wide + 1):
                chord = _chord_mm(j * ray_mm, -i * ray_mm, axis, radius, half_length)
                if chord > 0:
                    absorbed = 1 - math.exp(-rods.attenuation[k] * chord)
                    _share(shade, column + j / rays, row + i / rays, absorbed / rays**2)
        for r in range(max(int(row - tall / rays) - 1, 0), min(int(row + tall / rays) + 2, rows)):
            for c in range(max(int(column - wide / rays) - 1, 0), min(int(column + wide / rays) + 2, columns)):
                beam[r, c] *= max(1 - shade[r, c], 0.0)
                shade[r, c] = 0.0


@kernel
def _chord_mm(x: float, y: float, axis: Vector, radius: float, half_length: float) -> float:
    """The length inside a rod of the ray that passes (x, y) from its centre. Negative or 0 for a miss."""
    if half_length == 0:
        return 2 * math.sqrt(max(radius * radius - x * x - y * y, 0.0))
    flat = math.sqrt(axis[0] ** 2 + axis[1] ** 2) + _TINY
    length = math.sqrt(flat * flat + axis[2] ** 2)
    sin, cos = flat / length, abs(axis[2]) / length + _TINY
    along = (x * axis[0] + y * axis[1]) / flat
    inside = radius * radius - (x * x + y * y - along * along)
    if inside <= 0:
        return 0.0
    wall = math.sqrt(inside)
    enters = max((along * cos - wall) / sin, (-half_length - along * sin) / cos)
    leaves = min((along * cos + wall) / sin, (half_length - along * sin) / cos)
    return leaves - enters


@kernel
def _share(shade: Image, column: float, row: float, amount: float) -> None:
    left, top = math.floor(column), math.floor(row)
    for r in range(max(top, 0), min(top + 2, shade.shape[0])):
        for c in range(max(left, 0), min(left + 2, shade.shape[1])):
            shade[r, c] += amount * (1 - abs(r - row)) * (1 - abs(c - column))
