"""A nested schema on a real model, in company, with each grammar engine and with jumps."""

import pytest
import torch
import transformers

from integration_tests.transformers.grammar_cases import CITY, WIZARD, assert_valid, texts
from samplers_grammars import JsonSchema
from samplers_transformers import generate_kwargs, jump_forward

pytestmark = pytest.mark.filterwarnings("error:A request is being ended")

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
END = 2  # also its pad
CHAIN = "min_p(0.05) | temperature(1.2)"
ASK = "Describe Harry Potter and his wand in JSON."


@pytest.fixture(scope="module")
def smollm():
    return transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)


@pytest.fixture(scope="module")
def say(smollm):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM, padding_side="left")

    def say(rows, **options):
        """A row is a prompt, a chain and a seed. One that does not end in 512 tokens gives None."""
        prompts, chains, seeds = zip(*rows, strict=True)
        inputs = tokenizer.apply_chat_template(
            [[{"role": "user", "content": prompt}] for prompt in prompts],
            add_generation_prompt=True,
            padding=True,
            return_dict=True,
            return_tensors="pt",
        )
        kwargs = generate_kwargs(chains, tokenizer, seed=seeds, max_new_tokens=512, **options)
        return texts(tokenizer, inputs, smollm.generate(**inputs, **kwargs))

    return say


def wizard(seed, engine=None):
    return ASK, f"{JsonSchema(WIZARD, engine)} | {CHAIN}", seed


class Enough(transformers.StoppingCriteria):
    """Stops once the first rows and `count` others have ended, as stragglers take minutes."""

    def __init__(self, first, count):
        self.first, self.count = first, count

    def __call__(self, input_ids, scores):
        ended = input_ids[:, -1] == END
        is_enough = ended[: self.first].all() & (ended[self.first :].sum() >= self.count)
        return is_enough.expand(len(input_ids))


def test_most_runs_finish_and_all_that_do_are_valid(say):
    company = [
        ("Name a city in France, in JSON.", f"{JsonSchema(CITY)} | {CHAIN}", 0),
        ("What is the capital of France? Answer in one short sentence.", "temperature(0)", 0),
    ]
    rows = company + [wizard(seed) for seed in range(20)]
    city, free, *wizards = say(rows, stopping_criteria=[Enough(len(company), 15)])
    assert_valid(city, CITY)
    assert free.startswith("The capital of France is Paris")
    finished = [text for text in wizards if text is not None]
    assert len(set(finished)) >= 15
    for text in finished:
        assert_valid(text, WIZARD)


@pytest.mark.parametrize("engine", ["outlines", "lmfe"])
def test_the_other_engines(say, engine):
    for text in say([wizard(seed, engine) for seed in range(2)]):
        assert_valid(text, WIZARD)


def test_jumps_save_a_quarter_of_the_forward_passes(say, smollm, passes):
    widths, counts, outputs = passes(smollm), [], []
    for options in {}, {"custom_generate": jump_forward}:
        widths.clear()
        outputs.append([say([wizard(seed)], **options)[0] for seed in range(2)])
        counts.append(len(widths))
    assert counts[1] <= 0.75 * counts[0]
    for text in outputs[1]:
        assert_valid(text, WIZARD)
