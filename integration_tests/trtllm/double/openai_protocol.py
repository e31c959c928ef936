"""The bodies that `trtllm-serve` takes (serve/openai_protocol.py). It refuses unknown fields."""

import pydantic
import torch

from .llm import SamplingParams


class _Request(pydantic.BaseModel, extra="forbid"):
    model: str
    stream: bool = False
    user: str | None = None
    max_tokens: int = 32
    n: int = 1
    seed: int | None = None
    stop: str | list[str] | None = None
    stop_token_ids: list[int] | None = None
    use_beam_search: bool = False
    temperature: float | None = 1.0
    top_p: float | None = 1.0
    top_k: int = 0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float | None = 0.0
    frequency_penalty: float | None = 0.0
    min_tokens: int = 0
    logit_bias: dict[str, float] | None = None
    response_format: dict | None = None

    def to_sampling_params(self, vocab_size):
        params = SamplingParams()
        for name in type(self).model_fields.keys() & set(dir(params)):
            setattr(params, name, getattr(self, name))
        if self.logit_bias:
            params.embedding_bias = torch.zeros(vocab_size)
            for token, bias in self.logit_bias.items():
                params.embedding_bias[int(token)] = bias
        params.guided_decoding = (self.response_format or {}).get("regex")
        return params


class CompletionRequest(_Request):
    prompt: str | list[str]
    detokenize: bool = True
    return_context_logits: bool = False


class ChatCompletionRequest(_Request):
    messages: list[dict]
    tools: list[dict] | None = None
    tool_choice: str | dict | None = "none"
