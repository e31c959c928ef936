"""`ban_text`, `scripts`, `allow` and `known_tokens`, against tables and a brute-force search."""

import pickle
import random

import numpy as np
import pydantic
import pytest

import oracle
import text_tokenizers
from fixed_follower import FixedFollower
from runners import read
from samplers import Allow, BanText, Chain, KnownTokens, Sampler, SamplerError, Scripts, parse
from samplers.primitives import Mask

KELVIN = "\u212a"  # three bytes, which fold to the one of "k"
PADDING = 11  # ids past the tokenizer's last, as in a model's output layer


@pytest.fixture(params=["byte_level", "sentencepiece"])
def tokenizer(request):
    return getattr(text_tokenizers, request.param)()


def size_of(tokenizer):
    return len(tokenizer) + PADDING


def bytewise(text, tokenizer):
    """Return a token for each byte of the text."""
    single = {own: token for token, own in oracle.token_bytes(tokenizer).items()}
    return [single[bytes([byte])] for byte in (text.encode() if isinstance(text, str) else text)]


def split_at_random(text, tokenizer, dice):
    """Return any run of tokens that spells these bytes."""
    spellings, tokens = sorted(oracle.token_bytes(tokenizer).items()), []
    while text:
        token, own = dice.choice([(t, own) for t, own in spellings if text.startswith(own)])
        tokens.append(token)
        text = text[len(own) :]
    return tokens


def row_after(runner, tokenizer, chain, output, **options):
    row = np.zeros(size_of(tokenizer))
    return np.array(runner.row(chain, row, output=output, tokenizer=tokenizer, **options))


# A rule, the output, one more byte, and whether the rule drops that byte.
LAST_BYTES = [
    (BanText(["ab"]), "a", b"b", True),
    (BanText(["ab"]), "A", b"B", True),
    (BanText(["ab"], ignore_case=False), "A", b"b", False),
    (BanText(["ab"]), "ab", b"c", False),  # a match that has ended bans nothing more
    (BanText(["aab"]), "aaa", b"b", True),
    (BanText(["abcd", "bc"]), "ab", b"c", True),
    (BanText(["ok"]), b"o\xe2\x84", b"\xaa", True),
    (BanText(["ok"]), b"o\xe2", b"\x84", False),
    (BanText([KELVIN + "m"]), "k", b"M", True),
    (BanText(["\u023a"]), b"\xe2\xb1", b"\xa5", True),  # its lower case is a byte longer
    (BanText(["ß"]), "s", b"s", False),  # only full case folding makes it two letters
    (BanText(["ß"]), b"\xe1\xba", b"\x9e", True),
    (BanText(["\u03c3"]), b"\xcf", b"\x82", True),  # the final sigma
    (BanText(["i"]), b"\xc4", b"\xb0", False),  # the dotted capital has no simple folding
    (BanText(["ab"]), b"a\xe4", b"b", False),
    (BanText(["ab"]), b"\xe4a", b"b", True),
    (Scripts(ban=["Han"]), "", b"\xe5", True),  # U+5000 to U+5FFF are all Han
    (Scripts(ban=["Han"]), "", b"\xe4", False),  # U+4DC0 is a hexagram
    (Scripts(ban=["Han"]), b"\xe4", b"\xb8", True),
    (Scripts(ban=["Han"]), b"\xe4", b"\xb7", False),
    (Scripts(ban=["Han"]), b"\xe4\xb8", b"\xad", True),
    (Scripts(ban=["Han"]), b"\xe4\xb8", b"a", False),
    (Scripts(ban=["Han"]), b"\xe3\x80", b"\x82", False),  # the ideographic full stop is Common
    (Scripts(ban=["U+3000-U+303F"]), b"\xe3", b"\x80", True),
    (Scripts(allow=["Cyrillic"]), "", b"a", True),
    (Scripts(allow=["Cyrillic"]), "", b"1", False),
    (Scripts(allow=["Cyrillic"]), b"\xcc", b"\x81", False),  # a combining accent is Inherited
    (Scripts(allow=["Cyrillic"]), "", b"\xff", False),
    (Scripts(allow=["Cyrillic"]), b"\xc1", b"\xa1", False),  # an overlong "a"
    (Scripts(allow=["Cyrillic"]), b"\xed", b"\xa0", False),  # the start of a surrogate
    (Scripts(allow=["Cyrillic"]), b"\xf4", b"\x90", False),  # past U+10FFFF
]


@pytest.mark.parametrize(("rule", "output", "last", "is_dropped"), LAST_BYTES, ids=ascii)
def test_one_more_byte(runner, tokenizer, rule, output, last, is_dropped):
    output, [token] = bytewise(output, tokenizer), bytewise(last, tokenizer)
    request = oracle.Request(Chain(rule), output=output, tokenizer=tokenizer)
    assert (oracle.run(request, np.zeros(len(tokenizer)))[token] == -np.inf) == is_dropped
    assert (row_after(runner, tokenizer, rule, output)[token] == -np.inf) == is_dropped


STRINGS = ["a testament to", "MARLA", "she whispered,", "aba", "bab", "abab", "ok", KELVIN + "elv"]
STRINGS += [
    "straße",
    "so",
    "café",
    "\u023a",
    "привет",
    "σοφος",
    "中文",
    "文字",
    "😀😁",
    "k>a",
    "s>",
]
CHAINS = [
    Chain(BanText(STRINGS)),
    Chain(BanText(STRINGS, ignore_case=False)),
    Chain(BanText(STRINGS, penalty=1.5)),
    Chain(Scripts(ban=["Han"])),
    Chain(Scripts(ban=["Cyrillic", "Hangul", "U+3000-U+303F", "U+1F600-U+1F600"], penalty=2)),
    Chain(Scripts(allow=["Latin"])),
    Chain(Scripts(allow=["Han", "Hiragana", "U+0061-U+0062"])),
    BanText(["aba", "中"], penalty=1) | Scripts(ban=["Greek"]) | BanText(["Ab"]) | KnownTokens(),
    parse('when(position(3), ban_text(["ab", "ok"]), otherwise=scripts(allow=["Greek"]))'),
]
STRAY = [b"\x80", b"\xc0\xaf", b"\xe0\x80", b"\xe4\xb8", b"\xed\xa0\x80", b"\xf0\x9f", b"\xf4\x90"]


def random_output(tokenizer, dice):
    """Return banned strings and other words in any case and split, with tokens that break them."""
    words, tokens = " ".join(text_tokenizers.CORPUS).split(), []
    for _ in range(4):
        text = dice.choice([str, str.upper, str.title])(dice.choice(dice.choice([STRINGS, words])))
        stray = dice.choice([b"", b"", dice.choice(STRAY)])
        tokens += split_at_random(stray + text.encode(), tokenizer, dice)
    others = [tokenizer.bos_token_id, len(tokenizer) + 1, tokenizer.get_vocab()["<think>"]]
    tokens.insert(dice.randrange(len(tokens)), dice.choice(others))
    return tokens


def assert_is_brute_force(request, before, after):
    expected = oracle.run(request, before)
    np.testing.assert_array_equal(after, expected, f"{request.chain} after {request.output}")


def whole_numbers(dice, *shape):
    """Return logits from which the tests' penalties subtract without rounding."""
    return np.random.default_rng(dice.getrandbits(32)).integers(-9, 9, shape).astype(float)


@pytest.mark.parametrize("number", range(len(CHAINS)))
def test_every_token_after_every_start_of_an_output(runner, tokenizer, number):
    dice, requests = random.Random(number), []
    for _ in range(runner.sized(3, 1)):
        tokens, prompt = random_output(tokenizer, dice), bytewise(b"ab\xe4", tokenizer)
        requests += [
            oracle.Request(CHAINS[number], prompt, tokens[:length], tokenizer=tokenizer)
            for length in range(len(tokens) + 1)
        ]
    rows = whole_numbers(dice, len(requests), size_of(tokenizer))
    results = read(runner.batch_of(requests).process(runner.logits(rows)))
    for request, row, result in zip(requests, rows, results, strict=True):
        assert_is_brute_force(request, row, result)


def test_a_batch_of_different_rules_as_it_grows_and_rewinds(runner, tokenizer):
    dice = random.Random(0)
    texts = [random_output(tokenizer, dice) * 4 for _ in CHAINS]
    batch, length = runner.batch(*CHAINS, tokenizer=tokenizer), 0
    for step in [1, 1, 3, -2, 1, 5, 1, -6, 2, 1, 7, 1]:
        for key, text in enumerate(texts):
            if step > 0:
                batch.extend(key, text[length : length + step])
            else:
                batch.rewind(key, length + step)
        length += step
        rows = whole_numbers(dice, len(CHAINS), size_of(tokenizer))
        results = read(batch.process(runner.logits(rows)))
        for chain, text, row, result in zip(CHAINS, texts, rows, results, strict=True):
            request = oracle.Request(chain, output=text[:length], tokenizer=tokenizer)
            assert_is_brute_force(request, row, result)


@pytest.mark.parametrize("letter", ["k", KELVIN])
def test_the_longest_string_written_byte_by_byte(runner, tokenizer, letter):
    rule, [last] = BanText(["k" * 127 + "b"]), bytewise("b", tokenizer)
    for count, expected in (126, 0), (127, -np.inf), (200, -np.inf):
        output = bytewise(letter * count, tokenizer)
        assert row_after(runner, tokenizer, rule, output)[last] == expected


def test_the_prompt_starts_no_match(runner, tokenizer):
    a, b = bytewise("ab", tokenizer)
    assert row_after(runner, tokenizer, BanText(["ab"]), [], prompt=[a])[b] == 0


def test_a_token_without_text_breaks_a_match(runner, tokenizer):
    a, b = bytewise("ab", tokenizer)
    for between in tokenizer.bos_token_id, len(tokenizer):
        assert row_after(runner, tokenizer, BanText(["ab"]), [a, between])[b] == 0


@pytest.mark.parametrize("rule", [BanText(["<", "s"]), Scripts(ban=["Latin"])], ids=str)
def test_special_tokens_stay_but_other_added_tokens_have_text(runner, tokenizer, rule):
    row = row_after(runner, tokenizer, rule, [])
    assert not row[tokenizer.all_special_ids].any()
    assert row[tokenizer.get_vocab()["<think>"]] == -np.inf


def test_a_penalty_is_subtracted_once_however_many_strings_end(runner, tokenizer):
    a, b = bytewise("ab", tokenizer)
    assert row_after(runner, tokenizer, BanText(["b", "ab", "aab"], penalty=2), [a, a])[b] == -2


@pytest.mark.parametrize("rule", [BanText(["a", "b"]), Scripts(ban=["Latin"]), Allow([5])], ids=str)
def test_a_rule_that_would_leave_no_token_is_skipped(runner, tokenizer, rule):
    row, live = np.full(size_of(tokenizer), -np.inf), bytewise("ab", tokenizer)
    row[live] = 1, 2
    assert runner.kept(rule, row, tokenizer=tokenizer) == sorted(live)


@pydantic.dataclasses.dataclass(frozen=True)
class OnlyThese(Sampler):
    """Stand in for a grammar that always allows the same tokens."""

    tokens: tuple[int, ...]

    def lower(self, vocabulary):
        allowed = np.isin(range(1024), self.tokens)
        return [Mask(lambda: FixedFollower(allowed), vocabulary.end_tokens[0])]


@pytest.mark.parametrize(("allowed", "kept"), [("ab1", "1"), ("ab", "b"), ("a", "a")])
def test_bans_work_beside_a_grammar_which_wins(runner, tokenizer, allowed, kept):
    chain = BanText(["a"]) | Scripts(ban=["Latin"]) | OnlyThese(bytewise(allowed, tokenizer))
    row = np.zeros(size_of(tokenizer))
    assert runner.kept(chain, row, tokenizer=tokenizer) == bytewise(kept, tokenizer)


@pytest.mark.parametrize(
    ("rule", "kept"),
    [(Allow([4, 1, 4]), [1, 3, 4]), (Allow([4, 1], end=False), [1, 4]), (Allow([0, 99]), [0, 3])],
    ids=str,
)
def test_allow_needs_no_tokenizer(runner, rule, kept):
    assert runner.kept(rule, [1, 2, 3, 4, 5, 6], end_tokens=[3]) == kept


def test_known_tokens_drops_the_padding(runner, tokenizer):
    kept = runner.kept(KnownTokens(), np.zeros(size_of(tokenizer)), tokenizer=tokenizer)
    assert kept == list(range(len(tokenizer)))


def test_known_tokens_drops_a_gap_in_the_ids(runner):
    from tokenizers import Tokenizer, models

    gapped = Tokenizer(models.BPE({"a": 0, "b": 1, "c": 4}, []))
    assert runner.kept(KnownTokens(), np.zeros(7), tokenizer=gapped) == [0, 1, 4]


@pytest.mark.parametrize("chain", [*CHAINS, Allow([2, 1], end=False) | Allow([3])], ids=ascii)
def test_a_rule_survives_pickling_and_its_own_text(chain):
    assert pickle.loads(pickle.dumps(chain)) == parse(str(chain)) == chain


BAD_INPUT = [
    (lambda: Scripts(ban=["Cyrilic"]), "Cyrilic.*Cyrillic"),
    (lambda: Scripts(), "allow.*ban"),
    (lambda: Scripts(allow=["Latin"], ban=["Han"]), "allow.*ban"),
    (lambda: Scripts(ban=["U+3040-U+3000"]), r"U\+3040"),
    (lambda: Scripts(ban=["U+0000-U+110000"]), r"U\+110000"),
    (lambda: Scripts(ban="Han"), "ban"),
    (lambda: Scripts(ban=["Han"], penalty=0), "penalty"),
    (lambda: BanText([f"w{n}" for n in range(4097)]), "4,?096"),
    (lambda: BanText(["é" * 64 + "a"]), "128"),
    (lambda: BanText([""]), "strings"),
    (lambda: BanText("word"), "strings"),
    (lambda: BanText(["\ud800"]), "strings"),
    (lambda: BanText(["a"], penalty=-1), "penalty"),
    (lambda: BanText(["a"], penalty=float("nan")), "penalty"),
    (lambda: Allow([-1]), "tokens"),
]


@pytest.mark.parametrize(("build", "message"), BAD_INPUT)
def test_bad_arguments_are_refused_at_once(build, message):
    with pytest.raises(SamplerError, match=message):
        build()


@pytest.mark.parametrize("rule", [BanText(["a"]), Scripts(ban=["Han"]), KnownTokens()], ids=str)
def test_a_rule_on_text_asks_for_a_tokenizer(runner, rule):
    with pytest.raises(SamplerError, match="tokenizer"):
        runner.row(rule, [0, 0])
