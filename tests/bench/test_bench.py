"""That the benchmarks run and judge rightly. What they measure is never asserted."""

import math
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from kvtrack_tools.analysis.kim_import import import_kim
from kvtrack_tools.bench import files, peers, per_frame, process
from kvtrack_tools.bench.figure import Figure, against_peer
from kvtrack_tools.bench.kim_run import write_kim_run
from kvtrack_tools.bench.workloads import XVI_512
from kvtrack_tools.cli import build_app


@pytest.mark.parametrize(
    ("figure", "verdict", "status"),
    [
        (against_peer("A", 1.0, 2.0), "ok", 0),
        (against_peer("A", 1.1, 2.0), "MISS", 1),
        (Figure("A", math.nan, 4), "MISS", 1),
        (against_peer("A", 1.0, None), "skip", 0),
    ],
)
def test_the_command_exits_with_1_only_for_a_miss(monkeypatch, figure, verdict, status):
    monkeypatch.setattr(per_frame, "tails", lambda _: [figure])
    monkeypatch.setattr("structlog.configure", lambda **_: None)
    run = CliRunner().invoke(build_app("bench"), ["bench", "tail"])
    assert (run.exit_code, run.output.split()[:3]) == (status, ["tail", verdict, "A"])


def test_the_peers_refit_really_finds_the_gaussian():
    random, angle = np.random.default_rng(0), np.linspace(0, 3, peers.RAYS)
    directions = np.column_stack([np.sin(angle), np.zeros_like(angle), np.cos(angle)])
    points = random.normal((3, -2, 1), (1, 4, 2), (peers.RAYS, 3))
    mean, covariance = np.zeros(3), np.eye(3)
    peers._refit(points + 50 * directions, directions, mean, covariance)
    assert mean == pytest.approx((3, -2, 1), abs=0.4)
    assert np.sqrt(covariance.diagonal()) == pytest.approx((1, 4, 2), rel=0.15)


def test_frames_and_files_reach_the_service_and_are_tracked(tmp_path, monkeypatch):
    monkeypatch.setattr(peers, "HAS_OPENCV", False)
    monkeypatch.setattr(per_frame, "EVERY_SIZE", [XVI_512])
    monkeypatch.setattr(per_frame, "PEER_FRAMES", 150)
    monkeypatch.setattr(per_frame, "SOURCES_S", 8.0)
    monkeypatch.setattr(files, "EVERY_SIZE", [])
    monkeypatch.setattr(files, "TRUEBEAM", XVI_512)
    monkeypatch.setattr(files, "FRAMES", 12)
    figures = [*per_frame.against_peers(tmp_path), *per_frame.sources(tmp_path), *files.file_to_datagram(tmp_path)]
    values = {figure.name.partition(":")[0].strip(): figure.value for figure in figures}
    assert values["All work on a frame"] is values["File to datagram"] is None
    for name in ("An MV frame, over that", "A breathing sample, over that", "beyond waking, reading and sending"):
        assert math.isfinite(values[name])


def test_the_load_is_run_at_the_units_priority():
    unit = (Path(__file__).parents[2] / "systemd/kvtrack.service").read_text()
    assert f"CPUSchedulingPolicy=rr\nCPUSchedulingPriority={process.UNIT_PRIORITY}\n" in unit


def test_the_simulated_kim_run_can_be_imported(tmp_path):
    write_kim_run(tmp_path / "run", XVI_512.scene(), 9.0)
    imported = import_kim(tmp_path / "run", tmp_path / "run/centroid.txt", "elekta-xvi")
    assert len(imported.sightings) == 50
    assert imported.plan.positions_mm == pytest.approx(XVI_512.plan.positions_mm)
