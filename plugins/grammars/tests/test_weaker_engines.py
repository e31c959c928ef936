"""outlines and LMFE: what they refuse, and that all they finish passes `jsonschema` or `re`."""

import gc
import json
import re
import weakref

import jsonschema
import numpy as np
import pytest
import referencing
from tokenizers import AddedToken

from benchmarks import schemas
from samplers import Batch, SamplerError
from samplers_grammars import JsonSchema, Regex, tokens
from samplers_grammars.engines import lmfe, outlines

both = pytest.mark.parametrize("engine", ["outlines", "lmfe"])
END = schemas.END
# Tokens that cross the parts of a document, where a real vocabulary finds an engine's faults.
LONG = [
    '",',
    '":',
    '"}',
    '."',
    'a"b',
    '\\"',
    '\\n"',
    ",}",
    ", ",
    '" ',
    "  ",
    "1.",
    "abc",
    "[]",
    "aé",
]
PIECES = (
    [bytes([byte]) for byte in range(256)] + [b"<end>", b"<|user|>"] + [t.encode() for t in LONG]
)
SPECIAL = 257


def new_tokenizer():
    core = schemas.byte_tokenizer().backend_tokenizer
    core.add_special_tokens([AddedToken("<|user|>")])  # missing from `all_special_ids`
    layout = json.loads(core.to_str())
    letters = {byte: letter for letter, byte in layout["model"]["vocab"].items()}
    for token, piece in enumerate(PIECES[END:], END):
        layout["model"]["vocab"]["".join(letters[byte] for byte in piece)] = token
    core = type(core).from_str(json.dumps(layout))
    return schemas.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")


@pytest.fixture(scope="module")
def tokenizer():
    return new_tokenizer()


def start(tokenizer, *rules, output=b""):
    batch = Batch(tokenizer, backend="array")
    for key, rule in enumerate(rules):
        batch.add(key, rule, output=list(output))
    return batch


def allowed(batch, key=0):
    row = batch.process(np.zeros((1, len(PIECES)), np.float32), [key])[0]
    return np.flatnonzero(row == 0).tolist()


def walks(tokenizer, rule, count=6):
    """Finished texts. The walk favours the tokens that JSON is made of, and sometimes goes back."""
    weights = np.ones(len(PIECES))
    weights[[*b"\\ \t\n,.-0eEu{[\xc3\xe2\xed\xf0", *range(END, len(PIECES))]] = 8
    weights[[*b'"]}']] = 30
    dice, batch = np.random.default_rng(0), start(tokenizer, rule)
    for _ in range(count):
        output = []
        batch.rewind(0, 0)
        while END not in output:
            options = allowed(batch)
            assert SPECIAL not in options
            assert len(output) < 2000
            output.append(int(dice.choice(options, p=weights[options] / weights[options].sum())))
            batch.extend(0, output[-1:])
            if dice.random() < 0.03:
                del output[-2:]
                batch.rewind(0, len(output))
        yield b"".join(PIECES[token] for token in output[:-1]).decode()


def closed(**properties):
    rest = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **rest}


def array(items, **rest):
    return {"type": "array", "items": items, **rest}


def person(**length):
    text = {"type": "string", **length}
    wand = closed(wood=text, core=text, length={"type": "number"})
    fields = dict.fromkeys(["name", "house", "blood status", "occupation", "alive"], text)
    return {**closed(**fields, wand={"$ref": "#/$defs/Wand"}), "$defs": {"Wand": wand}}


TEXT, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}
SCHEMAS = [
    person(),
    person(maxLength=8),
    array({"type": "string", "minLength": 2, "maxLength": 3}, minItems=2, maxItems=3),
    array(INTEGER, minItems=3, maxItems=5),
    array({"type": "number"}, minItems=4),
    array(array({"type": "boolean"}, maxItems=2), minItems=1, maxItems=2),
    array({"enum": [1, 12, -0.5, None, "", " a  b", "é😀", True, False]}, minItems=1, maxItems=3),
    array({"anyOf": [closed(a=NULL), array(INTEGER), {"type": ["string", "null"]}]}, maxItems=3),
    {"type": "object", "properties": {"a.b": INTEGER, " é": NULL, "": {"const": "$"}}},
    {"type": "object", "additionalProperties": {"type": ["integer", "string"], "maxLength": 0}},
    {"type": "string", "enum": ["a", 1, None]},
    {"type": "string", "pattern": r"^ a.\W$|^\d{2}[^a]$"},
    closed(a={"allOf": [{"type": "string", "pattern": r"\S+ ?"}]}),
]
ONE_ENGINE = [
    ("outlines", {"type": "array", "prefixItems": [INTEGER, {"const": 'a"\\\n'}], "minItems": 2}),
    ("outlines", {"anyOf": [closed(a=INTEGER), closed(a=TEXT, b=NULL)]}),
    ("outlines", {"type": "string", "format": "uuid"}),
    ("lmfe", closed(a={}, b={"type": "object"}, c={"type": "array", "maxItems": 2})),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("engine", "schema"), [(e, s) for e in ("outlines", "lmfe") for s in SCHEMAS] + ONE_ENGINE
)
def test_finished_json_is_valid(tokenizer, engine, schema):
    judge = jsonschema.Draft202012Validator(
        schema, registry=referencing.Registry(), format_checker=jsonschema.FormatChecker()
    )
    for text in walks(tokenizer, JsonSchema(schema, engine), 2 if "$defs" in schema else 6):
        judge.validate(json.loads(text))
        assert not re.search(r"   |[\t\n\r]", re.sub(r'"(\\.|[^"\\])*"', '""', text))


PATTERNS = [
    r"\W\D\S[^\w][^\s\d]",
    r"^\w+?\s\d{2,}$",
    "(a*b)*c?",
    "(ab*)*",
    "(|a|é{2})+[^\x80-ÿ]",
    ".{3}",
]


@both
@pytest.mark.parametrize("pattern", PATTERNS)
def test_finished_text_matches(tokenizer, engine, pattern):
    for text in walks(tokenizer, Regex(pattern, engine), 12):
        assert re.fullmatch(pattern, text)


@both
@pytest.mark.parametrize(
    ("pattern", "output", "expected"),
    [
        ("yes|yes sir", b"yes", [ord(" "), END]),
        ("é|€", b"", [0xC3, 0xE2]),
        ("(é|€)?", b"\xe2", [0x82]),
        ("[^é]?", b"\xc3", [byte for byte in range(0x80, 0xC0) if byte != 0xA9]),
        (".", b"\xed", list(range(0x80, 0xA0))),  # the rest would be surrogates
        ("<end>|<\\|user\\|>", b"", [ord("<")]),
    ],
)
def test_next_tokens(tokenizer, engine, pattern, output, expected):
    assert allowed(start(tokenizer, Regex(pattern, engine), output=output)) == expected


@both
@pytest.mark.parametrize(
    ("schema", "prefix", "banned"),
    [
        ({"type": "object", "properties": {"a": NULL, "b": NULL}}, b'{"a":null,', b"}\n"),
        ({"type": "number"}, b"1.", b"eE"),
        (INTEGER, b"-0", b".eE0"),
        (INTEGER, b"1", b".eE "),
        (TEXT, b'"a', b"\t\n\x00\x01\x80\xff"),
        ({"type": "string", "maxLength": 1}, b'" ', b" a\\"),
        (closed(a=NULL), b'{"a": ', b" \t\r\n"),
    ],
)
def test_what_would_break_json_is_dropped(tokenizer, engine, schema, prefix, banned):
    options = allowed(start(tokenizer, JsonSchema(schema, engine), output=prefix))
    assert options
    assert not set(options) & set(banned)


@both
@pytest.mark.parametrize("kept", [99, 68, 67, 1])
def test_going_back_any_distance(tokenizer, engine, kept):
    batch = start(tokenizer, Regex("x{100}y|x{67}z", engine), output=b"x" * 100)
    assert allowed(batch) == [ord("y")]
    batch.rewind(0, kept)
    assert bytes(allowed(batch)) == (b"xz" if kept == 67 else b"x")


REFUSED = [
    ("minimum", {"type": "integer", "minimum": 1}),
    ("uniqueItems", array(NULL, uniqueItems=True)),
    ("oneOf", {"oneOf": [INTEGER, NULL]}),
    ("allOf", {"allOf": [INTEGER, INTEGER]}),
    ("format", {"type": "string", "format": "date"}),
    ("maxLength", {"maxLength": 1}),
    ("maxLength", {"type": "string", "pattern": "a", "maxLength": 3}),
    ("maxLength", {"enum": ["ab"], "maxLength": 1}),
    ("type", {"anyOf": [INTEGER, NULL], "type": "null"}),
    ("minLength", {"type": "string", "minLength": 2, "maxLength": 1}),
    ("required", {"type": "object", "required": ["b"]}),
    ("properties", closed(**{'"': NULL})),
    ("const", {"const": 10**20}),
    ("enum", {"type": "string", "enum": [1]}),
    ("pattern", {"type": "string", "pattern": 'a"'}),
    ("$ref", {"$ref": "#"}),
]


@pytest.mark.parametrize(
    ("engine", "keyword", "schema"),
    [
        *((engine, *case) for engine in ("outlines", "lmfe") for case in REFUSED),
        ("outlines", "type", {}),
        ("lmfe", "anyOf", {"anyOf": [TEXT, {"const": "a"}]}),
        ("lmfe", "const", {"const": True}),
        ("lmfe", "minItems", array(NULL, minItems=2)),
    ],
)
def test_refusals_name_the_keyword_and_path(engine, keyword, schema):
    with pytest.raises(SamplerError, match=r" at \$\.properties\.a\..*llguidance") as refusal:
        JsonSchema({"type": "object", "properties": {"a": schema}}, engine)
    assert f'"{keyword}"' in str(refusal.value)


@both
@pytest.mark.parametrize("pattern", [r"a\b", "a^b", "(?=a)a", r"(a)\1", "(?i)a", r"\p{L}"])
def test_patterns_that_dialects_read_differently_are_refused(engine, pattern):
    with pytest.raises(SamplerError, match="llguidance"):
        Regex(pattern, engine)


@both
@pytest.mark.parametrize("pattern", ["[ab]*a[ab]{20}", "(a{999}){999}"])
def test_costly_patterns_are_refused(tokenizer, engine, pattern):
    for rule in Regex(pattern, engine), JsonSchema({"type": "string", "pattern": pattern}, engine):
        with pytest.raises(SamplerError, match="states"):
            start(tokenizer, rule)


@pytest.mark.parametrize("pattern", ["(a*){1000}", "[\u0100-\U00080000]"])
def test_patterns_with_few_states_can_be_costly_to_lmfe(tokenizer, pattern):
    with pytest.raises(SamplerError, match="states"):
        start(tokenizer, Regex(pattern, "lmfe"))


def test_costly_schemas_are_refused(tokenizer):
    with pytest.raises(SamplerError, match=r'"maxLength" at \$\.properties\.a'):
        start(tokenizer, JsonSchema(closed(a={"type": "string", "maxLength": 400}), "outlines"))
    nested = NULL
    for _ in range(20):
        nested = array(nested)
    with pytest.raises(SamplerError, match="this large"):
        JsonSchema(nested, "outlines")


class PanicException(BaseException):
    """As Rust raises it."""


def panic(*arguments):
    raise PanicException("out of bounds")


def test_a_panic_in_compiling_is_a_refusal(tokenizer, monkeypatch):
    monkeypatch.setattr(outlines, "Index", panic)
    with pytest.raises(SamplerError, match="outlines: out of bounds"):
        start(tokenizer, Regex("panic", "outlines"))


@pytest.mark.parametrize("method", ["write_mask_into", "advance"])
def test_a_panic_in_a_step_ends_one_row(tokenizer, monkeypatch, method):
    batch, guide, armed = start(tokenizer, Regex("x+", "outlines")), outlines.Guide, []

    class Broken:
        def __init__(self, index):
            self.real = guide(index)

        def __getattr__(self, name):
            return (lambda *a, **k: panic()) if name in armed else getattr(self.real, name)

    monkeypatch.setattr(outlines, "Guide", Broken)
    batch.add(1, Regex("x+", "outlines"), output=[ord("x")])
    armed.append(method)
    with pytest.warns(RuntimeWarning, match="out of bounds"):
        rows = batch.process(np.zeros((2, len(PIECES)), np.float32))
    assert [np.flatnonzero(row == 0).tolist() for row in rows] == [[ord("x")], [END]]


@pytest.mark.parametrize("engine", schemas.ENGINES)
def test_nothing_outlives_a_tokenizer(engine):
    tokenizer = new_tokenizer()
    allowed(start(tokenizer, JsonSchema({"type": "string", "pattern": "kept"}, engine)))
    start(tokenizer, Regex("a", engine, after="x"))
    own = weakref.ref(tokens.tokens_of(tokenizer, END))
    del tokenizer
    gc.collect()
    gc.collect()  # the first only lets go of the tokenizer
    assert own() is None
    assert not lmfe.JsonSchemaParser._Context.regex_parser_cache


@pytest.mark.parametrize("engine", schemas.ENGINES)
def test_the_counting_tool_finds_each_engines_spelling(tmp_path, capsys, engine):
    schema = closed(a=array(INTEGER), b={"const": "é"})
    good, bad = {"b": "é", "a": [1.0, 2]}, {"a": [1.5], "b": "é"}
    (tmp_path / "set").mkdir()

    def run(is_valid):
        tests = [{"data": good, "valid": is_valid}, {"data": bad, "valid": False}]
        cases = [{"schema": schema, "tests": tests}, {"schema": array(NULL, uniqueItems=True)}]
        (tmp_path / "set" / "cases.json").write_text(json.dumps(cases))
        status = schemas.main([str(tmp_path), "--engine", engine])
        return status, capsys.readouterr().out.splitlines()[-1]

    assert run(True) == (0, f"| {engine} | set | 1 | 1 | 0 of 1 | 0 of 1 |")
    assert run(False) == (1, f"| {engine} | set | 1 | 1 | 0 of 0 | 1 of 2 |")
