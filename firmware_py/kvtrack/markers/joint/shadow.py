"""Fits a marker's shadow to the pixels round it.

    I = B G − s T (o B − o + c)        B = b₀ + b₁ x + b₂ y + b₃ t² + b₄ t³

I is in units of the patch's mean, s is the shadow, and t runs along a long marker, or in an MV frame across the
nearest leaf's edge. The marker stops the share o of the
primary beam, and its contrast c is what scatter leaves of that. Transmissions multiply, so it darkens only the share T
that its neighbours pass, in an image that they have dimmed to G. Gauss–Newton steps minimise a Geman–McClure loss,
with priors on the centre and the axis.
"""

import math
from typing import NamedTuple

from kvtrack.geometry import Floats
from kvtrack.jit import kernel
from kvtrack.markers.flatten import Cells, at, f32
from kvtrack.markers.joint.capsule import (
    DIMMED,
    PASSED,
    SLOPES,
    VALUE,
    WEIGHT,
    Capsule,
    X,
    Y,
    capsule_of,
    from_axis,
    shade,
)
from kvtrack.markers.joint.state import FIT_PIXELS, Track

_MOST_STEPS = 6
_LONG_MM = 2.5  # from the centre to the end; behind anything longer the anatomy is no plane
_LEAST_HALF_PIXELS = 0.4
_USUAL_BOW, _USUAL_BEND = 0.2, 0.2
_PIXELS_PER_PATTERN = 4.0
_IMMOVABLE = 1e6
_CONTRAST_CHANGE = 0.15
_SETTLED_PIXELS = 0.03

# The unknowns, in the order of their rows of slopes. The residuals follow them.
_LEVEL, _TILT_X, _TILT_Y, _CONTRAST, _COLUMN, _ROW, _HALF_COLUMN, _HALF_ROW, _BEND, _TWIST, _BOW, _RESIDUAL = range(12)


class Background(NamedTuple):
    level: float
    tilt_x: float
    tilt_y: float
    bend: float
    twist: float


@kernel
def fit_shadow(track: Track, edge: float, rows: Cells, count: int, system: Floats, held: bool, portal: bool) -> None:
    """Moves the track's centre, axis and contrast to the best fit, and sets their variances and the fit's quality.

    If `held`, only the centre moves.
    """
    origin, total = (track.column, track.row), f32(0)
    for i in range(count):
        total += rows[at(VALUE + i)]
    for i in range(count):
        rows[at(VALUE + i)] *= f32(count / total)
    half = math.hypot(track.half_column, track.half_row)
    if track.half_axis_mm > 0 and half < _LEAST_HALF_PIXELS:  # a point has no slope by which to grow into a rod
        track.half_column, track.half_row = (
            track.half_column + _LEAST_HALF_PIXELS,
            track.half_row + 0.5 * _LEAST_HALF_PIXELS,
        )
    most = _BOW if portal and not held else _unknowns(track, half, held)
    uphill = _uphill(rows, count) if portal else (0.0, 0.0)
    background = Background(1.0 + 0.2 * track.contrast, 0.0, 0.0, 0.0, 0.0)
    for step in range(_MOST_STEPS):
        capsule = capsule_of(track, origin, edge)
        reach = math.hypot(capsule.half_x, capsule.half_y) + float(capsule.outer)
        along = uphill if portal else (float(capsule.half_x / reach), float(capsule.half_y / reach))
        misfit = _linearise(capsule, background, (along[0] / reach, along[1] / reach), track, rows, count)
        # The first step finds only the brightness and the contrast, on which the other slopes depend.
        unknowns = most if step else _COLUMN
        noise = _normal_equations(rows, count, 5 * misfit + 0.4 * track.contrast, unknowns, system)
        track.structure = _structure(rows, count)
        # A patterned residual says less than as much noise would, so the priors then count for more.
        doubt = noise + _PIXELS_PER_PATTERN * edge * track.structure**2
        _add_priors(track, doubt, system)
        system[_CONTRAST, _CONTRAST] += _IMMOVABLE * held
        _invert(system, unknowns)
        change = system[_RESIDUAL]
        background = _stepped(background, change)
        track.contrast = min(max(track.contrast + change[_CONTRAST], 1e-3), 1.0)
        if step > 0 and _move(track, change, edge) < _SETTLED_PIXELS * edge:
            break
    track.strength = track.contrast / math.sqrt(noise * system[_CONTRAST, _CONTRAST])
    # The prior came from the layout filter, which must not be given it back as news.
    precision = 1 / (doubt * max(system[_COLUMN, _COLUMN], system[_ROW, _ROW]))
    track.variance = 1 / max(precision - 1 / track.prior_variance, 0.2 * precision)
    track.fitted_half_variance = doubt * max(system[_HALF_COLUMN, _HALF_COLUMN], system[_HALF_ROW, _HALF_ROW])
    track.tilt_per_mm = math.hypot(background.tilt_x, background.tilt_y) * track.scale


@kernel
def _unknowns(track: Track, half_pixels: float, held: bool) -> int:
    if held or track.half_axis_mm == 0:
        return _HALF_COLUMN
    if track.flexible:
        return _RESIDUAL
    return _BOW if half_pixels > _LONG_MM * track.scale else _BEND


@kernel
def _uphill(rows: Cells, count: int) -> tuple[float, float]:
    """The direction in which the patch gets brighter. A long patch's spread in each direction is allowed for."""
    x = y = xx = xy = yy = f32(0)
    for i in range(count):
        column, row, rise = rows[at(X + i)], rows[at(Y + i)], rows[at(VALUE + i)] - f32(1)
        x, y = x + rise * column, y + rise * row
        xx, xy, yy = xx + column * column, xy + column * row, yy + row * row
    angle = math.atan2(xx * y - xy * x, yy * x - xy * y)
    return math.cos(angle), math.sin(angle)


@kernel
def _stepped(old: Background, change: Floats) -> Background:
    tilt_x, tilt_y = old.tilt_x + change[_TILT_X], old.tilt_y + change[_TILT_Y]
    return Background(old.level + change[_LEVEL], tilt_x, tilt_y, old.bend + change[_BEND], old.twist + change[_TWIST])


@kernel
def _linearise(
    capsule: Capsule, background: Background, t_per_pixel: tuple[float, float], track: Track, rows: Cells, count: int
) -> float:
    """Fills in each pixel's slopes and residual. Returns the mean size of the residuals."""
    level, tilt_x, tilt_y = f32(background.level), f32(background.tilt_x), f32(background.tilt_y)
    bend, twist, total = f32(background.bend), f32(background.twist), f32(0)
    contrast, scattered = f32(track.contrast), f32(min(max(track.opacity - track.contrast, 0.0), 2 * track.contrast))
    along_x, along_y = f32(t_per_pixel[0]), f32(t_per_pixel[1])
    for i in range(count):
        x, y, passed = rows[at(X + i)], rows[at(Y + i)], rows[at(PASSED + i)]
        along, across, down = from_axis(capsule, x, y)
        shadow, fall = shade(capsule, across, down)
        t = x * along_x + y * along_y
        shading = tilt_x * x + tilt_y * y + (bend + twist * t) * t * t
        bright, dimmed = level + shading, rows[at(DIMMED + i)] - contrast * shadow * passed
        pull = -(bright * contrast + scattered * shading) * passed * fall
        residual = rows[at(VALUE + i)] - bright * dimmed + scattered * shading * shadow * passed
        rows[at(SLOPES + _LEVEL * FIT_PIXELS + i)] = dimmed
        rows[at(SLOPES + _TILT_X * FIT_PIXELS + i)] = dimmed * x
        rows[at(SLOPES + _TILT_Y * FIT_PIXELS + i)] = dimmed * y
        rows[at(SLOPES + _CONTRAST * FIT_PIXELS + i)] = -bright * shadow * passed
        rows[at(SLOPES + _COLUMN * FIT_PIXELS + i)] = pull * across
        rows[at(SLOPES + _ROW * FIT_PIXELS + i)] = pull * down
        rows[at(SLOPES + _HALF_COLUMN * FIT_PIXELS + i)] = pull * across * along
        rows[at(SLOPES + _HALF_ROW * FIT_PIXELS + i)] = pull * down * along
        rows[at(SLOPES + _BEND * FIT_PIXELS + i)] = dimmed * t * t
        rows[at(SLOPES + _TWIST * FIT_PIXELS + i)] = dimmed * t * t * t
        sideways = down * capsule.half_x - across * capsule.half_y
        rows[at(SLOPES + _BOW * FIT_PIXELS + i)] = pull * sideways * (along * along - f32(1 / 3))
        rows[at(SLOPES + _RESIDUAL * FIT_PIXELS + i)] = residual
        total += abs(residual)
    return float(total) / count


@kernel
def _structure(rows: Cells, count: int) -> float:
    """The size of what the fit leaves that is not noise: the part of the residual that neighbouring pixels share."""
    shared, weights, first = f32(0), f32(0), SLOPES + _RESIDUAL * FIT_PIXELS
    for i in range(count - 1):
        weight = rows[at(WEIGHT + i)] * rows[at(WEIGHT + i + 1)]
        shared += weight * rows[at(first + i)] * rows[at(first + i + 1)]
        weights += weight
    return math.sqrt(max(float(shared / weights), 0.0))


@kernel
def _normal_equations(rows: Cells, count: int, outlier: float, unknowns: int, system: Floats) -> float:
    """JᵀWJ, with JᵀWr as the last row. Returns the residuals' variance."""
    weights, squares, inverse = f32(0), f32(0), f32(1 / outlier**2)
    for i in range(count):
        residual = rows[at(SLOPES + _RESIDUAL * FIT_PIXELS + i)]
        root = f32(1) / (f32(1) + residual * residual * inverse)
        rows[at(WEIGHT + i)] = root * root
        weights += root * root
        squares += root * root * residual * residual
    for a in range(_RESIDUAL + 1):
        for b in range(min(a + 1, _RESIDUAL)):
            total, first, second = f32(0), SLOPES + a * FIT_PIXELS, SLOPES + b * FIT_PIXELS
            for i in range(count if b < unknowns and (a < unknowns or a == _RESIDUAL) else 0):
                total += rows[at(WEIGHT + i)] * rows[at(first + i)] * rows[at(second + i)]
            system[a, b] = system[b, a] = total
    return 1.15 * float(squares / weights) + 1e-8  # the weights hide some of the spread


@kernel
def _add_priors(track: Track, noise: float, system: Floats) -> None:
    half_variance = track.half_variance + (0.08 * track.scale) ** 2
    way = 1 if track.half_column * track.expected_half_column + track.half_row * track.expected_half_row >= 0 else -1
    pulls = (
        track.prior_column - track.column,
        track.prior_row - track.row,
        way * track.expected_half_column - track.half_column,
        way * track.expected_half_row - track.half_row,
    )
    for i in range(4):
        weight = noise / (track.prior_variance if i < 2 else half_variance)
        system[_COLUMN + i, _COLUMN + i] += weight
        system[_RESIDUAL, _COLUMN + i] += weight * pulls[i]
    if track.hidden:  # the pixels can hardly tell its contrast from its neighbour's
        weight = noise / (_CONTRAST_CHANGE * track.usual_contrast) ** 2
        system[_CONTRAST, _CONTRAST] += weight
        system[_RESIDUAL, _CONTRAST] += weight * (track.usual_contrast - track.contrast)
    for term in (_BEND, _TWIST):  # behind a short shadow these cannot be told from the contrast and the centre
        system[term, term] += noise / _USUAL_BEND**2
    system[_BOW, _BOW] += noise / _USUAL_BOW**2
    system[_RESIDUAL, _BOW] -= noise / _USUAL_BOW**2 * track.bow


@kernel
def _invert(system: Floats, unknowns: int) -> None:
    """Gauss–Jordan in place: leaves the inverse, and the solution in the last row."""
    for pivot in range(unknowns):
        inverse = 1 / (system[pivot, pivot] + 1e-9)
        system[pivot, pivot] = 1.0
        for j in range(_RESIDUAL):
            system[pivot, j] *= inverse
        for i in range(_RESIDUAL + 1):
            if i != pivot:
                factor, system[i, pivot] = system[i, pivot], 0.0
                for j in range(_RESIDUAL):
                    system[i, j] -= factor * system[pivot, j]
    for j in range(_RESIDUAL):
        system[_RESIDUAL, j] = -system[_RESIDUAL, j] if j < unknowns else 0.0


@kernel
def _move(track: Track, change: Floats, edge: float) -> float:
    """Takes a step, cut to the distance over which the slopes hold. Returns its length."""
    length = max(math.hypot(change[_COLUMN], change[_ROW]), 0.5 * math.hypot(change[_HALF_COLUMN], change[_HALF_ROW]))
    length = max(length, 0.5 * abs(change[_BOW]) * math.hypot(track.half_column, track.half_row))
    share = min(1.0, edge / length)
    track.column += share * change[_COLUMN]
    track.row += share * change[_ROW]
    track.bow = min(max(track.bow + share * change[_BOW], -1.0), 1.0)
    half_column, half_row = track.half_column + share * change[_HALF_COLUMN], track.half_row + share * change[_HALF_ROW]
    # Of two rods in line, one could otherwise grow over the other.
    longest_mm = 1.04 * track.half_axis_mm + 0.15 if track.crowded else 1.25 * track.half_axis_mm + 0.3
    shrink = min(1.0, longest_mm * track.scale / math.hypot(half_column, half_row))
    track.half_column, track.half_row = shrink * half_column, shrink * half_row
    return length
