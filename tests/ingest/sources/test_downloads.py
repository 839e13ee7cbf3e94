import hashlib
import json
import sys
from http.server import BaseHTTPRequestHandler

import pytest
from helpers import convert, kaggle_files, labels_of, serving, zipped

from dogs_cats import UserError

ARCHIVE = zipped(kaggle_files())


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr("google.resumable_media._helpers.calculate_retry_wait", lambda *_: (0, 0))


@pytest.mark.parametrize("resumes", [True, False])
def test_a_dropped_download_is_tried_again_from_where_it_stopped(resumes, cache):
    starts, piece = [], len(ARCHIVE) // 7 + 1

    class Flaky(BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * resumes
            starts.append(start)
            self.send_response(503 if len(starts) == 1 else 206 if start else 200)
            self.send_header("Content-Range", f"bytes {start}-{len(ARCHIVE) - 1}/{len(ARCHIVE)}")
            self.send_header("Content-Length", str(len(ARCHIVE) - start))
            self.end_headers()
            self.wfile.write(ARCHIVE[start:][: piece if resumes or len(starts) < 4 else None])

    with serving(Flaky) as address:
        records = convert(f"{address}/a.zip", sha256=hashlib.sha256(ARCHIVE).hexdigest())
    assert len(labels_of(records)) == 20
    assert starts == ([0, *range(0, len(ARCHIVE), piece)] if resumes else [0] * 4)


@pytest.fixture
def site(cache):
    requests = []

    class Site(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            body = b"<html>Sign in" if "login" in self.path else ARCHIVE
            self.send_response(404 if "absent" in self.path else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:999] if "cut" in self.path else body)

    with serving(Site) as address:
        yield address, requests


def test_a_url_is_downloaded_once_and_checked(site):
    address, requests = site
    for _ in range(2):
        records = convert(f"{address}/my pets.zip", sha256=hashlib.sha256(ARCHIVE).hexdigest())
        assert len(labels_of(records)) == 20
    assert requests == ["/my%20pets.zip"]


@pytest.mark.parametrize(
    ("name", "checksum", "message"),
    [
        ("cut", None, "ended at 999"),
        ("absent", None, "404"),
        ("login", None, "login page"),
        ("a", "0" * 64, "checksum"),
    ],
)
def test_a_failed_download_leaves_no_file(name, checksum, message, site, cache):
    with pytest.raises(UserError, match=message):
        convert(f"{site[0]}/{name}.zip", sha256=checksum)
    assert list((cache / "downloads").iterdir()) == []


@pytest.fixture
def kaggle(cache, tmp_path, monkeypatch):
    """Kaggle's real client, with a stand-in for its server. Returns what the server was sent."""
    environment = pytest.importorskip("kagglesdk.kaggle_env")
    received = []

    class Kaggle(BaseHTTPRequestHandler):
        def answer(self, status, body=b"{}", kind="application/json", **headers):
            self.send_response(status)
            headers |= {"Content-Type": kind, "Content-Length": len(body)}
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            self.answer(200, ARCHIVE, "application/zip")

        def do_PUT(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.answer(200)

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.append(body)
            if b"unaccepted" in body:
                self.answer(403)
            elif "Download" in self.path:
                self.answer(302, Location=f"{address}/data.zip")
            elif "StartSubmissionUpload" in self.path:
                self.answer(200, json.dumps({"token": "t", "createUrl": f"{address}/up"}).encode())
            else:
                self.answer(200, b'{"ref": 7, "message": "done"}')

    with serving(Kaggle) as address:
        for name in list(environment._env_to_endpoint):
            monkeypatch.setitem(environment._env_to_endpoint, name, address)
        variables = {
            "HOME": tmp_path,
            "KAGGLE_CONFIG_DIR": tmp_path,
            "KAGGLE_USERNAME": "u",
            "KAGGLE_KEY": "k",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.delenv("KAGGLE_API_TOKEN", raising=False)
        yield received


def test_a_kaggle_slug_is_fetched_by_kaggles_client(kaggle):
    assert len(labels_of(convert("kaggle:dogs-vs-cats"))) == 20
    assert b"dogs-vs-cats" in kaggle[0]


def test_unaccepted_rules_get_their_own_message(kaggle):
    with pytest.raises(UserError, match=r"Accept the competition's rules at .*/unaccepted/rules"):
        convert("kaggle:unaccepted")


def test_missing_credentials_get_their_own_message(kaggle, monkeypatch):
    monkeypatch.delenv("KAGGLE_USERNAME")
    monkeypatch.delenv("KAGGLE_KEY")
    for name in [name for name in sys.modules if name.partition(".")[0] == "kaggle"]:
        monkeypatch.delitem(sys.modules, name)  # the client remembers who signed in
    with pytest.raises(UserError, match=r"no credentials.*KAGGLE_API_TOKEN"):
        convert("kaggle:dogs-vs-cats")


def test_a_missing_client_names_the_extra(cache, monkeypatch):
    monkeypatch.setitem(sys.modules, "kaggle", None)
    with pytest.raises(UserError, match=r"\.\[kaggle\]"):
        convert("kaggle:dogs-vs-cats")


def test_a_submission_is_uploaded_only_when_asked(kaggle, trained, command, tmp_path):
    out = tmp_path / "s.csv"
    assert command("submit", trained, "--out", out).status == 0
    assert kaggle == []
    assert command("submit", trained, "--out", out, "--upload").status == 0
    assert out.read_bytes() in kaggle
    assert b"dogs-vs-cats-redux-kernels-edition" in kaggle[-1]
