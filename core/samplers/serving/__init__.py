"""What the adapters of all servers share."""

from samplers.serving.intake import NEUTRAL, Intake, as_greedy, is_setting, starting_after
from samplers.serving.trial import Trial, check_memory, check_sole_constraint, warm_up_chains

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
]
