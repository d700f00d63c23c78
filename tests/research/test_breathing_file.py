import numpy as np
import pandas as pd
import pytest

import kvtrack
from kvtrack_drivers.tables.breathing_file import read_breathing
from research.running import run

VXP = """[Header]
Version=1.6
Data_layout=amplitude,phase,timestamp,validflag,ttlin,mark,ttlout
Patient_ID=ZZ4711
Scale_factor=10.0
[Data]
"""
SIGHTINGS = "time_s,kv_angle_deg,sad_mm,sdd_mm,u1_mm,v1_mm\n100,0,1000,1500,0,0\n100.2,1,1000,1500,0,0\n"


@pytest.mark.parametrize(
    "text",
    [
        "2 0.5\n2.25 -1\n",
        "time_s,breathing\n2,0.5\n2.1,\n2.25,-1\n2.",
        "Sensor 3\nPhase;Amplitude (cm);Time (ms)\n1;0,5;2000\n2;-1;2250\n",
        VXP + "0.5,3.0,2000,0,1,,0\n-1,3.1,2250,-2,1,P,0\n0.4,3",
    ],
)
def test_signals_as_they_are_saved(tmp_path, text):
    (tmp_path / "signal.txt").write_text(text)
    signal = read_breathing(tmp_path / "signal.txt")
    assert (signal.time_s.tolist(), signal.value.tolist()) == ([2, 2.25], [0.5, -1])


def test_an_rpm_file_is_set_against_the_first_frame_and_names_nobody(tmp_path):
    (tmp_path / "a.csv").write_text(SIGHTINGS)
    (tmp_path / "b.vxp").write_text(VXP + "".join(f"{k},0,{7000 + 150 * k},{-k},1,,0\n" for k in range(3)))
    arguments = [tmp_path / "a.csv", "--breathing", tmp_path / "b.vxp", "--out", tmp_path / "out"]
    printed = run("infer", *arguments, "--breathing-start-s", -0.05).stdout
    rows = pd.read_csv(tmp_path / "out" / "a.positions.csv")
    assert rows["time_s"].tolist() == [99.95, 100, 100.1, 100.2, 100.25]
    assert rows["breathing"].dropna().tolist() == [0, 1, 2]
    assert "marked 2 of its samples" in printed
    assert not any("ZZ4711" in path.read_text() for path in (tmp_path / "out").iterdir())
    with pytest.raises(kvtrack.InputError, match="no fixed origin; give --breathing-start-s"):
        run("infer", *arguments)


@pytest.mark.parametrize(("start_s", "is_wrong"), [(-12.4, False), (-12.1, False), (12.4, True), (-11.3, True)])
def test_a_wrong_start_is_pointed_out_with_the_one_that_fits(tmp_path, start_s, is_wrong):
    def breath(time_s):
        return (1 + 0.3 * np.sin(time_s / 2.9)) * np.sin(time_s * np.pi / 2 + 2 * np.sin(time_s / 7))

    at_s, sampled_s = np.arange(300) / 5, np.arange(800) / 10
    view = {"time_s": 100 + at_s, "kv_angle_deg": 6 * at_s, "sad_mm": 1000, "sdd_mm": 1500}
    pd.DataFrame(view | {"u1_mm": 0, "v1_mm": 7 * breath(at_s + 12.4)}).to_csv(tmp_path / "a.csv", index=False)
    np.savetxt(tmp_path / "b.txt", np.c_[sampled_s, -breath(sampled_s)], "%.4f")
    arguments = [tmp_path / "a.csv", "--breathing", tmp_path / "b.txt", "--out", tmp_path]
    printed = run("infer", *arguments, "--breathing-start-s", start_s).stdout
    assert ("does not follow" in printed) == ("it would with --breathing-start-s -12.4." in printed) == is_wrong


def test_the_start_is_that_of_the_first_row_even_if_it_is_blank(tmp_path):
    (tmp_path / "a.csv").write_text(SIGHTINGS)
    (tmp_path / "b.csv").write_text("time_s,breathing\n5,\n5.1,1\n5.3,2\n")
    rows = kvtrack.infer(tmp_path / "a.csv", breathing=tmp_path / "b.csv", breathing_start_s=0)
    assert rows.dropna(subset="breathing")["time_s"].tolist() == [100.1, 100.3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1\n0.1,2\n", r"runs from -100.0 to -99.9 s after the first frame, so it meets no frame"),
        ("0,1\n40,2\n80,3\n", "40 s apart; name the time column time_s or time_ms"),
        ("100,1\n100.2,2\n100.1,3\n", "line 3, time: not later than the row before"),
        ("time_s,breathing\nabout 100,1\n100.1,2\n100.2,3\n", "line 2, time: not a plain number"),
        ("100,1,7\n100.1,2,7\n", "expected two columns, or a header"),
        ("time_s,breathing\n100,0,1,5\n100,1,2,5\n", "is a decimal comma splitting numbers"),
    ],
)
def test_a_signal_that_cannot_be_placed_is_refused(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(SIGHTINGS)
    (tmp_path / "b.csv").write_text(text)
    with pytest.raises(kvtrack.InputError, match=message):
        kvtrack.infer(tmp_path / "a.csv", breathing=tmp_path / "b.csv")
