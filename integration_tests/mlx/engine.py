"""mlx-lm, and short ways to drive it. A test file that imports this is skipped without it."""

import importlib

import pytest

mlx_lm = pytest.importorskip("mlx_lm", reason="mlx-lm is not installed; it needs Python 3.11")
mx = importlib.import_module("mlx.core")
loops = importlib.import_module("mlx_lm.generate")  # as an attribute, that name is a function


def stream(model, tokenizer, prompt, **kwargs):
    return [piece.token for piece in mlx_lm.stream_generate(model, tokenizer, prompt, **kwargs)]


def run_batch(model, tokenizer, prompts, **kwargs):
    """For each prompt, the responses of a `BatchGenerator`."""
    generator = loops.BatchGenerator(model, stop_tokens=[[end] for end in tokenizer.eos_token_ids])
    rows = {uid: [] for uid in generator.insert(prompts, **kwargs)}
    while responses := generator.next_generated():
        for response in responses:
            rows[response.uid].append(response)
    generator.close()
    return list(rows.values())
