"""What a user's code must hold for a known issue to reach it. docs/maintaining/known-issues.md has the notation."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_SIGN = re.compile(
    r"(?P<maybe>maybe ?)?(?P<not>not )?"
    r"(?:def (?P<defined>\w+)(?:/(?P<arity>\d))?|(?P<set>\w+) = (?P<value>\S+)|import (?P<imported>\w+\.\w+)"
    r"|(?P<name>[\w.]+|\*)(?:\((?P<call>.*)\)(?: in (?P<within>\w+))?)?)?"
)
_CONDITION = re.compile(r"no (?P<absent>\w+)|(?P<argument>[\w.]+)(?: (?P<test>==|!=|~|!~|>|%) (?P<operand>\S+))?")


@dataclass(frozen=True)
class ArgumentTest:
    argument: str
    test: str  # "given", "absent", or one of == != ~ !~ > %
    operand: object = None


@dataclass(frozen=True)
class Sign:
    kind: str  # "mention", "import", "call", "definition", "assignment", or "unseen" for what no source can show
    name: str = ""  # with a package before it, as in fairscale.OSS, it must come from that package
    tests: tuple[ArgumentTest, ...] = ()
    value: object = None  # an assignment's, or a definition's number of parameters
    negated: bool = False
    only_maybe: bool = False
    within: str = ""  # the function in which a call must stand


class Trigger(tuple[tuple[Sign, ...], ...]):
    """Every part must hold, and any one sign of a part will do."""


def parse_trigger(parts: Sequence[str], shared: Mapping[str, str]) -> Trigger:
    """`shared` has the parts that a file names once, and uses as @name."""

    def signs(part: str) -> list[str]:
        texts = re.split(r"\s+\|\s+", part.strip())
        if unknown := next((text for text in texts if text.startswith("@") and text[1:] not in shared), None):
            raise ValueError(f"It uses {unknown}, which [parts] does not hold")
        return [
            each
            for text in texts
            for each in re.split(r"\s+\|\s+", shared.get(text[1:], text) if text[:1] == "@" else text)
        ]

    return Trigger(tuple(_sign(text.strip()) for text in signs(part)) for part in parts)


def _sign(text: str) -> Sign:
    try:
        if not text or not (shape := _SIGN.fullmatch(text)):
            raise ValueError
        flags = bool(shape["not"]), bool(shape["maybe"])
        if shape["defined"]:
            return Sign("definition", shape["defined"], (), int(shape["arity"]) if shape["arity"] else None, *flags)
        if shape["imported"]:
            return Sign("import", shape["imported"], (), None, *flags)
        if shape["set"]:
            return Sign("assignment", shape["set"], (), ast.literal_eval(shape["value"]), *flags)
        if shape["call"] is not None:
            tests = tuple(map(_test, filter(None, shape["call"].split(", "))))
            return Sign("call", shape["name"], tests, None, *flags, within=shape["within"] or "")
        return Sign("mention" if shape["name"] else "unseen", shape["name"] or "", (), None, *flags)
    except (ValueError, SyntaxError, re.error):
        raise ValueError(f"{text!r} is no part of a trigger, as Trainer(devices > 1) is") from None


def _test(text: str) -> ArgumentTest:
    if not (shape := _CONDITION.fullmatch(text)):
        raise ValueError
    if not (test := shape["test"]):
        return ArgumentTest(shape["absent"] or shape["argument"], "absent" if shape["absent"] else "given")
    read = re.compile if "~" in test else str if test == "%" else float if test == ">" else ast.literal_eval
    return ArgumentTest(shape["argument"], test, read(shape["operand"]))
