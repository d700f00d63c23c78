"""Trust from evidence, and what MV frames add to it."""

import numpy as np
import pytest

from core.treatment import Outcome, frames, plan_of, scan, still, time_of
from kvtrack.safety.faults import Fault
from motion.made_up import breathing, rms

KV_S, MV_S = np.arange(80, 110, 0.2), np.arange(80.07, 110, 0.25)


def sliding(time_s):
    return np.outer(np.clip((time_s - 90) / 2, 0, 1), (0, 0, 8))


def test_two_sightings_46_degrees_apart_are_not_enough():
    seen = frames([0], 0) + frames([10], 46)
    assert Outcome.of(seen, plan_of(imaging={"kv_interval_s": 15})).tracking == 0


def test_a_parked_gantry_is_never_trusted_on_kv_alone():
    assert Outcome.of(frames(KV_S, 30)).tracking == 0


@pytest.mark.parametrize("mv_first", [False, True])
def test_a_kv_and_mv_pair_is_enough_with_the_gantry_parked(mv_first):
    def off(time_s):
        return still(time_s) + np.array([1.5, -1, 2])

    outcome = Outcome.of(frames(KV_S[:10], 30, off) + frames([79.5 if mv_first else 80.1], 120, off, "mv"))
    assert outcome.between(80.5).permitted == 1
    assert outcome.between(80.5).errors(off).max() < 0.6


def test_a_slide_along_the_kv_beam_is_caught_by_a_single_marker_in_the_mv_view():
    kv, mv = scan() + frames(KV_S, 0, sliding), frames(MV_S, 90, sliding, "mv")
    for seen in mv:
        seen.uv_mm[1:] = np.nan
    outcome = Outcome.of(kv + mv)
    assert outcome.between(81, 90).permitted == 1
    assert outcome.between(91.4).permitted == 0
    assert outcome.between(95).errors(sliding).max() < 1
    assert Outcome.of(kv).between(91.4, 93).permitted == 1


def test_one_wrong_mv_sighting_neither_moves_the_target_nor_holds_the_beam():
    mv = frames(MV_S, 90, source="mv")
    mv[40].uv_mm[0, 0] += 9
    mv[40].uv_mm[1:] = np.nan
    outcome = Outcome.of(scan() + frames(KV_S, 0) + mv).between(81)
    assert outcome.permitted == 1
    assert outcome.errors(still).max() < 0.7


def test_hidden_markers_and_the_end_of_mv_are_no_fault_but_the_doubt_grows():
    mv = frames(MV_S[:40], 90, source="mv")
    for seen in mv[20:]:
        seen.uv_mm[:] = np.nan
    outcome = Outcome.of(scan() + frames(KV_S, 0) + mv)
    assert outcome.between(81).permitted == 1
    assert outcome.between(108).error95.min() > 1.5 * outcome.between(83, 85, "kv").error95.max()


def test_mv_frames_alone_do_not_keep_the_beam_on():
    outcome = Outcome.of(scan() + frames(KV_S[:50], 0) + frames(MV_S, 90, source="mv"))
    assert outcome.between(90.4).share(lambda result: Fault.FRAMES_STOPPED in result.faults) == 1


def test_views_that_disagree_along_si_are_named_until_mv_stops():
    mv = frames(MV_S[:40], 90, lambda time_s: still(time_s) + np.array([0, 3, 0]), "mv")
    outcome = Outcome.of(scan() + frames(KV_S, 0) + mv)
    assert outcome.between(82, 90).share(lambda result: result.faults == Fault.VIEWS_DISAGREE) == 1
    assert outcome.between(92).permitted == 1


def test_mv_frames_that_arrive_after_newer_kv_frames_still_help():
    seen = scan(breathing) + frames(KV_S, 0, breathing) + frames(MV_S, 90, breathing, "mv")
    late = Outcome.of(seen, order=lambda one: time_of(one) + 0.2 * (one.exposure.source == "mv")).between(
        81, source="kv"
    )
    assert late.tracking == 1
    assert rms(late.errors(breathing)) < 0.25


def test_a_large_move_along_the_beam_shows_in_the_markers_spacing():
    outcome = Outcome.of(scan() + frames(KV_S, 0, lambda time_s: np.outer(time_s >= 90, (0, 0, 40))))
    assert outcome.between(81, 90).permitted == 1
    assert outcome.between(91).permitted == 0
