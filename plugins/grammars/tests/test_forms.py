"""GBNF, quotes, tags, long choices, and schema parts that forbid nothing."""

import argparse
import pickle
import random
import re

import llguidance.hf
import numpy as np
import pytest
from llguidance import LLMatcher, StructTag
from transformers import AutoTokenizer

import samplers
from integration_tests.conformance import tokens
from integration_tests.conformance.tokens import END, SIZE, encode
from samplers import Batch, SamplerError
from samplers.toolkit.command_line.chain_options import add_chain_options, chosen_chain
from samplers.toolkit.serving import Intake
from samplers_grammars import Choice, Grammar, JsonSchema, Quote, Tags


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    tokens.write(folder)
    return AutoTokenizer.from_pretrained(folder)


def live(batch):
    return np.flatnonzero(batch.process(np.zeros((1, SIZE), np.float32))[0] == 0).tolist()


@pytest.fixture
def allows(tokenizer):
    def follow(rule, text):
        batch = Batch(tokenizer)
        batch.add(0, rule)
        for token in [*encode(text), END]:
            if token not in live(batch):
                return False
            batch.extend(0, [token])
        return True

    return follow


def refused(message):
    return pytest.raises(SamplerError, match=re.escape(message))


GRAMMARS = [
    ('root ::= "yes" | "no"', ["yes", "no"], ["", "yesno"]),
    ('%llguidance {}\n\nstart: "yes" | "no"\n', ["yes", "no"], ["y"]),
    (
        '# a list\nroot ::= item+\nitem ::= "- " [^\\n\\u2028]+ "\\n"',
        ["- a\n- é\n"],
        ["- \u2028\n"],
    ),
    ('root ::= "(" root ")" | "x"', ["((x))"], ["(x"]),
    ('root ::= word "s"\nword ::= [a-z]+', ["cats", "ss"], ["cat"]),
    (r'root ::= "\u00e9\x41\u0022" [\u0061-\u0063] "\U0001F600"', ['éA"b😀'], ['éA"d😀']),
    ('root ::= "#." . # any', ["#.\n", "#.a"], ["#aa"]),
    ('root ::= "a"?', ["", "a"], ["aa"]),
    ('start: "a ::= b"', ["a ::= b"], ["b"]),
]


@pytest.mark.parametrize(("text", "good", "bad"), GRAMMARS, ids=range(len(GRAMMARS)))
def test_gbnf_and_its_conversion(allows, text, good, bad):
    assert [one for one in good + bad if allows(Grammar(text), one)] == good


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("root ::= missing", "'missing' not found"),
        ('a ::= "a"', "No 'root' rule"),
        ('root ::= "a', "the GBNF is invalid"),
        ("root ::= " + "(" * 5000, "64 levels"),
        ('root ::= "a"\n' * 1001, "1,000 rules"),
    ],
    ids=range(5),
)
def test_bad_gbnf_is_refused(text, message):
    with refused(message):
        Grammar(text)


def test_a_quote_is_a_run_of_whole_words(allows):
    good = ["The cat", "cat sat, then", "left.", "The cat sat, then left."]
    bad = ["he cat", "cat sa", "The sat", "dog"]
    assert [one for one in good + bad if allows(Quote("The cat sat, then left."), one)] == good


ITEMS = [
    {"begin": "<f=add>", "schema": {"type": "array", "uniqueItems": False}, "end": "</f>"},
    {"begin": "<f=not>", "schema": {"type": "boolean"}, "end": "</f>"},
    {"begin": "@@ ", "schema": {"const": "%json {"}, "end": ""},
]
TRIGGERS = ["<f=", "@@"]
CALLS = ["", "a <f é\n", "a<f=add>[1, 2]</f>b<f=not>true</f>", '<<f=not>true</f>@@ "%json {"x']
NO_CALLS = ["<f=", "<f=sub>", "<f=not>[]</f>", "<f=not>true", "<f=not>true</f>@@x", "@@@"]


def test_tags(allows):
    assert [one for one in CALLS + NO_CALLS if allows(Tags(ITEMS, TRIGGERS), one)] == CALLS


def test_tags_agree_with_llguidances_own(tokenizer):
    item, known = ITEMS[1], llguidance.hf.from_tokenizer(tokenizer)
    tag = StructTag(trigger="<f=", begin=item["begin"], grammar=item["schema"], end=item["end"])
    theirs, batch = LLMatcher(known, StructTag.to_grammar([tag])), Batch(tokenizer)
    batch.add(0, Tags([item], ["<f="]))
    plain = range(len(tokens.SPECIAL + tokens.MARKERS), SIZE)
    for token in encode("the <f<f=not>false</f> in"):
        expected = [one for one in plain if theirs.validate_tokens([one])]
        assert [one for one in live(batch) if one in plain] == expected
        batch.extend(0, [token])
        theirs.consume_token(token)


@pytest.mark.parametrize(
    ("items", "triggers", "message"),
    [
        (ITEMS, ["<f="], "in items[2], begin must start with exactly one trigger"),
        (ITEMS, ["<", *TRIGGERS], "starts with 2 of"),
        (ITEMS, ["x", *TRIGGERS], "starts with the trigger 'x'"),
        ([{"begin": "a", "schema": {}}], ["a"], "the keys must be"),
        ([{"begin": "a", "schema": {}, "end": None}], ["a"], "end must be a string"),
        ([{"begin": "a", "schema": {"typo": 1}, "end": ""}], ["a"], "'typo' at $"),
        ([{"begin": "a", "schema": {"minProperties": 2}, "end": ""}], ["a"], "'minProperties'"),
        ([{"begin": "a" * 100_001, "schema": {}, "end": ""}], ["a"], "100,000 bytes"),
        (ITEMS * 43, TRIGGERS, "1 to 128"),
    ],
    ids=range(9),
)
def test_bad_tags_are_refused(items, triggers, message):
    with refused(message):
        Tags(items, triggers)


@pytest.mark.parametrize("build", [lambda: Quote('a "b"', "x"), lambda: Tags(ITEMS, TRIGGERS)])
def test_the_rules_are_values_that_a_server_takes(build):
    chain = build() | samplers.MinP(0.1)
    assert samplers.parse(str(chain)) == chain == pickle.loads(pickle.dumps(chain))
    assert hash(build()) == hash(build())
    assert "effort=1" in str(Intake("min_p top_k top_p").chain_for({"samplers": str(chain)}, {}))


INT64 = {"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1}
IDLE = [
    ({"type": "object", "propertyNames": {"type": "string"}}, '{"a": 1}', "1"),
    ({"type": "array", "uniqueItems": False}, "[1, 1]", "1"),
    ({"type": "array", "uniqueItems": True, "maxItems": 1}, "[1]", "[1, 1]"),
    ({"anyOf": [{"not": {}}, {"type": "string"}]}, '"a"', "1"),
    (INT64, "5", str(2**63)),
    (INT64, str(-(9 * 10**18)), str(-(2**63) - 1)),
    ({"type": "null", "not": False, "if": {"const": 1}, "minContains": 2}, "null", "1"),
    ({"type": "object", "dependentRequired": {"a": []}, "unevaluatedProperties": {}}, "{}", "1"),
    ({"const": {"uniqueItems": False}}, '{"uniqueItems": false}', "{}"),
    ({"anyOf": [False, {"const": 1}, {"const": 2}], "$ref": "#/anyOf/1"}, "1", "2"),
]


@pytest.mark.parametrize(("schema", "good", "bad"), IDLE, ids=range(len(IDLE)))
def test_parts_that_forbid_nothing_are_accepted(allows, schema, good, bad):
    assert allows(JsonSchema(schema), good)
    assert not allows(JsonSchema(schema), bad)


@pytest.mark.parametrize(
    "schema",
    [
        {"propertyNames": {"type": "string", "maxLength": 1}},
        {"if": {"const": 1}, "else": False},
        {"contains": {}},
        {"dependentRequired": {"a": ["b"]}},
    ],
    ids=str,
)
def test_parts_that_forbid_something_are_still_refused(schema):
    with pytest.raises(SamplerError):
        JsonSchema(schema)


def test_a_long_choice_allows_what_starts_an_option(tokenizer):
    dice = random.Random(0)
    options = ["".join(dice.choices("theinré ", k=dice.randint(1, 9))) for _ in range(100_000)]
    whole = {option.encode() for option in options}
    starts = {option[:n] for option in whole for n in range(1, len(option) + 1)}
    spellings = [
        bytes.fromhex(name[3:5]) if name in tokens.BYTES else name.replace("▁", " ").encode()
        for name in tokens.IDS
    ]
    batch, output = Batch(tokenizer), []
    batch.add(0, Choice(options) | samplers.Temperature(1))
    for _ in range(100):
        text = b"".join(spellings[token] for token in output)
        expected = [t for t, own in enumerate(spellings) if text + own in starts]
        assert live(batch) == [END] * (text in whole) + expected
        if expected:
            output.append(dice.choice(expected))
            batch.extend(0, output[-1:])
        else:
            del output[dice.randrange(len(output)) :]
            batch.rewind(0, len(output))


@pytest.mark.parametrize(
    ("options", "message"),
    [(["a"] * 100_001, "1 to 100,000"), (["a" * 10**6] * 11, "10,000,000 bytes")],
    ids=range(2),
)
def test_a_choice_past_its_limits_is_refused(options, message):
    with refused(message):
        Choice(options)


@pytest.mark.parametrize(
    ("options", "message"),
    [(["a"] * 1001, "at most 1,000 non-empty"), (["a" * 100_001], "at most 100,000 bytes")],
    ids=range(2),
)
def test_a_server_takes_no_long_choice(options, message):
    with refused(message):
        Intake("min_p top_k top_p").chain_for({"samplers": str(Choice(options))}, {})


def test_choices_from_a_file(tmp_path):
    names, file = [f"näme number {n}" for n in range(100_000)], tmp_path / "names.txt"
    add_chain_options(parser := argparse.ArgumentParser(), "store")
    options = parser.parse_args(["--choices", str(file), "--chain", ""])
    with refused("No such file"):
        chosen_chain(options)
    file.write_bytes("\r\n".join([*names, "", ""]).encode("utf-8-sig"))
    assert list(chosen_chain(options)) == [Choice(names)]
