"""The frame formats, and how each is told from a file's name."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from kvtrack_drivers.formats import his, xim
from kvtrack_drivers.formats.conventions import Conventions, Machine
from kvtrack_drivers.formats.header import Header


class Format(NamedTuple):
    title: str
    suffixes: tuple[str, ...]
    machine: Machine | None
    """The only machine that writes it, if there is just one."""
    describe: Callable[[BinaryIO, Path, Conventions], list[Header]]
    """The frames in one file; none for an empty frame."""
    pair: Callable[[list[Header], Path, Conventions], None] | None = None
    """Adds what a companion file in or near the frames' folder says."""

    def claims(self, name: str) -> bool:
        # Hidden files are other programs' temporary copies and resource forks.
        return name.lower().endswith(self.suffixes) and not name.startswith(".")


FORMATS = {
    "xim": Format("Varian TrueBeam .xim", (".xim",), "varian-truebeam", xim.describe),
    "his": Format("Elekta XVI .his", (".his",), "elekta-xvi", his.describe, his.pair),
}
