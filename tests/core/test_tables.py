"""The table that `track` writes holds all that the core reads."""

from dataclasses import replace

import numpy as np
import pytest

from core.treatment import Outcome, frames, plan_of, samples, scan, time_of
from kvtrack.errors import InputError
from kvtrack.frame import Couch
from kvtrack.safety.faults import Fault
from kvtrack.tables import as_text
from kvtrack_drivers.tables.sightings_file import measurements_from, read_sightings
from kvtrack_tools.analysis.offline import write_sightings

ROW = {"time_s": [0], "kv_angle_deg": [0], "sad_mm": [1000], "sdd_mm": [1500], "u1_mm": [1], "v1_mm": [2]}


def test_a_written_table_gives_the_same_verdicts_and_positions(tmp_path):
    moved, later_s = Couch((4.0, 0.0, 3.0), (1.0, 0.0, 20.0)), np.arange(80, 90, 0.2)
    seen = scan(lambda time_s: np.outer(1 + 0 * time_s, (-4, 0, -3)), couch=Couch((0.0, 0.0, 0.0)))
    seen += frames(later_s, 10, couch=moved, turn_deg=moved.rotation_deg)
    seen += frames(later_s + 0.1, 100, source="mv", couch=moved, turn_deg=moved.rotation_deg)
    seen[20], seen[60] = replace(seen[20], faults=Fault.FROZEN_IMAGE), replace(seen[60], confirmed=False)
    seen[70].scores[:], seen[70].sigma_mm = 0.1, np.full(3, 0.4)
    seen = sorted(seen + samples(later_s + 0.05, 1e-4 * np.sin(later_s)), key=time_of)
    write_sightings(tmp_path / "sightings.csv", seen, 3)
    plan = plan_of(couch_angles_deg=[0, 20])
    first, again = (Outcome.of(given, plan) for given in (seen, read_sightings(tmp_path / "sightings.csv")))
    assert first.between(81, source="kv").permitted == 1
    for one, other in zip(first.results, again.results, strict=True):
        assert (one.source, one.state, one.faults, one.hold) == (other.source, other.state, other.faults, other.hold)
        assert one.belief.position_mm == pytest.approx(other.belief.position_mm, abs=0.005)


def test_a_low_score_from_elsewhere_counts_as_not_seen():
    assert np.isnan(measurements_from(ROW | {"score1": [0.1]}, "table")[0].uv_mm).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"source": ["portal"]}, "expected kv, mv or breathing"),
        ({"source": ["breathing"]}, "breathing: empty"),
        ({"couch_lr_mm": [3]}, "give all of"),
        ({"fault": ["broken"]}, "not the name of a fault"),
        ({"u1_mm": ["left"]}, "not a number"),
        ({"v1_mm": [1, 2]}, "as many in every column"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        measurements_from(ROW | change, "table")


def test_no_part_of_a_name_becomes_a_formula_in_a_semicolon_spreadsheet():
    assert [as_text(name) for name in ("=1.xim", "a;=1+1;@b.xim", "a-1.xim")] == [
        "'=1.xim",
        "a;'=1+1;'@b.xim",
        "a-1.xim",
    ]
