"""Which fraction an operator's command acts on, across other operators and crashes."""

import asyncio
import json
import socket

import pytest

from kvtrack.config import SiteConfig
from kvtrack.errors import InputError
from kvtrack.record import Record
from kvtrack.requests import Refusal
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


def running(folder):
    return UnpacedService(SiteConfig.model_validate(SITE | {"record": {"directory": folder}}), "elekta")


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
