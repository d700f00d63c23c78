"""That the soak would notice a wrong permit, and that its closed loop is closed."""

from types import SimpleNamespace

import pytest

from kvtrack.safety.result import Hold
from kvtrack_drivers.simulator.arcs import Shot
from kvtrack_drivers.simulator.playback import Playback
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_drivers.simulator.settings import SceneSettings
from kvtrack_tools.bench import fractions
from kvtrack_tools.rehearsal.closed_loop import Verdict, treat


@pytest.mark.parametrize(("kv_angle_deg", "wrong"), [(0, {"jump": 3}), (90, {})])
def test_a_tracker_that_misses_a_jump_is_found_out(kv_angle_deg, wrong):
    _, plan = fractions.random_fraction(fractions.TECHNIQUES[2], seed=0)
    jump = {"kind": "jump", "at_s": 52, "duration_s": 3, "offset_mm": (6, 0, 0)}
    scene, tally = Scene(SceneSettings(motion="static", faults=[jump]), plan), fractions.Tally()
    blind = SimpleNamespace(hold=Hold.NONE, belief=SimpleNamespace(position_mm=(0, 0, 0), error95_mm=1))
    fractions.judge([Verdict(at_s, blind, Shot(at_s, kv_angle_deg)) for at_s in range(50, 61)], scene, tally)
    assert tally.wrong_across == wrong
    assert (tally.permitted_s, tally.outside_error95_s, tally.longest_beyond_s) == (10, 3, {"jump": 3})


def test_in_a_closed_loop_the_mv_view_holds_the_beam_for_a_slide_and_then_goes_dark(monkeypatch):
    monkeypatch.setattr(fractions, "CBCT_S", 14.0)
    monkeypatch.setattr(fractions, "ARC_S", 10.0)
    technique = fractions.TECHNIQUES[1]
    settings, plan = fractions.random_fraction(technique._replace(patients=technique.patients[:1]), seed=1)
    slide = {"kind": "slide", "at_s": 28}
    verdicts = treat(Playback(settings.model_validate(settings.model_dump() | {"faults": [slide]}), plan))
    permitted_s = [verdict.at_s for verdict in verdicts if verdict.result.hold is Hold.NONE]
    portal_s = [verdict.at_s for verdict in verdicts if verdict.shot and verdict.shot.source == "mv"]
    assert permitted_s[0] < portal_s[0] < 27
    assert 28 < permitted_s[-1] < portal_s[-1] + 0.25 < 30.5
