"""A package's releases, from the index that the user's uv or pip is set to use."""

from __future__ import annotations

import contextlib
import datetime
import functools
import os
import re
import ssl
import urllib.parse
import urllib.request
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import pypi_simple
import requests
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from urllib3.exceptions import InsecureRequestWarning
from urllib3.util import Retry

from torchmatrix.base.errors import BadInput, MachineFault
from torchmatrix.environments.indexes import config_home, pip_settings_for_uv
from torchmatrix.matrix.toml_file import reading

TIMEOUT = 60
_RETRY = Retry(total=3, backoff_factor=0.5, status_forcelist=(408, 429, 500, 502, 503, 504))  # as often as uv


@dataclass(frozen=True)
class Release:
    version: str  # without a local part such as +cpu; pre-releases are listed too
    yanked: bool  # every one of its files is
    uploaded: datetime.datetime | None  # of its first file, in UTC; None where the index does not say
    files: tuple[File, ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True)
class File:
    name: str
    url: str
    yanked: bool = False
    uploaded: datetime.datetime | None = None
    python: str = ""  # the range that it declares


def releases_of(name: str) -> list[Release]:
    """In ascending order, from the first index that has the package, as uv chooses it."""
    variables, arguments = pip_settings_for_uv(os.environ)
    settings = {**os.environ, **variables}
    project = canonicalize_name(name)
    links = [word.removeprefix("--find-links=") for word in arguments if word.startswith("--find-links=")]
    for page in links if arguments else [f"{index.rstrip('/')}/{project}/" for index in _indexes(settings)]:
        if releases := _releases(project, _files(page, project)):
            return releases
    raise BadInput(f"The index has no package {name}. Check its spelling, and the index settings: `pip config list`.")


def _indexes(settings: Mapping[str, str]) -> list[str]:
    """In the order in which uv asks them."""
    first = f"{settings.get('UV_INDEX', '')} {settings.get('UV_EXTRA_INDEX_URL', '')}".split()
    last = [settings[key] for key in ("UV_DEFAULT_INDEX", "UV_INDEX_URL") if settings.get(key)]
    home = config_home(settings)
    chosen = settings.get("UV_CONFIG_FILE")
    files = [Path(chosen)] if chosen else [Path("uv.toml"), home / "uv/uv.toml", Path("/etc/uv/uv.toml")]
    for path in filter(Path.is_file, files):
        with reading(path, 1) as data:
            for table in (data.get("pip", {}), data):
                for index in (each for each in table.get("index", []) if not each.get("explicit")):
                    (last if index.get("default") else first).append(index.get("url", ""))
                first += table.get("extra-index-url", [])
                last += filter(None, [table.get("index-url")])
    return [
        re.sub(r"^[\w.-]+=", "", index)
        for index in (*first, *(last or [pypi_simple.PYPI_SIMPLE_ENDPOINT])[:1])
        if index
    ]


def _files(page: str, project: str) -> list[File]:
    """Empty where the index lacks the package."""
    url = urllib.parse.urlsplit(page)
    if url.scheme not in ("http", "https"):
        return _local_files(Path(urllib.request.url2pathname(url.path) if url.scheme == "file" else page))
    public = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
    try:
        with connection(page) as session:
            answer = session.get(public, headers={"Accept": pypi_simple.ACCEPT_JSON_PREFERRED}, timeout=TIMEOUT)
        if answer.status_code == 404:
            return []
        answer.raise_for_status()
        if "json" not in answer.headers.get("Content-Type", ""):
            return _linked_files(answer.content, answer.url)
        packages = pypi_simple.ProjectPage.from_response(answer, project).packages
        return [File(p.filename, p.url, p.is_yanked, p.upload_time, p.requires_python or "") for p in packages]
    except (
        OSError,
        ValueError,
        pypi_simple.UnsupportedRepoVersionError,
        pypi_simple.UnsupportedContentTypeError,
    ) as error:
        raise MachineFault(
            f"Cannot read {public}: {str(error)[:300]}. Check the network and the index settings: `torchmatrix doctor`."
        ) from None


@contextlib.contextmanager
def connection(address: str) -> Iterator[requests.Session]:
    """With the login, the certificates and the proxy that uv would use for it."""
    url, settings = urllib.parse.urlsplit(address), {**os.environ, **pip_settings_for_uv(os.environ)[0]}
    insecure = {url.hostname, f"{url.hostname}:{url.port}"} & {*settings.get("UV_INSECURE_HOST", "").split()}
    login = (urllib.parse.unquote(url.username), urllib.parse.unquote(url.password or "")) if url.username else None
    proxy = settings.get(f"{url.scheme.upper()}_PROXY")
    with requests.Session() as session, warnings.catch_warnings():
        warnings.simplefilter("ignore", InsecureRequestWarning)
        session.mount(f"{url.scheme}://", requests.adapters.HTTPAdapter(max_retries=_RETRY))
        # On each request, since there they outrank the variables that requests reads.
        session.request = functools.partial(  # type: ignore[method-assign]
            session.request,
            auth=login,
            verify=not insecure and (settings.get("SSL_CERT_FILE") or ssl.get_default_verify_paths().cafile or True),
            cert=settings.get("SSL_CLIENT_CERT") or None,
            proxies={url.scheme: proxy} if proxy and not requests.utils.should_bypass_proxies(address, None) else {},
        )
        yield session


def _local_files(place: Path) -> list[File]:
    page = place if place.is_file() else place / "index.html"
    if page.is_file():
        return _linked_files(page.read_bytes(), page.absolute().as_uri())
    return [File(path.name, path.absolute().as_uri()) for path in place.glob("*")]


def _linked_files(html: bytes, page: str) -> list[File]:
    """From the links themselves, because some mirrors give upload times there, which no standard does."""
    return [
        File(
            urllib.parse.unquote(urllib.parse.urlsplit(link.url).path.rpartition("/")[2]),
            link.url,
            "data-yanked" in link.attrs,
            _time(link.get_str_attrib("data-upload-time")),
            link.get_str_attrib("data-requires-python") or "",
        )
        for link in pypi_simple.RepositoryPage.from_html(html, page).links
    ]


def _time(text: str | None) -> datetime.datetime | None:
    try:
        return msgspec.convert(text, datetime.datetime)
    except msgspec.ValidationError:
        return None


def _releases(project: str, files: list[File]) -> list[Release]:
    by_version: dict[Version, list[File]] = {}
    for file in files:
        with contextlib.suppress(InvalidVersion, pypi_simple.UnparsableFilenameError):
            name, version, kind = pypi_simple.parse_filename(file.name, project)
            if canonicalize_name(name) == project and kind in ("wheel", "sdist"):
                by_version.setdefault(Version(Version(version).public), []).append(file)
    return [
        Release(str(version), all(file.yanked for file in own), _first_upload(own), tuple(own))
        for version, own in sorted(by_version.items())
    ]


def _first_upload(files: list[File]) -> datetime.datetime | None:
    times = (file.uploaded for file in files if file.uploaded)
    return min((time if time.tzinfo else time.replace(tzinfo=datetime.timezone.utc) for time in times), default=None)
