"""`Sampler`, one sampling rule with its arguments, and `Chain`, several of them in order."""

from __future__ import annotations

import abc
import collections
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import ConfigDict, ValidationError

from samplers import limits
from samplers.chain.arguments import REQUIRED, arguments_of, check_class, explain_refusal
from samplers.chain.lowering import count_stages, lower
from samplers.chain.syntax import write_call
from samplers.errors import SamplerError, quote
from samplers.primitives import Draw, Mask, Primitive
from samplers.vocabulary import StandInVocabulary, Vocabulary

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


class _RefusesClearly(abc.ABCMeta):
    """Turns pydantic's errors into ours, for plugins' samplers too."""

    if not TYPE_CHECKING:  # or checkers would lose each sampler's own signature

        def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
            check_class(cls)
            if "__dataclass_self__" in kwargs:  # pydantic's name for `self`
                raise SamplerError(f"{cls.text_name}: unknown argument '__dataclass_self__'.")
            if any(isinstance(value, set | frozenset) for value in (*args, *kwargs.values())):
                raise SamplerError(f"{cls.text_name}: a set has no fixed order. Pass a list.")
            try:
                return super().__call__(*args, **kwargs)
            except ValidationError as error:
                raise SamplerError(f"{cls.text_name}: {explain_refusal(cls, error)}") from None


class Sampler(metaclass=_RefusesClearly):
    """The base of every sampling rule.

    A subclass is a frozen pydantic dataclass whose fields are the rule's arguments. Its name in
    chain text, `text_name`, is by default the class name in snake case. The first line of its
    docstring is its summary.
    """

    __pydantic_config__ = ConfigDict(allow_inf_nan=False, extra="forbid", defer_build=True)
    text_name: ClassVar[str]
    _is_grammar: ClassVar[bool] = False  # lets a parser refuse a second one before building any

    def __init_subclass__(cls) -> None:
        if "text_name" not in vars(cls):
            cls.text_name = _WORD_START.sub("_", cls.__name__).lower()

    @abc.abstractmethod
    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        """The primitives that carry out this rule; none if it is off.

        To check a chain's limits it is also called with a stand-in that knows no real token.
        """

    @property
    def greedy(self) -> bool:
        """Whether a chain with this sampler draws by argmax."""
        return False

    def _spends(self) -> Mapping[limits.Budget, int]:
        return {}

    def _check_on_server(self) -> None:
        """Refuse what is fine in a script, but too costly to take from a stranger."""

    def __or__(self, other: Sampler | Chain) -> Chain:
        return Chain(self) | other

    def __str__(self) -> str:
        required: list[Any] = []
        optional: dict[str, Any] = {}
        for name, default, _, _ in arguments_of(type(self)):
            value = getattr(self, name)
            if default is REQUIRED and not optional:
                required.append(value)
            elif value != default:
                optional[name] = value
        return write_call(self.text_name, required, optional)


class Chain:
    """Samplers that run left to right. Immutable, hashable and picklable; `str` gives its text."""

    __slots__ = ("_has_grammar", "_has_memory", "_samplers", "_text")

    def __init__(self, *samplers: Sampler | Chain) -> None:
        for part in samplers:
            if not isinstance(part, Sampler | Chain):
                raise SamplerError(
                    f"A chain is made of samplers, such as MinP(0.05); got {quote(part)}. "
                    "Use samplers.parse for text and settings."
                )
        self._samplers: tuple[Sampler, ...] = tuple(
            sampler
            for part in samplers
            for sampler in (part if isinstance(part, Chain) else [part])
        )
        _check_limit("samplers", len(self), limits.SAMPLERS)
        spent: collections.Counter[limits.Budget] = collections.Counter()
        for sampler in self:
            spent.update(sampler._spends())
        for budget, count in spent.items():
            _check_limit(budget.counts, count, budget.most)
        self._text = " | ".join(map(str, self))
        _check_limit("bytes of text", len(self._text.encode()), limits.TEXT_BYTES)
        outline = lower(self, StandInVocabulary())
        _check_limit(_STAGES, count_stages(outline), limits.STAGES)
        self._has_memory = any(isinstance(step, Draw) for step in outline)
        self._has_grammar = any(isinstance(step, Mask) for step in outline)

    @property
    def greedy(self) -> bool:
        """Whether the chain draws by argmax, taking the lowest id among ties."""
        return any(sampler.greedy for sampler in self)

    @property
    def has_memory(self) -> bool:
        """Whether a step depends on earlier ones, which rules out beams and speculative drafts."""
        return self._has_memory

    @property
    def has_grammar(self) -> bool:
        """Whether it constrains the output, for which the host must have the newest token."""
        return self._has_grammar

    def __or__(self, other: Sampler | Chain) -> Chain:
        return Chain(self, other)

    def __iter__(self) -> Iterator[Sampler]:
        return iter(self._samplers)

    def __len__(self) -> int:
        return len(self._samplers)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Chain) and self._samplers == other._samplers

    def __hash__(self) -> int:
        return hash(self._text)

    def __reduce__(self) -> tuple[type[Chain], tuple[Sampler, ...]]:
        return Chain, self._samplers

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<Chain {self._text or '(empty)'}>"


_STAGES = (
    "stages (each penalty or ban after a truncation starts one, as does a step after smoothing)"
)


def _check_limit(what: str, count: int, most: int) -> None:
    if count > most:
        raise SamplerError(f"A chain may have at most {most} {what}; this one has {count}.")
