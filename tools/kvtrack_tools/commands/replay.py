from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kvtrack_tools import options

if TYPE_CHECKING:
    from kvtrack.record import Record


def command(
    record: options.RecordFolder,
    method: options.Method = None,
    tracker: options.Tracker = None,
    gate: Annotated[
        str | None, typer.Option(metavar="MM|GATE.yaml", help="Another tolerance, or a file with a gate's keys.")
    ] = None,
    plan: Annotated[Path | None, typer.Option(metavar="PLAN.yaml", help="Another plan for the same markers.")] = None,
    predict_ms: options.PredictMs = None,
    site: options.Site = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write sightings.csv, positions.csv and changes.csv here.")
    ] = None,
) -> None:
    """Compute a fraction again from its record. With options, show what they would have changed.

    Without options, check that every result is the recorded one, and exit with 1 if any differs.
    """
    from kvtrack.errors import InputError
    from kvtrack.record import JOURNAL, Record
    from kvtrack.tables import csv_bytes
    from kvtrack.whole_file import write_whole
    from kvtrack_tools.analysis.changes import Change, changes, describe, with_gate
    from kvtrack_tools.analysis.recorded import as_measured
    from kvtrack_tools.analysis.replay import what_if
    from kvtrack_tools.analysis.runs import Run, choose

    opened = Record(record)
    if all(option is None for option in (method, tracker, gate, plan, predict_ms, site, out)):
        _check(opened)
        return
    if out and (out / JOURNAL).exists():
        raise InputError(out, "is a record, whose own tables must stay; choose another --out")
    choices = with_gate(choose(plan, site, tracker, method, predict_ms, opened), gate)
    outcome = what_if(opened, choices)
    if out:
        Run(choices, *as_measured(outcome.replayed)).write(out / "positions.csv", out / "sightings.csv")
        rows = ([f"{from_s:.4f}", f"{to_s:.4f}", *map(str, rest)] for from_s, to_s, *rest in changes(outcome))
        write_whole(out / "changes.csv", csv_bytes([Change._fields, *rows]))
    print(describe(outcome))


def _check(record: "Record") -> None:
    from importlib.metadata import version

    from kvtrack_tools.analysis.replay import replay

    outcome = replay(record)
    for at_s, name, recorded, replayed in outcome.first_differences:
        print(f"at {at_s:.3f} s, {name}: recorded {recorded}, replayed {replayed}")
    searched = f", {outcome.frames_searched} of them from stored frames" if outcome.frames_searched else ""
    verdict = f"{outcome.differing_events} differ" if outcome.differing_events else "every result is the same"
    print(f"Replayed {outcome.events} events{searched}: {verdict}.")
    if outcome.differing_events:
        if record.header.get("software") != version("kvtrack"):
            print(f"The record was made by kvtrack {record.header.get('software')!r}; this is {version('kvtrack')}.")
        if any(fields.get("type") == "gap" for _, fields in record.lines()):
            print("The record has a gap, where the disk took nothing for too long.")
        raise typer.Exit(1)
