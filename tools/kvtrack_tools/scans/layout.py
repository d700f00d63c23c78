"""The markers' 3D layout from unlabelled spots in many views.

A marker is a point whose projection meets a spot in most frames. Breathing smears that, so one such point is taken
as an anchor, its motion is taken out of every frame, and the points that then come into focus are its companions.
Motion and layout are improved in turn, from several anchors, and the best supported group wins.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from kvtrack.geometry import Floats, View, magnification, turn_deg
from kvtrack.markers.mean_shift.gantry_model import GantryModel, ray_equations
from kvtrack_tools.scans.mean_positions import project_all
from kvtrack_tools.scans.spots import Spots

Indices = NDArray[np.intp]

# Standard deviations as (u, v) at the isocentre: of a marker about its mean, and about the moving group.
MOTION_MM = np.array([4.0, 10.0])
STRAIN_MM = np.array([1.0, 1.0])
FURTHEST_MM = 240.0
FAINT_SHARE = 0.3
"""Of the darkness that a marker has in its better views."""
ANCHORS = 4
ROUNDS = 3
VIEW_PAIRS = 16
PAIR_ANGLE_DEG = 70.0
_FRAME_SPACING = 1e4  # keeps each frame's spots to themselves in one search tree


class Layout(NamedTuple):
    points_mm: Floats
    """(markers, 3)"""
    spots: Indices
    """(markers, frames): each marker's spot, or −1."""
    support: Floats
    """(markers,) darkness met in the mean frame."""


class SpotCloud:
    """The spots of all frames. Image positions here are millimetres at the isocentre's distance."""

    def __init__(self, views: list[View], spots: list[Spots]) -> None:
        self._views = views
        self._scales = np.array([magnification(0.0, view) for view in views])
        self.spots = np.concatenate(spots)
        self._frame = np.repeat(np.arange(len(views)), [len(found) for found in spots])
        self._places = self.spots["uv_mm"] / self._scales[self._frame, None]
        self._weights = np.append(np.minimum(self.spots["darkness"], 1.0), 0.0)  # the last is for no spot
        self._trees = {
            tuple(sigma): KDTree(np.column_stack([self._places / sigma, self._frame * _FRAME_SPACING]))
            for sigma in (MOTION_MM, STRAIN_MM)
        }

    def best_layout(self, count: int) -> Layout:
        """At most `count` points that move together, the best supported first."""
        still = np.zeros((len(self._views), 2))
        best = Layout(np.zeros((0, 3)), np.zeros((0, len(still)), np.intp), np.zeros(0))
        for anchor in self._pick(still, MOTION_MM, count, ANCHORS).points_mm:
            points = anchor[None]
            for _ in range(ROUNDS):
                layout = self._pick(self.shifts(points), STRAIN_MM, count, count)
                if not len(layout.points_mm):
                    break
                points = self._triangulate(layout)
            if layout.support.sum() > best.support.sum():
                best = layout._replace(points_mm=points)
        return best

    def polish(self, points_mm: Floats) -> Layout:
        """The same points, each fitted to the spots that it meets."""
        for _ in range(ROUNDS):
            spots, gains = self._meet(self.projected(points_mm) + self.shifts(points_mm), STRAIN_MM)
            layout = Layout(points_mm, self._without_faint(spots), gains.mean(1))
            points_mm = self._triangulate(layout)
        return layout._replace(points_mm=points_mm)

    def projected(self, points_mm: Floats) -> Floats:
        """(points, frames, 2)"""
        places: Floats = project_all(points_mm, self._views) / self._scales[:, None, None]
        return places.swapaxes(0, 1)

    def shifts(self, points_mm: Floats) -> Floats:
        """(frames, 2): the common shift that lays the points best on each frame's spots, small ones preferred."""
        places, shifts = self.projected(points_mm), np.zeros((len(self._views), 2))
        trials = (self._places - places[:, self._frame]).reshape(-1, 2)
        frames = np.tile(self._frame, len(points_mm))
        sizes = np.sum((trials / MOTION_MM) ** 2, 1) / len(points_mm)
        near = (np.abs(trials) < 4 * MOTION_MM).all(1)
        trials, frames, sizes = trials[near], frames[near], sizes[near]
        spots, gains = self._meet(places[:, frames] + trials, STRAIN_MM, frames)
        merits = gains.sum(0) * np.exp(-0.25 * sizes)
        for frame in np.unique(frames):
            trial = np.where(frames == frame, merits, -1).argmax()
            offsets = self._places[spots[:, trial]] - places[:, frame]
            shifts[frame] = np.average(offsets, 0, gains[:, trial])
        return shifts

    def _meet(self, places: Floats, sigma: Floats, frames: Indices | None = None) -> tuple[Indices, Floats]:
        """For places (points, frames, 2), the nearest spot or −1, and its darkness marked down by its distance."""
        frames = np.arange(len(self._views)) if frames is None else frames
        levels = np.broadcast_to(frames[:, None] * _FRAME_SPACING, (*places.shape[:2], 1))
        distances, spots = self._trees[tuple(sigma)].query(np.dstack([places / sigma, levels]), distance_upper_bound=2)
        return np.where(np.isfinite(distances), spots, -1), self._weights[spots] * np.exp(-0.5 * distances**2)

    def _without_faint(self, spots: Indices) -> Indices:
        """With the markers hidden or off the panel, some shift lays one on a speck of noise or bone, but not most."""
        darkness = self._weights[spots]
        faint = darkness < FAINT_SHARE * np.percentile(darkness, 75, axis=1, keepdims=True)
        most_met = (spots >= 0).sum(0) > max(len(spots) / 2, 1)
        return np.where(faint & ~most_met, -1, spots)

    def _pick(self, shifts: Floats, sigma: Floats, markers: int, count: int) -> Layout:
        """The `count` best supported points, one after another, no spot serving two."""
        points = self._crossings(shifts, sigma, 2 * markers + 6)
        spots, gains = self._meet(self.projected(points) + shifts, sigma)
        picked: list[int] = []
        support = []
        while len(picked) < count and gains.any():
            best = int(gains.sum(1).argmax())
            picked.append(best)
            support.append(gains[best].mean())
            gains[spots == spots[best]] = 0
        return Layout(points[picked], spots[picked], np.array(support))

    def _crossings(self, shifts: Floats, sigma: Floats, darkest: int) -> Floats:
        """The points where rays through the darkest spots of two well-separated views nearly meet."""
        angles, found = np.array([view.angle_deg for view in self._views]), []
        for first in np.unique(np.linspace(0, len(angles) - 1, VIEW_PAIRS).astype(int)):
            second = int(np.abs(np.abs(turn_deg(angles[first], angles)) - PAIR_ANGLE_DEG).argmin())
            (rows_a, targets_a), (rows_b, targets_b) = (self._rays(k, shifts[k], darkest) for k in (first, second))
            a, b = np.indices((len(rows_a), len(rows_b))).reshape(2, -1)
            rows, targets = np.hstack([rows_a[a], rows_b[b]]), np.hstack([targets_a[a], targets_b[b]])[:, :, None]
            points = np.linalg.pinv(rows) @ targets
            found.append(points[np.linalg.norm(rows @ points - targets, axis=(1, 2)) < 1.5 * sigma[1], :, 0])
        points = np.concatenate(found)
        return np.compress(np.abs(points).max(1, initial=0) < FURTHEST_MM, points, 0)

    def _rays(self, frame: int, shift: Floats, darkest: int) -> tuple[Floats, Floats]:
        places = self._places[self._frame == frame][:darkest] - shift
        return ray_equations(places * self._scales[frame], self._views[frame])

    def _triangulate(self, layout: Layout) -> Floats:
        model = GantryModel(layout.points_mm, plan_error_mm=MOTION_MM[1])
        for view, spots in zip(self._views, layout.spots.T, strict=True):
            model.add(self.spots["uv_mm"][spots], spots >= 0, view)
        model.solve()
        return model.mean_mm
