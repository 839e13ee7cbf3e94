import hashlib
import json
import shutil
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest
from helpers import convert, kaggle_files, labels_of, serving, zipped

from dogs_cats import UserError, load_config
from dogs_cats.base.text import public_url
from dogs_cats.kaggle import client
from dogs_cats.sources.files import downloads, locations

ARCHIVE = zipped(kaggle_files())


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr("urllib3.Retry.sleep", lambda *_: None)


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


MONDAY, TUESDAY = "Mon, 01 Jan 2024 00:00:00 GMT", "Tue, 02 Jan 2024 00:00:00 GMT"


@pytest.fixture
def file():
    """What a server has. A test changes it between requests."""
    return SimpleNamespace(body=ARCHIVE, headers={}, status=200, cut=None, requests=0, answers={})


@pytest.fixture
def host(file, cache):
    over = threading.Event()

    class Host(BaseHTTPRequestHandler):
        def do_GET(self):
            file.requests += 1
            if file.status == "silent":
                over.wait()
            if file.status in ("silent", "hangs up"):
                return
            same = self.headers.get("If-None-Match", "") == file.headers.get("ETag")
            self.send_response_only(304 if same and file.status == 200 else file.status)
            for name, value in (file.headers | {"Content-Length": len(file.body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if same else file.body[: file.cut])

    with serving(Host) as address:
        yield address
        over.set()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"ETag": '"1"'}, {"ETag": '"2"'}),
        ({"Last-Modified": TUESDAY}, {"Last-Modified": MONDAY}),
        ({"Last-Modified": MONDAY, "Date": MONDAY}, {"Last-Modified": MONDAY, "Date": TUESDAY}),
        ({}, {}),
    ],
)
def test_a_changed_file_is_fetched_again_and_the_old_copy_stays(before, after, host, file):
    file.body, file.headers = b"old", before
    old = downloads.fetch(f"{host}/a.zip", None)
    file.body, file.headers = b"new", after
    assert downloads.fetch(f"{host}/a.zip", None).read_bytes() == b"new"
    assert old.read_bytes() == b"old"


@pytest.mark.parametrize("headers", [{"ETag": '"1"'}, {"Last-Modified": MONDAY}, {}])
def test_an_unchanged_file_keeps_its_records(headers, host, file, capsys):
    file.headers = headers
    first = convert(f"{host}/a.zip")
    file.cut = 0 if headers else None  # so that a needless download fails
    assert convert(f"{host}/a.zip").folder == first.folder
    assert file.requests == 2
    assert "out of date" not in capsys.readouterr().err


@pytest.mark.parametrize("status", ["silent", "hangs up", 403, 503])
def test_the_copy_stands_in_for_a_server_after_one_try(status, host, file, capsys, monkeypatch):
    monkeypatch.setattr("dogs_cats.sources.files.downloads.SECONDS_TO_ANSWER", 0.2)
    copy = downloads.fetch(f"{host}/a.zip", None)
    file.status = status
    assert downloads.fetch(f"{host}/a.zip", None) == copy
    assert "may be out of date" in capsys.readouterr().err
    assert file.requests <= 2


def test_a_changed_file_that_fails_to_arrive_is_an_error_and_loses_nothing(host, file):
    file.headers = {"ETag": '"1"'}
    copy = downloads.fetch(f"{host}/a.zip", None)
    file.headers, file.cut = {"ETag": '"2"'}, 99
    with pytest.raises(UserError, match="ended at 99"):
        downloads.fetch(f"{host}/a.zip", None)
    file.status = 503
    assert downloads.fetch(f"{host}/a.zip", None) == copy
    assert copy.read_bytes() == ARCHIVE


def test_a_copy_without_a_note_is_kept_if_it_is_the_servers_file(host, cache):
    copy = downloads.fetch(f"{host}/a.zip", None)
    written = copy.stat().st_ctime_ns
    shutil.rmtree(next(cache.glob(f"downloads/*/{downloads.NOTE}")).parent)
    assert downloads.fetch(f"{host}/a.zip", None) == copy
    assert copy.stat().st_ctime_ns == written


def test_a_command_asks_once(host, file):
    with downloads.asking_once():
        assert downloads.fetch(f"{host}/a.zip", None) == downloads.fetch(f"{host}/a.zip", None)
    assert file.requests == 1


def test_queries_tell_files_apart_and_a_new_signature_does_not(host, file):
    file.headers = {"Last-Modified": MONDAY}
    paths = {}
    for query, file.body in (("id=1", b"one"), ("id=2", b"two"), ("id=1&sig=new", b"one")):
        paths[query] = downloads.fetch(f"{host}/get?{query}", None)
    assert paths["id=1"] == paths["id=1&sig=new"]
    for query, body in (("id=1", b"one"), ("id=2", b"two")):
        assert downloads.fetch(public_url(f"{host}/get?{query}"), None).read_bytes() == body
    with pytest.raises(UserError, match="give the full address"):
        downloads.fetch(public_url(f"{host}/get?id=3"), None)
    assert file.requests == 3


@pytest.mark.parametrize("location", ["/loop?sig=SECRET", "http://[?sig=SECRET", "x:/?sig=SECRET"])
def test_a_failed_redirect_shows_no_secret(location, host, file):
    file.status, file.headers, file.body = 302, {"Location": location}, b""
    with pytest.raises(UserError, match="Could not download") as raised:
        downloads.fetch(f"{host}/my pets.zip?name=my pets&sig=SECRET", None)
    assert "SECRET" not in str(raised.value)


def test_a_refused_connection_is_named_without_the_secret(cache, caplog):
    with serving(type("Gone", (BaseHTTPRequestHandler,), {})) as address:
        url = f"{address}/a.zip?sig=SECRET"
    with pytest.raises(UserError, match="refused") as raised:
        downloads.fetch(url, None)
    assert "SECRET" not in str(raised.value) + caplog.text


@pytest.mark.parametrize(
    ("path", "name"),
    [("s/SECRET/pets.zip", "pets.zip"), ("SECRET", "download"), ("test_SECRET.tgz", "test.tgz")],
)
def test_a_secret_in_the_path_names_nothing_and_its_copy_is_found(path, name, host, file, cache):
    url = f"{host}/{path}"
    copy = downloads.fetch(url, None)
    assert copy.name == name
    assert "SECRET" not in locations.short_name(url)
    assert not any(b"SECRET" in note.read_bytes() for note in cache.rglob(downloads.NOTE))
    assert downloads.fetch(public_url(url), None) == copy
    with pytest.raises(UserError, match="give the full address"):
        downloads.fetch(public_url(url.replace("SECRET", "ANOTHER")), None)
    assert file.requests == 1


def test_a_run_that_is_named_for_the_end_of_a_url_keeps_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs" / "x7Yq9").mkdir(parents=True)
    assert locations.short_name("https://host/files/x7Yq9.zip") == "x7Yq9"


@pytest.mark.long
def test_no_file_or_message_of_a_run_holds_a_secret(host, train, command, cache, tmp_path):
    url = host.replace("//", "//ann:SECRET1@") + "/s/SECRET5/SECRET6?sig=SECRET2#SECRET3"
    run = tmp_path / "run"
    results = [train(f"data.source={url}", "max_train_steps=1")]
    results.append(train(f"data.source={url.replace('SECRET2', 'SECRET4')}", "max_train_steps=2"))
    assert not run.with_name("run.old-1").exists()
    shutil.rmtree(cache / "records")
    results.append(command("submit", run, "--out", tmp_path / "s.csv"))
    results.append(command("train", "--config", run / "config.yaml"))
    results.append(command("cache", "--json"))
    results.append(command("evaluate", run, url))
    for path in [*tmp_path.rglob("*"), *cache.rglob("*")]:
        assert "SECRET" not in path.name
        assert path.is_dir() or b"SECRET" not in path.read_bytes(), path

    saved = run / "config.yaml"  # as releases wrote it
    saved.write_text(saved.read_text().replace(load_config(saved).data.source, url))
    other = shutil.copytree(run, tmp_path / "other")
    (other / "config.yaml").write_text(saved.read_text().replace("sig=", "token="))
    results.append(command("compare", run, other))
    assert "data.source" in results[-1].out
    assert [result.status for result in results] == [0, 0, 0, 0, 0, 2, 0]  # no image is new
    assert "SECRET" not in repr(results)


@pytest.fixture
def kaggle(cache, file, tmp_path, monkeypatch):
    """Kaggle's real client, with a stand-in for its server. Returns what the server was sent."""
    from kagglesdk import kaggle_env as environment

    received, over = [], threading.Event()

    class Kaggle(BaseHTTPRequestHandler):
        def answer(self, status, body=b"{}", kind="application/json", **headers):
            self.send_response(status)
            headers |= {"Content-Type": kind, "Content-Length": len(body)}
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            self.answer(file.status, file.body, "application/zip", **file.headers)

        def do_PUT(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.answer(200)

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.append(body)
            if file.status == "silent":
                over.wait()
            elif answer := file.answers.get(self.path.rpartition("/")[2]):
                self.answer(*answer)
            elif b"unaccepted" in body:
                self.answer(403)
            elif "Download" in self.path:
                self.answer(302, Location=f"{address}/data.zip?sig=SECRET")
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
        over.set()


def test_a_kaggle_slug_is_fetched_by_kaggles_client(kaggle):
    assert len(labels_of(convert("kaggle:dogs-vs-cats"))) == 20
    assert b"dogs-vs-cats" in kaggle[0]


@pytest.mark.parametrize("source", ["kaggle:pets", "kaggle:ann/pets"])
def test_a_kaggle_source_follows_its_file(source, kaggle, file, capsys):
    file.body, file.headers = b"old", {"Last-Modified": TUESDAY}
    old = downloads.fetch(source, None)
    file.body = b"new"  # not read, as the headers are the same
    assert downloads.fetch(source, None) == old
    file.headers = {"Last-Modified": MONDAY}
    assert downloads.fetch(source, None).read_bytes() == b"new"
    assert "out of date" not in capsys.readouterr().err
    file.status = 400
    assert downloads.fetch(source, None).read_bytes() == b"new"
    said = capsys.readouterr().err
    assert "may be out of date" in said
    assert "SECRET" not in said


def test_the_copy_stands_in_for_a_silent_kaggle(kaggle, file, capsys, monkeypatch):
    copy = downloads.fetch("kaggle:pets", None)
    monkeypatch.setattr(downloads, "SECONDS_TO_ANSWER", 0.2)
    file.status = "silent"
    assert downloads.fetch("kaggle:pets", None) == copy
    assert "may be out of date" in capsys.readouterr().err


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


LIMIT = "Your team has used its daily Submission allowance (5) today"


def as_json(**content):
    return json.dumps(content).encode()


@pytest.mark.parametrize("call", ["StartSubmissionUpload", "CreateSubmission"])
@pytest.mark.parametrize(
    "answer",
    [
        (400, as_json(error={"code": 400, "message": LIMIT, "status": "FAILED_PRECONDITION"})),
        (400, as_json(code=400, message=LIMIT)),
        (200, as_json(code=400, message=LIMIT)),
        (400, LIMIT.encode(), "text/plain"),
    ],
)
def test_the_daily_limit_is_told_in_kaggles_words(call, answer, kaggle, file, tmp_path):
    file.answers = {call: answer}
    (path := tmp_path / "s.csv").write_text("id,label\n")
    with pytest.raises(UserError) as raised:
        client.upload(path, "pets", "a try")
    assert str(raised.value).endswith(f'status 400: "{LIMIT}"')


@pytest.mark.parametrize(
    ("status", "remedy"),
    [(401, "Create a token"), (403, "/rules"), (404, "slug"), (429, "later"), (503, "later")],
)
def test_each_refusal_is_quoted_as_text_beside_its_remedy(status, remedy, kaggle, file):
    file.answers = {"DownloadDataFiles": (status, as_json(message="No\x1b[2J,\r\nsorry"))}
    with pytest.raises(UserError, match=remedy) as raised:
        downloads.fetch("kaggle:pets", None)
    assert r'"No\x1b[2J, sorry"' in str(raised.value)


@pytest.mark.parametrize("body", [b"<html>Bad gateway</html>", b"[]", b""])
def test_a_refusal_with_no_message_gives_its_status(body, kaggle, file):
    file.answers = {"DownloadDataFiles": (502, body, "text/html")}
    with pytest.raises(UserError, match=r"status 502\. Try again later"):
        downloads.fetch("kaggle:pets", None)


@pytest.fixture
def token(kaggle, monkeypatch):
    monkeypatch.delenv("KAGGLE_USERNAME")
    monkeypatch.delenv("KAGGLE_KEY")
    monkeypatch.setenv("KAGGLE_API_TOKEN", "dummy")


@pytest.mark.parametrize(
    ("answer", "said", "is_blamed"),
    [
        ((200, as_json(active=False)), "The token has expired", True),
        ((400, as_json(error={"message": "Token revoked"})), '"Token revoked"', True),
        ((401, as_json(error={"message": "Token revoked"})), '"Token revoked"', True),
        ((503, as_json(error={"message": "Maintenance"})), '"Maintenance"', False),
        ((200, b"<html>Hotel Wi-Fi</html>", "text/html"), "Check the network", False),
    ],
)
def test_a_token_is_blamed_only_if_kaggle_refuses_it(answer, said, is_blamed, token, file):
    file.answers = {"IntrospectToken": answer}
    with pytest.raises(UserError, match=said) as raised:
        downloads.fetch("kaggle:pets", None)
    assert ("Create a token" in str(raised.value)) == is_blamed


def test_with_no_network_a_token_is_not_blamed(token, file, monkeypatch):
    from kagglesdk.kaggle_env import _env_to_endpoint as endpoints

    file.answers = {"IntrospectToken": (200, as_json(active=True, username="ann"))}
    assert downloads.fetch("kaggle:pets", None).read_bytes() == ARCHIVE
    with socket.socket() as deaf:  # bound, but not listening
        deaf.bind(("127.0.0.1", 0))
        for name in list(endpoints):
            monkeypatch.setitem(endpoints, name, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(UserError, match=r"Check the network.*Connection refused") as raised:
            downloads.fetch("kaggle:birds", None)
    assert "token" not in str(raised.value)


def test_a_missing_client_names_the_extra(cache, monkeypatch):
    monkeypatch.setitem(sys.modules, "kaggle", None)
    with pytest.raises(UserError, match=r"\.\[kaggle\]"):
        convert("kaggle:dogs-vs-cats")


def test_a_submission_is_uploaded_only_when_asked(kaggle, trained, command, tmp_path):
    out = tmp_path / "s.csv"
    assert command("submit", trained, "--out", out).status == 0
    assert kaggle == []
    upload = ["--upload", "--competition", "pets"]
    assert command("submit", trained, "--out", out, *upload).status == 0
    assert out.read_bytes() in kaggle
    assert b"pets" in kaggle[-1]
