"""YAML as plain values, built from the parser's events.

`yaml.safe_load` puts no bound on nesting or aliases, lets the last of two equal keys win, and
follows YAML 1.1, in which `1e-4` is text, `010` is 8 and the word `no` is false.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from samplers import limits
from samplers.errors import SamplerError, quote
from samplers.settings.json_text import as_mapping, integer, too_deep

_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False, "-.inf": float("-inf")}
_INTEGER = re.compile(r"[-+]?[0-9]+")
_FLOAT = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_TEXT_TAG = "tag:yaml.org,2002:str"
_PLAIN_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("int", "float", "bool", "null")}
_TAGS = {None, _TEXT_TAG, *_PLAIN_TAGS, "tag:yaml.org,2002:seq", "tag:yaml.org,2002:map"}


def read_yaml(text: str) -> Any:
    try:
        events = iter(_expanded_events(text))
    except yaml.MarkedYAMLError as error:
        opened = error.context_mark
        context = f" ({error.context} from line {opened.line + 1})" if opened else ""
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SamplerError(f"Malformed YAML at line {line}: {error.problem}{context}.") from None
    except yaml.YAMLError:  # the only error without a line
        bad = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, bad.start() if bad else 0) + 1
        raise SamplerError(f"Malformed YAML at line {line}: a control character.") from None
    documents = [value for value in _values(events, depth=0) if value is not None]
    if len(documents) > 1:
        raise SamplerError("Expected one YAML document; found several, divided by '---'.")
    return documents[0] if documents else None


def _expanded_events(text: str) -> list[Any]:
    """Return the parser's events, with each alias replaced by the events that it stands for."""
    events: list[Any] = []
    unfinished: list[int] = []  # where each value that is still open starts
    anchors: dict[str | None, slice] = {}
    copied = 0
    for event in yaml.parse(text, _PARSER):
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _refusal(event, f"no finished value has the anchor {quote(event.anchor)}")
            copy = events[anchors[event.anchor]]
            copied += sum(1 + len(getattr(part, "value", "")) for part in copy)
            if copied > limits.TEXT_BYTES:
                raise _refusal(event, "its aliases expand to too much text")
            events += copy
        elif isinstance(event, yaml.NodeEvent | yaml.CollectionEndEvent):
            if isinstance(event, yaml.NodeEvent):
                unfinished.append(len(events))
            events.append(event)
            _refuse_decimal_comma(events[-4:])
            if not isinstance(event, yaml.CollectionStartEvent):
                start = unfinished.pop()
                anchors[events[start].anchor] = slice(start, len(events))
            if len(unfinished) > limits.NESTING:
                raise too_deep(_line(event))
    return events


def _refuse_decimal_comma(last: list[Any]) -> None:
    """Refuse `a: 0,9` in braces, which would be `a: 0` and then a key 9 with no value."""
    if len(last) < 4 or getattr(last[3], "value", None) != "" or last[3].style:
        return
    key, whole, fraction = (getattr(event, "value", "") for event in last[:3])
    if _INTEGER.fullmatch(whole) and fraction.isdigit() and _line(last[1]) == _line(last[2]):
        raise _refusal(last[1], f"write {quote(key)} with a decimal point and no comma")


def _values(events: Iterator[Any], depth: int) -> Iterator[Any]:
    """Yield the values up to the end of the list or mapping that is being read."""
    for event in events:
        if isinstance(event, yaml.CollectionEndEvent):
            return
        if event.tag not in _TAGS:
            raise _refusal(event, f"the tag {quote(event.tag)} is not plain data")
        if isinstance(event, yaml.ScalarEvent):
            yield _scalar(event)
            continue
        if depth >= limits.NESTING:  # aliases can nest deeper than the text does
            raise too_deep(_line(event))
        parts = list(_values(events, depth + 1))
        yield _mapping(event, parts) if isinstance(event, yaml.MappingStartEvent) else parts


def _mapping(event: Any, parts: list[Any]) -> dict[Any, Any]:
    if any(isinstance(key, list | dict) for key in parts[::2]):
        raise _refusal(event, "a list or a mapping is used as a key")
    mapping = as_mapping(zip(parts[::2], parts[1::2], strict=True))
    merged = mapping.pop("<<", [])
    for source in merged if isinstance(merged, list) else [merged]:
        if not isinstance(source, dict):
            raise _refusal(event, "'<<' takes mappings")
        for key, value in source.items():
            mapping.setdefault(key, value)
    return mapping


def _scalar(event: Any) -> Any:
    text = event.value
    if event.tag == _TEXT_TAG or (event.style and event.tag not in _PLAIN_TAGS):
        return text
    if _INTEGER.fullmatch(text):
        return integer(text)
    return float(text) if _FLOAT.fullmatch(text) else _WORDS.get(text.lower(), text)


def _refusal(event: Any, problem: str) -> SamplerError:
    return SamplerError(f"Refused YAML at line {_line(event)}: {problem}.")


def _line(event: Any) -> int:
    return event.start_mark.line + 1
