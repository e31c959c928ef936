"""What the adapters of all servers share. `asgi` and `http` put a `Front` behind a port."""

from samplers.chain.trust import already_checked
from samplers.errors import Refusal
from samplers.hooks import Launch
from samplers.toolkit.serving import asgi, http, metrics
from samplers.toolkit.serving.bodies import Body, constraint_in
from samplers.toolkit.serving.config import VARIABLE as CONFIG_VARIABLE
from samplers.toolkit.serving.config import Config
from samplers.toolkit.serving.folding import is_setting
from samplers.toolkit.serving.front import Front
from samplers.toolkit.serving.intake import NEUTRAL, Admission, Intake
from samplers.toolkit.serving.refusals import check_sole_constraint
from samplers.toolkit.serving.start_up import (
    readable_tokenizer,
    report_early_endings,
    warm_up_chains,
)
from samplers.toolkit.serving.variants import as_greedy, starting_after, with_markers

__all__ = [
    "CONFIG_VARIABLE",
    "NEUTRAL",
    "Admission",
    "Body",
    "Config",
    "Front",
    "Intake",
    "Launch",
    "Refusal",
    "already_checked",
    "as_greedy",
    "asgi",
    "check_sole_constraint",
    "constraint_in",
    "http",
    "is_setting",
    "metrics",
    "readable_tokenizer",
    "report_early_endings",
    "starting_after",
    "warm_up_chains",
    "with_markers",
]
