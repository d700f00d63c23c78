"""An MV panel that has failed is named, holds nothing, and is not asked for a pair."""

import asyncio

import pytest
from structlog.testing import capture_logs

from kvtrack.safety.result import Hold
from kvtrack_drivers.simulator.settings import Injection
from kvtrack_tools.control.status_text import status_text
from kvtrack_tools.rehearsal.unpaced import UnpacedService
from service.room import Room, site


async def pairs(room, count):
    for _ in range(count):
        await room.frame()
        await room.wait(0.05)
        await room.service.show(room.scene.grab(room.time_s, room.angle_deg, source="mv"))


@pytest.mark.parametrize(("kind", "word"), [("frozen", "frozen"), ("resent", "frozen"), ("blank", "blank")])
def test_a_failed_mv_panel_is_named_and_no_pair_is_offered(tmp_path, kind, word):
    async def fraction():
        async with UnpacedService(site(tmp_path), "elekta") as service:
            room = Room(service, "prostate", motion="static", setup_error_mm=(0.5, 0, 0), lag=0)
            await room.load_plan()
            await room.kv_only(20)
            await pairs(room, 3)
            room.scene.faults = [Injection(kind=kind, panel="mv", at_s=room.time_s)]
            await pairs(room, 5)
            assert (await room.frame()).hold is Hold.NONE
            assert f"The MV picture is {word}." in status_text(service.status())

            await service.do("couch", relative=True, lat_cm=0.1)
            await room.kv_only(1, speed_deg_s=0)
            assert "turn the gantry" in status_text(service.status())
            assert "pair" not in status_text(service.status())

            room.scene.faults = []
            await pairs(room, 1)
            assert service.status()["fraction"]["mv"]["trouble"] is None
            assert service.status()["pair_possible"]

    with capture_logs() as logged:
        asyncio.run(fraction())
    told = [(line["event"], line.get("faults")) for line in logged if line["event"].startswith("MV")]
    assert told == [("MV frames unusable", [f"{word}_image"]), ("MV frames usable again", None)]
