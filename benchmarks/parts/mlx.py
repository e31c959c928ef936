"""`samplers_mlx.make_sampler` beside mlx-lm's own."""

from collections.abc import Callable, Iterator
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from benchmarks import report
from benchmarks.cases import SINGLE, Case, Options
from benchmarks.timing import Arena, Contender

# Each chain's settings in mlx-lm, and how many times as fast it should be here.
_PEERS: dict[str, tuple[dict[str, Any], float]] = {
    "A": ({"temp": 0.8, "top_k": 50, "top_p": 0.9, "min_p": 0.05}, 3),
    "B": ({"temp": 1.0, "top_p": 0.95}, 1),
    "E": ({"temp": 3.0, "top_p": 0.95}, 1),
}


def run(options: Options) -> Iterator[str]:
    if not (find_spec("mlx") and find_spec("mlx_lm")):
        yield "Skipped the `mlx` part: it needs the `mlx` extra, and Python 3.11 or later."
        return
    import mlx.core as mx

    arena = Arena(SINGLE, options.rounds)
    device = "CPU" if mx.default_device() == mx.cpu else "GPU"
    yield report.table(
        f"mlx-lm's sampler hook at {SINGLE}",
        f"From float32 log-probabilities to an evaluated token, on MLX's {device} "
        f"device, with mlx {version('mlx')} and mlx-lm {version('mlx-lm')}. mlx-lm applies the "
        "same settings in its own order, with the temperature last.",
        ["", "Chain", "`samplers_mlx`", "mlx-lm", "Times as fast"],
        [_row(case, arena) for case in options.cases if case.name in _PEERS],
    )


def _row(case: Case, arena: Arena) -> list[str]:
    from mlx_lm import sample_utils

    from samplers_mlx import make_sampler

    settings, target = _PEERS[case.name]
    seconds = arena.race(
        {
            "ours": _evaluated(make_sampler(case.text, seed=0), arena),
            "theirs": _evaluated(sample_utils.make_sampler(**settings), arena),
        }
    )
    return [
        case.name,
        f"`{case.text}`",
        report.duration(seconds["ours"]),
        report.duration(seconds["theirs"]),
        report.at_least(seconds["theirs"] / seconds["ours"], target),
    ]


def _evaluated(sampler: Callable[[Any], Any], arena: Arena) -> Contender:
    import mlx.core as mx

    logprobs = None

    def normalise() -> None:
        nonlocal logprobs
        logits = mx.array(arena.source)
        logprobs = logits - mx.logsumexp(logits, axis=-1, keepdims=True)
        mx.eval(logprobs)

    return Contender(lambda: mx.eval(sampler(logprobs)), normalise)
