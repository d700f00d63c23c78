import csv
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from kvtrack.errors import InputError
from kvtrack.tables import csv_bytes, sighting_columns, sighting_row
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_drivers.simulator.settings import SceneSettings
from kvtrack_tools.commands import infer
from kvtrack_tools.control import troubleshooting
from kvtrack_tools.rehearsal.rig import KVTRACK
from kvtrack_tools.site import load_site

ROOT = Path(__file__).parents[2]
SMALLEST = {
    "mode": "phantom",
    "imager": {"driver": "simulated"},
    "outputs": [{"driver": "udp", "host": "127.0.0.1", "port": 1400}],
    "record": {"directory": "records"},
}


def kvtrack(*arguments):
    return subprocess.run([*KVTRACK, *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize("path", sorted(ROOT.glob("config/*.yaml")), ids=lambda path: path.name)
def test_each_example_site_is_valid_and_takes_each_example_plan(path):
    site = load_site(path)
    assert {len(site.config.load_plan(plan).markers) for plan in ROOT.glob("config/plans/*.yaml")} == {3}


def test_check_prints_the_values_in_effect():
    done = kvtrack("check", ROOT / "config/simulated.yaml")
    effective = yaml.safe_load(done.stdout)
    assert (effective["timing"]["budget_ms"], effective["gate"]["grace_s"]) == (50, 5)
    assert effective["outputs"][0]["format"] == "kvtrack"
    assert "Example" not in done.stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mode": "commissioned"}, "mode: the simulated imager cannot be commissioned"),
        ({"gates": {}}, "gates: unknown key"),
        ({"gate": {"judge": "predicted"}}, "predict_ms is 0"),
        ({"imager": {"driver": "grabber"}}, "imager > driver: expected one of folder, simulated"),
        ({"outputs": []}, "outputs"),
        ({"outputs": [dict(SMALLEST["outputs"][0]) for _ in range(2)]}, "entry 2: repeats"),
        ({"outputs": [{"driver": "serial", "device": "/dev/ttyS0", "format": "kim"}]}, "entry 1 > format"),
        ({"plan": "absent.yaml"}, "absent.yaml: No such file"),
    ],
)
def test_a_bad_site_file_is_refused_by_key(tmp_path, change, message):
    (tmp_path / "site.yaml").write_text(yaml.safe_dump(SMALLEST | change))
    with pytest.raises(InputError, match=message):
        load_site(tmp_path / "site.yaml")


def test_a_sites_own_imager_is_found_through_its_entry_point(tmp_path, monkeypatch):
    metadata = tmp_path / "grabber-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: grabber\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[kvtrack.imagers]\ngrabber = site_grabber:Grabber\n")
    (tmp_path / "site_grabber.py").write_text(
        "from kvtrack_drivers.imagers.settings import ImagerSettings\n"
        "class Grabber(ImagerSettings):\n    board: int\n    def build(self): ...\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "site.yaml").write_text(yaml.safe_dump(SMALLEST | {"imager": {"driver": "grabber", "board": 2}}))
    assert load_site(tmp_path / "site.yaml").imager.board == 2


def test_bad_input_gives_one_line_and_status_2(tmp_path):
    done = kvtrack("infer", tmp_path / "absent.csv", "--out", tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "absent.csv" in done.stderr


@pytest.mark.parametrize("arguments", [["--help"], ["check", ROOT / "config/simulated.yaml"], ["ctl", "status"]])
def test_light_commands_import_no_numba(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *KVTRACK[1:], *arguments], capture_output=True, text=True
    )
    assert "typer" in done.stderr
    assert "numba" not in done.stderr


def test_infer_gives_a_causal_row_for_each_frame(tmp_path):
    scene = Scene(SceneSettings.model_validate({"motion": "breathing"}))
    rows = [sighting_row(scene.sightings(0.2 * k, 1.2 * k), 3) for k in range(200)]
    rows[150][4:] = [""] * len(rows[150][4:])
    for name, count in (("whole", 200), ("half", 100)):
        (tmp_path / f"{name}.sightings.csv").write_bytes(csv_bytes([sighting_columns(3), *rows[:count]]))
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(scene.plan.model_dump(mode="json")))
    infer.command(sorted(tmp_path.glob("*.csv")), tmp_path / "out", plan=tmp_path / "plan.yaml", predict_ms=200)
    whole, half = (
        list(csv.DictReader((tmp_path / f"out/{name}.positions.csv").read_text().splitlines()))
        for name in ("whole", "half")
    )
    assert (len(whole), whole[:100]) == (200, half)
    assert [whole[k]["state"] for k in (1, 149, 150, 199)] == ["learning", "tracking", "lost", "tracking"]
    assert (whole[150]["fault"], whole[150]["beam_hold"]) == ("too_few_markers", "1")
    assert whole[150]["si_mm"]
    position = [float(whole[199][f"{axis}_mm"]) for axis in ("lr", "si", "ap")]
    assert position == pytest.approx(scene.displacement_mm(39.8), abs=1)
    assert {row["beam_hold"] for row in whole[160:]} == {"0", "1"}


def test_infer_refuses_to_write_two_results_to_one_file(tmp_path):
    with pytest.raises(InputError, match=r"would overwrite run\.positions\.csv"):
        infer.command([tmp_path / "run.1.csv", tmp_path / "run.2.csv"], tmp_path)


def test_the_troubleshooting_page_is_up_to_date():
    assert (ROOT / "docs/troubleshooting.md").read_text() == troubleshooting.page()
