"""What was released at 030b8d3 still works: names, stored chains, traces and seeds."""

import pickle

import pytest

import released
import samplers
from samplers import cli
from samplers_trace import Trace

# The engines' adapters are checked in each engine's own tests, where they can be imported.
PACKAGES = ["samplers", "samplers.primitives", "samplers_grammars", "samplers_trace"]


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_name_takes_the_calls_that_it_took(package):
    released.assert_kept(package)


A, B = ["a", "POSITIONAL_OR_KEYWORD", None], ["b", "POSITIONAL_OR_KEYWORD", "1"]


@pytest.mark.parametrize(
    ("new", "found"),
    [
        ({"f": [A, B, ["c", "KEYWORD_ONLY", "2"]], "g": None}, []),
        ({}, ["f is gone"]),
        ({"f": [A]}, ["f: b is gone"]),
        ({"f": [B, A]}, ["f: a has moved", "f: b has moved"]),
        ({"f": [A, ["b", "KEYWORD_ONLY", "1"]]}, ["f: b has moved"]),
        ({"f": [A, [*B[:2], "2"]]}, ["f: b has another default"]),
        ({"f": [A, B, ["c", "KEYWORD_ONLY", None]]}, ["f: c is new and required"]),
    ],
)
def test_the_comparison_finds_each_kind_of_break(new, found):
    assert list(released.breaks({"f": [A, B]}, new)) == found


@pytest.mark.parametrize(("command", "flags"), released.stored("commands.json").items())
def test_every_command_keeps_its_flags(capsys, command, flags):
    with pytest.raises(SystemExit, match="0"):
        cli.main([command, "--help"])
    assert set(flags) <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize("name", ["array", "cpu", "triton"])
def test_every_backend_keeps_its_name(name):
    assert len(samplers.Batch(backend=name)) == 0


def test_stored_chains_open_as_pickles_and_as_text():
    chains = pickle.loads((released.FOLDER / "chains.pickle").read_bytes())
    assert len({sampler.text_name for chain in chains.values() for sampler in chain}) == 31
    for text, chain in chains.items():
        assert chain == samplers.parse(text)
        assert str(chain) == text


def test_a_stored_trace_opens_whole(tmp_path):
    trace = Trace.load(released.FOLDER / "trace.jsonl")
    assert (trace.skipped, trace.requests, trace.sequence("r").tokens) == (0, ["r"], (0, 1))
    assert [[point.alive for point in step] for step in trace.logits("r").values()] == [[4, 2]] * 3
    trace.save(tmp_path / "again.jsonl")
    assert list(Trace.load(tmp_path / "again.jsonl")) == list(trace)


def test_a_seed_keeps_its_tokens(runner):
    cases, steps = released.stored("tokens.json"), runner.sized(released.STEPS, 3)
    chains, seeds = ([case[name] for case in cases] for name in ("chain", "seed"))
    outputs = released.generate(chains, seeds, runner.backend, runner.logits, steps=steps)
    assert outputs == [case["tokens"][:steps] for case in cases]
