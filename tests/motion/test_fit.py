"""The fit of the motion model's parameters."""

from dataclasses import replace

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

from kvtrack.motion.parameters import FITTED, MotionParameters
from kvtrack.motion.settings import MotionSettings
from kvtrack_tools.cli import build_app
from kvtrack_tools.fit import folds, search
from kvtrack_tools.fit.cases import errors_mm
from kvtrack_tools.study.attempt import attempt
from kvtrack_tools.validation.inputs import find_data
from motion.made_up import breathing


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder, time_s = tmp_path_factory.mktemp("traces"), np.arange(0, 95, 0.2)
    for k, name in enumerate(["liver-011", "liver-012", "lung-a"]):
        np.savetxt(folder / f"{name}.txt", np.column_stack([time_s, breathing(time_s + 7 * k)]))
    return folder


@pytest.fixture(scope="module")
def cohort(traces):
    return folds.Cohort.of(find_data([traces], {}).motions, r"^liver-\d\d|.*")


def test_a_case_gives_what_the_services_estimator_gives(cohort):
    real = attempt(cohort.motions[0][1].at_each_angle()[0], MotionSettings())
    error_mm, radius_mm = errors_mm(cohort.horizontal[0], FITTED)
    assert error_mm == pytest.approx(real.distances_mm, abs=1e-6)
    assert radius_mm == pytest.approx(real.error95_mm, abs=1e-6)


def test_the_search_restores_a_term_that_the_motion_needs(cohort):
    spoiled, cases = replace(FITTED, band_gain2=3e-4), cohort.horizontal[:3]
    fitted = search.search(spoiled, ["band_gain2"], cases)
    assert fitted.band_gain2 > 8 * spoiled.band_gain2
    assert search.loss(fitted, cases) < search.loss(spoiled, cases) - 0.01


def test_each_fold_leaves_out_all_of_one_patients_traces(traces, tmp_path, monkeypatch):
    fitted_on = []
    monkeypatch.setattr(folds, "search", lambda start, _, cases: fitted_on.append({c.patient for c in cases}) or start)
    done = CliRunner().invoke(
        build_app("fit"), ["fit", str(traces), "--leave-out", "--jobs", "1", "--out", str(tmp_path)]
    )
    assert fitted_on == [{"lung-a"}] * 2 + [{"liver-01"}] * 2
    assert "Hysteresis" in done.output
    written = MotionParameters(**yaml.safe_load((tmp_path / "without-patient-2.yaml").read_text()))
    assert written == search.scrambled(FITTED, 1) != FITTED
