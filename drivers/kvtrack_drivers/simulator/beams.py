"""What reaches each panel: the kV beam through the patient, and the MV beam through the leaves as well."""

import math
from collections.abc import Collection

import numpy as np

from kvtrack.geometry import Panel, View, project, to_pixel
from kvtrack.jit import kernel
from kvtrack_drivers.simulator.anatomy import TISSUE
from kvtrack_drivers.simulator.aperture import Aperture, collimate
from kvtrack_drivers.simulator.body_shadow import Image, cast_body, enlarge
from kvtrack_drivers.simulator.detector import AIR_COUNTS
from kvtrack_drivers.simulator.fault_settings import FaultKind
from kvtrack_drivers.simulator.metal_shadow import cast_metal
from kvtrack_drivers.simulator.patient import Posture
from kvtrack_drivers.simulator.settings import SceneSettings

GRID_MM = 1.6
EXPOSURE_FACTORS: dict[FaultKind, float] = {"blank": 0.0, "saturated": 1e5, "exposure-drop": 0.1}
BLADE_SCATTER = 0.3
BLADE_PAST_MARKERS_MM = 15.0

MV_AIR_COUNTS = 16_000.0
MV_BODY, MV_METAL = 0.3, 0.035
"""Attenuation at 6 MV as a share of that at 120 kV."""
MV_BLUR_MM = 0.5
MV_GLARE = 0.02
"""Spread evenly over the panel, as a share of the open beam behind the trunk."""
MV_SCATTER_COUNTS = AIR_COUNTS * math.exp(-250 * TISSUE)
"""On the kV panel, at an `mv_scatter` of 1."""
BAND_MM = 19.0
KV_BAND_DEPTH, MV_BAND_DEPTH = 0.15, 0.003


class Beams:
    """Each method overwrites the one picture that it returns."""

    def __init__(self, settings: SceneSettings, shape: tuple[int, int], pitch_mm: float) -> None:
        self._settings, self._pitch_mm = settings, pitch_mm
        rows, columns = shape
        self._step = round(GRID_MM / pitch_mm)
        self._coarse = np.zeros((rows // self._step + 2, columns // self._step + 2), np.float32)
        self._wide = np.zeros((len(self._coarse), columns), np.float32)
        self._beam, self._shade = np.zeros((2, rows, columns), np.float32)

    def kv(self, posture: Posture, view: View, panel: Panel, kinds: Collection[FaultKind], beat: float | None) -> Image:
        """`beat` is the phase of the treatment beam's pulses, in cycles, if it is on."""
        trunk_counts = self._cast(posture, view, panel, AIR_COUNTS * self._settings.exposure, kinds, (1.0, 1.0))
        scatter = np.full(len(self._beam), self._settings.scatter * trunk_counts, np.float32)
        if "blade" in kinds:
            scatter *= BLADE_SCATTER  # the narrower field scatters less
        if beat is not None and "blank" not in kinds:
            scatter += self._settings.mv_scatter * MV_SCATTER_COUNTS * self._bands(beat, KV_BAND_DEPTH)
        self._beam += scatter[:, None]
        return self._beam

    def mv(
        self, posture: Posture, view: View, panel: Panel, kinds: Collection[FaultKind], beat: float, aperture: Aperture
    ) -> Image:
        air_counts = MV_AIR_COUNTS * self._settings.portal.exposure
        trunk_counts = self._cast(posture, view, panel, air_counts, kinds, (MV_BODY, MV_METAL))
        _blur(self._beam, round(2 * (MV_BLUR_MM / self._pitch_mm) ** 2))
        collimate(self._beam, panel, view, aperture)
        self._beam += MV_GLARE * trunk_counts
        self._beam *= self._bands(beat, MV_BAND_DEPTH)[:, None]
        return self._beam

    def metal(self, posture: Posture, view: View, panel: Panel) -> Image:
        """The share of the kV beam that passes the markers and clips, in a new array."""
        passed = np.ones_like(self._beam)
        cast_metal(passed, self._shade, panel, view, posture.rods)
        return passed

    def _cast(
        self,
        posture: Posture,
        view: View,
        panel: Panel,
        air_counts: float,
        kinds: Collection[FaultKind],
        attenuations: tuple[float, float],
    ) -> float:
        """Leaves the primary beam in `_beam`, and returns its count behind the middle of the trunk, if there is one."""
        step, coarse, body, rods = self._step, self._coarse, posture.body, posture.rods
        of_body, of_metal = attenuations
        air_counts *= math.prod(EXPOSURE_FACTORS.get(kind, 1.0) for kind in kinds)
        grid = Panel(panel.pitch_mm * step, panel.isocentre_column / step, panel.isocentre_row / step)
        through_trunk = cast_body(coarse, grid, view, body, body.centres_mm)
        np.exp(of_body * coarse, out=coarse)
        coarse *= air_counts
        enlarge(coarse, step, self._wide, self._beam)
        cast_metal(self._beam, self._shade, panel, view, rods._replace(attenuation=of_metal * rods.attenuation))
        if "blade" in kinds:  # it comes in from the top until it hides every marker
            lowest_mm = np.fmin.reduce(posture.markers_mm[:, 1], initial=250.0) - BLADE_PAST_MARKERS_MM
            _, edge = to_pixel(*project(0.0, float(lowest_mm), 0.0, view), panel)
            self._beam[: max(round(edge), 0)] = 0.0
        return air_counts * math.exp(-of_body * through_trunk) if through_trunk else 0.0

    def _bands(self, beat: float, depth: float) -> Image:
        """The linac's pulses beat against the row-by-row read-out."""
        cycles = np.arange(len(self._beam)) * self._pitch_mm / BAND_MM + beat
        return np.asarray(1 + depth * np.tanh(3 * np.sin(math.tau * cycles)), np.float32)


@kernel
def _blur(image: Image, passes: int) -> None:
    """Each pass of (1, 2, 1) / 4 adds a variance of half a pixel squared. The outermost pixels are kept."""
    quarter = np.float32(0.25)
    above, here = np.empty_like(image[0]), np.empty_like(image[0])
    for _ in range(passes):
        above[:] = image[0]
        for r in range(1, len(image) - 1):
            line, below = image[r], image[r + 1]
            for c in range(line.size):
                here[c] = quarter * (above[c] + line[c] + line[c] + below[c])
                above[c] = line[c]
            for c in range(line.size - 2):
                line[c + 1] = quarter * (here[c] + here[c + 1] + here[c + 1] + here[c + 2])
