"""Schemas, and ways to judge an output, for the tests of grammars."""

import json

import jsonschema
import referencing


def closed(**properties):
    required = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **required}


TEXT = {"type": "string"}
WIZARD = closed(
    **dict.fromkeys(["name", "house", "blood_status", "occupation", "alive"], TEXT),
    wand=closed(wood=TEXT, core=TEXT, length={"type": "number"}),
)
CITY = closed(city=TEXT, is_capital={"type": "boolean"})
# Finite, so that a model with random weights finishes it.
ORDER = closed(size={"enum": ["small", "medium", "large"]}, paid={"type": "boolean"})


def assert_valid(text, schema):
    """The schemas are closed, so an undeclared key is invalid."""
    validator = jsonschema.Draft202012Validator(schema, registry=referencing.Registry())
    validator.validate(json.loads(text))


def texts(tokenizer, inputs, sequences, ends=None):
    """Each row's text up to its end token, or None for a row that was cut off."""
    ends, found = ends or [tokenizer.eos_token_id], []
    for row in sequences[:, inputs["input_ids"].shape[1] :].tolist():
        end = next((at for at, token in enumerate(row) if token in ends), None)
        found.append(None if end is None else tokenizer.decode(row[:end]))
    return found
