"""Behaviours of Python that its version does not tell, because distributions backport fixes. Each cell records them."""

from __future__ import annotations

import urllib.parse


def _rejects_bracketed_ipv4() -> bool:
    try:
        urllib.parse.urlsplit("tcp://[127.0.0.1]:1")
    except ValueError:
        return True
    return False


QUIRKS = {"rejects-bracketed-ipv4": _rejects_bracketed_ipv4}
