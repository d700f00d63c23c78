"""Which fraction an operator's command acts on, across other operators and crashes."""

import asyncio
import contextlib
import errno
import json
import socket
import threading

import pytest

from kvtrack.config import SiteConfig
from kvtrack.errors import InputError
from kvtrack.events import CouchShifted, MarkerExcluded
from kvtrack.markers.tracker import practice_frame
from kvtrack.record import Record
from kvtrack.requests import Refusal
from kvtrack.safety.faults import Fault
from kvtrack.service import recorder
from kvtrack.service.recorder import Recorder
from kvtrack_drivers.simulator.settings import three_seeds
from kvtrack_tools.commands import ctl
from kvtrack_tools.control import control_client
from kvtrack_tools.rehearsal.unpaced import UnpacedService

PLAN = three_seeds().model_dump()
SITE = {"mode": "phantom", "imager": {}, "outputs": [{}]}
COMMANDS = [
    {"command": "resume"},
    {"command": "couch", "vrt_cm": 0, "lng_cm": 1, "lat_cm": 0, "relative": True},
    {"command": "relock"},
    {"command": "exclude-marker", "marker": 1},
    {"command": "end"},
    {"command": "load-plan", "plan": PLAN},
]


def running(folder, plan=None, frames=False):
    site = SiteConfig.model_validate(SITE | {"record": {"directory": folder, "frames": frames}})
    return UnpacedService(site, "elekta", plan)


async def crash(folder):
    """The record of a fraction that was cut short in the middle of a line."""
    async with running(folder) as service:
        await service.do("load-plan", plan=PLAN)
        record = folder / service.status()["fraction"]["record"]
        service.service.stop(RuntimeError("a crash"))
    with (record / "journal.jsonl").open("ab") as journal:
        journal.write(b'{"type":"ent')
    return record


def test_a_command_that_waited_behind_another_patients_plan_is_refused(tmp_path):
    async def race():
        async with running(tmp_path) as service:
            await service.do("load-plan", plan=PLAN, record="")
            first = service.status()["fraction"]["record"]
            late = [service.do(**command, record=first) for command in COMMANDS]
            _, *refusals = await asyncio.gather(service.do("load-plan", plan=PLAN), *late, return_exceptions=True)
            assert [str(refusal) for refusal in refusals] == ["the fraction has changed since this was asked"] * 6
            with pytest.raises(Refusal, match="has changed"):
                await service.do("load-plan", plan=PLAN, record="")
            second = service.status()["fraction"]
            assert (second["excluded"], second["couch_shifted_mm"]) == ([], [0, 0, 0])
            for command in COMMANDS[:-1]:
                await service.do(**command, record=second["record"])
            assert service.status()["fraction"] is None

    asyncio.run(race())


def test_an_interrupted_fraction_that_was_ended_is_not_offered_again(tmp_path):
    async def restarts():
        record = await crash(tmp_path)
        for ended in (False, True):
            async with running(tmp_path) as service:
                assert service.status()["interrupted"]["record"] == record.name
                if ended:
                    await service.do("end", record=record.name)
        async with running(tmp_path) as service:
            assert service.status()["interrupted"] is None
        assert list(Record(record).lines())[-1][1]["type"] != "end"  # it still opens, and still shows the crash

    asyncio.run(restarts())


def test_a_damaged_last_record_does_not_keep_the_service_from_starting(tmp_path):
    async def restart():
        journal = await crash(tmp_path) / "journal.jsonl"
        journal.write_bytes(journal.read_bytes().partition(b"\n")[0] + b'\n{"type":"command"}\n')
        async with running(tmp_path) as service:
            assert service.status()["interrupted"] is None

    asyncio.run(restart())


def test_ctl_leaves_no_command_with_a_service_that_is_still_starting(tmp_path, monkeypatch):
    monkeypatch.setattr(control_client, "REPLY_WAIT_S", 0.05)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "site.yaml").write_text(json.dumps(SITE | {"record": {"directory": "."}}))
    with socket.socket(socket.AF_UNIX) as starting:
        starting.bind("control.sock")
        starting.listen()
        with pytest.raises(InputError, match="did not answer"):
            ctl.end(tmp_path / "site.yaml")
        with starting.accept()[0] as waiting:
            assert json.loads(waiting.recv(100)) == {"command": "status"}
        starting.setblocking(False)
        with pytest.raises(BlockingIOError):
            starting.accept()


@contextlib.contextmanager
def full_disk(monkeypatch):
    """It takes a few bytes of a line, and then no more."""
    real = Recorder._write

    def write(recorder, path, content):
        real(recorder, path, content[:5] * (not recorder._broken))
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "_write", write)
        yield


def test_with_the_disk_full_a_command_is_refused_and_an_ended_patient_stays_ended(tmp_path, monkeypatch):
    async def day():
        async with running(tmp_path) as service:
            await service.do("load-plan", plan=PLAN)
            record = tmp_path / service.status()["fraction"]["record"]
            await service.do("resume")
            await service.service.commands._recorder.call(lambda: None)
            with full_disk(monkeypatch):
                for command in COMMANDS[:4]:
                    with pytest.raises(Refusal, match=r"nothing was changed.*No space left"):
                        await service.do(**command)
            await service.do(**COMMANDS[1])
            assert service.status()["fraction"]["couch_shifted_mm"] == [0, 10, 0]
            assert [line["command"] for _, line in Record(record).lines() if "command" in line] == ["resume", "couch"]
            await service.service.commands._recorder.call(lambda: None)
            with full_disk(monkeypatch):
                await service.do("end")
                with pytest.raises(Refusal, match=r"no plan is loaded now.*No space left"):
                    await service.do("load-plan", plan=PLAN)
        async with running(tmp_path) as service:
            assert (service.status()["interrupted"], list(tmp_path.glob("2*"))) == (None, [record])

    asyncio.run(day())


def test_a_command_that_a_stalled_disk_takes_too_late_is_taken_back(tmp_path, monkeypatch):
    async def fraction():
        async with running(tmp_path) as service:
            await service.do("load-plan", plan=PLAN)
            go_on = threading.Event()
            with monkeypatch.context() as patch:
                patch.setattr(recorder, "STORE_WAIT_S", 0.05)
                patch.setattr(Recorder, "_sync", lambda *_: go_on.wait())
                with pytest.raises(Refusal, match="does not answer"):
                    await service.do(**COMMANDS[1])
            go_on.set()
        async with running(tmp_path) as service:
            assert service.status()["interrupted"]["couch_shifted_mm"] == [0, 0, 0]

    asyncio.run(fraction())


def test_stored_frames_give_way_before_the_journal(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "RESERVE_BYTES", 1 << 60)

    async def fraction():
        async with running(tmp_path, frames=True) as service:
            await service.do("load-plan", plan=PLAN)
            await service.show(practice_frame())
            await service.do("resume")
            assert service.status()["fraction"]["dropping_frames"]
            assert Fault.RECORDER_FAILED not in (await service.show(practice_frame())).result.faults

    asyncio.run(fraction())
    record = Record(next(tmp_path.glob("2*")))
    assert [record.frame(entry) for entry in record.entries() if entry.timing] == [None, None]


def test_after_an_orderly_restart_the_fraction_goes_on_and_the_record_tells_what_was_restored(tmp_path):
    async def restarts():
        async with running(tmp_path) as service:
            await service.do("load-plan", plan=PLAN)
            await service.do("couch", vrt_cm=10, lng_cm=100, lat_cm=0)
            await service.do("couch", vrt_cm=10, lng_cm=101, lat_cm=0, start=True)
            await service.do("couch", vrt_cm=10, lng_cm=101.5, lat_cm=0)
            await service.do("couch", rtn_deg=340)
            await service.do("exclude-marker", marker=2)
            records = [service.status()["fraction"]["record"]]
        for _ in range(2):
            async with running(tmp_path) as service:
                await service.do("continue", record=records[-1])
                fraction = service.status()["fraction"]
                assert (fraction["couch_shifted_mm"], fraction["excluded"]) == ([0, 5, 0], [2])
                assert (fraction["couch_readout"]["lng_cm"], fraction["couch_angles"]["rtn_deg"]) == (101.5, -20)
                records.append(fraction["record"])
                await service.do("resume")
        return [Record(tmp_path / name) for name in records]

    first, _, last = asyncio.run(restarts())
    readouts = [line for _, line in first.lines() if line["type"] == "couch-readout"]
    assert [line["why"] for line in readouts] == ["start", "corrected", "moved", "moved"]
    assert 0 < readouts[0]["at_s"] < readouts[-1]["at_s"]
    assert not any(entry.restored for entry in first.entries())
    restored = [entry.event for entry in last.entries() if entry.restored]
    assert restored == [CouchShifted((0, 0, 0), (0, 0, -20)), MarkerExcluded(1)]


def test_the_site_files_own_plan_simply_begins_again_unless_something_was_entered(tmp_path):
    async def restarts():
        for enters, offered in ((False, False), (True, False), (False, True)):
            async with running(tmp_path, three_seeds()) as service:
                assert (bool(service.status()["interrupted"]), bool(service.status()["fraction"])) == (
                    offered,
                    not offered,
                )
                if enters:
                    await service.do("exclude-marker", marker=1)

    asyncio.run(restarts())
