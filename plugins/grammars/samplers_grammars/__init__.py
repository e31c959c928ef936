"""Structured output as samplers: JSON Schema, regular expressions, choices and Lark grammars."""

from samplers_grammars.rules import Choice, Grammar, JsonSchema, Regex

__all__ = ["Choice", "Grammar", "JsonSchema", "Regex"]
