from pathlib import Path
from typing import Annotated

import typer

from kvtrack.errors import InputError
from kvtrack_tools import options


def command(
    runs: Annotated[
        list[Path] | None, typer.Argument(metavar="RUNS", help="Records, tables of positions, or folders of them.")
    ] = None,
    out: options.Out = Path("cohort"),
    patients: Annotated[
        Path | None,
        typer.Option(metavar="TABLE.csv", help="With the columns run and patient. By default one plan is one patient."),
    ] = None,
    skip_s: Annotated[float, typer.Option(help="Leave out this much of each fraction's start, such as set-up.")] = 0.0,
    key: Annotated[
        Path | None, typer.Option(metavar="KEY.csv", help="Also write which run each pseudonym stands for.")
    ] = None,
    jobs: options.Jobs = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Motion statistics, margins, duty cycles and holds of many fractions, under pseudonyms."""
    from kvtrack_tools.analysis.table_files import check_free, write_table
    from kvtrack_tools.cohort.report import FILE_NAMES, REPORT_NAME, summary, write_cohort
    from kvtrack_tools.cohort.tables import cohort

    written = [out / name for name in FILE_NAMES]
    if patients and patients.resolve() in map(Path.resolve, written):
        raise InputError(patients, "the results would overwrite it; choose another --out")
    if key and (key.exists() or out.resolve() in key.resolve().parents):
        raise InputError(key, "the key may name patients, so it must be a new file outside --out")
    check_free(written, overwrite)
    tables = cohort(runs or [], patients, skip_s=skip_s, jobs=jobs)
    write_cohort(out, tables, skip_s)
    if key:
        key.parent.mkdir(parents=True, exist_ok=True)
        write_table(key, tables.key, 0o600)
    print(f"{summary(tables)}\nReport: {out / REPORT_NAME}")
