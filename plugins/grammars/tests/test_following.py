"""What a grammar allows after an output, on every grammar engine. `re` is the oracle."""

import itertools
import pickle
import random
import re
from typing import Literal

import numpy as np
import pydantic
import pytest
from transformers import AutoTokenizer

import samplers
from integration_tests.conformance import tokens
from integration_tests.conformance.tokens import END, IDS, PAD, SIZE, decode, encode
from samplers import Batch, SamplerError
from samplers_grammars import Choice, Grammar, JsonSchema, Regex, limits
from samplers_grammars.engines import llguidance

ENGINES = ["llguidance", "outlines", "lmfe"]
SPACES = "▁", "\n", "<0x09>", "<0x0D>"


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    tokens.write(folder)
    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture
def next_ids(tokenizer):
    def find(rule, output, width=SIZE, **options):
        output = encode(output) if isinstance(output, str) else output
        logits = np.zeros((1, width), np.float32)
        row = samplers.apply(logits, rule, outputs=[output], tokenizer=tokenizer, **options)[0]
        return np.flatnonzero(row == 0).tolist()

    return find


def ids(*texts):
    return sorted(IDS[text] for text in texts)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_request_follows_its_output_back_and_forth(tokenizer, engine, recwarn):
    pattern = "([ab]|c[ab]){2,5}"
    words = ("".join(w) for n in range(11) for w in itertools.product("abc", repeat=n))
    language = set(filter(re.compile(pattern).fullmatch, words))
    prefixes = {word[:n] for word in language for n in range(len(word) + 1)}
    batch, dice, text = Batch(tokenizer), random.Random(0), ""
    batch.add(0, Regex(pattern, engine), prompt=encode("the prompt is no part of it"))
    for _ in range(80):
        drafts = ["", dice.choice("abcz"), "".join(dice.choices("abc", k=2))]
        logits = np.zeros((3, SIZE), np.float32)
        rows = batch.process(logits, [0] * 3, drafts=list(map(encode, drafts)))
        for draft, row in zip(drafts, rows, strict=True):
            letters = [letter for letter in "abc" if text + draft + letter in prefixes]
            may_end = text + draft in language or not letters
            assert np.flatnonzero(row == 0).tolist() == [END] * may_end + ids(*letters)
        letters = [letter for letter in "abc" if text + letter in prefixes]
        if letters and dice.random() < 0.8:
            text += dice.choice(letters)
            batch.extend(0, encode(text[-1]))
        else:
            batch.extend(0, [END])
            assert batch.sample(np.zeros((1, SIZE), np.float32)).tolist() == [END]
            text = text[: dice.randint(0, len(text))]
            batch.rewind(0, len(text))
    assert not [warning for warning in recwarn if "being ended" in str(warning.message)]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("width", [SIZE - 40, SIZE, SIZE + 100])
def test_end_tokens_are_the_requests_own(next_ids, engine, width):
    rule, ends = Regex("a[bz]?", engine), [PAD, IDS["z"]]
    assert next_ids(rule, "", width, end_tokens=ends) == ids("a")
    assert next_ids(rule, "a", width, end_tokens=ends) == [PAD, *ids("b", "z")]
    assert next_ids(Regex("[bz]", engine), "", width, end_tokens=ends) == ids("b")


def test_choice_and_lark(next_ids):
    rule = Choice(["a", "a.b", "b*"])
    assert next_ids(rule, "") == ids("a", "b")
    assert next_ids(rule, "a") == [END, *ids(".")]
    assert next_ids(rule, "b") == ids("*")
    nested = Grammar('start: "(" start ")" | "x"')
    assert next_ids(nested, "((") == ids("(", "x")
    assert next_ids(nested, "((x)") == ids(")")
    assert next_ids(nested, "((x))") == [END]


def test_a_grammar_wins_over_min_length(next_ids):
    assert next_ids('min_length(9) | choice(["a", "ab"])', "a") == ids("b")
    assert next_ids('min_length(9) | choice(["a", "ab"])', "ab") == [END]


@pytest.mark.parametrize("engine", ENGINES)
def test_after_a_marker(next_ids, engine):
    rule = Regex("[xy]", engine, after="</think>")
    anything = [token for token in range(SIZE) if token != END]
    assert next_ids(rule, "", prompts=[encode("</think>")]) == anything
    assert next_ids(rule, "so, x") == anything
    assert next_ids(rule, "so</think>") == ids("x", "y", *SPACES)
    assert next_ids(rule, [IDS[letter] for letter in "<</think>"]) == ids("x", "y", *SPACES)
    assert next_ids(rule, "so</think>y") == [END]


def test_no_token_carries_text_past_the_marker(next_ids):
    rule = Regex("[xy]", after='""')
    assert IDS['":'] in next_ids(rule, "a")
    assert IDS['":'] not in next_ids(rule, 'a"')
    assert next_ids(rule, 'a"b""') == ids("x", "y", *SPACES)


def test_going_back_over_the_marker(tokenizer):
    batch = Batch(tokenizer)
    batch.add(0, Choice(["xy"], after="ab"), output=encode("aabx"))
    counts = []
    for length in 4, 3, 2, 0:
        batch.rewind(0, length)
        counts.append(int((batch.process(np.zeros((1, SIZE), np.float32)) == 0).sum()))
    assert counts == [1, 1 + len(SPACES), SIZE - 1, SIZE - 1]


@pytest.mark.parametrize("output", [encode("ax"), [-1], [SIZE], [2**40]], ids=str)
def test_an_output_that_the_grammar_forbids_ends_with_a_warning(next_ids, output):
    with pytest.warns(RuntimeWarning, match="does not allow"):
        assert next_ids(Regex("a+"), output) == [END]


def test_a_dead_end_draws_a_warning(next_ids):
    with pytest.warns(RuntimeWarning, match="allows no token"):
        assert next_ids(Regex("abc"), "a", end_tokens=[END, IDS["b"]]) == [END]


def test_an_ambiguous_grammar_is_ended_before_it_grows_slow(next_ids):
    rule = Grammar('start: e\ne: e e | e e e | "a"')
    assert next_ids(rule, "a" * 20) == [END, *ids("a")]
    with pytest.warns(RuntimeWarning, match="items"):
        assert next_ids(rule, "a" * 150) == [END]


def test_a_tagged_union_whose_tags_have_defaults(next_ids):
    class Cat(pydantic.BaseModel):
        k: Literal["c"] = "c"

    class Dog(pydantic.BaseModel):
        k: Literal["d"] = "d"

    class Pet(pydantic.RootModel):
        root: Cat | Dog = pydantic.Field(discriminator="k")

    assert next_ids(JsonSchema(Pet), '{"k": "') == ids("c", "d")


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "string", "nullable": True}, "'nullable' at"),
        ({"parameters": {}}, "schema inside"),
    ],
)
def test_habits_from_other_apis_are_refused_with_the_fix(schema, message):
    with pytest.raises(SamplerError, match=message):
        JsonSchema(schema)


def test_forced_tokens_spell_the_forced_text(tokenizer):
    batch = Batch(tokenizer)
    batch.add(0, Regex("[ab]cdf[xy]"), output=encode("a"))
    assert decode(batch.forced(0)) == "cdf"


@pytest.mark.parametrize(
    "rule",
    [
        JsonSchema({"properties": {"b": {"const": 'é"\\'}, "a": {}}}, after="\n"),
        Regex(r"\d+\.", "llguidance"),
        Choice(["a", "b"]),
        Grammar('start: "a"\n'),
    ],
    ids=lambda rule: rule.text_name,
)
def test_rules_are_values(rule):
    chain = rule | samplers.MinP(0.1)
    assert samplers.parse(str(chain)) == chain == pickle.loads(pickle.dumps(chain))


def test_a_second_grammar_is_refused_before_the_first_is_checked():
    with pytest.raises(SamplerError, match="only one grammar"):
        samplers.parse('regex("(") | choice(["a"])')


def test_what_a_grammar_needs_is_asked_for(tokenizer):
    with pytest.raises(SamplerError, match="regex: it needs a tokenizer"):
        Batch().add(0, Regex("a"), end_tokens=[0])
    with pytest.raises(SamplerError, match="regex: token ids in end_tokens must be below"):
        Batch(tokenizer).add(0, Regex("a"), end_tokens=[SIZE])


def test_compiled_grammars_are_shared_and_bounded(tokenizer, monkeypatch):
    compiled, size = [], limits.CACHE_BYTES // 3 - 1000

    def noting(source, tokens, real=llguidance.ENGINE.compile):
        compiled.append(len(source.text))
        return real(source, tokens)[0], size

    monkeypatch.setattr(llguidance, "ENGINE", llguidance.ENGINE._replace(compile=noting))
    for length in 1, 2, 3, 1, 4, 1, 2:  # the fourth displaces the one used longest ago
        Batch(tokenizer).add(0, Regex("q" * length))
    assert compiled == [1, 2, 3, 4, 2]
