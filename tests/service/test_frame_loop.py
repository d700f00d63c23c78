"""The imager's thread, the worker and the loop, each made to stall or to overtake another."""

import asyncio
import queue
import threading
import time

from kvtrack.frame import LostFrame
from kvtrack.markers.tracker import practice_frame
from kvtrack.ports import Arrival
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Hold
from kvtrack.service import main
from kvtrack_tools.rehearsal.unpaced import UnpacedService
from service.room import STEP_S, Room, site


class Listener:
    name = "listener"

    def __init__(self):
        self.heard = queue.SimpleQueue()

    def send(self, message):
        self.heard.put(message.result)

    def close(self):
        pass

    def so_far(self):
        return [self.heard.get() for _ in range(self.heard.qsize())]

    async def next_with(self, fault):
        while fault not in (result := await asyncio.to_thread(self.heard.get, timeout=20)).faults:
            assert result.hold is not Hold.NONE
        return result


def with_beam_permitted(tmp_path, then):
    async def fraction():
        listener = Listener()
        async with UnpacedService(site(tmp_path, gate={"resume": "automatic"}), "elekta", sinks=[listener]) as service:
            room = Room(service, "prostate", motion="static")
            await room.load_plan()
            await room.kv_only(15)
            assert listener.so_far()[-1].hold is Hold.NONE
            await then(room, service.service.frames, listener)

    asyncio.run(fraction())


def deliver(room, frames, count=1, age_s=0.0):
    """From a thread, as a driver would."""

    def run():
        for _ in range(count):
            room.time_s += STEP_S
            frames.arrive(Arrival(room.scene.grab(room.time_s, room.angle_deg), time.monotonic() - age_s))

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def stall(monkeypatch, owner, method):
    """Makes a method wait for the returned event."""
    go_on, real = threading.Event(), getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *arguments: go_on.wait() and real(*arguments))
    return go_on


def test_a_stuck_loop_stops_the_permits(tmp_path):
    async def then(room, frames, listener):
        imager = deliver(room, frames, count=5)
        assert listener.heard.get(timeout=20).hold is Hold.NONE  # and this blocks the loop
        imager.join(0.3)
        assert imager.is_alive() and listener.so_far() == []
        await asyncio.to_thread(imager.join)

    with_beam_permitted(tmp_path, then)


def test_a_frame_whose_budget_was_spent_before_it_came_gets_one_hold(tmp_path):
    async def then(room, frames, listener):
        await asyncio.to_thread(deliver(room, frames, age_s=0.6).join)
        await asyncio.sleep(0.05)
        (answer,) = [result for result in listener.so_far() if result.exposure]
        assert Fault.MISSED_DEADLINE in answer.faults and answer.exposure.time_s == room.time_s

    with_beam_permitted(tmp_path, then)


def test_a_stuck_frame_is_answered_by_the_loop_and_never_again(tmp_path, monkeypatch):
    async def then(room, frames, listener):
        go_on = stall(monkeypatch, frames.fraction, "see")
        imager = deliver(room, frames)
        assert (await listener.next_with(Fault.MISSED_DEADLINE)).exposure.time_s == room.time_s
        assert (await listener.next_with(Fault.MISSED_DEADLINE)).faults == Fault.MISSED_DEADLINE
        go_on.set()
        await asyncio.to_thread(imager.join)
        assert not any(result.exposure for result in listener.so_far())

    with_beam_permitted(tmp_path, then)


def test_a_stuck_refit_does_not_keep_the_next_frame_from_its_hold(tmp_path, monkeypatch):
    async def then(room, frames, listener):
        go_on = stall(monkeypatch, frames.fraction, "refit")
        assert (await room.frame()).hold is Hold.NONE
        assert Fault.MISSED_DEADLINE in (await asyncio.wait_for(room.frame(), 20)).faults
        go_on.set()
        assert (await room.frame()).hold is Hold.FAULT

    with_beam_permitted(tmp_path, then)


def test_no_frame_slips_in_between_a_couch_shifts_hold_and_the_shift(tmp_path, monkeypatch):
    async def then(room, frames, listener):
        real_hold = frames.hold

        def hold_and_be_overtaken(fault):
            monkeypatch.undo()
            real_hold(fault)
            deliver(room, frames).join()

        monkeypatch.setattr(frames, "hold", hold_and_be_overtaken)
        await room.service.do("couch", vrt_cm=0, lng_cm=0.5, lat_cm=0, relative=True)
        (answer,) = [result for result in listener.so_far() if result.exposure]
        assert Fault.COUCH_UNCONFIRMED in answer.faults

    with_beam_permitted(tmp_path, then)


def test_a_good_frame_never_overtakes_a_lost_one(tmp_path):
    async def then(room, frames, listener):
        frames.arrive(Arrival(LostFrame(Fault.UNREADABLE_FRAME, "torn"), time.monotonic()))
        imager = deliver(room, frames)
        imager.join(0.1)
        await asyncio.to_thread(imager.join)
        first, second = listener.so_far()[:2]
        assert (first.exposure, second.exposure.time_s) == (None, room.time_s)
        assert Fault.UNREADABLE_FRAME in first.faults and second.hold is Hold.FAULT

    with_beam_permitted(tmp_path, then)


class ClumsyGrabber(UnpacedService):
    """Gives one frame with no angle at all, and is slow to let go of its hardware."""

    runs, released = 0, False

    def run(self, deliver, stop):
        self.runs += 1
        if self.runs == 1:
            frame = practice_frame()
            frame.exposure = frame.exposure._replace(view=(None, 1000.0, 1500.0))
            deliver(Arrival(frame, time.monotonic()))
        super().run(deliver, stop)
        time.sleep(0.1)
        self.released = True


def test_a_driver_that_fails_is_run_again_and_is_waited_for_at_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(main, "RETRY_IMAGER_S", 0.01)

    async def fraction():
        listener = Listener()
        async with ClumsyGrabber(site(tmp_path), "elekta", sinks=[listener]) as service:
            await listener.next_with(Fault.IMAGER_UNAVAILABLE)
            assert (await service.show(practice_frame())).result.exposure
        assert (service.runs, service.released) == (2, True)

    asyncio.run(fraction())
