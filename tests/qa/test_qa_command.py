import socket
import sys

import numpy as np
import pytest

from kvtrack_tools import cli
from kvtrack_tools.qa import simulation
from reports.recording import Recording


@pytest.fixture
def qa(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["kvtrack", "qa", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code, "".join(reversed(capsys.readouterr()))

    return run


def test_the_verdict_exit_status_and_page_agree(qa, tmp_path):
    record = (
        Recording(tmp_path).arc(50, lambda at_s: (0, 0.6 + np.interp(at_s, [19, 21, 34, 36], [0, 5, 5, 0]), 0)).end()
    )
    (tmp_path / "strict.yaml").write_text("{name: <tight>, mean_mm: 0.5}")
    for criteria, status, verdict in (("Liver", 0, "PASS"), ("strict.yaml", 1, "FAIL")):
        code, text = qa("daily", record, "--criteria", criteria)
        assert code == status
        assert f"{verdict}: daily test" in text
        page = (tmp_path / text.split()[-1]).read_text()
        assert verdict in page
    assert "PASS" not in page
    assert "&lt;tight&gt;" in page
    assert "within ±0.5 mm" in page


@pytest.mark.parametrize(
    "test", ["static --left", "dynamic --trace trace.txt", "interruption --trace trace.txt", "daily"]
)
def test_a_record_with_no_frames_fails_with_a_report(qa, tmp_path, test):
    (tmp_path / "trace.txt").write_text("0 0 0 0\n60 1 1 1\n")
    code, text = qa(*test.split(), Recording(tmp_path).end())
    assert code == 1
    assert "no data" in (tmp_path / text.split()[-1]).read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("static", "needed, unless --simulate"),
        ("dynamic here", "--trace: needed"),
        ("daily here", "not a fraction's record"),
        ("daily here --simulate", "makes its own run"),
        ("daily here --site site.yaml", "goes with --simulate"),
        ("daily here --criteria lung", "expected default, liver"),
        ("dynamic here --imaging mv", "goes with dynamic --simulate"),
        ("static here", "--moved-mm: give it with one RUN"),
        ("dynamic here --started 10:15:03", "fraction of a second"),
        ("dynamic --simulate --trace missing.txt", "missing.txt"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(qa, tmp_path, arguments, words):
    code, text = qa(*arguments.split())
    assert (code, words in text, list(tmp_path.iterdir())) == (2, True, [])


def test_a_trace_whose_name_is_not_utf_8_gets_its_report(qa, tmp_path):
    (tmp_path / "M\udcfcller.txt").write_text("0 0 0 0\n60 1 1 1\n")
    _, text = qa("dynamic", Recording(tmp_path).end(), "--trace", "M\udcfcller.txt")
    assert "M?ller.txt" in (tmp_path / text.split()[-1]).read_text()


def test_looser_criteria_cannot_take_a_built_in_name(qa, tmp_path):
    (tmp_path / "loose.yaml").write_text("{name: Default, mean_mm: 2}")
    code, text = qa("daily", "here", "--criteria", "loose.yaml")
    assert (code, "built-in" in text) == (2, True)


def test_simulate_runs_the_service_and_never_uses_the_sites_outputs(qa, tmp_path, monkeypatch):
    monkeypatch.setattr(simulation, "DIRECTIONS", {"left": (1, 0, 0)})
    monkeypatch.setattr(simulation, "STATIC_SPEED", 10)
    with socket.socket(type=socket.SOCK_DGRAM) as linac:
        linac.bind(("127.0.0.1", 0))
        (tmp_path / "site.yaml").write_text(
            "imager: {driver: simulated, columns: 128, rows: 128, setup_error_mm: [0, 2, 0]}\n"
            f"outputs: [{{driver: udp, host: 127.0.0.1, port: {linac.getsockname()[1]}}}]"
        )
        code, text = qa("static", "--simulate", "--site", "site.yaml")
        with pytest.raises(BlockingIOError):
            linac.recv(1, socket.MSG_DONTWAIT)
    mean_mm = text.partition("FAIL  Mean difference: ")[2].partition(" (")[0].split(",")
    assert list(map(float, mean_mm)) == pytest.approx([0, 2, 0], abs=0.3)
    assert code == 1
    assert "SIMULATED INPUT" in (tmp_path / text.split()[-1]).read_text()
