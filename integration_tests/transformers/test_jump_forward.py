"""`jump_forward` gives the tokens of plain `generate`, in fewer forward passes."""

import pytest
import torch
import transformers

from integration_tests.conformance import tokens
from integration_tests.transformers.grammar_cases import ORDER, assert_valid, texts
from samplers import SamplerError
from samplers_grammars import Choice, JsonSchema, Regex
from samplers_transformers import Processor, generate_kwargs, jump_forward

pytestmark = pytest.mark.filterwarnings("error")

SCHEMA = str(JsonSchema(ORDER))
RUNS = str(Regex("[a-z]0123456[a-z]{2}789[a-z]"))
PROMPTS = ["x", "Once upon a time", "abc"]
TINY = {
    "vocab_size": tokens.SIZE,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.3,
    "pad_token_id": tokens.PAD,
    "bos_token_id": tokens.START,
    "eos_token_id": tokens.END,
}


@pytest.fixture
def encode(letters):
    return lambda prompts: letters(
        prompts, padding=True, return_tensors="pt", return_token_type_ids=False
    )


@pytest.fixture
def both(speller, letters, encode, passes):
    """Runs with and without jumps, which must agree. Gives the output and the passes saved."""

    def both(chain, prompts=("x",), model=speller, **options):
        inputs, widths = encode(list(prompts)), passes(model)
        options = {"max_new_tokens": 48, "output_scores": True} | options
        kwargs = generate_kwargs(chain, letters, return_dict_in_generate=True, **options)
        torch.manual_seed(0)
        plain = model.generate(**inputs, **kwargs)
        widths.clear()
        torch.manual_seed(0)
        jumped = model.generate(**inputs, **kwargs, custom_generate=jump_forward)
        assert jumped.sequences.tolist() == plain.sequences.tolist()
        # A wrong position or mask may leave the tokens alone, but not their probabilities.
        new = plain.sequences[:, inputs.input_ids.shape[1] :]
        ours, theirs = (torch.stack(one.scores, 1).softmax(-1) for one in (jumped, plain))
        torch.testing.assert_close(
            ours[new != tokens.PAD], theirs[new != tokens.PAD], atol=1e-3, rtol=0
        )
        return new, len(plain.scores) - len(widths)

    return both


def test_a_run_is_read_in_one_pass(speller, letters, encode, passes):
    widths, kwargs = passes(speller), generate_kwargs(RUNS, letters, seed=1, max_new_tokens=20)
    output = speller.generate(**encode(["xy"]), **kwargs, custom_generate=jump_forward)
    assert widths == [2, 1 + 7, 1, 1 + 3, 1]
    assert output.shape == (1, 2 + 14 + 1)


@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize(
    "rest",
    [
        "temperature(0)",
        "dry(0.8) | frequency_penalty(0.5) | min_p(0.05) | temperature(1.2)",
        "top_k(9) | xtc(0.5, 0.05)",
        "mirostat(3, 0.5)",
        "adaptive_p(0.3)",
        'ban(["3"])',
    ],
)
def test_chains(both, rest, seed):
    _, saved = both(f"{RUNS} | {rest}", seed=seed)
    assert saved == 10


def test_padded_rows_jump_where_all_that_go_on_are_forced(both, letters):
    output, saved = both([SCHEMA, RUNS, Choice(["yes", "no"])], PROMPTS, seed=[1, 2, 3])
    assert_valid(letters.decode(output[0], skip_special_tokens=True), ORDER)
    assert saved > 20


def test_an_unconstrained_row_needs_every_pass_until_it_ends(both):
    assert both([SCHEMA, "top_k(5)", RUNS], PROMPTS)[1] == 0
    short = f"logit_bias({{{tokens.END}: 50}}) | min_length(3)"
    assert both([RUNS, short], PROMPTS[:2])[1] == 10 - 3


def test_return_sequences(both):
    output, saved = both(RUNS, PROMPTS[:2], seed=1, num_return_sequences=3)
    assert len(output.unique(dim=0)) == 6
    assert saved >= 7


@pytest.mark.parametrize("limit", [1, 2, 5, 8, 9])
def test_max_new_tokens_cuts_a_run(both, limit):
    assert both(RUNS, max_new_tokens=limit)[0].shape == (1, limit)


def test_a_criterion_stops_inside_a_run(both, letters):
    class AtThree(transformers.StoppingCriteria):
        def __call__(self, input_ids, scores):
            return input_ids[:, -1] == tokens.IDS["3"]

    output, _ = both([RUNS, SCHEMA], PROMPTS[:2], stopping_criteria=[AtThree()])
    assert letters.decode(output[0], skip_special_tokens=True)[1:] == "0123"


def test_stop_strings_as_a_criterion(both, letters):
    stop = transformers.StopStringCriteria(letters, "23")
    assert letters.decode(both(RUNS, stopping_criteria=[stop])[0][0])[1:] == "0123"


def test_the_engine_refuses_the_stop_strings_keyword(speller, letters, encode):
    kwargs = generate_kwargs(RUNS, letters, stop_strings="23", max_new_tokens=9) | {
        "tokenizer": letters
    }
    with pytest.raises(ValueError, match="could not locate a tokenizer"):
        speller.generate(**encode(["x"]), **kwargs, custom_generate=jump_forward)


@pytest.mark.parametrize(
    "options",
    [
        {"eos_token_id": [tokens.END, tokens.START]},
        {"eos_token_id": None},
        {"min_new_tokens": 30},
        {"suppress_tokens": [tokens.IDS["4"]]},
        {"forced_eos_token_id": tokens.END, "max_new_tokens": 5},
    ],
    ids=lambda options: next(iter(options)),
)
def test_the_engines_own_settings_act_inside_a_run(both, options):
    assert both(RUNS, **options)[1] > 0


def test_nothing_is_forced_before_the_marker(both):
    chain = f'{Choice(["0123456"], after="</think>")} | logit_bias({{"</think>": 9}})'
    assert both(chain, seed=1)[1] == 6  # white space may come in place of the first digit


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("gpt2", {}),  # learned positions
        ("mistral", {"sliding_window": 4}),  # shorter than a run
        ("gemma2", {"sliding_window": 4, "head_dim": 16}),
        ("llama", {"vocab_size": tokens.SIZE + 50}),
        ("llama", {"attn_implementation": "eager"}),
    ],
)
def test_other_models(both, kind, options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **TINY | options)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    assert both(RUNS, PROMPTS, model, cache_implementation="dynamic")[1] >= 7


@pytest.mark.parametrize("first_limit", [5, 20], ids=["cut in a run", "finished"])
def test_the_cache_serves_a_next_turn(speller, letters, encode, first_limit):
    kwargs = generate_kwargs(RUNS, letters, seed=1, return_dict_in_generate=True)
    jumping = kwargs | {"custom_generate": jump_forward}
    first = speller.generate(**encode(["abc"]), **jumping, max_new_tokens=first_limit)
    cache = {name: value for name, value in first.items() if name != "sequences"}
    assert len(cache) == 1
    turn = {"input_ids": first.sequences, "attention_mask": torch.ones_like(first.sequences)}
    cached = speller.generate(**turn, **jumping, **cache, max_new_tokens=20)
    assert cached.sequences.equal(speller.generate(**turn, **kwargs, max_new_tokens=20).sequences)


def test_a_streamer_gets_each_token_and_the_end(speller, letters, encode):
    streamer = transformers.TextIteratorStreamer(letters, timeout=1)
    kwargs = generate_kwargs(SCHEMA, letters, max_new_tokens=48)
    output = speller.generate(
        **encode(["x"]), **kwargs, streamer=streamer, custom_generate=jump_forward
    )
    assert "".join(streamer) == letters.decode(output[0])


def test_a_pipeline(speller, letters):
    pipe = transformers.pipeline("text-generation", speller, tokenizer=letters, device="cpu")
    kwargs = generate_kwargs(SCHEMA, letters, max_new_tokens=48, custom_generate=jump_forward)
    for [reply] in pipe(PROMPTS, return_full_text=False, **kwargs):
        assert_valid(reply["generated_text"], ORDER)


def test_a_plain_processor(speller, letters, encode):
    inputs, processors = encode(["x"]), [Processor(SCHEMA, letters)]
    output = speller.generate(
        **inputs, logits_processor=processors, max_new_tokens=48, custom_generate=jump_forward
    )
    assert_valid(texts(letters, inputs, output)[0], ORDER)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_beams": 2}, "beams"),
        ({"assistant_model": ...}, "assisted generation"),
        ({"prompt_lookup_num_tokens": 3}, "assisted generation"),
        ({"use_cache": False}, "use_cache=True"),
        ({"cache_implementation": "static"}, '"dynamic"'),
        ({"output_logits": True}, "output_logits"),
        ({"output_attentions": True}, "output_attentions"),
        ({"output_hidden_states": True}, "output_hidden_states"),
        ({"synced_gpus": True}, "synced_gpus"),
        ({"inputs_embeds": torch.zeros(1, 1, 64)}, "not inputs_embeds"),
        ({"logits_processor": []}, "found no chain"),
    ],
)
def test_refusals(speller, letters, encode, passes, options, message):
    options = {name: speller if value is ... else value for name, value in options.items()}
    kwargs = generate_kwargs(RUNS, letters, max_new_tokens=4, return_dict_in_generate=True)
    widths = passes(speller)
    with pytest.raises(SamplerError, match=message):
        speller.generate(**encode(["x"]), **kwargs | options, custom_generate=jump_forward)
    assert not widths


def test_other_kinds_of_model_are_refused(t5):
    config = transformers.MambaConfig(vocab_size=96, hidden_size=8, num_hidden_layers=1)
    mamba = transformers.MambaForCausalLM(config)
    config = transformers.RecurrentGemmaConfig(**TINY | {"num_hidden_layers": 3})
    gemma = transformers.RecurrentGemmaForCausalLM(config)
    kwargs = generate_kwargs("", None, max_new_tokens=2, custom_generate=jump_forward)
    for model, message in (t5, "encoder-decoder"), (mamba, "recurrent"), (gemma, "recurrent"):
        with pytest.raises(SamplerError, match=message):
            model.generate(torch.tensor([[5, 6]]), **kwargs)
