"""Defines the grammar samplers. Each holds a grammar engine's source, and lowers to a mask."""

import abc
import dataclasses
import functools
import json
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field
from pydantic.dataclasses import dataclass

from samplers import Sampler, SamplerError, Vocabulary
from samplers.primitives import Follower, Mask, Primitive
from samplers.toolkit import Allowed, Integer, ShortText, Text, is_already_checked, write_literal
from samplers_grammars import engines, gbnf, limits, tag_items
from samplers_grammars.engines import Source
from samplers_grammars.schema_text import as_text

_MOST_EFFORT = 1000
_Engine = Annotated[
    Literal["llguidance", "outlines", "lmfe"] | None,
    Field(description="The grammar engine. None is llguidance."),
]
_After = Annotated[
    ShortText | None,
    Field(description='Only what follows this text is constrained, as in "</think>".'),
    Allowed("a string of 1 to 64 characters, or None"),
]
_Effort = Annotated[
    Annotated[Integer, Field(ge=1, le=_MOST_EFFORT)] | None,
    Field(description="Scales the work that llguidance may spend. None is 16, or 1 on a server."),
]


class _Rule(Sampler):
    is_grammar = True
    if TYPE_CHECKING:
        after: str | None
        effort: int | None

    @property
    @abc.abstractmethod
    def _source(self) -> Source: ...

    @property
    def _engine(self) -> str | None:
        return getattr(self, "engine", None)

    def __post_init__(self) -> None:
        from samplers_grammars.checks import check

        if not is_already_checked():
            check(self._source, self._engine)

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        from samplers_grammars.compiling import compile_rule
        from samplers_grammars.follower import GrammarFollower

        rule = functools.cache(
            lambda: compile_rule(self._source, self._engine, self.after, vocabulary)
        )

        def start() -> Follower:
            try:
                return GrammarFollower(rule())
            except SamplerError as error:
                raise SamplerError(f"{self.text_name}: {error}") from None

        return [Mask(start, vocabulary.end_tokens[0])]

    def starting_after(self, marker: str) -> Sampler:
        rule: Any = self
        return dataclasses.replace(rule, after=marker) if self.after is None else self

    def with_effort(self, effort: int) -> Sampler:
        rule: Any = self
        if self.effort is None:
            return dataclasses.replace(rule, effort=min(effort, _MOST_EFFORT))
        if self.effort > effort:
            raise SamplerError(
                f"{self.text_name}: this server's max_cost allows an effort of at most {effort}; "
                f"got {self.effort}."
            )
        return self

    def check_on_server(self) -> None:
        try:
            engines.check_on_server(self._engine)
        except SamplerError as error:
            raise SamplerError(f"{self.text_name}: {error}") from None


@dataclass(frozen=True)
class JsonSchema(_Rule):
    """Allow only JSON that is valid under a schema.

    A schema is refused if the engine would not enforce all of it. A pydantic model's objects take
    no undeclared key, unless the model allows extra ones.
    """

    schema: Annotated[
        Any,
        Allowed("a JSON Schema: a mapping, JSON text or a pydantic model"),
    ]
    engine: _Engine = None
    after: _After = None
    effort: _Effort = None

    warm_up_text = """json_schema('{"type": "string"}', after="</think>")"""

    def __post_init__(self) -> None:
        # Not in a validator of the field, whose own message would be lost.
        object.__setattr__(self, "schema", as_text(self.schema))
        super().__post_init__()

    def __str__(self) -> str:
        """Return chain text, with the schema in single quotes so that it needs few escapes."""
        escaped = self.schema.replace("\\", "\\\\").replace("'", "\\'")
        return super().__str__().replace(write_literal(self.schema), f"'{escaped}'", 1)

    @property
    def _source(self) -> Source:
        return Source("json_schema", self.schema, self.effort)


@dataclass(frozen=True)
class Regex(_Rule):
    """Allow only text that a regular expression matches as a whole."""

    pattern: Annotated[Text, Allowed("a non-empty string")]
    engine: _Engine = None
    after: _After = None
    effort: _Effort = None

    @property
    def _source(self) -> Source:
        return Source("regex", self.pattern, self.effort)


@dataclass(frozen=True)
class Choice(_Rule):
    """Allow only one of some texts.

    A server takes at most 1,000.
    """

    options: Annotated[
        tuple[Text, ...],
        Field(min_length=1, max_length=limits.LONG_OPTIONS),
        Allowed("a list of 1 to 100,000 non-empty strings"),
    ]
    after: _After = None
    effort: _Effort = None

    @property
    def is_local_only(self) -> bool:
        """Return whether it is too long for a server, and so exempt from the chain text limit."""
        return len(self.options) > limits.OPTIONS or self._bytes > limits.BYTES

    def check_on_server(self) -> None:
        what = f"{self.text_name}: on a server, the options"
        limits.check(what, len(self.options), limits.OPTIONS, "non-empty strings")
        limits.check(what, self._bytes, limits.BYTES, "bytes in all")

    @property
    def _bytes(self) -> int:
        return len("".join(self.options).encode())

    @property
    def _engine(self) -> str | None:
        return engines.LONG_CHOICE if self.is_local_only else None

    @property
    def _source(self) -> Source:
        return Source("choice", json.dumps(self.options, ensure_ascii=False), self.effort)


@dataclass(frozen=True)
class Grammar(_Rule):
    """Allow only text that a context-free grammar derives.

    The syntax is llguidance's variant of Lark, from the rule `start`, or GBNF, from `root`.
    """

    lark_text: Annotated[Text, Allowed("a non-empty string")]
    after: _After = None
    effort: _Effort = None

    @property
    def _source(self) -> Source:
        return Source("lark", gbnf.as_lark(self.lark_text), self.effort)


@dataclass(frozen=True)
class Quote(_Rule):
    """Allow only a run of whole words of a text.

    The run may be empty, and may start or end with the spaces or punctuation between two words.
    """

    text: Annotated[Text, Allowed("a non-empty string")]
    after: _After = None
    effort: _Effort = None

    @property
    def _source(self) -> Source:
        return Source("quote", self.text, self.effort)


@dataclass(frozen=True)
class Tags(_Rule):
    """Allow free text, in which each trigger starts a tool call with JSON under a schema.

    A trigger must go on as one item's `begin`, JSON under its `schema`, and its `end`. Then the
    text is free again. End tokens are allowed only in free text.
    """

    items: Annotated[
        tuple[Any, ...],
        Field(min_length=1, max_length=limits.TAGS),
        Allowed('a list of 1 to 128 mappings, each with "begin", "schema" and "end"'),
    ]
    triggers: Annotated[
        tuple[Text, ...],
        Field(min_length=1, max_length=limits.TAGS, description="Each begin starts with just one."),
        Allowed("a list of 1 to 128 non-empty strings"),
    ]
    after: _After = None
    effort: _Effort = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "items", tag_items.read_items(self.items, self.triggers))
        super().__post_init__()

    @property
    def _source(self) -> Source:
        return Source("tags", tag_items.as_json(self.items, self.triggers), self.effort)
