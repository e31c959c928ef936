"""`jump_forward`: a decoding loop that does not ask the model for what a grammar forces."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from transformers import GenerationMixin
from transformers.generation import GenerateDecoderOnlyOutput

from samplers_transformers import jump_checks

# Finite, so that a forced token which another processor drops has the same effect as without jumps.
_UNLIKELY = -1e9
_INPUTS = inspect.signature(GenerationMixin.prepare_inputs_for_generation).parameters


def jump_forward(
    model: Any,
    input_ids: torch.Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    **model_kwargs: Any,
) -> Any:
    """Decode without forward passes for tokens that a grammar forces.

    Pass it as `generate(custom_generate=jump_forward)`, with the keywords of `generate_kwargs`.

    A step in which a grammar forces the token of every unfinished row needs no forward pass. The
    model reads the whole run in its next one. Processors, stopping criteria and the streamer still
    get every step, so the tokens are those of plain `generate`.
    """
    config, arguments = generation_config, jump_checks.arguments_of_generate()
    cache_name = "cache" if "cache" in model_kwargs else "past_key_values"
    jump_checks.check(model, config, arguments, model_kwargs.get(cache_name))
    ours, streamer = jump_checks.find_processor(logits_processor), arguments["streamer"]
    pads = any(hasattr(criterion, "eos_token_id") for criterion in stopping_criteria)
    keeps_scores = config.return_dict_in_generate and config.output_scores
    all_scores: tuple[torch.Tensor, ...] = ()
    is_going = torch.ones(len(input_ids), dtype=torch.bool, device=input_ids.device)

    outputs, read = _prefill(model, input_ids, config, model_kwargs), input_ids.shape[1]
    logits = _last_logits(outputs, input_ids)
    while True:
        scores = logits_processor(input_ids, logits)
        all_scores += (scores,) if keeps_scores else ()
        tokens = scores.softmax(-1).multinomial(1)[:, 0] if config.do_sample else scores.argmax(-1)
        if pads:
            tokens = tokens.where(is_going, config._pad_token_tensor.to(tokens.device))
        input_ids = torch.cat([input_ids, tokens[:, None]], dim=1)
        model_kwargs = model._update_model_kwargs_for_generation(outputs, model_kwargs)
        if streamer is not None:
            streamer.put(tokens.cpu())
        is_going &= ~stopping_criteria(input_ids, all_scores or None)
        if not is_going.any():
            break
        # Where the engine does not pad, a row that has stopped goes on with the others.
        rows = (is_going | (not pads)).nonzero()[:, 0].tolist()
        if forced := ours._forced(input_ids, rows):
            logits = torch.full_like(logits, _UNLIKELY)
            logits[rows, forced] = 0
        else:
            count = input_ids.shape[1] - read
            outputs = _forward(model, input_ids, count, model_kwargs[cache_name], model_kwargs)
            logits, read = _last_logits(outputs, input_ids), read + count

    if streamer is not None:
        streamer.end()
    if not config.return_dict_in_generate:
        return input_ids
    cache = {cache_name: model_kwargs[cache_name]}
    return GenerateDecoderOnlyOutput(sequences=input_ids, scores=all_scores or None, **cache)


def _prefill(model: Any, input_ids: torch.Tensor, config: Any, model_kwargs: dict[str, Any]) -> Any:
    if hasattr(model, "_prefill"):  # from transformers 5
        return model._prefill(input_ids, config, model_kwargs)
    cache = model_kwargs["past_key_values"]
    count = input_ids.shape[1] - cache.get_seq_length()
    return _forward(model, input_ids, count, cache, model_kwargs)


def _forward(
    model: Any, input_ids: torch.Tensor, count: int, cache: Any, model_kwargs: dict[str, Any]
) -> Any:
    """Run the model on the last `count` tokens. Each release takes that count differently."""
    if "cache_position" in _INPUTS:
        places = torch.arange(count, device=input_ids.device)
        model_kwargs["cache_position"] = cache.get_seq_length() + places
    length = {"next_sequence_length": count} if "next_sequence_length" in _INPUTS else {}
    inputs = model.prepare_inputs_for_generation(input_ids, **length, **model_kwargs)
    return model(**inputs, return_dict=True)


def _last_logits(outputs: Any, input_ids: torch.Tensor) -> torch.Tensor:
    logits: torch.Tensor = outputs.logits[:, -1]
    return logits.to(input_ids.device, torch.float32, copy=True)
