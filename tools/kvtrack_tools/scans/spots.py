"""Small dark objects anywhere in a frame, and their sizes, for when no plan says what a marker looks like."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from kvtrack.frame import Frame
from kvtrack.geometry import Floats, from_pixel, magnification
from kvtrack.markers.flatten import DEAD_COUNT, Cells

SPOT = np.dtype([("uv_mm", "f8", 2), ("darkness", "f8"), ("height", "f8"), ("length_mm", "f8"), ("width_mm", "f8")])
"""Place on the panel, peak attenuation above the background, that over the noise, and size at the isocentre."""
Spots = NDArray[np.void]

CELL_MM = 0.5
WIDEST_MM = 6.5
LONGEST_MM = 16.0
BLUR_CELLS = 0.8
NOISE_CELLS = 31
# In units of the unsmoothed image's mean absolute noise: how far the opening sinks into it, and a spot's least height.
NOISE_FLOOR, LEAST_HEIGHT = 0.75, 1.9


def find_spots(frame: Frame, most: int) -> Spots:
    """The darkest first."""
    pixel_mm = frame.panel.pitch_mm / magnification(0.0, frame.exposure.view)
    binning = max(1, round(CELL_MM / pixel_mm))
    cell_mm = binning * pixel_mm
    darkness, noise = _darkness(frame, binning, round(WIDEST_MM / cell_mm))
    highest_nearby = _over_squares(np.maximum, np.pad(darkness, 1, "edge"), 3)
    peaks = np.argwhere((darkness > LEAST_HEIGHT * noise) & (darkness == highest_nearby))
    claimed, spots = np.zeros(darkness.shape, bool), []
    for row, column in peaks[np.argsort(-darkness[tuple(peaks.T)])[: 6 * most]]:
        cells = None if claimed[row, column] else _claim(darkness, claimed, row, column, round(LONGEST_MM / cell_mm))
        if cells is not None:
            centre = (np.average(cells, 0, darkness[tuple(cells.T)]) + 0.5) * binning - 0.5
            uv_mm = from_pixel(centre[1], centre[0], frame.panel)
            peak = darkness[row, column]
            spots.append((uv_mm, peak, peak / noise[row, column], *(_size_cells(cells) * cell_mm)))
            if len(spots) == most:
                break
    return np.array(spots, SPOT)


def _darkness(frame: Frame, binning: int, widest_cells: int) -> tuple[Cells, Cells]:
    """The attenuation of whatever is too narrow to be anatomy (a top-hat filter), and the local noise."""
    pixels = np.where(frame.pixels > DEAD_COUNT, frame.pixels, np.roll(frame.pixels, (2, 2), (0, 1)))
    rows, columns = (size - size % binning for size in pixels.shape)
    cells = np.ones((rows // binning, columns // binning), np.float32)
    for down, across in np.ndindex(binning, binning):
        cells += pixels[down:rows:binning, across:columns:binning].clip(0)
    attenuation = -np.log(cells)
    smooth = ndimage.gaussian_filter(attenuation, BLUR_CELLS, truncate=2.5)
    noise = ndimage.uniform_filter(np.abs(attenuation - smooth), NOISE_CELLS) + 1e-3
    eroded = _over_squares(np.minimum, np.pad(smooth, widest_cells - 1, "symmetric"), widest_cells)
    return smooth - _over_squares(np.maximum, eroded, widest_cells) - NOISE_FLOOR * noise, noise


def _over_squares(extreme: np.ufunc, cells: Cells, width: int) -> Cells:
    """The minimum or maximum of every whole square of `cells`. By doubling, several times as fast as SciPy."""
    covered = 1
    while step := min(covered, width - covered):
        cells = extreme(cells[:-step], cells[step:])
        cells = extreme(cells[:, :-step], cells[:, step:])
        covered += step
    return cells


def _claim(darkness: Cells, claimed: NDArray[np.bool_], row: int, column: int, reach: int) -> NDArray[np.intp] | None:
    """The (row, column) of the cells joined to a peak above half its height; None if they are part of more."""
    top, left = max(0, row - reach), max(0, column - reach)
    window = np.s_[top : row + reach + 1, left : column + reach + 1]
    labels, _ = ndimage.label(darkness[window] > darkness[row, column] / 2)
    body = labels == labels[row - top, column - left]
    alone = not claimed[window][body].any() and body[1:-1, 1:-1].sum() == body.sum()
    claimed[window] |= body
    return np.argwhere(body) + np.array([top, left]) if alone else None


def _size_cells(cells: NDArray[np.intp]) -> Floats:
    """Length and width of the bar that has these cells' second moments."""
    spread = cells - cells.mean(0)
    variances: Floats = np.linalg.eigvalsh(spread.T @ spread / len(cells))[::-1]
    return np.sqrt(12 * variances + 1)
