"""The cases. `test_cases.py` makes sure that each sampler in each of them has an effect."""

from .driver import Request
from .languages import AFTER_TEXT, AFTER_TOKEN, CHOICE, LARK, MORE_GRAMMARS, REGEX, SCHEMA
from .tokens import END, encode

LOOP = "abcd abcd abcd abc"
# Holds the output to three letters, so that it soon repeats itself and the prompt.
FEW = 'logit_bias({"a": 16, "b": 16, "c": 16})'

CUTS_AND_MAPS = [
    Request(""),  # nothing but the engine's and the model's defaults could change this row
    Request("top_k(60)"),  # more than the usual hidden 40 or 50
    Request("top_p(0.95)"),
    Request("min_p(0.05)"),
    Request("top_a(0.3)"),
    Request("top_n_sigma(2)"),
    Request("epsilon(0.01)"),
    Request("eta(0.02)"),
    Request("p_less()"),
    Request("top_h(0.6)"),
    Request("typical(0.5)"),
    Request("tail_free(0.9)"),
    Request("xtc(1, 0.02)"),
    Request("temperature(3)"),  # above what OpenAI's API allows
    Request("dynamic_temperature(0.5, 2)"),
    Request("quadratic_smoothing(0.3)"),
    Request("temperature(2) | min_p(0.1)"),
    Request("min_p(0.1) | temperature(2)"),
]

LISTED = [
    Request('logit_bias({"q": 4, 40: -2.5})'),
    Request('ban(["the", "abcd", [41]])', LOOP),
    Request(f"logit_bias({{{END}: 40}}) | min_length(3)", LOOP, 6),
]

# With no cut, a row shows how often the rule saw every token: one too many or too few cannot hide.
HISTORY = [
    Request('frequency_penalty(0.7, scope="all")', LOOP, 6),
    Request('frequency_penalty(0.7, scope="all")', "x", 6),
    Request('frequency_penalty(0.7, scope="all", window=3)', LOOP, 6),
    Request(f"{FEW} | frequency_penalty(0.7)", LOOP, 6),
    Request(f"{FEW} | presence_penalty(1.5)", LOOP, 6),
    Request("repetition_penalty(1.5)", LOOP, 6),
    Request('repetition_penalty(1.5, scope="output", window=2)', LOOP, 6),
    Request(f"{FEW} | no_repeat_ngram(3)", "abcacbab", 8),
    Request(f"{FEW} | dry(0.8)", "abcacbabca", 8),
    Request("dry(0.8)", "abc: abcd abc: abc"),  # a breaker shortens the repeat
    Request(f"{FEW} | dry(0.3) | min_p(0.001) | xtc(1, 0.01) | temperature(1.2)", "abcacbabca", 8),
    Request("top_k(30) | frequency_penalty(1) | top_p(0.9)", LOOP, 6),
]

GREEDY = [
    Request(f"{FEW} | dry(2) | temperature(0)", "abcacbabca", 12),
    Request(f"{FEW} | frequency_penalty(2) | temperature(0)", LOOP, 12),
]

# The seed decides these chains' own choices, in the same way in every engine.
SEEDED = [
    Request("top_k(3) | xtc(0.5, 0.1)", max_tokens=12, seed=1),
    Request("mirostat(3, 0.5)", max_tokens=12, seed=2),
    Request("min_p(0.05) | adaptive_p(0.2, 0.5)", max_tokens=12, seed=3),
]

# A grammar acts before the rest of its chain, wherever it stands. The prompt is no part of it.
GRAMMARS = [
    Request(SCHEMA, '{"ok": ', 28),
    Request(REGEX, "ab-", 10),
    Request(CHOICE, max_tokens=10),
    Request(f'{CHOICE} | logit_bias({{"t": 12, "é": 12}})', max_tokens=10),  # a split character
    Request(f'{LARK} | logit_bias({{"(": 4}})', max_tokens=12),
    Request(f"top_k(2) | temperature(2) | {REGEX}", max_tokens=8),
    Request(f"{REGEX} | frequency_penalty(2) | {FEW} | temperature(0)", max_tokens=10),
    Request(f'logit_bias({{{END}: 40, "</think>": 12}}) | {AFTER_TOKEN}', "<think></think>", 12),
    Request(f'logit_bias({{".": 12, ".\\n": 40}}) | {AFTER_TEXT}', max_tokens=10),
    # A ban gives way when the grammar leaves nothing else: here for "-", and for the end.
    Request(f'ban(["a", "-"]) | {REGEX}', max_tokens=7),
    Request(f'{CHOICE} | logit_bias({{"n": 12}}) | min_length(9)', max_tokens=6),
    Request(f"{REGEX} | mirostat(1, 0.1)", max_tokens=16, seed=4),
]

REOPENS = 'logit_bias({"<think>": 40}) | when(thinking(), ban(["<think>"]))'
SPLITS_A_CHARACTER = " | ".join(
    f"when(position({at}, {at + 1}), logit_bias({{{byte}: 40}}))"
    for at, byte in enumerate(encode("é"))
)

CONTROL = [
    Request(
        "when(thinking(), top_k(2), otherwise=temperature(2)) | thinking_budget(2)", "<think>", 6
    ),
    Request(f'{REOPENS} | thinking_budget(1, "ok")', max_tokens=12),  # the model opens two blocks
    Request(
        'thinking_budget(9, minimum=2, soft=1, slope=8) | logit_bias({"</think>": 3})', "<think>", 6
    ),
    Request('when(inside(["ab"], ["cd"], stop=3), force("xy"))', "cd ab", 6),
    Request(
        'thinking_budget(3, minimum=2, close=["</think>", "<tool_call>"]) | '
        'when(position(1, 2), force("<tool_call>"))',
        "<think>a",
        6,
    ),
    Request(f"{SPLITS_A_CHARACTER} | thinking_budget(1)", "<think>", 7),
    Request(f"thinking_budget(2) | {AFTER_TOKEN}", "<think>", 12),
    Request('when([position(2), ends_with(["a", "b", "c"])], force_end()) | ' + FEW, max_tokens=6),
    Request('logit_bias({"a": 40}) | stop_loops(min_span=5)', max_tokens=9),
    Request(f'{FEW} | when(looping(2, 2, min_span=0), force("!")) | temperature(0)', LOOP, 16),
]

TASKS = [
    Request("length_bias(90)", max_tokens=6),
    Request("length_decay(1, 3)", max_tokens=6),
    Request(f'{FEW} | phrase_bias({{"ca": 2, "cb": -3, "c": 1}})', LOOP, 6),
    Request("cite_prompt(6, 3)", LOOP, 6),
    Request(f'{FEW} | repetition_penalty(1.5, scope="prompt")', "ab", 6),
    Request(f'{FEW} | no_repeat_ngram(2, scope="prompt", protect=["c"])', "aabbcac", 8),
]

FIRST_BYTE = f"when(position(stop=1), logit_bias({{{encode('é')[0]}: 40}}))"

TEXT = [
    Request(f'{FEW} | ban_text(["AB", "cc", "bca", "the"])', LOOP, 8),
    Request(f'{FEW} | ban_text(["aa", "B", "cb"], ignore_case=False, penalty=3)', LOOP, 8),
    Request(f'{FIRST_BYTE} | ban_text(["É"])', max_tokens=3),
    Request('scripts(allow=["Greek"])', max_tokens=6),
    Request(f'{FIRST_BYTE} | scripts(ban=["Latin", "U+0030-U+0039"], penalty=2)', max_tokens=4),
    Request(f'ban_text(["a", "-"]) | {REGEX}', max_tokens=7),  # the grammar wins for "-"
    Request("allow([40, 41, 42])"),
    Request("allow([40, 41, 42], end=False)"),
    # The model has no padding, so this shows only that `known_tokens` runs and drops no real token.
    Request("when(position(1), known_tokens() | temperature(2))"),
]

CASES = CUTS_AND_MAPS + LISTED + HISTORY + GREEDY + SEEDED + GRAMMARS + CONTROL + TASKS + TEXT
CASES += MORE_GRAMMARS

# No context comes twice in this output, so every token of it follows from the secret.
MARK = 'watermark("test")'
MARKED = Request(f"min_length(60) | top_k(40) | temperature(2) | {MARK}", max_tokens=60)

# These run with and without loggers. Each has a seed, and a prompt by which its records are found.
TRACED = [
    Request("", "0", 6, seed=1),
    Request(f"{FEW} | dry(0.3) | top_k(9) | temperature(1.2)", "1abcacbabca", 8, seed=2),
    Request("xtc(0.5, 0.02) | top_k(8) | xtc(0.5, 0.1)", "2", 8, seed=3),
    Request("temperature(2) | frequency_penalty(1) | top_p(0.5)", "3", 8, seed=4),
    Request("top_k(9) | mirostat(3, 0.5)", "4", 8, seed=5),
    Request(f"{REGEX} | top_k(3)", "5", 8, seed=6),
    Request("repetition_penalty(2) | temperature(0)", "6é", 6, seed=7),
]


def name(request):
    short = request.chain.replace(FEW, "few").replace(SCHEMA, "schema").replace(LARK, "lark")
    return short or "empty"
