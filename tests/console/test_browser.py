"""The page in headless Chromium, against the real service. Each state's screenshot is left in the test's folder."""

import base64
import contextlib
import io
import os
import re
import shutil
import signal

import numpy as np
import pytest
import yaml
from PIL import Image

from console.running import console_process
from console.statuses import LABEL
from kvtrack.events import CouchShifted, MarkerExcluded, Relocked, Resumed, Seen
from kvtrack.geometry import to_pixel
from kvtrack.plan import Plan
from kvtrack.record import Record
from kvtrack.safety.fault_table import FAULT_TABLE
from kvtrack_drivers.simulator.settings import three_seeds
from kvtrack_tools.rehearsal.rig import Rig

pytestmark = pytest.mark.browser

# The target swings between 0 and 4 mm along room Y, which is 2 s in and 2 s out of a 2 mm gate at this speed.
IMAGER = {
    "driver": "simulated",
    "machine": "varian-obi",
    "speed": 2,
    "body": "abdomen",
    "setup_error_mm": [1, 2, -1],
    "rotation_deg": [4, 0, 0],
    "motion": {"kind": "sinusoid", "amplitude_mm": [0, 2, 0], "period_s": 8},
}
WIDE = {"tolerance_mm": 8}
AUTOMATIC = {"resume": "automatic"}
PERMITTED_GREEN = (0x0A, 0x73, 0x40)
WAIT_MS = 45_000


def plan(gate=WIDE, **changes):
    return three_seeds().model_dump(mode="json") | {"label": LABEL, "gate": gate} | changes


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("service"), {"imager": IMAGER, "timing": {"budget_ms": 200}}) as rig:
        yield rig


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), chromium_sandbox=os.geteuid() != 0)


class Display:
    def __init__(self, page, console, folder):
        self.page, self.console, self.folder = page, console, folder

    def shows(self, selector, words, timeout_ms=WAIT_MS):
        check = "([at, words]) => new RegExp(words).test(document.querySelector(at).textContent)"
        self.page.wait_for_function(check, arg=[selector, words], polling=20, timeout=timeout_ms)

    def picture(self, name):
        self.page.screenshot(path=self.folder / f"{name}.png")
        self.check_fit()

    def check_fit(self):
        overflowing = """() => [...document.querySelectorAll("html, .panel, .verdict, .reading, dialog")]
            .filter((box) => box.scrollHeight > box.clientHeight + 1 || box.scrollWidth > box.clientWidth + 1)
            .map((box) => box.id || box.tagName)"""
        assert self.page.evaluate(overflowing) == []

    def confirm(self, outcome):
        self.page.click("#confirm")
        self.shows("#outcome", outcome)

    def enter_couch(self, entry=None, **values):
        self.page.click("#couch")
        if entry:
            self.page.check(f"[value={entry}]")
        for name, value in values.items():
            self.page.fill(f"[name={name}]", str(value))

    def why_off(self, button):
        return self.page.eval_on_selector(button, "(button) => getComputedStyle(button, '::after').content").strip('"')

    def click_ring(self, shown, pixel):
        box = self.page.locator("#picture").bounding_box()
        zoom = min(box["width"], box["height"]) / shown["columns"]
        x, y = zoom * (np.subtract(pixel, shown["first_pixel"]) / shown["step"] + 0.5 - shown["columns"] / 2)
        self.page.mouse.click(box["x"] + box["width"] / 2 + x, box["y"] + box["height"] / 2 + y)

    def kv_picture(self):
        ask = "async () => (await import('/static/page.js')).post('watch', {after_s: 0}, 5000)"
        return self.page.evaluate(ask)["pictures"]["kv"]

    def is_stale(self):
        cover = self.page.evaluate("() => getComputedStyle(document.getElementById('stale')).opacity")
        return cover == "1" and "permitted" not in self.page.inner_text("body").lower()

    def traced_columns(self):
        """How many pixel columns of the SI trace hold its line."""
        return self.page.evaluate("""() => {
            const canvas = document.querySelector("#si canvas");
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            const columns = new Set();
            new Uint32Array(data.buffer).forEach((rgba, k) => rgba === 0xff5ea9ff && columns.add(k % canvas.width));
            return columns.size;
        }""")


@contextlib.contextmanager
def opened(rig, browser, folder):
    with console_process(rig.site_file) as (console, url), browser.new_context() as context:
        page, errors, asked = context.new_page(), [], set()
        page.set_viewport_size({"width": 1920, "height": 1080})
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.on("request", lambda request: asked.add(request.url.split("/")[2]))
        page.goto(url)
        yield Display(page, console, folder)
        assert errors == []
        assert asked == {url.split("/")[2]}


@pytest.fixture
def display(rig, browser, tmp_path):
    rig.ask("end")
    with opened(rig, browser, tmp_path) as display:
        display.shows("#causes", "No plan is loaded")
        yield display


@pytest.fixture
def treating(browser, tmp_path):
    """Opens a service of its own, on a TrueBeam with these keys, and gives it and its page at 1280 × 1024."""
    with contextlib.ExitStack() as stack:

        def start(plan, **imager):
            small = {"driver": "simulated", "machine": "varian-truebeam", "columns": 384, "rows": 384}
            site = {"imager": small | {"reports_couch": False} | imager, "timing": {"budget_ms": 200}}
            rig = stack.enter_context(Rig(tmp_path / "service", site, Plan.model_validate(plan)))
            display = stack.enter_context(opened(rig, browser, tmp_path))
            display.page.set_viewport_size({"width": 1280, "height": 1024})
            return rig, display

        yield start


@pytest.fixture
def permitted(rig, display):
    rig.ask("load-plan", plan=plan())
    display.shows("#beam", "^BEAM PERMITTED")
    return display


@contextlib.contextmanager
def stopped(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def events(folder, kind):
    return [entry.event for entry in Record(folder).entries() if isinstance(entry.event, kind)]


def test_a_fraction_from_plan_file_to_end(rig, display, tmp_path):
    page = display.page
    display.picture("no-plan")
    assert display.why_off("#couch") == "no plan loaded"
    (tmp_path / "plan.yaml").write_text("markers: 3")
    page.set_input_files("#plan-file", tmp_path / "plan.yaml")
    display.shows("#outcome", "The plan file, markers: ")
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(plan(patient_position="FFS")))
    page.set_input_files("#plan-file", tmp_path / "plan.yaml")
    display.shows("#whom", LABEL)
    display.picture("load")
    display.confirm("Plan loaded")
    display.shows("#learning", "° more arc")
    display.shows("#shift-words", r"None until depth is known\. Turn the gantry about \d+° with kV only")
    display.picture("learning")
    display.shows("#beam", "^BEAM PERMITTED")
    assert page.inner_text("#label") == LABEL
    assert page.is_visible("#simulated")
    display.shows("#si .reading", r"−3\.\dinferior ±\d\.\d")  # room +Y, feet first
    display.shows("#worst-basis", r"tolerance 8\.0 \+ margin 2\.0")
    display.shows("#lng_cm", r"−0\.[12]\d")
    display.picture("permitted")

    page.click("#exclude")
    page.check("[name=marker][value='2']")
    display.confirm("Marker 2 is excluded")
    display.shows("#markers", "2:excluded")
    assert display.why_off("#resume") == "not needed"
    for vrt_cm in (12, 10):
        display.enter_couch("start", vrt_cm=vrt_cm, lng_cm=vrt_cm, lat_cm=vrt_cm)
        display.confirm("starting position")
    assert rig.ask("status")["fraction"]["couch_readout"]["vrt_cm"] == 10
    display.enter_couch(lng_cm="a little")
    page.click("#confirm")
    display.shows("#refusal", "LNG needs a number")
    display.picture("couch")
    page.fill("[name=lng_cm]", "0,5")
    page.fill("[name=pitch_deg]", "−1")
    display.confirm(r"LNG \+0.50.*pitch -1.0")
    display.shows("#couch-angles", "pitch.−1.0°")
    display.picture("couch-hold")
    page.click("#end")
    page.click("#cancel")
    assert rig.ask("status")["fraction"]
    page.click("#end")
    display.confirm("No plan is loaded now")
    display.shows("#label", "No plan loaded")
    rig.wait_for(lambda _: '"type":"end"' in (rig.records()[-1] / "journal.jsonl").read_text())
    entered = events(rig.records()[-1], (MarkerExcluded, CouchShifted))
    assert entered == [MarkerExcluded(1), CouchShifted((0, 5, 0), (-1, 0, 0))]
    display.shows("#whom", "^$")
    assert "Doe" not in rig.log_file.read_text() + page.content()


@pytest.mark.parametrize(
    ("gate", "beam", "cause"),
    [
        (
            {"tolerance_mm": 2.5, "grace_s": 60, "outer_limit_mm": 7, "resume": "automatic"},
            "WARNING",
            r"held in \d+",
        ),
        ({"tolerance_mm": 0.3}, "BEAM HELD", "outside the gate. Wait for it"),
        (WIDE | {"max_error95_mm": 0.01}, "BEAM HELD", "less certain than the gate allows"),
        (WIDE | {"rotation_deg": 0.5}, "BEAM HELD", "rotation is outside the gate"),
    ],
    ids=["grace", "outside", "uncertain", "rotation"],
)
def test_each_verdict_of_the_gate_is_in_words(rig, display, gate, beam, cause):
    rig.ask("load-plan", plan=plan(gate))
    display.shows("#banner", rf"{beam}[^]*{cause}")
    display.picture("verdict")


def test_faults_are_in_words_that_fit(display):
    """Every fault alone, and all at once, put into the real service's updates on their way to the page."""
    causes = []

    def add_faults(route):
        news = route.fetch().json()
        news["view"]["causes"] = causes
        route.fulfill(json=news)

    display.page.route("**/api/watch", add_faults)
    every = [{"name": "", "cause": rule.meaning, "action": rule.action} for rule in FAULT_TABLE.values()]
    every.sort(key=lambda cause: -len(cause["cause"] + cause["action"]))
    for shown in [*([cause] for cause in every), every[:2], every]:
        causes[:] = shown
        display.shows("#causes", re.escape("".join(f"{cause['cause']} {cause['action']}" for cause in shown[:3])))
        display.check_fit()
        if shown[0] is every[0]:
            display.picture(f"faults-{len(shown)}")
    display.page.unroute_all(behavior="wait")


def test_resume_after_an_excursion(rig, display):
    rig.ask("load-plan", plan=plan({"tolerance_mm": 3.5}))
    display.shows("#causes", "then resume")
    display.picture("awaiting-resume")
    display.page.click("#resume")
    display.shows("#causes", "outside the gate")
    display.shows("#causes", "then resume")
    display.confirm("Resumed")
    display.shows("#beam", "^BEAM PERMITTED")
    rig.wait_for(lambda _: events(rig.records()[-1], Resumed))


def test_clicks_on_the_rings_relock_on_those_pixels(rig, permitted):
    page = permitted.page
    page.click("#relock")
    with stopped(rig.process):  # so that the rings stay where they are
        permitted.shows("#trouble", "late")
        shown = permitted.kv_picture()
        for pixel in shown["found"]:
            permitted.click_ring(shown, pixel)
    page.click("#relock-send")
    permitted.shows("#outcome", "Searching for the markers")
    permitted.shows("#beam", "HELD")
    permitted.shows("#beam", "^BEAM PERMITTED")
    consumed = events(rig.records()[-1], (Seen, Relocked))
    place = next(place for place, event in enumerate(consumed) if isinstance(event, Relocked))
    assert list(consumed[place].pixels) == [0, 1, 2]
    before = next(event.sightings for event in consumed[place - 1 :: -1] if np.isfinite(event.sightings.uv_mm).all())
    true = np.column_stack(to_pixel(*before.uv_mm.T, before.panel))
    misses = np.subtract(list(consumed[place].pixels.values()), true)
    assert np.abs(misses - misses.mean(axis=0)).max() < 3  # the target has moved on since, but as one
    assert np.abs(misses).max() < 4 * shown["pixels_per_mm"]


def test_traces_survive_a_reload_and_nothing_carries_to_the_next_patient(rig, permitted):
    page = permitted.page
    rig.wait_for(lambda _: permitted.traced_columns() > 50)
    page.reload()
    permitted.shows("#label", "Jane")
    assert permitted.traced_columns() > 50
    page.click("#end")
    rig.ask("load-plan", plan=plan(label="Next"))
    permitted.shows("#label", "Next")
    assert permitted.traced_columns() == 0
    assert page.is_hidden("#confirm")
    assert "the fraction has changed" in page.inner_text("#outcome")


def test_what_was_said_of_one_fraction_goes_with_it(rig, permitted):
    permitted.page.click("#end")
    permitted.confirm("The beam is held")
    rig.ask("load-plan", plan=plan(label="Next"))
    permitted.shows("#label", "Next")
    assert permitted.page.inner_text("#outcome") == ""


def test_a_change_confirmed_in_two_tabs_counts_once_and_its_refusal_goes_with_the_patient(rig, permitted):
    other = Display(permitted.page.context.new_page(), permitted.console, permitted.folder)
    other.page.goto(permitted.page.url)
    for tab in (permitted, other):
        tab.enter_couch(lng_cm=0.2)
    permitted.confirm("LNG \\+0.20")
    other.confirm("Refused: another couch entry has been made")
    other.picture("second-tab")
    assert rig.ask("status")["fraction"]["couch_shifted_mm"] == [0, 2, 0]
    other.page.click("#cancel")
    rig.ask("load-plan", plan=plan(label="Next"))
    other.shows("#label", "Next")
    assert other.page.inner_text("#outcome") == ""


def test_a_command_that_another_plan_overtakes_is_refused(rig, permitted):
    def overtake(route):
        rig.ask("load-plan", plan=plan(label="Next"))
        route.continue_()

    permitted.page.route("**/api/command", overtake)
    permitted.page.click("#end")
    permitted.confirm("the fraction has changed")
    assert rig.ask("status")["fraction"]["label"] == "Next"


def test_old_data_never_shows_permitted(rig, permitted):
    page = permitted.page
    for process in (rig.process, permitted.console):
        with stopped(process):
            page.wait_for_timeout(600)
            assert permitted.is_stale()
            assert page.is_disabled("#end")
            permitted.picture("stale")
        permitted.shows("#beam", "^BEAM PERMITTED")

    # Permits wait in the socket, and nothing follows them.
    with stopped(permitted.console):
        page.wait_for_timeout(300)
        rig.process.send_signal(signal.SIGSTOP)
        page.wait_for_timeout(600)
    try:
        with pytest.raises(Exception, match="Timeout"):
            permitted.shows("#beam", "PERMITTED", 1000)
    finally:
        rig.process.send_signal(signal.SIGCONT)
    permitted.shows("#beam", "^BEAM PERMITTED")

    # Answers wait on their way to the page.
    network = page.context.new_cdp_session(page)
    network.send("Network.enable")
    slow = {"offline": False, "latency": 700, "downloadThroughput": -1, "uploadThroughput": -1}
    network.send("Network.emulateNetworkConditions", slow)
    page.wait_for_timeout(600)
    with pytest.raises(Exception, match="Timeout"):
        permitted.shows("#beam", "PERMITTED", 2000)
    network.send("Network.emulateNetworkConditions", slow | {"latency": 0})
    permitted.shows("#beam", "^BEAM PERMITTED")

    # Headless tabs are never hidden, so the page is only told that it is.
    hide = """(value) => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    page.evaluate(hide, True)
    assert permitted.is_stale()
    page.evaluate(hide, False)
    permitted.shows("#beam", "^BEAM PERMITTED")

    permitted.console.kill()
    permitted.shows("#trouble", "The console does not answer")
    assert permitted.is_stale()


def test_a_frozen_script_is_covered(permitted):
    page, frames = permitted.page, []
    screen = page.context.new_cdp_session(page)

    def keep(frame):
        frames.append(frame)
        screen.send("Page.screencastFrameAck", {"sessionId": frame["sessionId"]})

    screen.on("Page.screencastFrame", keep)
    screen.send("Page.startScreencast", {"format": "png", "maxWidth": 960})
    page.wait_for_timeout(500)
    frozen_s = page.evaluate("() => { const from = Date.now(); while (Date.now() < from + 3000); return from / 1000; }")
    screen.send("Page.stopScreencast")

    def on_screen(at_s):
        frame = [frame for frame in frames if frame["metadata"]["timestamp"] < at_s][-1]
        return Image.open(io.BytesIO(base64.b64decode(frame["data"]))).convert("RGB")

    on_screen(frozen_s + 2.5).save(permitted.folder / "frozen.png")
    assert PERMITTED_GREEN in {on_screen(frozen_s + k / 10).getpixel((900, 60)) for k in range(3)}
    assert on_screen(frozen_s + 2.5).getpixel((900, 60)) != PERMITTED_GREEN


def test_a_crash_is_shown_and_the_fraction_can_be_continued(rig, permitted):
    cut_short = rig.ask("status")["fraction"]["record"]
    rig.process.kill()
    rig.process.wait()
    permitted.shows("#trouble", "service (has stopped|is not running)")
    assert permitted.is_stale()
    rig.start()
    permitted.shows("#causes", "A fraction was interrupted")
    permitted.picture("interrupted")
    permitted.page.click("#continue")
    assert permitted.page.inner_text("#whom") == LABEL
    permitted.confirm("continues in a linked record")
    permitted.shows("#causes", "then resume")
    assert Record(rig.records()[-1]).header["continues"]["record"] == cut_short


def test_without_the_secret_the_page_shows_nothing(rig, permitted):
    permitted.page.goto(permitted.page.url.partition("#")[0])
    permitted.shows("#trouble", "address is incomplete")
    assert permitted.is_stale()
    assert "Jane" not in permitted.page.content()


def test_a_marker_that_has_gone_is_named_after_a_re_lock_and_excluding_it_brings_the_beam_back(treating):
    faults = [{"kind": "marker-gone", "marker": 2, "at_s": 14}]
    _, display = treating(plan(WIDE | AUTOMATIC), speed=2, arcs=[{"duration_s": 600}], faults=faults)
    page = display.page
    display.shows("#markers", "2:not found")
    page.click("#relock")
    shown = display.kv_picture()
    display.click_ring(shown, shown["found"][0])
    page.click("#relock-skip")
    display.click_ring(shown, shown["found"][2])
    display.picture("relocking")
    page.click("#relock-send")
    display.shows("#causes", r"Marker 2 is not found\. Exclude a marker")
    page.click("#exclude")
    display.shows("#marker-fields", r"Marker 1: [01]\.\d\d Marker 2: not found Marker 3: [01]\.\d\d")
    page.check("[name=marker][value='2']")
    display.picture("exclude")
    display.confirm("Marker 2 is excluded")
    display.shows("#beam", "^BEAM PERMITTED")


def test_the_suggested_shift_typed_as_the_dialog_opens_is_a_shift_that_the_images_confirm(treating):
    parked = {"speed_deg_s": 0, "duration_s": 10}
    arcs = [
        {"speed_deg_s": 10, "duration_s": 14, "pause_s": 12},
        parked,
        {"setup_pair": True},
        parked | {"duration_s": 99},
    ]
    moves = [{"at_s": 20, "shift_mm": [-5, 4, -3]}]
    rig, display = treating(plan(AUTOMATIC), motion="static", setup_error_mm=[5, -4, 3], couch_moves=moves, arcs=arcs)
    page = display.page
    display.shows("#causes", "apply the suggested couch shift")
    display.shows("#state", "Waiting for kV")
    suggested = {name: page.inner_text(f"#{name}") for name in ("vrt_cm", "lng_cm", "lat_cm")}
    display.enter_couch(**suggested)
    assert page.is_disabled("[value=position]")
    assert (
        page.locator("#dialog").bounding_box()["x"] + page.locator("#dialog").bounding_box()["width"]
        < (page.locator("#couch-panel").bounding_box()["x"])
    )
    display.picture("couch")
    display.confirm("Couch move of")
    assert rig.ask("status")["fraction"]["couch_shifted_mm"] == pytest.approx([-5, 4, -3], abs=0.5)
    display.shows("#state", "Confirming shift")
    display.shows(
        "#causes", r"^The images have not yet confirmed the couch move\. Turn the gantry about \d+° with kV only\.$"
    )
    display.picture("confirming")
    display.shows("#beam", "^BEAM PERMITTED")


def test_both_views_the_signal_and_the_age_of_a_triggered_image_are_shown(treating):
    triggered = {"speed_deg_s": -2, "kv_interval_s": 3, "portal_hz": 2, "duration_s": 180}
    _, display = treating(
        plan({"tolerance_mm": {"lr": 4, "si": [-6, 3], "ap": 4}} | AUTOMATIC, imaging={"kv_interval_s": 3}),
        body="abdomen",
        motion="breathing",
        breathing_signal={},
        faults=[{"kind": "breathing-silent", "at_s": 36}],
        arcs=[{"speed_deg_s": 8, "rate_hz": 5, "duration_s": 20}, triggered],
    )
    display.shows("#mv h2", r"source at \d+°")
    display.shows("#last-image", r"Last image 2\.\d s ago; kV every 3 s")
    display.page.wait_for_selector("#wanted")
    for width, height in ((1280, 1024), (1366, 650), (1920, 1080)):
        display.page.set_viewport_size({"width": width, "height": height})
        display.picture(f"{width}x{height}")
    display.shows("#breathing", "SILENT")
    display.shows("#state", "Signal lost")
    display.picture("silent")


def test_a_frozen_mv_picture_is_named_and_holds_nothing(treating):
    _, display = treating(
        plan(WIDE | AUTOMATIC),
        faults=[{"kind": "frozen", "panel": "mv", "at_s": 12}],
        arcs=[{"speed_deg_s": 8, "rate_hz": 5, "portal_hz": 4, "duration_s": 180}],
    )
    display.shows("#mv-trouble", "^The MV picture is frozen. Restart the MV")
    display.shows("#beam", "^BEAM PERMITTED")
    for width, height in ((1280, 1024), (1920, 1080)):
        display.page.set_viewport_size({"width": width, "height": height})
        display.picture(f"{width}x{height}")


def test_it_fits_smaller_screens(permitted):
    page = permitted.page
    permitted.shows("#shift-words", "Moves the patient")
    for width, height in ((1920, 940), (1366, 650), (1280, 1024), (1280, 880), (1024, 768)):
        page.set_viewport_size({"width": width, "height": height})
        permitted.picture(f"{width}x{height}")
    for width in (800, 390):
        page.set_viewport_size({"width": width, "height": 1000})
        page.screenshot(path=permitted.folder / f"{width}.png", full_page=True)
        assert page.evaluate("() => document.documentElement.scrollWidth") <= width
