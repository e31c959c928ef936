"""Reduces a schema to what outlines or LMFE enforces, since both ignore unknown keywords.

An engine gets a copy with one type to a schema, no `$ref` and no keyword that is not on its list.
"""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple, NoReturn

from samplers import SamplerError
from samplers_grammars.engines import Source, patterns
from samplers_grammars.engines.faults import refusing
from samplers_grammars.schema_keywords import CONSTRAINTS
from samplers_grammars.schema_pruning import pruned
from samplers_grammars.schema_refs import targets_of
from samplers_grammars.schema_walk import path_of, places, step, subschemas

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_NUMBERS = ("integer", "number")
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')
_ESCAPED = ((0, 0x1F), (ord('"'), ord('"')), (ord("\\"), ord("\\")))
_MOST_DEPTH, _MOST_TEXT = 32, 200_000


class Keywords(NamedTuple):
    """The keywords that one engine enforces.

    All engines also take `enum`, `const`, `anyOf`, `$ref` and an `allOf` of one.
    """

    engine: str
    by_type: dict[str, set[str]]
    unrolls: bool  # into one pattern, which repeats its parts and cannot hold a value of any shape
    space: str = " "  # what stands for a space in a string

    def check(self, source: Source) -> float:
        with refusing(self.engine):
            if source.kind == "regex":
                self.pattern(source.text)
            else:
                Copier(self, source.text)
        return 0

    def refuse(self, what: str, path: str | None = None) -> NoReturn:
        where = f" at {path}" if path else ""
        raise SamplerError(
            f"the {self.engine} engine cannot enforce {what}{where}. Leave out engine= to use "
            "llguidance."
        ) from None

    def pattern(self, text: str, path: str | None = None) -> patterns.Either:
        """Return the parsed pattern. With a `path`, it matches the inside of a JSON string."""
        try:
            return patterns.read(text, _ESCAPED if path else ())
        except SamplerError as error:
            self.refuse(f'"pattern" with {error}', path)


class Copier:
    """Copies a schema for one engine, and refuses what that engine would not enforce.

    The argument `copies` is how often the engine will expand the current subschema.
    """

    def __init__(self, keywords: Keywords, text: str) -> None:
        self.patterns: dict[str, tuple[str, patterns.Either]] = {}  # by spelling, with the path
        self._keywords, self._root, self._room = keywords, pruned(text), _MOST_TEXT
        self._inside: list[str] = []
        self._ids = [path for path, own in subschemas(self._root) if {"$id", "id"} & set(own)]
        inside = dict(places(self._root))
        self._targets = {
            path_of(keys): (inside[target], path_of(target))
            for keys, target in targets_of(inside).items()
        }
        self.schema = self._copy(self._root, "$", 1)

    def _refuse(self, what: str, path: str) -> NoReturn:
        self._keywords.refuse(what, path)

    def _spend(self, characters: int, keyword: str, path: str) -> None:
        self._room -= characters
        if self._room < 0 or len(self._inside) > _MOST_DEPTH:
            self._refuse(f'"{keyword}" in a schema that is this large when written out', path)

    def _copy(self, schema: Any, path: str, copies: int) -> dict[str, Any]:
        if schema is False or not isinstance(schema, dict | bool):
            self._refuse('the schema "false"' if schema is False else 'a list as "items"', path)
        given = schema if isinstance(schema, dict) else {}
        own = {k: v for k, v in given.items() if k in CONSTRAINTS}
        self._inside.append(path)
        self._spend(60 * copies, next(iter(own), "type"), path)
        options = self._options(own, path, copies)
        self._inside.pop()
        options = [inner for option in options for inner in option.get("anyOf", [option])]
        return options[0] if len(options) == 1 else {"anyOf": options}

    def _only(self, own: dict[str, Any], allowed: set[str], beside: str, path: str) -> None:
        for keyword in own:
            if keyword not in allowed:
                is_listed = any(keyword in some for some in self._keywords.by_type.values())
                self._refuse(f'"{keyword}"' + f" {beside}" * (is_listed or keyword == "type"), path)

    def _options(self, own: dict[str, Any], path: str, copies: int) -> list[dict[str, Any]]:
        for keyword in filter(own.__contains__, ("$ref", "anyOf", "allOf")):
            self._only(own, {keyword}, f'beside "{keyword}"', path)
            if keyword == "$ref":
                return [self._copy(*self._target(path), copies)]
            if keyword == "allOf" and len(own[keyword]) > 1:
                self._refuse('"allOf" of several', path)
            inner = enumerate(own[keyword])
            options = [self._copy(one, step(step(path, keyword), at), copies) for at, one in inner]
            return self._apart([one for o in options for one in o.get("anyOf", [o])], path)
        kinds = [own["type"]] if isinstance(own.get("type"), str) else own.get("type", [])
        for keyword in "enum", "const":
            if keyword in own:
                self._only(own, {keyword, "type"}, f'beside "{keyword}"', path)
                values = own["enum"] if keyword == "enum" else [own["const"]]
                self._spend(len(json.dumps(values)) * copies, keyword, path)
                return self._values(values, kinds, keyword, path)
        allowed = {"type"}.union(*(self._keywords.by_type.get(kind, ()) for kind in kinds))
        self._only(own, allowed, 'on this "type", or on none,', path)
        if not kinds and self._keywords.unrolls:
            self._refuse('a value with no "type"', path)
        kinds = kinds or ["string", "number", "boolean", "null", "array", "object"]
        by_kind = {"string": self._string, "array": self._array, "object": self._object}
        return [
            {"type": kind, **(by_kind[kind](own, path, copies) if kind in by_kind else {})}
            for kind in kinds
            if not (kind == "integer" and "number" in kinds)
        ]

    def _apart(self, options: list[dict[str, Any]], path: str) -> list[dict[str, Any]]:
        """Return the branches of an `anyOf`, or refuse them if the engine would confuse them.

        LMFE's branches share one stack, so a value's first character must choose the branch.
        """
        if not self._keywords.unrolls:
            kinds = [option["type"].replace("integer", "number") for option in options]
            if len(set(kinds)) < len(kinds):
                self._refuse('"anyOf" with two branches of one type', path)
        return options

    def _target(self, path: str) -> tuple[Any, str]:
        """Return the schema that the `$ref` at `path` leads to, and that schema's path."""
        if set(self._ids) - {"$"}:
            self._refuse('"$ref" in a schema with an inner "$id"', path)
        target, target_path = self._targets[path]
        if target_path in self._inside:
            self._refuse('a recursive "$ref"', path)
        return target, target_path

    def _values(
        self, values: list[Any], kinds: list[str], keyword: str, path: str
    ) -> list[dict[str, Any]]:
        by_kind: dict[str, list[Any]] = {}
        for value in values:
            kind = _TYPES.get(type(value))
            if kind is None:
                self._refuse(f'"{keyword}" with an array or object', path)
            names, kind = {kind}, kind.replace("integer", "number")
            if kinds and not {kind, *names} & set(kinds):
                continue
            if kind == "number" and (len(repr(value)) > 16 or "e" in repr(value)):
                self._refuse(f'"{keyword}" with a number as long as {value!r:.30}', path)
            if kind == "string" and not self._keywords.unrolls:
                value = self._verbatim(value, keyword, path)
            by_kind.setdefault(kind, []).append(value)
        if not by_kind:
            self._refuse(f'"{keyword}" with no possible value', path)
        if self._keywords.unrolls:
            return [{"enum": [value for some in by_kind.values() for value in some]}]
        if len(set(by_kind.get("boolean", []))) == 1:  # LMFE would write True
            self._refuse(f'"{keyword}" with only one of true and false', path)
        return [
            {"type": kind} if kind in ("boolean", "null") else {"type": kind, "enum": some}
            for kind, some in by_kind.items()
        ]

    def _verbatim(self, text: str, keyword: str, path: str) -> str:
        if _NEEDS_ESCAPE.search(text):
            self._refuse(f'"{keyword}" with text that needs an escape', path)
        return text.replace(" ", self._keywords.space)

    def _bounds(self, own: dict[str, Any], least: str, most: str, path: str) -> dict[str, Any]:
        if most in own and own.get(least, 0) > own[most]:
            self._refuse(f'"{least}" above "{most}"', path)
        return {keyword: int(own[keyword]) for keyword in (least, most) if keyword in own}

    def _string(self, own: dict[str, Any], path: str, copies: int) -> dict[str, Any]:
        listed = [k for k in ("pattern", "format", "minLength", "maxLength") if k in own]
        if len(listed) > 1 and listed[0] in ("pattern", "format"):
            self._refuse(f'"{listed[1]}" beside "{listed[0]}"', path)
        if "format" in own:
            if own["format"] != "uuid":  # outlines' others allow 31 February, or raw quotes
                self._refuse('a "format" other than "uuid"', path)
            return {"format": "uuid"}
        if "pattern" in own:
            self._spend(10 * len(own["pattern"]) * copies, "pattern", path)
            pattern = self._keywords.pattern(own["pattern"], path)
            spelling = patterns.spell(pattern, self._keywords.space)
            self.patterns[spelling] = path, pattern
            return {"pattern": spelling}
        return self._bounds(own, "minLength", "maxLength", path)

    def _array(self, own: dict[str, Any], path: str, copies: int) -> dict[str, Any]:
        copy = self._bounds(own, "minItems", "maxItems", path)
        if "prefixItems" in own:  # outlines writes exactly these
            parts, inner = own["prefixItems"], step(path, "prefixItems")
            fitting = {keyword for keyword in copy if copy[keyword] == len(parts)}
            self._only(own, {"type", "prefixItems", *fitting}, 'beside "prefixItems"', path)
            parts = [self._copy(one, step(inner, at), copies) for at, one in enumerate(parts)]
            return {"prefixItems": parts}
        if copy.get("maxItems") == 0:
            self._refuse('"maxItems" of 0', path)
        if "items" in own or self._keywords.unrolls:
            copies *= 1 + self._keywords.unrolls
            copy["items"] = self._copy(own.get("items", True), step(path, "items"), copies)
        if not self._keywords.unrolls and copy.get("minItems", 0) > 1:
            items = copy.get("items", {})  # LMFE counts some kinds of item twice
            kind = items.get("type")
            if kind not in ("string", "object") and (kind not in _NUMBERS or "enum" in items):
                self._refuse('"minItems" above 1 but for strings, numbers or objects', path)
        return copy

    def _object(self, own: dict[str, Any], path: str, copies: int) -> dict[str, Any]:
        declared, required = own.get("properties", {}), own.get("required", [])
        others = own.get("additionalProperties", True)
        if not set(required) <= set(declared):
            self._refuse('"required" with a key that is not in "properties"', path)
        if not declared and others is not False:
            if others is True and not self._keywords.unrolls:
                return {}
            copies *= 1 + self._keywords.unrolls
            inner = step(path, "additionalProperties")
            return {"additionalProperties": self._copy(others, inner, copies)}
        if self._keywords.unrolls and not required:  # any key may then be the last
            copies *= max(1, len(declared))
        properties = {}  # no other key is ever written, so `others` holds
        for name, schema in declared.items():
            self._spend(len(name) * copies, "properties", path)
            inner, key = (
                step(step(path, "properties"), name),
                self._verbatim(name, "properties", path),
            )
            properties[key] = self._copy(schema, inner, copies)
        keys = [self._verbatim(name, "required", path) for name in required]
        return {"properties": properties, "required": keys}
