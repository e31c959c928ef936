"""What is refused when a rule is built, and what the message says."""

import json
import re
import socket

import pytest

from samplers import SamplerError
from samplers.toolkit import BoundedCache
from samplers_grammars import Grammar, JsonSchema, Regex, checks, engines

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


def refused(message):
    return pytest.raises(SamplerError, match=re.escape(message))


def keys(count):
    return {"properties": {f"k{n}": True for n in range(count)}}


def linked(count, link):
    steps = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}) for n in range(count)}
    return {"$ref": "#/$defs/d0", "$defs": {**steps, f"d{count}": {}}}


@pytest.fixture
def no_engine(monkeypatch):
    """Gives the sources that would have reached one."""
    seen = []
    monkeypatch.setattr(
        engines, "find", lambda name: engines.Engine(lambda s: seen.append(s) or 0, None)
    )
    monkeypatch.setattr(checks, "_compile_times", BoundedCache(0))
    return seen


def holding_itself():
    schema = {}
    schema["anyOf"] = [schema, schema]
    return schema


NO_SCHEMAS = [
    ('{"type": }', "line 1 column 10"),
    ('{"type": "null", "type": "array"}', "'type' is given twice"),
    ('{"const": NaN}', "cannot be written as JSON"),
    ({"const": "\ud800"}, "cannot be written as JSON"),
    ({"enum": {1}}, "it holds {1}"),
    ({"properties": {1: {}}}, "keys must be strings"),
    ("[" * 50_000, "64 levels"),
    (holding_itself(), "at most"),
    ([], "must be a JSON Schema"),
    (None, "must be a JSON Schema"),
    (False, "allows no output"),
    ({**DRAFT_4, "exclusiveMinimum": 1, "minimum": 0}, "'exclusiveMinimum' at $ is invalid"),
    ({**DRAFT_4, "exclusiveMinimum": True}, "'exclusiveMinimum' at $ is invalid"),
    ({**DRAFT_7, "prefixItems": [{}]}, "'prefixItems' at $ is no keyword of draft-07"),
    ({"$schema": "http://json-schema.org/draft-03/schema#"}, "'$schema' at $"),
    ({"maxlength": 1}, "Did you mean 'maxLength'?"),
    ({"anyOf": [{"$ref": "#"}, {}]}, "'$ref' at $.anyOf[0] leads back"),
    ({"$ref": "#/x-a", "x-a": {"typo": 1}}, "leads to no schema"),
    ({"$ref": "#/const", "const": {}}, "leads to no schema"),
    ({"$ref": "#/properties", "properties": {}}, "leads to no schema"),
    ({"items": {"$id": "other", "items": {"$ref": "#"}}}, "'$ref' at $.items.items is under"),
    ({"$defs": {"a": {"$anchor": "x"}, "b": {"$anchor": "x"}}}, "repeats the name"),
]


@pytest.mark.parametrize(("schema", "message"), NO_SCHEMAS, ids=range(len(NO_SCHEMAS)))
def test_the_message_says_what_is_wrong(schema, message):
    with refused(message):
        JsonSchema(schema)


KEYWORDS = [
    {"type": "text"},
    {"minLength": -1},
    {"required": "a"},
    {"required": ["a", "a"]},
    {"properties": {"a": 1}},
    {"items": [{}]},
    {"requierd": ["a"]},
    {"x-guidance": {"lenient": True}},
    {"$ref": "#/$defs/missing"},
    {"$ref": "#missing"},
    DRAFT_7,
    {"not": {}},
    {"uniqueItems": True},
    {"format": "colour"},
    {"pattern": "(?=a)"},
    {"oneOf": [{"minimum": 1}, {"minimum": 2}]},
    {"minProperties": 2},
    {"const": 2**53 + 1},
    {"maximum": 2**53 + 3},
]


@pytest.mark.parametrize("inner", KEYWORDS, ids=json.dumps)
def test_a_keyword_is_refused_by_name_and_path(inner):
    sound = {"oneOf": [{"type": "string", "format": "date"}, {"type": "null"}]}
    schema = {"properties": {"x": sound, "a b": {"items": inner}, "y": {"pattern": "a"}}}
    with refused(f'{next(iter(inner))!r} at $.properties["a b"].items '):
        JsonSchema(schema)


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef", "$recursiveRef"])
def test_a_reference_is_never_fetched(no_engine, tmp_path, keyword):
    (file := tmp_path / "schema.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"
        for target in (url, file.as_uri(), "schema.json#/a", ""):
            with refused(f"{keyword!r} at $.$defs.unused must start with '#'"):
                JsonSchema({"$id": url, "$schema": url, "$defs": {"unused": {keyword: target}}})
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert not no_engine


GRAMMARS = [
    ('start: %json {"$ref": "other.json"}', "in %json, '$ref' at $"),
    ('start: %json\n{"x-guidance": {"lenient": true}}', "in %json, 'x-guidance' at $"),
    ('start: %json {"minProperties": 2}', "'minProperties' at $"),
    ('start: %json {"type": }', "what follows %json is not JSON"),
    ('start: %json // hidden\n{"typo": 1}', "llguidance: "),
    ("start:" + f" %json {json.dumps(keys(700))}" * 3, "2,000 subschemas"),
    ('%llguidance {"no_forcing": true}\nstart: "a"', "%llguidance could"),
    ('{"grammars": [{"json_schema": {}}]}', "llguidance: "),
    ("start: missing", "missing"),
]


@pytest.mark.parametrize(("text", "message"), GRAMMARS, ids=range(len(GRAMMARS)))
def test_a_grammar_is_no_way_around_the_checks(text, message):
    with refused(message):
        Grammar(text)


def test_what_would_overflow_llguidances_stack_is_refused():
    with refused("llguidance: "):
        JsonSchema(linked(990, lambda inner: {"properties": {"a": inner}, "required": ["a"]}))


def test_what_would_take_llguidance_minutes_is_refused():
    with refused("llguidance: "):
        Regex("(?i)" + r"[\s\S]" * 1600)
