import base64
import datetime
import http.server
import json
import os
import threading

import pytest

from torchmatrix.base.errors import BadInput, MachineFault
from torchmatrix.environments.releases import Release, releases_of

JSON = "application/vnd.pypi.simple.v1+json"


@pytest.fixture
def index(monkeypatch, tmp_path):
    """A local server that pip is set to use. `pages` maps a path to (status, content type, text), or a list."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.logins.append(self.headers["Authorization"])
            answer = server.pages.get(self.path, (404, "text/html", ""))
            status, kind, text = answer.pop(0) if isinstance(answer, list) else answer
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    server.pages, server.logins, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    settings = {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": server.url, "no_proxy": "127.0.0.1"}
    for name, value in {**settings, "XDG_CONFIG_HOME": str(tmp_path), "NETRC": str(tmp_path / "netrc")}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    yield server
    server.shutdown()
    server.server_close()


def page(*names):
    return 200, "text/html", "".join(f'<a href="../files/{name}#sha256=0">{name}</a>' for name in names)


def test_json_gives_order_yanks_and_the_first_upload(index):
    files = [
        {"filename": "a_b-2.10.0-py3-none-any.whl", "yanked": True, "upload-time": "2026-03-02T01:02:03.4567Z"},
        {"filename": "a-b-2.10.0.tar.gz", "yanked": False, "upload-time": "2026-03-01T01:02:03Z"},
        {"filename": "a_b-2.9.0-1-cp310-cp310-linux_x86_64.whl", "yanked": "It was bad."},
        {"filename": "other-3.0.tar.gz"},
        {"filename": "a_b-1.x.tar.gz"},
    ]
    files = [{**file, "url": file["filename"], "hashes": {}} for file in files]
    index.pages["/a-b/"] = 200, JSON, json.dumps({"meta": {"api-version": "1.1"}, "name": "a-b", "files": files})

    assert releases_of("A_B") == [
        Release("2.9.0", True, None),
        Release("2.10.0", False, datetime.datetime(2026, 3, 1, 1, 2, 3, tzinfo=datetime.timezone.utc)),
    ]


def test_html_gives_yanks_and_drops_local_parts(index):
    links = '<a href="torch-2.1.0%2Bcpu-cp310-none-any.whl">x</a><a data-yanked href="torch-2.0.0.zip?y=/z">x</a>'
    index.pages["/torch/"] = 200, "text/html", links

    assert releases_of("torch") == [Release("2.0.0", True, None), Release("2.1.0", False, None)]


def test_the_first_index_that_has_the_package_answers(index, monkeypatch):
    index.pages.update({"/a/": page("a-1.zip"), "/extra/a/": page("a-2.zip"), "/extra/b/": page("b-3.zip")})
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{index.url}/extra/")

    assert [[release.version for release in releases_of(name)] for name in "ab"] == [["1"], ["3"]]


def test_uv_settings_win_over_pips(index, tmp_path):
    index.pages.update({"/a/": page("a-1.zip"), "/uv/a/": page("a-2.zip")})
    (tmp_path / "uv.toml").write_text(f'[[index]]\nurl = "{index.url}/uv"\ndefault = true')

    assert releases_of("a")[0].version == "2"


def test_a_folder_of_wheels_serves_without_an_index(index, monkeypatch, tmp_path):
    (tmp_path / "a-1.0-py3-none-any.whl").touch()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))

    assert releases_of("a") == [Release("1.0", False, None)] and index.logins == []


@pytest.mark.parametrize("answer", [(503, "text/html", ""), (200, JSON, "{"), (200, JSON, '{"files": [1]}')])
def test_a_failing_index_is_the_machines_fault_and_its_password_is_not_shown(index, monkeypatch, answer):
    index.pages["/a/"] = answer
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("//", "//me:s%40cret@"))

    with pytest.raises(MachineFault) as fault:
        releases_of("a")

    assert "cret" not in str(fault.value)
    assert set(index.logins) == {f"Basic {base64.b64encode(b'me:s@cret').decode()}"}


def test_an_index_that_fails_once_is_asked_again(index):
    index.pages["/a/"] = [(503, "text/html", ""), page("a-1.tar.gz")]

    assert releases_of("a") == [Release("1", False, None)]


def test_an_unknown_package_is_bad_input(index):
    with pytest.raises(BadInput, match="no package a"):
        releases_of("a")
