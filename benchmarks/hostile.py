"""Requests that try to cost a server as much as its `max_cost` lets them."""

import json
import string
from collections.abc import Callable
from random import Random
from typing import NamedTuple

import numpy as np

from benchmarks.workloads import LARGE_VOCAB

HISTORY = 128 * 1024


class Attack(NamedTuple):
    name: str
    text: str
    end_tokens: range = range(2, 3)


def histories() -> list[np.ndarray]:
    """Return the worst prompts for penalties and for the search for repeats."""
    rng = np.random.default_rng(0)
    distinct = rng.permutation(LARGE_VOCAB)[:HISTORY]
    return [
        distinct,
        np.r_[rng.choice(LARGE_VOCAB // 5, HISTORY) * 5],
        np.array(([7] * 62 + [8]) * (HISTORY // 63 - 1) + [7] * 63),
        rng.integers(7, 9, HISTORY),
        np.column_stack([distinct[::2], np.full(HISTORY // 2, 7)]).ravel(),
    ]


def known() -> list[Attack]:
    """Return the requests that are known to be costly."""
    breakers = _call("dry", 0.8, breakers=[" " * 60 + f"{n:04}" for n in range(256)])
    return [
        Attack("63 `tail_free` on a flat row", "temperature(1000) | " + _times(_FLAT_TAIL, 63)),
        Attack("64 `no_repeat_ngram(64)`", _times("no_repeat_ngram(64)", 64)),
        Attack("64 `dry(0.8, 1.01)`", _times("dry(0.8, 1.01)", 64)),
        Attack("64 `min_length`, 46,000 stop ids", _times("min_length(99)", 64), range(46_000)),
        Attack("256 breakers", breakers),
        Attack("An ambiguous grammar", _call("grammar", "start: s\ns: s s s | s s | /./")),
        Attack("Up to 30 words", _call("regex", r"(\w{1,20}\s?){1,30}")),
    ]


def growing(rng: Random) -> Callable[[int], Attack]:
    """Return a random family of chains whose cost grows with a size."""
    lead = rng.choice(
        [
            "",
            "temperature(1000) | ",
            "temperature(3) | ",
            "quadratic_smoothing(1e-30) | top_k(40) | ",
        ]
    )
    if rng.random() < 0.6:
        kinds = rng.sample(_STEPS, rng.choice([1, 1, 2, 3]))
        name = f"`{lead}{' | '.join(kinds)}`"
        return lambda n: Attack(
            f"{n} steps of {name}", lead + " | ".join(kinds[at % len(kinds)] for at in range(n))
        )
    return list_family(rng.choice(list(LISTS)), rng.getrandbits(32))


def list_family(name: str, seed: int) -> Callable[[int], Attack]:
    """Return the chains that have one kind of list, by its length."""
    return lambda n: Attack(f"{n:,} {name}", LISTS[name](Random(seed), n))


def grammar(rng: Random) -> Attack:
    """Return a random grammar of a kind that makes llguidance work hard."""
    name = rng.choice(list(_GRAMMARS))
    size = int(2 ** rng.uniform(1, 9))
    return Attack(f"{name}, of size {size}", _GRAMMARS[name](rng, size))


def _call(name: str, *args: object, **kwargs: object) -> str:
    parts = [*map(json.dumps, args), *(f"{key}={json.dumps(one)}" for key, one in kwargs.items())]
    return f"{name}({', '.join(parts)})"


def _times(step: str, count: int) -> str:
    return " | ".join([step] * count)


def _words(rng: Random, count: int, length: int, letters: str = string.ascii_lowercase) -> list:
    return ["".join(rng.choices(letters, k=length)) for _ in range(count)]


def _ids(rng: Random, count: int) -> list[int]:
    return rng.sample(range(LARGE_VOCAB), min(count, LARGE_VOCAB))


def _closed(properties: dict) -> dict:
    return {"type": "object", "properties": properties, "additionalProperties": False}


_FLAT_TAIL = "tail_free(0.9999999, min_keep=150000)"
_STEPS = [
    *("repetition_penalty(1.1)", 'frequency_penalty(0.1, scope="all")', "no_repeat_ngram(1)"),
    *("dry(0.8, 1.01, 1)", "no_repeat_ngram(64)", "no_repeat_ngram(2)", "ban([[0]])"),
    *("repetition_penalty(1.1, window=37000)", "dry(0.8, 1.01, 1, window=9000, breakers=[])"),
    *(
        "min_p(0.99, min_keep=150000)",
        "top_k(150000)",
        "top_k(70000)",
        "top_k(1)",
        "min_p(0.99, min_keep=1000)",
        "eta(1e-9)",
    ),
    *("top_p(0.9999)", "top_p(0.1, min_keep=150000)", "typical(0.9999)", "top_n_sigma(9)"),
    *("typical(0.1, min_keep=150000)", _FLAT_TAIL, "tail_free(0.999)", "top_h(0.99)", "p_less()"),
    *("stop_loops(4096, 2, min_span=0)", "stop_loops(4096, min_span=60000)", "cite_prompt(1, 1)"),
    *("when(inside([[7, 7, 7, 9], [8, 7, 7, 9]]), top_k(70000))", "no_repeat_ngram(256)"),
    f"when(looping(64, min_span=9000), force({[7] * 255 + [9]}))",
    *("xtc(1, 1e-9, min_keep=150000)", "dynamic_temperature(500, 1000)"),
]
LISTS: dict[str, Callable[[Random, int], str]] = {
    "biases": lambda rng, n: f"logit_bias({dict.fromkeys(_ids(rng, n), 1)})",
    "banned ids": lambda rng, n: _call("ban", [[token] for token in _ids(rng, n)]),
    "banned runs of 64 ids": lambda rng, n: _call("ban", [[7] * 63 + [t] for t in _ids(rng, n)]),
    "biased phrases": lambda rng, n: _call("phrase_bias", [[w, 1] for w in _words(rng, n, 60)]),
    "protected ids": lambda rng, n: _call("xtc", 1, protect=_ids(rng, n)),
    "banned words": lambda rng, n: _call("ban", _words(rng, n, 60)),
    "banned strings": lambda rng, n: _call("ban_text", _words(rng, n, 24, "etaoinsk ")),
    "banned strings that end in spaces": lambda rng, n: _call(
        "ban_text", [word + " " * rng.randrange(1, 120) for word in _words(rng, n, 4)]
    ),
    "banned strings that all match": lambda rng, n: _call(
        "ban_text", [" " * (k % 99 + 1) + word for k, word in enumerate(_words(rng, n, 1))]
    ),
    "lists of scripts": lambda rng, n: " | ".join(
        _call("scripts", ["Han", f"U+{rng.getrandbits(16):X}"]) for _ in range(n)
    ),
    "biased texts": lambda rng, n: _call(
        "logit_bias", dict.fromkeys(_words(rng, n, 900, "a b,"), 1)
    ),
    "breakers of 2 letters": lambda rng, n: _call(
        "dry", 1, breakers=_words(rng, n, 2, "etaoins r")
    ),
    "breakers of 9 letters": lambda rng, n: _call("dry", 1, breakers=_words(rng, n, 9)),
    "`dry` on vowels": lambda rng, n: _times('dry(1, window=9, breakers=["e", "a"])', n),
    "breakers of dashes": lambda rng, n: _call(
        "dry", 1, breakers=["-" * 32 + word for word in _words(rng, n, 32, "😀😁😂")]
    ),
    "breakers of ids": lambda rng, n: _call(
        "dry", 1, breakers=[[7] * 63 + [t] for t in _ids(rng, n)]
    ),
}
_GRAMMARS: dict[str, Callable[[Random, int], str]] = {
    "Counted words": lambda rng, n: _call(
        "regex", rf"(\w{{1,{rng.choice([5, 20, 99])}}}\s?){{1,{n}}}"
    ),
    "A letter far from the end": lambda rng, n: _call("regex", rf"[\s\S]*[aeiou][\s\S]{{{n}}}"),
    "Nested repeats": lambda rng, n: _call("regex", f"((a{{{n}}}){{{n}}}b?){{1,{n}}}"),
    "A forced run": lambda rng, n: _call("regex", f"a{{{n * 40}}}"),
    "Words in any order": lambda rng, n: _call(
        "regex", f"(.*({'|'.join(_words(rng, n, 3))})){{9}}"
    ),
    "An ambiguous sum": lambda rng, n: _call(
        "grammar", "start: s\ns: /./ | " + " | ".join("s " * k for k in range(2, 3 + n % 6))
    ),
    "Many lexemes": lambda rng, n: _call(
        "grammar", f"start: ({' | '.join(f'/.*{word}/' for word in _words(rng, n, 2))})+"
    ),
    "Many patterns": lambda rng, n: _call(
        "json_schema",
        _closed({word: {"type": "string", "pattern": f"{word}\\w"} for word in _words(rng, n, 6)}),
    ),
    "Many ranges": lambda rng, n: _call(
        "json_schema",
        {"anyOf": [{"type": "number", "minimum": k + 0.123456, "maximum": 1e15} for k in range(n)]},
    ),
    "Many options": lambda rng, n: _call("choice", _words(rng, 2 * n, 90)),
}
