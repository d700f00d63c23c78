"""Puts a scan's MV frames among its kV frames, on the kV imager's clock.

Varian stamps both with one clock. Elekta's XVI and iView each have their own, and there the gantry serves as the common
clock: an MV frame was taken when the kV frames show the gantry at the same angle.
"""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from kvtrack.errors import InputError
from kvtrack.geometry import Floats, turn_deg
from kvtrack.ports import KV_MINUS_MV_DEG, Vendor
from kvtrack_drivers.scans.stored_frame import StoredFrame

MIN_TURN_DEG = 5.0
MAX_MISFIT_DEG = 0.3
_SAME_MOMENT_S = 0.5
_ANGLES_TRIED = 5


class Arc(NamedTuple):
    time_s: Floats
    gantry_deg: Floats
    """Unwrapped."""

    @classmethod
    def of(cls, time_s: Floats, gantry_deg: Floats) -> "Arc":
        return cls(time_s, np.unwrap(gantry_deg, period=360.0))


class NoCommonClock(Exception):
    """Why the gantry's angles cannot relate two clocks."""


class Match(NamedTuple):
    misfit_deg: float
    acquisition: int
    ahead_s: float
    """Of the MV frames' clock."""


def on_one_clock(
    kv: list[StoredFrame], mv: list[StoredFrame], vendor: Vendor | None, clock_ahead_s: float | None
) -> list[StoredFrame]:
    """All the frames in time order. An MV frame takes the acquisition of the kV frames about it."""
    if not kv or not mv:
        return kv or mv
    dated = all(frame.header.dated for frame in kv + mv if frame.header and frame.time_s is not None)
    by_angle = clock_ahead_s is None and (vendor == "elekta" or not dated)
    if not by_angle and not dated and kv[0].acquisition != kv[-1].acquisition:
        raise InputError(mv[0].path.parent, "`clock_ahead_s` cannot serve several kV acquisitions, each with its clock")
    kv_arcs = {number: _arc(run, KV_MINUS_MV_DEG[vendor or "varian"]) for number, run in _runs(kv)}
    for _, run in _runs(mv):
        match = _match_run(run, kv_arcs) if by_angle else Match(0.0, kv[0].acquisition, clock_ahead_s or 0.0)
        for frame in run:
            frame.acquisition = match.acquisition
            if frame.header and frame.header.time_s is not None:
                frame.header.time_s -= match.ahead_s
    keyed = [*_keyed(kv, dated), *_keyed(mv, dated)]
    frames = [frame for _, frame in sorted(keyed, key=lambda pair: pair[0])]
    if dated:
        acquisition = kv[0].acquisition
        for frame in frames:
            frame.acquisition = acquisition = frame.acquisition if frame.source == "kv" else acquisition
    return frames


def _runs(frames: list[StoredFrame]) -> list[tuple[int, list[StoredFrame]]]:
    return [(number, list(run)) for number, run in groupby(frames, key=lambda frame: frame.acquisition)]


def _keyed(frames: list[StoredFrame], dated: bool) -> list[tuple[tuple[int, float], StoredFrame]]:
    """A frame with no time keeps its place after the one before it."""
    keyed, time_s = [], -math.inf
    for number, run in _runs(frames):
        time_s = next((frame.time_s for frame in run if frame.time_s is not None), time_s)
        for frame in run:
            time_s = time_s if frame.time_s is None else frame.time_s
            keyed.append(((0 if dated else number, time_s), frame))
    return keyed


def _arc(run: list[StoredFrame], source_from_gantry_deg: float) -> Arc:
    headers = [frame.header for frame in run if frame.header]
    known = [(h.time_s, h.angle_deg) for h in headers if h.time_s is not None and h.angle_deg is not None]
    time_s, angle_deg = np.reshape(known, (-1, 2)).T
    return Arc.of(time_s, angle_deg - source_from_gantry_deg)


def _match_run(run: list[StoredFrame], kv_arcs: dict[int, Arc]) -> Match:
    mv = _arc(run, 0.0)
    if not len(mv.time_s):
        return Match(0.0, min(kv_arcs), 0.0)  # none of these can be tracked, and each says why
    try:
        return match_by_angle(mv, kv_arcs, MAX_MISFIT_DEG)
    except NoCommonClock as error:
        remedy = "give `clock_ahead_s` under `portal` in a site file, or move the MV frames out of the scan's folder"
        cause = f"its MV frames cannot be put on the kV frames' clock, as {error}; {remedy}"
        raise InputError(run[0].path.parent, cause) from None


def match_by_angle(mv: Arc, kv_arcs: dict[int, Arc], max_misfit_deg: float) -> Match:
    """The one kV acquisition, and the one offset of the clocks, at which the gantry turns alike in both."""
    if np.ptp(mv.gantry_deg) < MIN_TURN_DEG:
        raise NoCommonClock(f"the gantry turns less than {MIN_TURN_DEG:g}° during them")
    tried = (match for number, kv in kv_arcs.items() for match in _matches(mv, kv, number))
    matches = sorted(match for match in tried if match.misfit_deg <= max_misfit_deg)
    if not matches:
        raise NoCommonClock("no kV frames show the gantry turning as they do")
    best = matches[0]
    if any(m.acquisition != best.acquisition or abs(m.ahead_s - best.ahead_s) > _SAME_MOMENT_S for m in matches):
        raise NoCommonClock("the kV frames show the gantry turning that way more than once")
    return best


def _matches(mv: Arc, kv: Arc, acquisition: int) -> Iterator[Match]:
    """Starts from each moment at which the kV frames pass one of a few angles inside the MV frames' turn."""

    def kv_deg(ahead_s: float) -> Floats:
        return np.interp(mv.time_s - ahead_s, kv.time_s, kv.gantry_deg, left=np.nan, right=np.nan)

    for wanted_deg in np.linspace(mv.gantry_deg.min(), mv.gantry_deg.max(), _ANGLES_TRIED + 2)[1:-1]:
        for ahead_s in _passes_s(mv, wanted_deg)[0] - _passes_s(kv, wanted_deg):
            speeds_deg_s = (kv_deg(ahead_s - _SAME_MOMENT_S) - kv_deg(ahead_s + _SAME_MOMENT_S)) / (2 * _SAME_MOMENT_S)
            shared = np.isfinite(speeds_deg_s)
            if 2 * shared.sum() < len(shared) or np.ptp(kv_deg(ahead_s)[shared]) < MIN_TURN_DEG / 2:
                continue
            # One least-squares step over all the frames averages out the jitter of that one passing.
            errors_deg, speeds_deg_s = turn_deg(kv_deg(ahead_s), mv.gantry_deg)[shared], speeds_deg_s[shared]
            step_s = errors_deg @ speeds_deg_s / (speeds_deg_s @ speeds_deg_s)
            if abs(step_s) < _SAME_MOMENT_S:
                misfit_deg = np.sqrt(np.mean((errors_deg - step_s * speeds_deg_s) ** 2))
                yield Match(float(misfit_deg), acquisition, float(ahead_s - step_s))


def _passes_s(arc: Arc, angle_deg: float) -> Floats:
    """When the gantry passed an angle, either way."""
    turns = np.floor((arc.gantry_deg - angle_deg) / 360.0)
    k = np.flatnonzero(np.diff(turns))
    passed_deg = angle_deg + 360.0 * np.maximum(turns[k], turns[k + 1])
    share = (passed_deg - arc.gantry_deg[k]) / (arc.gantry_deg[k + 1] - arc.gantry_deg[k])
    return np.asarray(arc.time_s[k] + share * (arc.time_s[k + 1] - arc.time_s[k]))
