"""Writes docs/troubleshooting.md from the fault table: `make docs`."""

from kvtrack.safety.fault_table import FAULT_TABLE, TWO_FRAMES_S
from kvtrack.safety.faults import Fault, fault_names
from kvtrack.safety.result import HOLD_ADVICE
from kvtrack.safety.supervisor import LONGEST_PENALTY_S, RELAPSE_PENALTY_S, RELAPSE_WITHIN_S

_INTRODUCTION = """\
<!-- Generated from kvtrack/safety/fault_table.py by `make docs`. -->
# Troubleshooting

A *hold* is kvtrack telling the linac to keep the treatment beam off. Every hold has a named reason. The
[console](console.md) and `kvtrack ctl status` give that reason and the step that clears it, and this page lists them
all. No hold needs the treatment beam to be running before it can clear, and none needs a restart of the service.

For example, after you have typed a couch shift and started kV imaging, status may say:

    Beam        HELD
      because   The images have not yet confirmed the couch move. (couch_unconfirmed)
      to clear  Turn the gantry about 20° with kV only.

Do that, and the hold ends by itself. If the gate has `resume: manual`, status then asks you to resume.

## Getting another view

One kV image shows where the target is across the kV beam, but not how far along the beam it lies. This page calls that
the *depth*. Several holds only mean that the depth is not yet known, and there are two ways to show it.

- **Turn the gantry with kV only.** Keep kV imaging on and the treatment beam off. Status says about how far to turn,
  and revises the figure as you do.
- **Take a kV and MV pair.** This is one set-up image from each panel, with the gantry parked. The two look from
  directions 90° apart, so it is the quicker way. It needs a portal (MV) imager that kvtrack reads, and status offers
  it only then. It is not offered while the latest MV picture is frozen or blank.

## After a couch move

Status fits its advice to the move. While the depth is still known, as after a longitudinal shift, any kV view confirms
the move, and status asks only for kV. If the markers are not found as expected before the move is confirmed, status
asks you to check the couch entry first, because a wrong angle makes sound markers seem to have gone. Type the right
value, and give another view if status asks for one. Exclude a marker only if the entry was right, since that cannot
be undone.

## Holds that are not faults

These are part of ordinary treatment. The *gate* is the range of positions in which the beam is permitted.

| Name | What it means | What to do |
|---|---|---|"""

_FAULTS = """
## Faults

A *fault* means that a measurement cannot be trusted, or that part of the system is not working. It clears by itself
once its cause has gone.

| Name | What it means | What to do |
|---|---|---|"""

_HOLD_CODES = ", ".join(f"{hold.value} for `{hold.name.lower()}`" for hold in HOLD_ADVICE)
_CODES = f"""
## Codes and timing

A receiver gets each reason as a number [in the packet](protocol.md): one code for the hold, and one bit for each fault.
The code is 0 while the beam is permitted and 1 for any fault. The others are {_HOLD_CODES}.

Most faults also withdraw the position, which means that kvtrack no longer vouches for it. A fault ends when good frames
have followed it for the time shown. If it returns within {RELAPSE_WITHIN_S:g} s, the wait grows by \
{RELAPSE_PENALTY_S:g} s each time, up to {LONGEST_PENALTY_S:g} s more, so that the beam does not chatter on and off.

| Fault | Bit | Effect | Good frames needed |
|---|---|---|---|"""


def page() -> str:
    lines = [_INTRODUCTION]
    lines += [f"| `{hold.name.lower()}` | {meaning} | {action} |" for hold, (meaning, action) in HOLD_ADVICE.items()]
    lines += [_FAULTS, *(f"| {_name(fault)} | {rule.meaning} | {rule.action} |" for fault, rule in FAULT_TABLE.items())]
    lines.append(_CODES)
    for fault, rule in FAULT_TABLE.items():
        clears = "two frames" if rule.clear_s == TWO_FRAMES_S else f"{rule.clear_s:g} s"
        lines.append(f"| {_name(fault)} | {fault.bit_length() - 1} | {rule.consequence.value} | {clears} |")
    return "\n".join(lines) + "\n"


def _name(fault: Fault) -> str:
    return f"`{fault_names(fault)[0]}`"


if __name__ == "__main__":
    print(page(), end="")
