"""Writes docs/troubleshooting.md from the fault table: `make docs`."""

from kvtrack.safety.fault_table import FAULT_TABLE, TWO_FRAMES_S
from kvtrack.safety.faults import fault_names
from kvtrack.safety.result import HOLD_ADVICE
from kvtrack.safety.supervisor import LONGEST_PENALTY_S, RELAPSE_PENALTY_S, RELAPSE_WITHIN_S

_INTRODUCTION = f"""\
<!-- Generated from kvtrack/safety/fault_table.py by `make docs`. -->
# Troubleshooting

`kvtrack ctl status` and the console name the cause of every hold and give the advice below. No hold needs the MV beam
to clear, and none needs a restart of the service.

## Faults

A fault clears by itself once its cause has gone and good frames have followed for the time shown. One that returns
within {RELAPSE_WITHIN_S:g} s waits {RELAPSE_PENALTY_S:g} s longer each time, up to {LONGEST_PENALTY_S:g} s more, \
so that the beam does not chatter. The bit is the fault's
code [on the wire](protocol.md).

| Fault | Bit | Meaning | What to do | Effect | Clears after |
|---|---|---|---|---|---|"""

_OTHER_HOLDS = """
## Holds without a fault

| Hold | Code | Meaning | What to do |
|---|---|---|---|"""


def page() -> str:
    lines = [_INTRODUCTION]
    for fault, rule in FAULT_TABLE.items():
        clears = "two frames" if rule.clear_s == TWO_FRAMES_S else f"{rule.clear_s:g} s"
        name, bit = fault_names(fault)[0], fault.bit_length() - 1
        lines.append(f"| `{name}` | {bit} | {rule.meaning} | {rule.action} | {rule.consequence.value} | {clears} |")
    lines.append(_OTHER_HOLDS)
    for hold, (meaning, action) in HOLD_ADVICE.items():
        lines.append(f"| `{hold.name.lower()}` | {hold.value} | {meaning} | {action} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
