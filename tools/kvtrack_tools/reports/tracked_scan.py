"""What `kvtrack track` saw and concluded, on one clock."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtrack.config import CoreSettings
from kvtrack.frame import Beam, Breathing, LostFrame, Sightings
from kvtrack.geometry import Floats, View
from kvtrack.plan import Plan
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Result, State
from kvtrack_drivers.scans.gaps import Gap
from kvtrack_tools.reports.one_clock import one_clock


class PanelFrames(NamedTuple):
    """The readable frames of one panel."""

    rows: NDArray[np.intp]
    """Of the scan's results."""
    views: list[View]
    uv_mm: Floats
    """(frames, markers, 2)"""
    scores: Floats

    @property
    def seen(self) -> NDArray[np.bool_]:
        return np.isfinite(self.uv_mm[:, :, 0])


class TrackedScan:
    def __init__(
        self,
        settings: CoreSettings,
        plan: Plan,
        seen: Sequence[object],
        results: Sequence[Result],
        refined: bool,
        gaps: Sequence[Gap] = (),
    ) -> None:
        """`seen` holds the sightings or the `LostFrame` of each frame, and any breathing samples, in order."""
        self.settings, self.plan, self.results, self.refined = settings, plan, results, refined
        self.is_frame = np.array([result.source in ("kv", "mv") for result in results], bool)
        self.frame_numbers = self.is_frame.cumsum()
        """From 1, for each result: of its own frame, or else of the last before it."""
        frames = (one for one in seen if isinstance(one, Sightings | LostFrame))
        self.frames = dict(zip(np.flatnonzero(self.is_frame).tolist(), frames, strict=True))
        self.sightings = {row: one for row, one in self.frames.items() if isinstance(one, Sightings)}
        self.tracked = np.array([result.state is State.TRACKING for result in results], bool)
        self.faults = np.array([int(result.faults) for result in results])
        stamped_s = np.array([result.time_s for result in results], np.float64)
        stamped_s[list(self.frames)] = np.nan
        stamped_s[list(self.sightings)] = [one.exposure.time_s for one in self.sightings.values()]
        self.time_s, self.unknown_pauses_s = one_clock(np.where(self.faults & Fault.TIME_BACKWARDS, np.nan, stamped_s))
        origin_s = next(iter(stamped_s[np.isfinite(stamped_s)]), 0.0)
        self.missing_files = [gap.text(origin_s) for gap in gaps if gap.missing]
        self.breathing = np.full(len(results), np.nan)
        self.breathing[list(self.sightings)] = np.array([one.breathing for one in self.sightings.values()], np.float64)
        samples = [one.value for one in seen if isinstance(one, Breathing)]
        rows = [row for row, result in enumerate(results) if result.source == "breathing"]
        self.breathing[rows[: len(samples)]] = samples[: len(rows)]
        self.kv, self.mv = self._of_panel("kv"), self._of_panel("mv")

    def _of_panel(self, source: Beam) -> PanelFrames:
        frames = {row: one for row, one in self.sightings.items() if one.exposure.source == source}
        shape = len(frames), len(self.plan.markers)
        return PanelFrames(
            np.array(list(frames), np.intp),
            [one.exposure.view for one in frames.values()],
            np.reshape([one.uv_mm for one in frames.values()], (*shape, 2)),
            np.reshape([one.scores for one in frames.values()], shape),
        )
