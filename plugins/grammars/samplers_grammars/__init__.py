"""Structured output as samplers: JSON Schema, patterns, choices, grammars and tool calls."""

from samplers_grammars.rules import Choice, Grammar, JsonSchema, Quote, Regex, Tags

__all__ = ["Choice", "Grammar", "JsonSchema", "Quote", "Regex", "Tags"]
