"""Cluster conditions: no file locks, Slurm shells, full disks, timeouts and legacy encodings."""

import errno
import hashlib
import http.server
import io
import re
import sys
import threading
import time
from pathlib import Path

import pytest

import simplemc_swarm as sw
from simplemc_swarm import cli
from simplemc_swarm.likelihoods.files import downloads, releases

pytestmark = pytest.mark.usefixtures("temporary_working_directory", "disabled_rendering")


def run_cli(extra_settings=""):
    Path("a.ini").write_text(f"[custom]\nmodel = LCDM\ndatasets = HD\nseed = 1\n{extra_settings}")
    return cli.main(["a.ini"])


@pytest.mark.parametrize("error_number", [524, 37, 38])
def test_run_succeeds_without_file_locks(monkeypatch, error_number):
    def raise_lock_error(*_):
        raise OSError(error_number, "no locks")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", raise_lock_error)
    assert run_cli("analyzername = auto, importance") == 0
    assert len(list(Path("chains").glob("*.json"))) == 3


@pytest.mark.parametrize("extra_settings", [{}, {"SLURM_PTY_PORT": "4000", "PMI_SIZE": "4"}])
def test_interactive_slurm_step_runs_as_single_process(monkeypatch, extra_settings):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setattr("psutil.Process.terminal", lambda _: "/dev/pts/0", raising=False)
    for name, value in ({"SLURM_STEP_NUM_TASKS": "4"} | extra_settings).items():
        monkeypatch.setenv(name, value)
    assert run_cli() == 0


def test_full_disk_is_reported_and_results_are_preserved(monkeypatch, capsys, tmp_path):
    original_write_text = Path.write_text

    def write_unless_full(path, *arguments, **keywords):
        if "chains" in path.parts:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original_write_text(path, *arguments, **keywords)

    monkeypatch.setattr(Path, "write_text", write_unless_full)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert run_cli() == 1
    match = re.search(
        "chains: No space left on device; the results are in (.*)", capsys.readouterr().err
    )
    assert sw.load(next(Path(match[1]).glob("*.json"))).converged


def test_simplemc_numbered_chains_are_archived_together():
    Path("chains").mkdir()
    for suffix in ("_1.txt", "_2.txt", "_2.maxlike"):
        Path(f"chains/LCDM_phy_HD_importance{suffix}").write_text("1 2 3")
    assert run_cli("analyzername = importance") == 0
    assert not list(Path("chains").glob("*_2.*"))
    assert len(list(Path("chains/earlier").glob("*/*"))) == 3


def test_unsupported_key_in_unused_section_only_produces_note(capsys):
    assert run_cli("[mcmc]\nchainno = 3") == 0
    assert "No effect on this run: [mcmc]" in capsys.readouterr().out
    assert run_cli("analyzername = mcmc\n[mcmc]\nchainno = 3") == 2


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "ascii"])
def test_output_is_readable_in_legacy_encodings(monkeypatch, encoding):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", stream)
    assert run_cli("analyzername = auto, importance") == 0
    stream.flush()
    text = stream.buffer.getvalue().decode(encoding)
    assert "chi" in text
    assert "?" not in text


@pytest.fixture
def serve_file(monkeypatch):
    """Serve a file on loopback with a sequence of HTTP statuses; 0 causes a timeout."""
    pending_statuses = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if not (status := pending_statuses.pop(0)):
                return time.sleep(0.5)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"content")

        def log_message(self, *_):
            pass

    def register_responses(*statuses):
        pending_statuses.extend(statuses)
        url, digest = f"http://127.0.0.1:{server.server_port}/a", hashlib.sha256(b"content")
        return releases.ReleaseFile(f"served/{statuses}", url, digest.hexdigest()), pending_statuses

    monkeypatch.setattr(downloads, "_BACKOFF_SECONDS", (0, 0))
    monkeypatch.setattr(downloads, "_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield register_responses
        server.shutdown()


def test_download_retries_after_timeout_and_http_429(serve_file, monkeypatch, caplog):
    file, _ = serve_file(0, 429, 200)
    monkeypatch.setattr(downloads._LOG, "propagate", True)
    with caplog.at_level("INFO", "simplemc_swarm.download"):
        assert releases.locate(file).read_bytes() == b"content"
    assert "0.0 MB" in caplog.text


@pytest.mark.parametrize("statuses", [(404,), (429, 429, 429)])
def test_failed_download_reports_http_status(serve_file, statuses):
    file, remaining_statuses = serve_file(*statuses)
    with pytest.raises(sw.InputError, match=f"HTTP {statuses[0]}"):
        releases.locate(file)
    assert not remaining_statuses
