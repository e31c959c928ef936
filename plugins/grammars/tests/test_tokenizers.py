"""Whatever a mask allows, the grammar accepts, on every kind of tokenizer."""

import functools
import json
import re

import numpy as np
import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from samplers import Batch
from samplers_grammars import Choice, Grammar, JsonSchema, Quote, Regex, Tags

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LETTERS = [chr(code) for code in range(0x21, 0x7F)]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def byte_level(normalizer=None):
    merges = [("t", "h"), ("th", "e"), ("Ġ", "the"), ("Ġ", "a"), ("<", "t"), (">", "Ċ")]
    names = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    core = Tokenizer(models.BPE({name: token for token, name in enumerate(names)}, merges))
    core.normalizer, core.decoder = normalizer, decoders.ByteLevel()
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=normalizer is not None)
    return core


def pieces(is_legacy):
    merges = [("t", "h"), ("th", "e"), ("▁", "the"), ("▁", "a"), ("▁", "▁")]
    names = ["<unk>", "<filename>", *BYTES, "▁", *LETTERS, *map("".join, merges)]
    ids = {name: token for token, name in enumerate(names)}
    core = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    if is_legacy:
        steps = [normalizers.NFKC(), normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        core.normalizer = normalizers.Sequence(steps)
    else:
        core.pre_tokenizer = pre_tokenizers.Metaspace()
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    core.decoder = decoders.Sequence(steps)
    return core


KINDS = {
    "byte-level": byte_level,
    "normalising": lambda: byte_level(
        normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase(), normalizers.Strip()])
    ),
    "prepend": lambda: pieces(is_legacy=True),
    "metaspace": lambda: pieces(is_legacy=False),
}


@functools.cache
def tokenizer_of(kind):
    if kind not in KINDS:
        return AutoTokenizer.from_pretrained(kind)
    core = KINDS[kind]()
    core.add_special_tokens(["<unk>", "</s>", "<filename>", "[CALL]"])
    core.add_tokens(["<think>", "</think>", "<tool_call>", "café"])
    core.add_tokens([AddedToken("</tool_call>", normalized=False)])
    core.add_tokens([AddedToken("@@", lstrip=True, rstrip=True)])
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>")


def live(batch, tokenizer):
    return np.flatnonzero(batch.process(np.zeros((1, len(tokenizer)), np.float32))[0] == 0).tolist()


def walk(rule, tokenizer, seed):
    """Return the text of a random walk, as a user who skips special tokens reads it."""
    batch, dice, output = Batch(tokenizer), np.random.default_rng(seed), []
    batch.add(0, rule)
    while (token := int(dice.choice(live(batch, tokenizer)))) != tokenizer.eos_token_id:
        output.append(token)
        batch.extend(0, [token])
    return tokenizer.decode(output, skip_special_tokens=True, clean_up_tokenization_spaces=False)


def allows(rule, tokenizer, output):
    batch = Batch(tokenizer)
    batch.add(0, rule)
    for token in [*output, tokenizer.eos_token_id]:
        if token not in live(batch, tokenizer):
            return False
        batch.extend(0, [token])
    return True


TEXTS = [
    "<filename>",
    "<think>a</think>",
    "x<tool_call> the[CALL]</s>",
    "10 k\u2126 \ufb01 e\u0301 The",
    "  the  a ",
    "a▁b ▁",
    "a @@ café <0x41>",
]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_random_walks_write_the_fixed_text(kind, text):
    written, other = json.dumps(text, ensure_ascii=False), f"{text}!{text}"
    for rule, language in [
        (JsonSchema({"const": text}), [written]),
        (JsonSchema({"enum": [text, 1]}), [written, "1"]),
        (Choice([text, other]), [text, other]),
        (Choice([f"{text}{n}" for n in range(1001)]), [f"{text}{n}" for n in range(1001)]),
        (Regex(re.sub(r"([\[\]])", r"\\\1", text) + "[01]"), [text + "0", text + "1"]),
        (Grammar(f'start: {written} ("!" {written})?'), [text, other]),
    ]:
        for seed in range(3):
            assert walk(rule, tokenizer_of(kind), seed) in language, rule.text_name


@pytest.mark.parametrize("kind", KINDS)
def test_a_pattern_that_spells_a_token_without_naming_it(kind):
    assert walk(Regex("<[t]hink><[f]ilename>"), tokenizer_of(kind), 0) == "<think><filename>"


@pytest.mark.parametrize("kind", KINDS)
def test_random_walks_quote_the_text(kind):
    text = "The <filename> k\u2126 <think> ends"
    assert all(walk(Quote(text), tokenizer_of(kind), seed) in text for seed in range(10))


def test_real_tokenizers():
    smol, t5 = map(tokenizer_of, ["HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"])
    schema = {"properties": {"tag": {"const": "<filename>"}}, "required": ["tag"]}
    rule = JsonSchema({**schema, "type": "object", "additionalProperties": False})
    assert walk(rule, smol, 0) == '{"tag": "<filename>"}'
    assert {walk(Choice(["New York", "Paris"]), t5, n) for n in range(9)} == {"New York", "Paris"}


def test_fixed_text_on_a_real_tokenizer_that_was_changed():
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.add_tokens(["<tool_call>", "</tool_call>"])
    tokenizer.backend_tokenizer.normalizer = normalizers.NFC()
    rule = Grammar('start: "<tool_call>" "ping" "</tool_call>"')
    assert walk(rule, tokenizer, 0) == "<tool_call>ping</tool_call>"
    assert walk(Choice(["10 k\u2126"]), tokenizer, 0) == "10 k\u2126"  # NFC has omega for the ohm


@pytest.mark.parametrize("kind", KINDS)
def test_an_added_token_is_text_only_where_the_grammar_has_it(kind):
    tokenizer = tokenizer_of(kind)
    think, call, a = tokenizer.convert_tokens_to_ids(["<think>", "</tool_call>", "a"])
    assert allows(Grammar('start: "</tool_call>" "a"'), tokenizer, [call, a])
    assert not allows(Regex(".*"), tokenizer, [think])


@pytest.mark.parametrize("kind", KINDS)
def test_lark_names_a_token_outside_quotes(kind):
    tokenizer = tokenizer_of(kind)
    output = tokenizer.convert_tokens_to_ids(["<think>", "a", "<filename>"])
    assert allows(Grammar('start: <think> "a" <filename>'), tokenizer, output)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("trigger", ["<tool_call>", "[CALL]"])
def test_a_trigger_may_be_an_added_or_special_token(kind, trigger):
    tokenizer = tokenizer_of(kind)
    rule = Tags([{"begin": trigger, "schema": {"const": 1}, "end": "</tool_call>"}], [trigger])
    for names, is_allowed in [
        (["<think>", "a", "</think>", trigger, "1", "</tool_call>", "a"], True),
        ([*trigger, "1", *"</tool_call>"], True),
        ([trigger, "a"], False),
        ([trigger, "1"], False),
    ]:
        assert allows(rule, tokenizer, tokenizer.convert_tokens_to_ids(names)) == is_allowed


@pytest.mark.parametrize(
    ("names", "is_allowed"),
    [
        (["</think>", "Ċ", "Ċ", "a"], True),
        (["</think>", "Ġa"], True),
        ([*"</think", ">Ċ", "a"], True),
        (["</think>", *"Ċ" * 8, "a"], True),
        (["</think>", *"Ċ" * 9, "a"], False),
        (["</think>", *"Ċ" * 8, "Ġa"], False),
        (["</think>", "Ġthe"], False),
        (["</think>", "Ċ"], False),
        (["</think>", "a", "Ċ"], False),
    ],
)
@pytest.mark.parametrize("engine", ["llguidance", "outlines", "lmfe"])
def test_white_space_may_follow_the_marker(engine, names, is_allowed):
    tokenizer, rule = tokenizer_of("byte-level"), Regex("a|b", engine, after="</think>")
    assert allows(rule, tokenizer, tokenizer.convert_tokens_to_ids(names)) == is_allowed
