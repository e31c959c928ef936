"""Builds the chain that chain text spells."""

import sys
from typing import Any

from samplers import limits
from samplers.chain.cache import BoundedCache
from samplers.chain.chain import Chain
from samplers.chain.registry import known_samplers, revision
from samplers.chain.sampler import Sampler
from samplers.chain.syntax import WrittenCall, WrittenChain, read_calls
from samplers.chain.trust import is_already_checked
from samplers.errors import SamplerError, quote, suggestion

BYTE_ORDER_MARK = "\ufeff"  # left in a file that was read as plain UTF-8

_parsed: BoundedCache[Chain] = BoundedCache(limits.CACHE_BYTES)


def parse_text(text: str) -> Chain:
    """Return the chain that `text` spells. Text that was seen lately is not read again."""
    # What skipped its checks must not serve other callers, nor a class that has been replaced.
    key = text, is_already_checked(), revision()
    if (chain := _parsed.get(key)) is None:
        chain = _read(text)
        _parsed.put(key, chain, sys.getsizeof(text) + size_of(chain))
    return chain


def size_of(chain: Chain) -> int:
    """Return an upper estimate of the bytes that a chain takes."""
    # The worst is a list of one-token phrases: five characters become a tuple and a pointer.
    return 20 * len(str(chain)) + 512 * len(chain)


def _read(text: str) -> Chain:
    calls, nested = read_calls(text.removeprefix(BYTE_ORDER_MARK))
    if len(calls) + len(nested) > limits.SAMPLERS:
        raise SamplerError(f"A chain may have at most {limits.SAMPLERS} samplers.")
    known = known_samplers()
    if sum(known[call.name].is_grammar for call in calls if call.name in known) > 1:
        raise SamplerError("A chain may have only one grammar.")
    for call in nested:  # before it is built, since checking a grammar is slow
        if call.name in known and known[call.name].is_grammar:
            raise SamplerError(
                f"A branch cannot hold {call.name}, which is a grammar. Put it beside the when."
            )
    return Chain(*map(_build, calls))


def _build(call: WrittenCall) -> Sampler:
    known = known_samplers()
    if call.name not in known:
        raise SamplerError(
            f"Unknown sampler {quote(call.name)}.{suggestion(call.name, known)} "
            "`samplers list` shows them all."
        )
    keywords = {name: _value_of(argument) for name, argument in call.kwargs.items()}
    return known[call.name](*map(_value_of, call.args), **keywords)


def _value_of(argument: Any) -> Any:
    """Return an argument with the calls in it, or in its list, built."""
    if isinstance(argument, WrittenChain):
        return _build(argument[0]) if len(argument) == 1 else Chain(*map(_build, argument))
    if isinstance(argument, list) and WrittenChain in map(type, argument):
        return list(map(_value_of, argument))
    return argument
