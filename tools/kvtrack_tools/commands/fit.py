from pathlib import Path
from typing import Annotated

import typer

from kvtrack.errors import InputError
from kvtrack_tools import options


def command(
    folders: Annotated[
        list[Path], typer.Argument(metavar="FOLDER...", help="Motion traces and breathing signals, as for `validate`.")
    ],
    out: options.Out,
    patient: Annotated[
        str, typer.Option(metavar="PATTERN", help="Traces whose names agree in what this matches are one patient's.")
    ] = r"^liver-\d\d|.*",
    leave_out: Annotated[
        bool, typer.Option("--leave-out", help="Fit without each patient in turn, and judge on the one left out.")
    ] = False,
    jobs: options.Jobs = None,
) -> None:
    """Fit the default method's parameters to measured motion, and show what each term of its model earns."""
    from kvtrack.whole_file import write_whole
    from kvtrack_tools.fit.folds import Cohort, ablation, accuracy, as_yaml
    from kvtrack_tools.validation.figures import markdown, read_documented
    from kvtrack_tools.validation.inputs import find_data

    if not (motions := find_data(folders, read_documented().inputs, everything=True).motions):
        raise InputError(folders[0], "holds no motion trace of 90 s or more")
    out.mkdir(parents=True, exist_ok=True)
    cohort = Cohort.of(motions, patient)
    print(f"Fitting to {len(motions)} traces of {len(cohort.patients)} patients. This takes minutes.\n", flush=True)
    if leave_out:
        folds = cohort.leave_each_out(jobs)
        for number, parameters in enumerate(folds.values(), 1):
            write_whole(out / f"without-patient-{number}.yaml", as_yaml(parameters))
    else:
        folds = dict.fromkeys(cohort.patients, fitted := cohort.fit())
        write_whole(out / "parameters.yaml", as_yaml(fitted))
    print(markdown([*accuracy(cohort, folds), *ablation(cohort, folds)]))
    print(
        f"Judged on {'patients left out of' if leave_out else 'the patients in'} the fit. The parameters are in {out}."
    )
