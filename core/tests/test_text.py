"""Chain text: what it reads, what it writes, and how it refuses."""

import re

import pytest

import random_inputs
from random_inputs import Dice
from samplers import Ban, Chain, Dry, LogitBias, MinP, SamplerError, Temperature, TopK, Xtc, parse


def refusal(text):
    with pytest.raises(SamplerError) as caught:
        parse(text)
    return str(caught.value)


def test_text_is_written_as_people_write_it():
    chain = Dry(0.8) | MinP(0.05, min_keep=2) | Xtc(0.5, protect=["\n", 3]) | Temperature(1)
    text = r'dry(0.8) | min_p(0.05, min_keep=2) | xtc(0.5, protect=["\n", 3]) | temperature(1)'
    assert str(chain) == text


@pytest.mark.parametrize(
    "text",
    [
        'logit_bias({3: -1.5, "3": 2}) | ban(["a b", [1, 2]]) | min_length(5)',
        "top_n_sigma(1) | top_a(0.2) | epsilon(0.001) | eta(0.002) | top_h(0.4) | p_less()",
        "logit_bias({}) | ban([]) | mirostat()",
        "adaptive_p(0.3, decay=0.5)",
    ],
)
def test_text_comes_back_as_it_was_written(text):
    assert str(parse(text)) == text


def test_random_chains_survive_the_round_trip():
    dice = Dice(0)
    for _ in range(300):
        chain = random_inputs.chain(dice)
        assert parse(str(chain)) == chain


@pytest.mark.parametrize(
    "text",
    [
        '"',
        "'",
        "\\",
        "\\n",
        '\\"',
        "|",
        ")",
        "a, b",
        "\0\x1f\x7f",
        "\r\n\t",
        "\u2028",
        "é😀",
        " ",
        "{",
    ],
)
def test_any_string_survives_the_round_trip(text):
    chain = Dry(1, breakers=[text, [1, 2]]) | Xtc(1, protect=[text])
    chain |= LogitBias({text: 1, 2: 3}) | Ban([text, [1, 2]])
    assert parse(str(chain)) == chain


@pytest.mark.parametrize("number", [5e-324, 1e-7, 0.1 + 0.2, 1e16, 1e22, 1.7976931348623157e308])
def test_any_number_survives_the_round_trip(number):
    assert [*parse(str(Temperature(number)))] == [Temperature(number)]


LITERALS = [
    ("", Chain()),
    (" \n\t", Chain()),
    (" top_k ( k = 5 , )\n|\nmin_p(.5)", TopK(5) | MinP(0.5)),
    ("temperature(+2.) | temperature(1E-2)", Temperature(2) | Temperature(0.01)),
    ("dry(1, window=None) | dry(1, window=null)", Dry(1) | Dry(1)),
    ("xtc(1, protect_end=True)", Xtc(1, protect_end=True)),
    ("xtc(1, protect_end=true)", Xtc(1, protect_end=True)),
    ("xtc(1, protect_end=False) | xtc(1, protect_end=false)", Xtc(1) | Xtc(1)),
    ("dry((1), breakers=())", Dry(1, breakers=[])),
    ("dry(1, breakers=('a',))", Dry(1, breakers=["a"])),
    ('dry(1, breakers=[(1, 2), [3,], "b"])', Dry(1, breakers=[[1, 2], [3], "b"])),
    (r"dry(1, breakers=['\n\t\\\'', r'\n', '\d'])", Dry(1, breakers=["\n\t\\'", "\\n", "\\d"])),
    (r"dry(1, breakers=['\x41\101\u00e9\U0001F600'])", Dry(1, breakers=["AAé😀"])),
    (r'dry(1, breakers=["\ud83d\ude00\/"])', Dry(1, breakers=["😀/"])),
]


@pytest.mark.parametrize(("text", "expected"), LITERALS)
def test_python_and_json_literals(text, expected):
    assert parse(text) == Chain(expected)


MALFORMED = [
    *["top_k", "top_k(", "top_k(1", "top_k(1))", "top_k(,)", "top_k(1,,)", "top_k(k=)", "5", "|"],
    *["top_k(1) |", "| top_k(1)", "top_k(1) || top_k(1)", "top_k(1) top_k(1)", "top_k(1); x"],
    *["top_k(1 2)", "top_k(1+1)", "top_k(0x10)", "top_k(--1)", "top_k(k=1, k=2)", "min_p(p=1, 2)"],
    *["dry(1, breakers=['a)", "dry(1, breakers=['a')", "dry(1, breakers=['a\\", "top_k({[1]: 2})"],
    *["top_k(\0)", "top_k(²)", "top_k(\ud800)", "top_k(*[1])", "os.system('x')", "top_k(x.y())"],
]


@pytest.mark.parametrize("text", MALFORMED, ids=ascii)
def test_malformed_text_is_refused_with_its_place(text):
    assert re.match(r"Malformed text at line 1, column \d+.*expected", refusal(text))


def test_the_place_is_a_line_and_a_column():
    assert "line 2, column 11" in refusal("top_k(1)\n| min_p(1 2)")


REFUSALS = [
    ("minp(0.1)", "Unknown sampler 'minp'. Did you mean 'min_p'?"),
    ("__import__('os')", "Unknown sampler"),
    ("min_p(0.1, minkeep=2)", "min_p: unknown argument 'minkeep'. Did you mean 'min_keep'?"),
    ("top_k(1, self=2)", "top_k: unknown argument 'self'"),
    ("top_k(1, cls=2)", "top_k: unknown argument 'cls'"),
    ("top_k(1, __dataclass_self__=2)", "top_k: unknown argument"),
    ("top_k()", "top_k: k is missing"),
    ("top_k(1, 2)", "top_k: too many arguments"),
    ("p_less(1)", "p_less: too many arguments"),
    ("top_k(1, k=2)", "top_k: k is given twice"),
    ("top_p(1.5)", "top_p: p must be a number from 0 to 1; got 1.5"),
    ("dynamic_temperature(2, 1)", "dynamic_temperature: "),
]


@pytest.mark.parametrize(("text", "message"), REFUSALS)
def test_a_refusal_says_what_is_wrong(text, message):
    assert message in refusal(text)


# A call, the words for the range of its last argument, values at the bounds, and values past them.
RANGES = [
    ("repetition_penalty(penalty={})", "above 0", ["1e-300"], ["0", "-1"]),
    ("frequency_penalty(penalty={})", "finite", ["-1e308", "1e308"], []),
    ("presence_penalty(penalty={})", "finite", ["-1e308", "1e308"], []),
    ("presence_penalty(1, window={})", "from 1 to 2147483647", [1, 2**31 - 1], [0, 2**31, 1.5]),
    ("presence_penalty(1, scope={})", '"output" or "prompt"', ["'all'"], ["'input'", "None"]),
    ("no_repeat_ngram(n={})", "from 0 to 256", [0, 256], [-1, 257, 2.5]),
    ("dry(multiplier={})", "at least 0", [0], [-0.1]),
    ("dry(1, base={})", "at least 1", [1], [0.99]),
    ("dry(1, allowed_length={})", "from 1 to 64", [1, 64], [0, 65, 1.5]),
    (
        "dry(1, breakers={})",
        "1 to 64",
        [["a" * 64], [[0] * 64], ["a"] * 256, [[2**31 - 1]]],
        [["a" * 65], [[0] * 65], ["a"] * 257, [""], [[]], [[-1]], [[2**31]], [1], ["\ud800"]],
    ),
    (
        "ban(phrases={})",
        "1 to 64",
        [[], ["a" * 65], [[0] * 64], [[2**31 - 1]]],
        [[[0] * 65], [""], [[]], [[-1]], [[2**31]], [1], [[1.5]], [[True]], ["\ud800"]],
    ),
    ("min_length(n={})", "from 0 to 2147483647", [0, 2**31 - 1], [-1, 2**31, 1.5]),
    ("top_a(a={})", "from 0 to 1", [0, 1], [-0.01, 1.01]),
    ("top_n_sigma(n={})", "at least 0", [0, 0.5, 1e308], [-0.01]),
    ("epsilon(cutoff={})", "below 1", [0, 0.999], [-0.01, 1]),
    ("eta(cutoff={})", "below 1", [0, 0.999], [-0.01, 1]),
    ("top_h(h={})", "above 0", [1e-300, 1], [0, 1.01]),
    ("mirostat(tau={})", "at least 0", [0, 1e308], [-0.01]),
    ("mirostat(eta={})", "from 0 to 1", [0, 1], [-0.01, 1.01]),
    ("adaptive_p(target={})", "from 0 to 1", [0, 1], [-0.01, 1.01]),
    ("adaptive_p(1, decay={})", "from 0 to 0.99", [0, 0.99], [-0.01, 0.995]),
    ("top_k(k={})", "from 0 to 2147483647", [0, 2**31 - 1], [-1, 2**31, 1.5, "None"]),
    ("top_p(p={})", "from 0 to 1", [0, 1], [-0.01, 1.01]),
    ("min_p(p={})", "from 0 to 1", [0, 1], [-0.01, 1.05]),
    ("typical(p={})", "from 0 to 1", [0, 1], [-0.01, 1.01]),
    ("tail_free(z={})", "from 0 to 1", [0, 1], [-0.01, 1.01]),
    ("top_p(1, min_keep={})", "from 1 to 2147483647", [1, 2**31 - 1], [0, 2**31, 1.5]),
    ("xtc(probability={})", "from 0 to 1", [0, 1], [-0.01, 1.01]),
    ("xtc(1, threshold={})", "from 0 to 1", [0, 1], [-0.01, 1.01]),
    ("xtc(1, protect={})", "1 to 64", [["a" * 64, 0]], [["a" * 65], [""], [-1], [2**31], [True]]),
    ("temperature(t={})", "at least 0", [0, 1e308], [-0.01]),
    ("dynamic_temperature(high=1, low={})", "at least 0", [0, 1], [-0.01]),
    ("dynamic_temperature(0, 1, exponent={})", "above 0", [1e-300], [0]),
    ("quadratic_smoothing(factor={})", "at least 0", [0], [-0.01]),
    ("quadratic_smoothing(1, curve={})", "from 1 to 3", [1, 3], [0.99, 3.01]),
]
NEVER = ["nan", "NaN", "inf", "-inf", "Infinity", "1e999", "9" * 400, "True", "'1'", "[[[]]]", "{}"]


@pytest.mark.parametrize(("call", "allowed", "good", "bad"), RANGES, ids=[r[0] for r in RANGES])
def test_a_refusal_names_the_sampler_the_argument_and_the_range(call, allowed, good, bad):
    sampler, argument = re.fullmatch(r"(\w+)\((?:.* )?(\w+)={}\)", call).groups()
    for value in good:
        assert len(parse(call.format(value))) == 1
    for value in *bad, *NEVER:
        message = refusal(call.format(value))
        assert message.startswith(f"{sampler}: {argument} must be")
        assert allowed in message


@pytest.mark.parametrize(
    "biases",
    [
        *["{-1: 1}", "{2147483648: 1}", "{1.5: 1}", "{True: 1}", "{'': 1}", r"{'\ud800': 1}"],
        *["{1: 1e999}", "{1: '1'}", "{1: True}", "{1: None}", "{1: [1]}", "[1, 2]", "'a'", "1"],
    ],
)
def test_malformed_biases_are_refused(biases):
    assert refusal(f"logit_bias({biases})").startswith("logit_bias: biases must be")


def repeated(text, count):
    return " | ".join([text] * count)


LONG = 100_000
HOSTILE = {
    "sum": "top_k(" + "1+" * LONG + "1)",
    "signs": "top_k(" + "-" * LONG + "1)",
    "brackets": "top_k(" + "[" * LONG,
    "braces": "top_k(" + "{1:" * (LONG // 2),
    "digits": "top_k(" + "7" * LONG + ")",
    "exponent": "top_k(1e" + "7" * LONG + ")",
    "quotes": "top_k(" + "'\\" * LONG,
    "open string": 'top_k("' + "Z" * LONG,
    "sampler": "Z" * LONG + "(1)",
    "keyword": "top_k(" + "Z" * LONG + "=1)",
    "value": "top_k('" + "Z" * LONG + "')",
    "values": "top_k([" + ("'" + "Z" * 500 + "',") * 200 + "])",
    "arguments": "top_k(" + "7," * LONG + ")",
    "after": "top_k('" + "Z" * LONG + "' " + "Z" * LONG,
    "calls": repeated("Z()", LONG // 4),
    "too long": "Z" * 10**7,
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_text_gets_a_short_refusal(name):
    message = refusal(HOSTILE[name])
    assert message.count("Z") + message.count("7") <= 200
    assert len(message) < 400


def test_damaged_text_gives_a_chain_or_a_refusal():
    dice, refused = Dice(0), 0
    for _ in range(1500):
        text = str(random_inputs.chain(dice, longest=2))
        place = dice.randrange(1, len(text))
        text = (
            text[:place] + dice.choice("()[]{}|,=:'\"\\-e.0 é") + text[place + dice.randrange(3) :]
        )
        try:
            chain = parse(text)
        except SamplerError:
            refused += 1
        else:
            assert parse(str(chain)) == chain
    assert 500 < refused < 1500


def test_a_key_given_twice_must_have_one_value():
    assert parse("logit_bias({1: 2, 1: 2})") == parse("logit_bias({1: 2})")
    for text in "logit_bias({1: 2, 1: 3})", 'json_schema({"type": "integer", "type": "string"})':
        with pytest.raises(SamplerError, match="is given twice, and the values disagree"):
            parse(text)
