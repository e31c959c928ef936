"""Fits the arguments of a server's `LLM` to chains, or refuses them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from samplers import SamplerError


def prepare(llm_args: dict[str, Any]) -> None:
    """Switch the overlap scheduler off, and refuse what no chain could run under."""
    if obstacle := _obstacle_in(llm_args):
        setting, reason = obstacle
        raise SamplerError(
            f"TensorRT-LLM cannot serve chains with {setting}: {reason}. Take that out of the "
            "engine's arguments and its config file."
        )
    llm_args["disable_overlap_scheduler"] = True


def check_built(llm: Any) -> None:
    """Refuse an engine that `prepare` did not reach, such as one that makes images."""
    if not getattr(getattr(llm, "args", None), "disable_overlap_scheduler", False):
        raise SamplerError(
            f"The overlap scheduler of this {type(llm).__name__} could not be switched off, and it "
            "hides the newest token from chains. Serve a language model on the PyTorch backend."
        )


def _obstacle_in(args: Mapping[str, Any]) -> tuple[str, str] | None:
    if (backend := args.get("backend", "pytorch")) != "pytorch":
        return f"backend={backend}", "only the PyTorch backend is served"
    if args.get("disable_overlap_scheduler") is False:
        return "disable_overlap_scheduler=false", "that scheduler hides the newest token"
    if args.get("speculative_config") is not None:
        return "speculative_config", "it skips a chain, or runs it on other requests' rows"
    if _field(args.get("cache_transceiver_config"), "backend") is not None:
        return "cache_transceiver_config", "disaggregated serving takes no logits processor"
    if (args.get("max_beam_width") or 1) > 1:
        return "max_beam_width above 1", "it withholds the tokens of each beam"
    if (args.get("num_serve_frontends") or 1) > 1:
        return "num_serve_frontends above 1", "the other front ends might start without the policy"
    if args.get("generation_config") == "auto":
        return "generation_config=auto", "the model's own sampling would act after a chain"
    if "MAX_UTILIZATION" in str(_field(args.get("scheduler_config"), "capacity_scheduler_policy")):
        return "MAX_UTILIZATION", "it pauses requests, and skips the chain as each resumes"
    return None


def _field(section: Any, name: str) -> Any:
    """Read a section of the engine's config, which may not yet have become an object."""
    return section.get(name) if isinstance(section, Mapping) else getattr(section, name, None)
