"""Charts as SVG paths. Loading and running a plotting library would take longer than tracking the scan."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtrack.geometry import Floats

WIDTH, HEIGHT = 900, 190
MOST_POINTS = 1200


class Series(NamedTuple):
    x: Floats
    y: Floats
    """NaN leaves a gap."""
    colour: str
    dots: bool = False
    width: float = 1.2


class Chart:
    """The plotting area is WIDTH × HEIGHT, with y running down."""

    def __init__(
        self,
        x_label: str,
        y_label: str,
        series: Sequence[Series],
        levels: Sequence[float] = (),
        margins: Sequence[float] = (),
        *,
        turns: bool = False,
        from_zero: bool = False,
    ) -> None:
        """`levels` are drawn as dashed lines, and `margins` as dotted ones. With `turns`, x is an unwrapped angle."""
        self.x_label, self.y_label = x_label, y_label
        self._x = _limits(np.concatenate([one.x for one in series]), 0.005)
        self._y = _limits(np.concatenate([*(one.y for one in series), levels, margins, [0.0] * from_zero]), 0.05)
        x_ticks = _ticks(*self._x, 10, 30.0 if turns and self._x[1] - self._x[0] > 90 else 1.0)
        self.x_ticks = [(self._across(x), f"{x % 360 if turns else x:g}") for x in x_ticks]
        self.y_ticks = [(self._down(y), f"{y:g}") for y in _ticks(*self._y, 6, 1.0)]
        self.levels = [self._down(level) for level in levels]
        self.margins = [self._down(level) for level in margins]
        self.paths = [(self._path(one), one.colour, 2.6 if one.dots else one.width) for one in series]
        self.shaded = ""

    def shade(self, x: Floats, where: NDArray[np.bool_]) -> "Chart":
        """Greys the background from each chosen x to the next."""
        columns = np.zeros(WIDTH + 1, int)
        edges = np.round(np.interp(np.append(x, x[-1:]), self._x, (0, WIDTH - 1))).astype(int)
        np.add.at(columns, edges[:-1][where], 1)
        np.add.at(columns, np.maximum(edges[1:], edges[:-1] + 1)[where], -1)
        self.shaded = "".join(f"M{start} 0V{HEIGHT}H{stop}V0z" for start, stop in runs(columns.cumsum() > 0))
        return self

    def _across(self, x: float) -> float:
        return round(WIDTH * (x - self._x[0]) / (self._x[1] - self._x[0]), 1)

    def _down(self, y: float) -> float:
        return round(HEIGHT * (self._y[1] - y) / (self._y[1] - self._y[0]), 1)

    def _path(self, series: Series) -> str:
        kept, pieces, joined = _extremes(series.y), [], False
        for x, y in zip(series.x[kept].tolist(), series.y[kept].tolist(), strict=True):
            if drawn := math.isfinite(x + y):
                place = f"{self._across(x):g} {self._down(y):g}"
                pieces.append(f"L{place}" if joined else f"M{place}h0")
            joined = drawn and not series.dots
        return "".join(pieces)


def runs(flags: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """(start, stop) of each unbroken run of True."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _extremes(y: Floats) -> NDArray[np.intp]:
    """At most MOST_POINTS drawn: each stretch's lowest and highest, so that no excursion or gap is thinned away."""
    if len(y) <= MOST_POINTS:
        return np.arange(len(y))
    size = math.ceil(2 * len(y) / MOST_POINTS)
    stretches = np.pad(y, (0, -len(y) % size), mode="edge").reshape(-1, size)
    within = [np.nan_to_num(sign * stretches, nan=np.inf).argmin(1) for sign in (1, -1)]
    within.append(np.isnan(stretches).argmax(1))  # a gap's first point, if there is one
    kept = np.minimum(np.array(within) + size * np.arange(len(stretches)), len(y) - 1)
    return np.union1d(kept[:2], kept[2][np.isnan(y[kept[2]])])


def _limits(values: Floats, margin: float) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)
    pad = margin * (high - low) if high - low > 1e-3 else 0.5
    return low - pad, high + pad


def _ticks(low: float, high: float, most: int, unit: float) -> list[float]:
    least = (high - low) / most
    decade = unit * 10.0 ** math.floor(math.log10(least / unit))
    step = next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= least)
    return [k * step for k in range(math.ceil(low / step), math.floor(high / step) + 1)]
