"""Generates a text for every chain, prompt and seed, with the chains mixed in each batch."""

import itertools
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from tqdm import tqdm  # type: ignore[import-untyped]

from samplers import Batch, Chain, NoLiveTokenError, SamplerError
from samplers.toolkit import compile, quote
from samplers_trace.compare.model import Decoder, Model
from samplers_trace.compare.results import Text
from samplers_trace.destinations import tracing
from samplers_trace.rules import LogLogits, without_loggers


class _Row(NamedTuple):
    name: str
    chain: Chain
    prompt: tuple[int, ...]
    text: Text


def generate(
    model_name: str,
    chains: Sequence[Chain],
    prompts: Sequence[str],
    seeds: int,
    max_tokens: int,
    batch_size: int,
) -> list[list[list[Text]]]:
    """Return the texts by chain, prompt and seed. The model's own sampling settings do not act."""
    model = Model(model_name)
    encoded = [tuple(model.encode(prompt, max_tokens)) for prompt in prompts]
    chains = [_prepared(chain, model) for chain in chains]
    # Each prompt has seeds of its own. Shared ones would tilt every prompt toward the same tokens.
    seeds_of = [range(p * seeds, (p + 1) * seeds) for p in range(len(prompts))]
    texts = [[[Text(seed=seed) for seed in own] for own in seeds_of] for _ in chains]
    # Prompts of like length go together, so that there is little padding.
    by_length = sorted(range(len(prompts)), key=lambda p: len(encoded[p]))
    rows = [
        _Row(f"chain{c + 1}-prompt{p + 1}-seed{text.seed}", chains[c], encoded[p], text)
        for p, c in itertools.product(by_length, range(len(chains)))
        for text in texts[c][p]
    ]
    network = model.network
    pause = 0.1 if sys.stderr.isatty() else 10  # a log keeps every redrawn bar
    bar = tqdm(desc="Generating", total=len(rows) * max_tokens, unit="token", mininterval=pause)
    with bar, torch.no_grad():
        for start in range(0, len(rows), batch_size):
            together = rows[start : start + batch_size]
            decoder = Decoder(network, [row.prompt for row in together])
            _complete(together, model, decoder, max_tokens, bar)
    for row in rows:
        row.text.text = model.decode(row.text.tokens)
    return texts


def _prepared(chain: Chain, model: Model) -> Chain:
    """Check a chain against the model, and add a logger if it draws the token itself.

    Such a chain leaves only the winner in the logits. The logger sees what it drew from.
    """
    try:
        compile(chain, model.tokenizer, model.end_tokens)
    except SamplerError as error:
        raise SamplerError(f"--chain {quote(str(chain))}: {error}") from None
    chain = without_loggers(chain)
    if chain.has_watermark:  # it draws from what comes before it, and a logger after it sees one
        *before, watermark = chain
        return Chain(*before, LogLogits(top=1), watermark)
    return chain | LogLogits(top=1) if chain.has_memory else chain


def _complete(rows: list[_Row], model: Model, decoder: Decoder, max_tokens: int, bar: Any) -> None:
    """Fill in the rows' texts. A row leaves the batch when its text ends."""
    batch = Batch(model.tokenizer)
    for name, chain, prompt, text in rows:
        batch.add(
            name, chain, prompt=prompt, seed=text.seed, end_tokens=model.end_tokens, name=name
        )
    for steps_left in reversed(range(max_tokens)):
        _step(batch, rows, decoder.logits)
        for row in rows:
            row.text.has_ended = row.text.tokens[-1] in model.end_tokens
        going = [n for n, row in enumerate(rows) if not row.text.has_ended]
        bar.update(len(rows) + (len(rows) - len(going)) * steps_left)
        if not going or not steps_left:
            return
        rows = [rows[n] for n in going]
        decoder.advance(going, [row.text.tokens[-1] for row in rows])


def _step(batch: Batch, rows: list[_Row], logits: Any) -> None:
    """Draw a token for each row, and note its figures in the row's text."""
    names = [row.name for row in rows]
    logprobs = logits.log_softmax(-1)  # first, since the chains write over the logits
    try:
        with tracing() as trace:
            tokens = batch.sample(logits, names).tolist()
    except NoLiveTokenError as error:
        row = rows[error.tokens.tolist().index(-1)]
        raise SamplerError(
            f"--chain {quote(str(without_loggers(row.chain)))} left no token to draw, "
            f"at position {len(row.text.tokens)} of {row.name}."
        ) from None
    batch.extend_all(tokens, names)
    alive = (logits > -math.inf).sum(-1).tolist()
    for n, (row, token) in enumerate(zip(rows, tokens, strict=True)):
        if row.name in trace.requests:
            alive[n] = trace.logits(row.name)[len(row.text.tokens)][-1].alive
        row.text.tokens.append(token)
        row.text.logprobs.append(logprobs[n, token].item())
        row.text.kept.append(alive[n])
