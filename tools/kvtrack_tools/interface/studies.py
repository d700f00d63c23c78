"""The comparison of 2D to 3D methods, from Python."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from kvtrack_tools.analysis.arguments import as_path, one_or_many
from kvtrack_tools.analysis.runs import Method
from kvtrack_tools.analysis.table_files import check_free
from kvtrack_tools.study.fraction import Timing
from kvtrack_tools.study.inputs import choose_methods, choose_sweep_groups, load_fractions
from kvtrack_tools.study.report import FILE_NAMES, write_results
from kvtrack_tools.study.runner import run_study
from kvtrack_tools.study.tables import tabulate


def study(
    traces: str | Path | Iterable[str | Path],
    methods: Method | Iterable[Method] = (),
    *,
    breathing: str | Path | None = None,
    sweep: bool = True,
    out: str | Path | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
) -> dict[str, pd.DataFrame]:
    """Compare methods on motion traces as `kvtrack study` does. Returns its tables by name, such as "errors".

    `traces` are files or folders. `methods` are names, or `DepthMethod` objects or classes of your own; by default the
    five built in. Each fraction gets a copy of an object. With `out`, the CSV files and the report are written there.
    """
    check_free((Path(out) / name for name in FILE_NAMES) if out else (), overwrite)
    chosen, timing = choose_methods(one_or_many(methods)), Timing()
    paths = [as_path(trace, "traces", "files or folders") for trace in one_or_many(traces)]
    fractions = load_fractions(paths, [], timing, Path(breathing) if breathing else None)
    made = run_study(fractions, timing, chosen, choose_sweep_groups(fractions, []) if sweep else [], jobs)
    tables = tabulate(made)
    if out:
        write_results(Path(out), made, tables)
    return {name: pd.DataFrame(rows) for name, rows in tables._asdict().items()}
