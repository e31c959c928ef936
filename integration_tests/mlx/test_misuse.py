"""Uses that would silently give a rule the wrong tokens are refused."""

import pytest

from integration_tests.mlx.engine import mlx_lm
from samplers import SamplerError
from samplers_mlx import generate_kwargs, insert_kwargs


def test_the_sampler_without_its_processor(model, tokenizer):
    sampler = generate_kwargs("dry(1)", tokenizer)["sampler"]
    with pytest.raises(SamplerError, match="without its processor"):
        mlx_lm.generate(model, tokenizer, [9, 10], sampler=sampler, max_tokens=3)


def test_a_rule_that_reads_the_prompt_with_a_draft_model(tokenizer, draft_model):
    generate_kwargs("frequency_penalty(1)", tokenizer, draft_model=draft_model)
    with pytest.raises(SamplerError, match="prompt=token_ids"):
        generate_kwargs("repetition_penalty(1.3)", tokenizer, draft_model=draft_model)


def test_insert_kwargs_used_twice(model, tokenizer):
    from mlx_lm.generate import BatchGenerator

    def run(prompt):
        generator = BatchGenerator(model, max_tokens=2)
        try:
            generator.insert([prompt], **kwargs)
            while generator.next_generated():
                pass
        finally:
            generator.close()

    kwargs = insert_kwargs(["dry(1)"], tokenizer)
    run([9, 10, 11])
    with pytest.raises(SamplerError, match="for each insert"):
        run([9, 10])
