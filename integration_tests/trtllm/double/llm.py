"""The LLM API: of late 2024, on TensorRT and on PyTorch."""

import copy
import dataclasses
import itertools
import json
import pathlib
import pickle
import re
import types
from typing import Any

import transformers

from . import loop
from .sequence import Sequence

# A real LLM has new worker processes. These share one, so its ids must not start again.
_ids = itertools.count(1)


@dataclasses.dataclass(slots=True, kw_only=True)
class _Params:
    max_tokens: int = 32
    end_id: int | None = None
    stop_token_ids: list[int] | None = None
    n: int = 1
    best_of: int | None = None
    use_beam_search: bool = False
    seed: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    no_repeat_ngram_size: int | None = None


@dataclasses.dataclass(slots=True, kw_only=True)
class SamplingParams(_Params):
    """sampling_params.py 000a01d, where any callable will do as a processor."""

    logits_processor: Any = None
    apply_batched_logits_processor: bool = False
    prompt_logprobs: int | None = None
    return_context_logits: bool = False
    logprobs: int | None = None
    top_p_decay: float | None = None
    min_tokens: int | None = None
    embedding_bias: Any = None
    guided_decoding: Any = None  # here, a pattern that each token must match


@dataclasses.dataclass(slots=True, kw_only=True)
class EarlySamplingParams(_Params):
    logits_post_processor_name: str | None = None


class _Tokenizer:
    """As in llmapi/tokenizer.py: it holds the real one, and inherits stubs for much of it."""

    def __init__(self, tokenizer):
        self.tokenizer, self.encode, self.decode = tokenizer, tokenizer.encode, tokenizer.decode
        self.eos_token_id, self.name_or_path = tokenizer.eos_token_id, tokenizer.name_or_path

    def get_vocab(self):
        raise NotImplementedError

    def __len__(self):
        raise NotImplementedError


def _sent(value):
    """Requests are pickled (ipc.py 03e0e22), as are a worker's arguments† (proxy.py 003d658)."""
    return pickle.loads(pickle.dumps(value))


class _LLM:
    def __init__(self, model, args, **loop_settings):
        self.args, self._loop = types.SimpleNamespace(**args), loop.Loop(model, **loop_settings)
        self.tokenizer = _Tokenizer(transformers.AutoTokenizer.from_pretrained(model))
        self._client_ids = itertools.count(1)  # its own, not the user's (base_worker.py 00458fc)

    def generate(self, inputs, sampling_params):
        if not isinstance(sampling_params, list):
            sampling_params = [sampling_params] * len(inputs)
        pairs = zip(inputs, sampling_params, strict=True)
        requests = [self._submit(prompt, _sent(params)) for prompt, params in pairs]
        self._loop.finish()
        return [types.SimpleNamespace(outputs=self._outputs(sequences)) for sequences in requests]

    def generate_async(self, inputs, sampling_params=None, streaming=False):
        """The real one returns a promise, and this the request's sequences."""
        if not inputs:
            raise ValueError("the prompt is empty")
        sequences = self._submit(inputs, _sent(sampling_params or SamplingParams()))
        self._loop.wake()
        return sequences

    def _submit(self, prompt, params):
        prompt = self.tokenizer.encode(prompt) if isinstance(prompt, str) else prompt
        end_id = self.tokenizer.eos_token_id if params.end_id is None else params.end_id
        count, client_id = params.best_of or params.n, next(self._client_ids)
        beams, copies = (count, 1) if params.use_beam_search else (1, count)
        sequences = []
        for index in range(copies):  # each has an id and a deep copy (llm_request.py 000a01d)
            own = copy.deepcopy(params) if index else params
            own.seed = None if params.seed is None else params.seed + index  # †
            req_id = next(loop.rig.ids or _ids)
            sequences.append(Sequence(req_id, prompt, own.max_tokens, end_id, own, beams))
            sequences[-1].client_id = client_id
            self._prepare(sequences[-1], own)
            self._loop.submit(sequences[-1])
        return sequences

    def _outputs(self, sequences):
        for sequence in sequences:
            if sequence.error:
                raise RuntimeError(sequence.error)
        return [
            types.SimpleNamespace(token_ids=tokens, text=self.tokenizer.decode(tokens))
            for sequence in sequences
            for tokens in sequence.hypotheses
        ]


class EarlyLLM(_LLM):
    """The example llm_logits_processor.py, late 2024."""

    def __init__(self, model, logits_post_processor_map):
        self._map = _sent(logits_post_processor_map)
        super().__init__(model, {}, batched=self._map.pop("batched", None))

    def _prepare(self, sequence, params):
        name = params.logits_post_processor_name
        sequence.callback, sequence.is_batched = self._map.get(name), name == "batched"


class TensorRtLLM(_LLM):
    """sampling_params.py 000a01d."""

    def __init__(self, model, batched_logits_processor=None):
        super().__init__(model, {"backend": None}, batched=_sent(batched_logits_processor))

    def _prepare(self, sequence, params):
        sequence.callback = params.logits_processor
        sequence.is_batched = params.apply_batched_logits_processor


class TorchLLM(_LLM):
    """It overlaps by default (PR 4174), and ignores the batched flag† (llm_request.py 000a01d)."""

    def __init__(self, model, disable_overlap_scheduler=False, generation_config="trtllm", **more):
        args = {
            "trust_remote_code": False,
            "tokenizer_revision": None,
            "return_perf_metrics": False,
            **more,
            "backend": "pytorch",
            "disable_overlap_scheduler": disable_overlap_scheduler,
            "generation_config": generation_config,
        }
        super().__init__(model, args, is_torch=True, overlaps=not disable_overlap_scheduler)
        path = pathlib.Path(model, "generation_config.json")
        self._defaults = json.loads(path.read_text()) if generation_config == "auto" else {}

    def _prepare(self, sequence, params):
        sequence.callback = params.logits_processor
        if pattern := params.guided_decoding:
            vocabulary = self.tokenizer.tokenizer.get_vocab()
            sequence.masked = [
                n for text, n in vocabulary.items() if not re.fullmatch(pattern, text)
            ]
        for name in "temperature", "top_p", "top_k", "repetition_penalty":  # sampling.md 04086c6
            if getattr(params, name) is None:
                setattr(params, name, self._defaults.get(name))
