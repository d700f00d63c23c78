"""The sources, the worker and the loop, each made to stall or to overtake another."""

import asyncio
import queue
import threading
import time

from kvtrack.frame import LostFrame
from kvtrack.markers.tracker import practice_frame
from kvtrack.ports import Arrival
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Hold
from kvtrack.service import sources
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
            frames.mailbox.deliver(Arrival(room.scene.grab(room.time_s, room.angle_deg), time.monotonic() - age_s))

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def stall(monkeypatch, owner, method):
    """Makes a method wait for the returned event."""
    go_on, real = threading.Event(), getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *arguments: go_on.wait() and real(*arguments))
    return go_on


def test_a_stuck_loop_sends_nothing_and_then_answers_only_the_newest_frame(tmp_path):
    async def then(room, frames, listener):
        deliver(room, frames, count=5).join()  # and this blocks the loop
        assert listener.so_far() == []
        assert (await asyncio.to_thread(listener.heard.get, timeout=20)).exposure.time_s == room.time_s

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
        go_on = stall(monkeypatch, frames.fraction, "measure")
        deliver(room, frames)
        assert (await listener.next_with(Fault.MISSED_DEADLINE)).exposure.time_s == room.time_s
        assert (await listener.next_with(Fault.MISSED_DEADLINE)).faults == Fault.MISSED_DEADLINE
        go_on.set()
        stuck_s = room.time_s
        await room.frame()
        assert stuck_s not in [result.exposure.time_s for result in listener.so_far() if result.exposure]

    with_beam_permitted(tmp_path, then)


def test_a_stuck_review_does_not_keep_the_next_frame_from_its_hold(tmp_path, monkeypatch):
    async def then(room, frames, listener):
        go_on = stall(monkeypatch, frames.fraction, "review")
        deliver(room, frames).join()
        assert (await asyncio.to_thread(listener.heard.get, timeout=20)).hold is Hold.NONE
        deliver(room, frames).join()
        while (await listener.next_with(Fault.MISSED_DEADLINE)).exposure is None:
            pass
        go_on.set()
        missed_s = room.time_s
        await room.frame()
        assert missed_s not in [result.exposure.time_s for result in listener.so_far() if result.exposure]

    with_beam_permitted(tmp_path, then)


def test_a_frame_in_hand_at_a_couch_shift_cannot_permit_the_beam(tmp_path, monkeypatch):
    async def then(room, frames, listener):
        go_on = stall(monkeypatch, frames.fraction, "measure")
        deliver(room, frames).join()
        shifting = asyncio.create_task(room.service.do("couch", lng_cm=0.5, relative=True))
        await listener.next_with(Fault.COUCH_UNCONFIRMED)
        go_on.set()
        await shifting
        assert all(Fault.COUCH_UNCONFIRMED in result.faults for result in listener.so_far())

    with_beam_permitted(tmp_path, then)


def test_a_good_frame_never_overtakes_a_lost_one(tmp_path):
    async def then(room, frames, listener):
        frames.mailbox.deliver(Arrival(LostFrame(Fault.UNREADABLE_FRAME, "torn"), time.monotonic()))
        deliver(room, frames).join()
        first, second = [await listener.next_with(Fault.UNREADABLE_FRAME) for _ in range(2)]
        assert (first.exposure, second.exposure.time_s, second.hold) == (None, room.time_s, Hold.FAULT)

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
    monkeypatch.setattr(sources, "RETRY_S", 0.01)

    async def fraction():
        listener = Listener()
        async with ClumsyGrabber(site(tmp_path), "elekta", sinks=[listener]) as service:
            await listener.next_with(Fault.IMAGER_UNAVAILABLE)
            assert (await service.show(practice_frame())).result.exposure
            while service.runs < 2:
                await asyncio.sleep(0.01)
        assert (service.runs, service.released) == (2, True)

    asyncio.run(fraction())
