"""Inputs for the benchmarks: real next-token logits and real token histories.

Both come from SmolLM2-135M-Instruct. They are built on first use, which needs torch, transformers
and the model, and are then read from `.npy` files in `cache_dir()`.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import json
import os
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REAL_VOCAB = 49_152
LARGE_VOCAB = 151_936
DISTINCT_ROWS = 256

_HEAD = 4096  # ranks that a wider vocabulary leaves exactly as they are
_SPECIAL_TOKENS, _COMMON_TOKENS = 17, 3000
_WARM_UP = 8  # positions skipped at the start of a text, where the model has no context yet
_SOURCE_MODULES = ("argparse", "dataclasses", "difflib", "inspect", "statistics", "tarfile")

_PROSE = (
    """The ferry had stopped running in October, so Marit walked the long way round the inlet with
    the parcel under her coat. Frost had stiffened the reeds. Halfway along she met the
    schoolmaster, who was carrying a ladder and did not explain why. "You will find nobody home,"
    he said. She thanked him and kept going, because she had been told the same thing every winter
    for eleven years, and every winter there had been a lamp in the kitchen window and a second cup
    already on the table. This time the gate stood open and the snow on the path was unmarked.""",
    """A heat pump does not make heat; it moves it. A refrigerant boils at low pressure in the
    outdoor coil, taking energy from the air even on a cold day. The compressor then raises the
    pressure of the vapour, and with it the temperature, so that it condenses indoors and warms the
    room. Because the electricity only drives the compressor and the fans, one kilowatt-hour can
    deliver three or four kilowatt-hours of heat. The advantage shrinks as the gap between the
    indoor and outdoor temperatures grows.""",
    """The town council voted 7 to 2 on Tuesday to close Mill Street to cars at weekends, starting
    on 3 May. Shop owners were divided. Some expect more visitors, while others fear that older
    customers will drive to the retail park instead. The trial will cost about 48,000 euros and will
    be reviewed after six months, when residents will be asked whether it should continue.""",
)

_CODE = (
    '''def merge_intervals(intervals: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Join the intervals that overlap and return them in order."""
    merged = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged
''',
    """-- Members with more than three overdue books
SELECT m.name, COUNT(*) AS overdue
FROM members AS m
JOIN loans AS l ON l.member_id = m.id
WHERE l.returned_at IS NULL AND l.due_at < CURRENT_DATE
GROUP BY m.name
HAVING COUNT(*) > 3
ORDER BY overdue DESC;
""",
)

_CHATS = (
    (
        "My bread comes out dense every time. What is going wrong?",
        """Dense bread usually means that the dough did not rise for long enough. Check that the
        yeast is alive by stirring it into warm water with a little sugar: it should foam within ten
        minutes. Then let the dough double in size, however long that takes, and avoid adding more
        flour while you knead.""",
    ),
    (
        "A train covers 180 km in 2 hours and 15 minutes. What is its average speed?",
        """First convert the time to hours: 2 hours and 15 minutes is 2.25 hours. Then divide the
        distance by the time: 180 / 2.25 = 80. The average speed is 80 km per hour.""",
    ),
    (
        "Invent an opening for a story about a lighthouse.",
        """On the night the sea went out and did not come back, the keeper lit the lamp anyway. By
        morning, people were walking toward it across the sand, and none of them were from here.""",
    ),
)


def cache_dir() -> Path:
    """The folder for built inputs and installed peers."""
    return Path(os.environ.get("BENCH_CACHE") or "~/.cache/samplers-bench").expanduser()


@functools.cache
def tokenizer() -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(MODEL)


@functools.cache
def large_tokenizer() -> Any:
    """Return the model's tokenizer with `LARGE_VOCAB` tokens, as if it had been trained further.

    Each new token is a seeded merge of two common ones, so its text is as long as a real rare
    token's.
    """
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerFast

    description = json.loads(tokenizer().backend_tokenizer.to_str())
    vocab, merges = description["model"]["vocab"], description["model"]["merges"]
    common = sorted(vocab, key=vocab.get)[_SPECIAL_TOKENS:_COMMON_TOKENS]
    endings, rng = [token for token in common if token.isalpha() and token.isascii()], Random(0)
    while len(vocab) < LARGE_VOCAB:
        first, second = rng.choice(common), rng.choice(endings)
        if first + second not in vocab:
            vocab[first + second] = len(vocab)
            merges.append([first, second])
    rust = Tokenizer.from_str(json.dumps(description))
    return PreTrainedTokenizerFast(tokenizer_object=rust, eos_token=tokenizer().eos_token)


def logits(vocab: int, rows: int) -> NDArray[np.float32]:
    """A fresh, writable `[rows, vocab]` array of next-token logits.

    With `REAL_VOCAB` these are the model's own logits over prose, code and chat. Row 0 has the
    median entropy, and every prefix of the rows spreads evenly from peaked to flat, so a small
    batch is not a lucky one. The rows repeat after `DISTINCT_ROWS`.

    A larger `vocab` keeps every real logit at its token id and appends seeded draws from the same
    row's tail (below its best 4096 tokens), each lowered by less than 0.01 to avoid ties. The head
    is unchanged and the tail keeps its shape but holds more tokens, and so a little more mass. As
    in a real byte-pair vocabulary, the rare tokens have the high ids.
    """
    if vocab < REAL_VOCAB or rows < 1:
        raise ValueError(f"need vocab >= {REAL_VOCAB} and rows >= 1, got {vocab} and {rows}")
    pool = _cached(f"logits-{REAL_VOCAB}", _real_logits)
    if vocab > REAL_VOCAB:
        real = pool
        pool = _cached(f"logits-{vocab}", lambda: _widened(real, vocab))
    return np.array(pool[np.arange(rows) % DISTINCT_ROWS], dtype=np.float32)


def history(length: int) -> NDArray[np.int64]:
    """`length` token ids of real text, all below `REAL_VOCAB`.

    The text is Python's language reference, preceded by standard-library source, as shipped with
    the running interpreter. Every length is a suffix of the same stream, which stops in the middle
    of a phrase already used within its last 128 tokens, so that DRY and n-gram rules have work.
    """
    stream = _cached("history", _token_stream)
    if not 0 <= length <= len(stream):
        raise ValueError(f"length must be between 0 and {len(stream)}, got {length}")
    return np.array(stream[len(stream) - length :], dtype=np.int64)


def _cached(name: str, build: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    path = cache_dir() / f"{name}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{name}.{os.getpid()}.npy")
        np.save(partial, build())
        partial.replace(path)
    return np.load(path, mmap_mode="r")


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _real_logits() -> NDArray[np.float32]:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(MODEL).float().eval()

    def encode(text: str) -> list[int]:
        return tokenizer().encode(text, add_special_tokens=False)

    # Each sample is its token ids and the first position whose prediction is used.
    samples = [(encode(text), _WARM_UP) for text in (*map(_one_line, _PROSE), *_CODE)]
    for question, answer in _CHATS:
        messages = [{"role": "user", "content": question}]
        prompt = encode(
            tokenizer().apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        )
        samples.append((prompt + encode(_one_line(answer)), len(prompt) - 1))

    with torch.inference_mode():
        rows = torch.cat([model(torch.tensor([ids])).logits[0, first:] for ids, first in samples])
        by_entropy = torch.special.entr(rows.softmax(-1)).sum(-1).argsort().numpy()
    return rows.numpy()[by_entropy[(_even_quantiles() * len(rows)).astype(int)]]


def _even_quantiles() -> NDArray[np.float64]:
    """1/2, 1/4, 3/4, 1/8, 5/8, ...: the binary digits of 1, 2, 3, ... mirrored about the point."""
    mirrored = (f"{n:b}"[::-1] for n in range(1, DISTINCT_ROWS + 1))
    return np.array([int(digits, 2) / 2 ** len(digits) for digits in mirrored])


def _widened(real: NDArray[np.float32], vocab: int) -> NDArray[np.float32]:
    rng = np.random.default_rng(vocab)
    extra = vocab - REAL_VOCAB
    wide = np.empty((len(real), vocab), dtype=np.float32)
    wide[:, :REAL_VOCAB] = real
    for row in wide:
        tail = np.sort(row[:REAL_VOCAB])[:-_HEAD]
        row[REAL_VOCAB:] = rng.choice(tail, extra) - rng.uniform(0.0, 0.01, extra)
    return wide


def _token_stream() -> NDArray[np.int64]:
    from pydoc_data.topics import topics

    sources = [inspect.getsource(importlib.import_module(name)) for name in _SOURCE_MODULES]
    # Topics include one another; a paragraph is kept only the first time it appears.
    paragraphs = dict.fromkeys(
        _one_line(paragraph) for name in sorted(topics) for paragraph in topics[name].split("\n\n")
    )
    prose = [text for text in paragraphs if len(text) > 120 and "---" not in text]
    text = "\n\n".join([*sources, *prose])
    ids = tokenizer().encode(text, add_special_tokens=False, verbose=False)

    def repeats_a_phrase(end: int) -> bool:
        phrase = ids[end - 4 : end]
        is_words = tokenizer().decode(phrase).replace(" ", "").isalpha()  # holds no DRY breaker
        return is_words and any(ids[at : at + 4] == phrase for at in range(end - 128, end - 8))

    end = next(filter(repeats_a_phrase, range(len(ids), 128, -1)))
    return np.array(ids[:end], dtype=np.int64)
