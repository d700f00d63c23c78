"""How much of a turn the views so far cover."""

from kvtrack.geometry import between_lines_deg


class Arc:
    """Opposite views look along one line, so angles count modulo 180 degrees."""

    def __init__(self, wanted_deg: float) -> None:
        self._wanted_deg = wanted_deg
        self._first_deg: float | None = None
        self._lowest_deg = self._highest_deg = 0.0
        self.needed_deg = wanted_deg

    def add(self, angle_deg: float) -> None:
        if self._first_deg is None:
            self._first_deg = angle_deg
        turned_deg = between_lines_deg(self._first_deg, angle_deg)
        self._lowest_deg, self._highest_deg = min(self._lowest_deg, turned_deg), max(self._highest_deg, turned_deg)
        self.needed_deg = max(0.0, self._wanted_deg - (self._highest_deg - self._lowest_deg))
