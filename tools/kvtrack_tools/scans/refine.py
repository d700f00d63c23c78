"""Better sightings than the live ones, from tracking the scan backwards too and choosing among all that was found."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

import numpy as np

from kvtrack.config import CoreSettings
from kvtrack.events import Relocked
from kvtrack.frame import Exposure, Frame, LostFrame, Sightings
from kvtrack.geometry import Floats, from_pixel, magnification, rotation_matrix, to_pixel
from kvtrack.markers.mean_shift.modes import Modes
from kvtrack.markers.mean_shift.tracker import MeanShiftTracker
from kvtrack.markers.settings import MarkerSettings
from kvtrack.markers.tracker import Clicks
from kvtrack.pipeline import Pipeline
from kvtrack.plan import Plan
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Result, State
from kvtrack_drivers.scans.scan import Scan
from kvtrack_tools.scans.best_tracks import best_tracks

MOST_MODES = 6
AGREEING_MM = 1.5
LONGEST_STEP_MM = 8.0
CLOCK_FAULTS = Fault.TIME_BACKWARDS | Fault.GANTRY_SPEED


class _Hypotheses(NamedTuple):
    """One frame's."""

    lead: Sightings
    """Of the two directions, the one with more to show for itself."""
    uv_mm: Floats
    """(markers, choices, 2): the lead's, the other direction's, then the mean shift's other modes."""
    scores: Floats


def refine_sightings(
    scan: Scan, plan: Plan, settings: MarkerSettings, live: Sequence[Sightings | LostFrame], results: Sequence[Result]
) -> list[Sightings | LostFrame]:
    """One entry for each frame. An MV frame, and one that could not be used live, stays as it was."""
    found, refined = _track_backwards(scan, plan, settings, live, results), list(live)
    markers = np.arange(len(plan.markers))
    for couch_deg in {results[k].belief.couch_deg for k in found}:
        frames = sorted(k for k in found if results[k].belief.couch_deg == couch_deg)
        views = [found[k].lead.exposure.view for k in frames]
        planned_mm = plan.positions_mm @ rotation_matrix((0.0, 0.0, couch_deg)).T
        choices = best_tracks(np.array([found[k].uv_mm for k in frames]), views, planned_mm)
        for k, chosen in zip(frames, choices, strict=True):
            uv_mm, scores = found[k].uv_mm[markers, chosen], found[k].scores[markers, chosen]
            uv_mm[chosen < 0], scores[chosen < 0] = np.nan, np.nan
            # The lead's standard deviations are not those of the other choices, and its fresh locks were undone.
            refined[k] = replace(found[k].lead, uv_mm=uv_mm, scores=scores, sigma_mm=None, afresh=False)
    return refined


def mirrored(exposure: Exposure) -> Exposure:
    """With time running the other way."""
    return exposure._replace(time_s=-exposure.time_s)


def _track_backwards(
    scan: Scan, plan: Plan, settings: MarkerSettings, live: Sequence[Sightings | LostFrame], results: Sequence[Result]
) -> dict[int, _Hypotheses]:
    pipeline = Pipeline(CoreSettings(markers=settings), plan)
    found: dict[int, _Hypotheses] = {}
    anchored: Sightings | None = None
    for k in reversed(range(len(live))):
        forward, result = live[k], results[k]
        if isinstance(forward, Sightings) and _usable(forward, result) and isinstance(frame := scan[k], Frame):
            forward = replace(forward, confirmed=result.state is State.TRACKING)
            backward = pipeline.step(replace(frame, exposure=mirrored(frame.exposure))).sightings
            assert backward is not None
            anchored = _anchor(replace(backward, exposure=forward.exposure), forward, anchored)
            tracker = pipeline.finder.tracker
            modes = tracker.hypotheses if isinstance(tracker, MeanShiftTracker) else None
            found[k] = _gather(forward, anchored, frame, modes)
            if anchored is None and forward.confirmed:
                pipeline.update(Relocked(_clicks(forward, frame)))
        elif (forward.source if isinstance(forward, LostFrame) else forward.exposure.source) == "kv":
            anchored = None
    return found


def _anchor(backward: Sightings, forward: Sightings, after: Sightings | None) -> Sightings | None:
    """The backward sightings, if an unbroken track joins them to a frame in which both directions agree.

    `after` is this function's answer for the next frame in time. Confirmation comes only down such a track from a
    frame that was tracked live, or a wrong plan would get a second chance to pass.
    """
    if backward.faults:
        return None
    if not forward.faults and _apart_mm(backward, forward) < AGREEING_MM:
        return replace(backward, confirmed=forward.confirmed or bool(after and after.confirmed))
    if after and not forward.confirmed and _apart_mm(backward, after) < LONGEST_STEP_MM:
        return replace(backward, confirmed=after.confirmed)
    return None


def _clicks(sightings: Sightings, frame: Frame) -> Clicks:
    columns, rows = to_pixel(sightings.uv_mm[:, 0], sightings.uv_mm[:, 1], frame.panel)
    return {int(k): (float(columns[k]), float(rows[k])) for k in np.flatnonzero(np.isfinite(columns))}


def _apart_mm(first: Sightings, second: Sightings) -> float:
    """The median over the markers seen in both, at the isocentre."""
    distances = np.hypot(*(first.uv_mm - second.uv_mm).T)
    shared: list[float] = distances[np.isfinite(distances)].tolist()
    return median(shared or [np.inf]) / magnification(0.0, first.exposure.view)


def _usable(sightings: Sightings, result: Result) -> bool:
    """The live image checks stand: backwards, an after-image or a frozen frame would come before its cause."""
    if sightings.exposure.source != "kv":
        return False
    mistimed = result.faults & CLOCK_FAULTS and np.isnan(sightings.uv_mm).all()
    return not (mistimed or sightings.faults & ~(Fault.LOW_SCORE | Fault.TOO_FEW_MARKERS))


def _gather(
    forward: Sightings, backward: Sightings | None, frame: Frame, modes: dict[int, Modes] | None
) -> _Hypotheses:
    if backward and _apart_mm(backward, forward) < AGREEING_MM:
        forward = replace(forward, confirmed=backward.confirmed)
    ranked = sorted([forward, backward] if backward else [forward], key=_standing, reverse=True)
    shape = len(forward.uv_mm), 2 if modes is None else 2 + MOST_MODES
    uv_mm, scores = np.full((*shape, 2), np.nan), np.full(shape, np.nan)
    for choice, sightings in enumerate(ranked):
        uv_mm[:, choice], scores[:, choice] = sightings.uv_mm, sightings.scores
    for marker, found in (modes or {}).items() if backward else ():
        best = np.sort(np.asarray(found), order="similarity")[-MOST_MODES:]
        uv_mm[marker, 2 : 2 + len(best)] = np.column_stack(from_pixel(best["column"], best["row"], frame.panel))
        scores[marker, 2 : 2 + len(best)] = best["similarity"]
    return _Hypotheses(ranked[0], uv_mm, scores)


def _standing(sightings: Sightings) -> tuple[bool, bool, int]:
    return not sightings.faults, sightings.confirmed, int(np.isfinite(sightings.uv_mm).sum())
