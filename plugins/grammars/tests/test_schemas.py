"""The forms that a schema may take, and the documents that it then allows."""

import dataclasses
import subprocess
import sys
import types
from importlib.metadata import version
from typing import Annotated, Literal

import numpy as np
import pydantic
import pytest
from transformers import AutoTokenizer

import samplers
from integration_tests.conformance import tokens
from samplers_grammars import Choice, Grammar, JsonSchema


@pytest.fixture(scope="module")
def allows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    tokens.write(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)

    def follow(rule, text):
        batch = samplers.Batch(tokenizer)
        batch.add(0, rule, prompt=[tokens.START])
        for token in [*tokens.encode(text), tokens.END]:
            if batch.process(np.zeros((1, tokens.SIZE), np.float32), [0])[0, token] != 0:
                return False
            batch.extend(0, [token])
        return True

    return follow


class Closed(pydantic.BaseModel):
    a: int = 0


class Open(pydantic.BaseModel, extra="allow"):
    inner: Closed | None = None


@dataclasses.dataclass
class Plain:
    a: int = 0


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]


class Outer(pydantic.BaseModel):
    closed: Closed | None = None
    open: Open | None = None
    plain: Plain | None = None
    counts: dict[str, int] = {}
    again: "Outer | None" = None
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")] | None = None


MODEL = [
    ('{"closed": {"a": 1}}', True),
    ('{"z": 1}', False),
    ('{"closed": {"z": 1}}', False),
    ('{"open": {"z": 1}}', True),
    ('{"open": {"inner": {"z": 1}}}', False),
    ('{"plain": {"a": 1}}', True),
    ('{"plain": {"z": 1}}', False),
    ('{"counts": {"z": 1}}', True),
    ('{"counts": {"z": "1"}}', False),
    ('{"again": {"again": {}}}', True),
    ('{"again": {"z": 1}}', False),
    ('{"pet": {"kind": "dog"}}', True),
    ('{"pet": {"kind": "cow"}}', False),
]


@pytest.mark.parametrize(("text", "is_allowed"), MODEL)
def test_a_model_is_closed_unless_it_allows_extra_keys(allows, text, is_allowed):
    assert allows(JsonSchema(Outer), text) == is_allowed


INTEGER_A = {"properties": {"a": {"type": "integer"}}}
DOCUMENTS = [
    (True, '[1, {"a": null}]', True),
    ("true", "nothing", False),
    (pydantic.RootModel[dict[str, int]], '{"z": 1}', True),
    ({"properties": {"a": False}}, '{"a": 1}', False),
    (INTEGER_A, '{"a": 1, "z": "x"}', True),
    (INTEGER_A, '{"a": 1, "a": "x"}', False),
    ({"const": "\x01é"}, r'"\u0001é"', True),
    ({"type": "string"}, r'"é\n\"\\/"', True),
    (INTEGER_A, '{"a":  1}', False),
    (INTEGER_A, ' {"a": 1}', False),
    (INTEGER_A, '{"a": 1}\n', False),
    ({"$defs": {"a/b c": {"const": 1}}, "$ref": "#/$defs/a~1b%20c"}, "1", True),
    ({"$defs": {"a": {"$anchor": "one", "const": 1}}, "$ref": "#one"}, "2", False),
    ({"const": {"$ref": "x", "x-guidance": 1}}, '{"$ref": "x", "x-guidance": 1}', True),
    ({"properties": {"$ref": {"const": 1}}}, '{"$ref": 1}', True),
    ({"const": 1, "title": "t", "examples": [{"typo": 1}], "x-a": 1, "_b": 2}, "1", True),
]


@pytest.mark.parametrize(("schema", "text", "is_allowed"), DOCUMENTS)
def test_documents(allows, schema, text, is_allowed):
    assert allows(JsonSchema(schema), text) == is_allowed


@pytest.mark.skipif(
    [*map(int, version("llguidance").split(".")[:2])] < [1, 9], reason="it cannot forbid escapes"
)
def test_a_declared_key_cannot_pass_as_another_by_an_escape(allows):
    assert not allows(JsonSchema(INTEGER_A), r'{"\u0061": "x"}')


def test_a_vast_forced_run_is_not_worked_out(allows):
    vast = {"type": "array", "items": {"const": "a" * 3000}, "minItems": 1000}
    doubling = "".join(f"r{n}: r{n + 1} r{n + 1}\n" for n in range(40))
    schema = JsonSchema({"anyOf": [vast, {"type": "null"}]})
    grammar = Grammar(f'start: "[" r0 | "null"\n{doubling}r40: "{"a" * 500}"')
    for rule in (schema, grammar):
        assert allows(rule, "null")
        assert not allows(rule, "[]")


def test_whitespace_is_bounded_in_a_grammars_schemas(allows):
    rule = Grammar('start: "=" a\na: %json {"type": "array"}')
    assert allows(rule, "=[1, 2]")
    assert not allows(rule, "=[1,  2]")


@pytest.mark.parametrize("option", ['a"b\\', "é😀", "%json {", "a\nb\x7f"])
def test_an_option_is_taken_literally(allows, option):
    assert allows(Choice([option, "other"]), option)


def test_every_form_of_a_schema_gives_one_rule():
    forms = [{"type": "null"}, types.MappingProxyType({"type": "null"}), ' {"type":\n"null"}']
    assert {str(JsonSchema(form)) for form in forms} == {"""json_schema('{"type":"null"}')"""}


@pytest.mark.parametrize("schema", [Outer, True, {"enum": ["it's", '\\"\n', "é😀", 1.0, 1e-7]}])
def test_a_chain_survives_its_text(schema):
    chain = JsonSchema(schema, after="'") | samplers.MinP(0.1)
    assert samplers.parse(str(chain)) == chain


def test_importing_the_rules_loads_no_engine():
    code = "import sys, samplers_grammars; assert not {'llguidance', 'jsonschema'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
