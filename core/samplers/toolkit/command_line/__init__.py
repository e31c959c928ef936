"""Helpers for commands that generate text, and for the engines behind them."""

from samplers.toolkit.command_line.chain_options import chosen_chain
from samplers.toolkit.command_line.completing import (
    encode_prompt,
    loading,
    warn_of_cut_off,
    warn_of_early_end,
)
from samplers.toolkit.command_line.generating import DEFAULT_MODEL, add_generation_options, complete
from samplers.toolkit.command_line.printing import printable
from samplers.toolkit.command_line.progress import waiting
from samplers.toolkit.command_line.standard_input import read_piped_text

__all__ = [
    "DEFAULT_MODEL",
    "add_generation_options",
    "chosen_chain",
    "complete",
    "encode_prompt",
    "loading",
    "printable",
    "read_piped_text",
    "waiting",
    "warn_of_cut_off",
    "warn_of_early_end",
]
