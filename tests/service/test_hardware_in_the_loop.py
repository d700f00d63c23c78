"""The service as a real process, between the simulated grabber and the reference controller."""

import json
import os
import resource
import select
import signal
import socket
import stat
import struct
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from kvtrack.record import Record
from kvtrack.safety.faults import NO_FAULT, Fault
from kvtrack.safety.result import Hold, State
from kvtrack_drivers.imagers.simulated_settings import SimulatedSettings
from kvtrack_drivers.simulator.settings import three_seeds
from kvtrack_tools.analysis.replay import replay
from kvtrack_tools.rehearsal.rig import KVTRACK, Rig

LABEL = "Doe, Jane 4711"
PLAN = three_seeds().model_copy(update={"label": LABEL})
IMAGER = {"driver": "simulated", "machine": "varian-obi", "columns": 320, "rows": 320, "motion": "static", "speed": 8}
# Generous limits, so that a busy test machine is not taken for the fault under test.
SITE = {
    "imager": IMAGER | {"setup_error_mm": [1, 2, -1]},
    "gate": {"resume": "automatic"},
    "timing": {"budget_ms": 200},
}

# Runs the real command with a marker stage that misbehaves while a file exists.
SABOTEUR = """
import os, random, time
from kvtrack.markers.finder import MarkerFinder
from kvtrack_tools.cli import main

real_find = MarkerFinder.find
random.seed(0)

def find(*arguments):
    while os.path.exists(os.environ["SABOTAGE"] + "/stick"):
        time.sleep(0.01)
    if os.path.exists(os.environ["SABOTAGE"] + "/throw"):
        raise ValueError("Doe, Jane")
    sightings = real_find(*arguments)
    if os.path.exists(os.environ["SABOTAGE"] + "/leap"):
        sightings.uv_mm += (0, random.choice((-1, 1)) * random.uniform(25, 80))
    if os.path.exists(os.environ["SABOTAGE"] + "/stretch"):
        sightings.uv_mm *= 1.4
    return sightings

MarkerFinder.find = find
main()
"""


def permitted(heard):
    return not heard.held_because


def held_for(fault):
    return lambda heard: heard.held_because and heard.packet and fault in heard.packet.faults


def silence(heard):
    return heard.held_because == "silence"


def ctl(rig, *arguments):
    return subprocess.run([*KVTRACK, "ctl", *arguments, "--site", rig.site_file], capture_output=True, text=True)


GRABBER_FAULTS = {
    "blank": Fault.BLANK_IMAGE,
    "saturated": Fault.SATURATED_IMAGE,
    "frozen": Fault.FROZEN_IMAGE,
    "exposure-drop": Fault.EXPOSURE_DROP,
    "all-markers-gone": Fault.TOO_FEW_MARKERS | Fault.LOW_SCORE,
    "blade": Fault.TOO_FEW_MARKERS | Fault.LOW_SCORE | Fault.BLANK_IMAGE | Fault.EXPOSURE_DROP,
    "marker-migrated": Fault.TOO_FEW_MARKERS,
    "missing-angle": Fault.MISSING_ANGLE,
    "gantry-speed": Fault.GANTRY_SPEED,
    "time-backwards": Fault.TIME_BACKWARDS,
    "unreadable": Fault.UNREADABLE_FRAME,
    "frames-stopped": Fault.FRAMES_STOPPED,
}
FIRST_FAULT_S, FAULT_S, FAULT_EVERY_S = 16, 3, 9


@pytest.fixture(scope="module")
def faulty_run(tmp_path_factory):
    """One fraction in which the grabber commits each fault in turn."""
    faults = [
        {"kind": kind, "at_s": FIRST_FAULT_S + FAULT_EVERY_S * k, "duration_s": FAULT_S}
        for k, kind in enumerate(GRABBER_FAULTS)
    ]
    # One migrated marker is simply left out, so move a second the other way.
    migrated = next(fault for fault in faults if fault["kind"] == "marker-migrated")
    end_s = FIRST_FAULT_S + FAULT_EVERY_S * len(faults)
    faults.append(migrated | {"marker": 3, "offset_mm": [0, -4, 0]})
    imager = SITE["imager"] | {"faults": faults, "arcs": [{"duration_s": end_s + 30}]}
    with Rig(tmp_path_factory.mktemp("faults"), SITE | {"imager": imager}, PLAN) as rig:
        rig.wait_for(lambda heard: heard.packet and (heard.packet.frame_time_s or 0) > end_s, 60)
        assert rig.stop() == 0
    return rig, SimulatedSettings.model_validate(imager).scene()


@pytest.mark.parametrize("kind", GRABBER_FAULTS)
def test_a_grabber_fault_holds_is_named_and_clears(faulty_run, kind):
    rig, _ = faulty_run
    start_s = FIRST_FAULT_S + FAULT_EVERY_S * list(GRABBER_FAULTS).index(kind)
    heard = [heard for heard in rig.heard if heard.packet]
    times = [heard.packet.frame_time_s or 0 for heard in heard]
    after = next(k for k, time_s in enumerate(times) if time_s > start_s + FAULT_S - 0.01)
    first = 1 + times.index(max(time_s for time_s in times[:after] if time_s < start_s - 0.01))
    assert any(heard.packet.faults & GRABBER_FAULTS[kind] for heard in heard[first:after])
    if kind != "exposure-drop":  # a lower exposure that lasts is usable once the ghosts have faded
        assert not any(map(permitted, heard[first:after]))
    assert any(permitted(heard[k]) for k in range(after, len(heard)) if times[k] < start_s + FAULT_EVERY_S)


def test_every_position_sent_was_right_and_the_last_word_is_a_hold(faulty_run):
    rig, scene = faulty_run
    packets = [heard.packet for heard in rig.heard if heard.packet]
    errors = [
        np.linalg.norm(packet.position_mm - scene.displacement_mm(packet.frame_time_s))
        for packet in packets
        if packet.state is State.TRACKING
    ]
    assert len(errors) > 300
    assert max(errors) < 1
    assert Fault.SHUTTING_DOWN in packets[-1].faults
    assert [packet.sequence for packet in packets] == list(range(1, len(packets) + 1))


def test_the_record_replays_exactly_and_the_log_is_json_without_the_patient(faulty_run):
    rig, _ = faulty_run
    outcome = replay(Record(rig.records()[0]))
    assert outcome.events > 500
    assert outcome.first_differences == []
    log = rig.log_file.read_text()
    assert {"ready", "beam permitted", "beam held"} <= {json.loads(line)["event"] for line in log.splitlines()}
    assert "Doe" not in log


def test_frames_that_fall_behind_hold_until_they_catch_up(tmp_path):
    imager = IMAGER | {"speed": 1, "faults": [{"kind": "frames-lagging", "at_s": 2.5, "duration_s": 1.5}]}
    imager["arcs"] = [{"speed_deg_s": 35}]
    with Rig(tmp_path, SITE | {"imager": imager, "timing": {"max_gantry_deg_per_s": 50}}, PLAN) as rig:
        late = rig.wait_for(lambda heard: held_for(Fault.FRAMES_LAGGING)(heard) and heard.packet.frame_time_s > 2.5)
        assert late.packet.frame_time_s < 3.5
        assert rig.wait_for(permitted, since=rig.heard.index(late)).packet.frame_time_s >= 4


def test_mv_frames_catch_a_slide_along_the_kv_beam_and_stop_during_the_hold(tmp_path):
    # At the host's own pace, since the core sets the two panels' clocks against it; so the CBCT is a quick one.
    arcs = [{"speed_deg_s": 35, "duration_s": 2}, {"speed_deg_s": 2, "portal_hz": 8, "stops_on_hold": True}]
    faults = [{"kind": "slide", "at_s": 4, "ramp_s": 2}]
    imager = IMAGER | {"speed": 1, "columns": 256, "rows": 256, "arcs": arcs, "faults": faults}
    site = SITE | {"imager": imager, "timing": {"budget_ms": 200, "max_gantry_deg_per_s": 50}}
    scene = SimulatedSettings.model_validate(imager).scene()
    with Rig(tmp_path, site, PLAN) as rig:
        held = rig.wait_for(lambda heard: heard.packet and (heard.packet.frame_time_s or 0) > 7.5)
        assert rig.ask("status")["fraction"]["mv"]["age_s"] > 1
    packets = [heard.packet for heard in rig.heard if heard.packet and heard.packet.source]
    allowed = [packet for packet in packets if packet.hold is Hold.NONE]
    errors = [np.linalg.norm(packet.position_mm - scene.displacement_mm(packet.frame_time_s)) for packet in allowed]
    mv_s = [packet.frame_time_s for packet in packets if packet.source == "mv"]
    assert len(mv_s) > 8 and mv_s[-1] < allowed[-1].frame_time_s + 0.5
    assert 4 < allowed[-1].frame_time_s < 6  # before the slide is over
    rms_mm = np.sqrt(np.mean(np.square(errors)))
    print(f"3D error while permitted: RMS {rms_mm:.2f} mm, worst {max(errors):.2f} mm")
    assert rms_mm < 1
    assert (held.packet.state, held.packet.faults) == (State.TRACKING, NO_FAULT)
    assert replay(Record(rig.records()[0])).first_differences == []


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("running")
    rig = Rig(folder, SITE, PLAN)
    rig.command = (sys.executable, "-c", SABOTEUR)
    rig.environment = {"SABOTAGE": str(folder), "WATCHDOG_USEC": "400000"}
    with rig:
        yield rig


@pytest.fixture
def rig(running):
    running.wait_for(permitted)
    return running


def watchdog_fed_within(rig, seconds):
    while select.select([rig.manager], [], [], 0)[0]:
        rig.manager.recv(64)
    return bool(select.select([rig.manager], [], [], seconds)[0]) and rig.manager.recv(64) == b"WATCHDOG=1"


def test_a_stuck_kernel_gives_holds_and_starves_the_watchdog(rig):
    assert watchdog_fed_within(rig, 5)
    (rig.folder / "stick").touch()
    time.sleep(0.6)
    since = len(rig.heard)
    assert not watchdog_fed_within(rig, 0.8)
    assert "missed_deadline" in rig.ask("status")["faults"]
    assert "not responding" in rig.ask("resume")["refused"]
    stuck = rig.heard[since:]
    (rig.folder / "stick").unlink()
    assert any(map(held_for(Fault.MISSED_DEADLINE), stuck))
    assert not any(heard.packet.position_mm for heard in stuck if heard.packet)
    rig.wait_for(permitted)
    assert watchdog_fed_within(rig, 5)


def test_an_exception_holds_is_logged_without_its_text_and_is_outlived(rig):
    (rig.folder / "throw").touch()
    rig.wait_for(held_for(Fault.INTERNAL_ERROR))
    (rig.folder / "throw").unlink()
    rig.wait_for(lambda heard: heard.packet and heard.packet.state is State.LEARNING)
    rig.wait_for(permitted)
    log = rig.log_file.read_text()
    assert '"exception": "ValueError"' in log
    assert "Doe" not in log


@pytest.mark.parametrize(("sabotage", "fault"), [("leap", Fault.IMPLAUSIBLE_JUMP), ("stretch", Fault.SPACING_OFF_PLAN)])
def test_wrong_sightings_that_get_past_the_tracker_are_held_and_outlived(rig, sabotage, fault):
    since = len(rig.heard)
    (rig.folder / sabotage).touch()
    rig.wait_for(held_for(fault), since=since)
    (rig.folder / sabotage).unlink()
    rig.wait_for(permitted)
    assert all(
        heard.packet.position_mm == pytest.approx((1, 2, -1), abs=1) for heard in filter(permitted, rig.heard[since:])
    )


def test_a_stopped_process_is_silent_and_sends_no_old_permit_when_continued(rig):
    rig.process.send_signal(signal.SIGSTOP)
    try:
        before = rig.wait_for(silence)
    finally:
        since = len(rig.heard)
        rig.process.send_signal(signal.SIGCONT)
    last_s = max(heard.packet.frame_time_s or 0 for heard in rig.heard[: rig.heard.index(before)] if heard.packet)
    assert rig.wait_for(permitted, since=since).packet.frame_time_s > last_s + 0.4 * IMAGER["speed"]


def test_a_full_disk_holds_and_loses_nothing_once_there_is_room(rig):
    journal = rig.records()[-1] / "journal.jsonl"
    limits = resource.prlimit(rig.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(rig.process.pid, resource.RLIMIT_FSIZE, (journal.stat().st_size + 1234, limits[1]))
    try:
        held = rig.wait_for(held_for(Fault.RECORDER_FAILED))
        assert sum(1 for _ in Record(journal).entries()) > 50
    finally:
        resource.prlimit(rig.process.pid, resource.RLIMIT_FSIZE, limits)
    rig.wait_for(permitted)
    recorded = {entry.result.exposure.time_s for entry in Record(journal).entries() if entry.result.exposure}
    tracked = [heard.packet for heard in rig.heard[: rig.heard.index(held) + 1] if heard.packet]
    assert {packet.frame_time_s for packet in tracked if packet.state is State.TRACKING} <= recorded


def test_the_control_socket_is_private_and_refuses_nonsense(rig):
    path = rig.folder / "records/control.sock"
    assert stat.S_IMODE(path.stat().st_mode) == 0o660
    assert "refused" in rig.ask("self-destruct")
    assert "only 3 markers" in rig.ask("exclude-marker", marker=4)["refused"]
    assert "centimetres" in rig.ask("couch", vrt_cm=0, lng_cm=15, lat_cm=0, relative=True)["refused"]
    second = subprocess.run([*KVTRACK, "run", rig.site_file], capture_output=True, text=True)
    assert (second.returncode, "already running" in second.stderr) == (2, True)
    shown = ctl(rig, "status").stdout
    assert LABEL in shown
    assert "mm superior" in shown


def test_after_kill_9_it_holds_and_offers_the_interrupted_fraction(tmp_path):
    with Rig(tmp_path, SITE | {"gate": {"resume": "manual"}}, PLAN) as rig:
        rig.wait_for(lambda heard: heard.held_because == "awaiting_resume")
        assert "NO shift" in ctl(rig, "couch", "--start", "--vrt", "10", "--lng", "100", "--lat", "999.9").stdout
        rig.ask("couch", vrt_cm=10, lng_cm=100.05, lat_cm=999.9)
        rig.ask("exclude-marker", marker=2)
        rig.ask("resume")
        last = rig.wait_for(permitted)
        time.sleep(1)
        rig.process.kill()
        rig.wait_for(silence)
        (crashed,) = rig.records()
        assert last.packet.frame_time_s in [e.result.exposure.time_s for e in Record(crashed).entries() if e.timing]

        rig.start()
        rig.wait_for(lambda heard: held_for(Fault.NO_PLAN)(heard) and heard.packet.frame_time_s)
        assert "0.5 mm superior" in ctl(rig, "status").stdout
        assert ctl(rig, "load-plan", "--interrupted").returncode == 0
        rig.wait_for(lambda heard: heard.held_because == "awaiting_resume")
        fraction = rig.ask("status")["fraction"]
        assert (fraction["label"], fraction["excluded"], fraction["couch_readout"]["lng_cm"]) == (LABEL, [2], 100.05)
        assert ctl(rig, "resume").returncode == 0
        rig.wait_for(permitted)
        assert ctl(rig, "end").returncode == 0
        rig.wait_for(held_for(Fault.NO_PLAN))
        refused = ctl(rig, "resume")
        assert (refused.returncode, refused.stderr) == (2, "kvtrack: resume refused: no plan is loaded\n")
    assert Record(rig.records()[-1]).header["continues"]["record"] == crashed.name


def test_a_log_reader_that_stops_reading_stops_nothing(tmp_path):
    unread, log = os.pipe()
    os.set_blocking(log, False)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(log, b"x" * 4096)
    os.set_blocking(log, True)
    rig = Rig(tmp_path, SITE, PLAN)
    rig.log_to = log
    with rig:
        assert rig.wait_for(permitted).packet.position_mm == pytest.approx((1, 2, -1), abs=0.5)
        assert rig.stop() == 0
    os.close(log)
    os.close(unread)


class Cable:
    """Two pseudo-terminals joined like a null-modem cable, which can be unplugged."""

    def __init__(self, folder):
        self.ends = folder / "tracker-port", folder / "controller-port"
        self._far = self._plug(self.ends[1])
        self.plug_in()

    def _plug(self, link):
        master, slave = os.openpty()
        link.unlink(missing_ok=True)
        link.symlink_to(os.ttyname(slave))
        return master, slave

    def plug_in(self):
        self._near, self._plugged = self._plug(self.ends[0]), True
        self._carrier = threading.Thread(target=self._carry, daemon=True)
        self._carrier.start()

    def _carry(self):
        while self._plugged:
            if select.select([self._near[0]], [], [], 0.02)[0]:
                self.write(os.read(self._near[0], 4096))

    def write(self, data):
        os.write(self._far[0], data)

    def unplug(self):
        self._plugged = False
        self._carrier.join()
        self.ends[0].unlink()
        for descriptor in self._near:
            os.close(descriptor)


def test_serial_and_kim_outputs_beside_udp(tmp_path):
    cable, kim = Cable(tmp_path), socket.socket(type=socket.SOCK_DGRAM)
    kim.bind(("127.0.0.1", 0))
    outputs = [
        {"driver": "serial", "device": str(cable.ends[0]), "baud": 921600},
        {"driver": "udp", "host": "127.0.0.1", "port": kim.getsockname()[1], "format": "kim"},
    ]
    command = [*KVTRACK, "controller", "--phantom", "--serial", cable.ends[1]]
    with kim, subprocess.Popen(command, stdout=subprocess.PIPE) as controller:

        def controller_says(because):
            assert any(json.loads(line)["because"] == because for line in controller.stdout)

        try:
            controller_says("silence")
            with Rig(tmp_path, SITE | {"outputs": outputs}, PLAN) as rig:
                controller_says("")
                cable.write(b"line noise KVTK")
                controller_says("damaged packet")
                controller_says("")
                cable.unplug()
                rig.wait_for(held_for(Fault.OUTPUT_FAILED))
                controller_says("silence")
                cable.plug_in()
                controller_says("")
                cable.unplug()
        finally:
            controller.terminate()
        assert len(kim.recv(100)) == struct.calcsize("<7d?")
