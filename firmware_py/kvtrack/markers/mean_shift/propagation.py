"""Where each marker is expected before the frame is looked at (Marchant et al., II.D). All in pixels."""

import numpy as np
from numpy.typing import NDArray

from kvtrack.frame import Exposure, Frame
from kvtrack.geometry import Floats, Panel, project, to_pixel, turn_deg
from kvtrack.markers.mean_shift.gantry_model import GantryModel

GAP_S = 1.0
GAP_DEG = 10.0
PATIENCE_S = 5.0
STRAIN_GAIN = 0.2
STRAIN_KEPT = 0.9


class Propagation:
    def __init__(self, planned_mm: Floats, positions_before_fit: int) -> None:
        self.model = GantryModel(planned_mm)
        self.offsets = np.zeros((len(planned_mm), 2))
        """Each marker's last position less `layout`'s: adding it again is the first-order predictor."""
        self.reliable = np.zeros(len(planned_mm), bool)
        self._strain = np.zeros_like(self.offsets)
        self._positions_before_fit = positions_before_fit
        self._last: tuple[Exposure, Panel] | None = None

    def continues(self, frame: Frame) -> bool:
        """Whether the last positions are recent enough to start from."""
        if self._last is None:
            return False
        (last, panel), now = self._last, frame.exposure
        return (
            (now.acquisition, frame.panel.pitch_mm) == (last.acquisition, panel.pitch_mm)
            and abs(now.time_s - last.time_s) <= GAP_S
            and abs(turn_deg(last.view.angle_deg, now.view.angle_deg)) <= GAP_DEG
        )

    def lately_seen(self, exposure: Exposure) -> bool:
        last = self._last[0] if self._last else None
        return last is not None and abs(exposure.time_s - last.time_s) < PATIENCE_S

    def layout(self, frame: Frame) -> Floats:
        """(markers, 2): the gantry model, plus how far each marker has lately lain from its place among the rest."""
        return self._projected(frame.exposure, frame.panel) + self._strain

    def learn(self, frame: Frame, pixels: Floats, uv_mm: Floats, reliable: NDArray[np.bool_], afresh: bool) -> None:
        """`pixels` are NaN where a marker was not seen. With `afresh`, all of them give the strain, reliable or not."""
        modelled = self._projected(frame.exposure, frame.panel)
        if afresh:
            self._strain = with_gaps_filled(pixels - modelled)
        elif reliable.any():
            surprises = (pixels - modelled - self._strain)[reliable]
            self._strain[reliable] += STRAIN_GAIN * (surprises - surprises.mean(0))
        self._strain -= self._strain.mean(0)
        self._strain[~reliable] *= STRAIN_KEPT
        self.offsets = with_gaps_filled(pixels - modelled - self._strain)
        self.reliable, self._last = reliable, (frame.exposure, frame.panel)
        self.model.add(uv_mm, reliable, frame.exposure.view)

    def refit(self) -> None:
        if self._last and self.model.positions.max() > self._positions_before_fit:
            before = self._projected(*self._last)
            self.model.solve()
            moved = self._projected(*self._last) - before
            self._strain -= moved - moved.mean(0)
            self.offsets -= moved.mean(0)

    def _projected(self, exposure: Exposure, panel: Panel) -> Floats:
        x, y, z = self.model.mean_mm.T
        return np.column_stack(to_pixel(*project(x, y, z, exposure.view), panel))


def with_gaps_filled(offsets: Floats) -> Floats:
    """With the mean of the seen markers' offsets standing in for each missing one."""
    seen = np.isfinite(offsets[:, :1])
    return np.where(seen, offsets, offsets[seen[:, 0]].mean(0))
