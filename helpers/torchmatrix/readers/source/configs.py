"""YAML configs of LightningCLI and Hydra, in which a mapping stands for a call."""

from __future__ import annotations

import re

import yaml

from torchmatrix.readers.source.facts import Call, Facts, Mention, Value

_DEEPEST, _MOST_NODES = 30, 50_000
_NAMES_THE_CLASS = ("class_path", "_target_")
_WORDS: dict[str, object] = {"true": True, "false": False, "null": None, "~": None, "": None}


def read_config(text: str, file: str, facts: Facts) -> None:
    """Raises ValueError. Nodes are read, and not objects, so that no tag is acted on."""
    if not re.search(r"trainer|class_path|_target_|ckpt_path", text):
        return
    try:
        depth = 0
        for event in yaml.parse(text := text.expandtabs(4), Loader=yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEEPEST:
                raise ValueError(f"it is nested over {_DEEPEST} deep")
        waiting = [("", node) for node in yaml.compose_all(text, Loader=yaml.BaseLoader)]
    except yaml.YAMLError as error:
        raise ValueError(f"it is not valid YAML: {getattr(error, 'problem', 'a control character')}") from None
    seen = set()  # an alias is the same node again
    for key, node in waiting:  # grows
        if len(waiting) > _MOST_NODES:
            raise ValueError(f"it has over {_MOST_NODES:,} entries")
        if id(node) in seen or isinstance(node, yaml.ScalarNode):
            continue
        seen.add(id(node))
        entries = _entries(node)
        waiting += entries.items() if entries else [("", item) for item in node.value if isinstance(item, yaml.Node)]
        _read_mapping(key, entries, f"{file}:{node.start_mark.line + 1}", facts)


def _read_mapping(key: str, entries: dict[str, yaml.Node], place: str, facts: Facts) -> None:
    named = next((str(entries[each].value) for each in _NAMES_THE_CLASS if _is_scalar(entries.get(each))), "")
    given = _entries(entries.get("init_args")) if "class_path" in entries else entries
    if name := named or ("Trainer" if key == "trainer" and entries else ""):
        arguments = {each: _value(node) for each, node in given.items() if each[:1] != "_" and each != "defaults"}
        facts.calls.append(Call(name, place, arguments))
        facts.mentions.append(Mention(name, place))
    if "ckpt_path" in entries and "trainer" in entries:
        facts.calls.append(Call("fit", place, {"ckpt_path": _value(entries["ckpt_path"])}))
    if "seed_everything" in entries and _value(entries["seed_everything"]).literal is not False:
        facts.calls.append(Call("seed_everything", place, {"workers": Value.of(True)}))  # as LightningCLI calls it
        facts.mentions.append(Mention("seed_everything", place))


def _entries(node: yaml.Node | None) -> dict[str, yaml.Node]:
    own = (
        {key.value: value for key, value in node.value if _is_scalar(key)} if isinstance(node, yaml.MappingNode) else {}
    )
    merged = own.pop("<<", None)
    return (
        {**{k.value: v for k, v in merged.value if _is_scalar(k)}, **own}
        if isinstance(merged, yaml.MappingNode)
        else own
    )


def _is_scalar(node: yaml.Node | None) -> bool:
    return isinstance(node, yaml.ScalarNode)


def _value(node: yaml.Node) -> Value:
    if isinstance(node, yaml.SequenceNode) and all(map(_is_scalar, node.value)):
        return Value.of([_value(item).literal for item in node.value])
    if not isinstance(node, yaml.ScalarNode):
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        names = (_entries(item).get(key) for item in items for key in _NAMES_THE_CLASS)
        return Value(" ".join(each.value for each in names if isinstance(each, yaml.ScalarNode)), is_built=True)
    text = node.value
    if "${" in text or text == "???":  # Hydra fills it in
        return Value(text)
    if not node.style and text.lower() in _WORDS:
        return Value.of(_WORDS[text.lower()])
    if not node.style and re.fullmatch(r"-?\d{1,18}(\.\d*)?(e-?\d{1,3})?", text):
        return Value.of(int(text) if text.lstrip("-").isdigit() else float(text))
    return Value.of(text)
