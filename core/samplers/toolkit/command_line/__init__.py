"""What commands that generate text share, and the engines behind them."""

from samplers.toolkit.command_line.chain_options import chosen_chain
from samplers.toolkit.command_line.completing import encode_prompt, loading, warn_of_cut_off
from samplers.toolkit.command_line.generating import add_generation_options, complete

__all__ = [
    "add_generation_options",
    "chosen_chain",
    "complete",
    "encode_prompt",
    "loading",
    "warn_of_cut_off",
]
