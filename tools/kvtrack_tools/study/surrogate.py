"""A trace as a surrogate-driven system such as Synchrony would log it: inferred from an external breathing signal.

Each axis is a + b·s + c·s² + d·ds/dt of the signal s, fitted to the 15 newest stereoscopic images. Beyond the range of
the signal in those images the square is held, so that a deep breath is extrapolated in a straight line.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from kvtrack.errors import InputError
from kvtrack_drivers.tables.breathing_file import read_breathing
from kvtrack_drivers.tables.trace_file import Trace
from kvtrack_tools.study.fraction import Fraction

SIGNAL_ENDING = "_resp"
MODEL_IMAGES = 15
FIRST_IMAGES_APART_S = 2.3
"""No simple part of a usual breath, so that the first model sees every phase."""
IMAGES_APART_S = 40.0
SLOPE_OVER_S = 0.4
MOST_UNCOVERED_S = 2.0


def signal_key(path: Path) -> str:
    """What a trace and its signal have in common, as in a_robot.txt and a_resp.txt."""
    return path.stem.lower().removesuffix(SIGNAL_ENDING).removesuffix("_robot")


def with_signal(fraction: Fraction, path: Path) -> Fraction:
    """The signal and the trace begin together."""
    signal = read_breathing(path)
    signal = signal._replace(time_s=signal.time_s - signal.time_s[0] + signal.blank_s)
    if signal.time_s[-1] < fraction.trace.duration_s - MOST_UNCOVERED_S:
        raise InputError(path, f"lasts {signal.time_s[-1]:.0f} s, but its trace {fraction.trace.duration_s:.0f} s")
    return replace(fraction, signal=signal)


def inferred_trace(fraction: Fraction) -> Trace:
    assert fraction.signal
    time_s, position_mm = fraction.trace.time_s, fraction.trace.pose[:, :3]
    before, now, after = (np.interp(time_s + k * SLOPE_OVER_S / 2, *fraction.signal[:2]) for k in (-1, 0, 1))
    level, slope = np.array([now - now.mean(), after - before]) / (now.std() or 1.0)
    first_s = FIRST_IMAGES_APART_S * np.arange(1, MODEL_IMAGES + 1)
    images = np.searchsorted(time_s, [*first_s, *np.arange(first_s[-1], time_s[-1], IMAGES_APART_S)[1:]])
    pose = np.zeros_like(fraction.trace.pose)
    for oldest in range(len(images) - MODEL_IMAGES + 1):
        fitted = images[oldest : oldest + MODEL_IMAGES]
        held = level.clip(level[fitted].min(), level[fitted].max())
        terms = np.column_stack([np.ones(len(time_s)), level, held**2, slope])
        since = fitted[-1] if oldest else 0
        pose[since:, :3] = terms[since:] @ np.linalg.lstsq(terms[fitted], position_mm[fitted])[0]
    return Trace(time_s, pose)
