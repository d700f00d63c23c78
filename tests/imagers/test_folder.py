"""The watched folder, on a clock of the test's own."""

import os
import queue
import shutil
import socket
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from formats.samples import (
    DICOM_SITE,
    PATIENT_ID,
    TIFF_SITE,
    frame,
    frames_xml,
    mv_frame,
    rt_image_file,
    site,
    tiff_file,
    xim_file,
    xml_entry,
)
from kvtrack.errors import InputError
from kvtrack.frame import Frame
from kvtrack.safety.faults import Fault
from kvtrack_drivers.imagers import folder_watch, live_frames
from kvtrack_drivers.imagers.angle_feed import AngleFeed, AngleFeedSettings, AngleHistory
from kvtrack_drivers.imagers.file_events import FileEvents
from kvtrack_drivers.imagers.pace import Pace
from kvtrack_drivers.images.registry import site_format
from kvtrack_drivers.scans.scan_writer import EPOCH_S, his_bytes, hnd_bytes, xim_bytes, xim_properties

SHARE_CLOCK_S = 1_600_000_000.000123
XVI_FEED = {"angle_feed": {"port": 1, "frame_delay_ms": 50}, "panel_offset_mm": [0, 0]}


class Share:
    """A folder whose files are stamped by a clock that is years off the host's."""

    def __init__(self, root):
        self.root, self.now_s = root, 100.0
        root.mkdir()
        os.utime(root, (0, SHARE_CLOCK_S))

    def watch(self, machine="varian-truebeam", angles=None, delay_s=0.0, **keys):
        settings = site(machine, self.root, **keys)
        self.folder_watch = folder_watch.FolderWatch(str(self.root), site_format(settings).claims)
        self.live = live_frames.LiveFrames(settings, site_format(settings), angles, delay_s)
        assert self.run(0.1) == []

    def put(self, name, content, age_s=0.0, folder_time_moves=True):
        path = self.root / name
        changed = [folder.parent for folder in (path, *path.parents) if not folder.exists()]
        before = self.root.stat().st_mtime_ns
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        os.utime(path, (0, SHARE_CLOCK_S + self.now_s - age_s))
        for folder in changed:
            os.utime(folder, (0, SHARE_CLOCK_S + self.now_s))
        if not folder_time_moves:
            os.utime(self.root, ns=(0, before))

    def run(self, duration_s=0.01):
        """What arrives while looking every 10 ms."""
        arrivals = []
        for _ in range(round(duration_s / 0.01)):
            self.now_s += 0.01
            arrivals.append(self.live.take(self.folder_watch.look(), self.folder_watch.note_kind))
        return list(filter(None, arrivals))

    def angles(self, duration_s=0.01):
        """Or, for a lost frame, its fault."""
        frames = [arrival.frame for arrival in self.run(duration_s)]
        return [round(f.exposure.view.angle_deg, 3) if isinstance(f, Frame) else f.fault for f in frames]


@pytest.fixture
def share(tmp_path, monkeypatch):
    share = Share(tmp_path / "share")
    for module in (folder_watch, live_frames):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: share.now_s))
    return share


def test_a_frame_arrives_once_and_its_budget_runs_from_before_it_appeared(share):
    share.watch()
    for k in range(3):
        before_s = share.now_s
        share.put(f"Proj_{k:05}.XIM", xim_file(k))
        share.put(f"Proj_{k:05}.tmp", xim_file(9))
        (arrival,) = share.run(0.1)
        assert arrival.frame.exposure.view.angle_deg == pytest.approx(30 + k)
        assert arrival.arrived_s == pytest.approx(before_s)


def mv_file(k):
    return xim_bytes(image := mv_frame(k, shape=(12, 16)), xim_properties(image))


@pytest.mark.parametrize("source", ["kv", "mv"])
@pytest.mark.parametrize("names", [("Proj_{}", "MV_{}"), ("A_{}", "Z_{}"), ("{}", "{}"), ("kv/{}", "mv/{}")])
def test_of_two_panels_under_one_folder_each_driver_takes_its_own_at_once(share, monkeypatch, source, names):
    monkeypatch.setattr(folder_watch, "_QUICK_LISTING_S", -1.0)  # as in a folder of thousands of files
    share.watch(source=source, delay_s=0.2)
    exposures = []
    for k in range(30):
        number = k if names[0] == names[1] else k // 2
        share.put(f"{names[k % 2].format(number)}.xim", mv_file(k) if k % 2 else xim_file(k))
        arrivals = share.run()
        exposures += [arrival.frame.exposure for arrival in arrivals]
        later = [arrival.frame.exposure for arrival in share.run(0.05)]
        if k >= 10:
            assert (len(arrivals), later) == ((k % 2 == 1) == (source == "mv"), [])
    assert {(each.source, each.acquisition, each.delay_s) for each in exposures} == {(source, 0, 0.2)}


def test_the_other_panels_files_are_no_fault_even_if_late_or_in_iviews_folder(share):
    share.watch()
    share.put("1.xim", mv_file(1))
    share.now_s += 2
    assert share.run(0.1) == []
    share.watch("elekta-xvi")
    share.put("iView/img/00001.7.his", his_bytes(mv_frame()))
    assert share.run(0.5) == []


def test_live_angles_are_brought_up_to_the_exposure_and_triggered_images_stay_one_acquisition(share):
    share.watch(angle_delay_ms=500)
    exposures = []
    for k in range(3):
        share.put(f"{k}.xim", xim_file(k, AcquisitionId=k, StartTime=EPOCH_S + k, StartTimeRemainder=0))
        exposures += [arrival.frame.exposure for arrival in share.run(1.0)]
    assert [(each.view.angle_deg, each.acquisition) for each in exposures] == [(30, 0), (31.5, 0), (32.5, 0)]


def test_the_newest_frame_wins(share):
    share.watch()
    for k in range(12):
        share.put(f"Proj_{k}.xim", xim_file(k))
    assert share.angles(0.5) == [41]


def test_fifty_thousand_old_files_are_never_live_and_never_listed_again(share, monkeypatch):
    share.put("Proj_00000.xim", xim_file())
    for k in range(1, 50_000):
        os.link(share.root / "Proj_00000.xim", f"{share.root}/Proj_{k:05}.xim")
    share.watch()
    share.put("Proj_50000.xim", xim_file(1))
    assert share.angles(0.03) == [31]
    monkeypatch.setattr(os, "listdir", None)
    for k in (2, 3):
        share.put(f"Proj_{49_999 + k}.xim", xim_file(k))
        assert share.angles() == [30 + k]


def test_a_half_written_file_is_waited_for(share):
    share.watch()
    content = xim_file()
    for end in (0, 20, len(content) - 1):
        share.put("a.xim", content[:end])
        assert share.run(0.02) == []
    before_s = share.now_s
    share.put("a.xim", content)
    (arrival,) = share.run(0.1)
    assert isinstance(arrival.frame, Frame) and arrival.arrived_s == pytest.approx(before_s)


def test_a_file_at_full_length_but_not_yet_filled_is_waited_for(share):
    share.watch("varian-obi", panel_offset_mm=[0, 0])
    content = hnd_bytes(frame())
    share.put("Proj_0.hnd", content[:-5000] + bytes(5000))
    assert share.run() == []
    share.put("Proj_0.hnd", content)
    (arrival,) = share.run()
    assert (arrival.frame.pixels == frame().pixels).all()


def test_a_corrupt_file_is_a_fault_unless_a_good_one_overtakes_it(share):
    share.watch()
    share.put("1.xim", b"rubbish" * 99)
    assert share.angles(0.5) == [Fault.UNREADABLE_FRAME]
    share.put("2.xim", b"rubbish" * 99)
    assert share.angles(0.09) == []
    share.put("3.xim", xim_file(3))
    assert share.angles(0.5) == [33]


def test_each_new_sub_folder_is_a_new_acquisition(share):
    share.put("patient_1/IMAGES/old/0.xim", xim_file())
    share.watch()
    acquisitions = []
    for name in (
        "patient_1/IMAGES/a/0.xim",
        "patient_1/IMAGES/a/1.xim",
        "patient_2/IMAGES/b/0.xim",
        "Calibrations/0.xim",
    ):
        share.put(name, xim_file())
        acquisitions += [arrival.frame.exposure.acquisition for arrival in share.run(0.1)]
    assert acquisitions == [0, 0, 1]


def test_a_new_empty_folder_is_watched_closely_for_its_first_frame(share):
    share.watch()
    share.put("img/notes.txt", b"")
    share.run(0.33)
    share.put("img/1.xim", xim_file())
    assert share.angles() == [30]


def test_a_folder_among_hundreds_is_found_and_its_stale_frame_refused(share):
    for k in range(200):
        share.put(f"patient_{k}/IMAGES/notes.txt", b"")
        share.now_s += 1
    share.watch()
    results = []
    for k in range(60):
        share.put(f"patient_7/IMAGES/img/{k}.xim", xim_file(k))
        results += share.angles(0.1)
    assert results[-5:] == [85, 86, 87, 88, 89]
    assert set(results[1:]) <= set(range(30, 90))


def test_in_a_large_database_a_patient_of_the_last_day_is_noticed_within_a_second(share):
    for k in range(600):
        share.put(f"patient_{k}/IMAGES/img_1/notes.txt", b"")
        share.put(f"patient_{k}/IMAGES/img_1/0.xim", b"")
    for k in range(0, 600, 10):
        share.now_s += 600
        share.put(f"patient_{k}/IMAGES/img_2/0.xim", b"")
    share.watch()
    for patient in (0, 300, 150, 450):
        results = []
        for k in range(10):
            share.put(f"patient_{patient}/IMAGES/img_3/{k}.xim", xim_file(k))
            results += share.angles(0.1)
        assert results[-2:] == [38, 39]
        share.run(1.0)


def test_a_file_that_sat_unnoticed_does_not_pass_as_fresh(share):
    share.watch()
    share.put("1.xim", xim_file())
    share.now_s += 2  # the share hangs
    assert share.angles(0.1) == [Fault.FRAMES_LAGGING]


def test_old_files_that_are_moved_in_are_not_live(share):
    share.watch()
    share.put("yesterday/1.xim", xim_file(), age_s=60)
    assert share.angles(0.1) == [Fault.FRAMES_LAGGING]


@pytest.mark.parametrize(
    ("machine", "keys", "name", "content"),
    [
        ("varian-truebeam", {}, "{}.xim", xim_file),
        ("varian-obi", {"panel_offset_mm": [0, 0]}, "{}.hnd", lambda k: hnd_bytes(frame(k))),
    ],
)
@pytest.mark.parametrize(("every_s", "live"), [(0.01, False), (0.05, True)], ids=["copied", "twice the pace"])
def test_an_old_scan_being_copied_in_is_told_by_its_pace(share, machine, keys, name, content, every_s, live):
    share.watch(machine, **keys)
    results = []
    for k in range(80):
        share.put(name.format(k), content(k))
        results += share.angles(every_s)
    assert results[40:] == (list(range(70, 110)) if live else [Fault.FRAMES_LAGGING] * 40)
    share.run(1.0)
    share.put(name.format(80), content(80))
    assert share.angles(0.1) == [110]


def test_neither_a_clock_set_forward_nor_a_backlog_stays_refused_as_a_copy():
    pace = Pace()
    assert not any(pace.is_too_fast(k / 10 + 3600 * (k > 5), k / 10) for k in range(20))
    backlog = [pace.is_too_fast(3602 + k / 10, 10 + k / 1000) for k in range(80)]
    after = [pace.is_too_fast(3610 + k / 10, 10.1 + k / 10) for k in range(20)]
    assert backlog[-1] and not any(after[6:])


def test_a_share_that_never_updates_folder_times(share):
    share.watch()
    before_s = share.now_s
    share.put("1.xim", xim_file(1), folder_time_moves=False)
    (first,) = share.run(1.1)
    assert not isinstance(first.frame, Frame) or first.arrived_s <= before_s
    share.put("2.xim", xim_file(2), folder_time_moves=False)
    assert share.angles() == [32]


def test_a_listing_that_comes_back_empty_for_a_while_makes_nothing_new(share, monkeypatch):
    share.put("1.xim", xim_file())
    share.watch()
    with monkeypatch.context() as patch:
        patch.setattr(os, "listdir", lambda _: [])
        assert share.run(1.1) == []
    assert share.run(1.1) == []


def test_another_folder_in_its_place_is_not_watched_as_the_same(share, tmp_path):
    share.watch()
    share.root.rename(tmp_path / "mount point")
    share.root.mkdir()
    share.put("1.xim", xim_file())
    with pytest.raises(OSError, match="another folder"):
        share.run(0.02)


def test_a_growing_xml_gives_the_angle_and_a_late_one_is_a_fault(share):
    share.watch("elekta-xvi")
    entries = [xml_entry(k, 10 * k) for k in (1, 2, 3)] + [xml_entry(4, 40, Exposed=False)]
    share.put("img/00001.7.his", his_bytes(frame()))
    assert share.angles(0.03) == []
    share.put("img/_Frames.xml", frames_xml(*entries[:1], entries[1][:40], closed=False))
    assert share.angles() == [100]
    share.put("img/00002.7.his", his_bytes(frame()))
    assert share.angles(0.2) == [Fault.MISSING_ANGLE]
    share.put("img/_Frames.xml", frames_xml(*entries))
    share.put("img/00003.7.his", his_bytes(frame()))
    assert share.angles() == [120]
    share.put("img/00004.7.his", his_bytes(frame()))
    assert share.angles(0.5) == []


def test_an_earlier_acquisitions_xml_gives_no_angle_unless_it_grows(share):
    share.put("_Frames.xml", frames_xml(xml_entry(1, 10)), age_s=600)
    share.watch("elekta-xvi")
    share.put("00001.8.his", his_bytes(frame()))
    assert share.angles(0.2) == [Fault.MISSING_ANGLE]
    share.put("_Frames.xml", frames_xml(xml_entry(1, 10), xml_entry(2, 20)), age_s=600)
    share.put("00002.8.his", his_bytes(frame()))
    assert share.angles() == [110]


def test_the_feed_is_interpolated_to_the_exposure_and_never_held_over(share):
    history = AngleHistory(frame_delay_s=0.05)
    share.watch("elekta-xvi", history, **XVI_FEED)
    history.add(b"359.8\n", share.now_s - 0.075)
    share.put("00001.7.his", his_bytes(frame()))
    after_s = share.now_s + 0.025
    assert share.angles(0.03) == []
    history.add(b"0.2", after_s)
    assert share.angles(0.2) == [89.9]
    share.put("00002.7.his", his_bytes(frame()))
    assert share.angles(0.2) == [Fault.MISSING_ANGLE]


@pytest.mark.parametrize(
    ("datagram", "at_s"), [(b"10.5", 0.3), (b"40", 0.1), (b"nan", 0.1), (b"10,5", 0.1), (b"\xff", 0.1)]
)
def test_no_angle_across_a_gap_a_jump_or_rubbish(datagram, at_s):
    history = AngleHistory()
    history.add(b"10", 0.0)
    history.add(datagram, at_s)
    assert history.at(0.05) is None


def test_frames_with_whole_seconds_are_timed_by_arrival_and_a_straggler_is_dropped(share):
    share.watch("varian-obi", panel_offset_mm=[0, 0])
    times_s = []
    for k in (1, 3, 2, 4):
        share.put(f"Proj_{k}.hnd", hnd_bytes(frame(k)))
        times_s += [arrival.frame.exposure.time_s for arrival in share.run(0.07)]
    assert [time_s - times_s[0] for time_s in times_s] == pytest.approx([0, 0.07, 0.21])


@pytest.mark.parametrize(
    ("name", "content", "keys", "angle"),
    [("RI.dcm", rt_image_file(), DICOM_SITE, 280), ("Ch1_1_1_200.5.tiff", tiff_file(), TIFF_SITE, 20.5)],
    ids=["dicom", "tiff"],
)
def test_dicom_and_tiff_are_watched_too(share, name, content, keys, angle):
    share.watch(**keys)
    share.put(name, content[:-10])
    assert share.angles() == []
    share.put(name, content)
    assert share.angles() == [angle]


@pytest.mark.parametrize(
    ("machine", "keys", "cause"),
    [
        ("elekta-xvi", XVI_FEED | {"panel_offset_mm": None}, "needs `panel_offset_mm`"),
        ("varian-truebeam", XVI_FEED, "only for elekta-xvi"),
        (
            "elekta-xvi",
            XVI_FEED | {"angle_feed": {"port": 1, "frame_delay_ms": 0, "host": "0.0.0.0"}},
            "needs `sender`",
        ),
        ("varian-truebeam", {"sdd_mm": 1500}, "`sdd_mm` would have no effect"),
        ("varian-obi", {"files": "tiff"}, "`angle_is`, `markers_are`, `sad_mm`"),
    ],
)
def test_settings_that_can_never_work_are_refused(machine, keys, cause):
    with pytest.raises(ValidationError, match=cause):
        site(machine, **keys)


def test_the_feed_hears_only_its_sender():
    with socket.socket(type=socket.SOCK_DGRAM) as stranger, socket.socket(type=socket.SOCK_DGRAM) as sender:
        stranger.bind(("127.0.0.2", 0))
        with socket.socket(type=socket.SOCK_DGRAM) as taken:
            taken.bind(("127.0.0.1", 0))
            settings = AngleFeedSettings(port=taken.getsockname()[1], frame_delay_ms=0, sender="127.0.0.1")
            with pytest.raises(InputError, match="angle_feed"):
                AngleFeed(settings)
        feed, stop, heard = AngleFeed(settings), threading.Event(), []
        feed.history.add = lambda datagram, _: (heard.append(datagram), stop.set())
        listening = threading.Thread(target=feed.listen, args=(stop,))
        listening.start()
        while not stop.wait(0.01):
            stranger.sendto(b"1", ("127.0.0.1", settings.port))
            sender.sendto(b"2", ("127.0.0.1", settings.port))
        listening.join()
    assert heard == [b"2"]


def test_the_driver_outlives_a_share_that_vanishes_and_returns(tmp_path):
    root = tmp_path / "patient_123"
    source = site("varian-truebeam", root).build()
    source.warm_up()

    stop, got = threading.Event(), queue.SimpleQueue()

    def next_frame():
        """Keeps taking frames until one arrives."""
        for k in range(400):
            time.sleep(0.05)
            while not got.empty():
                if isinstance((arrival := got.get()).frame, Frame):
                    assert arrival.arrived_s <= time.monotonic()
                    return arrival.frame.exposure
            (root / f"{k}.xim").write_bytes(xim_file(k))
        raise TimeoutError

    def outage():
        while isinstance(lost := got.get().frame, Frame) or lost.fault != Fault.IMAGER_UNAVAILABLE:
            pass
        assert "patient_123" not in lost.cause
        (tmp_path / "back").mkdir()
        (tmp_path / "back" / "999.xim").write_bytes(xim_file(999))
        (tmp_path / "back").rename(root)

    threading.Thread(target=source.run, args=(got.put, stop), daemon=True).start()
    try:
        outage()
        first = next_frame()
        shutil.rmtree(root)
        outage()
        second = next_frame()
    finally:
        stop.set()
    assert max(first.time_s, second.time_s) < EPOCH_S + 99
    assert second.acquisition != first.acquisition


def test_a_patient_in_a_folders_or_a_files_name_stays_out_of_causes(share):
    share.watch(**DICOM_SITE)
    share.put(f"{PATIENT_ID}/{PATIENT_ID}-1.dcm", rt_image_file())
    (first,) = share.run(0.1)
    share.put(f"{PATIENT_ID}/{PATIENT_ID}-2.dcm", rt_image_file()[:-10])
    (second,) = share.run(0.5)
    assert (first.frame.exposure.name, second.frame.name) == ("", "")
    assert second.frame.cause.startswith("byte") and PATIENT_ID not in second.frame.cause


@pytest.mark.parametrize(("second", "expected"), [(4, 96), (2, Fault.MISSING_ANGLE)])
def test_multi_frame_files_that_are_counted_one_by_one_get_no_other_frames_angle(share, second, expected):
    single = his_bytes(frame())
    three = single[:20] + b"\3\0" + single[22:] + 2 * single[100:]
    share.watch("elekta-xvi")
    share.put("_Frames.xml", frames_xml(*(xml_entry(k, k) for k in range(1, 7))))
    share.put("00001.7.his", three)
    assert share.angles(0.2) == [93]
    share.put(f"{second:05}.7.his", three)
    assert share.angles(0.2) == [expected]


@pytest.mark.timeout(30)
def test_a_finished_file_ends_the_wait_between_looks(tmp_path):
    with closing(FileEvents()) as events:
        events.wait(str(tmp_path / "gone"), 0.001)
        events.wait(str(tmp_path), 0.001)
        (tmp_path / "1.xim").write_bytes(b"")
        events.wait(str(tmp_path), 3600)
        assert events._poll.poll(0) == []
