"""What a physicist would put together instead: OpenCV's template matching, a G-PDF refit, and itk-rtk's readers."""

import importlib.util
import time
import warnings
from pathlib import Path

import numpy as np

from kvtrack.frame import Frame
from kvtrack.geometry import Floats, to_pixel
from kvtrack.jit import kernel

# As KIM is set for free breathing.
TEMPLATE = 31
SEARCH_COLUMNS, SEARCH_ROWS = 41, 71
RAYS, EM_STEPS = 600, 20

HAS_OPENCV = importlib.util.find_spec("cv2") is not None
HAS_RTK = importlib.util.find_spec("itk") is not None


def match_templates_s(frame: Frame, uv_mm: Floats) -> float:
    """The time to match each marker round `uv_mm`. Its template is cut from the frame beforehand, for free."""
    import cv2

    cv2.setNumThreads(1)
    half = TEMPLATE // 2
    across, down = half + SEARCH_COLUMNS // 2, half + SEARCH_ROWS // 2
    centres = np.rint(np.column_stack(to_pixel(uv_mm[:, 0], uv_mm[:, 1], frame.panel))).astype(int).tolist()
    templates = [np.float32(frame.pixels[r - half : r + half + 1, c - half : c + half + 1]) for c, r in centres]
    began_s = time.perf_counter()
    for (column, row), template in zip(centres, templates, strict=True):
        window = np.float32(frame.pixels[row - down : row + down + 1, column - across : column + across + 1])
        cv2.minMaxLoc(cv2.matchTemplate(window, template, cv2.TM_CCOEFF_NORMED))
    return time.perf_counter() - began_s


class GaussianRefit:
    def __init__(self) -> None:
        random, angle = np.random.default_rng(0), np.linspace(0, 3, RAYS)
        self._directions = np.column_stack([np.sin(angle), 0.01 * random.normal(size=RAYS), np.cos(angle)])
        self._origins = random.normal(size=(RAYS, 3)) * (1, 4, 2)
        self._mean, self._covariance = np.zeros(3), np.eye(3)
        self.time_s()

    def time_s(self) -> float:
        began_s = time.perf_counter()
        _refit(self._origins, self._directions, self._mean, self._covariance)
        return time.perf_counter() - began_s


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


def rtk_read_s(path: Path) -> float:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import itk

        reader = itk.ImageFileReader[itk.Image[itk.UI, 2]].New(FileName=str(path))
        reader.SetImageIO(getattr(itk.RTK, f"{path.suffix[1:].title()}ImageIO").New())
    began_s = time.perf_counter()
    reader.Update()
    return time.perf_counter() - began_s
