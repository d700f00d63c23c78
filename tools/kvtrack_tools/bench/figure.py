"""A measured figure beside its target."""

from typing import NamedTuple


class Figure(NamedTuple):
    name: str
    value: float | None
    """None when a peer that it needs is not installed."""
    most: float | None
    """None for a figure that is only reported."""
    unit: str = ""
    note: str = ""

    @property
    def missed(self) -> bool:
        return self.value is not None and self.most is not None and not self.value <= self.most

    def __str__(self) -> str:
        verdict = "skip" if self.value is None else "" if self.most is None else "MISS" if self.missed else "ok"
        value = "" if self.value is None else f"{self.value:{'d' if type(self.value) is int else '.3g'}} {self.unit}"
        target = "" if self.most is None else f"<= {self.most:g}"
        return f"{verdict:<5}{self.name:<46}{value:>11}  {target:<9}{self.note}".rstrip()


def against_peer(name: str, ours_s: float, peer_s: float | None, most: float = 0.5) -> Figure:
    if peer_s is None:
        return Figure(name, None, most, note=f"{1000 * ours_s:.3f} ms; the peer needs the `peers` extra")
    return Figure(name, ours_s / peer_s, most, "x", f"{1000 * ours_s:.3f} ms, peer {1000 * peer_s:.3f} ms")
