"""What a release wrote opens whole in every later one. These samples are never edited or made again."""

from pathlib import Path

import pytest

from kvtrack.events import CouchShifted, Interrupted, MarkerExcluded, Relocked, Restarted, Resumed, Seen
from kvtrack.frame import Couch
from kvtrack.plan import Plan
from kvtrack.record import Record
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Hold
from kvtrack.settings import load
from kvtrack_drivers.calibration.calibration_file import Calibration

FIRST = Path(__file__).with_name("0.1")


def test_a_format_1_record():
    record = Record(FIRST / "record")
    entries = list(record.entries())
    assert (record.plan.gate.grace_s, record.settings.motion.predict_ms) == (5, 200)
    assert [entry.event for entry in entries if not isinstance(entry.event, Seen)] == [
        Restarted(),
        Resumed(),
        Interrupted(Fault.UNREADABLE_FRAME),
        CouchShifted(pytest.approx((0, -2, 0))),
        MarkerExcluded(2),
        Relocked({0: (60, 50)}),
    ]
    permitted = [entry for entry in entries if entry.sent.hold is Hold.NONE]
    assert len(permitted) == 7
    assert permitted[-1].result.belief.position_mm == pytest.approx((1, 2, -1), abs=0.5)
    assert permitted[-1].event.sightings.uv_mm.shape == (3, 2)


def test_a_plan():
    plan = load(Plan, FIRST / "plan.yaml")
    assert (plan.planned_at, plan.gate.tolerance_mm.si, plan.markers[1].position_mm) == ("exhale", (-5, 3), (12, 2, -7))


def test_a_calibration():
    calibration = load(Calibration, FIRST / "calibration.yaml")
    assert calibration.flex["clockwise"].u_mm[1] == -0.4677
    assert calibration.unfinished_because() == "`kvtrack calibrate shift` has not been run"


def test_a_format_2_record():
    record = Record(Path(__file__).with_name("format-2"))
    entries = list(record.entries())
    assert (record.plan.imaging.kv_interval_s, record.header["continues"]["shifts_mm"]) == (3, [[0, 2, 0]])
    assert [entry.event for entry in entries if entry.restored] == [MarkerExcluded(2)]
    measured = {entry.result.source: entry for entry in entries if entry.timing and entry.sent.hold is Hold.NONE}
    assert measured.keys() == {"kv", "mv", "breathing", "coast"}
    portal = measured["mv"].event.sightings
    assert (portal.exposure.delay_s, portal.exposure.couch, portal.sigma_mm.shape) == (
        0.02,
        Couch(None, (0, 0, 0)),
        (3,),
    )
    assert measured["breathing"].event.sample.value == measured["breathing"].result.breathing
    coasted = measured["coast"].result
    assert coasted.image_age_s > 0 and len(coasted.belief.interval95_mm) == 3
    assert entries[-1].event == CouchShifted(pytest.approx((0, 1, 0)), (1, -0.5, 0))
