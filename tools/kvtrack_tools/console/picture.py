"""The service's raw counts as a picture: windowed here, so that the service spends nothing on it."""

import base64
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kvtrack.geometry import View, to_room_axes
from kvtrack.plan import PATIENT_SIGNS, PatientPosition

SHADING_CELLS = 16
SHADING_REMOVED = 0.75
WINDOW_PERCENTILES = (1.0, 99.0)
HEADROOM = 0.5
"""Of the window, kept above the densest anatomy so that metal still stands out from it."""
LEAST_WINDOW = 0.1
"""In log counts, so that an empty field does not look like a snowstorm."""


class Picture:
    def __init__(self, status: dict[str, Any], at_s: float) -> None:
        self._status, self.at_s = status, at_s

    @cached_property
    def shown(self) -> dict[str, Any]:
        """Made when a page first asks, and once for all pages."""
        raw, angle_deg = dict(self._status["picture"]), self._status["kv_angle_deg"]
        counts = np.frombuffer(base64.b64decode(raw.pop("counts_uint16")), "<u2").reshape(raw["rows"], -1)
        return raw | {
            "at_s": self.at_s,
            "greys": base64.b64encode(windowed(counts).data).decode(),
            "kv_angle_deg": angle_deg,
            "edges": edges(angle_deg, self._status["fraction"]["patient_position"]),
        }


def windowed(counts: NDArray[np.uint16]) -> NDArray[np.uint8]:
    """Attenuation from black to white, as on a radiograph, less most of its broad shading. Dead pixels are black."""
    lit = counts > 0
    if not lit.any():
        return np.zeros(counts.shape, np.uint8)
    attenuation = -np.log(np.maximum(counts, 1), dtype=np.float32)
    attenuation[~lit] = attenuation[lit].mean()
    coarse = Image.fromarray(attenuation).resize((SHADING_CELLS, SHADING_CELLS), Image.Resampling.BILINEAR)
    attenuation -= SHADING_REMOVED * np.asarray(coarse.resize(counts.shape[::-1], Image.Resampling.BICUBIC))
    low, high = np.percentile(attenuation[::3, ::3], WINDOW_PERCENTILES).tolist()
    width = max(high - low, LEAST_WINDOW) * (1 + HEADROOM)
    greys: NDArray[np.uint8] = (np.clip((attenuation - low) * (255 / width), 0, 255) * lit).astype(np.uint8)
    return greys


def edges(kv_angle_deg: float, lying: PatientPosition) -> dict[str, str]:
    """The patient's direction that is nearest to each edge of the picture."""
    left, superior, anterior = PATIENT_SIGNS[lying]
    x, z = to_room_axes(1.0, 0.0, View(kv_angle_deg, 0.0, 0.0))
    letters, rightwards = ("RL", x * left) if abs(x) >= abs(z) else ("PA", z * anterior)
    across = letters if rightwards > 0 else letters[::-1]
    return dict(zip(("left", "right", "top", "bottom"), across + ("SI" if superior > 0 else "IS"), strict=True))
