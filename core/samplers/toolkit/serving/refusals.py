"""Refusals that every server makes, and their causes as the metrics name them."""

from samplers.chain import Chain
from samplers.errors import Cause, Refusal, SamplerError, is_passing


def cause_of(error: SamplerError) -> Cause:
    """Return why a request was refused, in one word."""
    if isinstance(error, Refusal):
        return error.cause
    return "busy" if is_passing(error) else "invalid"


def check_sole_constraint(chain: Chain, engines_own: str | None) -> None:
    """Refuse a grammar beside the engine's own. `engines_own` names the field that asks for it."""
    if engines_own and chain.has_grammar:
        raise Refusal(
            f"The chain has a grammar, and {engines_own} is a second constraint on the output. "
            "Send only one of them."
        )
