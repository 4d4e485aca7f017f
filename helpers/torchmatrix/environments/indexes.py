"""Where packages come from: the user's pip and uv settings, and their choice of torch build."""

from __future__ import annotations

import configparser
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from torchmatrix.base.errors import BadInput

_UV_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_CONFIG_FILE")


def pip_settings_for_uv(environ: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Variables and arguments that make uv follow pip's settings, which it does not read. uv's own settings win."""
    pip = _pip_settings(environ)
    variables: dict[str, str] = {}
    arguments: list[str] = []
    if "proxy" in pip and not any(name.lower() in ("https_proxy", "all_proxy") for name in environ):
        variables.update(HTTP_PROXY=pip["proxy"], HTTPS_PROXY=pip["proxy"])
    for setting, variable in (
        ("cert", "SSL_CERT_FILE"),
        ("client-cert", "SSL_CLIENT_CERT"),
        ("trusted-host", "UV_INSECURE_HOST"),
    ):
        if setting in pip and variable not in environ:
            variables[variable] = " ".join(pip[setting].split())
    if _uv_names_an_index(environ):
        return variables, arguments
    if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        arguments = ["--no-index", *(f"--find-links={place}" for place in pip.get("find-links", "").split())]
    elif "index-url" in pip or "extra-index-url" in pip:
        # uv takes each package from the first index that has it. The main one leads, because an extra index or a
        # folder of wheels often holds another build of torch, which would not match the lock's hashes.
        *first, last = [pip.get("index-url", "https://pypi.org/simple"), *pip.get("extra-index-url", "").split()]
        variables.update({"UV_DEFAULT_INDEX": last, **({"UV_INDEX": " ".join(first)} if first else {})})
    return variables, arguments


def torch_build_arguments(build: str) -> list[str]:
    """uv's arguments for a build of torch: cpu, cu118 and the like, an index URL, or a folder of wheels."""
    if not build:
        return []
    if re.fullmatch(r"cpu|xpu|cu\d+|rocm[\d.]+", build):
        return [f"--torch-backend={build}"]
    if "://" in build:
        return [f"--index={build}", "--index-strategy=unsafe-first-match"]
    if Path(build).is_dir():
        return [f"--find-links={Path(build).resolve()}"]
    raise BadInput(
        f"{build!r} is not a torch build. Give cpu, a CUDA such as cu126, an index URL or a folder of wheels."
    )


def _pip_settings(environ: Mapping[str, str]) -> dict[str, str]:
    system = [Path(folder, "pip/pip.conf") for folder in environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")]
    user = [Path(os.path.expanduser("~/.pip/pip.conf")), config_home(environ) / "pip/pip.conf"]
    chosen = environ.get("PIP_CONFIG_FILE", "")
    files = [*system, Path("/etc/pip.conf"), *user, Path(sys.prefix, "pip.conf"), Path(chosen)]
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read([] if chosen == os.devnull else files, encoding="utf-8-sig")
    except (configparser.Error, UnicodeError) as error:
        raise BadInput(f"Cannot read pip's settings: {error}. Check them with `pip config debug`.") from None
    entries = [item for section in ("global", "install") if section in parser for item in parser[section].items()]
    entries += [(name[4:], value) for name, value in environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value.strip() for name, value in entries if value.strip()}


def _uv_names_an_index(environ: Mapping[str, str]) -> bool:
    files = [Path("uv.toml"), config_home(environ) / "uv/uv.toml", Path("/etc/uv/uv.toml")]
    configured = any(path.is_file() and "index" in path.read_text(errors="replace") for path in files)
    return configured or any(environ.get(name) for name in _UV_INDEX_VARIABLES)


def config_home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
