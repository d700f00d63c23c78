import asyncio
import csv
import json
import shutil

import pytest

from kvtrack.config import SiteConfig
from kvtrack.errors import InputError
from kvtrack.record import Record
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_drivers.simulator.settings import SceneSettings
from kvtrack_tools.analysis.replay import replay
from kvtrack_tools.rehearsal.unpaced import UnpacedService

FRAMES = 70


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    site = {"mode": "phantom", "imager": {}, "outputs": [{}], "record": {"directory": folder, "frames": True}}
    scene = Scene(SceneSettings(columns=160, rows=160))

    async def fraction():
        config = SiteConfig.model_validate(site | {"timing": {"budget_ms": 500}})
        async with UnpacedService(config, "elekta", scene.plan) as service:
            for k in range(FRAMES):
                frame = scene.render(0.2 * k, 1.2 * k)
                frame.exposure = frame.exposure._replace(name=f"={k}.his")
                await service.show(frame)
                if k == 20:
                    await service.do("relock")
                    await service.do("exclude-marker", marker=3)

    asyncio.run(fraction())
    return next(folder.glob("*/journal.jsonl")).parent


@pytest.fixture
def journal(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy") / "journal.jsonl"


def test_stored_frames_and_commands_replay_exactly(original):
    outcome = replay(Record(original))
    assert (outcome.frames_searched, outcome.differing_events) == (FRAMES, 0)


def test_the_record_is_private_and_keeps_text_as_text(original):
    assert all(path.stat().st_mode & 0o007 == 0 for path in [original, *original.rglob("*")])
    rows = list(csv.DictReader((original / "sightings.csv").read_text().splitlines()))
    assert [row["file"] for row in rows] == [f"'={k}.his" for k in range(FRAMES)]
    assert len((original / "positions.csv").read_text().splitlines()) == FRAMES + 1


def test_replay_shows_a_result_that_differs(journal):
    lines = [json.loads(line) for line in journal.read_text().splitlines()]
    lines[10]["result"]["position_mm"][0] += 1e-9
    journal.write_text("".join(json.dumps(line) + "\n" for line in lines))
    (difference,) = replay(Record(journal)).first_differences
    assert (difference.name, difference.at_s) == ("position_mm", lines[10]["at_s"])


def test_a_journal_cut_anywhere_opens_with_every_whole_entry(journal):
    whole = journal.read_bytes()
    for size in range(whole.index(b"\n") + 1, len(whole), 1777):
        journal.write_bytes(whole[:size])
        assert len(list(Record(journal).entries())) == whole[:size].rpartition(b"\n")[0].count(b'"type":"entry"')


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format":2', '"format":3', "needs a newer kvtrack"),
        ('"kind":"restart"', '"kind":"restart', "line 2: is damaged"),
        ('"kind":"restart"', '"kind":"reboot"', "line 2: is damaged"),
        ('"kind":"restart"', '"kind":"exclude-marker","marker":3', "line 2: is damaged"),
        ('"uv_mm":[', '"uv_mm":[null,', "is damaged"),
        ('"state":"searching"', '"state":0', "line 2: is damaged"),
        ('"type":"header"', '"type":"other"', "header"),
    ],
)
def test_a_damaged_or_newer_record_is_refused_clearly(journal, old, new, message):
    journal.write_text(journal.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        list(Record(journal).entries())
