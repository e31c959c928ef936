"""What the adapters of all servers share."""

from samplers.serving.intake import NEUTRAL, Intake, is_setting
from samplers.serving.start_up import warm_up_chains, warn_of_every_ending
from samplers.serving.trial import Trial, check_memory, check_sole_constraint
from samplers.serving.variants import as_greedy, starting_after

__all__ = [
    "NEUTRAL",
    "Intake",
    "Trial",
    "as_greedy",
    "check_memory",
    "check_sole_constraint",
    "is_setting",
    "starting_after",
    "warm_up_chains",
    "warn_of_every_ending",
]
