"""The steps of `kvtrack calibrate`, from scans to the calibration file and its reports."""

from pathlib import Path
from typing import NamedTuple

import yaml

from kvtrack.errors import InputError
from kvtrack.frame import Beam
from kvtrack.geometry import Vector
from kvtrack.settings import load
from kvtrack.whole_file import write_whole
from kvtrack_drivers.calibration.calibration_file import Calibration, Check
from kvtrack_drivers.imagers.folder_settings import FolderSettings
from kvtrack_tools.commissioning.angle_delay_fit import fit_angle_delay
from kvtrack_tools.commissioning.ball_scan import find_ball
from kvtrack_tools.commissioning.calibration_report import write_flex_report, write_shift_report
from kvtrack_tools.commissioning.flex_fit import fit_flex, flex_advice
from kvtrack_tools.commissioning.portal_delay import mv_later_ms, watch
from kvtrack_tools.commissioning.shift_proof import check_shift_is_telling, prove_shift
from kvtrack_tools.reports.new_files import next_free
from kvtrack_tools.site import read_folder_settings

FILE_NAME = "calibration.yaml"
_FIRST_LINE = "# Written by `kvtrack calibrate`. Name this file as its panel's `calibration` in the site file.\n"


class Outcome(NamedTuple):
    passed: bool
    text: str


def calibrate_flex(scans: list[Path], site: Path, source: Beam, ball_mm: float, out: Path) -> Outcome:
    path, report = out / FILE_NAME, out / "flex.html"
    for existing in filter(Path.exists, (path, report)):
        raise InputError(existing, "already exists; give each calibration a folder of its own")
    imager = read_folder_settings(site, source).model_copy(update={"calibration": None})
    ball = find_ball(scans, imager, ball_mm)
    fit = fit_flex(ball)
    out.mkdir(parents=True, exist_ok=True)
    _save(Calibration(imager=imager.digests(), flex=fit.flex, couch_mm=ball.couch_mm, flex_checks=fit.checks), path)
    advice = flex_advice(ball, fit)
    write_flex_report(report, imager, fit, advice)
    next_step = "Now shift the couch, scan the ball again, and run `kvtrack calibrate shift`."
    return _outcome(fit.checks, report, f"{ball.size_advice} {next_step}".strip(), advice)


def calibrate_shift(scan: Path, site: Path, source: Beam, ball_mm: float, out: Path, moved_mm: Vector) -> Outcome:
    """Each attempt gets a report of its own; the calibration file holds the last one's result."""
    check_shift_is_telling(moved_mm)
    path = out / FILE_NAME
    imager, calibration = _after_flex(site, source, path)
    ball = find_ball([scan], imager, ball_mm)
    proof = prove_shift(ball, moved_mm, calibration.couch_mm, flips=imager.mirror_when_flipped is not None)
    _save(calibration.model_copy(update={"shift_checks": proof.checks}), path)
    report = next_free(out / "shift.html")
    write_shift_report(report, imager, ball, proof)
    moves = ", ".join(
        f"{axis} {seen:+.2f} for {stated:+g}"
        for axis, seen, stated in zip("XYZ", proof.measured_mm, moved_mm, strict=True)
    )
    next_step = f"For `mode: commissioned`, add under `{imager.section}`: calibration: {path.absolute()}"
    passed, text = _outcome(proof.checks, report, next_step, proof.advice)
    return Outcome(passed, f"Measured shift, mm: {moves}\n{text}")


def calibrate_delay(scans: list[Path], site: Path, source: Beam, ball_mm: float, out: Path) -> Outcome:
    """Measures the whole delay, whatever the site file says of it now."""
    imager, _ = _after_flex(site, source, out / FILE_NAME)
    fit = fit_angle_delay(find_ball(scans, imager.model_copy(update={"angle_delay_ms": None}), ball_mm))
    return _outcome(
        fit.checks, None, f"Set under `{imager.section}`: angle_delay_ms: {round(fit.delay_ms)}", fit.advice
    )


def calibrate_portal_delay(site: Path, seconds: float) -> Outcome:
    imager, portal = read_folder_settings(site, "kv"), read_folder_settings(site, "mv")
    if reason := imager.clashes_with(portal):
        raise InputError(site, reason, "portal")
    if imager.delay_ms is None:
        raise InputError(site, "measure the kV frames' `delay_ms` first, as the MV frames are timed by them", "imager")
    sources = [imager.build(), portal.build()]
    later_ms = mv_later_ms(watch(sources, seconds), sources[0].vendor)
    measured = f"MV frames arrive {abs(later_ms):.0f} ms {'later' if later_ms >= 0 else 'earlier'} than kV frames."
    if (delay_ms := round(imager.delay_ms + later_ms)) < 0:
        advice = "That is before their exposure. Check the imager's `delay_ms`, and each panel's `angle_delay_ms`."
        return Outcome(False, f"{measured}\nNot passed. {advice}")
    return Outcome(True, f"{measured}\nSet under `portal`: delay_ms: {delay_ms}")


def _after_flex(site: Path, source: Beam, path: Path) -> tuple[FolderSettings, Calibration]:
    """The panel's settings with the flex that the first step wrote to `path`."""
    if not path.exists():
        raise InputError(path, "not found; run `kvtrack calibrate flex` with this --out first")
    calibration = load(Calibration, path)
    imager = read_folder_settings(site, source).model_copy(update={"calibration": path})
    changed = imager.changed_since(calibration)
    if "source" in changed:
        raise InputError(path, "made for the other panel; give --portal in every step for the MV panel, or in none")
    if changed:
        raise InputError(site, f"differs from what the flex was measured with ({', '.join(changed)})", imager.section)
    if not all(check.passed for check in calibration.flex_checks):
        raise InputError(path, calibration.unfinished_because())
    return imager, calibration


def _save(calibration: Calibration, path: Path) -> None:
    content = calibration.model_dump(mode="json", exclude_defaults=True)
    text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)
    write_whole(path, _FIRST_LINE + text)


def _outcome(checks: list[Check], report: Path | None, next_step: str, advice: str) -> Outcome:
    passed = all(check.passed for check in checks)
    lines = [
        f"{'pass' if check.passed else 'FAIL'}  {check.name}: {check.measured:g} ({check.bound})" for check in checks
    ]
    verdict = f"Passed. {next_step}" if passed else f"Not passed. {advice}".strip()
    return Outcome(passed, "\n".join([*lines, *([f"Report: {report}"] if report else []), verdict]))
