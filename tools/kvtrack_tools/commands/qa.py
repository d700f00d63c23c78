import math
from datetime import datetime, time
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kvtrack.errors import InputError
from kvtrack_tools import options
from kvtrack_tools.reports.new_files import next_free

if TYPE_CHECKING:
    from kvtrack_tools.qa.findings import Findings
    from kvtrack_tools.qa.simulation import Simulation

command = typer.Typer(no_args_is_help=True, help="Phantom tests. Exit status: 0 pass, 1 fail, 2 bad input.")


class Lengthways(StrEnum):
    """Every view shows these moves at once. A move along the kV beam would not show until the gantry had turned."""

    SUPERIOR = "superior"
    INFERIOR = "inferior"


class Technique(StrEnum):
    CONTINUOUS = "continuous"
    MV = "mv"
    TRIGGERED = "triggered"
    BREATHING = "breathing"


def _a_number(value: float) -> float:
    if math.isnan(value):
        raise typer.BadParameter("not a number")
    return value


Record = Annotated[
    Path | None, typer.Argument(metavar="RUN", help="A record, or offline results: a positions.csv or its folder.")
]
Position = Annotated[Path | None, typer.Option(metavar="RUN", help="The run with the phantom there.")]
Trace = Annotated[Path | None, typer.Option(metavar="FILE", help="The robot or HexaMotion file that was played.")]
Started = Annotated[
    str | None,
    typer.Option(metavar="HH:MM:SS.sss", help="When the platform started, if logged on the host's clock. Tests delay."),
]
ShiftMm = Annotated[float, typer.Option(min=4, max=20, callback=_a_number, help="How far the phantom was moved.")]
CriteriaName = Annotated[str, typer.Option(metavar="NAME", help="default, liver, or a YAML file of your own.")]
Simulate = Annotated[bool, typer.Option("--simulate", help="Make the run with the service on a simulated imager.")]
Site = Annotated[
    Path | None, typer.Option(metavar="SITE.yaml", help="With --simulate: use its tracking and simulator settings.")
]


class _Test:
    """What every test does before and after its own analysis."""

    def __init__(self, name: str, criteria: str, out: Path) -> None:
        from kvtrack_tools.qa.criteria import choose_criteria

        self.criteria = choose_criteria(criteria)
        self._stem = out / f"qa-{name}-{datetime.now():%Y-%m-%d_%H%M%S}"

    def simulation(self, simulate: bool, site: Path | None, *of_a_real_run: object) -> "Simulation | None":
        if not simulate:
            if site:
                raise InputError("--site", "goes with --simulate; a record holds its own settings")
            return None
        if any(of_a_real_run):
            raise InputError("--simulate", "makes its own run, so give nothing from a real one")
        from kvtrack_tools.qa.simulation import Simulation

        self._stem = next_free(self._stem)
        return Simulation(self._stem, site, lambda words: typer.echo(words, err=True))

    def finish(self, findings: "Findings") -> None:
        from kvtrack_tools.reports.qa import summary, write_qa_report

        page = write_qa_report(findings, self.criteria, self._stem.with_suffix(".html"))
        print(f"{summary(findings, self.criteria)}\nReport: {page}")
        raise typer.Exit(0 if findings.passed else 1)


def _given(path: Path | None, name: str) -> Path:
    if path is None:
        raise InputError(name, "needed, unless --simulate is given")
    return path


def _clock(text: str | None) -> time | None:
    try:
        return None if text is None else datetime.strptime(text.replace(",", "."), "%H:%M:%S.%f").time()
    except ValueError:
        raise InputError("--started", "expected a time with its fraction of a second, such as 14:03:27.250") from None


@command.command()
def static(
    record: Record = None,
    moved_mm: Annotated[
        tuple[float, float, float] | None,
        typer.Option(metavar="LR SI AP", help="With RUN alone: how far left, superior and anterior the phantom stood."),
    ] = None,
    isocentre: Position = None,
    left: Position = None,
    right: Position = None,
    superior: Position = None,
    inferior: Position = None,
    anterior: Position = None,
    posterior: Position = None,
    shift_mm: ShiftMm = 5.0,
    criteria: CriteriaName = "default",
    simulate: Simulate = False,
    site: Site = None,
    out: options.Out = Path(),
) -> None:
    """A still phantom at the isocentre, and moved each way along each axis; or one RUN, moved along all three."""
    from kvtrack_tools.qa.measures import DIRECTIONS
    from kvtrack_tools.qa.static import one_position_test, static_test

    test = _Test("static", criteria, out)
    places = zip(DIRECTIONS, (isocentre, left, right, superior, inferior, anterior, posterior), strict=True)
    records = {place: run for place, run in places if run}
    if simulation := test.simulation(simulate, site, records, record, moved_mm):
        records = simulation.static(shift_mm)
    elif record or moved_mm:
        if records or not (record and moved_mm):
            raise InputError("--moved-mm", "give it with one RUN, or else give --isocentre and the six directions")
        test.finish(one_position_test(record, moved_mm, test.criteria))
    _given(next(iter(records.values()), None), "--isocentre and the six directions")
    test.finish(static_test(records, shift_mm, test.criteria))


@command.command("interruption", help="The dynamic test across a beam hold and a couch shift.")
@command.command("dynamic", help="A moving phantom against the trace that its platform played.")
def against_a_trace(
    context: typer.Context,
    record: Record = None,
    trace: Trace = None,
    started: Started = None,
    restarted: Annotated[
        bool, typer.Option("--restarted", help="The platform was paused or started afresh at each couch shift.")
    ] = False,
    imaging: Annotated[
        Technique | None, typer.Option(case_sensitive=False, help="With dynamic --simulate: the technique to rehearse.")
    ] = None,
    criteria: CriteriaName = "default",
    simulate: Simulate = False,
    site: Site = None,
    out: options.Out = Path(),
) -> None:
    from kvtrack_tools.qa.dynamic import dynamic_test, interruption_test

    name = str(context.info_name)
    interrupted = name == "interruption"  # whose simulation plays a trace of its own
    if imaging and (interrupted or not simulate):
        raise InputError("--imaging", "goes with dynamic --simulate; a run shows its own technique")
    test, clock = _Test(name, criteria, out), _clock(started)
    if simulation := test.simulation(simulate, site, record, started, restarted, interrupted and trace):
        record, trace, clock = (
            simulation.interruption() if interrupted else simulation.dynamic(trace, imaging or Technique.CONTINUOUS)
        )
    judge = interruption_test if interrupted else dynamic_test
    test.finish(judge(_given(record, "RUN"), _given(trace, "--trace"), clock, test.criteria, restarted))


@command.command()
def latency(
    record: Record = None,
    reference: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The platform's position, logged on the host's clock.")
    ] = None,
    reference_delay_ms: Annotated[
        float, typer.Option(min=0, max=1000, callback=_a_number, help="How late the reference itself is known to be.")
    ] = 0.0,
    criteria: CriteriaName = "default",
    simulate: Simulate = False,
    site: Site = None,
    out: options.Out = Path(),
) -> None:
    """The phase lag on a sinusoid, against a reference on the same clock."""
    from kvtrack_tools.qa.latency import latency_test

    test = _Test("latency", criteria, out)
    if simulation := test.simulation(simulate, site, record, reference, reference_delay_ms):
        record, reference = simulation.latency()
    record, reference = _given(record, "RUN"), _given(reference, "--reference")
    test.finish(latency_test(record, reference, reference_delay_ms, test.criteria))


@command.command()
def daily(
    record: Record = None,
    moved: Annotated[
        Lengthways, typer.Option(case_sensitive=False, help="Which way the phantom was moved.")
    ] = Lengthways.SUPERIOR,
    shift_mm: ShiftMm = 5.0,
    controller_log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="What `kvtrack controller` printed during the run.")
    ] = None,
    criteria: CriteriaName = "default",
    simulate: Simulate = False,
    site: Site = None,
    out: options.Out = Path(),
) -> None:
    """One minute: a still phantom is moved out of the gate and back, to rehearse a beam hold."""
    from kvtrack_tools.qa.daily import daily_test

    test = _Test("daily", criteria, out)
    if simulation := test.simulation(simulate, site, record, controller_log):
        record, controller_log = simulation.daily(moved, shift_mm)
    test.finish(daily_test(_given(record, "RUN"), moved, shift_mm, controller_log, test.criteria))
