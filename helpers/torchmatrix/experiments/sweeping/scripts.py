"""Prints a program as a script. What runs is that script, so what a user is shown is what was measured."""

from __future__ import annotations

import fnmatch
import functools
import re
import types
from collections.abc import Collection
from pathlib import Path

import jinja2

from torchmatrix.experiments.sweeping.programs import Program, Space

WATCHES = ("hook", "saved")  # what takes many lines to record, and is left out of a script that does not need it
_STANDARD_MODULES = ("copy", "json", "os", "pathlib", "random", "sys", "tempfile", "time")
_FRAME = "program.py.jinja"


@functools.cache
def _template(text: str) -> jinja2.Template:
    """A line that starts with % is a statement. Jinja's own line statements would swallow the blank lines after one."""
    sources = {_FRAME: Path(__file__).with_name(_FRAME).read_text("utf-8"), "": f"% extends {_FRAME!r}\n{text}"}
    loader = jinja2.DictLoader({name: re.sub(r"(?m)^%(.*)", r"{% \1 %}", each) for name, each in sources.items()})
    return jinja2.Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True).get_template("")


def script_of(
    space: Space, program: Program, watched: Collection[str] = WATCHES, seed: int = 0, nudge: float = 0
) -> str:
    """`nudge` scales the first weights, to show how far rounding alone can move what follows."""
    choices = dict(sorted(program))

    def arguments(call: str, positional: str = "", **usual: object) -> str:
        own = {key.partition(".")[2]: code for key, code in choices.items() if key.startswith(f"{call}.")}
        given = space.calls[call].given if call in space.calls else {}
        named = {**given, **{name: code for name, code in usual.items() if code}, **own}
        texts = [*filter(None, [positional]), *(f"{name}={code}" for name, code in named.items())]
        return ", ".join(texts)

    body = _template(space.family.template).render(
        imports=space.family.imports,
        kind=types.SimpleNamespace(**{name: choices.get(name, "") for name in space.family.kinds}),
        ranks=int(choices.get("ranks", 1)),
        has=lambda pattern: bool(fnmatch.filter(choices, pattern)),
        chosen=lambda slot: [name for name, call in space.calls.items() if call.slot == slot and name in choices],
        path=lambda name: space.calls[name].path,
        arguments=arguments,
        watched=watched,
        seed=seed,
        nudge=nudge,
    )
    used = (name for name in _STANDARD_MODULES if re.search(rf"(?<![\w.]){name}\.\w", body))
    return "".join(f"import {name}\n" for name in used) + body
