"""Seeded random chains, histories and rows of logits."""

import random

import numpy as np

import samplers
from oracle import ODDS, Request
from samplers import Chain, SamplerError
from toy_tokenizer import TOKENS

TEXTS = ["\n", ":", "jack", "ab", " a", "a:", "bc", "black", "xx", "é", "b\n", "aba"]


class Dice(random.Random):
    def log_uniform(self, low, high):
        return low * (high / low) ** self.random()

    def share(self):
        return self.choice([self.random(), self.uniform(0.8, 1), self.uniform(0.5, 1)])

    def min_keep(self):
        return self.choice([1, 1, 1, 2, 3, 7, 300])

    def reach(self):
        window = self.choice([None, None, 1, 3, self.randint(1, 100)])
        return {
            "window": window,
            "scope": self.choice(["all", "all", "output", "output", "prompt"]),
        }

    def ids(self, most):
        return [self.randrange(8) for _ in range(self.randint(1, most))]

    def breakers(self):
        count = self.choice([0, 1, 1, 2, 4])
        return [self.choice([self.choice(TEXTS), self.ids(3)]) for _ in range(count)]

    def protect(self):
        return self.choice([[], [], self.ids(4), [self.choice(TEXTS), *self.ids(1)]])

    def biases(self):
        keys = [*self.ids(4), self.randrange(len(TOKENS)), *self.sample(TEXTS, 2)]
        return {key: self.uniform(-6, 6) for key in self.sample(keys, self.randint(1, 4))}

    def phrases(self):
        count = self.choice([1, 2, 5, 30])
        return [self.choice([self.choice(TEXTS), self.ids(2), self.ids(4)]) for _ in range(count)]

    def strings(self):
        texts = self.sample([*TEXTS, "a", "cx", "ba", "jbl"], self.choice([1, 3, 10]))
        return [self.choice([text, text, text.upper()]) for text in texts]

    def scripts(self):
        entries = ["Latin", "Han", "U+0061-U+0063", "U+0080-U+00FF", "U+000A-U+003A"]
        return {self.choice(["allow", "ban"]): self.sample(entries, self.randint(1, 2))}

    def penalty(self):
        return self.choice([None, None, self.uniform(0.1, 6)])

    def markers(self):
        return [self.choice([self.ids(1), self.ids(2), self.choice(TEXTS)]) for _ in range(3)]

    def span(self):
        start = self.choice([0, 0, 1, 4])
        return {"start": start, "stop": self.choice([None, None, start + self.randint(0, 30)])}

    def loop(self):
        least = self.choice([1, 1, 2])
        return least + self.choice([0, 3, 90]), self.choice([2, 3]), least, self.choice([0, 0, 5])

    def condition(self):
        return self.choice(list(CONDITIONS.values()))(self)

    def branch(self):
        names = [name for name in BRANCHING if name != "quadratic_smoothing"]
        return self.choice([None, *[Chain(*(MAKERS[n](self) for n in self.sample(names, 2)))] * 4])


CONDITIONS = {
    "inside": lambda d: samplers.Inside(d.markers(), d.markers()[: d.randint(0, 2)], **d.span()),
    "position": lambda d: samplers.Position(**d.span()),
    "ends_with": lambda d: samplers.EndsWith(d.markers()),
    "looping": lambda d: samplers.Looping(*d.loop()),
    "thinking": lambda d: samplers.Thinking(**d.span()),
}


# Each sampler's maker. Add a new sampler here, and every random test takes it up.
MAKERS = {
    "repetition_penalty": lambda d: samplers.RepetitionPenalty(d.log_uniform(0.6, 3), **d.reach()),
    "frequency_penalty": lambda d: samplers.FrequencyPenalty(d.uniform(-0.3, 1), **d.reach()),
    "presence_penalty": lambda d: samplers.PresencePenalty(d.uniform(-2, 3), **d.reach()),
    "no_repeat_ngram": lambda d: samplers.NoRepeatNgram(
        d.choice([1, 2, 3, 5, 64, 70]), **d.reach(), protect=d.protect()
    ),
    "dry": lambda d: samplers.Dry(
        d.uniform(0.1, 2),
        d.choice([1, 1.02, 1.75, 3]),
        d.randint(1, 4),
        breakers=d.breakers(),
        **d.reach(),
    ),
    "logit_bias": lambda d: samplers.LogitBias(d.biases()),
    "ban": lambda d: samplers.Ban(d.phrases()),
    "ban_text": lambda d: samplers.BanText(d.strings(), d.random() < 0.7, d.penalty()),
    "scripts": lambda d: samplers.Scripts(**d.scripts(), penalty=d.penalty()),
    "allow": lambda d: samplers.Allow([*d.ids(6), d.randrange(len(TOKENS))], d.random() < 0.5),
    "known_tokens": lambda d: samplers.KnownTokens(),
    "min_length": lambda d: samplers.MinLength(d.choice([1, 3, 20, 1000])),
    "top_k": lambda d: samplers.TopK(int(d.log_uniform(1, d.choice([50, 2000, 300_000])))),
    "top_p": lambda d: samplers.TopP(d.share(), d.min_keep()),
    "min_p": lambda d: samplers.MinP(d.log_uniform(1e-5, 1), d.min_keep()),
    "top_a": lambda d: samplers.TopA(d.log_uniform(1e-3, 1)),
    "top_n_sigma": lambda d: samplers.TopNSigma(d.log_uniform(0.2, 6)),
    "epsilon": lambda d: samplers.Epsilon(d.log_uniform(1e-7, 0.5)),
    "eta": lambda d: samplers.Eta(d.log_uniform(1e-6, 0.99)),
    "p_less": lambda d: samplers.PLess(),
    "top_h": lambda d: samplers.TopH(d.share()),
    "typical": lambda d: samplers.Typical(d.share(), d.min_keep()),
    "tail_free": lambda d: samplers.TailFree(d.share(), d.min_keep()),
    "xtc": lambda d: samplers.Xtc(
        d.choice([1, 1, 0.5]),
        d.log_uniform(d.choice([1e-6, 0.02]), 0.4),
        d.min_keep(),
        d.protect(),
        d.random() < 0.2,
    ),
    "temperature": lambda d: samplers.Temperature(d.log_uniform(0.2, 5) * (d.random() < 0.95)),
    "dynamic_temperature": lambda d: samplers.DynamicTemperature(
        d.uniform(0.3, 1), d.uniform(1, 2.5), d.log_uniform(0.5, 2)
    ),
    "quadratic_smoothing": lambda d: samplers.QuadraticSmoothing(
        d.log_uniform(0.05, 1), d.choice([1, 3, d.uniform(1, 3)])
    ),
    "mirostat": lambda d: samplers.Mirostat(d.uniform(0, 10), d.random()),
    "adaptive_p": lambda d: samplers.AdaptiveP(d.log_uniform(0.01, 1), d.uniform(0, 0.99)),
    "length_bias": lambda d: samplers.LengthBias(
        d.uniform(-1, 1), d.choice([0, 1, 2, 0.7]), d.choice([None, d.ids(4)])
    ),
    "length_decay": lambda d: samplers.LengthDecay(d.choice([0, 3, 30]), d.uniform(0.9, 1.05)),
    "phrase_bias": lambda d: samplers.PhraseBias([(one, d.uniform(-3, 3)) for one in d.phrases()]),
    "cite_prompt": lambda d: samplers.CitePrompt(
        d.uniform(-2, 2), d.choice([0, 1.5]), d.random() < 0.5
    ),
    "force": lambda d: samplers.Force(d.choice([d.ids(5), d.choice(TEXTS)])),
    "force_end": lambda d: samplers.ForceEnd(),
    "stop_loops": lambda d: samplers.StopLoops(*d.loop()),
    "thinking_budget": lambda d: samplers.ThinkingBudget(
        d.choice([None, 2, 5, 40]),
        d.choice(["", "ab"]),
        minimum=d.randint(0, 2),
        soft=d.randint(0, 2),
        slope=d.choice([0, 0.25]),
        open=d.markers(),
        close=d.markers()[:1],
    ),
    "when": lambda d: samplers.When(
        [d.condition() for _ in range(d.choice([1, 1, 2]))], d.branch(), d.branch()
    ),
}
WITHOUT_MEMORY = [name for name in MAKERS if name not in ODDS]
BRANCHING = [n for n in WITHOUT_MEMORY if n not in ("when", "stop_loops", "thinking_budget")]
# Whatever else is in a chain with one of these would seldom run, so they come in branches.
USUAL = tuple(name for name in MAKERS if name not in ("force", "force_end"))

# These can take float32's lowest number out of range, where nothing exact is promised.
MAGNIFYING = {"repetition_penalty", "temperature", "dynamic_temperature", "quadratic_smoothing"}


def chain(dice, names=USUAL, longest=6):
    """Any order, with repeats, but a sampler with memory comes only last.

    Smoothing comes at most once, since a cube of a cube overflows.
    """
    while True:
        *earlier, last = dice.choices(names, k=dice.randint(1, longest))
        chosen = [*(name for name in earlier if name not in ODDS), last]
        if chosen.count("quadratic_smoothing") <= 1:
            try:
                return Chain(*(MAKERS[name](dice) for name in chosen))
            except SamplerError as error:
                if "at most" not in str(error):
                    raise


def history(dice, size):
    """Few distinct tokens and copied runs, so that repeats and breakers are common."""
    alphabet = [*dice.sample(range(8), 3), dice.randrange(len(TOKENS)), dice.randrange(size)]
    alphabet += dice.choice([[], [size - 1], [-1, size, 2**31 - 1]])
    tokens, length = [], dice.choice([0, 1, 5, 20, 60, 200])
    while len(tokens) < length:
        start = dice.randint(0, len(tokens))
        tokens += [dice.choice(alphabet), *tokens[start : start + dice.choice([0, 3, 8, 80])]]
    return tokens


def request(dice, size, tokenizer, chain):
    tokens = history(dice, size)
    split = dice.randint(0, len(tokens))
    end_tokens = dice.choice([None, dice.ids(2)])
    return Request(
        chain, tokens[:split], tokens[split:], dice.getrandbits(64), tokenizer, end_tokens
    )


def _peaked(rng, size):
    """Like a model's row: a long tail, and a few leaders among the ids that histories use."""
    row = rng.normal(rng.uniform(-8, 8), 2.5, size)
    leaders = [*rng.integers(min(size, 8), size=4), *rng.integers(size, size=3), size - 1]
    row[leaders] = row.max() + rng.uniform(-1, 5, 8)
    return row


def _holed(filler):
    def make(rng, size):
        holes = rng.random(size) < rng.choice([0.1, 0.9, 0.9999])
        holes[rng.integers(size)] = False
        return np.where(holes, filler, _peaked(rng, size))

    return make


ROWS = {
    "peaked": _peaked,
    "flat": lambda rng, size: rng.normal(0, rng.choice([0.01, 0.3, 1]), size),
    "masked": _holed(-np.inf),
    "nan": _holed(np.nan),
    "lowest": _holed(float(np.finfo(np.float32).min)),
    "constant": lambda rng, size: np.full(size, rng.choice([0, -3.5, 7])),
    "ascending": lambda rng, size: np.sort(rng.normal(0, 2, size)),
    "descending": lambda rng, size: np.sort(rng.normal(0, 2, size))[::-1],
    "periodic": lambda rng, size: np.resize(rng.normal(0, 2, rng.choice([2, 16, 64, 128])), size),
    "tied": lambda rng, size: np.round(rng.normal(0, 1.5, size)),
    "outlier": lambda rng, size: rng.normal(0, 1, size) - 1e4 * (rng.random(size) < 0.05),
}


def row(dice, kind, size):
    return ROWS[kind](np.random.default_rng(dice.getrandbits(64)), size)


def case(dice, size, tokenizer, kind=None, **options):
    """A request and its row of logits."""
    kind = kind or dice.choice(list(ROWS))
    if kind == "lowest":
        options["names"] = [name for name in USUAL if name not in {*MAGNIFYING, "when"}]
    return request(dice, size, tokenizer, chain(dice, **options)), row(dice, kind, size)
