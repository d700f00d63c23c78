import asyncio

import numpy as np
import pandas as pd
import pytest

import kvtrack
from kvtrack.config import SiteConfig
from kvtrack.events import CouchShifted
from kvtrack_tools.rehearsal.unpaced import UnpacedService
from reports.recording import Recording
from research.running import run
from research.tutorial import Crossing, install_crossing

AXES = ["lr_mm", "si_mm", "ap_mm"]


def serve(folder, plan, measurements, **site):
    """Through the service, on the scene's clock."""
    keys = {"mode": "phantom", "imager": {}, "outputs": [{}], "record": {"directory": folder, "frames": True}}
    config = SiteConfig.model_validate(keys | {"gate": {"resume": "automatic"}, "timing": {"budget_ms": 500}} | site)

    async def fraction():
        async with UnpacedService(config, "varian", plan, scene_clock=True) as service:
            await service.do("resume")
            for time_s, measurement in sorted(measurements, key=lambda pair: pair[0]):
                await service.wait_until(time_s)
                await service.show(measurement)

    asyncio.run(fraction())
    return next(folder.glob("*/journal.jsonl")).parent


@pytest.fixture(scope="module")
def scan():
    arcs = [{"rate_hz": 5, "duration_s": 12}, {"kv_interval_s": 1, "portal_hz": 2, "duration_s": 4}]
    keys = {"columns": 288, "rows": 288, "setup_error_mm": [0, 2, 0], "motion": "static", "body": "phantom"}
    return kvtrack.simulate("triggered", arcs=arcs, breathing_signal={"rate_hz": 5}, portal={"gap_mm": 400}, **keys)


@pytest.fixture(scope="module")
def record(scan, tmp_path_factory):
    frames = [(frame.exposure.time_s, frame) for frame in scan.frames]
    samples = [
        (time_s, kvtrack.Breathing(5000 + time_s, value)) for time_s, value in scan.breathing.to_numpy().tolist()
    ]
    return serve(tmp_path_factory.mktemp("records"), scan.plan, frames + samples)


def test_every_kind_of_measurement_replays_exactly_and_reads_on_one_clock(record, scan):
    assert f"{len(scan.frames)} of them from stored frames: every result is the same" in run("replay", record).stdout
    sightings, positions, plan = kvtrack.read_record(record)
    assert set(positions["source"]) == {"kv", "mv", "breathing", "coast"}
    assert sightings.query("source == 'breathing'")["time_s"].tolist() == pytest.approx(
        scan.breathing["time_s"], abs=0.05
    )
    again = kvtrack.infer(sightings, plan)
    np.testing.assert_allclose(*(one.query("source == 'kv'")[AXES] for one in (again, positions)), atol=0.02)


def test_a_narrower_gate_shows_the_holds_that_it_would_have_brought(record, tmp_path):
    printed = run("replay", record, "--gate", 1.5, "--out", tmp_path).stdout
    changes, permits = pd.read_csv(tmp_path / "changes.csv"), kvtrack.read_record(record).positions["beam_hold"].eq(0)
    assert changes["measurements"].sum() == permits.sum() > 20
    assert "permitted -> outside_gate" in printed
    assert pd.read_csv(tmp_path / "positions.csv")["beam_hold"].all()
    assert kvtrack.replay(record, gate={"tolerance_mm": 3}).changes.empty
    with pytest.raises(kvtrack.InputError, match="is a record, whose own tables must stay"):
        run("replay", record, "--out", record)


def test_stored_frames_are_tracked_again_with_another_plan_or_tracker(record, scan, tmp_path):
    markers = [
        one.model_dump() | {"position_mm": np.add(one.position_mm, (0, 2, 0)).tolist()} for one in scan.plan.markers
    ]
    moved = kvtrack.Plan(markers=markers, imaging=scan.plan.imaging)
    assert kvtrack.replay(record, plan=moved).positions[AXES].iloc[-1].tolist() == pytest.approx((0, 0, 0), abs=0.4)
    run("track", record, "--out", tmp_path, "--refine")
    assert pd.read_csv(tmp_path / "positions.csv")[AXES].iloc[-1].tolist() == pytest.approx((0, 2, 0), abs=0.4)
    recorded, other = kvtrack.read_record(record).sightings, kvtrack.replay(record, tracker="mean-shift").sightings
    assert 0 < (recorded["u1_mm"] - other["u1_mm"]).abs().median() < 0.3


def test_the_service_runs_a_method_of_your_own(scan, tmp_path, monkeypatch):
    install_crossing(tmp_path, monkeypatch)
    frames = [(frame.exposure.time_s, frame) for frame in scan.frames[:20]]
    record = serve(tmp_path / "records", scan.plan, frames, motion={"method": "crossing"})
    live, own, blend = kvtrack.read_record(record), *(kvtrack.replay(record, method=one) for one in (Crossing, "blend"))
    pd.testing.assert_frame_equal(live.positions[AXES], own.positions[AXES])
    assert (live.positions[AXES] - blend.positions[AXES]).abs().max().max() > 0.01


def test_a_typed_couch_shift_reaches_the_tables_and_no_frames_are_explained(tmp_path):
    recording = Recording(tmp_path).arc(10, lambda _: (0, 5, 0))
    recording.do(CouchShifted((0.0, -5.0, 0.0)))
    record = recording.pause(20).arc(4).end()
    sightings, _, plan = kvtrack.read_record(record)
    assert sightings.loc[[49, 50], ["time_s", "couch_si_mm"]].to_numpy().tolist() == [[9.8, 0], [30, -5]]
    assert kvtrack.infer(sightings, plan)["beam_hold"].iloc[-1] == 0
    for arguments in (["replay", record, "--tracker", "mean-shift"], ["track", record, "--out", tmp_path / "out"]):
        with pytest.raises(kvtrack.InputError, match="the record kept no frames"):
            run(*arguments)
