"""Mean shift mode seeking and its random restarts (Marchant et al., II.E), and the clutter test (II.D).

Everything here is in the pixels of a patch: a flattened piece of the frame on which markers are bright.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtrack.geometry import Floats
from kvtrack.jit import kernel
from kvtrack.kernel_state import KernelState, Many

Patch = NDArray[np.float32]

MAX_STEPS = 40
CONVERGED_CELLS = 0.01
SAME_MODE_CELLS = 0.7
REACH_SIGMAS = 3.0
# Of a uniform bar, the standard deviation is this share of the half-length.
SIGMA_PER_HALF_SIZE = 1 / math.sqrt(3)
SURROUND_CELLS = 2.5
NUDGE_CELLS = 0.3


class Mode(KernelState):
    column: float
    row: float
    similarity: float  # normalised correlation with the marker's kernel
    significance: float  # that correlation's t statistic
    intensity: float  # the fitted kernel's height


Modes = Many[Mode]


class Outline(NamedTuple):
    """A marker's size and orientation in the image. The angle runs from the column axis towards the row axis."""

    half_length: float
    half_width: float
    angle_rad: float


@kernel
def _along_and_across(outline: Outline, columns: float, rows: float) -> tuple[float, float]:
    cos, sin = math.cos(outline.angle_rad), math.sin(outline.angle_rad)
    return columns * cos + rows * sin, rows * cos - columns * sin


@kernel
def _span(centre: float, reach: float, size: int) -> tuple[int, int]:
    return max(0, math.ceil(centre - reach)), min(size, math.floor(centre + reach) + 1)


@kernel
def _shift_once(
    patch: Patch, column: float, row: float, outline: Outline, scale: float, ceiling: float
) -> tuple[float, float]:
    """The step Σ K w d / Σ K |w|, with K a Gaussian of covariance σ_g diag(half-length², half-width²) / 2.

    The weight w is the intensity up to the marker's own, so that a crossing pulls no harder than the marker itself.
    """
    cos, sin = math.cos(outline.angle_rad), math.sin(outline.angle_rad)
    long, wide = scale / 2 * outline.half_length**2, scale / 2 * outline.half_width**2
    row_variance = long * sin * sin + wide * cos * cos
    lean, column_variance = (long - wide) * sin * cos / row_variance, long * wide / row_variance
    narrowing = math.exp(-1 / column_variance)
    total = sum_columns = sum_rows = 0.0
    top, bottom = _span(row, REACH_SIGMAS * math.sqrt(row_variance), patch.shape[0])
    for r in range(top, bottom):
        middle, of_row = column + lean * (r - row), (r - row) ** 2 / row_variance
        left, right = _span(middle, REACH_SIGMAS * math.sqrt(column_variance), patch.shape[1])
        # Along a row the Gaussian changes by a ratio that itself changes by a constant, which spares an exp a pixel.
        gaussian = math.exp(-0.5 * (of_row + (left - middle) ** 2 / column_variance))
        ratio = math.exp((middle - left - 0.5) / column_variance)
        for c in range(left, right):
            weight = gaussian * min(patch[r, c], ceiling)
            gaussian, ratio = gaussian * ratio, ratio * narrowing
            total += abs(weight)
            sum_columns += weight * (c - column)
            sum_rows += weight * (r - row)
    return (sum_columns / total, sum_rows / total) if total > 0 else (0.0, 0.0)


@kernel
def _match(patch: Patch, column: float, row: float, outline: Outline, window: Outline) -> tuple[float, float, float]:
    """(similarity, significance, intensity): the pixels on and just around `window`, regressed on `outline`."""
    long, wide = window.half_length + SURROUND_CELLS, window.half_width + SURROUND_CELLS
    count = sum_k = sum_kk = sum_p = sum_pp = sum_kp = 0.0
    top, bottom = _span(row, long + wide, patch.shape[0])
    left, right = _span(column, long + wide, patch.shape[1])
    for r in range(top, bottom):
        for c in range(left, right):
            along, across = _along_and_across(window, c - column, r - row)
            if abs(along) <= long and abs(across) <= wide:
                along, across = _along_and_across(outline, c - column, r - row)
                beyond = max(0.0, abs(along) - (outline.half_length - outline.half_width))
                k = math.exp(-0.5 * (beyond**2 + across**2) / (SIGMA_PER_HALF_SIZE * outline.half_width) ** 2)
                p = patch[r, c]
                count += 1
                sum_k, sum_kk = sum_k + k, sum_kk + k * k
                sum_p, sum_pp, sum_kp = sum_p + p, sum_pp + p * p, sum_kp + k * p
    kk, pp, kp = sum_kk - sum_k**2 / count, sum_pp - sum_p**2 / count, sum_kp - sum_k * sum_p / count
    if not (kk > 0 and pp > 1e-6 and kp > 0):
        return 0.0, 0.0, 0.0
    similarity = kp / math.sqrt(kk * pp)
    return similarity, similarity * math.sqrt(count / max(1 - similarity**2, 1e-3)), kp / kk


@kernel
def _is_known(modes: Modes, count: int, column: float, row: float) -> bool:
    known = False
    for k in range(count):
        known |= (modes[k].column - column) ** 2 + (modes[k].row - row) ** 2 < SAME_MODE_CELLS**2
    return known


@kernel
def seek_modes(patch: Patch, starts: Floats, outline: Outline, scale: float, ceiling: float, modes: Modes) -> int:
    """Climbs from each of `starts` (column, row), writes the distinct modes into `modes`, and returns their number."""
    count = 0
    for start in range(len(starts)):
        column, row = starts[start, 0], starts[start, 1]
        for _ in range(MAX_STEPS):
            step_columns, step_rows = _shift_once(patch, column, row, outline, scale, ceiling)
            column, row = column + step_columns, row + step_rows
            if step_columns**2 + step_rows**2 < CONVERGED_CELLS**2 or _is_known(modes, count, column, row):
                break
        if not _is_known(modes, count, column, row):
            mode = modes[count]
            mode.column, mode.row = column, row
            mode.similarity, mode.significance, mode.intensity = _match(patch, column, row, outline, outline)
            count += 1
    return count


@kernel
def draw_starts(patch: Patch, half_window: float, draws: Floats, starts: Floats) -> None:
    """Fills starts[1:] with pixels near starts[0], each with a probability in proportion to its intensity.

    `draws` are uniform on [0, 1) and ascending.
    """
    top, bottom = _span(starts[0, 1], half_window, patch.shape[0])
    left, right = _span(starts[0, 0], half_window, patch.shape[1])
    total = 0.0
    for r in range(top, bottom):
        for c in range(left, right):
            total += max(patch[r, c], 0.0)
    for k in range(1, len(starts)):
        starts[k, 0], starts[k, 1] = starts[0, 0], starts[0, 1]
    drawn, passed = 0, 0.0
    for r in range(top, bottom):
        for c in range(left, right):
            passed += max(patch[r, c], 0.0)
            while drawn < len(draws) and draws[drawn] * total < passed:
                drawn += 1
                starts[drawn, 0], starts[drawn, 1] = c, r


@kernel
def clutter_share(
    patch: Patch, column: float, row: float, half_window: float, intensity: float, tolerance: float
) -> float:
    """δ_clutter: the share of the window's pixels that differ from the marker's intensity by less than σ_int."""
    top, bottom = _span(row, half_window, patch.shape[0])
    left, right = _span(column, half_window, patch.shape[1])
    alike = 0
    for r in range(top, bottom):
        for c in range(left, right):
            alike += abs(patch[r, c] - intensity) < tolerance
    return alike / max(1, (bottom - top) * (right - left))


@kernel
def outline_from_moments(
    patch: Patch, column: float, row: float, outline: Outline, intensity: float, longest: float
) -> Outline:
    """Bradski's update: length and orientation from the second moments of the marker's pixels.

    Only pixels on or just around the last outline count, so it may grow by a little in each frame.
    """
    long, wide = outline.half_length + SURROUND_CELLS, outline.half_width + SURROUND_CELLS
    total = cc = cr = rr = 0.0
    top, bottom = _span(row, long + wide, patch.shape[0])
    left, right = _span(column, long + wide, patch.shape[1])
    for r in range(top, bottom):
        for c in range(left, right):
            along, across = _along_and_across(outline, c - column, r - row)
            if abs(along) <= long and abs(across) <= wide:
                weight = min(max(patch[r, c] / intensity - 0.3, 0.0), 0.4)
                total += weight
                cc += weight * (c - column) ** 2
                cr += weight * (c - column) * (r - row)
                rr += weight * (r - row) ** 2
    if not total > 0:
        return outline
    major = (cc + rr + math.sqrt((cc - rr) ** 2 + 4 * cr * cr)) / (2 * total)
    half_length = min(max(math.sqrt(major) / SIGMA_PER_HALF_SIZE, outline.half_width), longest)
    return Outline(half_length, outline.half_width, 0.5 * math.atan2(2 * cr, cc - rr))


@kernel
def nudge_outline(patch: Patch, column: float, row: float, outline: Outline, longest: float) -> Outline:
    """The best match among `outline` and its slightly turned, longer and shorter forms."""
    best, best_similarity = outline, 0.0
    for grow in (0.0, -NUDGE_CELLS, NUDGE_CELLS):
        half_length = min(max(outline.half_length + grow, outline.half_width), longest)
        for turn in (0.0, -NUDGE_CELLS, NUDGE_CELLS):
            trial = Outline(half_length, outline.half_width, outline.angle_rad + turn / half_length)
            similarity = _match(patch, column, row, trial, outline)[0]
            if similarity > best_similarity:
                best, best_similarity = trial, similarity
    return best
