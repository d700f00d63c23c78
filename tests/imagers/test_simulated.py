import queue
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from kvtrack.errors import InputError
from kvtrack.frame import Breathing
from kvtrack.safety.result import Hold
from kvtrack.settings import load
from kvtrack_drivers.imagers import simulated
from kvtrack_drivers.imagers.simulated_settings import SimulatedSettings


@pytest.fixture
def play(monkeypatch):
    """Runs the driver on a clock that moves only when someone sleeps, and gives (arrival in s, frame) pairs."""
    clock = SimpleNamespace(now=1000.0)

    def wait(seconds=0):
        clock.now += max(seconds, 0)

    monkeypatch.setattr(simulated, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def run(busy_s=0.0, verdict=None, **keys):
        imager, got = SimulatedSettings(machine="varian-obi", columns=16, rows=16, **keys).build(), []

        def deliver(arrival):
            got.append((arrival.arrived_s - imager.started_s, arrival[0]))
            if verdict:
                imager.follow(SimpleNamespace(**{"hold": Hold.NONE, "image_wanted": False} | verdict(got[-1][0])))
            wait(busy_s)

        imager.run(deliver, SimpleNamespace(wait=wait))
        return got

    return run


def stamps(got):
    return np.array([frame.exposure.time_s for _, frame in got])


def delays(got):
    return np.array([arrived_s for arrived_s, _ in got]) - stamps(got)


def test_arcs_are_played_in_turn_each_as_an_acquisition(play):
    first = {"start_deg": 359, "duration_s": 0.3, "pause_s": 5}
    got = play(arcs=[first, {"speed_deg_s": -2, "rate_hz": 2, "duration_s": 1}])
    assert stamps(got) == pytest.approx([0, 0.1, 0.2, 5.3, 5.8])
    assert delays(got) == pytest.approx(0, abs=1e-9)
    assert [frame.exposure.view.angle_deg for _, frame in got] == pytest.approx([359, 359.6, 0.2, 0.8, 359.8])
    assert [frame.exposure.acquisition for _, frame in got] == [0, 0, 0, 1, 1]


def test_speed_and_delay_change_the_arrival_but_not_the_stamp(play):
    got = play(arcs=[{"duration_s": 0.3}], speed=2, delay_ms=300)
    assert stamps(got) == pytest.approx([0, 0.1, 0.2])
    assert [arrived_s for arrived_s, _ in got] == pytest.approx([0.15, 0.2, 0.25])


def test_a_slow_reader_gets_the_newest_frame(play):
    got = play(arcs=[{"duration_s": 1}], busy_s=0.33)
    assert stamps(got) == pytest.approx([0, 0.3, 0.6, 0.9])


def test_frames_stop_and_come_back(play):
    got = play(arcs=[{"duration_s": 1}], faults=[{"kind": "frames-stopped", "at_s": 0.15, "duration_s": 0.7}])
    assert stamps(got) == pytest.approx([0, 0.1, 0.9])


def test_frames_lag_more_and_more_and_then_catch_up(play):
    got = play(arcs=[{"duration_s": 5}], faults=[{"kind": "frames-lagging", "at_s": 1, "duration_s": 3}])
    lagging = (stamps(got) >= 1) & (stamps(got) < 4)
    assert delays(got)[lagging] == pytest.approx(0.05 * np.arange(20))
    assert delays(got)[~lagging] == pytest.approx(np.zeros(20), abs=1e-9)


def test_frames_can_be_late_by_a_constant_time_that_they_do_not_declare(play):
    got = play(arcs=[{"duration_s": 1}], faults=[{"kind": "frames-late"}], delay_ms=200, delay_reported=True)
    assert delays(got) == pytest.approx([1.2] * 10)
    assert {frame.exposure.delay_s for _, frame in got} == {0.2}


def test_a_hold_stops_the_mv_frames_and_the_gantry_but_not_the_kv_frames(play):
    arc = {"duration_s": 3, "rate_hz": 2, "portal_hz": 2, "stops_on_hold": True}
    got = play(arcs=[arc], verdict=lambda at_s: {"hold": Hold.OUTSIDE_GATE} if 0.9 < at_s < 1.9 else {})
    kv, mv = ([frame.exposure for _, frame in got if frame.exposure.source == source] for source in ("kv", "mv"))
    assert [exposure.time_s for exposure in mv] == pytest.approx([0.04, 0.54, 2.04, 2.54])
    assert [exposure.view.angle_deg for exposure in kv] == pytest.approx([0, 3, 6, 6, 6, 9])


def test_a_setup_pair_needs_no_permit_and_leaves_the_gantry_parked(play):
    got = play(arcs=[{"setup_pair": True, "start_deg": 20}, {"duration_s": 0.1, "portal_hz": 20}])
    views = [(frame.exposure.source, frame.exposure.view.angle_deg) for _, frame in got]
    assert views == [("kv", 20), ("mv", 110), ("kv", 20)]


@pytest.mark.parametrize(("on_demand", "expected_s"), [(False, [0, 3, 6]), (True, [0, 3, 4.25, 4.75, 7.75])])
def test_triggered_frames_come_at_their_interval_or_when_wanted_among_the_breathing_samples(
    play, on_demand, expected_s
):
    arc = {"duration_s": 8, "kv_interval_s": 3, "on_demand": on_demand}
    got = play(arcs=[arc], breathing_signal={}, verdict=lambda at_s: {"image_wanted": 4.1 < at_s < 4.9})
    assert stamps([pair for pair in got if not isinstance(pair[1], Breathing)]) == pytest.approx(expected_s)
    assert sum(isinstance(measurement, Breathing) for _, measurement in got) == 200


def test_on_the_real_clock_frames_are_never_early_and_the_end_is_silence():
    settings = SimulatedSettings(arcs=[{"duration_s": 1}], speed=10, lag=0, motion="breathing")
    imager = settings.build()
    imager.warm_up()

    stop, got = threading.Event(), queue.SimpleQueue()
    playing = threading.Thread(target=imager.run, args=(got.put, stop), daemon=True)
    playing.start()
    last_s = 0
    while last_s < 0.9:
        frame, arrived_s = got.get()
        last_s = frame.exposure.time_s
        assert arrived_s - imager.started_s > last_s / 10 - 0.002
    playing.join(0.05)
    assert playing.is_alive() and got.empty()
    stop.set()
    playing.join()
    again = settings.scene().render(frame.exposure.time_s, frame.exposure.view.angle_deg)
    assert np.array_equal(frame.pixels, again.pixels)
    assert (imager.vendor, imager.simulated) == ("elekta", True)


def test_the_plan_is_found_beside_the_site_file(tmp_path):
    (tmp_path / "ball.yaml").write_text("markers: [{position_mm: [1, 2, 3], shape: sphere, diameter_mm: 2}]")
    (tmp_path / "imager.yaml").write_text("{driver: simulated, plan: ball.yaml, motion: static}")
    assert load(SimulatedSettings, tmp_path / "imager.yaml").scene().posture(0).markers_mm.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sdd_mm: 1500", "sdd_mm of elekta-xvi is 1536"),
        ("{machine: varian-obi, arcs: [{rate_hz: 16}]}", "rate_hz of varian-obi is at most 15"),
        ("arcs: [{rate_hz: 5, kv_interval_s: 3}]", "not both"),
        ("arcs: [{on_demand: true}]", "needs kv_interval_s"),
        ("arcs: [{setup_pair: true, speed_deg_s: 3}]", "takes only start_deg"),
        ("source: mv", "gives the MV frames too"),
        ("rows: 600", "only 512 columns and 512 rows"),
        ("motion: {kind: breathing, period: 3}", "period: unknown key"),
        ("faults: [{kind: fire}]", "faults > entry 1 > kind"),
    ],
)
def test_what_the_machine_cannot_do_is_refused(tmp_path, text, message):
    (tmp_path / "imager.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load(SimulatedSettings, tmp_path / "imager.yaml")


def test_the_settings_import_no_numba():
    code = "import sys, kvtrack_drivers.imagers.simulated_settings; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
