"""The model's forward pass, with no cache."""

import functools

import torch
import transformers


@functools.cache
def _load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder).eval()


@torch.no_grad()
def next_logits(folder, contexts):
    """One row for each list of tokens."""
    model, width = _load(str(folder)), max(map(len, contexts))
    ids = torch.tensor([tokens + [0] * (width - len(tokens)) for tokens in contexts])
    # Prompt adapters have ids beyond the vocabulary (base_worker.py 00458fc).
    logits = model(ids % model.config.vocab_size, use_cache=False).logits
    return logits[range(len(contexts)), [len(tokens) - 1 for tokens in contexts]]
