from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

from kvtrack_drivers.scans.scan_writer import write_scan
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_drivers.simulator.settings import SceneSettings, three_seeds
from kvtrack_tools.cli import build_app


@pytest.fixture(scope="session")
def kvtrack():
    def run(name, *words):
        done = CliRunner().invoke(build_app(name), [name, *map(str, words)], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.output

    return run


@pytest.fixture(scope="session")
def scan(tmp_path_factory):
    """Three breathing seeds over 160 degrees, with frames 81 to 83 blank, under a patient's ID."""
    folder, plan = tmp_path_factory.mktemp("scan") / "patient_4711", three_seeds()
    settings = SceneSettings(
        machine="varian-truebeam",
        columns=320,
        rows=320,
        body="abdomen",
        motion="breathing",
        setup_error_mm=(3, 4, -2),
        faults=[{"kind": "blank", "at_s": 15.9, "duration_s": 0.6}],
    )
    scene, times = Scene(settings, plan), np.arange(160) / 5
    frames = [scene.render(time_s, 5 * time_s) for time_s in times]
    write_scan(folder / "frames", "varian-truebeam", frames)
    content = plan.model_dump(mode="json", exclude_defaults=True) | {"label": "Jane Roe"}
    (folder / "plan.yaml").write_text(yaml.safe_dump(content))
    return SimpleNamespace(
        frames=folder / "frames",
        plan=folder / "plan.yaml",
        planned_mm=plan.positions_mm,
        panel=frames[0].panel,
        moved_mm=np.array([scene.displacement_mm(time_s) for time_s in times]),
        uv_mm=np.array([scene.sightings(time_s, 5 * time_s).uv_mm for time_s in times]),
    )
