"""Finds the public data in checkouts of the Image X Institute's repositories, or in any part of them.

The documented files are known by their content, wherever they lie and whatever they are called.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kvtrack.errors import InputError
from kvtrack_drivers.files import read_all, reading
from kvtrack_drivers.tables.kim_log import LOG_NAME
from kvtrack_drivers.tables.table import MAX_MIB
from kvtrack_tools.study.fraction import Fraction, Timing, load_fraction
from kvtrack_tools.study.inputs import MAX_TRACES
from kvtrack_tools.study.surrogate import signal_key, with_signal
from kvtrack_tools.validation.figures import fingerprint

TIMING = Timing(gap_s=20.0, longest_treatment_s=250.0)
START_ANGLES_DEG = (0.0, 90.0)
MAX_ENTRIES, MAX_TEXT_FILES = 200_000, 5_000
SITES = {"liver": "liver|lark", "lung": "lung|light.?sabr", "prostate": "prostate"}
OTHER_SITE = "other"
ROBOT_FOLDER = "robot traces"


class Found(NamedTuple):
    path: Path
    fingerprint: str
    name: str
    """Its kind, a colon, and what it is called here."""


class Motion(NamedTuple):
    fraction: Fraction
    """Its group is the site."""
    files: tuple[Found, ...]
    """The trace, and its breathing signal if it has one."""

    def at_each_angle(self) -> list[Fraction]:
        return [replace(self.fraction, timing=TIMING._replace(start_deg=angle)) for angle in START_ANGLES_DEG]


class Data(NamedTuple):
    motions: list[Motion]
    kim_logs: list[Found]
    robot_traces: list[Found]

    @property
    def names(self) -> dict[str, str]:
        used = [*(found for motion in self.motions for found in motion.files), *self.kim_logs, *self.robot_traces]
        return {found.fingerprint: found.name for found in used}


def find_data(folders: Iterable[Path], known: Mapping[str, str], everything: bool = False) -> Data:
    """Of each kind, the `known` files; or all that are usable, if there are none of those or with `everything`."""
    texts: dict[str, Found] = {}
    for path in _text_files(folders):
        with suppress(InputError), reading(path) as file:
            mark = fingerprint(content := read_all(file, MAX_MIB))
            if name := known.get(mark) or _name(path, content):
                texts.setdefault(mark, Found(path, mark, name))

    def of_kind(kind: str, only_known: bool) -> list[Found]:
        found = sorted((one for one in texts.values() if one.name.startswith(f"{kind}:")), key=lambda one: one.name)
        documented = [one for one in found if one.fingerprint in known]
        return documented if documented and only_known else found

    logs = of_kind("kim", not everything)
    robots = of_kind("robot", all(log.fingerprint in known for log in logs)) if logs else []
    signals = {one.name.removeprefix("signal:"): one for one in of_kind("signal", False)}
    traces = of_kind("trace", not everything)[:MAX_TRACES]
    return Data([motion for trace in traces for motion in _motion(trace, signals)], logs, robots)


def _text_files(folders: Iterable[Path]) -> Iterator[Path]:
    entries = texts = 0
    for folder in folders:
        if not folder.is_dir():
            raise InputError(folder, "not a folder")
        for parent, inside, names in os.walk(folder.resolve()):
            inside[:] = sorted(name for name in inside if not name.startswith("."))
            paths = [Path(parent, name) for name in sorted(names) if name.lower().endswith(".txt")]
            entries, texts = entries + len(inside) + len(names), texts + len(paths)
            if entries > MAX_ENTRIES or texts > MAX_TEXT_FILES:
                raise InputError(folder, f"holds over {MAX_ENTRIES:,} files or {MAX_TEXT_FILES:,} text files")
            yield from filter(Path.is_file, paths)


def _name(path: Path, content: bytes) -> str:
    """Empty for a file of no use."""
    folders = [part.lower() for part in path.parts[-5:-1]]
    if match := LOG_NAME.fullmatch(path.name):
        dynamic = match[1] and not int(match[2]) and any("dynamic" in folder for folder in folders)
        return f"kim:{'Elekta' if b'.his' in content else 'Varian'} {path.parent.name}" if dynamic else ""
    width = len(content[:1000].partition(b"\n")[2].partition(b"\n")[0].split())
    if width == 2:
        return f"signal:{signal_key(path)}"
    if width not in (3, 4, 7):
        return ""
    return f"robot:{path.stem}" if ROBOT_FOLDER in folders else f"trace:{signal_key(path)}:{_site(path)}"


def _site(path: Path) -> str:
    parts = reversed(path.parts[-4:])
    return next((site for part in parts for site in SITES if re.search(SITES[site], part, re.I)), OTHER_SITE)


def _motion(trace: Found, signals: dict[str, Found]) -> Iterator[Motion]:
    """Nothing, for a file that is no trace or is too short."""
    name, _, site = trace.name.removeprefix("trace:").rpartition(":")
    with suppress(InputError):
        motion = Motion(load_fraction(trace.path, name, site, TIMING), (trace,))
        with suppress(InputError, KeyError):
            motion = Motion(with_signal(motion.fraction, signals[name].path), (trace, signals[name]))
        yield motion
