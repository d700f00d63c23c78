import typer

from kvtrack_tools import options


def command(record: options.RecordFolder) -> None:
    """Compute a fraction's results again from its record. Exits with 1 if any differs."""
    from importlib.metadata import version

    from kvtrack.record import Record
    from kvtrack_tools.analysis.replay import replay

    opened = Record(record)
    outcome = replay(opened)
    for at_s, name, recorded, replayed in outcome.first_differences:
        print(f"at {at_s:.3f} s, {name}: recorded {recorded}, replayed {replayed}")
    searched = f", {outcome.frames_searched} of them from stored frames" if outcome.frames_searched else ""
    verdict = f"{outcome.differing_events} differ" if outcome.differing_events else "every result is the same"
    print(f"Replayed {outcome.events} events{searched}: {verdict}.")
    if outcome.differing_events:
        if opened.header.get("software") != version("kvtrack"):
            print(f"The record was made by kvtrack {opened.header.get('software')!r}; this is {version('kvtrack')}.")
        if any(fields.get("type") == "gap" for _, fields in opened.lines()):
            print("The record has a gap, where the disk took nothing for too long.")
        raise typer.Exit(1)
