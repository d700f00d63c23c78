"""Sightings, traces, plans and site files as people and spreadsheets save them."""

import numpy as np
import pytest

from formats.samples import write
from kvtrack.errors import InputError
from kvtrack.plan import Plan
from kvtrack.safety.faults import Fault
from kvtrack.settings import load
from kvtrack_drivers.identity import without_identity
from kvtrack_drivers.tables.sightings_file import read_sightings
from kvtrack_drivers.tables.trace_file import read_trace
from kvtrack_tools.site import load_site, read_folder_settings

HEADER = "time_s,kv_angle_deg,sad_mm,sdd_mm,u1_mm,v1_mm,score1\n"
SIGHTINGS = HEADER + "1.125,359.500,1000.000,1500.000,-11.250,4.125,0.875\n1.250,0.500,1000.000,1500.000,,,\n"
ROBOT = "0 1.5 -2.25 3 0 0 0.5\n0.2 2.5 -2.25 3 0 0 0.5\n0.4 3.5 -2.25 3 0 0 0.5\n"
PLAN = "label: Liver\npatient_position: FFP\nmarkers:\n- {position_mm: [-12, 0.5, 6], shape: sphere, diameter_mm: 2}\n"

SAVED = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace(",", "\t").replace(" ", "\t"),
    "decimal comma": lambda text: text.replace(",", ";").replace(" ", ";").replace(".", ","),
    "title and empty rows": lambda text: "Fraction 3, 12 March\n\n" + text.replace("\n", "\n\n"),
    "comments": lambda text: "# 9 9 9 9 9 9 9\n" + text + "# the end\n",
    "capitals and true minus": lambda text: text.upper().replace("-", "−"),
}


def saved(folder, text):
    return write(folder, {"file": text}) / "file"


@pytest.mark.parametrize(
    "text",
    [
        *(save(SIGHTINGS) for save in SAVED.values()),
        SIGHTINGS.replace("time_s", "# Time (s)").replace(",,,", ", NaN, #N/A, -"),
        SIGHTINGS.replace("1000.000", '"1,000.000"'),
        SIGHTINGS.replace(HEADER, HEADER + "s,deg,mm,mm,mm,mm,\n") + HEADER,
    ],
)
def test_sightings_however_saved(tmp_path, text):
    seen, unseen = read_sightings(saved(tmp_path, text))
    assert seen.exposure[:2] == (1.125, (359.5, 1000, 1500))
    assert (seen.uv_mm.tolist(), seen.scores.tolist()) == ([[-11.25, 4.125]], [0.875])
    assert np.isnan(unseen.uv_mm).all() and not unseen.faults


def test_a_row_with_no_angle_is_a_fault_and_not_zero(tmp_path):
    (row,) = read_sightings(saved(tmp_path, HEADER + "1,,1000,1500,2,3,1\n"))
    assert row.faults == Fault.MISSING_ANGLE and np.isnan(row.exposure.view.angle_deg)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SIGHTINGS.replace("1.125", "#DIV/0!"), "line 2, time_s: not a plain number"),
        (SIGHTINGS.replace("4.125", "inf"), "line 2, v1_mm: not a plain number"),
        (SIGHTINGS.replace("4.125", ""), "line 2: only one of u1_mm and v1_mm"),
        (SIGHTINGS.replace("4.125", "4,125"), "line 2: more cells"),
        (SIGHTINGS.replace("1000.000,1500.000", "100,150"), "line 2, sad_mm: 100 is outside"),
        (SIGHTINGS.replace("u1_mm", "u1_cm"), "no column is named u1_mm"),
        (SIGHTINGS.replace("score1", "v1_mm"), "more than one column is named v1_mm"),
        (HEADER.replace(",", ";") + "1,125;5;1000;1500;2;3;1\n", "decimal comma or a thousands separator"),
        (HEADER + "1,5,1000,1500,2,-1", "line 2: the file is cut short"),
        (HEADER, "no rows"),
        (SIGHTINGS.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_sightings_in_doubt_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_sightings(saved(tmp_path, text))


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_robot_trace_however_saved(tmp_path, save):
    trace = read_trace(saved(tmp_path, save(ROBOT)))
    assert trace.duration_s == 0.4
    assert trace.at(0.1) == pytest.approx([2, -2.25, 3, 0, 0, 0.5])
    assert trace.at(np.array([-1.0, 9.0]))[:, 0] == pytest.approx([1.5, 3.5])


def test_hexamotions_x_is_reversed(tmp_path):
    trace = read_trace(saved(tmp_path, "Trajectory\t\t\n1\t2\t3\n4\t5\t6\n"))
    assert trace.time_s.tolist() == [0, 0.02] and trace.pose[1].tolist() == [-4, 5, 6, 0, 0, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 3\n4 5 6\n", "no line `trajectory`"),
        ("trajectory\n\t2\t3\n4\t5\t6\n7\t8\t9\n", "line 2: expected 3 numbers"),
        ("t AP SI LR rx ry rz\n" + ROBOT, "line 1: the columns must be"),
        (ROBOT.replace("0.4", "0.2"), "line 3, time: not later"),
        (ROBOT.replace("1.5", "l.5"), "line 1, lr: not a plain number"),
    ],
)
def test_traces_in_doubt_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_trace(saved(tmp_path, text))


@pytest.mark.parametrize(
    "text",
    [
        PLAN.encode("utf-16"),
        PLAN.replace("FFP", "ffp").replace("sphere", "Sphere").replace("markers", "Markers"),
        PLAN.replace(": ", ":\u00a0").replace("-12", "−12").replace("0.5", "5e-1"),
    ],
)
def test_a_plan_however_typed(tmp_path, text):
    assert load(Plan, saved(tmp_path, text)) == load(Plan, saved(tmp_path, PLAN))


@pytest.mark.parametrize("label", ["004217", "4217", "2024-01-02", "12:30", ""])
def test_a_label_stays_as_typed(tmp_path, label):
    assert load(Plan, saved(tmp_path, PLAN.replace("Liver", label))).label == label


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-12", "-012", "position_mm > entry 1: expected a number"),
        ("-12", "1:30", "expected a number"),
        ("-12", ".inf", "finite"),
        ("-12", "true", "expected a number"),
        ("mm: 2", "mm: 2,5", "markers > entry 1: a key with no value; write decimals with a point"),
        ("shape", "shap", "shap: unknown key"),
        ("label", "Patient_Position", "line 2: `patient_position` is given twice"),
        ("Liver", "!!binary Vasquez", "line 1: tags"),
        ("Liver", "*Vasquez", "line 1: aliases"),
        ("Liver", "[" * 99, "nested"),
        ("- {", "\t- {", "line 4: a tab"),
        ("shape", "Vasquez, shape", "a key with no value"),
    ],
)
def test_yaml_in_doubt_is_refused_without_quoting_values(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message) as refusal:
        load(Plan, saved(tmp_path, PLAN.replace(old, new)))
    assert "Vasquez" not in str(refusal.value)


def test_a_sites_paths_start_beside_it_and_true_is_not_a_sign(tmp_path):
    text = "imager: {driver: folder, machine: Elekta-XVI, path: in, panel_lng_sign: 1}"
    assert read_folder_settings(saved(tmp_path, text)).path == tmp_path / "in"
    with pytest.raises(InputError, match="imager > panel_lng_sign"):
        read_folder_settings(saved(tmp_path, text.replace("1}", "true}")))


@pytest.mark.parametrize(
    ("name", "shown"), [("RI.A12.kV 1.dcm", "RI.***.kV 1.dcm"), ("RI.1.2.246.5.dcm", "RI.1.2.246.5.dcm")]
)
def test_ids_are_taken_out_of_exported_names(name, shown):
    assert without_identity(name) == shown


def test_letter_case_does_not_matter_in_naming_a_driver(tmp_path):
    text = (
        "Mode: Phantom\nImager: {Driver: Folder, Machine: Elekta-XVI, path: in}\n"
        "Outputs: [{DRIVER: UDP, host: 127.0.0.1, port: 1400, format: KIM}]\nRecord: {directory: records}\n"
    )
    path = write(tmp_path, {"site.yaml": text}) / "site.yaml"
    site = load_site(path)
    assert site.imager == read_folder_settings(path)
    assert (site.imager.machine, site.outputs[0].driver) == ("elekta-xvi", "udp")
