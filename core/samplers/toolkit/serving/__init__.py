"""What the adapters of all servers share."""

from samplers.toolkit.serving.intake import NEUTRAL, Intake, is_setting
from samplers.toolkit.serving.refusals import check_sole_constraint
from samplers.toolkit.serving.start_up import warm_up_chains, warn_of_every_ending
from samplers.toolkit.serving.variants import as_greedy, starting_after

__all__ = [
    "NEUTRAL",
    "Intake",
    "as_greedy",
    "check_sole_constraint",
    "is_setting",
    "starting_after",
    "warm_up_chains",
    "warn_of_every_ending",
]
