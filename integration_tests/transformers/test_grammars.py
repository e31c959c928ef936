"""Grammars under each of the engine's ways of decoding, on a tiny model."""

import re

import pytest
import torch
import transformers

from integration_tests.conformance import tokens
from integration_tests.transformers.grammar_cases import ORDER, assert_valid, texts
from samplers_grammars import Choice, JsonSchema, Regex
from samplers_transformers import generate_kwargs

# Rejected drafts, dead beams and the pads of finished rows are no reason to warn.
pytestmark = pytest.mark.filterwarnings("error")

SCHEMA = JsonSchema(ORDER)
CODE = "[a-z]{3}-[0-9]{2}"
PROMPTS = ["x", '{"size": "small", "paid": {"size": "huge"}', "abc-"]


@pytest.fixture
def say(speller, letters):
    """The texts of the rows, with None for one that did not end."""

    def say(chain, prompts=("x",), **options):
        inputs = letters(prompts, padding=True, return_tensors="pt", return_token_type_ids=False)
        torch.manual_seed(0)
        output = speller.generate(
            **inputs, **generate_kwargs(chain, letters, max_new_tokens=110, **options)
        )
        return texts(letters, inputs, output, options.get("eos_token_id"))

    return say


def test_left_padding_and_rows_that_end_at_different_times(say):
    chains, seeds = [SCHEMA, Choice(["yes", "no"]), Regex(CODE)], [1, 2, 3]
    order, answer, code = together = say(chains, PROMPTS, seed=seeds)
    assert_valid(order, ORDER)
    assert answer in ("yes", "no")
    assert re.fullmatch(CODE, code)
    rows = zip(chains, PROMPTS, seeds, strict=True)
    assert together == [say(chain, [prompt], seed=seed)[0] for chain, prompt, seed in rows]


def test_copies_of_one_prompt_have_their_own_state(say):
    orders = say(f"{SCHEMA} | temperature(9)", num_return_sequences=6)
    assert len(set(orders)) > 2
    for order in orders:
        assert_valid(order, ORDER)


@pytest.mark.parametrize("do_sample", [False, True])
def test_beams(say, do_sample):
    options = {"num_beams": 3, "num_return_sequences": 3, "do_sample": do_sample}
    found = say([Regex(CODE), SCHEMA], PROMPTS[:2], **options)
    assert len(set(found)) == 6
    assert all(re.fullmatch(CODE, code) for code in found[:3])
    for order in found[3:]:
        assert_valid(order, ORDER)


def test_more_beams_than_texts(say):
    assert say(Choice(["yes", "no"]), num_beams=4, do_sample=False)[0] in ("yes", "no")


@pytest.mark.parametrize("way", ["assistant_model", "prompt_lookup_num_tokens"])
def test_drafts(say, make_model, way):
    drafts = {way: make_model(vocab=tokens.SIZE) if way == "assistant_model" else 5}
    for rule in SCHEMA, Regex("[a-c]{12}-[0-9]{6}"):
        for chain, seed in (rule, 1), (f"{rule} | temperature(0)", None):
            plain = say(chain, PROMPTS[1:2], seed=seed)
            assert say(chain, PROMPTS[1:2], seed=seed, **drafts) == plain != [None]
    assert_valid(say(SCHEMA, PROMPTS[1:2], **drafts)[0], ORDER)


@pytest.mark.parametrize("end", [tokens.START, tokens.END, tokens.IDS["q"]])
def test_any_end_token_is_allowed_exactly_when_the_text_is_complete(say, end):
    chain = f"{Regex('[a-z]{3}-[0-9]{2,}')} | logit_bias({{{end}: 50}})"
    [code] = say(chain, eos_token_id=[tokens.START, tokens.END, tokens.IDS["q"]])
    assert re.fullmatch(CODE, code)


def test_ids_that_pad_the_vocabulary_are_dropped(make_model, letters, run):
    model = make_model(logits=[0] * tokens.SIZE + [50] * 70)
    kwargs = generate_kwargs(Regex("(?s).{8,}"), letters)
    output = run(model, [[9]], **kwargs)
    assert torch.cat(output.scores)[:, tokens.SIZE :].isneginf().all()


def test_min_new_tokens_lengthens_the_text_if_the_grammar_can_go_on(say):
    eager = f"logit_bias({{{tokens.END}: 50}})"
    assert len(say(f"{Regex('[0-9]+')} | {eager}", min_new_tokens=5)[0]) == 5
    assert say(Choice(["yes"]), min_new_tokens=30) == ["yes"]


def test_after_a_marker(say):
    """The marker in the prompt does not count, and the model cannot end while it thinks."""
    eager = f'logit_bias({{{tokens.END}: 50, "</think>": 6}})'
    chain = f"{JsonSchema(ORDER, after='</think>')} | {eager}"
    found = say(chain, ["<think></think>", "<think>"], num_return_sequences=3, seed=1)
    parts = [text.split("</think>") for text in found]
    assert any(thought for thought, _ in parts[:3])
    for _, order in parts:
        assert_valid(order, ORDER)


def test_the_keywords_serve_call_after_call(speller, letters):
    kwargs = generate_kwargs(Regex(CODE), letters, max_new_tokens=12)
    ids = torch.tensor([tokens.encode("x")])
    for _ in range(3):  # each prompt is the last call's whole text
        output = speller.generate(ids, attention_mask=torch.ones_like(ids), **kwargs)
        assert re.fullmatch(CODE, texts(letters, {"input_ids": ids}, output)[0])
        ids = output


def test_an_encoder_decoder(letters):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    ids = {"decoder_start_token_id": tokens.PAD, "eos_token_id": tokens.END}
    model = transformers.T5ForConditionalGeneration(
        transformers.T5Config(vocab_size=tokens.SIZE, **sizes, **ids)
    )
    kwargs = generate_kwargs(SCHEMA, letters, max_new_tokens=48)
    [output] = model.generate(torch.tensor([tokens.encode("abc")]), **kwargs)
    assert_valid(letters.decode(output, skip_special_tokens=True), ORDER)
