"""`stop_loops` ends a real model's loop."""

import torch
import transformers

from samplers_transformers import generate_kwargs

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_a_greedy_loop_is_ended():
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    prompt = tokenizer(["I am a cat. I am a cat. I am a cat. I am a"] * 2, return_tensors="pt")
    chains = ["temperature(0)", "stop_loops() | temperature(0)"]
    ours = generate_kwargs(chains, tokenizer)
    plain, stopped = model.generate(**prompt, **ours, max_new_tokens=270)[:, -270:].tolist()
    assert plain[5:] == plain[:-5]
    assert stopped[:257] == [*plain[:256], tokenizer.eos_token_id]
