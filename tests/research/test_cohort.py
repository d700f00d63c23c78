from math import sqrt

import pandas as pd
import pytest

from kvtrack.config import CoreSettings
from kvtrack.errors import InputError
from kvtrack.plan import Plan
from kvtrack_tools.cohort.tables import cohort
from kvtrack_tools.reports.run_file import write_run_file
from reports.recording import Recording
from research.running import run

# Each fraction spends 1 s at each of two SI positions. The gate is ±3 mm.
SI_MM = {"Ann": [(0, 2), (2, 4)], "Bob": [(-2, 0), (-1, -1)], "Cat": [(-2, 6), (1, 3)]}


def write_fraction(path, si_mm, marker_x=None, lying="HFS"):
    rows = [
        f"{k / 4},tracking,{int(abs(mm) > 3)},{'outside_gate' * (abs(mm) > 3)},0,{mm},0"
        for k, mm in enumerate([si_mm[0]] * 4 + [si_mm[1]] * 4)
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(["time_s,state,beam_hold,hold_cause,lr_mm,si_mm,ap_mm", *rows, "2,lost,1,,0,50,0", ""]))
    if marker_x is not None:
        marker = {"position_mm": (marker_x, 0, 0), "shape": "sphere", "diameter_mm": 2}
        write_run_file(path, CoreSettings(), Plan(markers=[marker], patient_position=lying))


@pytest.fixture
def results(tmp_path):
    for number, (name, fractions) in enumerate(SI_MM.items()):
        for day, si_mm in enumerate(fractions):
            sign, lying = (-1, "FFS") if name == "Bob" else (1, "HFS")
            write_fraction(tmp_path / "in" / name / f"{day}.positions.csv", [sign * mm for mm in si_mm], number, lying)
    return tmp_path / "in"


def test_a_cohort_worked_by_hand(results, tmp_path):
    out = tmp_path / "out"
    printed = run("cohort", results, "--out", out, "--key", tmp_path / "key.csv", "--jobs", 2).stdout
    margins = pd.read_csv(out / "margins.csv").set_index(["gating", "axis"]).drop(columns="patients")

    # Fraction means: 1, 3; −1, −1; 2, 2. Patient means: 2, −1, 2, so M = 1 and Σ² = (1 + 4 + 1) / 2 = 3.
    # Between fractions: (2 + 0 + 0) / 3. Within them: (1 + 0.5 + 8.5) / 3. So σ² = 4.
    expected = [1, sqrt(3), sqrt(2 / 3), sqrt(10 / 3), 2, 2.5 * sqrt(3) + 0.7 * 2]
    assert margins.loc["without", "si"].tolist() == pytest.approx(expected, abs=1e-4)
    # Gating drops the 4 and the 6. Fraction means: 1, 2; −1, −1; −2, 2. Patient means: 1.5, −1, 0, so M = 1/6 and
    # Σ² = (16/9 + 49/36 + 1/36) / 2 = 19/12. Between: (0.5 + 0 + 8) / 3. Within: (0.5 + 0.5 + 0.5) / 3. σ² = 10/3.
    expected = [1 / 6, sqrt(19 / 12), sqrt(8.5 / 3), sqrt(0.5), sqrt(10 / 3), 2.5 * sqrt(19 / 12) + 0.7 * sqrt(10 / 3)]
    assert margins.loc["with", "si"].tolist() == pytest.approx(expected, abs=1e-4)
    assert "without gating     0.0   5.7   0.0" in printed

    # Of the twelve positions, 5 lie within 1 mm, 9 within 2, 10 within 3, 11 within 4 and all within 6.
    duty = pd.read_csv(out / "duty_cycle.csv").set_index("tolerance_mm")
    assert (12 * duty["duty_cycle"][[1.0, 2.0, 3.0, 4.0, 6.0]]).tolist() == pytest.approx([5, 9, 10, 11, 12], abs=1e-3)
    assert duty["si_margin_mm"][3.0] == pytest.approx(expected[-1], abs=1e-4)
    holds = pd.read_csv(out / "holds.csv").set_index("cause")
    assert holds.loc["outside_gate", ["fractions", "holds", "held_s"]].tolist() == [2, 2, 2]

    assert not any(name in path.read_text().split("base64")[0] for path in out.iterdir() for name in SI_MM)
    key = pd.read_csv(tmp_path / "key.csv")
    assert key.iloc[3].tolist() == ["P02", 2, str(results / "Bob" / "1.positions.csv")]
    assert (tmp_path / "key.csv").stat().st_mode & 0o077 == 0


def test_a_table_says_whose_each_run_is(results):
    table = results / "whose.csv"
    table.write_text("Patient;Run\nx;Ann\nX;Bob/0.positions.csv\ny;Bob/1.positions.csv\n")
    assert cohort(patients=table, jobs=1).patients["fractions"].tolist() == [3, 1]
    with pytest.raises(InputError, match=r"Cat.*is not in whose"):
        cohort([results], table)
    table.write_text("run,patient\nAnn,x\nAnn/1.positions.csv,y\n")
    with pytest.raises(InputError, match="line 3: an earlier row gives this run to another patient"):
        cohort(patients=table)
    write_fraction(results / "positions.csv", (0, 0))
    with pytest.raises(InputError, match="made without a plan"):
        cohort([results], jobs=1)


def test_tables_in_memory_and_patients_named_in_python(results):
    files = [results / name / f"{day}.positions.csv" for name in ("Ann", "Cat") for day in (0, 1)]
    tables, expected = [pd.read_csv(file) for file in files], cohort(files, jobs=1).margins
    for runs, patients in (
        (tables, ["a", "A", 7, 7]),
        ([tables[0].set_index("time_s"), files[1], results / "Cat"], pd.Series(["a", "a", "c"])),
        ([], {results / "Ann": "a", str(results / "Cat"): "c"}),
    ):
        pd.testing.assert_frame_equal(cohort(runs, patients, jobs=1).margins, expected)
    for runs, patients, message in (
        (tables, None, "patients: a table in memory has no plan or path, so give a list"),
        (tables, ["a"], "patients: expected a name or a number for each of the 4 runs"),
        ([tables[0], tables[1].drop(columns="state")], [1, 2], "table 2.*it has no column state"),
        ([files[0], results / "Ann"], [1, 2], "is given to two patients"),
        (files, {results / "Ann": "a"}, "Cat.*is not in patients"),
        ([3], None, "runs: expected paths or tables of positions, not int"),
    ):
        with pytest.raises(InputError, match=message):
            cohort(runs, patients, jobs=1)


def test_records_are_grouped_by_plan_and_set_up_can_be_skipped(tmp_path):
    for day, label in enumerate(("Doe", "Roe", "Doe")):
        Recording(tmp_path / str(day), label=label).arc(20, lambda at_s: (0, 2 if at_s < 15 else 1, 0)).end()
    Recording(tmp_path / "idle").pause(5).end()
    found = cohort(tmp_path, skip_s=16, jobs=1)
    assert (found.patients["fractions"].tolist(), found.untracked) == ([2, 1], 1)
    assert found.fractions["si_mean_mm"].tolist() == pytest.approx([1] * 3, abs=0.1)
