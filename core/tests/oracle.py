"""What each sampler means, in plain float64, one row at a time. It shares no code with the library.

A rule is `rule(sampler, x, request, nudge)` and returns the new row. It reads only the sampler's
fields. `nudge` moves the rule's boundary a little; at 0 the rule is the definition. `agreement.py`
uses the nudges to tell float32 rounding from a fault. To add a sampler, add its function here,
under its class name in snake case.
"""

import bisect
import codecs
import dataclasses
import functools
import hashlib
import itertools
import math
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

EDITS = {}  # rules that pick tokens by id
ODDS = {}  # for the rules with memory: the logits from which they draw
RULES = {}  # all of them


@dataclasses.dataclass(frozen=True)
class Request:
    chain: Any
    prompt: Sequence[int] = ()
    output: Sequence[int] = ()
    seed: int = 0
    tokenizer: Any = None
    end_tokens: Sequence[int] | None = None
    number: float | None = None  # what a rule with memory remembers; None at the start
    earlier_xtcs: int = 0  # set for each step by `steps`


def run(request, logits):
    """The row after the whole chain."""
    x = on_entry(logits)
    if (only := forced(request, x)) is not None:
        return only
    if live(x).any():
        for name, sampler, step in steps(request):
            x = RULES[name](sampler, x, step, 0.0)
    return x


def logprobs(request, logits):
    """The log-probability with which the chain draws each token."""
    x = on_entry(logits)
    if (only := forced(request, x)) is not None:
        x = only
    else:
        for name, sampler, step in steps(request):
            x = x if name == "watermark" else (ODDS.get(name) or RULES[name])(sampler, x, step, 0.0)
    return (
        np.where(np.arange(len(x)) == x.argmax(), 0, -np.inf) if greedy(request) else log_softmax(x)
    )


def next_number(request, logits, token):
    """What the chain's last rule remembers once it has drawn `token`."""
    *earlier, (name, last, _) = (step for step in steps(request) if step[0] not in FORCING)
    x = on_entry(logits)
    if forced(request, x) is not None:
        return request.number
    for earlier_name, sampler, step in earlier:
        x = RULES[earlier_name](sampler, x, step, 0.0)
    return {"mirostat": next_mu, "adaptive_p": next_average}[name](last, x, request, token)


def steps(request):
    """Yield the rules that act at this step: for a `when`, those of its branch."""
    xtcs = 0
    for sampler in request.chain:
        is_when = name_of(sampler) == "when"
        branch = [sampler]
        if is_when:
            branch = (sampler.then if all_hold(sampler, request) else sampler.otherwise) or ()
        own = xtcs
        for one in branch:
            if name_of(one) != "adaptive_p" or one.target != 0:  # if off, it draws nothing
                yield name_of(one), one, dataclasses.replace(request, earlier_xtcs=own)
            own += count_xtcs([one])
        xtcs += max(map(count_xtcs, (sampler.then, sampler.otherwise))) if is_when else own - xtcs


def name_of(sampler):
    return re.sub(r"(?<!^)([A-Z])", r"_\1", type(sampler).__name__).lower()


def count_xtcs(samplers):
    return sum(name_of(one) == "xtc" and one.probability > 0 for one in samplers or ())


def on_entry(logits):
    x = np.array(logits, np.float64)
    x[np.isnan(x)] = -np.inf
    return np.where(x == np.inf, 0.0, -np.inf) if (x == np.inf).any() else x


def rule(function):
    RULES[function.__name__] = function
    return function


def edit(function):
    EDITS[function.__name__] = function
    return rule(function)


def with_memory(odds):
    """The function gives the logits to draw from. The rule leaves only the token drawn."""

    def drawn(s, x, request, nudge):
        return keep(x, np.arange(len(x)) == draw(request, odds(s, x, request, nudge)))

    ODDS[odds.__name__], RULES[odds.__name__] = odds, drawn
    return odds


# The distribution


def live(x):
    return x > -np.inf


def log_softmax(x):
    return x - x.max() - math.log(np.exp(x - x.max()).sum())


def softmax(x):
    return np.exp(log_softmax(x))


def entropy(x):
    log_p = log_softmax(x[live(x)])
    return max(0.0, -(np.exp(log_p) * log_p).sum())


def ranked(x):
    return np.sort(x[live(x)])[::-1]


def best(x, k):
    values = ranked(x)
    return x >= values[min(k, len(values)) - 1]


def keep(x, mask):
    return np.where(mask, x, -np.inf)


def count_to_reach(probabilities, mass):
    return min(1 + int((np.cumsum(probabilities) < mass).sum()), len(probabilities))


# The history and the tokenizer


def history(sampler, request):
    tokens = [*request.output] if sampler.scope == "output" else [*request.prompt, *request.output]
    return tokens if sampler.window is None else tokens[-sampler.window :]


def sought(sampler, request):
    """The start of that history in which earlier uses count."""
    h = history(sampler, request)
    return h[: max(len(h) - len(request.output), 0)] if sampler.scope == "prompt" else h


def runs_of(phrases, request):
    """Each phrase as runs of tokens: a text as written, and after a space."""
    runs = []
    for phrase in phrases:
        if isinstance(phrase, str):
            own = [encode(text, request.tokenizer) for text in (phrase, " " + phrase)]
            runs += own[:1] if own[0] == own[1] else own
        else:
            runs.append(list(phrase))
    return runs


def ends_in(tokens, run):
    return not run or [*tokens[-len(run) :]] == [*run]


def counts(sampler, request, size):
    c = np.zeros(size)
    for token in sought(sampler, request):
        if 0 <= token < size:
            c[token] += 1
    return c


def without(x, tokens):
    banned = keep(x, ~np.isin(np.arange(len(x)), list(tokens)))
    return banned if live(banned).any() else x


def encode(text, tokenizer):
    return tokenizer.encode(text, add_special_tokens=False)


def end_tokens(request):
    return request.end_tokens or [request.tokenizer.eos_token_id]


def token_texts(tokenizer):
    """The tests' tokenizers spell each token as it reads, but for the sign of a space."""
    return {token: text.replace("▁", " ") for text, token in tokenizer.get_vocab().items()}


def breaker_sequences(breakers, tokenizer):
    sequences = []
    for breaker in breakers:
        if not isinstance(breaker, str):
            sequences.append(list(breaker))
            continue
        for token, text in token_texts(tokenizer).items():
            if breaker in text:
                sequences.append([token])
                continue
            for cut in range(1, len(breaker)):
                if text.endswith(breaker[:cut]):
                    sequences.append([token, *encode(breaker[cut:], tokenizer)])
    return sequences


def protected_tokens(sampler, request):
    tokens = []
    for entry in sampler.protect:
        if isinstance(entry, str):
            tokens += [t for t, text in token_texts(request.tokenizer).items() if entry in text]
        else:
            tokens.append(entry)
    if getattr(sampler, "protect_end", False):
        tokens += end_tokens(request)
    return tokens


# Randomness


def mix(word):
    word = word % 2**32
    word = (word ^ word >> 16) * 0x7FEB352D % 2**32
    word = (word ^ word >> 15) * 0x846CA68B % 2**32
    return word ^ word >> 16


def uniforms(seed, position, counters):
    digest = hashlib.sha256((seed % 2**64).to_bytes(8, "little")).digest()
    a = mix(int.from_bytes(digest[:4], "little") + position)
    b = mix(int.from_bytes(digest[4:8], "little") + a)
    return ((mix(mix(np.array(counters, np.int64) + a) + b) >> 1) + 0.5) / 2**31


def luck(size, seed, position):
    u = np.minimum(uniforms(seed, position, np.arange(size)), 1 - 2**-24)
    return -np.log(-np.log1p(-u))


def race(x, seed, position):
    """The logarithm of each token's score in a draw. The highest wins."""
    return log_softmax(x) + luck(len(x), seed, position)


def greedy(request):
    return is_greedy(request.chain)


def is_greedy(chain):
    return any(
        is_greedy(s.then) and is_greedy(s.otherwise)
        if name_of(s) == "when"
        else name_of(s) == "temperature" and s.t < 1e-5
        for s in chain or ()
    )


def draw(request, x):
    if greedy(request):
        return int(np.argmax(x))
    return int(np.argmax(race(x, request.seed, len(request.output))))


# Edits


@edit
def repetition_penalty(s, x, request, nudge):
    penalised = np.where(x > 0, x / s.penalty, x * s.penalty)
    return np.where(counts(s, request, len(x)) > 0, penalised, x)


@edit
def frequency_penalty(s, x, request, nudge):
    return x - s.penalty * counts(s, request, len(x))


@edit
def presence_penalty(s, x, request, nudge):
    return x - s.penalty * (counts(s, request, len(x)) > 0)


@edit
def no_repeat_ngram(s, x, request, nudge):
    if s.n == 0:
        return x
    h, earlier = history(s, request), sought(s, request)
    runs = [earlier[start : start + s.n] for start in range(len(earlier) - s.n + 1)]
    repeating = {run[-1] for run in runs if run[:-1] == h[len(h) - (s.n - 1) :]}
    return without(x, repeating - {*protected_tokens(s, request)})


@edit
def dry(s, x, request, nudge):
    if s.multiplier == 0:
        return x
    h, breakers = history(s, request), breaker_sequences(s.breakers, request.tokenizer)
    found = [(i, len(b)) for b in breakers for i in range(len(h)) if h[i : i + len(b)] == b]
    since_breaker = len(h) - sum(max(found)) if found else len(h)
    longest = {}
    for j, token in enumerate(sought(s, request)):
        m = 0
        while m < min(j, since_breaker, 64) and h[j - 1 - m] == h[-1 - m]:
            m += 1
        longest[token] = max(m, longest.get(token, 0))
    x = x.copy()
    for token, length in longest.items():
        if 0 <= token < len(x) and length >= s.allowed_length and [token] not in breakers:
            x[token] -= min(s.multiplier * s.base ** (length - s.allowed_length), 1e4)
    return x


@edit
def logit_bias(s, x, request, nudge):
    x = x.copy()
    for key, bias in s.biases:
        for token in set(encode(key, request.tokenizer)) if isinstance(key, str) else [key]:
            if token < len(x):
                x[token] += bias
    return x


@edit
def ban(s, x, request, nudge):
    h = [*request.prompt, *request.output]
    return without(x, {last for *rest, last in runs_of(s.phrases, request) if ends_in(h, rest)})


@edit
def min_length(s, x, request, nudge):
    return without(x, end_tokens(request)) if len(request.output) < s.n else x


def gaining(x, tokens, gain):
    return np.where(np.isin(np.arange(len(x)), list(tokens)) & live(x), x + gain, x)


@edit
def length_bias(s, x, request, nudge):
    gain = np.clip(s.amount * (len(request.output) / 10) ** s.power, -1e4, 1e4)
    return gaining(x, end_tokens(request) if s.tokens is None else s.tokens, gain)


@edit
def length_decay(s, x, request, nudge):
    share = s.factor ** max(len(request.output) - s.start, 0) - 1
    gain = np.clip(abs(np.where(live(x), x, 0)) * share, -1e4, 1e4)
    return gaining(x, end_tokens(request), gain)


@edit
def phrase_bias(s, x, request, nudge):
    h = [*request.prompt, *request.output]
    for phrase, gain in s.entries:
        lasts = {last for *rest, last in runs_of([phrase], request) if ends_in(h, rest)}
        x = gaining(x, lasts, gain)
    return x


@edit
def cite_prompt(s, x, request, nudge):
    x = gaining(x, [*request.prompt, *(end_tokens(request) if s.end else ())], s.boost)
    pairs = itertools.pairwise(request.prompt)
    return gaining(x, [b for a, b in pairs if [a] == [*request.output[-1:]]], s.follow)


# Rules on text

SPECIAL_NAMES = "<unk>", "<pad>", "<s>", "</s>"  # for a tokenizer that does not list its own
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
UNPRINTABLE = [byte for byte in range(256) if byte not in PRINTABLE]
GPT2_BYTES = {chr(b): b for b in PRINTABLE} | {chr(256 + n): b for n, b in enumerate(UNPRINTABLE)}


@functools.lru_cache(8)
def token_bytes(tokenizer):
    """The bytes of each token that has text, read from its name."""
    vocab, special = tokenizer.get_vocab(), {*getattr(tokenizer, "all_special_ids", ())}
    is_byte_level = "Ġ" in vocab and "▁" not in vocab

    def read(name):
        if is_byte_level:
            return bytes(GPT2_BYTES[character] for character in name)
        byte = re.fullmatch("<0x(..)>", name)
        return bytes.fromhex(byte[1]) if byte else name.replace("▁", " ").encode()

    return {t: read(n) for n, t in vocab.items() if t not in special and n not in SPECIAL_NAMES}


def written(request):
    """The bytes of the output since the last token that has no text."""
    spellings, text = token_bytes(request.tokenizer), b""
    for token in request.output:
        text = text + spellings[token] if token in spellings else b""
    return text


@functools.lru_cache(4096)
def completions(start):
    """Every character whose UTF-8 begins with these bytes and goes on."""
    first, last = (
        search(range(0x110000), start, key=lambda code: utf8_of(code)[: len(start)])
        for search in (bisect.bisect_left, bisect.bisect_right)
    )
    if first == last or utf8_of(first) == start:
        return ""
    return "".join(chr(code) for code in range(first, last) if not 0xD800 <= code <= 0xDFFF)


def utf8_of(code):
    return chr(code).encode(errors="surrogatepass")


def unfinished(text):
    """The bytes at the end that may still become a character."""
    ends = (text[-length:] for length in (1, 2, 3))
    return next((end for end in ends if end >= b"\xc0" and completions(end)), b"")


def punished(s, x, tokens):
    return without(x, tokens) if s.penalty is None else gaining(x, tokens, -s.penalty)


def simply_folded(text):
    return "".join(next(f for f in (c.casefold(), c.lower(), c) if len(f) == 1) for c in text)


@edit
def ban_text(s, x, request, nudge):
    fold = simply_folded if s.ignore_case else str
    before, strings = written(request), [fold(string) for string in s.strings]
    # A stray byte becomes a lone surrogate, which no string holds.
    known = len(before.removesuffix(unfinished(before)).decode(errors="surrogateescape"))
    banned = []
    for token, own in token_bytes(request.tokenizer).items():
        text = fold((before + own).decode(errors="surrogateescape"))
        if any(string in text[max(known + 1 - len(string), 0) :] for string in strings):
            banned.append(token)
    return punished(s, x, banned)


@functools.lru_cache(256)
def script_tests(allow, ban):
    """Two tests: a text has a forbidden character, and only such can finish some bytes."""
    import regex

    entries = ban if allow is None else (*allow, "Common", "Inherited")
    listed = "".join(
        "-".join(f"\\U{int(code, 16):08x}" for code in codes)
        if (codes := re.findall(r"U\+(\w+)", entry))
        else f"\\p{{Script={entry}}}"
        for entry in entries
    )
    among, outside = (f"[{listed}]", f"[^{listed}]") if listed else ("(?!)", "(?s).")
    forbidden, free = map(regex.compile, (among, outside) if allow is None else (outside, among))
    return forbidden.search, functools.cache(lambda start: not free.search(completions(start)))


@edit
def scripts(s, x, request, nudge):
    has_forbidden, is_doomed = script_tests(s.allow, s.ban)
    pending, banned = unfinished(written(request)), []
    for token, own in token_bytes(request.tokenizer).items():
        left = unfinished(pending + own)
        if has_forbidden((pending + own).decode(errors="ignore")) or (left and is_doomed(left)):
            banned.append(token)
    return punished(s, x, banned)


@edit
def allow(s, x, request, nudge):
    return without(x, {*range(len(x))} - {*s.tokens, *(end_tokens(request) if s.end else ())})


@edit
def known_tokens(s, x, request, nudge):
    return without(x, {*range(len(x))} - {*request.tokenizer.get_vocab().values()})


# Conditions, and forcing

CONDITIONS = {}
FORCING = "force", "force_end", "stop_loops"


def condition(function):
    CONDITIONS[function.__name__] = function
    return function


def all_hold(when, request):
    return all(CONDITIONS[name_of(one)](one, request) for one in when.conditions)


def age(opens, closes, request):
    """How many tokens follow the last marker if that opens, and otherwise -1."""
    h = [*request.prompt, *request.output]
    markers = [(run, 0) for run in runs_of(opens, request)]
    markers += [(run, 1) for run in runs_of(closes, request)]
    for end in range(len(h), 0, -1):
        if found := [
            (len(m), shuts) for m, shuts in markers if ends_in(h[max(end - 64, 0) : end], m)
        ]:
            return -1 if max(found)[1] else len(h) - end
    return -1


def is_within(s, count):
    return s.start <= count and (s.stop is None or count < s.stop)


@condition
def inside(s, request):
    return is_within(s, age(s.open, s.close, request))


@condition
def thinking(s, request):
    return is_within(s, age(["<think>"], ["</think>"], request))


@condition
def position(s, request):
    return is_within(s, len(request.output))


@condition
def ends_with(s, request):
    h = [*request.prompt, *request.output]
    return any(ends_in(h, run) for run in runs_of(s.phrases, request))


@condition
def looping(s, request):
    for period in range(s.min_period, s.max_period + 1):
        span = max(period * s.repeats, s.min_span)
        tail = [*request.output[-span:]]
        if len(tail) == span and tail[period:] == tail[:-period]:
            return True
    return False


def forces(request):
    """Yield each text to be forced, or None for the end, with the condition on a request."""
    for s in request.chain:
        if name_of(s) == "when":
            for branch, wanted in (s.then, True), (s.otherwise, False):
                for text, _ in forces(dataclasses.replace(request, chain=branch or ())):
                    yield text, lambda r, s=s, wanted=wanted: all_hold(s, r) == wanted
        elif name_of(s) == "thinking_budget" and s.n is not None:
            text = [*as_ids(s.message, request), *as_ids(s.close[0], request)]
            yield text, lambda r, s=s: age(s.open, s.close, r) >= s.n
        elif name_of(s) == "stop_loops":
            yield None, lambda r, s=s: looping(s, r)
        elif name_of(s) in FORCING:
            yield as_ids(s.text, request) if name_of(s) == "force" else None, lambda r: True


def as_ids(text, request):
    return encode(text, request.tokenizer) if text and isinstance(text, str) else list(text)


def is_in_a_character(request):
    """The tests' tokenizers name a token that is one byte as in "<0xC3>"."""
    names = {} if request.tokenizer is None else token_texts(request.tokenizer)
    pieces = [re.fullmatch("<0x(..)>", names.get(token, "")) for token in request.output[-3:]]
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    decoder.decode(b"".join(bytes.fromhex(piece[1]) if piece else b"." for piece in pieces))
    return bool(decoder.getstate()[0])


def forced(request, x):
    """The row with only what the first force that acts leaves, or None if none acts."""
    output = [*request.output]
    for text, holds in forces(request):
        held = [
            holds(dataclasses.replace(request, output=output[: len(output) - back]))
            for back in range(min(max(len(text or ()), 4), len(output) + 1))
        ]
        due = [
            j
            for j in range(len(text or [0]))
            if ends_in(output, (text or [])[:j]) and any(held[: j + 1])
        ]
        if not due or (due == [0] and is_in_a_character(request) and held[3:4] != [True]):
            continue
        only = keep(x, np.isin(np.arange(len(x)), text[due[-1]] if text else end_tokens(request)))
        if live(only).any():
            return only
    return None


for _name in "when", *FORCING:  # `steps` and `forced` have done their work
    EDITS[_name] = RULES[_name] = lambda s, x, request, nudge: x


@edit
def thinking_budget(s, x, request, nudge):
    count, closers = age(s.open, s.close, request), runs_of(s.close[:1], request)
    if 0 <= count < s.minimum:
        h = [*request.prompt, *request.output]
        x = without(
            x, [*(last for *rest, last in closers if ends_in(h, rest)), *end_tokens(request)]
        )
    gain = min(s.slope * (count - s.soft + 1), 1e4) if count >= s.soft else 0
    h, closer = [*request.prompt, *request.output], closers[0]
    has_begun = any(ends_in(h, closer[:length]) for length in range(1, len(closer)))
    return x if has_begun else gaining(x, closer[:1], gain)


# Truncation


@rule
def top_k(s, x, request, nudge):
    return keep(x, best(x, s.k)) if s.k else x


@rule
def top_p(s, x, request, nudge):
    if s.p == 1:
        return x
    k = count_to_reach(softmax(ranked(x)), s.p + nudge)
    return keep(x, best(x, max(k, s.min_keep)))


@rule
def min_p(s, x, request, nudge):
    if s.p == 0:
        return x
    return keep(x, (x >= x.max() + math.log(s.p) - nudge) | best(x, s.min_keep))


def at_least(x, probability, nudge):
    return keep(x, (softmax(x) >= probability * (1 - nudge)) | best(x, 1))


@rule
def top_a(s, x, request, nudge):
    return at_least(x, s.a * softmax(x).max() ** 2, nudge)


@rule
def top_n_sigma(s, x, request, nudge):
    if s.n == 0:
        return x
    gaps = x.max() - x
    reach = s.n * gaps[live(x)].std()
    return keep(x, (gaps <= reach + nudge * (1 + reach)) | best(x, 1))


@rule
def epsilon(s, x, request, nudge):
    return at_least(x, s.cutoff, nudge)


@rule
def eta(s, x, request, nudge):
    return at_least(x, min(s.cutoff, math.sqrt(s.cutoff) * math.exp(-entropy(x))), nudge)


@rule
def p_less(s, x, request, nudge):
    return at_least(x, (softmax(x) ** 2).sum(), nudge)


@rule
def top_h(s, x, request, nudge):
    if s.h == 1:
        return x
    log_q = log_softmax(ranked(x)[:100])
    e = -np.exp(log_q) * log_q
    k = int((np.cumsum(e) <= s.h * e.sum() + nudge).sum())
    return keep(x, best(x, max(k, 1)))


@rule
def typical(s, x, request, nudge):
    if s.p == 1:
        return x
    d = abs(-log_softmax(x) - (entropy(x) + nudge))
    order = np.argsort(d)[: live(x).sum()]
    k = max(count_to_reach(softmax(x)[order], s.p + nudge), min(s.min_keep, len(order)))
    return keep(x, d <= d[order[k - 1]])


@rule
def tail_free(s, x, request, nudge):
    """The sums here are far below 1, so they are nudged less than a mass is."""
    p = softmax(ranked(x))
    d = abs(p[:-2] - 2 * p[1:-1] + p[2:])
    if s.z == 1 or len(p) < 3 or d.sum() <= 1e-6 + nudge / 8:
        return x
    k = 1 + int((np.cumsum(d) <= s.z * d.sum() + nudge / 4).sum())
    return keep(x, best(x, max(k, s.min_keep)))


@rule
def xtc(s, x, request, nudge):
    [u] = uniforms(request.seed, len(request.output), [-1 - request.earlier_xtcs])
    likely = live(x) & (softmax(x) >= s.threshold * (1 + nudge))
    if u >= s.probability or not likely.any():
        return x
    protected = np.isin(np.arange(len(x)), protected_tokens(s, request))
    left = keep(x, (x <= x[likely].min()) | protected)
    return left if live(left).sum() >= s.min_keep else x


# Reshaping


def heated(x, t):
    return keep(x, best(x, 1)) if t < 1e-5 else x / t


@rule
def temperature(s, x, request, nudge):
    return heated(x, s.t)


@rule
def dynamic_temperature(s, x, request, nudge):
    n = live(x).sum()
    if n == 1:
        return x
    evenness = max(entropy(x) + nudge, 0) / math.log(n)
    return heated(x, s.low + (s.high - s.low) * evenness**s.exponent)


@rule
def quadratic_smoothing(s, x, request, nudge):
    if s.factor == 0:
        return x
    g = x.max() - np.where(live(x), x, x.max())
    return keep(x.max() - s.factor * g**2 * ((3 - s.curve) + (s.curve - 1) * g) / 2, live(x))


# The watermark


def philox(counter, key):
    """Philox4x32-10, on Python's integers."""
    (a, b, c, d), (low, high) = counter, key
    for _ in range(10):
        (high_a, low_a), (high_c, low_c) = (
            divmod(a * 0xD2511F53, 2**32),
            divmod(c * 0xCD9E8D57, 2**32),
        )
        a, b, c, d = high_c ^ b ^ low, low_c, high_a ^ d ^ high, low_a
        low, high = (low + 0x9E3779B9) % 2**32, (high + 0xBB67AE85) % 2**32
    return a, b, c, d


def keyed_numbers(secret, context, tokens):
    """The watermark's `u` for each of the tokens."""
    (high, low), state = divmod(secret, 2**32), (0x574D4358, len(context), 0, 0)
    for offset in range(0, len(context), 4):
        block = [token % 2**32 for token in context[offset : offset + 4]]
        block += [2**32 - 1 - place for place in range(len(block), 4)]
        state = philox([s ^ b for s, b in zip(state, block, strict=True)], (low ^ offset, high))
    key = low ^ state[3], high ^ 0x574D544B
    words = [philox((int(token) // 4, *state[:3]), key)[token % 4] for token in tokens]
    return np.float32([((word >> 8) + 1) / (2**24 + 1) for word in words]).astype(np.float64)


@rule
def watermark(s, x, request, nudge):
    padded, length = [-1] * s.context + list(request.output), len(request.output)
    *earlier, context = (padded[at : at + s.context] for at in range(length + 1))
    if greedy(request) or context in earlier[max(length - s.history, 0) :]:
        return x
    secret, tokens = int(os.environ[f"SAMPLERS_WATERMARK_{s.key.upper()}"]), np.flatnonzero(live(x))
    scores = x[tokens] - np.log(-np.log(keyed_numbers(secret, context, tokens)))
    return keep(x, np.arange(len(x)) == tokens[scores.argmax()])


# With memory


def mu(s, request):
    return 2 * s.tau if request.number is None else request.number


@with_memory
def mirostat(s, x, request, nudge):
    surprise = -(log_softmax(x) + nudge) / math.log(2)
    return keep(x - x.max(), (surprise <= mu(s, request)) | best(x, 1))


def next_mu(s, x, request, token):
    surprise = -log_softmax(mirostat(s, x, request, 0.0))[token] / math.log(2)
    return mu(s, request) - s.eta * (surprise - s.tau)


def average(s, request):
    return s.target if request.number is None else request.number


@with_memory
def adaptive_p(s, x, request, nudge):
    goal = np.clip(2 * s.target - average(s, request), 0, 1)
    d = abs(softmax(x) * (1 + nudge) - goal) / 0.3
    return keep(5 - 10 * d**2 / (1 + d), live(x))


def next_average(s, x, request, token):
    return s.decay * average(s, request) + (1 - s.decay) * softmax(x)[token]
