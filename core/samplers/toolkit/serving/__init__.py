"""What the adapters of all servers share."""

from samplers.toolkit.serving.intake import NEUTRAL as NEUTRAL
from samplers.toolkit.serving.intake import Intake as Intake
from samplers.toolkit.serving.intake import is_setting as is_setting
from samplers.toolkit.serving.start_up import warm_up_chains as warm_up_chains
from samplers.toolkit.serving.start_up import warn_of_every_ending as warn_of_every_ending
from samplers.toolkit.serving.trial import Trial as Trial
from samplers.toolkit.serving.trial import check_memory as check_memory
from samplers.toolkit.serving.trial import check_sole_constraint as check_sole_constraint
from samplers.toolkit.serving.variants import as_greedy as as_greedy
from samplers.toolkit.serving.variants import starting_after as starting_after
