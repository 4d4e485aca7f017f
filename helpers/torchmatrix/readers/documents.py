"""Parts of a TOML or JSON document, in which anything may be missing or of another shape."""

from __future__ import annotations

from typing import Any


def with_plain_keys(value: Any) -> Any:
    """In lower case and with hyphens, however they were typed."""
    if isinstance(value, dict):
        return {key.lower().replace("_", "-").strip(): with_plain_keys(item) for key, item in value.items()}
    return [with_plain_keys(item) for item in value] if isinstance(value, list) else value


def table_at(value: Any, *keys: str) -> dict[str, Any]:
    return found if isinstance(found := _at(value, keys), dict) else {}


def list_at(value: Any, *keys: str) -> list[Any]:
    return found if isinstance(found := _at(value, keys), list) else []


def text_at(value: Any, *keys: str) -> str:
    return found.strip() if isinstance(found := _at(value, keys), str) else ""


def _at(value: Any, keys: tuple[str, ...]) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
