"""Tells `samplers serve` how to start SGLang. It imports no engine."""

import os
from collections.abc import Callable
from typing import Any

from samplers import SamplerError, hookimpl


@hookimpl
def register_servers(register: Callable[..., None]) -> None:
    register("sglang", "sglang", _command)


def _command(launch: Any) -> list[str]:
    if os.environ.get("SGLANG_RUST_SERVER", "").lower() in ("1", "true", "yes", "y"):
        raise SamplerError("SGLang's Rust front end calls no plugin. Unset SGLANG_RUST_SERVER.")
    if "SGLANG_PLUGINS" in os.environ:  # it lists the only plugins that SGLang will load
        os.environ["SGLANG_PLUGINS"] += ",samplers"
    return [
        *("-m", "sglang.launch_server", "--model-path", launch.model),
        *("--host", launch.host, "--port", str(launch.port), "--enable-metrics", *launch.arguments),
    ]
