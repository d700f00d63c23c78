"""A population's systematic and random errors, and van Herk's margin from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from kvtrack.geometry import Floats

PER_SYSTEMATIC, PER_RANDOM = 2.5, 0.7


class Patients(NamedTuple):
    """Each has a row for each patient and a column for each axis. Every fraction counts the same."""

    mean_mm: pd.DataFrame
    between_mm2: pd.DataFrame
    """The sample variance of the fractions' means; NaN for a patient with one fraction."""
    within_mm2: pd.DataFrame
    """The mean of the fractions' variances."""


def by_patient(patients: Sequence[str], mean_mm: Floats, variance_mm2: Floats) -> Patients:
    """From each fraction's patient, mean and variance. Fractions that have NaN are passed over."""
    means, variances = (pd.DataFrame(one, list(patients)).groupby(level=0) for one in (mean_mm, variance_mm2))
    return Patients(means.mean(), means.var(), variances.mean())


def population(patients: Patients) -> pd.DataFrame:
    """A row for each axis. Every patient counts the same, and Σ needs two of them."""
    between_mm2, within_mm2 = patients.between_mm2.mean(), patients.within_mm2.mean()
    systematic_mm, random_mm = patients.mean_mm.std(), (between_mm2.fillna(0) + within_mm2) ** 0.5
    return pd.DataFrame(
        {
            "patients": patients.mean_mm.count(),
            "group_mean_mm": patients.mean_mm.mean(),
            "systematic_mm": systematic_mm,
            "random_between_mm": np.sqrt(between_mm2),
            "random_within_mm": np.sqrt(within_mm2),
            "random_mm": random_mm,
            "margin_mm": PER_SYSTEMATIC * systematic_mm + PER_RANDOM * random_mm,
        }
    )
