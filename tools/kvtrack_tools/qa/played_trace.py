"""Where the phantom truly was in a run: its trace, laid on the run's clock, and the couch's moves."""

from datetime import datetime, time, timedelta
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kvtrack.errors import InputError
from kvtrack_drivers.tables.trace_file import read_trace
from kvtrack_tools.qa import couch_moves
from kvtrack_tools.qa.alignment import (
    MOST_DOUBT_MM,
    MOVES_MM,
    NOT_FOLLOWED,
    RIDGE,
    Alignment,
    Misfit,
    align,
    alignment_checks,
    lag_evidence,
    read_axes,
)
from kvtrack_tools.qa.causes import along_axes
from kvtrack_tools.qa.criteria import Criteria
from kvtrack_tools.qa.findings import Check, Curves, Findings, check
from kvtrack_tools.qa.latency import LAGS_S, check_length, latency_checks
from kvtrack_tools.qa.measures import LEAST_FRAMES, agreement, coverage, own_delay, taken_s
from kvtrack_tools.qa.readings import AS_GOOD, AS_IT_IS, Reading, allowing, direction_check
from kvtrack_tools.qa.views import along_the_beam
from kvtrack_tools.reports.fraction_figures import tracked_s
from kvtrack_tools.reports.timeline import Mask, Timeline, show_markers
from kvtrack_tools.reports.timelines import on_the_hosts_clock

Laps = NDArray[np.intp]
"""For each row, how many times the trace had been started afresh."""

LEAST_OVERLAP_S = 30.0
LEAST_OVERLAP_PERCENT = 50
MOST_STARTS = 12
TO_MAKE_UNIQUE = "Play a patient's trace, or start the platform from rest once the target is tracked."
RESTARTED = (
    "No one start lays the trace on the whole run, but a new start after each couch shift does. If the platform was "
    "paused or started again at the shifts, add --restarted."
)


class PlayedTrace:
    """If an axis or a couch shift is clearly wrong, that alone fails: the rest is judged with it put right."""

    def __init__(
        self, timeline: Timeline, trace_file: Path, started: time | None, restarted: bool, criteria: Criteria
    ) -> None:
        """With `restarted`, the platform began afresh at each couch shift."""
        self.timeline, self._criteria = timeline, criteria
        self._trace_name, self._trace = trace_file.name, read_trace(trace_file)
        check_length(trace_file, self._trace.duration_s)
        check_length(timeline.path, timeline.duration_s)
        if started and restarted:
            raise InputError("--started", "gives one start, so it cannot go with --restarted")
        self._stated_s = None if started is None else self._since_start_s(started)
        self.moves = self._entered = couch_moves.entered_moves(timeline)
        self.reading = AS_IT_IS
        self._alignments: dict[int, Alignment] = {}
        self._followed = couch_moves.followed(timeline, self.moves)
        rows, used = timeline.rows, self._followed | timeline.tracked
        self._time_s = rows["at_s"].copy()
        self._time_s[used] = taken_s(rows[used])

        self._lap = self._laps(restarted)
        if self._lap.max(initial=0) >= MOST_STARTS:
            raise InputError(timeline.path, f"the trace would have to be aligned more than {MOST_STARTS} times")
        played_s = np.full(len(rows), np.nan)
        if self._followed.any():
            self.reading, self._alignments = self._align(self._lap)
        for lap, alignment in self._alignments.items():
            played_s[self._lap == lap] = self._time_s[self._lap == lap] - alignment.start_s
        self.playing = (played_s >= 0) & (played_s <= self._trace.duration_s)
        """The platform is known to follow the trace only while it lasts."""

        on_the_couch_mm = self.reading.of(self._trace.at(np.nan_to_num(played_s)))
        entered_mm = couch_moves.couch_mm(timeline, self.moves, rows["at_s"])
        if all(alignment.follows for alignment in self._alignments.values()):
            seen = self._followed & self.playing
            residual_mm = (rows["position_mm"] - on_the_couch_mm - entered_mm)[seen]
            self.moves = couch_moves.as_seen(self.moves, rows[seen], residual_mm, criteria)
        self._unread_mm = self._trace.at(np.nan_to_num(played_s))[:, :3] + entered_mm
        self.true_mm = on_the_couch_mm + couch_moves.couch_mm(timeline, self.moves, rows["at_s"])
        """For each of the timeline's rows."""
        enough = self._followed.sum() >= LEAST_FRAMES
        self._unexplained = np.isin(
            self._lap, [lap for lap, fit in self._alignments.items() if enough and fit.explains_nothing]
        )
        """Where no start lays the trace on the positions, so that what rests on the best start cannot advise."""
        self.misentered = [move for move in self.moves if move.mistake]

    def _laps(self, restarted: bool) -> Laps:
        starts_s = sorted({*self.timeline.unknown_pauses_s, *(move.at_s for move in self.moves if restarted)})
        return np.searchsorted(starts_s, self.timeline.rows["at_s"], "right")

    def _align(self, laps: Laps) -> tuple[Reading, dict[int, Alignment]]:
        rows, stated_s = self.timeline.rows.copy(), self._stated_s
        rows["position_mm"] -= couch_moves.couch_mm(self.timeline, self._entered, rows["at_s"])
        between_s = None if stated_s is None else (stated_s + LAGS_S[0], stated_s + LAGS_S[1])
        shifts_s, misfits = [move.at_s for move in self.moves], {}
        for lap in np.unique(laps[self._followed]).tolist():
            among = self._followed & (laps == lap)
            misfits[lap] = Misfit(self._time_s[among], rows[among], self._trace, between_s, shifts_s)
        reading = read_axes(list(misfits.values()))
        return reading, {lap: align(misfit, reading) for lap, misfit in misfits.items()}

    @cached_property
    def _seems_restarted(self) -> bool:
        """A start for each stretch between couch shifts, which was not asked for, fits well and far better."""
        laps = self._laps(restarted=True)
        more_starts = len(self._alignments) < len(np.unique(laps[self._followed])) <= MOST_STARTS
        if not more_starts or self._stated_s is not None:
            return False
        _, alignments = self._align(laps)

        def misfit_mm2(fits: dict[int, Alignment], among: Laps) -> float:
            return float(np.mean([fits[lap].misfit_mm2 for lap in among[self._followed]]))

        followed = all(fit.follows and not fit.explains_nothing for fit in alignments.values())
        return followed and RIDGE * misfit_mm2(alignments, laps) < misfit_mm2(self._alignments, self._lap)

    def or_restarted(self, checks: list[Check]) -> list[Check]:
        """For checks that rest on the fitted start: a platform that was started again explains their failure best."""
        if all(one.passed for one in checks) or not self._seems_restarted:
            return checks
        return [one._replace(advice=RESTARTED) for one in checks]

    def _since_start_s(self, clock: time) -> float:
        began, day_s = on_the_hosts_clock(self.timeline, "--started").started, timedelta(days=1).total_seconds()
        stated = datetime.combine(began.date(), clock, clock.tzinfo or began.tzinfo)
        since_s = ((stated - began).total_seconds() + day_s / 2) % day_s - day_s / 2
        if not -self._trace.duration_s < since_s < self.timeline.duration_s:
            raise InputError("--started", f"the trace would not overlap the record, which began at {began:%X}")
        return since_s

    def agreement(self, from_s: float = -np.inf, until_s: float = np.inf) -> list[Check]:
        at_s = self.timeline.rows["at_s"]
        stretch, tracked = (at_s >= from_s) & (at_s < until_s), self.timeline.tracked
        among, outside = stretch & (self.playing | ~tracked), stretch & tracked & ~self.playing
        in_doubt = not all(fit.follows and fit.doubt_mm < MOST_DOUBT_MM for fit in self._alignments.values())
        checks = agreement(self.timeline, among, self.true_mm, self._criteria, known_cause="" if in_doubt else None)
        if outside.any() and (stretch & tracked).sum() >= LEAST_FRAMES:
            checks[-1] = checks[-1]._replace(advice=self._outside_the_trace(outside.sum()))
        if any(move.at_s < until_s for move in self.misentered):
            return [one.excused() for one in checks]
        return self._resting_on_the_fit(checks, stretch)

    def _outside_the_trace(self, count: int) -> str:
        restart = " If the platform was paused or started again at a couch shift, add --restarted."
        could_help = self._stated_s is None and (self._laps(restarted=True) != self._lap).any()
        return (
            f"{count} tracked positions were left out, because they fall before or after the trace. Check that it is "
            f"the one played, and image while it plays.{restart if could_help else ''}"
        )

    def _resting_on_the_fit(self, checks: list[Check], among: Mask | bool = True) -> list[Check]:
        if (self._unexplained & among).any():
            checks = [one._replace(advice=NOT_FOLLOWED) for one in checks]
        return self.or_restarted(checks)

    def why_permitted_outside(self) -> str:
        timeline = self.timeline
        among = timeline.permitted & timeline.tracked & self.playing & ~timeline.rows["in_grace"]
        if not among.any():
            return ""
        worst = np.flatnonzero(among)[[timeline.beyond_gate_mm(self.true_mm[among]).max(axis=1).argmax()]]
        row, error_mm = timeline.rows[worst], timeline.rows["position_mm"][worst] - self.true_mm[worst]
        told = f"At {row['at_s'][0]:.0f} s the beam was permitted with the phantom outside the gate"
        if not show_markers(row):
            return f"{told}, which it had left between two images. This motion needs more frequent kV frames."
        if np.vdot(along_the_beam(row), error_mm) ** 2 > np.vdot(error_mm, error_mm) / 2:
            return f"{told}. It had moved along the kV beam, which only a turning gantry or MV frames can show."
        return f"{told}, and the images had it in the wrong place. Look at that time with `kvtrack report`."

    def findings(self, test: str, sections: dict[str, list[Check]]) -> Findings:
        """`sections`, with all that bears on whether they can be believed."""
        timeline = self.timeline
        findings = Findings(test, [timeline])
        findings.facts |= {"Trace": self._trace_name, "Axes": "the room's: LR is X, SI is Y, AP is Z"}
        evidence = coverage([timeline])
        if not self._alignments:
            findings.sections = {"Evidence": evidence} | sections
            return findings
        evidence += self._resting_on_the_fit(self._overlap_checks())
        if self.misentered:
            evidence = [one.excused() for one in evidence]
            findings.notes.append("What the wrong couch shift spoils is not judged. Repeat the run once it is mended.")
        directions = {} if self._unexplained.all() else {"Directions": self.or_restarted(self._direction_checks())}
        findings.sections = directions | sections | {"Evidence": evidence}
        for lap, alignment in self._alignments.items():
            which = f", start {lap + 1}" if self._lap.any() else ""
            findings.sections["Clock alignment" + which] = self._resting_on_the_fit(
                alignment_checks(alignment), self._lap == lap
            )
            told = f"the trace began {alignment.start_s:+.3f} s from the run's start"
            if timeline.started:
                told += (
                    f", at {(timeline.started + timedelta(seconds=alignment.start_s)).time().isoformat('milliseconds')}"
                )
            findings.facts["Fitted offset" + which] = told
        if delay := own_delay(timeline, self._criteria) + self._lag_checks():
            findings.sections["Delay"] = delay
        compared = timeline.tracked & self.playing
        if (self.misentered or self.reading != AS_IT_IS) and compared.any():
            rms_mm = np.sqrt(np.mean((timeline.rows["position_mm"] - self._unread_mm)[compared] ** 2, axis=0))
            findings.facts["Uncorrected RMS difference"] = along_axes(rms_mm).replace("+", "")
        findings.notes += self._notes()
        tracked, label = timeline.tracked, allowing("phantom", self.reading)
        true_mm = np.where(self.playing[:, None], self.true_mm, np.nan)[tracked]
        findings.curves = Curves(
            self._time_s[tracked], timeline.rows["position_mm"][tracked], true_mm, true_label=label
        )
        return findings

    def _direction_checks(self) -> list[Check]:
        """A mirrored imager mirrors the couch's moves too. That is one fault, and it clears the platform."""
        mirrored = [
            np.allclose(move.entered_mm + move.error_mm, self.reading.of(move.entered_mm), atol=self._criteria.mean_mm)
            and bool(move.mistake)
            for move in self.moves
        ]
        suspects = "that the couch shift was entered as made" if any(mirrored) else "the platform's axes and the trace"
        told = [(fit.reversed_misfit >= AS_GOOD) & (fit.motion_mm >= MOVES_MM) for fit in self._alignments.values()]
        return [direction_check(self.reading, suspects, [any(axis) for axis in zip(*told, strict=True)])] + [
            couch_moves.move_check(self.timeline, number, move)
            for number, (move, same_fault) in enumerate(zip(self.moves, mirrored, strict=True), 1)
            if move.mistake and not same_fault
        ]

    def _overlap_checks(self) -> list[Check]:
        advice = "The trace covers too little of the run. Check that it is the one played, and image while it plays."
        playing_s, share = tracked_s(self.timeline, self.playing), self.playing[self._followed].mean()
        too_short = advice if share < 0.9 else "Image for longer once tracking has begun."
        return [
            check("Time tracked while the trace played", playing_s, ("at least", LEAST_OVERLAP_S, "s"), too_short),
            check("Tracked frames within the trace", 100 * share, ("at least", LEAST_OVERLAP_PERCENT, "%"), advice),
        ]

    def _lag_checks(self) -> list[Check]:
        if self._stated_s is None:
            return []
        (alignment,) = self._alignments.values()
        sending_s = np.mean((self.timeline.rows["at_s"] - self._time_s)[self._followed])
        lag_ms = 1000 * (alignment.start_s - self._stated_s + sending_s)
        lag = latency_checks("Lag behind the stated start", lag_ms, self._criteria)
        return lag + lag_evidence(alignment, TO_MAKE_UNIQUE)

    def _notes(self) -> list[str]:
        alignments, notes = self._alignments.values(), []
        if any(alignment.looped or alignment.rivals for alignment in alignments):
            notes.append("The trace repeats, so the fitted offset may be that of another lap or cycle.")
        if (motion_mm := max(alignment.motion_mm.max() for alignment in alignments)) < MOVES_MM:
            notes.append(
                f"The phantom moved little (SD {motion_mm:.2f} mm). This run says nothing of larger moves, "
                "and a quiet stretch of another trace could have fitted too."
            )
        if self._stated_s is None:
            notes.append("The fitted offset absorbs any constant delay. The latency test measures that.")
        if any(None in alignment_checks(alignment)[-1].values for alignment in alignments):
            notes.append("An axis that is not judged moves too little to show its direction. The static test does.")
        return notes
