"""Chain text. An input is the text itself."""

import contextlib
import itertools

from fuzz import values
from fuzz.promises import chain_or_refusal
from samplers import SamplerError, parse
from samplers.chain.arguments import REQUIRED, arguments_of
from samplers.chain.registry import known_samplers
from samplers.chain.syntax import read_calls, write_call

_ARGUMENTS = {name: arguments_of(kind) for name, kind in known_samplers().items()}
_SCHEMA = {
    "type": "object",
    "properties": {
        "a": {"$ref": "#/$defs/a"},
        "b": {"type": "array", "items": {"enum": [1, "x"]}, "minItems": 1},
    },
    "required": ["a"],
    "$defs": {"a": {"anyOf": [{"type": "integer"}, {"enum": ["it's"]}]}},
}
_EXAMPLES = {  # for the required arguments that 0.5 does not suit
    "biases": {15: -2, "cat": 1},
    "phrases": ["delve", [1, 2]],
    "n": 2,
    "k": 40,
    "schema": _SCHEMA,
    "pattern": r"[a-c]+(\d|x){2}",
    "options": ["yes", "no"],
    "lark_text": 'start: "a" B\nB: /b+/',
}
_MEANINGFUL = [
    *["llguidance", "outlines", "lmfe", "string", "number", "null", "#", "$ref", "$id", "allOf"],
    *["oneOf", "items", "pattern", "format", "minLength", "multipleOf", "additionalProperties"],
    *["$schema", "$anchor", "required", "enum", "const", "prefixItems", "patternProperties", "not"],
    *["minimum", "maxItems", "properties", "date", "http://json-schema.org/draft-04/schema#"],
]
WORDS = [
    *(f"{name}(" for name in _ARGUMENTS),
    *sorted({f", {argument.name}=" for row in _ARGUMENTS.values() for argument in row}),
    *[") | ", "None", "null", "True", "false", "nan", "-inf", "1e308", "2147483648", "r'", "%json"],
    *[r"\x00", r"\777", r"\ud83d", r"\ude00", r"\U0010ffff", "\ufeff", *_MEANINGFUL],
]


def seeds():
    texts = [write_call(*_call(name)) for name in _ARGUMENTS]
    for name, engine in itertools.product(["json_schema", "regex"], ["outlines", "lmfe"]):
        texts.append(write_call(name, _call(name)[1], {"engine": engine, "after": "</think>"}))
    texts += [
        """grammar('start: "[" %json {"type": "integer"} "]" // a comment')""",
        r"""dry((.8), breakers=('\n', r"\d", "\u00e9\x41\101", [1, 2,])) | min_p(+5E-2)""",
        'xtc(1, protect=["a", 3], protect_end=true)\n| ban([[0]]) | log_logits() | mirostat()',
        '\ufeff{"top_k": 40}',
    ]
    return [text.encode() for text in texts]


def check(data):
    chain_or_refusal(lambda: parse(data.decode(errors="surrogateescape")))


def mutate(data, dice):
    calls = []
    with contextlib.suppress(SamplerError):
        calls, _ = read_calls(data.decode(errors="surrogateescape"))
    if not calls or dice.random() < 0.25:
        calls.insert(dice.randint(0, len(calls)), _call(dice.choice(list(_ARGUMENTS))))
    else:
        name, args, kwargs = dice.choice(calls)
        for argument in dice.choices(_ARGUMENTS[name]) if _ARGUMENTS.get(name) else ():
            at = _ARGUMENTS[name].index(argument)
            if at < len(args):
                args[at] = values.changed(args[at], dice, _MEANINGFUL)
            else:
                old = kwargs.get(argument.name, argument.default)
                kwargs[argument.name] = values.changed(old, dice, _MEANINGFUL)
    return " | ".join(write_call(*call) for call in calls).encode(errors="backslashreplace")


def _call(name):
    required = [argument for argument in _ARGUMENTS[name] if argument.default is REQUIRED]
    return name, [_EXAMPLES.get(argument.name, 0.5) for argument in required], {}
