"""Builds the chain that chain text spells."""

from samplers import hooks, limits
from samplers.chain.chain import Chain, Sampler
from samplers.chain.syntax import Call, read_calls
from samplers.errors import SamplerError, quote, suggestion

BYTE_ORDER_MARK = "\ufeff"  # left in a file that was read as plain UTF-8


def parse_text(text: str) -> Chain:
    calls = read_calls(text.removeprefix(BYTE_ORDER_MARK))
    if len(calls) > limits.SAMPLERS:
        raise SamplerError(f"A chain may have at most {limits.SAMPLERS} samplers.")
    known = hooks.samplers()
    if sum(known[call.name]._is_grammar for call in calls if call.name in known) > 1:
        raise SamplerError("A chain may have only one grammar.")
    return Chain(*map(_build, calls))


def _build(call: Call) -> Sampler:
    known = hooks.samplers()
    if call.name not in known:
        raise SamplerError(
            f"Unknown sampler {quote(call.name)}.{suggestion(call.name, known)} "
            "`samplers list` shows them all."
        )
    return known[call.name](*call.args, **call.kwargs)
