"""Every frame of a scan, kV and MV, described and put in time order, with no pixel decoded."""

from bisect import bisect
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kvtrack.errors import InputError
from kvtrack_drivers.files import MAX_FRAMES, reading
from kvtrack_drivers.images.angle_delay import AngleDelay
from kvtrack_drivers.images.conventions import VENDORS, Conventions, is_iview_folder
from kvtrack_drivers.images.his import sequence_number
from kvtrack_drivers.images.registry import Format, site_format
from kvtrack_drivers.scans.acquisitions import Acquisitions
from kvtrack_drivers.scans.other_files import no_frames
from kvtrack_drivers.scans.portal_clock import on_one_clock
from kvtrack_drivers.scans.scan_files import find_frame_files
from kvtrack_drivers.scans.scan_times import in_time_order, start_s, with_times
from kvtrack_drivers.scans.stored_frame import StoredFrame

_Run = list[StoredFrame]
"""The frames of one series."""


@dataclass(slots=True)
class ScanIndex:
    format: Format
    frames: list[StoredFrame]
    left_out: list[Path]
    """The files of empty and unexposed frames, and files of another kind."""
    two_clocks: InputError | None = None
    """Why the MV frames come after the kV frames, and not among them."""


def index_scan(path: Path, site: Conventions, portal: Conventions | None = None) -> ScanIndex:
    """`site` may be a portal's, for a folder that is known to hold MV frames."""
    if site.source == "mv":
        site, portal = site.model_copy(update={"source": "kv"}), site
        unmarked = portal
    else:
        portal, unmarked = portal or site.for_portal(), site
    runs: list[_Run] = []
    found = _find_files(path, site, portal)
    index = ScanIndex(found[0][0], [], [])
    for form, files in found:
        first = portal if is_iview_folder(files[0].absolute().parent) or form is not index.format else unmarked
        frames = _describe(files, form, first, portal if first is site else site)
        if form.pair:
            form.pair([frame.header for frame in frames if frame.header], str(files[0].parent), first)
            _refuse_shared_numbers(frames)
        if form.listed_numbers and path.is_dir():
            _note_missing(frames, form.listed_numbers(str(files[0].parent), first))
        index.left_out += sorted(set(files) - {frame.path for frame in frames})
        index.left_out += [frame.path for frame in frames if frame.header and not frame.header.exposed]
        runs += _by_series([frame for frame in frames if not frame.header or frame.header.exposed])
    if not runs:
        raise no_frames(path, index.left_out, "holds no exposed frames")
    if sum(map(len, runs)) > MAX_FRAMES:
        raise InputError(path, f"holds more than {MAX_FRAMES:,} frames")
    kv, mv = (_in_order([run for run in runs if run[0].source == each.source], each) for each in (site, portal))
    machine = index.format.machine or site.machine
    try:
        index.frames = on_one_clock(kv, mv, VENDORS[machine] if machine else None, portal.clock_ahead_s)
    except InputError as error:
        index.frames, index.two_clocks = kv + mv, error
    return index


def _find_files(path: Path, site: Conventions, portal: Conventions) -> list[tuple[Format, list[Path]]]:
    """Folder by folder. The portal's files may be of another format than the kV imager's, and a scan may have none."""
    form, folders = find_frame_files(path, site)
    found = [(form, files) for files in folders]
    if site_format(portal) not in (None, form):
        with suppress(InputError):
            portal_form, folders = find_frame_files(path, portal)
            found += [(portal_form, files) for files in folders]
    return found


def _describe(files: list[Path], form: Format, site: Conventions, other: Conventions) -> list[StoredFrame]:
    """A file that turns out to be the other panel's is read again with that panel's settings."""
    describe = form.load_reader()
    frames: list[StoredFrame] = []
    for path in files:
        try:
            with reading(path) as file:
                headers = describe(file, path.name, site)
                if headers and headers[0].source != site.source:
                    file.seek(0)
                    headers = describe(file, path.name, other)
            frames += [StoredFrame(path, header) for header in headers]
        except InputError as error:
            frames.append(StoredFrame(path, None, error, source=site.source))
    neighbour = next((frame.header for frame in frames if frame.header), None)
    for frame in frames:
        if neighbour := frame.header or neighbour:
            frame.source, frame.identity = neighbour.source, neighbour.identity
    return frames


def _refuse_shared_numbers(frames: list[StoredFrame]) -> None:
    """Two files with one number would both get that number's angle or time."""
    owners: dict[int, StoredFrame] = {}
    for frame in frames:
        if frame.header and frame.header.number is not None:
            owner = owners.setdefault(frame.header.number, frame)
            if owner.path != frame.path:
                raise InputError(frame.path, f"frame {frame.header.number} is also in {owner.name}; remove one of them")


def _note_missing(frames: list[StoredFrame], listed: list[int]) -> None:
    """A file that is there but cannot be read is reported as such, and not as missing too."""
    timed = {f.header.number: f for f in frames if f.header and f.header.exposed and f.time_s is not None}
    numbers = sorted(number for number in timed if number is not None)
    present = {frame.header.number if frame.header else sequence_number(frame.path.name) for frame in frames}
    before: dict[int, list[int]] = defaultdict(list)
    for number in listed:
        if number not in present and numbers:
            before[bisect(numbers, number)].append(number)
    for k, missing in before.items():
        if k < len(numbers):
            timed[numbers[k]].missing_before = tuple(missing)
        else:
            timed[numbers[-1]].missing_after = tuple(missing)


def _by_series(frames: list[StoredFrame]) -> list[_Run]:
    """An unreadable file goes with the file before it."""
    runs: dict[Any, _Run] = defaultdict(list)
    series = next((frame.header.series for frame in frames if frame.header), None)
    for frame in frames:
        series = frame.header.series if frame.header else series
        runs[frame.source, series].append(frame)
    return list(runs.values())


def _in_order(runs: list[_Run], site: Conventions) -> list[StoredFrame]:
    """One panel's frames, with their times, their acquisitions and their angles at the moment of exposure."""
    runs = sorted((in_time_order(with_times(run, site)) for run in runs), key=start_s)
    acquisitions, angle_delay = Acquisitions(), AngleDelay(site.angle_delay_ms)
    for run in runs:
        described = [frame.header for frame in run if frame.header]
        for header in described:
            acquisitions.follow(str(run[0].path.parent), header)
            angle_delay.apply(header, acquisitions.number)
        for frame in run:
            frame.acquisition = max(acquisitions.number, 0)
    return [frame for run in runs for frame in run]
