"""The signs by which a known issue is told in a user's training: how it shows, and what that training must use."""

from __future__ import annotations

import re
from dataclasses import dataclass

from torchmatrix.errors import did_you_mean

SHOWS_AS = (
    "initial-weights",
    "data",
    "mode",
    "random-state",
    "gradients",
    "learning-rate",
    "update",
    "buffers",
    "outputs",
    "saved",
)


@dataclass(frozen=True)
class Use:
    name: str  # "Class", of which there must be an instance, or "Class.attribute"
    value: str = ""
    equal: bool = True


def parse_use(text: str, where: str) -> Use:
    shape = re.fullmatch(r"\s*(\w+(?:\.\w+)*)\s*(?:([=!])=\s*(\S+)\s*)?", text)
    if shape is None:
        raise ValueError(f"{text!r} in {where} is not a use. Write Class, or Class.attribute != value.")
    return Use(shape[1], shape[3] or "", shape[2] != "!")


def parse_shows_as(text: str, where: str) -> str:
    if text not in SHOWS_AS:
        raise ValueError(f"'shows-as' in {where} cannot hold {text!r}. {did_you_mean(text, SHOWS_AS)}")
    return text
