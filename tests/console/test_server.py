"""The console's process between an HTTP client and a stand-in for the service."""

import contextlib
import http.client
import json
import os
import socket
import socketserver
import subprocess
import threading
import time
from urllib.parse import urlsplit

import pytest

from console.running import console_process
from console.statuses import LABEL, update
from kvtrack.strict_yaml import MAX_FILE_BYTES
from kvtrack_tools.rehearsal.rig import KVTRACK

SITE = "{mode: phantom, imager: {driver: simulated}, outputs: [{driver: udp}], record: {directory: .}}"
PLAN = "label: Roe, Ann\nmarkers: [{position_mm: [1, 2, 3], shape: sphere, diameter_mm: 2}]\n"


class Caller(socketserver.StreamRequestHandler):
    def handle(self):
        service, request = self.server, json.loads(self.rfile.readline())
        if request["command"] == "watch":
            service.watchers.append(self.connection)
            with contextlib.suppress(OSError):
                while True:
                    self.answer(service.update())
                    time.sleep(0.02)
        elif request["command"] == "status":
            self.answer(service.update())
        else:
            service.commands.append(request)
            self.answer(service.reply)

    def answer(self, fields):
        self.wfile.write(json.dumps(fields).encode() + b"\n")


class Service(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, path):
        super().__init__(str(path), Caller)
        self.path, self.watchers, self.commands, self.update, self.reply = path, [], [], update, {"done": "Done."}
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()
        self.path.unlink(missing_ok=True)
        for watcher in self.watchers:
            with contextlib.suppress(OSError):
                watcher.shutdown(socket.SHUT_RDWR)


class Client:
    def __init__(self, process, url):
        self.process, self.url = process, urlsplit(url)

    def ask(self, path, body=None, **changed):
        """The status, text and headers of the answer to a request like the page's own."""
        headers = {"Origin": f"http://{self.url.netloc}", "Authorization": f"Bearer {self.url.fragment}"} | changed
        with contextlib.closing(http.client.HTTPConnection(self.url.netloc, timeout=20)) as connection:
            content = json.dumps(body) if isinstance(body, dict) else body
            sent = {name: value for name, value in headers.items() if value}
            connection.request("GET" if body is None else "POST", path, content, sent)
            response = connection.getresponse()
            return response.status, response.read().decode(), response.headers

    def news(self, wanted):
        give_up_s, after_s = time.monotonic() + 20, 0
        while time.monotonic() < give_up_s:
            news = json.loads(self.ask("/api/watch", {"after_s": after_s})[1])
            if wanted(news):
                return news
            after_s = news.get("at_s", 0)
        raise TimeoutError(news)

    def command(self, request, record="first", late_s=0, **headers):
        body = {"request": request and request | {"record": record}, "seen_s": time.monotonic() - late_s}
        return self.ask("/api/command", body, **headers)[:2]


@pytest.fixture(scope="module")
def site_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("console") / "site.yaml"
    path.write_text(SITE)
    return path


@pytest.fixture(scope="module")
def client(site_file):
    with console_process(site_file) as (process, url):
        yield Client(process, url)
        process.terminate()
        assert process.communicate(timeout=20) == ("", "")  # nothing logged, so no label either
        assert process.returncode == 0


@pytest.fixture(scope="module")
def standing_service(site_file, client):
    services = [Service(site_file.with_name("control.sock"))]
    yield services
    services[-1].stop()


@pytest.fixture
def service(standing_service, client):
    service = standing_service[-1]
    service.commands, service.update, service.reply = [], update, {"done": "Done."}
    client.news(lambda news: not news["trouble"])
    return service


def test_it_listens_on_loopback_at_low_priority(client):
    assert client.url.hostname == "127.0.0.1"
    assert len(client.url.fragment) >= 32
    assert os.getpriority(os.PRIO_PROCESS, client.process.pid) >= 10
    assert os.sched_getscheduler(client.process.pid) == os.SCHED_BATCH


@pytest.mark.parametrize("path", ["/", "/static/main.js", "/missing"])
def test_every_answer_forbids_framing_and_outside_resources(client, path):
    status, text, headers = client.ask(path)
    assert status == (404 if path == "/missing" else 200)
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert "unsafe" not in headers["Content-Security-Policy"]
    assert client.url.fragment not in text


def test_many_pages_share_one_connection(client, service):
    for _ in range(5):
        assert client.news(lambda news: news["view"])["view"]["fraction"]["label"] == LABEL
    assert len(service.watchers) == 1


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": None}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Authorization": "Bearer é"}, 401),
        ({"Origin": None}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Host": "localhost.example", "Origin": "http://localhost.example"}, 403),
    ],
)
def test_strangers_get_neither_data_nor_commands(client, service, headers, status):
    assert client.command({"command": "end"}, **headers)[0] == status
    assert client.ask("/api/watch", {"after_s": 0}, **headers)[0] == status
    assert client.ask("/api/read-plan", PLAN, **headers)[0] == status
    assert client.ask("/api/watch", **headers)[0] in (403, 405)
    assert not service.commands


def test_a_tunnel_may_use_another_port(client, service):
    assert client.command({"command": "end"}, Host="localhost:9000", Origin="http://localhost:9000")[0] == 200


def test_a_command_reaches_the_service_and_its_refusal_the_page(client, service):
    relock = {"command": "relock", "pixels": {"2": [10.5, 20.0]}}
    assert client.command(relock) == (200, '{"done": "Done."}')
    service.reply = {"refused": "the target is outside the gate"}
    assert client.command({"command": "resume"}) == (409, "Refused: the target is outside the gate.")
    assert service.commands == [relock | {"record": "first"}, {"command": "resume", "record": "first"}]


def test_a_command_that_was_held_up_or_names_no_fraction_is_dropped(client, service):
    assert "out of date" in client.command({"command": "resume"}, late_s=4)[1]
    assert "which fraction" in client.command({"command": "resume"}, None)[1]
    assert not service.commands


@pytest.mark.parametrize("request_", [{"command": "watch"}, {"command": "exclude-marker", "marker": 0}, [], None])
def test_only_an_operators_commands_are_passed_on(client, service, request_):
    assert client.command(request_)[0] == 400
    assert not service.commands


@pytest.mark.parametrize("body", ["", "[" * 100_000, b"\xff", '{"after_s": NaN}'], ids=range(4))
def test_a_malformed_request_is_refused(client, body):
    assert client.ask("/api/watch", body)[0] == 400


@pytest.mark.parametrize("content", [PLAN.encode(), PLAN.encode("utf-16"), PLAN.ljust(MAX_FILE_BYTES)], ids=range(3))
def test_a_plan_file_is_read_but_not_loaded(client, service, content):
    plan = json.loads(client.ask("/api/read-plan", content)[1])
    assert (plan["label"], plan["markers"][0]["position_mm"]) == ("Roe, Ann", [1, 2, 3])
    assert not service.commands


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (PLAN + "label: Roe", "line 3: `label` is given twice"),
        (PLAN + "gate: {tolerance: 3}", "gate > tolerance: unknown key"),
        ("a: &a [1]\nb: *a", "aliases"),
        (b"\x80\x00DICM", "not YAML text"),
        (PLAN.ljust(MAX_FILE_BYTES + 2), "larger than 256 KiB"),
    ],
    ids=range(5),
)
def test_a_bad_plan_file_is_refused_as_on_the_command_line(client, content, words):
    status, text, _ = client.ask("/api/read-plan", content)
    assert status in (400, 413)
    assert words in text
    assert "Roe" not in text


def test_an_update_that_waited_keeps_its_age(client, service):
    """Whether it waited in the service before it was worded, or in the socket after."""
    for stamps in (["sent_s"], ["sent_s", "clock_s"]):
        late = update(str(stamps)) | dict.fromkeys(stamps, time.monotonic() - 5)
        service.update = late.copy
        news = client.news(lambda news, late=late: news["view"]["subject"] == late["fraction"]["record"])
        assert news["asked_s"] - news["at_s"] > 4


def test_it_says_when_the_service_is_gone_and_follows_its_restart(client, service, standing_service):
    service.stop()
    client.news(lambda news: "not running" in news["trouble"])
    assert "no kvtrack service is running" in client.command({"command": "end"})[1]
    standing_service.append(Service(service.path))
    standing_service[-1].update = lambda: update(None)
    news = client.news(lambda news: not news["trouble"] and not news["view"]["fraction"])
    assert LABEL not in json.dumps(news)


def test_a_port_in_use_is_one_clear_error(client, site_file):
    command = [*KVTRACK, "console", "--site", site_file, "--port", str(client.url.port)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "Address already in use" in done.stderr
