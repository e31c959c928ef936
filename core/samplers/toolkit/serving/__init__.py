"""What the adapters of all servers share."""

from samplers.chain.trust import already_checked
from samplers.toolkit.serving.intake import NEUTRAL, Intake, is_setting
from samplers.toolkit.serving.refusals import check_sole_constraint
from samplers.toolkit.serving.start_up import (
    readable_tokenizer,
    warm_up_chains,
    warn_of_every_ending,
)
from samplers.toolkit.serving.variants import as_greedy, starting_after

__all__ = [
    "NEUTRAL",
    "Intake",
    "already_checked",
    "as_greedy",
    "check_sole_constraint",
    "is_setting",
    "readable_tokenizer",
    "starting_after",
    "warm_up_chains",
    "warn_of_every_ending",
]
