"""What a physicist would put together instead: OpenCV's template matching, a G-PDF refit, and itk-rtk's readers."""

import importlib.util
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvtrack.frame import Frame
from kvtrack.geometry import Floats, to_pixel
from kvtrack.jit import kernel

# As KIM is set for free breathing.
TEMPLATE = 31
SEARCH_COLUMNS, SEARCH_ROWS = 41, 71
RAYS, EM_STEPS = 600, 20

HAS_OPENCV = importlib.util.find_spec("cv2") is not None
HAS_RTK = importlib.util.find_spec("itk") is not None

Centres = list[tuple[int, int]]
"""Each marker's column and row."""


def centres(frame: Frame, uv_mm: Floats) -> Centres:
    columns, rows = to_pixel(uv_mm[:, 0], uv_mm[:, 1], frame.panel)
    return [(round(column), round(row)) for column, row in zip(columns, rows, strict=True)]


@cache
def some_templates(count: int) -> NDArray[np.float32]:
    """What they show makes no difference to the time."""
    _opencv()
    return np.random.default_rng(0).random((count, TEMPLATE, TEMPLATE), np.float32)


def match_templates(pixels: NDArray[Any], around: Centres, templates: NDArray[np.float32]) -> None:
    cv2 = _opencv()
    across, down = TEMPLATE // 2 + SEARCH_COLUMNS // 2, TEMPLATE // 2 + SEARCH_ROWS // 2
    for (column, row), template in zip(around, templates, strict=True):
        window = np.float32(pixels[row - down : row + down + 1, column - across : column + across + 1])
        cv2.minMaxLoc(cv2.matchTemplate(window, template, cv2.TM_CCOEFF_NORMED))


@cache
def _opencv() -> Any:
    import cv2

    cv2.setNumThreads(1)
    return cv2


@cache
def gaussian_refit() -> Callable[[], None]:
    random, angle = np.random.default_rng(0), np.linspace(0, 3, RAYS)
    directions = np.column_stack([np.sin(angle), 0.01 * random.normal(size=RAYS), np.cos(angle)])
    refit = partial(_refit, random.normal(size=(RAYS, 3)) * (1, 4, 2), directions, np.zeros(3), np.eye(3))
    refit()  # compiles it
    return refit


@kernel
def _refit(origins: Floats, directions: Floats, mean: Floats, covariance: Floats) -> None:
    """EM for a Gaussian of which each ray shows all but the depth along it."""
    precision, point, moments, total = np.empty((3, 3)), np.empty(3), np.empty((3, 3)), np.empty(3)
    for _ in range(EM_STEPS):
        for i in range(3):
            for j in range(3):
                a, b, c, d = (i + 1) % 3, (i + 2) % 3, (j + 1) % 3, (j + 2) % 3
                precision[i, j] = covariance[a, c] * covariance[b, d] - covariance[a, d] * covariance[b, c]
        determinant = (covariance[0] * precision[0]).sum()
        moments[:], total[:] = 0.0, 0.0
        for ray in range(len(origins)):
            stiffness = pull = 0.0
            for i in range(3):
                pushed = 0.0
                for j in range(3):
                    pushed += precision[i, j] * directions[ray, j]
                stiffness += pushed * directions[ray, i]
                pull += pushed * (mean[i] - origins[ray, i])
            for i in range(3):
                point[i] = origins[ray, i] + pull / stiffness * directions[ray, i]
                total[i] += point[i]
                for j in range(i + 1):
                    spread = determinant / stiffness * directions[ray, i] * directions[ray, j]
                    moments[i, j] += point[i] * point[j] + spread
        for i in range(3):
            mean[i] = total[i] / len(origins)
            for j in range(i + 1):
                covariance[i, j] = covariance[j, i] = moments[i, j] / len(origins) - mean[i] * mean[j] + 0.01 * (i == j)


def rtk_reader(path: Path) -> Callable[[], NDArray[Any]]:
    """The file need not exist yet. Its pixels keep the type that they are stored in."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import itk

        image = itk.Image[itk.US if path.suffix == ".his" else itk.UI, 2]
        reader, view = itk.ImageFileReader[image].New(FileName=str(path)), itk.PyBuffer[image].GetArrayViewFromImage
        reader.SetImageIO(getattr(itk.RTK, f"{path.suffix[1:].title()}ImageIO").New())

    def read() -> NDArray[Any]:
        reader.Update()
        return np.asarray(view(reader.GetOutput(), update=False))

    return read
