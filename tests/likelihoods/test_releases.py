"""Downloads, against a server on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import simplemc_swarm as sw
from simplemc_swarm import cli
from simplemc_swarm.likelihoods.catalog import DATASETS
from simplemc_swarm.likelihoods.files.cache import CACHE_VARIABLE
from simplemc_swarm.likelihoods.files.releases import DATA_VARIABLE, ReleaseFile, locate

CONTENT = b"1 2 3\n" * 100


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(self.server.content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.delenv(DATA_VARIABLE, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    with HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        http_server.request_count, http_server.status, http_server.content = 0, 200, CONTENT
        url = f"http://127.0.0.1:{http_server.server_port}/table.txt"
        http_server.file = ReleaseFile("survey/table.txt", url, hashlib.sha256(CONTENT).hexdigest())
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield http_server
        http_server.shutdown()


def test_download_is_cached_and_corrupt_cache_is_replaced(server):
    path = locate(server.file)
    assert locate(server.file).read_bytes() == CONTENT
    assert server.request_count == 1
    path.write_bytes(b"damaged")
    assert locate(server.file).read_bytes() == CONTENT


def test_truncated_download_is_rejected_and_not_cached(server, tmp_path):
    server.content = CONTENT[:50]
    with pytest.raises(sw.InputError, match="hash is wrong"):
        locate(server.file)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("failure_mode", ["missing", "offline"])
def test_download_error_names_url_and_destination(server, tmp_path, failure_mode, monkeypatch):
    monkeypatch.setattr("simplemc_swarm.likelihoods.files.downloads._BACKOFF_SECONDS", (0,))
    server.status = 404
    if failure_mode == "offline":
        server.shutdown()
        server.server_close()
    with pytest.raises(sw.InputError) as error:
        locate(server.file, tmp_path / "data")
    assert server.file.url in str(error.value)
    assert str(tmp_path / "data" / "survey" / "table.txt") in str(error.value)


def test_data_directory_takes_precedence_and_is_verified(server, tmp_path, monkeypatch):
    path = tmp_path / "data" / "survey" / "table.txt"
    path.parent.mkdir(parents=True)
    path.write_bytes(CONTENT)
    monkeypatch.setenv(DATA_VARIABLE, str(tmp_path / "data"))
    assert locate(server.file) == path
    path.write_bytes(b"edited")
    with pytest.raises(sw.InputError, match="not the official release"):
        locate(server.file)
    assert (path.read_bytes(), server.request_count) == (b"edited", 0)


def test_git_blob_hash_is_accepted_as_digest(server):
    """The hash is what `git hash-object` prints for the content."""
    server.content = b"hello\n"
    pinned = server.file._replace(digest="ce013625030ba8dba906f756967f9e9ca394464a")
    assert locate(pinned).read_bytes() == b"hello\n"


def test_fetch_populates_directory_for_offline_use(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(DATASETS, "Union3", DATASETS["Union3"]._replace(files=(server.file,)))
    assert cli.main(["fetch", "DESI+union3", "--to", str(tmp_path / "cluster")]) == 0
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "empty"))
    assert str(locate(server.file, tmp_path / "cluster")) == capsys.readouterr().out.strip()
    server.status = 404
    assert (server.request_count, cli.main(["fetch", "Union3"])) == (1, 1)
