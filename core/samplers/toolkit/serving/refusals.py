"""Refusals that every server makes."""

from samplers.chain import Chain
from samplers.errors import SamplerError


def check_sole_constraint(chain: Chain, engines_own: str | None) -> None:
    """Refuse a grammar beside the engine's own. `engines_own` names the field that asks for it."""
    if engines_own and chain.has_grammar:
        raise SamplerError(
            f"The chain has a grammar, and {engines_own} is a second constraint on the output. "
            "Send only one of them."
        )
