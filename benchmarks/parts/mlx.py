"""`samplers_mlx.make_sampler` beside mlx-lm's own."""

import io
from collections.abc import Callable, Iterator
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any
from unittest import mock

from benchmarks import report
from benchmarks.cases import HISTORY, SINGLE, Case, Options
from benchmarks.timing import Arena, Contender

# Each chain's settings in mlx-lm, and how many times as fast it should be here.
_PEERS: dict[str, tuple[dict[str, Any], float]] = {
    "A": ({"temp": 0.8, "top_k": 50, "top_p": 0.9, "min_p": 0.05}, 3),
    "B": ({"temp": 1.0, "top_p": 0.95}, 1),
    "E": ({"temp": 3.0, "top_p": 0.95}, 1),
}
_DRY = "dry(0.8, breakers=[])", "dry(0.8, breakers=[[5], [6]])", "dry(0.8, breakers=[[5], [6, 7]])"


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
    yield report.table(
        "Graph operations in a step of MLX",
        "The nodes that `mx.export_to_dot` shows between the logits and the token, views and "
        "casts included. On both sides a compiled function counts as all the nodes that are left "
        "in it, with one for each fused kernel. The targets are for a GPU's graph, which is built "
        "here but not run. A CPU's has more operations, which save it time. DRY is counted "
        "through both hooks of `generate_kwargs`, and has no peer.",
        ["Chain", "For a CPU", "For a GPU", "mlx-lm", "Times as many"],
        [
            *(_counted_row(case) for case in options.cases if case.name in ("A", "B")),
            *map(_counted_dry_row, _DRY),
        ],
    )


def _counted_row(case: Case) -> list[str]:
    from mlx_lm import sample_utils

    from samplers_mlx import make_sampler

    cpu, gpu = _on_each_device(make_sampler(case.text, seed=0))
    theirs = _operations(sample_utils.make_sampler(**_PEERS[case.name][0]))
    return [f"`{case.text}`", str(cpu), str(gpu), str(theirs), report.at_most(gpu / theirs, 1.5)]


def _counted_dry_row(chain: str) -> list[str]:
    import mlx.core as mx

    from samplers_mlx import generate_kwargs

    hooks = generate_kwargs(chain, None, seed=0, end_tokens=[0])
    [process], tokens = hooks["logits_processors"], mx.array(list(range(HISTORY)), mx.int32)
    cpu, gpu = _on_each_device(lambda logits: hooks["sampler"](process(tokens, logits)))
    return [f"`{chain}`", str(cpu), f"{gpu} (≤ 80)" + f" {report.MISS}" * (gpu > 80), "", ""]


def _on_each_device(step: Callable[[Any], Any]) -> Iterator[int]:
    for on_cpu in True, False:
        with mock.patch("samplers.arrays.mlx_ops.is_on_cpu", return_value=on_cpu):
            yield _operations(step)


def _operations(step: Callable[[Any], Any]) -> int:
    import mlx.core as mx

    logits, graph = mx.zeros((1, SINGLE.vocab)), io.StringIO()
    mx.eval(logits, mx.random.state)  # or what earlier steps left pending would count too
    mx.export_to_dot(graph, step(logits))
    return graph.getvalue().count("shape=rectangle")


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
