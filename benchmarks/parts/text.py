"""What `ban_text` and `scripts` cost in a step, and to prepare."""

import functools
import time
from collections.abc import Iterator
from random import Random

import samplers
from benchmarks import report, workloads
from benchmarks.cases import LARGE, Options
from benchmarks.timing import Arena, Contender
from samplers import toolkit

_HISTORY = 4096


def run(options: Options) -> Iterator[str]:
    arena, tokenizer = Arena(LARGE, options.rounds), workloads.large_tokenizer()
    rules = {
        "`ban_text`, 2,500 phrases": (samplers.BanText(phrases(2500)), 0.5),
        '`scripts(ban=["Han"])`': (samplers.Scripts(ban=["Han"]), 1.2),
        '`scripts(allow=["Han"])`': (samplers.Scripts(allow=["Han"]), 1.2),
    }
    toolkit.compile('ban_text(["a"]) | scripts(ban=["Thai"])', tokenizer)  # reads the tokenizer
    prepared = {name: _prepare(rule) for name, (rule, _) in rules.items()}
    seconds = arena.race({name: _step(arena, rule, options) for name, (rule, _) in rules.items()})
    yield report.table(
        f"Bans on text at {LARGE}",
        "`process`, with a new token in each row at every step. The phrases are runs of three or "
        "four words from the text that the rows write. Preparing is for a tokenizer that has been "
        "read before.",
        ["Rule", "A step, in floors", "Preparing, ms", "Its table, MiB"],
        [
            [name, report.at_most(seconds[name] / seconds["floor"], target), *prepared[name]]
            for name, (_, target) in rules.items()
        ],
    )


def phrases(count: int) -> list[str]:
    """Return phrases as long as those in people's lists, which the benchmark's text does use."""
    words, rng = workloads.tokenizer().decode(workloads.history(4 * _HISTORY)).split(), Random(0)
    starts = rng.sample(range(len(words) - 4), count)
    return [" ".join(words[start : start + rng.choice([3, 4])]) for start in starts]


def _prepare(rule: samplers.Sampler) -> list[str]:
    start = time.perf_counter()
    [step] = toolkit.compile(rule, workloads.large_tokenizer()).program.steps
    milliseconds, size = 1000 * (time.perf_counter() - start), step.table.packed.nbytes / 2**20
    return [report.at_most(milliseconds, 1000), report.at_most(size, 16)]


def _step(arena: Arena, rule: samplers.Sampler, options: Options) -> Contender:
    batch = samplers.Batch(workloads.large_tokenizer(), options.backend)
    text = workloads.history(4 * _HISTORY).tolist()
    upcoming = [iter(text[_HISTORY + 64 * row :] * 8) for row in range(LARGE.rows)]
    for row in range(LARGE.rows):
        batch.add(row, rule, output=text[64 * row :][:_HISTORY])
    return Contender(
        functools.partial(batch.process, arena.logits),
        lambda: batch.extend_all([next(tokens) for tokens in upcoming]),
    )
