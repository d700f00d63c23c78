"""Which fractions a cohort holds, and whose they are."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from kvtrack.errors import InputError
from kvtrack.record import JOURNAL
from kvtrack_drivers.files import natural_order
from kvtrack_drivers.tables.table import Table
from kvtrack_tools.analysis.arguments import as_path, one_or_many
from kvtrack_tools.cohort.fraction import Fraction
from kvtrack_tools.reports.run_file import POSITIONS
from kvtrack_tools.reports.timelines import check_inferred

MAX_RUNS = 20_000
MAX_DEPTH = 4
_COLUMNS = ("run", "patient")
_A_RUN = "paths or tables of positions"

Run = str | Path | pd.DataFrame
Whose = str | Path | Mapping[str, Hashable] | Mapping[Path, Hashable] | Iterable[Hashable]


class Member(NamedTuple):
    path: Path
    """For a table in memory, only a name."""
    patient: str = ""
    table: pd.DataFrame | None = None


def members(runs: Sequence[Run], patients: Whose | None) -> list[Member]:
    """With no `patients`, each one's patient is left empty."""
    if patients is None or isinstance(patients, str | Path | Mapping):
        if any(isinstance(run, pd.DataFrame) for run in runs):
            raise InputError("patients", "a table in memory has no plan or path, so give a list of each run's patient")
        paths = find_runs(as_path(run, "runs", _A_RUN) for run in runs)
        if patients is None:
            return [Member(path) for path in paths]
        if not isinstance(patients, Mapping):
            return [Member(*pair) for pair in read_patients(Path(patients), paths).items()]
        named = {one.path: one for one in _paired(list(patients), list(patients.values()))}
        for path in paths:
            if path not in named:
                raise InputError(path, "is not in patients")
        return [named[path] for path in paths or named]
    return _paired(runs, one_or_many(patients))


def _paired(runs: Sequence[Run], patients: Sequence[object]) -> list[Member]:
    if len(patients) != len(runs) or not all(pd.api.types.is_scalar(one) and pd.notna([one]).all() for one in patients):
        raise InputError("patients", f"expected a name or a number for each of the {len(runs)} runs")
    found: dict[Path, Member] = {}
    for number, (run, given) in enumerate(zip(runs, patients, strict=True), 1):
        patient, table = str(given).casefold(), run if isinstance(run, pd.DataFrame) else None
        for path in find_runs([as_path(run, "runs", _A_RUN)]) if table is None else [Path(f"table {number}")]:
            if found.setdefault(path, Member(path, patient, table)).patient != patient:
                raise InputError(path, "is given to two patients")
    return list(found.values())


def find_runs(paths: Iterable[Path]) -> list[Path]:
    """Each record's folder and each table of positions, once."""
    runs: dict[Path, None] = {}
    for path in paths:
        found = False
        for run in _runs_in(path.resolve(), MAX_DEPTH):
            runs[run], found = None, True
            if len(runs) > MAX_RUNS:
                raise InputError(path, f"a cohort takes at most {MAX_RUNS:,} records or tables")
        if not found:
            check_inferred(path)
            raise InputError(path, f"holds no record and no {POSITIONS}" if path.exists() else "does not exist")
    return list(runs)


def _runs_in(path: Path, depth: int) -> Iterator[Path]:
    if path.is_file():
        yield path.parent if path.name in (JOURNAL, POSITIONS) and path.with_name(JOURNAL).is_file() else path
    elif (path / JOURNAL).is_file():
        yield path
    elif depth and path.is_dir():
        for inside in sorted(path.iterdir(), key=lambda one: natural_order(one.name)):
            is_table = inside.name == POSITIONS or inside.name.endswith(f".{POSITIONS}")
            if not inside.name.startswith(".") and (is_table or inside.is_dir()):
                yield from _runs_in(inside.resolve(), depth - 1)


def read_patients(path: Path, runs: Sequence[Path]) -> dict[Path, str]:
    """The patient of each of `runs`, or with none, of every run that the table names."""
    table = Table(path, lambda cells: set(_COLUMNS) <= set(map(str.lower, cells)), "header row with run and patient")
    header, *rows = table.rows
    places = [[cell.lower() for cell in header.cells].index(name) for name in _COLUMNS]
    named = defaultdict(list)
    for run in runs:
        for name in {run.name, run.parent.name if run.name == POSITIONS else run.name.removesuffix(f".{POSITIONS}")}:
            named[name].append(run)
    patients: dict[Path, str] = {}
    for row in rows:
        run_cell, patient = (" ".join("".join(row.cells[k : k + 1]).split()) for k in places)
        if not run_cell or not patient or any(row.cells[len(header.cells) :]):
            raise table.refuse(row, "expected one run and one patient; put a name with a comma in quotes")
        if (path.parent / run_cell).exists():
            own = find_runs([path.parent / run_cell])
        elif len(own := named[run_cell]) > 1 or not (own or runs):
            raise table.refuse(row, "not a path from the table's folder, nor the name of exactly one run", "run")
        for run in own:
            if patients.setdefault(run, patient.casefold()) != patient.casefold():
                raise table.refuse(row, "an earlier row gives this run to another patient")
    for run in runs:
        if run not in patients:
            raise InputError(run, f"is not in {path.name}")
    if not 0 < len(patients) <= MAX_RUNS:
        raise InputError(path, f"must name from 1 to {MAX_RUNS:,} runs")
    return {run: patients[run] for run in runs or patients}


def patients_by_plan(fractions: Sequence[Fraction]) -> list[Hashable]:
    """One plan is one patient. Offline results keep no label, so a label only parts plans with equal markers."""
    labels: dict[Hashable, set[str]] = defaultdict(set)
    for fraction in fractions:
        if not fraction.markers_mm:
            raise InputError(fraction.path, "was made without a plan, so --patients must say whose it is")
        labels[fraction.markers_mm] |= {fraction.label} - {""}
    return [(one.markers_mm, one.label if len(labels[one.markers_mm]) > 1 else "") for one in fractions]


def pseudonyms(patients: Sequence[Hashable]) -> list[str]:
    """Numbered as they first appear, so that nothing of a name can be worked out from one."""
    numbers = {patient: number for number, patient in enumerate(dict.fromkeys(patients), 1)}
    return [f"P{numbers[patient]:0{max(len(str(len(numbers))), 2)}}" for patient in patients]
