"""The service's raw counts as a picture: windowed here, so that the service spends nothing on it."""

import base64
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from kvtrack.frame import Beam
from kvtrack.geometry import Vector, View, to_room_axes
from kvtrack.plan import PatientPosition
from kvtrack_tools.console.view import for_patient

SHADING_CELLS = 16
SHADING_REMOVED = 0.75
WINDOW_PERCENTILES = (1.0, 99.0)
HEADROOM = 0.5
"""Of the window, kept above the densest anatomy so that metal still stands out from it."""
LEAST_WINDOW = 0.1
"""In log counts, so that an empty field does not look like a snowstorm."""
IN_FIELD_SHARE = 0.25
"""Of an MV picture's bright counts. Anything darker is behind a leaf."""
PENUMBRA_MM = 2.0
KEYS: dict[Beam, str] = {"kv": "picture", "mv": "mv_picture"}
"""Of each panel's picture in an update."""


class Picture:
    def __init__(self, status: dict[str, Any], beam: Beam, at_s: float) -> None:
        self._status, self._beam, self.at_s = status, beam, at_s

    @cached_property
    def shown(self) -> dict[str, Any]:
        """Made when a page first asks, and once for all pages."""
        status, raw = self._status, dict(self._status[KEYS[self._beam]])
        counts = np.frombuffer(base64.b64decode(raw.pop("counts_uint16")), "<u2").reshape(raw["rows"], -1)
        if self._beam == "mv":
            counts = counts * _in_field(counts, raw["pixels_per_mm"] / raw["step"])
        return raw | {
            "at_s": self.at_s,
            "greys": base64.b64encode(windowed(counts).data).decode(),
            "edges": edges(raw["angle_deg"], status["fraction"]["patient_position"], status["couch_deg"]),
        }


def _in_field(counts: NDArray[np.uint16], pixels_per_mm: float) -> NDArray[np.bool_]:
    """Less the penumbra, whose contrast is many times a marker's and would take up the whole window."""
    lit = counts > IN_FIELD_SHARE * np.percentile(counts[::3, ::3], WINDOW_PERCENTILES[1])
    mask = Image.fromarray(lit).convert("L").filter(ImageFilter.BoxBlur(PENUMBRA_MM * pixels_per_mm))
    inside: NDArray[np.bool_] = np.asarray(mask) == 255
    return inside


def windowed(counts: NDArray[np.uint16]) -> NDArray[np.uint8]:
    """Attenuation from black to white, as on a radiograph, less most of its broad shading. Dead pixels are black."""
    lit = counts > 0
    if not lit.any():
        return np.zeros(counts.shape, np.uint8)
    attenuation = -np.log(np.maximum(counts, 1), dtype=np.float32)
    attenuation -= SHADING_REMOVED * _broad(attenuation * lit) / np.maximum(_broad(lit.astype(np.float32)), 1e-6)
    low, high = np.percentile(attenuation[lit][::7], WINDOW_PERCENTILES).tolist()
    width = max(high - low, LEAST_WINDOW) * (1 + HEADROOM)
    greys: NDArray[np.uint8] = (np.clip((attenuation - low) * (255 / width), 0, 255) * lit).astype(np.uint8)
    return greys


def _broad(values: NDArray[np.float32]) -> NDArray[np.float32]:
    coarse = Image.fromarray(values).resize((SHADING_CELLS, SHADING_CELLS), Image.Resampling.BILINEAR)
    return np.asarray(coarse.resize(values.shape[::-1], Image.Resampling.BILINEAR))


def edges(angle_deg: float, lying: PatientPosition, couch_deg: float = 0.0) -> dict[str, str]:
    """The patient's direction that is nearest to each edge of the picture."""

    def letter(towards: Vector) -> str:
        parts = np.array(for_patient(towards, lying, couch_deg))
        axis = int(np.abs(parts).argmax())
        return "LSA"[axis] if parts[axis] > 0 else "RIP"[axis]

    x, z = to_room_axes(1.0, 0.0, View(angle_deg, 0.0, 0.0))
    sides = {"left": (-x, 0.0, -z), "right": (x, 0.0, z), "top": (0.0, 1.0, 0.0), "bottom": (0.0, -1.0, 0.0)}
    return {side: letter(towards) for side, towards in sides.items()}
