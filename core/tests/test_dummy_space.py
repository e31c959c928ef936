"""Text in a rule means what it says, though the tokenizer would put a space before it."""

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

import text_tokenizers
from samplers import Ban, Dry, EndsWith, Force, LogitBias, PhraseBias, When
from samplers.vocabulary import Vocabulary


def like_t5():
    """It has no line break, and splits at white space before it adds the dummy space."""
    names = ["<unk>", "▁", "!", '"', "*", "a", "▁a", "▁to", "▁Hello", "London", "▁London"]
    rust = Tokenizer(models.Unigram([(name, -1.0) for name in names], 0))
    rust.normalizer = normalizers.NFKC()
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    rust.pre_tokenizer, rust.decoder = pre_tokenizers.Sequence(steps), decoders.Metaspace()
    return text_tokenizers.wrapped(rust)


class WithoutRust:
    """A tokenizer that can only be called, like Mistral's own."""

    def __init__(self, inner):
        self.encode, self.decode, self.get_vocab = inner.encode, inner.decode, inner.get_vocab


@pytest.fixture(scope="module", params=[*text_tokenizers.DUMMY_SPACES, "t5", "without rust"])
def spaced(request):
    if request.param == "without rust":
        return WithoutRust(text_tokenizers.sentencepiece())
    return like_t5() if request.param == "t5" else text_tokenizers.sentencepiece(request.param)


def changes(runner, tokenizer, rule, output=""):
    """Return what the rule adds to each token that it changes, by the token's name."""
    vocab = tokenizer.get_vocab()
    tokens = [vocab[name] for name in output.split()]
    row = runner.row(rule, np.zeros(len(vocab)), output=tokens, tokenizer=tokenizer)
    return {name: row[token] for name, token in vocab.items() if row[token]}


CHANGES = [
    (Ban(["!"]), "▁Hello", {"!": -np.inf}),
    (Ban(["London"]), '▁to ▁ "', {"London": -np.inf, "▁London": -np.inf}),
    (Ban([" London"]), "▁to", {"▁London": -np.inf}),
    (Ban(['"London']), '▁to ▁ "', {"London": -np.inf}),
    (LogitBias({"!": 2}), "", {"!": 2}),
    (LogitBias({"London": 1, " London": 3}), "", {"London": 1, "▁London": 3}),
    (PhraseBias({"!": 2}), "▁Hello ▁", {"!": 2}),
    (PhraseBias({"London": 2}), "", {"London": 2, "▁London": 2}),
    (When(EndsWith(["!"]), LogitBias({"a": 1})), "▁Hello !", {"a": 1}),
    (Dry(1, breakers=[]), '" London a " London', {"a": -1}),
    (Dry(1, breakers=['"London']), '" London a " London', {}),
]


@pytest.mark.parametrize(("rule", "output", "expected"), CHANGES, ids=str)
def test_a_rule_acts_on_the_tokens_of_its_text(runner, spaced, rule, output, expected):
    assert changes(runner, spaced, rule, output) == expected


@pytest.mark.parametrize(("text", "name"), [("!", "!"), (" London", "▁London")])
def test_force_adds_no_space(runner, spaced, text, name):
    assert spaced.get_vocab().keys() - changes(runner, spaced, Force(text), "▁Hello") == {name}


@pytest.mark.parametrize("dummy_space", text_tokenizers.DUMMY_SPACES)
def test_an_added_token_stays_one_token(dummy_space):
    tokenizer = text_tokenizers.sentencepiece(dummy_space)
    expected = [(tokenizer.get_vocab()[text],) for text in ("<think>", "</s>")]
    assert Vocabulary(tokenizer).encode_within(["<think>", "</s>"]) == expected


@pytest.mark.parametrize("kind", [*text_tokenizers.DUMMY_SPACES, "byte-level"])
def test_the_tokens_spell_the_text_and_no_more(kind):
    is_bytes = kind == "byte-level"
    tokenizer = (
        text_tokenizers.byte_level(True) if is_bytes else text_tokenizers.sentencepiece(kind)
    )
    texts = ["\n", "\n\na", " ", "  a", "§", "|~", "中文", "😀", *text_tokenizers.CORPUS]
    start = tokenizer.get_vocab()["a"]
    for text, run in zip(texts, Vocabulary(tokenizer).encode_within(texts), strict=True):
        assert tokenizer.backend_tokenizer.decode([start, *run]) == "a" + text


def test_encode_still_gives_the_start_of_a_text(spaced):
    assert Vocabulary(spaced).encode(["London"]) == [(spaced.get_vocab()["▁London"],)]
