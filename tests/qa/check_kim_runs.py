"""Runs `kvtrack qa` on KIM's logs of real phantom runs, and checks each verdict and the reason given for it.

    python tests/qa/check_kim_runs.py FOLDER [OUT]

FOLDER is a checkout of github.com/Image-X-Institute/KIM-QA-Analysis. The pages are kept if OUT is given.
"""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from kvtrack_tools import cli

MACHINES = {"Elekta": "elekta-xvi", "Varian": "varian-obi"}
TRACES = {
    "wander": "LiverTraj_BaselineWanderWithCardiac70s_robot.txt",
    "hold": "LiverTraj_BreathHold1_robot.txt",
    "large": "LiverTraj_LargeSI70s_robot.txt",
    "transient": "LiverTraj_Transient70s_robot.txt",
    "both": "LiverTraj_TransientWithBreathHold_robot.txt",
}


class Case(NamedTuple):
    run: str
    command: str
    trace: str = ""
    expected: str = "PASS"
    """A pattern for the first advice, or for the verdict if there is none."""
    mistake: str = ""
    """One that is made on purpose."""


STATIC, INTERRUPTED = "Varian/Static/Static_vert3_Long4_lat5", "Varian/Tx interrupt/Baseline_cardiac"
OFFSET = "Every view shows the same offset"
CASES = [
    Case(STATIC, "static --moved-mm 5 4 -3"),  # a Varian couch goes down as VRT rises
    Case(STATIC, "static --moved-mm 5 4 3", "", "AP reads reversed", "move stated upwards"),
    Case("Varian/Dynamic/Large_SI", "dynamic", "large"),
    Case("Varian/Dynamic/Baseline_cardiac", "dynamic", "wander"),
    Case("Varian/Dynamic/Breath_hold_1_1", "dynamic", "hold"),
    Case("Varian/Dynamic/Transient", "dynamic", "transient", OFFSET),  # KIM's own answer has it too
    Case("Elekta/Dynamic/LargeSI", "dynamic", "large", f"PASS|{OFFSET}"),  # the phantom stood 1.0 mm superior
    Case("Elekta/Dynamic/BaselineWander", "dynamic", "wander"),
    Case("Elekta/Dynamic/BreathHold1", "dynamic", "hold"),
    Case("Elekta/Dynamic/TransientWithBreathHold", "dynamic", "both"),
    Case("Varian/Dynamic/Large_SI", "dynamic", "large", "SI reads reversed", "SI reversed"),
    Case("Elekta/Dynamic/BaselineWander", "dynamic", "wander", "LR and AP are swapped", "LR and AP swapped"),
    Case("Varian/Dynamic/Large_SI", "dynamic", "wander", "The positions are not seen to follow", "another trace"),
    Case(INTERRUPTED, "interruption --restarted", "wander"),
    Case(INTERRUPTED, "interruption --restarted", "wander", "The vertical couch sign is reversed", "VRT reversed"),
    # The robot stood still after the first shift, so those stretches cannot be laid on its trace.
    Case(
        "Elekta/TreatInterruption/TransientWithBreathHold", "interruption --restarted", "both", "The positions are not"
    ),
]
WRONG_TRACES = {
    "SI reversed": lambda rows: rows * (1, 1, -1, 1),
    "LR and AP swapped": lambda rows: rows[:, [0, 3, 2, 1]],
}


def kvtrack(*words, statuses=(0,)):
    sys.argv = ["kvtrack", *map(str, words)]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            cli.main()
        except SystemExit as stopped:
            if (stopped.code or 0) not in statuses:
                raise
    return printed.getvalue()


def judge(case, folder, out):
    """What `kvtrack qa` printed."""
    vendor, sightings = case.run.partition("/")[0], out / "sightings.csv"
    (centroid,) = (folder / "Test Files" / vendor).glob("[Cc]o-ords.txt")
    kvtrack(
        "import-kim",
        folder / "Test Files" / case.run,
        "--centroid",
        centroid,
        "--machine",
        MACHINES[vendor],
        "--out",
        out,
    )
    if case.mistake == "VRT reversed":
        table = pd.read_csv(sightings)
        table.assign(couch_ap_mm=-table.couch_ap_mm).to_csv(sightings, index=False)
    kvtrack("infer", sightings, "--plan", out / "plan.yaml", "--out", out)
    trace = case.trace and folder / "Robot traces" / TRACES[case.trace]
    if case.mistake in WRONG_TRACES:
        np.savetxt(out / "trace.txt", WRONG_TRACES[case.mistake](np.loadtxt(trace)[:, :4]), "%.4f")
        trace = out / "trace.txt"
    options = ["--criteria", "liver", "--out", out, *(["--trace", trace] if trace else [])]
    return kvtrack("qa", *case.command.split(), out, *options, statuses=(0, 1))


def main(folder, out):
    wrong = 0
    for number, case in enumerate(CASES, 1):
        printed = judge(case, folder, out / f"{number:02}")
        outcome = re.search(r"^Advice: (.*)|^(PASS.*|FAIL:.*)", printed, re.MULTILINE)
        told = outcome[1] or outcome[2]
        right = bool(re.match(case.expected, told))
        wrong += not right
        print(f"{'ok   ' if right else 'WRONG'} {case.run}{f' ({case.mistake})' * bool(case.mistake)}: {told}")
        for figures in re.findall(r"(?:Mean|SD of the) difference: [^(]*", printed) if right else [printed]:
            print(f"        {figures}")
    print(f"{len(CASES) - wrong} of {len(CASES)} as expected")
    return bool(wrong)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(*map(Path, [*sys.argv[1:], scratch][:2])))
