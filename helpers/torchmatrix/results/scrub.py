"""The one place where text is cleaned. All that torchmatrix stores or publishes passes through it.

`without_secrets` removes passwords, keys and tokens, and serves text that stays with its owner, such as the terminal's.
`scrub` also removes what identifies a machine or a person, and serves results and pages.
`without_own_names` and `for_the_public` then remove whatever might, for a file that its owner gives away.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import getpass
import os
import re
import socket
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from torchmatrix.machine.allocation import find_allocation
from torchmatrix.results.record import Result

T = TypeVar("T")

HIDDEN = "<secret>"
# A model's vocabulary has tokens too, such as pad_token, and those are settings.
_OF_A_VOCABULARY = "pad|eos|bos|unk|cls|sep|mask|start|end|next|per|special|placeholder|image|stop|first|last"
_SECRET_NAME = (
    r"(?:passw(?:or)?d|passphrase|secret|credentials?|amz-signature|(?:api|access|secret|private|account|auth|wandb|hub)"
    r"[_.-]?key(?:[_-]id)?|(?:hub|hf|auth|access|api)token|(?<![a-z])"
    + "".join(f"(?<!{word}[_-])" for word in _OF_A_VOCABULARY.split("|"))
    + "token)"
)
_SECRET_VARIABLE = re.compile(rf"(?:{_SECRET_NAME}|_pass|_pat)$", re.IGNORECASE)
_VALUE = (
    r"""(?P<secret>(?<=')[^'\n]{1,500}|(?<=")[^"\n]{1,500}|(?!(?:None|True|False|str)\b)[^\s'"&,;)\]}<=-][^\s'"&]*)"""
)
_SECRETS = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # A key may hold slashes, and a password an @. So all up to the URL's last @ goes, if a colon comes first.
        r"""://(?P<secret>[^\s/@:]{0,200}:(?!\d+/\S*/@)\S{0,500}|[^\s/@'"]{16,500})@(?=[\w\[{<$-])""",
        r"""['"](?P<secret>[^\s'"]{0,200}\.\.\.[^\s'"]{0,200})@(?=\w)""",  # such a URL, as pytest shortens it
        rf"""(?:{_SECRET_NAME}|[?&;](?:sig|signature|key|pwd))"""
        rf"""(?:['"] ?[:=] ?|=| [:=] (?=['"])|: (?=['"]|\S*\d))['"]?{_VALUE}""",
        rf"""(?<![\w-])--[\w.-]{{0,60}}?{_SECRET_NAME}(?: +|['"], )['"]?{_VALUE}""",
        r"""\b(?:authorization['"]?: ['"]?\w+|bearer) (?P<secret>[\w.~+/=-]{8,})""",
        # Tokens that their issuers mark: Hugging Face, GitHub, GitLab, Slack, W&B, PyPI, OpenAI, AWS, and any JWT.
        r"(?-i:(?<![A-Za-z0-9])(?P<secret>(?:hf|gh[opsur])_[A-Za-z0-9]{16,}|A[KS]IA[A-Z0-9]{16}"
        r"|(?:github_pat_|glpat-|xox[abp]-|wandb_v1_|pypi-Ag|sk-)[\w-]{20,}|eyJ[\w-]{8,500}\.[\w-]{8,}\.[\w-]*))",
    )
)
_MAY_HOLD_A_SECRET = re.compile(r"[@_=:-]|bearer|A[KS]IA|eyJ", re.IGNORECASE)
_SHORTEST_SECRET = 8  # that is looked for by its value. A shorter one could be an ordinary word

# Links in the libraries' own messages. Any other URL may name a private host.
_PUBLIC_SITES = r"(?:github\.com|(?:\w+\.)?pytorch\.org|lightning\.ai|numpy\.org)/"
_URL = re.compile(
    rf"(?<![A-Za-z\d])[A-Za-z][A-Za-z\d+]{{0,40}}://(?!{_PUBLIC_SITES})(?:{HIDDEN}|[^\s'\"`)>\]]|\](?!$|\s))+"
)
_PATH = re.compile(r"(?<![\w./:<>\]])(?:\.\./)*(?:\.\.)?/(?:[^\s/'\"`:,;()\[\]]+/)+[^\s/'\"`:,;()\[\]]*")
_HOME = re.compile(r"(?<!\w)(?:/home|/Users)/[\w.@-]+|(?<![\w.>])/root(?=/)")
_ENDS_A_PATH = re.compile(r"[\s'\"`:,;()\[\]]")
_ADDRESS = re.compile(r"\[(?!127\.)\d{1,3}(?:\.\d{1,3}){3}\]|\b(?!127\.)\d{1,3}(?:\.\d{1,3}){3}(?=:\d)")
_ENVIRONMENT = re.compile(r"environ\(\{.*")
_TERMINAL_STYLE = re.compile(r"\x1b\[[\d;]*m")  # torch puts bold type in some of its messages
_ROOTS = re.compile(r".*/(?:site-packages|scenarios|lib/python[\d.]+|(?=torchmatrix/(?:kit|ranks|plugin)/))/?")
# As names of users or hosts these identify nobody, and as words they are common in tracebacks.
_ORDINARY = {"root", "user", "runner", "localhost", "test", "tests", "torch", "python", "rank", "main", "model"}
_LONGEST_IN_PUBLIC = 5_000
_NOT_IN_PUBLIC = tuple(
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in (
        (r"[^\t\n -~]", "?"),
        (r"""(?:<path>|(?<![\w)\]])~[\w.-]*)/[^\s'"`:,;()\[\]]*|(?<![^\s'"`=(\[])/[a-z._][\w./-]*""", "<path>"),
        (r"<name>(?:\.[\w-]+)+", "<name>"),  # a host's domain
        (r"(?<![\w.+-])[\w.+-]+@[a-z][\w.-]+", "<name>"),
        (r"(?<![\w.])(?!127\.)\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)", "<address>"),
        (r"(?<![\w:])[\da-f]{2,4}(?::[\da-f]{0,4}){2,6}:[\da-f]{1,4}(?![\w:])(?:%\w+)?", "<address>"),  # IPv6, MAC
        (r"\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b", "<uuid>"),
    )
)
# Fields of records that hold a name or a digest of ours, which a user's name may equal by chance.
_NOT_FREE_TEXT = {"id", "versions", "target", "variant", "subject", "known_issue", "features", "modules", "hardware"}
_NOT_FREE_TEXT |= {"declared", "packages", "extra_pins", "exception", "issue"}
_NEEDS_NO_CLEANING = {*_NOT_FREE_TEXT, "scenarios", "outcome", "observed", "evidence", "seconds"}


def without_secrets(text: str) -> str:
    """Secrets are known by their place, by their shape, or by being among this process's variables and arguments."""
    for secret in _known_secrets(tuple(sys.argv)):
        text = text.replace(secret, HIDDEN)
    for pattern in _SECRETS if _MAY_HOLD_A_SECRET.search(text) else ():
        text = pattern.sub(_hide, text)
    return text


def scrub(value: T, folders: Iterable[object] = ()) -> T:
    """A copy of a record, or of text, with no secret, host name, user name, absolute path, URL or environment.

    `folders` are known to occur in it. Only so can a path be told from its sentence, if it holds a space or a bracket.
    """
    private = [name for name in _own_names() if len(name) > 2]
    pattern = re.compile(rf"(?<![\w-])(?:{'|'.join(map(re.escape, private))})(?![\w-])" if private else "$^.")
    known = {*map(str, folders), os.path.expanduser("~"), tempfile.gettempdir()}
    odd = sorted((folder for folder in known if _ENDS_A_PATH.search(folder)), key=len, reverse=True)

    def without_places(text: str) -> str:
        for folder in odd:
            text = text.replace(folder, _ENDS_A_PATH.sub("_", folder))
        return _anonymous(text)

    def clean(text: str) -> str:
        return pattern.sub("<name>", without_places(text))

    cleaned = in_all_text(value, clean)
    if isinstance(value, Result):

        def clean_id(id_: str) -> str:
            """Known issues name a shipped scenario, so it stays as it is where a user is named like one, as adam is."""
            test, bracket, parameters = id_.partition("[")
            return clean(id_) if value.subject else test + bracket + without_places(parameters)

        ids = _clean_ids([each.id for each in value.scenarios], clean_id)
        scenarios = tuple(dataclasses.replace(each, id=id_) for each, id_ in zip(cleaned.scenarios, ids))
        cleaned = dataclasses.replace(cleaned, scenarios=scenarios)
    return cast(T, cleaned)


def without_own_names(value: T) -> T:
    """Also in another case, and as a part of a name such as alice-env. One of one or two letters only as a word."""
    names = [
        rf"(?<![a-z]){re.escape(name)}(?![a-z])" if len(name) > 2 else rf"(?<![\w-]){re.escape(name)}(?![\w-])"
        for name in _own_names()
    ]
    pattern = re.compile("|".join(names) or "$^.", re.IGNORECASE)
    return cast(T, in_all_text(value, lambda text: pattern.sub("<name>", text)))


def for_the_public(text: str) -> str:
    """It needs no knowledge of the machine, and changes nothing when it is applied again."""
    for _ in range(5):  # a removal, or the cut, can uncover the next
        before, text = text, _anonymous(text[:_LONGEST_IN_PUBLIC])
        for pattern, replacement in _NOT_IN_PUBLIC:
            text = pattern.sub(replacement, text)
        if text == before:
            return text
    return "<left out>"


def scrub_stored(data: dict[str, Any]) -> bool:
    """Cleans a result file's contents in place, whichever release and machine wrote it. Says if that changed them."""
    scenarios = data["scenarios"] if isinstance(data.get("scenarios"), list) else []
    changed = False
    for record in (each for each in (data, *scenarios) if isinstance(each, dict)):
        for key in record.keys() - _NEEDS_NO_CLEANING:
            if (cleaned := _in_entry(key, record[key], _anonymous)) != record[key]:
                record[key], changed = cleaned, True
    named = [each for each in scenarios if isinstance(each, dict) and isinstance(each.get("id"), str)]
    ids = [each["id"] for each in named]
    if ids == list(map(_anonymous, ids)):
        return changed
    for scenario, id_ in zip(named, _clean_ids(ids, _anonymous)):
        scenario["id"] = id_
    return True


def in_all_text(value: Any, clean: Callable[[str], str]) -> Any:
    """A copy of a record, or of plain data, with `clean` applied to each piece of free text."""
    if type(value) is str:
        return clean(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [field.name for field in dataclasses.fields(value) if field.name not in _NOT_FREE_TEXT]
        return dataclasses.replace(value, **{name: in_all_text(getattr(value, name), clean) for name in fields})
    if isinstance(value, dict):
        return {key: _in_entry(key, item, clean) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(in_all_text(item, clean) for item in value)
    return value


def _own_names() -> list[str]:
    """Of this host and this user, the longest first."""
    names = {socket.gethostname(), socket.gethostname().partition(".")[0]}
    names.update(allocation.hosts if (allocation := find_allocation()) else ())
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        names.add(getpass.getuser())
    return sorted(names - _ORDINARY - {""}, key=len, reverse=True)


def _in_entry(key: object, item: Any, clean: Callable[[str], str]) -> Any:
    return HIDDEN if isinstance(item, str) and _names_a_secret(str(key)) else in_all_text(item, clean)


@functools.lru_cache(maxsize=1 << 12)
def _names_a_secret(name: str) -> bool:
    return bool(re.search(f"{_SECRET_NAME}$", name, re.IGNORECASE))


@functools.lru_cache(maxsize=1 << 16)  # cells repeat each other's ids and messages
def _anonymous(text: str) -> str:
    text = without_secrets(_ENVIRONMENT.sub("environ(...)", _TERMINAL_STYLE.sub("", text)))
    text = _HOME.sub("/home/user", _URL.sub("<url>", text))
    return _ADDRESS.sub("<address>", _PATH.sub(_shorten, text))


def _clean_ids(ids: list[str], clean: Callable[[str], str]) -> list[str]:
    """Two that differed only in what was removed stay apart, by a number."""
    taken: Counter[str] = Counter()
    cleaned = {}
    for id_ in sorted(set(ids), key=lambda id_: (clean(id_) != id_, id_)):
        taken[text := clean(id_)] += 1
        cleaned[id_] = text if taken[text] == 1 else f"{text}#{taken[text]}"
    return [cleaned[id_] for id_ in ids]


def _hide(found: re.Match[str]) -> str:
    start, end = (place - found.start() for place in found.span("secret"))
    return found[0][:start] + HIDDEN + found[0][end:]


@functools.cache
def _known_secrets(arguments: tuple[str, ...]) -> list[str]:
    """The longest first, since one may hold another."""
    values = {value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name) and value[:1] != "/"}
    texts = [" ".join(arguments), *(value for value in os.environ.values() if "://" in value)]
    found = {each["secret"] for text in texts for pattern in _SECRETS for each in pattern.finditer(text)}
    values |= found | {secret.partition(":")[2] for secret in found}
    return sorted((value for value in values if len(value) >= _SHORTEST_SECRET), key=len, reverse=True)


def _shorten(path: re.Match[str]) -> str:
    """Keeps the part of a path that is the same on every machine."""
    root = _ROOTS.match(path[0])
    return path[0][root.end() :] if root else "<path>/" + path[0].rpartition("/")[2]
