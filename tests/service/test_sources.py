"""What goes out between kV frames, on the scene's clock: ticks, silence, MV frames and breathing samples."""

import asyncio
import threading
from dataclasses import replace

import numpy as np
import pytest

from kvtrack.errors import InputError
from kvtrack.frame import Breathing, LostFrame
from kvtrack.ports import Arrival, Sources
from kvtrack.record import Record
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Hold
from kvtrack.service.sources import SourceThreads
from kvtrack_tools.control.status_text import status_text
from kvtrack_tools.rehearsal.unpaced import UnpacedService
from service.room import Room, site


def after_a_cbct(tmp_path, plan_name, then):
    async def fraction():
        settings = site(tmp_path, timing={})
        async with UnpacedService(settings, "elekta", scene_clock=True) as service:
            room = Room(service, plan_name, motion="static")
            await room.load_plan()
            await room.kv_only(15)
            await service.do("resume")
            assert (await room.frame()).hold is Hold.NONE
            room.sent.clear()
            await then(room, service)

    asyncio.run(fraction())
    return Record(next(tmp_path.glob("2*")))


def test_a_triggered_plan_coasts_for_two_intervals_and_then_falls_silent(tmp_path):
    async def then(room, service):
        await service.wait_until(room.time_s + 6.95)
        coasting, silence = room.sent[:59], room.sent[60:]
        assert np.diff([message.sent_s for message in room.sent[:60]]) == pytest.approx(0.1)
        assert {(message.result.source, message.triggered) for message in coasting} == {("coast", True)}
        assert coasting[9].result.time_s == pytest.approx(room.time_s + 1)
        assert len(silence) >= 9 and all(Fault.FRAMES_STOPPED in message.result.faults for message in silence)

    after_a_cbct(tmp_path, "prostate-triggered", then)


@pytest.mark.parametrize(("step_s", "ticks"), [(0.11, 0), (0.2, 10)])
def test_breathing_samples_that_come_often_enough_replace_the_ticks(tmp_path, step_s, ticks):
    async def then(room, service):
        for k in range(11):
            await service.wait_until(room.time_s + 0.01 + k * step_s)
            await service.show(Breathing(k * step_s, np.sin(k)))
        sources = [message.result.source for message in room.sent]
        assert (sources.count("breathing"), sources.count("coast")) == (11, ticks)
        assert service.status()["fraction"]["breathing"]["value"] == np.sin(10)

    after_a_cbct(tmp_path, "prostate-triggered", then)


def test_mv_frames_and_breathing_neither_put_off_silence_nor_end_it(tmp_path):
    async def then(room, service):
        for within_s in np.arange(0.05, 1.5, 0.1):
            await service.wait_until(room.time_s + within_s)
            await service.show(room.scene.render(room.time_s + within_s, room.angle_deg, source="mv"))
            await service.show(Breathing(within_s, within_s))
        late = [message.result for message in room.sent if message.sent_s > room.time_s + 0.51]
        assert {"mv", "breathing"} <= {result.source for result in late}
        assert all(Fault.FRAMES_STOPPED in result.faults and result.hold is Hold.FAULT for result in late)

    after_a_cbct(tmp_path, "prostate", then)


def test_a_kv_frame_goes_first_and_a_lost_mv_frame_is_no_fault(tmp_path):
    async def then(room, service):
        await service.wait_until(room.time_s + 0.2)
        mv = room.scene.render(room.time_s + 0.19, room.angle_deg, source="mv")
        kv = room.scene.render(room.time_s + 0.2, room.angle_deg)
        for item in (mv, LostFrame(Fault.IMAGER_UNAVAILABLE, "gone", source="mv"), Breathing(0.0, 1.0), kv):
            service.service.frames.mailbox.deliver(Arrival(item, service.now_s))
        await service.wait_until(room.time_s + 0.3)
        assert [message.result.source for message in room.sent] == ["kv", "breathing", "mv"]
        assert room.sent[0].result.hold is Hold.NONE

    after_a_cbct(tmp_path, "prostate", then)


def test_a_late_permit_for_anything_but_a_kv_frame_is_withheld(tmp_path):
    async def then(room, service):
        fraction = service.service.frames.fraction
        real, permit = fraction.measure, fraction.result
        fraction.measure = lambda *arguments: real(*arguments)._replace(result=replace(permit, source="breathing"))
        service.service.frames.mailbox.deliver(Arrival(Breathing(0.0, 1.0), service.now_s - 0.06))
        await service.wait_until(room.time_s + 0.1)
        assert room.sent == []

    assert list(after_a_cbct(tmp_path, "prostate", then).entries())[-1].withheld


def test_a_portal_driver_that_fails_never_speaks_for_the_kv_imager():
    class Portal:
        def run(self, deliver, stop):
            deliver(Arrival(LostFrame(Fault.IMAGER_UNAVAILABLE, "gone"), 0.0))
            failed.set()
            raise InputError("portal", "can never work")

    delivered, fatal, failed = [], [], threading.Event()
    threads = SourceThreads(Sources(None, Portal()), delivered.append, fatal.append, float)
    threads.start()
    assert failed.wait(20)
    threads.stop()
    assert ({arrival.frame.source for arrival in delivered}, fatal) == ({"mv"}, [])


def test_slow_undeclared_frames_are_named_as_that_in_between_too_until_they_stop(tmp_path):
    async def then(room, service):
        for _ in range(3):
            await room.wait(2.8)
            await room.frame()
        room.sent.clear()
        await room.wait(2.8)
        assert {message.result.faults for message in room.sent} == {Fault.FRAMES_TOO_SLOW}
        await room.wait(6)
        assert service.status()["faults"] == ["frames_stopped"]

    after_a_cbct(tmp_path, "prostate", then)


def test_free_breathing_with_triggered_kv_alone_is_held_and_status_says_why(tmp_path):
    async def fraction():
        async with UnpacedService(site(tmp_path), "elekta", scene_clock=True) as service:
            room = Room(service, "liver-breathing-signal", body="abdomen", motion="breathing")
            await room.load_plan()
            await room.kv_only(15)
            for _ in range(3):
                await room.wait(2.8)
                await room.frame()
            await room.wait(1.05)
            assert "no breathing signal is following it" in status_text(service.status())
            assert service.status()["fraction"]["last_image_age_s"] == pytest.approx(1.05)

    asyncio.run(fraction())
