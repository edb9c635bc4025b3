"""The retry policy of downloads, against a loopback server and with a mock `time.sleep`."""

import hashlib
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import simplemc_swarm as sw
from simplemc_swarm import cli
from simplemc_swarm.likelihoods.catalog import DATASETS
from simplemc_swarm.likelihoods.files.cache import CACHE_VARIABLE
from simplemc_swarm.likelihoods.files.releases import DATA_VARIABLE, ReleaseFile, locate

CONTENT = b"1 2 3\n"


class ScriptedHandler(BaseHTTPRequestHandler):
    """Sends `server.responses` in order, and then 200. A status of None closes the connection."""

    def do_GET(self):
        self.server.request_count += 1
        status, retry_after = self.server.responses.pop(0) if self.server.responses else (200, None)
        if status is None:
            return
        self.send_response(status)
        if retry_after:
            self.send_header("Retry-After", retry_after)
        self.end_headers()
        self.wfile.write(CONTENT)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.delenv(DATA_VARIABLE, raising=False)
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), ScriptedHandler) as server:
        server.responses, server.request_count, server.delays = [], 0, []
        base_url, digest = f"http://127.0.0.1:{server.server_port}", hashlib.sha256(CONTENT)
        server.files = [ReleaseFile(n, f"{base_url}/{n}", digest.hexdigest()) for n in "abcd"]
        monkeypatch.setitem(DATASETS, "Union3", DATASETS["Union3"]._replace(files=server.files))
        monkeypatch.setattr(time, "sleep", server.delays.append)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(("header", "expected_delay"), [("20", 20), ("soon", 0.5), (None, 0.5)])
def test_retry_after_sets_the_delay(server, header, expected_delay):
    server.responses = [(429, header)]
    assert locate(server.files[0]).read_bytes() == CONTENT
    assert server.delays == [expected_delay]


def test_retry_after_may_be_a_date(server):
    server.responses = [(503, formatdate(time.time() + 60, usegmt=True))]
    locate(server.files[0])
    assert server.delays == [pytest.approx(60, abs=10)]


def test_long_retry_after_fails_without_a_delay(server):
    server.responses = [(429, "3600")]
    with pytest.raises(sw.InputError, match="Retry-After: 3600"):
        locate(server.files[0])
    assert (server.delays, server.request_count) == ([], 1)


@pytest.mark.parametrize(("status", "expected_request_count"), [(None, 4), (429, 4), (500, 6)])
def test_fetch_exhausts_the_retries_once_per_host(server, capsys, status, expected_request_count):
    cached_path = locate(server.files[-1])
    server.responses, server.request_count = [(status, None)] * 99, 0
    assert cli.main(["fetch", "Union3"]) == 1
    assert (server.delays, server.request_count) == ([0.5, 2, 6], expected_request_count)
    output = capsys.readouterr()
    assert output.out.strip() == str(cached_path)
    assert all(file.url in output.err for file in server.files[:-1])


@pytest.mark.parametrize("statuses", [[404], [500] * 4])
def test_error_of_one_file_does_not_skip_the_others(server, capsys, statuses):
    server.responses = [(status, None) for status in statuses]
    assert cli.main(["fetch", "Union3"]) == 1
    assert len(capsys.readouterr().out.splitlines()) == 3
