"""conda's environment.yml."""

from __future__ import annotations

import re

import yaml

from torchmatrix.base.errors import BadInput
from torchmatrix.readers.conda import read_spec
from torchmatrix.readers.listing import CONDA_ENVIRONMENT, Listing
from torchmatrix.readers.requirements import RequirementsReader

# An export of a thousand packages takes 60 kB, four levels and no alias.
_LARGEST = 300_000
_DEEPEST = 20
_MOST_ALIASES = 8


def read_environment(listing: Listing, text: str) -> None:
    listing.kind = CONDA_ENVIRONMENT
    for item in _items(_compose(listing.source, text), "dependencies"):
        if isinstance(item, yaml.ScalarNode):
            read_spec(listing, item.value, _where(listing, item))
            listing.resolved |= bool(re.fullmatch(r"python=[\d.]+=\w+", item.value.lower()))  # `conda env export`
        lines = [(line.value.strip(), _where(listing, line)) for line in _items(item, "pip") if _is_text(line)]
        RequirementsReader(listing).read(lines, listing.folder)


def _compose(source: str, text: str) -> yaml.Node | None:
    """Nodes, not objects: no tag is acted on, and 3.10 stays text."""
    if len(text) > _LARGEST:
        raise BadInput(f"{source} is far larger than any conda environment. Give the output of `conda list`.")
    depth = aliases = 0
    text = text.expandtabs(4)
    try:
        for event in yaml.parse(text, Loader=yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            aliases += isinstance(event, yaml.AliasEvent)
            if depth > _DEEPEST or aliases > _MOST_ALIASES:
                cause = "is nested too deeply" if depth > _DEEPEST else "has too many YAML aliases"
                raise BadInput(f"{source} {cause} for a conda environment. Write its dependencies as a plain list.")
        node: yaml.Node | None = yaml.compose(text, Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", "it has a control character")
        raise BadInput(f"{source}{f', line {mark.line + 1}' if mark else ''} is not valid YAML: {problem}.") from None
    return node


def _items(mapping: yaml.Node | None, key: str) -> list[yaml.Node]:
    pairs = mapping.value if isinstance(mapping, yaml.MappingNode) else []
    lists = [value for name, value in pairs if _is_text(name) and name.value.lower() == key]
    return [item for found in lists if isinstance(found, yaml.SequenceNode) for item in found.value]


def _is_text(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode)


def _where(listing: Listing, node: yaml.Node) -> str:
    return f"{listing.source}, line {node.start_mark.line + 1}"
