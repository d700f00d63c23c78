"""What the command line asks of a study: its traces, their groups and the methods."""

import glob
import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from kvtrack.errors import InputError, printable
from kvtrack.motion.methods import DepthMethod
from kvtrack_drivers.identity import without_identity
from kvtrack_tools.analysis.offline import offline_settings
from kvtrack_tools.analysis.runs import Method, method_maker
from kvtrack_tools.study.fraction import Fraction, Timing, load_fraction
from kvtrack_tools.study.published import METHOD_LABELS
from kvtrack_tools.study.runner import Methods
from kvtrack_tools.study.surrogate import SIGNAL_ENDING, inferred_trace, signal_key, with_signal

MAX_TRACES = 1000
MAX_GROUPS = 8
UNGROUPED, INTERNAL, INFERRED = "traces", "internal", "inferred"
TRACE_SUFFIXES = (".txt", ".csv", ".tsv")


def load_fractions(
    traces: list[Path], groups: list[str], timing: Timing, breathing: Path | None = None
) -> list[Fraction]:
    """`groups` are NAME=FILES, where FILES is a file, a folder or a pattern. They take their files out of `traces`.

    Each trace that has a signal in the folder `breathing` is joined by the trace that is inferred from that signal.
    """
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
    fractions = {path: load_fraction(path, names[path], group, timing) for path, group in group_of.items()}
    return _with_inferred(fractions, breathing) if breathing else list(fractions.values())


def _with_inferred(fractions: dict[Path, Fraction], folder: Path) -> list[Fraction]:
    signals = {signal_key(path): path for path in _files(folder, signals=True) if path not in fractions}
    measured, inferred = [], []
    for path, fraction in fractions.items():
        if signal_path := signals.get(signal_key(path)):
            fraction = with_signal(fraction, signal_path)
            grouped = fraction.group != UNGROUPED
            group = f"{fraction.group}, {INFERRED}" if grouped and fraction.group != INTERNAL else INFERRED
            inferred.append(replace(fraction, group=group, trace=inferred_trace(fraction)))
            fraction = fraction if grouped else replace(fraction, group=INTERNAL)
        measured.append(fraction)
    if not inferred:
        raise InputError(folder, f"holds no signal with the name of a trace, or that name and {SIGNAL_ENDING}")
    return measured + inferred


def choose_methods(given: Iterable[Method]) -> Methods:
    """By default the built-in ones. These come first, in the paper's order; an object goes by the name of its class."""
    methods: dict[str, Callable[[], DepthMethod] | None] = {}
    for method in given:
        if isinstance(method, str):
            methods[offline_settings(None, method=method).motion.method] = None
        else:
            name = getattr(method, "__name__", type(method).__name__)
            free = chain([name], (f"{name} {number}" for number in count(2)))
            methods[next(one for one in free if one not in (*methods, *METHOD_LABELS))] = method_maker(method)
    return {name: None for name in METHOD_LABELS if name in methods or not methods} | methods


def choose_sweep_groups(fractions: list[Fraction], names: list[str]) -> list[str]:
    """Those named, else the internal traces as in the paper, else all."""
    groups = list(dict.fromkeys(fraction.group for fraction in fractions))
    for name in sorted(set(names).difference(groups))[:1]:
        raise InputError("--sweep-on", f"{name} is not one of the groups: {', '.join(groups)}")
    return names or [group for group in groups if group.lower() == INTERNAL] or groups


def _parse_group(text: str) -> tuple[str, list[Path]]:
    group, _, files = (part.strip() for part in text.partition("="))
    if not group or not files:
        raise InputError("--group", "expected NAME=FILES, such as 'internal=calypso/*.txt'")
    given = Path(os.path.expanduser(files))  # noqa: PTH111 - pathlib's raises for an unknown user
    matches = [given] if given.exists() else sorted(map(Path, glob.glob(str(given))))  # noqa: PTH207
    if not matches:
        raise InputError(given, "matches no file", f"--group {group}")
    return printable(group), [path for match in matches for path in _files(match)]


def _files(given: Path, signals: bool = False) -> list[Path]:
    if not given.is_dir():
        return [given.resolve()]
    inside = sorted(path for path in given.iterdir() if path.suffix.lower() in TRACE_SUFFIXES and path.name[0] != ".")
    inside = [path for path in inside if signals or not path.stem.lower().endswith(SIGNAL_ENDING)]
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
