"""The templates, which escape everything that they are given."""

from __future__ import annotations

import functools
import json
import shlex
from typing import Any

import jinja2

from torchmatrix.base.wording import count
from torchmatrix.matrix.known_issues import Harm
from torchmatrix.report import charts
from torchmatrix.report.squares import Flag, Grade, square_name
from torchmatrix.report.titles import title_of
from torchmatrix.results.record import Hardware


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("torchmatrix.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.globals.update(Flag=Flag, Grade=Grade, Harm=Harm, Hardware=Hardware, charts=charts)
    environment.filters.update(
        css=lambda member: member.name.lower().replace("_", "-"),
        json=json.dumps,
        shell=shlex.join,
        plain=title_of,
        counted=count,
        square_name=square_name,
    )
    return environment
