"""Who may talk to the servers, and how the commands start and end."""

import importlib.util
import mimetypes
import re
import signal
import socket
import sys
from http.server import BaseHTTPRequestHandler

import pytest
import requests
from helpers import finish, rows, serving, spawn, write_tree

from dogs_cats.web.label import tokens
from dogs_cats.web.listener import HttpListener


def split(address):
    """The site, and its token."""
    return address.split("?token=")


@pytest.fixture
def opened(sitting, tinted):
    tinted(2)
    return sitting("photos")


def test_another_site_can_neither_read_photos_nor_write_labels(opened, address, tab, tmp_path):
    url, token = split(printed := address(opened))

    class OtherSite(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    script = """async ([api, query]) => {
      const image = Object.assign(new Image(), {src: `${api}/photo?file=0.jpg&${query}`});
      const post = {method: "POST", mode: "no-cors", body: new Blob(['{"name": "x"}'])};
      await fetch(`${api}/classes/add?${query}`, post).catch(() => {});
      const tries = await Promise.allSettled([image.decode(), fetch(`${api}/status?${query}`)]);
      return tries.map((each) => each.status);
    }"""
    given = [f"{url}api", f"token={token}"]
    with serving(OtherSite) as other:
        assert tab(other).evaluate(script, given) == ["rejected"] * 2
    assert not (tmp_path / "labels.csv").exists()
    assert tab(printed).evaluate(script, given) == ["fulfilled"] * 2


@pytest.mark.parametrize(
    "headers",
    [{"Host": "other.example"}, {"Origin": "http://other.example"}, {"Origin": "null"}],
)
def test_requests_in_another_sites_name_are_refused(headers, opened, address):
    url, token = split(address(opened))
    add = f"{url}api/classes/add?token={token}"
    assert requests.post(add, json={"name": "a"}, headers=headers).status_code == 403
    assert requests.post(add, json={"name": "b"}).ok and opened.book.standing.classes == ("b",)


def test_scripts_and_styles_keep_their_types_whatever_the_system_says(opened, address):
    wanted = {"js": "text/javascript", "css": "text/css"}
    for suffix in wanted:
        mimetypes.add_type("text/plain", f".{suffix}")  # as Windows's registry often does
    url, _ = split(address(opened))
    for suffix, kind in wanted.items():
        assert requests.get(f"{url}pages/common.{suffix}").headers["Content-Type"].startswith(kind)


def test_no_route_reads_a_file_outside_the_source(opened, address, tmp_path):
    url, token = split(address(opened))
    photo = f"{url}api/photo?token={token}"
    write_tree(tmp_path, {"outside.jpg": (tmp_path / "photos" / "0.jpg").read_bytes()})
    for file, status in {
        "0.jpg": 200,
        "../outside.jpg": 400,
        tmp_path / "outside.jpg": 400,
    }.items():
        reply = requests.get(photo, {"file": str(file)})
        assert reply.status_code == status
    assert requests.get(f"{url}pages/..%2Fguard.py").status_code == 404


@pytest.mark.parametrize("on_loopback", [True, False])
def test_label_needs_its_token(on_loopback, opened, address, tab, monkeypatch):
    monkeypatch.setattr(HttpListener, "is_loopback", on_loopback)
    plain, token = split(url := address(opened))
    add = f"{plain}api/classes/add"
    assert requests.post(add, json={"name": "a"}).status_code == 403
    assert not requests.get(url).cookies
    for route in ("", "api/status", "api/photo?file=0.jpg"):
        for given in (None, "é", token[:-1]):
            assert requests.get(plain + route, {"token": given}).status_code == 403
    tab(url).wait_for_function("() => document.querySelector('.card img')?.naturalWidth > 0")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_a_token_comes_from_a_secret_that_no_other_account_can_read(cache):
    first = tokens.lasting("photos")
    assert first == tokens.lasting("photos") != tokens.lasting("others")
    (cache / ".label-secret").chmod(0o644)
    assert tokens.lasting("photos") != first
    (cache / ".label-secret").unlink()
    assert tokens.lasting("photos") != first


@pytest.mark.parametrize("name", ["label", "serve"])
def test_a_port_in_use_and_a_missing_extra_are_named(name, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = command(name, tmp_path, "--port", port)
    assert result.status == 2 and f"Port {port} on 127.0.0.1 is in use" in result.err
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert importlib.util.find_spec("uvicorn") is None
    result = command(name, tmp_path)
    assert result.status == 2 and "pip install '.[web]'" in result.err


@pytest.mark.long
@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_a_killed_label_keeps_its_decisions_and_the_next_one_ends_cleanly(tinted, tmp_path):
    tinted(2)
    labels, no_model = tmp_path / "labels.csv", ("model={name: resnet18, weights: missing}",)
    token = None
    for number, stop in enumerate((signal.SIGKILL, signal.SIGHUP)):
        process = spawn("label", tmp_path / "photos", *no_model, "--labels", labels, "--port", 0)
        try:
            url, printed = split(process.stdout.readline().split()[-1])
            token = token or printed  # as in a tab that stays open
            status = requests.get(f"{url}api/status?token={token}").json()
            assert url.startswith("http://127.0.0.1:") and status["waiting"]["teach"] == 2 - number
            change = {"file": f"{number}.jpg", "before": None, "after": ["", "dropped"]}
            assert requests.post(f"{url}api/decisions?token={token}", json={"changes": [change]}).ok
        finally:
            process.send_signal(stop)
            result = finish(process)
    assert result.status == 143 and re.search(r"To train: \S*dogs-cats train", result.err)
    assert [row[0] for row in rows(labels)] == ["file", "0.jpg", "1.jpg"]
