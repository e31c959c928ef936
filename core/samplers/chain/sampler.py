"""`Sampler`: one sampling rule with its arguments."""

from __future__ import annotations

import abc
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import ConfigDict, ValidationError

from samplers import limits
from samplers.chain.arguments import (
    REQUIRED,
    argument_lines,
    arguments_of,
    check_class,
    refusal_of,
    signature_of,
)
from samplers.chain.syntax import Spelled, write_call
from samplers.errors import SamplerError
from samplers.primitives import Primitive
from samplers.vocabulary import Vocabulary

if TYPE_CHECKING:
    from samplers.chain.chain import Chain

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


class _SamplerType(abc.ABCMeta):
    """Gives every sampler class its real signature, and turns pydantic's errors into ours."""

    @property
    def __signature__(cls) -> inspect.Signature | None:
        return signature_of(cls) if hasattr(cls, "__pydantic_fields__") else None

    if not TYPE_CHECKING:  # or checkers would lose each sampler's own signature

        def __setattr__(cls, name: str, value: Any) -> None:
            if name == "__signature__":  # pydantic's own, which spells out every validator
                return
            super().__setattr__(name, value)
            # `help` also lists pydantic's `__init__`, which takes `*args` and `**kwargs`.
            if name == "__pydantic_fields__" and "__init__" in vars(cls):
                cls.__init__.__signature__ = signature_of(cls, with_self=True)
                cls.__init__.__doc__ = "\n".join(argument_lines(cls)) or "It takes no arguments."

        def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
            check_class(cls)
            if "__dataclass_self__" in kwargs:  # pydantic's name for `self`
                raise SamplerError(f"{cls.text_name}: unknown argument '__dataclass_self__'.")
            if any(isinstance(value, set | frozenset) for value in (*args, *kwargs.values())):
                raise SamplerError(f"{cls.text_name}: a set has no fixed order. Pass a list.")
            try:
                return super().__call__(*args, **kwargs)
            except ValidationError as error:
                raise refusal_of(cls, error) from None


class Sampler(Spelled, metaclass=_SamplerType):
    """The base of every sampling rule.

    A subclass is a frozen pydantic dataclass whose fields are the rule's arguments. Its name in
    chain text, `text_name`, is by default the class name in snake case. The first line of its
    docstring is its summary.
    """

    __pydantic_config__ = ConfigDict(allow_inf_nan=False, extra="forbid", defer_build=True)
    text_name: ClassVar[str]
    is_grammar: ClassVar[bool] = False
    """Whether it lowers to a `Mask`. A parser then refuses a second one before it builds any."""
    is_conditional: ClassVar[bool] = False
    """Whether it is a `when` or stands for one, which no branch may hold."""
    is_for_operators: ClassVar[bool] = False
    """Whether a server takes it only from its config, and never from a request."""
    warm_up_text: ClassVar[str | None] = None
    """A use of it as chain text, for a server to run as it starts, if a first use is slow."""

    def __init_subclass__(cls) -> None:
        if "text_name" not in vars(cls):
            cls.text_name = _WORD_START.sub("_", cls.__name__).lower()

    @abc.abstractmethod
    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        """Return the primitives that carry out this rule, or an empty list if it is off.

        To check a chain's limits it is also called with a stand-in that knows no real token.
        """

    @property
    def greedy(self) -> bool:
        """Return whether a chain with this sampler draws by argmax."""
        return False

    @property
    def parts(self) -> tuple[Sampler, ...]:
        """Return the samplers and conditions in its arguments, which limits and policies count."""
        return ()

    def spends(self) -> Mapping[limits.Budget, int]:
        """Return how much it takes of each bound that the samplers of a chain share."""
        return {}

    def check_on_server(self) -> None:
        """Raise `SamplerError` if the sampler is too costly for an untrusted request."""

    def with_effort(self, effort: int) -> Sampler:
        """Return the sampler with its work on the host bounded, for an untrusted request.

        `effort` is 1 under the default `max_cost`, and grows in step with that.
        """
        return self

    def with_markers(self, open: str, close: str) -> Sampler:
        """Return the sampler for a model whose thinking lies between these, unless it names any."""
        return self

    def starting_after(self, marker: str) -> Sampler:
        """Return the sampler for a request whose answer starts after `marker` ends its thinking."""
        return self

    def __or__(self, other: Sampler | Chain) -> Chain:
        from samplers.chain.chain import Chain  # which is made of samplers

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


class Condition(Sampler):
    """The base of every condition for `when`. It is written and registered as a sampler is.

    Its `lower` returns tests, such as `Age` and `Loop`, which must all hold.
    """


def with_parts(samplers: Iterable[Sampler]) -> Iterator[Sampler]:
    """Yield each sampler, and after it all that is nested in it."""
    for sampler in samplers:
        yield sampler
        yield from with_parts(sampler.parts)
