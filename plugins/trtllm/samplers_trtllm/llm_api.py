"""`sampling_params`: replaces one request's sampling with a chain, on the LLM API."""

from __future__ import annotations

import contextlib
import secrets
import warnings
from typing import Any

from samplers import ChainLike, SamplerError
from samplers.toolkit import EndTokens, compile
from samplers.toolkit.serving import NEUTRAL, as_greedy
from samplers_trtllm.job import Job, unwrapped
from samplers_trtllm.worker import Callback, Source, load

REFUSED = (
    *("guided_decoding", "embedding_bias", "bad", "bad_token_ids", "min_tokens", "top_p_decay"),
    *("no_repeat_ngram_size", "logits_processor", "apply_batched_logits_processor"),
)
_DEFAULTS = {"top_p_decay": 1.0, "min_tokens": 1}  # the engine's, for a setting that is left out


def sampling_params(
    chain: ChainLike,
    tokenizer: Any,
    *,
    llm: Any = None,
    end_tokens: EndTokens = None,
    **kwargs: Any,
) -> Any:
    """Return `tensorrt_llm.SamplingParams(**kwargs)` with `chain` as the only sampling.

    `llm` is the `LLM` that will run it, whose settings are then checked. `end_tokens` are the ids
    on which the engine stops; the default is `end_id` or the tokenizer's, and `stop_token_ids`.
    `temperature=0` keeps the chain's edits and grammar, and takes the best token.
    """
    return params_class()(**settings_for(chain, unwrapped(tokenizer), llm, end_tokens, kwargs))


def settings_for(
    chain: ChainLike, tokenizer: Any, llm: Any, end_tokens: EndTokens, kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Return the arguments of `SamplingParams` that run the chain beside those in `kwargs`."""
    kwargs = {name: value for name, value in kwargs.items() if not _is_default(name, value)}
    is_seeded = kwargs.get("seed") is not None
    seed = kwargs["seed"] if is_seeded else secrets.randbits(63)  # here, so that the ranks agree
    if end_tokens is None:
        end_id = kwargs.get("end_id")
        end_id = getattr(tokenizer, "eos_token_id", None) if end_id is None else end_id
        end_tokens = [t for t in (end_id, *(kwargs.get("stop_token_ids") or ())) if t is not None]
    if kwargs.get("temperature") == 0:
        chain = as_greedy(Job.checked(chain, tokenizer, False, 0, end_tokens).chain)
        del kwargs["temperature"]
    _refuse_other_sampling(kwargs)
    job = Job.checked(chain, tokenizer, False, seed, end_tokens)
    is_alone = (kwargs.get("n") or 1) == (kwargs.get("best_of") or 1) == 1
    # The engine would break a greedy chain's ties at random.
    draws = job.chain.greedy or (is_seeded and _draws_for_a_seed(llm, kwargs))
    job = job._replace(draws=draws, varies=not (is_seeded and is_alone), nonce=secrets.randbits(63))
    _check_engine(job, llm, kwargs)
    if not is_seeded and _is_on_tensorrt(llm):  # whose seed is 0 for every request without one
        kwargs["seed"] = job.seed
    # Releases without that setting refuse a size of 0.
    is_filled_in = llm is not None and getattr(llm.args, "generation_config", None) == "auto"
    kwargs["no_repeat_ngram_size"] = 0 if is_filled_in else None
    callback = Callback(job, _source_for(tokenizer, job, llm))
    # Left unset, the engine is greedy, and may take the rest from generation_config.json.
    return {**kwargs, **NEUTRAL, "logits_processor": callback}


def _is_default(name: str, value: Any) -> bool:
    """Return whether a setting only spells out the engine's default, and so is better unset."""
    return isinstance(value, int | float) and value == _DEFAULTS.get(name)


def _draws_for_a_seed(llm: Any, kwargs: dict[str, Any]) -> bool:
    """Return whether we must draw, since PyTorch's backend in 1.2 ignores a request's seed.

    Our draw needs the position, which the overlap scheduler hides, and it would spoil logprobs.
    """
    needs_the_row = kwargs.get("logprobs") is not None or kwargs.get("return_generation_logits")
    is_in_step = getattr(_pytorch_settings(llm), "disable_overlap_scheduler", False)
    return bool(is_in_step and not needs_the_row and not kwargs.get("use_beam_search"))


def _source_for(tokenizer: Any, job: Job, llm: Any) -> Source | None:
    """Return where workers load the tokenizer, if they need it. It is too large to pickle."""
    try:
        compile(job.chain, None, job.end_tokens)
    except SamplerError:
        return _loadable_source(tokenizer, llm)
    if job.needs.is_observed:
        with contextlib.suppress(SamplerError):  # without it, a trace has ids and no text
            return _loadable_source(tokenizer, llm)
    return None


def _loadable_source(tokenizer: Any, llm: Any) -> Source:
    args = getattr(llm, "args", None)
    source = Source(
        getattr(tokenizer, "name_or_path", ""),
        bool(getattr(args, "trust_remote_code", False)),
        getattr(args, "tokenizer_revision", None),
    )
    if not source.name or len(load(source)) != len(tokenizer):
        raise SamplerError(
            "The engine's workers load the tokenizer by its name_or_path, which does not give this "
            "one. Call save_pretrained, and load it from a folder that every node can read."
        )
    return source


def params_class() -> Any:
    """Return the engine's `SamplingParams`, or say where the engine comes from."""
    try:
        from tensorrt_llm import SamplingParams
    except ModuleNotFoundError as error:
        if error.name != "tensorrt_llm":
            raise
        raise SamplerError(
            "tensorrt_llm is not installed. No extra brings it: use NVIDIA's container."
        ) from None
    return SamplingParams


def _refuse_other_sampling(kwargs: dict[str, Any]) -> None:
    for name in [*NEUTRAL, *REFUSED]:
        value = kwargs.get(name)
        is_off = isinstance(value, int | float | list) and (value or 0) == NEUTRAL.get(name, 0)
        if value is not None and not is_off:
            raise SamplerError(
                f"The chain is the whole of sampling, so {name}= cannot be set beside it. "
                "Put that in the chain."
            )


def _check_engine(job: Job, llm: Any, kwargs: dict[str, Any]) -> None:
    if llm is not None and not hasattr(llm, "args"):
        raise SamplerError(f"llm must be a tensorrt_llm.LLM; got {llm!r:.80}.")
    has_drafts = llm is not None and getattr(llm.args, "speculative_config", None) is not None
    if not _is_on_tensorrt(llm):
        _check_pytorch_backend(llm, has_drafts, kwargs)
    if (job.chain.has_memory or job.chain.has_grammar) and (
        kwargs.get("use_beam_search") or has_drafts
    ):
        raise SamplerError(
            "Grammars, mirostat and adaptive_p cannot run under beam search or speculative "
            "decoding, where TensorRT-LLM withholds tokens. Take them out of the chain."
        )
    if not job.needs.reads_tokens or _is_on_tensorrt(llm):
        return
    trouble = (
        "TensorRT-LLM's overlap scheduler hides the newest token, which this chain needs. "
        "Build the engine with LLM(..., disable_overlap_scheduler=True)"
    )
    is_disabled = getattr(_pytorch_settings(llm), "disable_overlap_scheduler", None)
    if is_disabled is None:
        warnings.warn(f"{trouble}, and pass it as llm= to have that checked.", stacklevel=4)
    elif not is_disabled:
        raise SamplerError(f"{trouble}.")


def _check_pytorch_backend(llm: Any, has_drafts: bool, kwargs: dict[str, Any]) -> None:
    """Refuse the settings under which that backend skips a callback or gives it others' rows."""
    if has_drafts:
        raise SamplerError(
            "Under speculative decoding TensorRT-LLM's PyTorch backend skips a chain, or runs it "
            "on other requests' rows. Build the engine without speculative_config."
        )
    transceiver = None if llm is None else getattr(llm.args, "cache_transceiver_config", None)
    # It is off until it has a backend, in the releases that have that setting.
    if transceiver is not None and getattr(transceiver, "backend", True) is not None:
        raise SamplerError(
            "TensorRT-LLM's PyTorch backend cannot run a chain in disaggregated serving. "
            "Build the engine without cache_transceiver_config."
        )
    asked = {
        "prompt_logprobs": kwargs.get("prompt_logprobs") is not None,  # 0 asks for them too
        "return_context_logits": kwargs.get("return_context_logits"),
    }
    for name in filter(asked.get, asked):
        trouble = f"With {name}= TensorRT-LLM's PyTorch backend gives a chain the wrong rows"
        if llm is not None:
            raise SamplerError(f"{trouble}. Leave it out.")
        warnings.warn(f"{trouble}. Pass the engine as llm= to have that checked.", stacklevel=5)


def _pytorch_settings(llm: Any) -> Any:
    """Return the PyTorch backend's settings, which 0.20 keeps apart from the other arguments."""
    args = getattr(llm, "args", None)
    if hasattr(args, "disable_overlap_scheduler"):
        return args
    return getattr(args, "pytorch_backend_config", None)


def _is_on_tensorrt(llm: Any) -> bool:
    """Return whether `llm` uses the TensorRT backend, which has no overlap scheduler."""
    if llm is None or _pytorch_settings(llm) is not None:
        return False
    return getattr(llm.args, "backend", None) not in ("pytorch", "_autodeploy")
