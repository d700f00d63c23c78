import numpy as np
import pytest
from typer.testing import CliRunner

from formats.samples import PATIENT_ID, dataset, dicom_file, write
from kvtrack.errors import InputError
from kvtrack.plan import Plan
from kvtrack.settings import load
from kvtrack_tools.cli import build_app

ISOCENTRE = [10.0, -200.0, 30.0]
CENTROIDS = (
    f"{PATIENT_ID}\nVasquez, Orla\nSEED B, X=  -1.20, Y=   0.50, Z=   2.00\nSEED A,X=1,Y=-1,Z=0.25\n"
    "ISOCENTER (cm), X=   0.10, Y=   0.00, Z=  -1.00\n"
)


def contour(points):
    kind = "POINT" if len(points) == 1 else "CLOSED_PLANAR"
    data = np.add(points, ISOCENTRE).round(4).ravel().tolist()
    return dataset(ContourGeometricType=kind, NumberOfContourPoints=len(points), ContourData=data)


def square(x, y, z, half=1.0):
    """With many corners on one side, which would pull a plain mean that way."""
    dense = [(x + half, y + half * t, z) for t in np.linspace(-1, 1, 9)]
    return contour([*dense, (x - half, y + half, z), (x - half, y - half, z)])


ROIS = {"Fid 2": [contour([(-4, 5, -6)])], "BODY": [square(0, 0, 0, 150)], "Fid 3": [], "Fid 1": [contour([(1, 2, 3)])]}


def structures(rois=ROIS, frame="1.5", marker_types=(), **changes):
    numbered = list(enumerate(rois.items(), 7))
    elements = {
        "Modality": "RTSTRUCT",
        "SOPInstanceUID": "1.7",
        "StructureSetROISequence": [
            dataset(ROINumber=k, ROIName=name, ReferencedFrameOfReferenceUID=frame) for k, (name, _) in numbered
        ],
        "ROIContourSequence": [
            dataset(ReferencedROINumber=k, ContourSequence=contours or None) for k, (_, contours) in numbered[::-1]
        ],
        "RTROIObservationsSequence": [
            dataset(ReferencedROINumber=k, RTROIInterpretedType="MARKER" if name in marker_types else "ORGAN")
            for k, (name, _) in numbered
        ],
    }
    return dicom_file(**elements | changes)


def beam(number, isocentre=ISOCENTRE, couch_deg=0, later=None, **changes):
    points = [
        dataset(IsocenterPosition=isocentre, PatientSupportAngle=couch_deg),
        dataset(GantryAngle=5, **later or {}),
    ]
    return dataset(BeamNumber=number, BeamName=f"Arc{number}", ControlPointSequence=points, **changes)


def rt_plan(*beams, position="HFS", **changes):
    elements = {
        "Modality": "RTPLAN",
        "FrameOfReferenceUID": "1.5",
        "BeamSequence": list(beams) or [beam(1)],
        "PatientSetupSequence": [dataset(PatientSetupNumber=1, PatientPosition=position)],
        "ReferencedStructureSetSequence": [dataset(ReferencedSOPInstanceUID="1.7")],
    }
    return dicom_file(**elements | changes)


def run(source, *options):
    out = source.parent / "plan.yaml"
    words = ["plan", "import", str(source), "--out", str(out), "--diameter-mm", "1", "--length-mm", "3", *options]
    output = CliRunner().invoke(build_app("plan"), words, catch_exceptions=False).output
    assert not any(secret in output + out.read_text() for secret in (PATIENT_ID, "Vasquez"))
    return load(Plan, out), output


def imported(tmp_path, *options, **files):
    return run(write(tmp_path / "export", {"RS": structures(), "RP": rt_plan(), "notes.txt": "x"} | files), *options)


@pytest.mark.parametrize(
    ("position", "first"), [("HFS", [1, 3, -2]), ("FFS", [-1, -3, -2]), ("HFP", [-1, 3, 2]), ("FFP", [1, -3, 2])]
)
def test_points_go_into_room_axes(tmp_path, position, first):
    plan, output = imported(tmp_path, RP=rt_plan(position=position))
    assert plan.patient_position == position and len(plan.markers) == 2
    assert plan.positions_mm[0].tolist() == first
    assert "Left out Fid 3" in output and "not taken: BODY" in output


def test_contours_give_their_centroids_even_with_several_seeds_in_one_roi(tmp_path):
    seeds = [square(5, 5, 10, 1), square(-9, 0, 0), square(5, 5, 12, 2), square(-9, 0, 2), square(5, 5, -8)]
    rois = {"Vasquez Au": seeds, "CT ref": [contour([(0, 0, 0)])]}
    plan, _ = imported(tmp_path, RS=structures(rois, marker_types=rois, preamble=False))
    assert plan.positions_mm.tolist() == [[5, -8, -5], [-9, 1, 0], [5, 11.6, -5]]


@pytest.mark.parametrize("slice_mm", [1.25, 2.5, 3.75, 5.0])
def test_one_seed_is_one_marker_on_any_slices_and_with_a_one_point_tip(tmp_path, slice_mm):
    tip = contour([(2.5, 0, 2 * slice_mm)])
    tip.ContourGeometricType = "CLOSED_PLANAR"
    plan, _ = imported(tmp_path, RS=structures({"Fid": [square(0, 0, 0), square(0, 0, slice_mm), tip]}))
    assert plan.positions_mm.tolist() == [[0, pytest.approx(slice_mm / 2, abs=0.006), 0]]


@pytest.mark.parametrize("options", [[], ["--roi", "Gold", "--roi", "seed"]])
def test_rois_may_share_words_with_the_phantoms_name(tmp_path, options):
    rois = {"Gold": ROIS["Fid 1"], "Seed": ROIS["Fid 2"]}
    plan, _ = imported(tmp_path, *options, RS=structures(rois, PatientName="Gold Seed^Phantom"))
    assert plan.positions_mm.tolist() == [[1, 3, -2], [-4, -6, -5]]


def test_couch_angles_and_the_kv_interval_go_into_the_plan_and_leave_the_markers(tmp_path):
    beams = [beam(1, couch_deg=350), beam(2), beam(3, couch_deg=-10), beam(4, couch_deg=20)]
    plan, output = imported(tmp_path, "--kv-interval-s", "3", RP=rt_plan(*beams))
    assert (plan.couch_angles_deg, plan.imaging.kv_interval_s) == ((0, 20, 350), 3)
    assert plan.positions_mm[0].tolist() == [1, 3, -2] and "Couch angles: 0°, 20°, 350°" in output


def test_markers_in_a_line_are_pointed_out(tmp_path):
    _, output = imported(tmp_path, RS=structures({f"Fid {k}": [contour([(k % 2, 0, 15 * k)])] for k in range(3)}))
    assert "too nearly in a line" in output


def test_rois_and_a_beam_can_be_chosen(tmp_path):
    beams = [beam(1, couch_deg=90), beam(2, [10, -200, 40])]
    plan, _ = imported(
        tmp_path,
        "--roi",
        "fid 2",
        "--roi",
        "Fid 1",
        "--beam",
        "arc2",
        "--planned-at",
        "breath-hold",
        RP=rt_plan(*beams),
    )
    assert plan.planned_at == "breath-hold"
    assert plan.positions_mm.tolist() == [[-4, -16, -5], [1, -7, -2]]


def test_set_up_beams_and_other_structure_sets_are_passed_over(tmp_path):
    beams = [beam(1, [0, 0, 0], TreatmentDeliveryType="SETUP"), beam(2, couch_deg=360)]
    plan, _ = imported(tmp_path, RP=rt_plan(*beams), older=structures({}, SOPInstanceUID="1.6"))
    assert plan.positions_mm[0].tolist() == [1, 3, -2]


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        ({"RP": rt_plan(beam(1), beam(2, [0, 0, 0]))}, [], r"several isocentres.*beam 2 \(Arc2\)"),
        ({"RP": rt_plan(beam(1), beam(2, later={"PatientSupportAngle": 5}))}, [], "beam 2.*turns during the beam"),
        ({"RP": rt_plan(beam(1, later={"TableTopEccentricAngle": 5}))}, [], "TableTopEccentricAngle is 5"),
        ({"RP": rt_plan(beam(1, couch_deg=45.5)).replace(b"45.5", b"45,5")}, [], "PatientSupportAngle is not a number"),
        ({"RS": structures(SOPInstanceUID="1.8")}, [], "not the RT Structure Set that the RT Plan names"),
        ({"RS": structures({"Fid": [contour([(0, 0, 0)]), contour([(0, 0, 2.8)])]})}, [], "piece 1 and .* one marker"),
        ({}, ["--kv-interval-s", "16"], "--kv-interval-s.*15"),
        ({}, ["--couch-deg", "10"], "beams give the couch angles"),
        ({"RP": rt_plan(beam(1, None))}, [], "no IsocenterPosition"),
        ({"RP": rt_plan(position="HFDL")}, [], "must be one of HFS"),
        ({"RP": rt_plan(position=None)}, [], "give --patient-position"),
        ({}, ["--patient-position", "ffs"], "says HFS, not FFS"),
        ({"RS": structures(frame="1.9")}, [], "not in one frame of reference"),
        ({"RS": structures(PatientID="other")}, [], "another patient"),
        ({"RS": structures()[:-200]}, [], "cut short"),
        ({"RP2": rt_plan()}, [], "found 2 RT Plans"),
        ({"RS": structures({"Liver": []})}, [], "found no markers.*Liver"),
        ({"RS": structures(ROIS | {"Seed 1": [square(1, 2, 3)]})}, [], "seem to be one marker"),
        ({}, ["--roi", "BODY"], "not a marker"),
        ({}, ["--roi", "Fid 3"], "no contours"),
        ({}, ["--roi", "Fid 9"], "must name exactly one of: BODY, Fid 1"),
        ({}, ["--shape", "sphere"], "a sphere has no length_mm"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_export_in_doubt_writes_no_plan(tmp_path, files, options, cause):
    with pytest.raises(InputError, match=cause):
        imported(tmp_path, *options, **files)
    assert not (tmp_path / "plan.yaml").exists()


def test_a_structure_set_cut_anywhere_never_loses_a_marker_silently(tmp_path):
    content = structures()
    for end in range(132, len(content), 5):
        try:
            plan, _ = imported(tmp_path, RS=content[:end])
        except InputError:
            continue
        assert len(plan.markers) == 2
        (tmp_path / "plan.yaml").unlink()


@pytest.mark.parametrize(
    "text",
    [CENTROIDS, CENTROIDS.lower().replace(".", ",").replace("\n", "\r\n\r\n"), "-1.2 0.5 2\n1 -1 0.25\n0.1 0 -1\n"],
)
def test_a_centroid_file_is_in_centimetres(tmp_path, text):
    plan, _ = run(write(tmp_path, {"centroid.txt": text}) / "centroid.txt", "--patient-position", "HFS")
    assert plan.positions_mm.tolist() == [[-13, 30, -5], [9, 12.5, 10]]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Y=-1,", "", "line 4: expected"),
        ("ISOCENTER", "SEED C", "0 ISOCENTER"),
        ("(cm)", "(mm)", "says mm"),
        ("2.00", "40", "250"),
        ("X=1,Y=-1,Z=0.25", "X=-1.2,Y=0.5,Z=2.1", "seeds 1 and 2 seem to be one"),
    ],
)
def test_a_centroid_file_in_doubt_is_refused(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        run(write(tmp_path, {"c.txt": CENTROIDS.replace(old, new)}) / "c.txt", "--patient-position", "HFS")


def test_an_existing_plan_is_kept(tmp_path):
    with pytest.raises(InputError, match="already exists"):
        imported(write(tmp_path, {"plan.yaml": "mine"}))
    assert (tmp_path / "plan.yaml").read_text() == "mine"
