"""The keys that carry a chain in `custom_params`, from the client to the schedulers."""

from collections.abc import Mapping
from typing import Any

from samplers.toolkit.serving import is_setting

MARK = "samplers"  # as a request's `custom_logit_processor`; also the key of its chain's text
END_TOKENS = "samplers_end_tokens"
IS_DRAWN = "samplers_draws"  # whether we draw, which leaves SGLang only that token


def settings_in(custom_params: Any, processor: str | None) -> dict[str, Any]:
    """Return the sampler settings in a request's `custom_params`.

    Beside the client's own processor, a key such as `top_k` is meant for that.
    """
    if not isinstance(custom_params, Mapping) or (processor and MARK not in custom_params):
        return {}
    return {key: value for key, value in custom_params.items() if is_setting(key)}
