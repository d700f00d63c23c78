import math
from pathlib import Path
from typing import Annotated

import typer

from kvtrack.errors import InputError
from kvtrack_tools import options


def command(
    traces: Annotated[
        list[Path] | None, typer.Argument(metavar="TRACES", help="Robot or HexaMotion files, or folders of them.")
    ] = None,
    out: options.Out = Path("study"),
    group: Annotated[
        list[str] | None, typer.Option(metavar="NAME=FILES", help="A group: a file, folder or quoted pattern. Repeat.")
    ] = None,
    method: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this method; repeat for more. By default all five."),
    ] = None,
    sweep: Annotated[bool, typer.Option(help="Find each method's best window, or take the paper's.")] = True,
    sweep_on: Annotated[
        list[str] | None,
        typer.Option(metavar="GROUP", help="Groups that choose the windows. By default `internal` if any, else all."),
    ] = None,
    gap_s: Annotated[float, typer.Option(min=0, help="From the end of the CBCT to the treatment.")] = 60.0,
    start_deg: Annotated[float, typer.Option(min=-360, max=360, help="The kV source's first angle.")] = 0.0,
    breathing: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The traces' breathing signals. Adds a trace inferred from each."),
    ] = None,
    jobs: options.Jobs = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Compare the 2D to 3D methods on motion traces as Montanaro et al. did, and write CSV files and a report."""
    from kvtrack_tools.analysis.table_files import check_free
    from kvtrack_tools.study.fraction import Timing
    from kvtrack_tools.study.inputs import choose_methods, choose_sweep_groups, load_fractions
    from kvtrack_tools.study.report import FILE_NAMES, REPORT_NAME, summary, write_results
    from kvtrack_tools.study.runner import run_study
    from kvtrack_tools.study.tables import tabulate

    if math.isnan(gap_s + start_deg):
        raise InputError("--gap-s or --start-deg", "not a number")
    check_free((out / name for name in FILE_NAMES), overwrite)
    methods, timing = choose_methods(method or []), Timing(gap_s, start_deg)
    fractions = load_fractions(traces or [], group or [], timing, breathing)
    sweep_groups = choose_sweep_groups(fractions, sweep_on or []) if sweep else []
    out.mkdir(parents=True, exist_ok=True)
    study = run_study(fractions, timing, methods, sweep_groups, jobs)
    tables = tabulate(study)
    write_results(out, study, tables)
    print(summary(study, tables))
    print(f"Report: {out / REPORT_NAME}")
