import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.file_server import file_server

from orchestrator.core import downloads
from orchestrator.core.errors import OrchError
from orchestrator.core.events import ignore

BODY = b"region,code\nnorth,1\n"
SUM = hashlib.sha256(BODY).hexdigest()


@pytest.fixture
def server():
    with file_server() as server:
        server.files["/regions.csv"] = BODY
        yield server


@pytest.fixture
def fetch(server, tmp_path):
    return lambda path="/regions.csv", digest=SUM: downloads.fetch(server.url + path, digest, tmp_path, ignore)


def refusal(fetch, *arguments):
    with pytest.raises(OrchError) as caught:
        fetch(*arguments)
    assert caught.value.code == "download-failed"
    return caught.value.message


def test_many_callers_share_one_download(server, fetch):
    with ThreadPoolExecutor(6) as pool:
        (file,) = set(pool.map(lambda _: fetch(), range(6)))
    assert file.read_bytes() == BODY
    assert fetch(digest=SUM.upper()) == file
    assert len(server.asked) == 1


def test_a_wrong_checksum_names_both_and_keeps_nothing(fetch, tmp_path):
    message = refusal(fetch, "/regions.csv", "0" * 64)
    assert SUM in message and "0" * 64 in message
    assert list(tmp_path.iterdir()) == []


def test_a_damaged_entry_is_fetched_again(fetch):
    file = fetch()
    file.chmod(0o644)
    file.write_bytes(b"damaged")
    assert fetch().read_bytes() == BODY


def test_a_missing_or_cut_off_file_says_so(server, fetch, tmp_path):
    server.files["/short"] = lambda handler: handler.begin(200, {"Content-Length": 99})
    assert "404" in refusal(fetch, "/gone")
    assert "99 bytes before the end" in refusal(fetch, "/short")
    assert list(tmp_path.iterdir()) == []


def test_a_silent_server_times_out(server, fetch, monkeypatch):
    monkeypatch.setattr(downloads, "SILENCE_SECONDS", 0.05)
    over = threading.Event()
    server.files["/silent"] = lambda _: over.wait(30)
    assert "timed out" in refusal(fetch, "/silent")
    over.set()


def test_redirects_are_followed_without_the_users_credentials(server, fetch, monkeypatch, tmp_path):
    netrc = tmp_path / ".netrc"
    netrc.write_text("default login reviewer password canary\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    server.files["/moved"] = lambda handler: handler.begin(302, {"Location": "/regions.csv"})
    assert fetch("/moved").read_bytes() == BODY
    assert [headers["Authorization"] for _, headers in server.asked] == [None, None]


def test_a_local_file_is_not_a_download(tmp_path):
    (tmp_path / "local").write_bytes(BODY)
    message = refusal(downloads.fetch, (tmp_path / "local").as_uri(), SUM, tmp_path / "cache", ignore)
    assert "not an http" in message
