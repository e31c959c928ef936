"""A two-layer Llama with seeded random weights, and its logits worked out in float64 NumPy."""

import functools
import json

import numpy as np
from safetensors.numpy import save_file

from . import tokens

LAYERS, HEADS, WIDTH, INNER = 2, 2, 64, 128  # two heads, which tensor parallelism can split
HEAD = WIDTH // HEADS
EPSILON, THETA = 1e-6, 10000.0
# The model's own defaults. None of them may act beside chain text.
TRAPS = {"temperature": 0.5, "top_k": 4, "top_p": 0.9, "repetition_penalty": 1.3}


@functools.cache
def weights():
    random = np.random.RandomState(0)  # the one generator whose stream NumPy keeps fixed

    def matrix(rows, columns, gain=1.0):
        return random.normal(0, gain / columns**0.5, (rows, columns))

    head = matrix(tokens.SIZE, WIDTH, gain=2.5)
    # Stray bytes and special tokens are unlikely, so the output is text and runs to its limit.
    head[[text not in tokens.READABLE for text in tokens.IDS]] *= 0.2
    named = {"lm_head": head, "model.norm": np.ones(WIDTH)}
    named["model.embed_tokens"] = matrix(tokens.SIZE, WIDTH, gain=4.0)
    for layer in range(LAYERS):
        parts = {f"self_attn.{name}_proj": matrix(WIDTH, WIDTH) for name in "qkvo"}
        parts |= {f"mlp.{name}_proj": matrix(INNER, WIDTH) for name in ("gate", "up")}
        parts["mlp.down_proj"] = matrix(WIDTH, INNER)
        parts |= {f"{name}_layernorm": np.ones(WIDTH) for name in ("input", "post_attention")}
        named |= {f"model.layers.{layer}.{name}": part for name, part in parts.items()}
    return {f"{name}.weight": part.astype(np.float32) for name, part in named.items()}


def write(folder):
    """Saves the model and its tokenizer in Hugging Face's form, and returns the folder."""
    ids = {"pad_token_id": tokens.PAD, "bos_token_id": tokens.START, "eos_token_id": tokens.END}
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "torch_dtype": "float32",
        "vocab_size": tokens.SIZE,
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": HEADS,
        "max_position_embeddings": 1024,
        "rms_norm_eps": EPSILON,
        "rope_theta": THETA,
        "tie_word_embeddings": False,
    }
    (folder / "config.json").write_text(json.dumps(config | ids))
    (folder / "generation_config.json").write_text(json.dumps({"do_sample": True} | TRAPS | ids))
    save_file(weights(), folder / "model.safetensors", metadata={"format": "pt"})
    tokens.write(folder)
    return folder


def logits(sequence):
    """Row `i` holds the raw logits of the token after `sequence[i]`."""
    x = weights()["model.embed_tokens.weight"][list(sequence)].astype(np.float64)
    for layer in range(LAYERS):
        name = f"model.layers.{layer}"
        x = x + _attention(_normed(x), f"{name}.self_attn")
        gate, up = (_linear(_normed(x), f"{name}.mlp.{part}_proj") for part in ("gate", "up"))
        x = x + _linear(gate / (1 + np.exp(-gate)) * up, f"{name}.mlp.down_proj")
    return _linear(_normed(x), "lm_head")


def _linear(x, name):
    return x @ weights()[f"{name}.weight"].T


def _normed(x):
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + EPSILON)


def _attention(x, name):
    q, k, v = (
        _linear(x, f"{name}.{part}_proj").reshape(-1, HEADS, HEAD).swapaxes(0, 1) for part in "qkv"
    )
    scores = _rotated(q) @ _rotated(k).swapaxes(1, 2) / HEAD**0.5
    shares = np.tril(np.exp(scores - scores.max(-1, keepdims=True)))
    mixed = shares / shares.sum(-1, keepdims=True) @ v
    return _linear(mixed.swapaxes(0, 1).reshape(-1, WIDTH), f"{name}.o_proj")


def _rotated(x):
    angles = np.outer(np.arange(x.shape[1]), THETA ** -(np.arange(0, HEAD, 2) / HEAD))
    (a, b), cos, sin = np.split(x, 2, axis=-1), np.cos(angles), np.sin(angles)
    return np.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)
