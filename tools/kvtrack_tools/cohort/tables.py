"""Many fractions as a cohort's tables. None holds a name, a path or a date."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

from kvtrack.errors import InputError
from kvtrack.geometry import Floats
from kvtrack.tables import AXES
from kvtrack_tools.analysis.arguments import one_or_many
from kvtrack_tools.analysis.parallel import on_each
from kvtrack_tools.cohort.fraction import (
    AS_GATED,
    DISTANCES_MM,
    FIRST_TOLERANCE,
    TOLERANCES_MM,
    UNGATED,
    Fraction,
    read_fraction,
)
from kvtrack_tools.cohort.margins import Patients, by_patient, population
from kvtrack_tools.cohort.members import Run, Whose, members, patients_by_plan, pseudonyms

SHARED_TABLES = ("fractions", "patients", "margins", "duty_cycle", "holds")


class Cohort(NamedTuple):
    fractions: pd.DataFrame
    patients: pd.DataFrame
    margins: pd.DataFrame
    duty_cycle: pd.DataFrame
    holds: pd.DataFrame
    key: pd.DataFrame
    """The path behind each pseudonym. It may name patients."""
    untracked: int
    """Fractions that were left out because nothing in them was tracked."""


def cohort(
    runs: Run | Iterable[Run] = (), patients: Whose | None = None, *, skip_s: float = 0.0, jobs: int | None = None
) -> Cohort:
    """Motion statistics, margins, duty cycles and holds of many fractions.

    `runs` are records, files of positions, folders of them, or tables of positions in memory. `patients` is a list
    with one for each of `runs`, a dictionary from paths to patients, or a CSV file with the columns `run` and
    `patient`. Without it, fractions with the same plan are one patient's. `skip_s` leaves out each fraction's start.
    """
    if not 0 <= skip_s < np.inf:
        raise InputError("--skip-s", "expected a number of seconds from 0")
    if not (given := members(one_or_many(runs), patients)):
        raise InputError("cohort", "needs records or tables of positions, as arguments or in --patients")
    read = on_each(lambda one: _read(one.path, one.table, skip_s), given, "Reading fractions", jobs)
    # Each of the records that a restart split a fraction into gives the whole fraction.
    whole = {fraction.path.resolve(): (one.patient, fraction) for one, fraction in zip(given, read, strict=True)}
    tracked = [(patient, fraction) for patient, fraction in whole.values() if fraction.seconds[UNGATED]]
    if not tracked:
        raise InputError("cohort", "nothing was tracked in any fraction" + " after --skip-s" * bool(skip_s))
    fractions = [fraction for _, fraction in tracked]
    whose: Sequence[Hashable] = patients_by_plan(fractions) if patients is None else [patient for patient, _ in tracked]
    return _tabulate(fractions, pseudonyms(whose), len(whole) - len(tracked))


def _read(path: Path, table: pd.DataFrame | None, skip_s: float) -> Fraction:
    """A table in memory goes through a file, so that it is checked and read exactly as a file is."""
    if table is None:
        return read_fraction(path, skip_s)
    with TemporaryDirectory() as folder:
        file = Path(folder, "positions.csv")
        table.to_csv(file, index=table.index.name == "time_s" and "time_s" not in table)
        try:
            return read_fraction(file, skip_s)._replace(path=path)
        except InputError as error:
            raise InputError(path, error.cause, error.place) from None


def _tabulate(fractions: list[Fraction], names: list[str], untracked: int) -> Cohort:
    mean_mm, variance_mm2 = np.array([(one.mean_mm, one.variance_mm2) for one in fractions]).transpose(1, 2, 0, 3)
    moments = [by_patient(names, *pair) for pair in zip(mean_mm, variance_mm2, strict=True)]
    each = _fractions(fractions, names)
    margins = [
        population(moments[row]).assign(gating=gating, axis=AXES)
        for gating, row in (("without", UNGATED), ("with", AS_GATED))
    ]
    key = each[["patient", "fraction"]].assign(run=[str(one.path) for one in fractions])
    return Cohort(
        each.sort_values(["patient", "fraction"], ignore_index=True),
        _patients(each, moments[UNGATED]),
        pd.concat(margins).set_index(["gating", "axis"]).reset_index(),
        _duty_cycle(fractions, moments[FIRST_TOLERANCE:]),
        _holds(fractions),
        key,
        untracked,
    )


def _by_axis(pattern: str, values: Floats | pd.DataFrame) -> dict[str, Floats]:
    return {pattern.format(axis): column for axis, column in zip(AXES, np.asarray(values).T, strict=True)}


def _fractions(fractions: list[Fraction], names: list[str]) -> pd.DataFrame:
    seconds = np.array([one.seconds for one in fractions])
    beyond = np.array([one.beyond_s for one in fractions]) / seconds[:, [UNGATED]]
    return pd.DataFrame(
        {
            "patient": names,
            "fraction": pd.Series(names).groupby(np.array(names)).cumcount() + 1,
            "simulated": [int(one.simulated) for one in fractions],
            "tracked_s": seconds[:, UNGATED],
            "duty_cycle": seconds[:, AS_GATED] / seconds[:, UNGATED],
            "couch_shifts": [one.couch_shifts for one in fractions],
        }
        | _by_axis("{}_mean_mm", np.array([one.mean_mm[UNGATED] for one in fractions]))
        | _by_axis("{}_sd_mm", np.sqrt([one.variance_mm2[UNGATED] for one in fractions]))
        | _by_axis("{}_range_mm", np.array([one.range_mm for one in fractions]))
        | {f"beyond_{mm}_mm": share for mm, share in zip(DISTANCES_MM, beyond.T, strict=True)}
    )


def _patients(each: pd.DataFrame, moments: Patients) -> pd.DataFrame:
    table = each.groupby("patient").agg(
        fractions=("fraction", "size"), tracked_s=("tracked_s", "sum"), duty_cycle=("duty_cycle", "mean")
    )
    return table.assign(
        **_by_axis("{}_mean_mm", moments.mean_mm),
        **_by_axis("{}_sd_between_mm", moments.between_mm2**0.5),
        **_by_axis("{}_sd_within_mm", moments.within_mm2**0.5),
    ).reset_index()


def _duty_cycle(fractions: list[Fraction], moments: list[Patients]) -> pd.DataFrame:
    shares = np.array([one.seconds[FIRST_TOLERANCE:] / one.seconds[UNGATED] for one in fractions])
    return pd.DataFrame(
        {
            "tolerance_mm": TOLERANCES_MM,
            "duty_cycle": shares.mean(axis=0),
            "duty_cycle_p10": np.percentile(shares, 10, axis=0),
            "fractions_never_inside": (shares == 0).sum(axis=0),
        }
        | _by_axis("{}_margin_mm", np.array([population(one)["margin_mm"] for one in moments]))
    )


def _holds(fractions: list[Fraction]) -> pd.DataFrame:
    affected = Counter(cause for one in fractions for cause in one.holds)
    rows = [
        (
            cause.name,
            count,
            sum(one.holds[cause] for one in fractions),
            float(sum(one.held_s[cause] for one in fractions)),
            cause.words,
        )
        for cause, count in affected.items()
    ]
    table = pd.DataFrame(rows, columns=["cause", "fractions", "holds", "held_s", "meaning"])
    return table.sort_values("held_s", ascending=False, ignore_index=True)
