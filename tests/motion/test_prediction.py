"""Looking ahead over the system's latency."""

import numpy as np
import pytest

from motion.made_up import Run, breathing, fraction, rms

UNEVEN_TIME = np.r_[np.arange(0, 30, 1 / 11), 45 + np.cumsum(np.random.default_rng(0).uniform(0.12, 0.28, 400))]


@pytest.mark.parametrize("ahead_ms", [100, 400, 1000])
def test_prediction_removes_most_of_the_lag_at_uneven_frame_rates(ahead_ms):
    case = fraction(UNEVEN_TIME)
    run, later, scored = Run(case, predict_ms=ahead_ms), breathing(case.time + ahead_ms / 1000), case.between(60)
    assert rms((run.predicted - later)[scored]) < 0.4 * rms((case.truth - later)[scored])


def test_a_held_breath_is_not_predicted_to_move():
    time = np.arange(0, 80, 0.2)
    case = fraction(time, path=breathing(np.minimum(time, 62)))
    run, held = Run(case, predict_ms=400), case.between(65)
    assert rms((run.predicted - case.truth)[held]) < 1.1 * rms((run.position - case.truth)[held])


def test_a_wandering_prostate_is_predicted_no_worse_than_by_standing_still():
    path = np.cumsum(np.random.default_rng(1).normal(0, 0.03, (600, 3)), 0)
    run = Run(fraction(np.arange(600) * 0.2, path=path), predict_ms=400)
    assert rms(run.predicted[100:-2, 1] - path[102:, 1]) < 1.05 * rms(run.position[100:-2, 1] - path[102:, 1])


def test_nothing_is_predicted_unless_asked():
    assert np.isnan(Run(fraction()).predicted).all()
