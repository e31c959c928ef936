"""`samplers generate` with real models."""

import json
import re
import subprocess
import sys

import pytest
import torch
import transformers

from integration_tests.conformance import tokens
from integration_tests.failing_grammar import fail_after_two_tokens
from integration_tests.transformers.grammar_cases import ORDER, assert_valid
from samplers import hooks
from samplers.cli import main

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
GREEDY = ["--chain", "temperature(0)"]


@pytest.fixture(autouse=True)
def no_progress(monkeypatch):
    """Keep standard error the same however slow the machine is."""
    monkeypatch.setattr("samplers.toolkit.command_line.progress.FIRST_NOTICE", None)


@pytest.fixture
def command(capsys):
    def command(*arguments):
        capsys.readouterr()
        return main(["generate", *map(str, arguments)]), *capsys.readouterr()

    return command


@pytest.fixture
def folder(tmp_path, make_model, tokenizer):
    """A model with no chat template. It ranks the tokens 9, 8, 7, 1, then all others."""
    model = make_model()
    with torch.no_grad():
        for weight in model.model.layers.parameters():
            weight.zero_()
        model.model.embed_tokens.weight.fill_(1)
        model.lm_head.weight.zero_()
        model.lm_head.weight[[9, 8, 7, 1], 0] = torch.tensor([4.0, 3, 2, 1])
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    return tmp_path


def test_the_default_model_answers_in_its_chat_template_and_stops():
    prompt = "What is the capital of France? Answer in one short sentence."
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}],
        add_generation_prompt=True,
        return_dict=True,
        return_tensors="pt",
    )
    *answer, end = model.generate(**inputs, max_new_tokens=30)[0, inputs["input_ids"].shape[1] :]
    assert end == tokenizer.eos_token_id

    arguments = [sys.executable, "-m", "samplers", "generate", *GREEDY, prompt]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert done.stdout == tokenizer.decode(answer) + "\n"
    assert "Paris" in done.stdout


def test_the_default_chain_follows_the_seed(command, folder):
    first, again, other = (
        command("--model", folder, "--seed", seed, "--max-tokens", 20, "w5")[:2]
        for seed in (1, 1, 2)
    )
    assert first[0] == 0
    assert first == again != other


def test_a_model_without_a_template(command, folder):
    assert command("--model", folder, *GREEDY, "--max-tokens", 3, "w5")[:2] == (0, "w9 w9 w9\n")


@pytest.mark.parametrize(("models_own", "text"), [(None, "w9 w8 w7\n"), ([30, 7], "w9 w8\n")])
def test_it_stops_on_any_end_token_and_does_not_print_it(command, folder, models_own, text):
    transformers.GenerationConfig(eos_token_id=models_own).save_pretrained(folder)
    chain = "no_repeat_ngram(1) | temperature(0)"
    assert command("--model", folder, "--chain", chain, "w5")[:2] == (0, text)


def test_it_says_when_max_tokens_cuts_the_text(command, folder):
    error = command("--model", folder, *GREEDY, "--max-tokens", 3, "w5")[2]
    assert "cut off after 3 tokens. The limits are --max-tokens" in error
    ending = "--chain", "no_repeat_ngram(1) | temperature(0)"  # the end token is the fourth
    assert "cut off" not in command("--model", folder, *ending, "--max-tokens", 4, "w5")[2]


def test_it_stops_where_the_context_ends(command, folder):
    assert command("--model", folder, *GREEDY, "w5 " * 126)[:2] == (0, "w9 w9\n")


def test_an_encoder_decoder_model(command, t5, tokenizer, tmp_path):
    t5.generation_config.suppress_tokens = [0, 1]
    t5.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    text = tokenizer.decode(t5.generate(torch.tensor([[5, 6]]), max_new_tokens=4)[0, 1:])
    assert command("--model", tmp_path, *GREEDY, "--max-tokens", 4, "w5 w6")[:2] == (0, text + "\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--chain", "xtc(1, protect=[500])", "w5"], "below 96"),
        (["w5 " * 128], "context holds 128"),
        ([""], "prompt is empty"),
        (["w5"], "Cannot load the model"),
    ],
)
def test_all_else_is_refused_before_the_weights_load(command, folder, arguments, message):
    (folder / "model.safetensors").write_bytes(b"damaged")
    status, out, error = command("--model", folder, *arguments)
    assert (status, out, error.count("\n")) == (1, "", 1)
    assert message in error


def test_an_unknown_model(command, tmp_path):
    status, out, error = command("--model", tmp_path / "absent", "Hello")
    assert (status, out, error.count("\n")) == (1, "", 1)
    assert error.startswith("samplers: Cannot load the model")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_schema(command, letters_folder, tmp_path, encoding):
    (path := tmp_path / "order.json").write_text(json.dumps(ORDER), encoding)
    status, out, error = command("--model", letters_folder, "--schema", path, "Order")
    assert (status, error) == (0, "")
    assert_valid(out, ORDER)


@pytest.mark.parametrize("option", ["--regex", "--chain"])
def test_a_grammar_jumps(command, letters_folder, option):
    pattern, calls = "[a-z]0123456é[a-z]", []
    value = pattern if option == "--regex" else f'regex("{pattern}")'
    with torch.nn.modules.module.register_module_forward_hook(lambda m, *_: calls.append(type(m))):
        status, out, _ = command("--model", letters_folder, option, value, "x")
    assert status == 0
    assert re.fullmatch(pattern + "\n", out)
    assert calls.count(transformers.LlamaForCausalLM) == 3


def test_a_model_that_cannot_jump_decodes_plainly(command, letters, tmp_path):
    config = transformers.MambaConfig(vocab_size=tokens.SIZE, hidden_size=8, num_hidden_layers=1)
    config.eos_token_id = tokens.END
    transformers.MambaForCausalLM(config).save_pretrained(tmp_path)
    letters.save_pretrained(tmp_path)
    assert command("--model", tmp_path, "--regex", "a 12", "x")[:2] == (0, "a 12\n")


def test_it_warns_when_a_grammar_is_cut_off(command, letters_folder):
    status, out, error = command(
        "--model", letters_folder, "--regex", "0123", "--max-tokens", 2, "x"
    )
    assert (status, out) == (0, "01\n")
    assert "cut off after 2 tokens" in error


@pytest.mark.parametrize(
    ("arguments", "chain"),
    [
        ([], 'dry(0.8, scope="output") | min_p(0.1) | temperature(0.7)'),
        (["--regex", "a"], 'regex("a") | min_p(0.1) | temperature(0.7)'),
        (["--regex", "a", "--chain", "dry(0.8)"], 'regex("a") | dry(0.8)'),
        (["--regex", "a", "--chain", ""], 'regex("a")'),
    ],
)
def test_only_the_default_chain_loses_dry_under_a_grammar(command, monkeypatch, arguments, chain):
    engine = hooks.Engine(lambda _, chain, **__: print(chain))
    monkeypatch.setitem(hooks.engines(), "transformers", engine)
    assert command(*arguments, "x")[1].strip() == chain


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"\xff{", "Not Unicode text"),
        (b" " * 2**21, "1 MiB"),
        (b"{", "json_schema"),
        (b'{"type": "array", "uniqueItems": true}', "uniqueItems"),
    ],
    ids=["absent", "not text", "huge", "not JSON", "not enforced"],
)
def test_a_bad_schema_is_refused_before_the_model_loads(command, tmp_path, content, message):
    if content is not None:
        (tmp_path / "schema.json").write_bytes(content)
    status, out, error = command("--model", tmp_path, "--schema", tmp_path / "schema.json", "x")
    assert (status, out, error.count("\n")) == (1, "", 1)
    assert message in error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["("], "regex"), ([""], "non-empty"), (["a", "--chain", 'regex("b")'], "only one grammar")],
)
def test_a_bad_pattern_or_a_second_grammar(command, tmp_path, arguments, message):
    status, _, error = command("--model", tmp_path, "--regex", *arguments, "x")
    assert status == 1
    assert message in error


def test_it_fails_if_the_grammar_does(command, letters_folder, letters, monkeypatch):
    fail_after_two_tokens(monkeypatch, letters)
    status, out, error = command("--model", letters_folder, "--regex", "[0-9]{5}", "x")
    assert (status, len(out), error.count("\n")) == (1, 3, 1)
    assert "its grammar failed: out of room" in error


def test_it_fails_if_the_model_suppresses_what_the_grammar_needs(
    command, speller, letters, tmp_path
):
    speller.generation_config.suppress_tokens = [tokens.IDS["2"]]
    speller.save_pretrained(tmp_path)
    letters.save_pretrained(tmp_path)
    status, out, error = command("--model", tmp_path, "--regex", "0123", "--seed", 1, "x")
    assert (status, out[:2]) == (1, "01")
    assert "ended before its grammar was met" in error
