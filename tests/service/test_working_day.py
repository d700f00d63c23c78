"""A day of patients through one service, unpaced, on a linac whose gantry stops whenever the beam is held."""

import asyncio
import shutil
import struct

import numpy as np
import pytest

from kvtrack.record import Record
from kvtrack.requests import Refusal
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Hold, State
from kvtrack_drivers.outputs import kim
from kvtrack_drivers.simulator.settings import Injection
from kvtrack_tools.analysis.replay import replay
from kvtrack_tools.rehearsal.unpaced import UnpacedService
from service.room import ARC_DEG_S, CBCT_DEG_S, STEP_S, Room, site

COUCH_FAULTS = Fault.COUCH_UNCONFIRMED | Fault.COUCH_MISMATCH


async def prostate_fraction(service):
    motion = {"kind": "prostate", "excursion_at_s": 290, "excursion_s": 20}
    room = Room(service, "prostate", motion=motion, setup_error_mm=(4, -5, 3))
    assert (await room.frame()).faults == Fault.NO_PLAN
    await room.load_plan()
    assert (await room.kv_only(60))[-1].hold is Hold.OUTSIDE_GATE
    with pytest.raises(Refusal, match="outside the gate"):
        await service.do("resume")
    room.pause(180)
    await room.recentre()
    assert room.scene.displacement_mm(room.time_s) == pytest.approx((0, 0, 0), abs=1.5)
    room.holds, room.faults = set(), Fault(0)
    await room.treat(200)
    assert room.holds >= {Hold.OUTSIDE_GATE, Hold.AWAITING_RESUME}
    assert room.faults & COUCH_FAULTS == Fault.COUCH_UNCONFIRMED
    room.pause(20)
    await room.treat(-200)
    room.assert_treated_accurately()
    await service.do("end")


async def liver_fraction(service):
    room = Room(service, "liver-breath-hold", body="abdomen", clips=2, motion="breath-hold", setup_error_mm=(-2, 4, 2))
    await room.load_plan()
    assert (await room.frame()).state is not State.TRACKING
    await room.kv_only(45)
    assert service.status()["fraction"]["suggested_shift"]["basis"] == "breath hold"
    room.pause(60)
    await room.recentre()
    await room.treat(200)
    room.assert_treated_accurately()


async def triggered_fraction(service):
    room = Room(service, "prostate-triggered", seed=2, setup_error_mm=(0.5, -0.5, 0))
    await room.load_plan()
    await room.kv_only(25)
    room.pause(30)
    assert await room.treat_triggered(90) > 0.85
    assert sum(message.result.source == "coast" and not message.result.hold for message in room.sent) > 400
    room.assert_treated_accurately()


async def breathing_signal_fraction(service):
    room = Room(service, "liver-breathing-signal", body="abdomen", motion="breathing", breathing_signal={}, seed=4)
    await room.load_plan()
    await room.kv_only(30)
    room.pause(10)
    assert await room.treat_triggered(40) > 0.35
    assert sum(message.result.source == "breathing" and not message.result.hold for message in room.sent) > 200
    assert Hold.OUTSIDE_GATE in room.holds
    room.assert_treated_accurately()


async def start_lung_fraction(service):
    room = Room(service, "lung", body="thorax", motion="breathing", seed=3)
    await room.load_plan()
    await room.kv_only(30)
    suggested = service.status()["fraction"]["suggested_shift"]
    assert (suggested["basis"], suggested["shift_mm"]) == ("exhale level", pytest.approx((0, 0, 0), abs=1))
    room.pause(30)
    await room.treat(80)
    return room


def test_every_fraction_of_the_day_completes(tmp_path):
    async def day():
        async with UnpacedService(site(tmp_path), "elekta", scene_clock=True) as service:
            await prostate_fraction(service)
            await liver_fraction(service)
            await triggered_fraction(service)
            await breathing_signal_fraction(service)
            room = await start_lung_fraction(service)
            service.service.stop(RuntimeError("a crash"))
        async with UnpacedService(site(tmp_path), "elekta", scene_clock=True) as room.service:
            room.service.now_s, room.service.on_send = service.now_s, service.on_send
            room.pause(10)
            assert (await room.frame()).faults == Fault.NO_PLAN
            assert room.service.status()["interrupted"]["label"] == room.plan.label
            await room.service.do("continue")
            await room.treat(120)
            room.assert_treated_accurately()

            last = Room(room.service, "prostate", seed=5, setup_error_mm=(1, 0, -1))
            await last.load_plan()
            assert room.service.status()["fraction"]["couch_shifted_mm"] == [0, 0, 0]
            await last.treat(100)
            last.assert_treated_accurately()

    asyncio.run(day())
    records = [Record(path) for path in tmp_path.glob("*/journal.jsonl")]
    assert len(records) == 7
    assert [replay(record).first_differences for record in records] == [[]] * 7


@pytest.mark.parametrize("times", [0, 2, -1], ids=["omitted", "doubled", "reversed"])
@pytest.mark.parametrize("setup_error_mm", [(5, 0, 0), (0, 5, 0), (0, 0, 5), (4, 0, 4)], ids=["lr", "si", "ap", "both"])
def test_a_wrong_couch_shift_is_caught_and_never_treated(tmp_path, setup_error_mm, times):
    async def fraction():
        async with UnpacedService(site(tmp_path), "elekta") as service:
            room = Room(service, "prostate", motion="static", setup_error_mm=setup_error_mm)
            await room.load_plan()
            await room.kv_only(15)  # ends with the beam along LR
            room.pause(30)
            await room.recentre(times)
            await service.do("resume")
            await room.kv_only(6, 0)
            results = await room.kv_only(25, 4)
            assert Hold.NONE not in room.holds
            assert results[-1].hold is Hold.OUTSIDE_GATE
            assert Fault.COUCH_MISMATCH in room.faults

    asyncio.run(fraction())


def test_a_move_along_the_beam_that_nobody_typed_is_held_within_30_degrees(tmp_path):
    async def fraction():
        async with UnpacedService(site(tmp_path), "elekta") as service:
            room = Room(service, "prostate", motion="static")
            await room.load_plan()
            await room.kv_only(15)
            room.pause(60)
            room.scene.move_couch(room.time_s, (6, 0, 0))
            await room.kv_only(15, ARC_DEG_S)
            assert all(result.hold is not Hold.NONE or result.in_grace for result in await room.kv_only(5, ARC_DEG_S))
            assert {result.hold for result in await room.kv_only(10, ARC_DEG_S)} == {Hold.OUTSIDE_GATE}

    asyncio.run(fraction())


def test_a_couch_move_in_the_frames_is_followed_and_confirmed(tmp_path):
    async def fraction():
        async with UnpacedService(site(tmp_path, record={"directory": tmp_path, "frames": True}), "varian") as service:
            room = Room(service, "prostate", "varian-truebeam", motion="static", setup_error_mm=(4, 4, 0))
            await room.load_plan()
            await room.kv_only(15)
            with pytest.raises(Refusal, match="frames carry the couch"):
                await service.do("couch", vrt_cm=0, lng_cm=0, lat_cm=1, relative=True)
            room.scene.move_couch(room.time_s + 0.1, (-4, -4, 0))
            assert (await room.frame()).faults == Fault.COUCH_UNCONFIRMED
            await room.treat(5)
            assert service.status()["fraction"]["couch_shifted_mm"] == pytest.approx([-4, -4, 0])
            assert Hold.AWAITING_RESUME in room.holds
            room.assert_treated_accurately()

    asyncio.run(fraction())
    outcome = replay(Record(next(tmp_path.glob("*/journal.jsonl"))))
    assert outcome.frames_searched > 75
    assert outcome.first_differences == []


def test_an_idle_fraction_expires(tmp_path):
    async def idle():
        async with UnpacedService(site(tmp_path, timing={"idle_expiry_min": 0.002}), "elekta") as service:
            room = Room(service, "prostate")
            await room.load_plan()
            await asyncio.sleep(0.5)
            assert Fault.NO_PLAN in (await room.frame()).faults

    asyncio.run(idle())
    assert list(Record(next(tmp_path.glob("*/journal.jsonl"))).lines())[-1][1]["reason"] == "idle"


class IntegratingCouch:
    """KIM's public receiver: it ignores the hold flag and moves the couch against every y that it is sent."""

    name = "couch"
    y_mm = 0.0

    def send(self, message):
        self.y_mm -= struct.unpack("<7d?", kim.encode(message))[1]

    def close(self):
        pass


def test_a_receiver_that_adds_up_kim_datagrams_settles_and_is_never_driven_away(tmp_path):
    async def fraction():
        couch = IntegratingCouch()
        async with UnpacedService(site(tmp_path), "elekta", sinks=[couch]) as service:
            room = Room(service, "prostate", motion="static", setup_error_mm=(0, 2, 0))
            await room.load_plan()

            async def follow(frames):
                for _ in range(frames):
                    before_mm = couch.y_mm
                    await room.frame(CBCT_DEG_S * STEP_S)
                    room.scene.move_couch(room.time_s + 0.01, (0, couch.y_mm - before_mm, 0))

            await follow(80)
            settled_mm = couch.y_mm
            assert settled_mm == pytest.approx(-2, abs=0.2)
            await asyncio.sleep(0.8)  # silence, with its repeated holds
            await service.do("resume")
            room.scene.faults = [Injection(kind="blank")]
            await follow(15)
            assert couch.y_mm == settled_mm
            room.scene.faults = []
            await follow(30)
            assert couch.y_mm == pytest.approx(-2, abs=0.2)

    asyncio.run(fraction())


def test_a_frame_whose_angle_is_not_a_number_is_a_missing_angle(tmp_path):
    async def fraction():
        async with UnpacedService(site(tmp_path), "elekta") as service:
            room = Room(service, "prostate")
            await room.load_plan()
            frame = room.scene.render(0.0, 0.0)
            frame.exposure = frame.exposure._replace(view=frame.exposure.view._replace(angle_deg=np.nan))
            message = await service.show(frame)
            assert message.result.faults == Fault.MISSING_ANGLE
            assert np.isfinite(struct.unpack("<7d?", kim.encode(message))).all()

    asyncio.run(fraction())


def test_a_record_that_is_removed_holds_the_beam_until_the_plan_is_loaded_again(tmp_path):
    async def fraction():
        async with UnpacedService(site(tmp_path), "elekta") as service:
            room = Room(service, "prostate")
            await room.load_plan()
            await room.kv_only(12)
            await asyncio.sleep(0.1)
            shutil.rmtree(tmp_path / service.status()["fraction"]["record"])
            while Fault.RECORDER_FAILED not in room.faults:
                await room.frame()
                await asyncio.sleep(0.02)
            assert all(Fault.RECORDER_FAILED in result.faults for result in await room.kv_only(5))
            await room.load_plan()
            await asyncio.sleep(0.3)
            await room.treat(5)

    asyncio.run(fraction())
