import numpy as np
import pandas as pd
import pytest

from kvtrack.errors import InputError
from kvtrack_tools.analysis.kim_import import import_kim
from research.kim_logs import PATIENT, SEEDS_MM, write_centroids, write_log
from research.running import run

OFF_MM = (2.0, -5.0, -4.0)


def write_run(folder, couch="VRT (cm), LNG (cm), LAT (cm)\n18.5,45.0,0.1\n18.1,45.5,999.9\n", **style):
    """A still target is found off plan, and a Varian couch brings it back."""
    time_s = np.arange(100) / 5
    write_log(folder, 0, time_s, 6 * time_s - 90, [OFF_MM] * 100, **style)
    write_log(folder, 1, 90 + time_s, 30 + 6 * time_s, np.zeros((100, 3)), **style)
    if couch:
        (folder / "couchShifts.txt").write_text(couch)
    return folder


def test_a_run_with_a_couch_shift_is_inferred_as_kim_saw_it_and_names_nobody(tmp_path):
    centroid, out = write_centroids(tmp_path / "centroid.txt", SEEDS_MM[[2, 0, 1]]), tmp_path / "out"
    arguments = [write_run(tmp_path / "run"), "--centroid", centroid, "--machine", "Varian-OBI", "--out", out]
    run("import-kim", *arguments)
    for command in (["qa", "static", out, "--moved-mm", *OFF_MM[:2], 8], ["report", out], ["cohort", out]):
        with pytest.raises(
            InputError, match=r"no positions yet.*`kvtrack infer sightings.csv --plan plan.yaml --out \.`"
        ):
            run(*command, "--out", tmp_path / "refused")
    run("infer", out / "sightings.csv", "--plan", out / "plan.yaml", "--out", out)
    sightings, kim, ours = (pd.read_csv(out / f"{name}.csv") for name in ("sightings", "kim", "sightings.positions"))
    assert sightings.loc[[99, 100], "couch_lr_mm":"couch_ap_mm"].to_numpy().tolist() == [[0, 0, 0], [-2, 5, 4]]
    for table in (kim, ours):
        assert table.loc[[99, 199], "lr_mm":"ap_mm"].to_numpy() == pytest.approx(np.array([OFF_MM, (0, 0, 0)]), abs=0.2)
    assert ours["beam_hold"][[99, 199]].tolist() == [1, 0]
    assert not any(word in path.read_text() for path in out.iterdir() for word in (PATIENT, "Doe", "tiff"))
    with pytest.raises(InputError, match="already exists"):
        run("import-kim", *arguments)


def test_angles_from_file_names_a_cut_last_line_and_an_untracked_seed(tmp_path):
    centroid = write_centroids(tmp_path / "centroid.txt", np.vstack([(30, -30, 30), SEEDS_MM]))
    whole = import_kim(write_run(tmp_path / "whole"), centroid, "varian-obi")
    last = write_run(tmp_path / "other", gantry=False) / "MarkerLocations_CouchShift_1.txt"
    last.write_bytes(last.read_bytes()[:-150])
    other = import_kim(last.parent, centroid, "varian-obi")
    pd.testing.assert_frame_equal(other.sightings, whole.sightings[:-1])
    assert other.plan.positions_mm == pytest.approx(SEEDS_MM)
    assert "cut short" in other.notes[0]
    assert "3 of the 4 seeds" in other.notes[1]


@pytest.mark.parametrize(
    ("style", "seeds_mm", "message"),
    [
        ({"couch": ""}, SEEDS_MM, "couchShifts.txt: is missing"),
        ({"couch": "VRT (cm), LNG (cm), LAT (cm)\n1,2,3\n"}, SEEDS_MM, "one for each of 1 shifts"),
        ({"couch": "VRT (cm), LNG (cm), LAT (cm)\n1,2,3\n1,,3\n"}, SEEDS_MM, "line 3: expected three positions"),
        ({"suffix": "his"}, SEEDS_MM, "Elekta's .his files; check the machine"),
        ({"logged_off_deg": 90}, SEEDS_MM, "not the kV source's"),
        ({}, SEEDS_MM[:2], "has 2 seeds, but the run tracked 3"),
        ({}, SEEDS_MM / 10, "check the file and the patient position"),
    ],
)
def test_what_would_mislead_is_refused(tmp_path, style, seeds_mm, message):
    with pytest.raises(InputError, match=message):
        import_kim(write_run(tmp_path / "run", **style), write_centroids(tmp_path / "c.txt", seeds_mm), "varian-obi")
