"""What the command line asks of a study: its traces, their groups and the methods."""

import glob
import os
from collections import Counter
from pathlib import Path

from kvtrack.errors import InputError, printable
from kvtrack.motion.settings import MethodName
from kvtrack_drivers.identity import without_identity
from kvtrack_tools.study.fraction import Fraction, Timing, load_fraction
from kvtrack_tools.study.published import METHOD_LABELS

MAX_TRACES = 1000
MAX_GROUPS = 8
UNGROUPED = "traces"
TRACE_SUFFIXES = (".txt", ".csv", ".tsv")


def load_fractions(traces: list[Path], groups: list[str], timing: Timing) -> list[Fraction]:
    """`groups` are NAME=FILES, where FILES is a file, a folder or a pattern. They take their files out of `traces`."""
    group_of: dict[Path, str] = {}
    for text in groups:
        group, paths = _parse_group(text)
        for path in paths:
            if group_of.setdefault(path, group) != group:
                raise InputError(path, f"is in two groups, {group_of[path]} and {group}")
    for given in traces:
        for path in _files(given):
            group_of.setdefault(path, UNGROUPED)
    if not group_of:
        raise InputError("study", "needs trace files, as arguments or with --group")
    if len(group_of) > MAX_TRACES or len(set(group_of.values())) > MAX_GROUPS:
        raise InputError("study", f"takes at most {MAX_TRACES} traces in {MAX_GROUPS} groups")
    names = _names(list(group_of))
    return [load_fraction(path, names[path], group, timing) for path, group in group_of.items()]


def choose_methods(names: list[str]) -> list[MethodName]:
    wanted = {name.lower() for name in names}
    for name in sorted(wanted.difference(METHOD_LABELS))[:1]:
        raise InputError("--method", f"{name} is not one of {', '.join(METHOD_LABELS)}")
    return [method for method in METHOD_LABELS if method in wanted or not wanted]


def choose_sweep_groups(fractions: list[Fraction], names: list[str]) -> list[str]:
    """Those named, else the internal traces as in the paper, else all."""
    groups = list(dict.fromkeys(fraction.group for fraction in fractions))
    for name in sorted(set(names).difference(groups))[:1]:
        raise InputError("--sweep-on", f"{name} is not one of the groups: {', '.join(groups)}")
    return names or [group for group in groups if group.lower() == "internal"] or groups


def _parse_group(text: str) -> tuple[str, list[Path]]:
    group, _, files = (part.strip() for part in text.partition("="))
    if not group or not files:
        raise InputError("--group", "expected NAME=FILES, such as 'internal=calypso/*.txt'")
    given = Path(os.path.expanduser(files))  # noqa: PTH111 - pathlib's raises for an unknown user
    matches = [given] if given.exists() else sorted(map(Path, glob.glob(str(given))))  # noqa: PTH207
    if not matches:
        raise InputError(given, "matches no file", f"--group {group}")
    return printable(group), [path for match in matches for path in _files(match)]


def _files(given: Path) -> list[Path]:
    if not given.is_dir():
        return [given.resolve()]
    inside = sorted(path for path in given.iterdir() if path.suffix.lower() in TRACE_SUFFIXES and path.name[0] != ".")
    if not inside:
        raise InputError(given, f"holds no {', '.join(TRACE_SUFFIXES)} file")
    return [path.resolve() for path in inside]


def _names(paths: list[Path]) -> dict[Path, str]:
    """Each file's stem, numbered where several share one. Folders are left out, since they may name the patient."""
    stems = [without_identity(path.stem) for path in paths]
    total, so_far = Counter(stems), Counter[str]()
    names = {}
    for path, stem in zip(paths, stems, strict=True):
        so_far[stem] += 1
        names[path] = stem if total[stem] == 1 else f"{stem} ({so_far[stem]})"
    return names
