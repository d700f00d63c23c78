"""Measurements that arrive out of order, sensors that misbehave, and commands between frames."""

from itertools import pairwise

import numpy as np
import pytest

from core.test_sparse_imaging import SIGNAL_S, WIDE, belt, centred, treatment
from core.treatment import Outcome, frames, plan_of, samples, scan, still, time_of
from kvtrack.config import CoreSettings
from kvtrack.events import CouchShifted, MarkerExcluded, Relocked
from kvtrack.frame import Couch, Tick
from kvtrack.geometry import rotation_matrix
from kvtrack.pipeline import Pipeline
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Hold
from motion.made_up import TRIANGLE, breathing

KV_S, MV_S = np.arange(60, 75, 0.2), np.arange(60.05, 75, 0.1)
AUTOMATIC = CoreSettings.model_validate({"gate": {"resume": "automatic"}})


def late(source, by_s):
    return lambda one: time_of(one) + by_s * (hasattr(one, "exposure") and one.exposure.source == source)


def test_rotation_is_measured_in_kv_frames_that_mv_frames_have_overtaken():
    centre = TRIANGLE.mean(0)
    turned = (TRIANGLE - centre) @ rotation_matrix((5, 0, 0)).T + centre
    seen = scan() + frames(KV_S, 90, markers=turned) + frames(MV_S, 0, source="mv", markers=turned)
    outcome = Outcome.of(seen, plan_of(gate={"rotation_deg": 3}), late("kv", 0.3)).between(70, 74)
    assert {result.hold for result in outcome.results} == {Hold.ROTATION}


@pytest.mark.parametrize(("source", "by_s"), [("kv", 0.28), ("mv", 0.5)])
def test_a_late_view_of_a_breathing_target_is_no_disagreement(source, by_s):
    seen = scan(breathing) + frames(KV_S, 0, breathing) + frames(MV_S, 90, breathing, "mv")
    outcome = Outcome.of(seen, order=late(source, by_s)).between(61, 74)
    assert outcome.tracking == 1
    assert outcome.errors(breathing).max() < 1.5


def test_a_late_frame_does_not_restore_a_permit_that_a_newer_sample_withdrew():
    seen = treatment(centred, np.arange(80, 170, 1.7)) + samples(SIGNAL_S, belt())
    results = Outcome.of(seen, WIDE, late("kv", 0.5)).between(81).results
    after = [now.hold for then, now in pairwise(results) if then.hold is Hold.OUTSIDE_GATE and now.source == "kv"]
    assert after and Hold.NONE not in after


def test_mv_frames_that_show_nothing_do_not_renew_a_disagreement():
    mv = frames(MV_S, 90, lambda time_s: still(time_s) + np.array([0, 6, 0]), "mv")
    for seen in mv[15:]:
        seen.uv_mm[:] = np.nan
    outcome = Outcome.of(scan() + frames(KV_S, 0) + mv)
    assert outcome.between(61, 61.5).share(lambda result: result.faults == Fault.VIEWS_DISAGREE) == 1
    assert outcome.between(64, 74).permitted == 1


@pytest.mark.parametrize("at_s", [120.3, 121.0, 122.0])
def test_a_sensor_that_sticks_but_keeps_its_noise_is_doubted_and_then_named(at_s):
    signal = samples(SIGNAL_S, np.where(at_s > SIGNAL_S, belt(), np.interp(at_s, SIGNAL_S, belt())))
    outcome = Outcome.of(treatment(centred) + signal, WIDE).between(at_s)
    permitted = np.array([result.hold is Hold.NONE for result in outcome.results])
    assert outcome.errors(centred)[permitted].max(initial=0) < 5.5  # at first it passes for a pause at exhale
    assert outcome.between(at_s + 5).share(lambda result: Fault.BREATHING_LOST in result.faults) == 1


@pytest.mark.parametrize("spike", [9999.0, np.nan])
def test_one_wild_sample_at_the_start_does_not_spoil_the_signal(spike):
    signal = samples(SIGNAL_S, belt())
    signal[20] = signal[20]._replace(value=spike)
    assert np.mean(Outcome.of(treatment(centred) + signal, WIDE).between(81).errors(centred)) < 0.6


@pytest.mark.parametrize("command", [Relocked({}), MarkerExcluded(0)])
def test_after_the_operator_rejects_what_was_seen_only_a_new_frame_permits(command):
    pipeline = Pipeline(AUTOMATIC, plan_of(imaging={"kv_interval_s": 10}))
    assert [pipeline.step(seen) for seen in scan()][-1].hold is Hold.NONE
    assert pipeline.update(command).hold is pipeline.step(Tick(61.0)).hold is Hold.NOT_TRACKING
    assert pipeline.step(frames([62.0], 10)[0]).hold is Hold.NONE


def test_the_frames_couch_angle_overrules_one_that_was_typed_before_them():
    pipeline = Pipeline(AUTOMATIC, plan_of(couch_angles_deg=[0, 20]))
    pipeline.update(CouchShifted((0.0, 0.0, 0.0), (0.0, 0.0, 20.0)))
    last = [pipeline.step(seen) for seen in scan(couch=Couch())][-1]
    assert (last.belief.couch_deg, last.hold) == (0, Hold.NONE)


def test_a_panel_whose_read_out_lacks_the_pitch_is_no_couch_move():
    tilted = Couch((0.0, 0.0, 0.0), (1.0, 0.0, 0.0))
    seen = (
        scan(couch=tilted) + frames(KV_S, 0, couch=tilted) + frames(MV_S, 90, source="mv", couch=Couch((0.0, 0.0, 0.0)))
    )
    assert Outcome.of(seen).between(60, 74).permitted == 1


def test_a_clock_that_is_set_back_in_mid_acquisition_is_held_offline_as_it_is_live():
    seen = scan() + frames(KV_S - 1, 0)
    assert Outcome.of(seen, order=lambda _: 0).results[-1].faults == Fault.FRAMES_LAGGING
